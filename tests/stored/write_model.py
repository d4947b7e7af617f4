"""Write the stored example of the model's format, while that is not yet released.

python -m tests.stored.write_model
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nilm_etl import ingest, open_lake, simulate
from nilm_models import score_lake, train
from nilm_models.model import load_model
from nilm_models.model.card import FORMAT_VERSION
from nilm_models.training.recipes import RECIPES

HERE = Path(__file__).parent


def answers(model_folder: Path, work: Path) -> dict[str, pd.DataFrame]:
    """For the first release's recordings: each alone, as a switching of two sizes, and added to another."""
    lake, model = shutil.copytree(HERE / "release-0.1.0" / "lake", work / "scored"), load_model(model_folder)
    score_lake(lake, model_folder, work / "scores.parquet")
    waves = np.concatenate([stretches.waves for stretches in open_lake(lake).stretches()])
    beside = np.roll(waves[:, 1], 1, axis=0)
    steps, sums = np.concatenate([waves, waves * [[1], [0.2]]]), waves + beside[:, None] * [[0], [1]]
    start_ups = np.linspace(0, 1, 6 * len(steps)).reshape(-1, 6)
    found = model.identify_steps(steps, 50, np.tile(beside, (2, 1)), start_ups)
    switchings = {"predicted": found.predicted, "confidence": found.confidence, "unknown": found.unknown}
    return {
        "scores": pd.read_parquet(work / "scores.parquet"),
        "switchings": pd.DataFrame(switchings),
        "mixtures": pd.DataFrame({"appliances": map("+".join, model.identify(sums, 50).appliances)}),
    }


def write(folder: Path, work: Path) -> None:
    simulate(work / "archive", sites=3, appliances=["Kettle", "Laptop"])
    ingest(work / "archive", work / "lake")
    learners = ("logistic-levels", "logistic-sizeless", "logistic-joined")
    recipe = replace(RECIPES["light"], learners=learners, augmentation=None, colour=True, discount=True)
    train(work / "lake", folder / "model", recipe=recipe)
    for name, table in answers(folder / "model", work).items():
        table.to_parquet(folder / f"{name}.parquet")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        write(HERE / f"model-format-{FORMAT_VERSION}", Path(work))
