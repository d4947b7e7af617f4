"""Homes with waveform sensors teach the meters that give only watts, beside training on their true power.

python -m benchmarks.readings_from_lake [--homes N] [--hours N] [--steps N] [--work FOLDER]

All homes are simulated. Waveforms are dear, so they have a low rate, and each home a busy third of a day.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.harness import print_table, scratch
from nilm_etl import ingest, simulate, simulate_mains
from nilm_etl.homes import Home, read_homes
from nilm_etl.simulation import simulate_homes
from nilm_models import disaggregate_lake, load_readings_model, train, train_readings
from nilm_models.readings import lake_homes, split_power
from nilm_models.readings.scores import Tally, on_w

SAMPLE_RATE, ACTIVITY = 2000, 3
SCORED = ["Kettle", "Fridge", "Microwave", "Hair dryer", "Vacuum cleaner"]


def named_lake(work: Path, homes: int, seconds: float) -> Path:
    """The model for waveforms has met none of these homes."""
    if not (work / "lake/energy").exists():
        simulate(work / "archive", sample_rate=SAMPLE_RATE)
        ingest(work / "archive", work / "appliances")
        train(work / "appliances", work / "waveform-model", recipe="quick")
        simulate_mains(
            work / "mains", sites=homes, seconds=seconds, activity=ACTIVITY, sample_rate=SAMPLE_RATE
        )
        ingest(work / "mains", work / "lake")
        disaggregate_lake(work / "lake", work / "waveform-model")
    return work / "lake"


def scores(model: Path, homes: list[Home]) -> dict[str, dict]:
    """An appliance that the model does not report counts as always zero."""
    loaded, tallies = load_readings_model(model), dict.fromkeys(SCORED, Tally())
    for home in homes:
        said = split_power(loaded, home).appliances_w
        for name in SCORED:
            true_w = home.appliances_w[name]
            tallies[name] += Tally.of(true_w, said.get(name, np.zeros_like(true_w)), on_w(name, 60))
    return {name: tally.figures() for name, tally in tallies.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--homes", type=int, default=6)
    parser.add_argument("--hours", type=float, default=8)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--work", type=Path, help="Keeps the lake for another run.")
    given = parser.parse_args()
    with ExitStack() as stack:
        work, seconds = given.work or stack.enter_context(scratch()), 3600 * given.hours
        simulate_homes(work / "true", sites=given.homes, seconds=seconds, activity=ACTIVITY)
        simulate_homes(work / "held-out", sites=10, activity=ACTIVITY, seed=1)
        labelled = {
            "lake": lake_homes(named_lake(work, given.homes, seconds)),
            "true": read_homes(work / "true"),
        }
        held_out, results = list(read_homes(work / "held-out")), []
        for name, homes in labelled.items():
            train_readings(homes, work / f"{name}-model", intervals=["1min"], steps=given.steps)
            results.append(scores(work / f"{name}-model", held_out))
    lake, true = results
    rows = [
        [it, lake[it]["f1"], true[it]["f1"], lake[it]["mae_w"], true[it]["mae_w"], true[it]["zero_mae_w"]]
        for it in SCORED
    ]
    means = [fmean(column) for column in list(zip(*rows, strict=True))[1:]]
    header = [
        "Appliance",
        "F1, lake",
        "F1, true power",
        "Error, lake, W",
        "Error, true power, W",
        "Always zero, W",
    ]
    print_table("A week of ten other simulated homes, a reading a minute", header, [*rows, ["Mean", *means]])


if __name__ == "__main__":
    main()
