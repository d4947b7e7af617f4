"""Bulk scoring of simulated recordings, beside the model alone: `python -m benchmarks.score`."""

import argparse
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    NILM,
    add_inputs_option,
    made_once,
    print_table,
    scratch,
    time_call,
    time_command,
)
from nilm_etl.lake import ingest, open_lake
from nilm_etl.simulation import capture, simulate
from nilm_models.model import load_model
from nilm_models.scoring import score

START_ONLY = "import numba, onnxruntime, pyarrow.parquet"


def one_file(folder: Path, model: Path) -> None:
    one, path = capture(seconds=1), folder / "one.csv"
    np.savetxt(path, np.c_[one.voltage, one.current], delimiter=",", header="voltage,current", comments="")
    command = (
        NILM,
        "score",
        path,
        "--sample-rate",
        one.sample_rate,
        "--model",
        model,
        "--out",
        folder / "one.parquet",
    )
    runs = {"`nilm score`": command, "Importing its libraries": (sys.executable, "-c", START_ONLY)}
    timings = {
        name: min((time_command(*run) for _ in range(3)), key=lambda t: t.seconds)
        for name, run in runs.items()
    }
    rows = [[name, timing.seconds, timing.peak_mb] for name, timing in timings.items()]
    print_table("Scoring one small file, best of three", ["Run", "Seconds", "Peak MB"], rows)


def archive_row(inputs: Path, folder: Path, model: Path, sites: int) -> list[object]:
    archive, lake = inputs / f"score-archive-{sites}", inputs / f"score-lake-{sites}"
    made_once(archive, lambda: simulate(archive, sites=sites, seed=1))
    made_once(lake, lambda: ingest(archive, lake))
    out, count = folder / f"scores-{sites}.parquet", len(open_lake(lake).recordings(["recording"]))
    batch = next(open_lake(lake).stretches())[:200]
    loaded = load_model(model)
    alone = time_call(lambda: loaded.identify(batch.waves, batch.frequency_hz), repeats=2).seconds / len(
        batch
    )
    in_python = time_call(lambda: score(archive, model, out))
    command = time_command(NILM, "score", archive, "--model", model, "--out", out)
    from_lake, again = (
        time_command(NILM, "score", "--lake", lake, "--model", model, "--out", out) for _ in range(2)
    )
    times = (command.seconds, in_python.seconds, from_lake.seconds, again.seconds, alone * count / 2)
    return [f"{count:,}", *times, max(command.peak_mb, from_lake.peak_mb)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", type=Path, help="a model folder; by default one is trained on simulated data"
    )
    add_inputs_option(parser)
    arguments = parser.parse_args()
    model = arguments.model
    with scratch() as folder:
        if model is None:
            model = folder / "model"
            simulate(folder / "training")
            ingest(folder / "training", folder / "lake")
            time_command(NILM, "train", "--lake", folder / "lake", "--model", model)
        one_file(folder, model)
        print_table(
            "Scoring an archive of 2 s FLAC recordings on two cores, in seconds",
            ["Recordings", "Command", "Python", "Lake", "Lake again", "Model alone, halved", "Peak MB"],
            [archive_row(arguments.inputs or folder, folder, model, sites) for sites in (50, 500)],
        )


if __name__ == "__main__":
    main()
