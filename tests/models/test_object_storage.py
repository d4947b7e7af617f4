"""The commands with everything on S3."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_flows.cli import app
from nilm_models import learn_from_events, load_model, score_lake

QUICK = ("--recipe", "quick", "--learners", "knn")


def test_train_promote_score_and_evaluate_leave_nothing_on_this_disk(
    four_types_lake, bucket, tmp_path, monkeypatch
):
    def nilm(*arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    monkeypatch.chdir(tmp_path)
    lake, stored = ("--lake", four_types_lake), Storage.at(bucket)
    assert f"in {bucket}/model:" in nilm("train", *lake, "--model", f"{bucket}/model/", *QUICK)
    nilm("promote", "--model", f"{bucket}/model", "--registry", f"{bucket}/registry")
    nilm("score", *lake, "--model", f"{bucket}/registry", "--out", f"{bucket}/scores.parquet")
    nilm("evaluate", *lake, "--out", f"{bucket}/results", "--folds", 2, "--left-out-types", 0, *QUICK)
    version = load_model(f"{bucket}/model").version
    assert stored.files("") == {
        *(
            f"{folder}/{name}"
            for folder in ("model", f"registry/versions/{version}")
            for name in ("model.json", "knn.onnx")
        ),
        *(f"results/{name}" for name in ("metrics.json", "predictions.parquet", "report.html")),
        "registry/registry.json",
        "scores.parquet",
    }
    assert json.loads(stored.read("results/metrics.json"))["recordings"] == 48
    assert pd.read_parquet(f"{bucket}/scores.parquet").model_version.tolist() == [version] * 48
    assert score_lake(four_types_lake, f"{bucket}/model", f"{bucket}/scores.parquet").reused == 48
    with pytest.raises(InputError, match="not an earlier output"):
        score_lake(four_types_lake, f"{bucket}/model", f"{bucket}/results/predictions.parquet")
    assert not list(tmp_path.iterdir())


def test_learning_checks_its_models_folder_before_it_reads_anything(bucket, tmp_path):
    Storage.at(bucket).write("model/notes.txt", b"mine")
    with pytest.raises(InputError, match="exists and is not a model"):
        learn_from_events(tmp_path / "no table.csv", f"{bucket}/model")
