import shutil

import pandas as pd
import pytest

from nilm_etl import ingest, simulate
from nilm_models import load_model, score_lake

KNOWN = ["Kettle", "Fan", "Laptop"]


@pytest.fixture(scope="session")
def three_type_model(simulated_examples, train_on, tmp_path_factory):
    train_on(simulated_examples(appliances=KNOWN), folder := tmp_path_factory.mktemp("three-types") / "model")
    return load_model(folder)


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """Three homes with no labels, each with a microwave as well, and the truth by recording."""
    folder = tmp_path_factory.mktemp("homes")
    simulate(folder / "archive", sites=3, takes=3, appliances=[*KNOWN, "Microwave"], seconds=0.3)
    truth = pd.read_csv(folder / "archive" / "manifest.csv")
    truth["site"] = truth.site.map(dict(zip(truth.site.unique(), ["007", "=1+1", "c"], strict=True)))
    truth.drop(columns="label").to_csv(folder / "archive" / "manifest.csv", index=False)
    ingest(folder / "archive", folder / "lake")
    return folder, truth.set_index("path")


@pytest.fixture
def lake(homes, tmp_path):
    return shutil.copytree(homes[0] / "lake", tmp_path / "lake")


@pytest.fixture
def truth(homes):
    return homes[1]


@pytest.fixture
def scores(three_type_model, tmp_path):
    def score(lake):
        score_lake(lake, three_type_model, tmp_path / "scores.parquet")
        return pd.read_parquet(tmp_path / "scores.parquet").set_index("recording").sort_index()

    return score


@pytest.fixture
def table(tmp_path):
    def write(*rows, columns=("site", "recording", "label")):
        pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "answers.csv", index=False)
        return tmp_path / "answers.csv"

    return write


@pytest.fixture
def takes(truth):
    return lambda site, label: sorted(truth.index[(truth.site == site) & (truth.label == label)])
