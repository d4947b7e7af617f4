"""Splitting power readings, on real homes: `python -m benchmarks.readings [speed]`.

`speed`      a home-year of minutes on one core, beside sequence-to-point, and memory as the fleet grows
`training`   default training on each region
`ours`       each of four houses held out from the others of its region, at 6 s (US) or a minute (UK)
`peer`       the same for sequence-to-point, which trains for `--peer-seconds` of CPU in each fold
`lightgbm`   the same for plain LightGBM
`intervals`  as `ours`, at the coarser intervals
`absent`     what each appliance is given once its sub-meter is subtracted from a held-out house's mains
"""

import argparse
import resource
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.harness import NILM, SHARED_DATA, print_table, scratch, time_call, time_command
from benchmarks.readings_peers import plain_lightgbm, sequence_to_point, without_gaps
from nilm_etl import Compute
from nilm_etl.homes import Home, read_homes
from nilm_models import evaluate_readings, load_readings_model, train_readings
from nilm_models.readings import energy_table, split_power
from nilm_models.readings.scores import Tally, on_w

# The seconds of a reading, the houses to hold out, and the coarser intervals.
REGIONS = {
    "us": (6, ["redd-2", "redd-3"], ["1min", "5min", "15min"]),
    "uk": (60, ["refit-2", "refit-20"], ["5min", "15min"]),
}
NEVER_ON = ("redd-2", "Washer dryer")
FIGURES = {"f1": "F1", "mae_w": "Error, W", "zero_mae_w": "Always zero, W", "energy_error": "Energy error"}
YEAR_MINUTES = 525_600
FLEETS = (1, 12, 24)  # beyond eight, workers share them


def print_pairs(title: str, pairs: list[dict]) -> None:
    pairs = [pair for pair in pairs if (pair["site"], pair["appliance"]) != NEVER_ON]
    rows = [[pair["site"], pair["appliance"], *(pair[name] for name in FIGURES)] for pair in pairs]
    means = [fmean(abs(pair[name]) for pair in pairs) for name in FIGURES]
    print_table(title, ["House", "Appliance", *FIGURES.values()], [*rows, ["Mean", len(pairs), *means]])


def ours(data: Path, regions: list[str], coarser: bool) -> None:
    pairs: dict[str, list[dict]] = {}
    for region in regions:
        interval_s, sites, intervals = REGIONS[region]
        started = cpu_seconds()
        with scratch() as out:
            options = {"test_sites": sites, "intervals": intervals if coarser else [f"{interval_s}s"]}
            metrics = evaluate_readings(read_homes(data / region), out, **options, compute=Compute(1)).metrics
        print(f"{region}: {(cpu_seconds() - started) / len(sites):.0f} s of CPU a fold", flush=True)
        for result in metrics["intervals"]:
            title = f"Ours, at {result['interval_s']} s" if coarser else "Ours"
            pairs.setdefault(title, []).extend(
                pair | {"appliance": pair["appliance"] + " (not reported)" * (not pair["reported"])}
                for pair in result["by_site"]
                if (pair["site"], pair["appliance"]) != NEVER_ON
            )
    for title, rows in pairs.items():
        print_pairs(title, rows)


def absent(data: Path, regions: list[str]) -> None:
    rows = []
    for region in regions:
        interval_s, sites, _ = REGIONS[region]
        homes = {home.site: home for home in read_homes(data / region)}
        for site in sites:
            with scratch() as folder:
                train_readings(
                    [it for it in homes.values() if it.site != site], folder, intervals=[f"{interval_s}s"]
                )
                rows += absent_rows(load_readings_model(folder), homes[site].on_grid(interval_s))
    print_table("Without the appliance", ["House", "Appliance", "It drew, W", "It is given, W"], rows)


def absent_rows(model, home: Home) -> list[list]:
    rows = []
    for name, true_w in home.appliances_w.items():
        without = replace(home, mains_w=(home.mains_w - np.nan_to_num(true_w)).clip(0))
        given_w = split_power(model, without, home.interval_s).appliances_w[name]
        rows.append([home.site, name, float(np.nanmean(true_w)), float(np.nanmean(given_w))])
    return rows


