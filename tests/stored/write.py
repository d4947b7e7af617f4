"""Write a new folder of stored formats from simulated data: `python tests/stored/write.py FOLDER`.

Run it when a format's version rises. The folders of earlier releases are never written again.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import fsspec

from nilm_etl import ingest, simulate
from nilm_etl.simulation.meters import simulate_readings
from nilm_models import promote, score_lake, track_patterns, train
from nilm_models.training.recipes import RECIPES


def write(folder: Path, work: Path) -> None:
    # Sources are recorded by their location, and one in memory names no machine.
    memory = fsspec.filesystem("memory")
    simulate(work / "archive", sites=3, takes=1, appliances=["Kettle", "Laptop"], seconds=0.3)
    memory.put(str(work / "archive"), "/simulated", recursive=True)
    ingest("memory://simulated", folder / "lake", cycles=2)
    learners = ("logistic-shape", "logistic-turned", "logistic-load", "logistic-paper")
    recipe = replace(RECIPES["light"], learners=learners, augmentation=None, colour=True, discount=True)
    train(folder / "lake", work / "model", recipe=recipe)
    promote(work / "model", folder / "registry")
    score_lake(folder / "lake", folder / "registry", folder / "scores.parquet")
    readings = simulate_readings(months=3, minutes=180).drop(columns="state")
    later = readings["Time"] >= "2023-02-15"
    readings[later].to_csv(folder / "later-readings.csv", index=False)
    memory.pipe("/office.csv", readings[~later].to_csv(index=False).encode())
    track_patterns("memory://office.csv", work / "patterns", state=folder / "pattern-state")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        write(Path(sys.argv[1]), Path(work))
