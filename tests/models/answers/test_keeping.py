"""Answers are the user's data: they outlive upkeep, corrections and retraining."""

import shutil

import pandas as pd
import pytest

from nilm_etl import InputError, backup, compact, ingest, rename, verify
from nilm_etl.core.storage import Storage
from nilm_models import (
    disaggregate_lake,
    erase,
    list_answers,
    load_model,
    retrain,
    store_answers,
    withdraw_answers,
    write_questions,
)
from nilm_models.answers import read_answers
from nilm_models.training.sampling import NoLabelsError


@pytest.fixture
def answered(lake, takes, table):
    store_answers(table(("c", takes("c", "Kettle")[0], "Samovar")), lake)
    return lake


def said(lake):
    return [(answer.site, answer.label) for answer in list_answers(lake)]


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_bytes(b"PAR1")])
def test_a_lost_file_is_found_and_mended_and_never_spoils_the_backup(answered, tmp_path, harm):
    compact(answered)
    backup(answered, copy := tmp_path / "copy")
    [file] = answered.glob("sites/*/answers.parquet")
    harm(file)
    assert said(answered) == [("c", "Samovar")] and file.name in verify(answered).problems[0]
    with pytest.raises(InputError, match=r"answers\.parquet"):
        backup(answered, copy)
    assert verify(answered, repair=True) and verify(copy)

    for twin in file.parent.glob("answers*"):
        twin.write_bytes(b"")
    assert "from a backup" in verify(answered, repair=True).repairs[0]
    with pytest.raises(InputError, match="is missing from"):
        backup(answered, copy)
    assert said(copy) == [("c", "Samovar")]


def test_answers_follow_a_rename_and_go_with_an_erasure(answered, takes, scores, tmp_path):
    backup(answered, copy := tmp_path / "copy")
    write_questions(answered, None, out := tmp_path / "questions.csv", per_site=1, sites=["c"])
    pd.read_csv(out).assign(label="Aquarium").to_csv(out, index=False)
    rename(answered, "c", "corner house")
    store_answers(out, answered)  # asked under the old name
    assert said(answered) == [("corner house", "Samovar"), ("corner house", "Aquarium")]
    assert set(scores(answered).predicted[takes("c", "Kettle")]) == {"Samovar"}
    assert str(out) in erase(answered, "corner house").outputs
    backup(answered, copy)
    assert said(answered) == said(copy) == [] and not list(tmp_path.glob("*/sites/*/answers*"))
    with pytest.raises(InputError, match="no site"):
        store_answers(out, answered)


def test_an_answer_follows_its_recording_to_another_scale_and_site(homes, takes, table, scores, tmp_path):
    archive, lake = shutil.copytree(homes[0] / "archive", tmp_path / "archive"), tmp_path / "lake"
    ingest(archive, lake)
    store_answers(table(("c", takes("c", "Kettle")[0], "Samovar")), lake)
    manifest = pd.read_csv(archive / "manifest.csv", dtype={"site": str})
    manifest.loc[manifest.site == "c", "current_scale"] /= 3
    manifest.replace({"site": {"c": "d"}}).to_csv(archive / "manifest.csv", index=False)
    ingest(archive, lake)
    assert set(scores(lake).predicted[takes("c", "Kettle")]) == {"Samovar"}
    disaggregate_lake(lake)  # which stores that, for the service
    assert said(lake) == [("d", "Samovar")] and not read_answers(Storage.at(lake), "c")


def test_a_lake_and_its_questions_may_lie_on_object_storage(homes, bucket):
    backup(homes[0] / "lake", lake := f"{bucket}/lake")
    write_questions(lake, None, out := f"{bucket}/questions.csv", per_site=1)
    pd.read_csv(out, dtype=str).assign(label="Fan").to_csv(out, index=False)
    assert len(store_answers(out, lake).added) == 3 and verify(lake)
    assert write_questions(lake, None, out, per_site=9).questions == 9


def test_retraining_learns_answers_and_drops_only_what_was_taken_back(lake, truth, takes, table, tmp_path):
    registry = tmp_path / "models"
    store_answers(table(("c", takes("c", "Fan")[0], "Fan")), lake)
    with pytest.raises(NoLabelsError):
        retrain(lake, registry, recipe="quick")
    rows = [(row.site, name, row.label) for name, row in truth.iterrows() if row.label != "Microwave"]
    own = [("c", takes("c", "Microwave")[0], "Microwave"), ("007", takes("007", "Microwave")[0], "Oven")]
    store_answers(table(*rows, *own), lake)
    assert retrain(lake, registry, recipe="quick").promoted
    assert load_model(registry).classes == ("Fan", "Kettle", "Laptop", "Microwave", "Oven")

    lost = shutil.copytree(lake, tmp_path / "lost")
    shutil.rmtree(
        next(it.parent for it in lost.glob("sites/*/answers.parquet") if b"Oven" in it.read_bytes())
    )
    assert retrain(lost, shutil.copytree(registry, tmp_path / "other"), recipe="quick").forgotten == ["Oven"]

    withdraw_answers(lake, [answer.id for answer in list_answers(lake) if answer.label == "Oven"])
    erase(lake, "c")
    assert retrain(lake, registry, recipe="quick").promoted
    assert load_model(registry).classes == ("Fan", "Kettle", "Laptop")