def cpu_seconds() -> float:
    """With the workers that have ended."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def peer(data: Path, regions: list[str], title: str, fit) -> None:
    pairs = []
    for region in regions:
        interval_s, sites, _ = REGIONS[region]
        homes = {home.site: home.on_grid(interval_s) for home in read_homes(data / region)}
        for site in sites:
            names = list(homes[site].appliances_w)
            answer = fit([home for home in homes.values() if home.site != site], names)
            mains_w, true_w = without_gaps(homes[site], names)
            for name, truth, estimate in zip(names, true_w, answer(mains_w), strict=True):
                figures = Tally.of(truth, estimate, on_w(name, interval_s)).figures()
                pairs.append({"site": site, "appliance": name, **figures})
    print_pairs(title, pairs)


def speed(data: Path) -> None:
    """Time does not depend on how long a network trained, except that a good one has less to fuse."""
    homes = [home.on_grid(60) for home in read_homes(data / "uk")]
    mains_w = np.resize(without_gaps(max(homes, key=lambda home: len(home.time)), [])[0], YEAR_MINUTES)
    year = Home("year", np.arange(YEAR_MINUTES).astype("M8[m]").astype("M8[ns]"), 60, mains_w)
    with scratch() as folder:
        train_readings(homes, folder / "model", intervals=["1min"], steps=300)
        model = load_readings_model(folder / "model")
        split = time_call(lambda: split_power(model, year), repeats=3).seconds
        with_rows = time_call(lambda: energy_table(split_power(model, year)), repeats=3).seconds
        answer = sequence_to_point(homes, list(model.description.resolutions[0].on_w), 0.1)
        tenth = mains_w[: YEAR_MINUTES // 10]
        seconds = {
            "Ours": split,
            "Ours, with energy rows": with_rows,
            "Sequence-to-point, window by window": 10
            * time_call(lambda: answer(tenth, True), repeats=2).seconds,
            "Sequence-to-point, sharing work": 10 * time_call(lambda: answer(tenth), repeats=2).seconds,
        }
        title = "A home-year of minutes on one core. The peer is timed on a tenth"
        print_table(
            title,
            ["Method", "Seconds", "Over ours"],
            [[name, it, it / split] for name, it in seconds.items()],
        )
        rows = []
        for count in FLEETS:
            (fleet := folder / f"fleet-{count}").mkdir()
            for number in range(count):
                shutil.copyfile(data / "uk/refit-2.parquet", fleet / f"home-{number}.parquet")
            options = ("--model", folder / "model", "--out", folder / "out")
            timing = time_command(NILM, "readings", "disaggregate", fleet, *options)
            rows.append([count, timing.seconds, timing.peak_mb])
        print_table("`nilm readings disaggregate`", ["Homes of a year", "Seconds", "Peak MB"], rows)


def training(data: Path, regions: list[str]) -> None:
    with scratch() as folder:
        timings = {
            it: time_command(NILM, "readings", "train", data / it, "--model", folder / it) for it in regions
        }
    rows = [[region, timing.seconds, timing.peak_mb] for region, timing in timings.items()]
    print_table("`nilm readings train`", ["Region", "Seconds", "Peak MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "part",
        nargs="?",
        default="speed",
        choices=["speed", "training", "ours", "peer", "lightgbm", "intervals", "absent"],
    )
    parser.add_argument("--data", type=Path, default=SHARED_DATA / "readings")
    parser.add_argument("--regions", nargs="+", default=list(REGIONS), choices=list(REGIONS))
    parser.add_argument("--peer-seconds", type=float, default=70, help="CPU seconds a fold")
    given = parser.parse_args()
    where, network = (given.data, given.regions), partial(sequence_to_point, cpu_s=given.peer_seconds)
    parts = {
        "speed": partial(speed, given.data),
        "training": partial(training, *where),
        "ours": partial(ours, *where, coarser=False),
        "intervals": partial(ours, *where, coarser=True),
        "absent": partial(absent, *where),
        "peer": partial(peer, *where, "Sequence-to-point", network),
        "lightgbm": partial(peer, *where, "Plain LightGBM", plain_lightgbm),
    }
    parts[given.part]()


if __name__ == "__main__":
    main()
