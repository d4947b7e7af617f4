"""Training on simulated lakes, beside the paper's recipe and start-up alone: `python -m benchmarks.train`.

The paper's recipe runs with the compact Swin here. With its own Swin-T it takes hours on a CPU.
"""

import sys
from pathlib import Path

from benchmarks.harness import NILM, print_table, scratch, time_call, time_command
from nilm_etl.lake import ingest
from nilm_etl.simulation import simulate
from nilm_models.training import train

START_ONLY = "import distributed, lightgbm, skl2onnx, xgboost; from transformers import SwinModel"


def row(folder: Path, sites: int) -> list[object]:
    archive, lake, model = (folder / f"{name}-{sites}" for name in ("archive", "lake", "model"))
    recordings = simulate(archive, sites=sites, seconds=0.5).recordings
    ingest(archive, lake)
    command = (NILM, "train", "--lake", lake, "--model", model)
    ours, in_python = time_command(*command), time_call(lambda: train(lake, model))
    papers = time_command(*command, "--recipe", "paper")
    return [
        recordings,
        ours.seconds,
        in_python.seconds,
        ours.peak_mb,
        papers.seconds,
        papers.seconds / ours.seconds,
    ]


def main() -> None:
    with scratch() as folder:
        rows = [row(folder, sites) for sites in (15, 150)]
    imports = time_command(sys.executable, "-c", START_ONLY).seconds
    header = [
        "Recordings",
        "`nilm train`, s",
        "Python, s",
        "Peak MB",
        "`--recipe paper`, s",
        "Paper's over ours",
    ]
    print_table("Training", [*header, "Imports alone, s"], [[*cells, imports] for cells in rows])


if __name__ == "__main__":
    main()
