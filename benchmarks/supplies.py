"""Split-phase and three-phase homes, all simulated: events and energy, and what health says of each fitting.

python -m benchmarks.supplies [homes] [clips] [--recipe NAME] [--first-seed N]
"""

import argparse
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.assembled_mains import Truth, scores
from benchmarks.harness import print_table, scratch
from benchmarks.health import measured
from nilm_etl import Compute, SourceOptions, ingest, simulate, simulate_mains
from nilm_etl.simulation import APPLIANCES, LARGE_APPLIANCES, mains_capture
from nilm_models import disaggregate, train
from nilm_models.health import check

SUPPLIES = ("split", "two", "three")
FIRST_SEED = 1000  # the rules were worked out on lower seeds
HOME_S, ACTIVITY, RATE = 2 * 3600, 6, 2400
CLIPS, CLIP_S = 40, 40
ALL_TYPES = [*APPLIANCES, *LARGE_APPLIANCES]
LEAST_ACROSS_W = 400  # the dryer's motor, which is on one leg, draws less


def model_of(work: Path, name: str, recipe: str, **archive: object) -> Path:
    simulate(work / "archive", sites=12, sample_rate=RATE, **archive)
    ingest(work / "archive", work / f"lake-{name}", compute=Compute(1))
    train(work / f"lake-{name}", work / name, recipe=recipe)
    return work / name


def homes(work: Path, recipe: str, seed: int) -> None:
    rows, small_loads = [], model_of(work, "small", recipe, supply="split", appliances=APPLIANCES)
    for supply in ("single", *SUPPLIES):
        model = model_of(work, supply, recipe, supply=supply, appliances=ALL_TYPES)
        for one_voltage in (False,) if supply == "single" else (False, True):
            fitting = {
                "appliances": ALL_TYPES,
                "supply": supply,
                "one_voltage": one_voltage,
                "sample_rate": RATE,
            }
            simulate_mains(work / "home", seconds=HOME_S, activity=ACTIVITY, seed=seed, **fitting)
            truth, summary = Truth.read(work / "home"), disaggregate(work / "home", model, work / "out")
            found, joined = scores(truth, work / "out"), across_legs(work / "out")
            true = truth.events[truth.events.label.isin(types_across_legs(supply))]
            true = true[true.delta_power_w.abs() >= LEAST_ACROSS_W]
            times = (it.time.to_numpy("datetime64[ms]") for it in (true, joined))
            near = np.abs(np.subtract.outer(*times)) < np.timedelta64(500, "ms")
            trusted: object = ""
            if supply in ("split", "two"):
                disaggregate(work / "home", small_loads, work / "out")
                trusted = int((~across_legs(work / "out").unknown).sum())
            rows.append(
                [
                    *(
                        supply,
                        "one" if one_voltage else "each leg's",
                        found["true events"],
                        found["event F1"],
                    ),
                    *(f"{near.any(axis=1).sum()} of {len(true)}", int((~near.any(axis=0)).sum()), trusted),
                    *(
                        found["energy error"],
                        sum(summary.energy_wh.values()) / truth.energy.energy_wh.sum() - 1,
                    ),
                    len(summary.problems),
                ]
            )
    header = ["Supply", "Voltage", "True events", "Event F1", "Across legs, found as one", "Falsely joined"]
    header += ["Trusted by a 120 V model", "Energy error", "Error of the total", "Alarms"]
    print_table(f"{HOME_S // 3600} busy hours of a home with 16 appliances", header, rows)


def types_across_legs(supply: str) -> list[str]:
    spans = {
        label: it.phases > 1 if supply == "three" else it.spans_legs for label, it in LARGE_APPLIANCES.items()
    }
    return [label for label in spans if spans[label] and supply != "single"]


def across_legs(out: Path) -> pd.DataFrame:
    events = pd.read_parquet(out / "events.parquet")
    return events[events.channel.str.contains("+", regex=False)]


def clips(work: Path, recipe: str, first_seed: int) -> None:
    rows = []
    for supply in SUPPLIES:
        for voltages in ("each leg's", "one"):
            for has_solar in (False, True):
                seeds = range(first_seed, first_seed + CLIPS)
                measurements = measure_clips(supply, voltages == "one", has_solar, seeds)
                found = Counter(judge_clips(measurements, supply, voltages == "one").values())
                outcomes = (found[it] for it in ("right", "not booked", "false alarm", "wrong"))
                rows.append([supply, voltages, "yes" if has_solar else "no", *outcomes])
    header = ["Supply", "Voltage", "Solar", "Right", "Not booked", "Right, with an alarm", "Booked wrongly"]
    print_table(f"{CLIPS} sound homes, each seen once for {CLIP_S} s, with no supply stated", header, rows)


def measure_clips(supply: str, one_voltage: bool, has_solar: bool, seeds: Iterable[int]) -> pa.Table:
    """With one voltage, every other split-phase home has its second clamp the other way round."""
    legs, is_opposite = 2 + (supply == "three"), one_voltage and supply == "split"
    with scratch() as folder:
        (folder / "clips").mkdir()
        for seed in seeds:
            random = np.random.default_rng(seed)
            start = datetime(
                2024, 3, 4, random.integers(7, 17) if has_solar else random.integers(24), tzinfo=UTC
            )
            mains = mains_capture(
                CLIP_S,
                appliances=random.choice(ALL_TYPES, random.integers(7)).tolist(),
                base_w=random.uniform(40, 400),
                solar_w=has_solar * random.uniform(300, 6000),
                start_time=start,
                sample_rate=RATE,
                supply=supply,
                one_voltage=one_voltage,
                seed=seed,
            )
            mains.current[1] *= -1 if is_opposite and seed % 2 else 1
            np.save(folder / f"clips/{seed}_{start:%Y%m%d%H}.npy", np.vstack([mains.voltage, mains.current]))
        first = 1 if one_voltage else legs
        columns = (",".join(map(str, places)) for places in (range(first), range(first, first + legs)))
        options = SourceOptions(RATE, None, *columns, kind="mains", path_pattern="{site}_{utc:%Y%m%d%H}.npy")
        return measured(folder / "clips", folder / "lake", options)


def judge_clips(rows: pa.Table, supply: str, one_voltage: bool) -> dict[str, str]:
    """The outcome for each site."""
    found, is_opposite = check(rows, as_of="2024-03-04"), one_voltage and supply == "split"
    outcomes = dict.fromkeys(rows["site"].to_pylist(), "right")
    outcomes |= {it["site"]: "false alarm" for it in found.health.to_pylist() if it["fault"]}
    for row in found.rows.select(["site", "channel", "verdicts"]).to_pylist():
        leg, site = int(row["channel"]) - 1, row["site"]
        right = (
            -1 if is_opposite and leg and int(site) % 2 == 0 else 1,
            leg * (one_voltage and not is_opposite),
        )
        for verdict in row["verdicts"]:
            if not np.isnan(verdict["gain"]) and (verdict["gain"], verdict["thirds"]) != right:
                outcomes[site] = "wrong"
            elif np.isnan(verdict["gain"]) and outcomes[site] != "wrong":
                outcomes[site] = "not booked"
    return outcomes


def main() -> None:
    parts = {part.__name__: part for part in (homes, clips)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(parts)}. Default: both.")
    parser.add_argument("--recipe", default="quick")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    with scratch() as work:
        for name in arguments.parts or parts:
            parts[name](work, arguments.recipe, arguments.first_seed)


if __name__ == "__main__":
    main()
