"""The examples of the second formats open whole, give what they gave when written, and can be added to."""

import json
import shutil

import pandas as pd
import pytest

from nilm_etl import backup, ingest, open_lake, restore, verify
from nilm_etl.core.storage import Storage
from nilm_models import (
    change_answer,
    disaggregate_lake,
    disaggregate_lake_readings,
    list_answers,
    list_corrections,
    score_lake,
    track_patterns,
    undo_correction,
)
from nilm_serving import add_keys, list_keys, revoke_keys
from tests.etl.lake.mishaps import snapshot
from tests.stored import contents
from tests.stored.examples import KEY, LAKE, MODEL, PATTERNS, PILOT, READINGS


@pytest.fixture
def lake(tmp_path):
    return shutil.copytree(LAKE / "lake", tmp_path / "lake")


def recorded(folder):
    return json.loads((folder / "contents.json").read_text())


def energy_wh(lake, by="site"):
    return contents.table(lake, "energy").groupby(by).energy_wh.sum()


@pytest.mark.parametrize("name", ["lake", "backup"])
def test_it_is_whole_and_holds_what_it_held(name, tmp_path):
    copy = shutil.copytree(LAKE / name, tmp_path / name)
    contents.assert_holds(contents.of_lake(copy), recorded(LAKE)[name])
    assert snapshot(Storage.at(copy)) == snapshot(Storage.at(LAKE / name))
    assert verify(copy).problems == []


def test_the_lake_has_something_of_each_kind():
    assert all(recorded(LAKE)["lake"].values())
    assert all(len(contents.table(LAKE / "lake", name)) for name in ("energy", "events", "runs", "health"))


def test_its_history_follows_from_its_measurements_corrections_and_answers(lake):
    then, health = energy_wh(lake, ["site", "appliance"]), contents.table(lake, "health")
    assert disaggregate_lake(lake).days == 4  # with no model, so that every day is named again
    assert disaggregate_lake(lake, MODEL).days == 4
    pd.testing.assert_series_equal(energy_wh(lake), then.groupby("site").sum(), rtol=1e-4)
    assert energy_wh(lake, ["site", "appliance"])["site-100", "Urn"] == pytest.approx(
        then["site-100", "Urn"], rel=0.05
    )
    assert contents.table(lake, "health").fault.tolist() == pytest.approx(health.fault.tolist(), nan_ok=True)

    undo_correction(lake, list_corrections(lake)[0].id)
    change_answer(lake, next(it.id for it in list_answers(lake) if it.label == "Urn"), "Boiler")
    disaggregate_lake(lake, MODEL)
    assert energy_wh(lake)["site-100"] == pytest.approx(then["site-100"].sum() / 2, rel=1e-3)
    assert "Urn" not in energy_wh(lake, "appliance")


def test_it_takes_another_night_more_readings_and_its_held_rows(lake, tmp_path):
    before = contents.table(lake, "energy")
    assert restore(lake, ["site-00/kettle-0.flac"])
    PILOT.deliver(tmp_path / "deliveries", 2)
    assert ingest(tmp_path / "deliveries", lake, options=PILOT.options).added >= 5
    disaggregate_lake(lake, MODEL)
    disaggregate_lake_readings(lake, READINGS / "model", LAKE / "flat.csv")
    energy = contents.table(lake, "energy")
    assert (energy.groupby("site").time.max() > before.groupby("site").time.max()).all()
    later_wh = pd.read_csv(LAKE / "flat.csv").mains.sum() / 60
    assert energy_wh(lake)["flat"] == pytest.approx(energy_wh(LAKE / "lake")["flat"] + later_wh, rel=1e-4)
    assert len(open_lake(lake)) > len(open_lake(LAKE / "lake"))
    assert verify(lake).problems == []


def test_its_scores_are_kept(lake, tmp_path):
    scores = shutil.copy(LAKE / "scores.parquet", tmp_path)
    summary = score_lake(lake, MODEL, scores)
    assert summary.reused == 3
    score_lake(lake, MODEL, tmp_path / "again.parquet")
    then, now = pd.read_parquet(LAKE / "scores.parquet"), pd.read_parquet(tmp_path / "again.parquet")
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-3)


def test_its_key_is_known_by_its_secret_and_others_join_it(lake):
    add_keys(lake, ["flat"])
    assert [key.sites for key in revoke_keys(lake, [KEY])] == [["site-100"]]
    assert [key.sites for key in list_keys(lake)] == [["flat"]]


def test_the_backup_is_brought_up_to_date(lake, tmp_path):
    backup(lake, copy := shutil.copytree(LAKE / "backup", tmp_path / "backup"))
    contents.assert_holds(contents.of_lake(copy), recorded(LAKE)["lake"])


def test_the_readings_model_gives_the_powers_that_it_gave():
    contents.assert_holds(contents.of_readings_model(READINGS / "model"), recorded(READINGS))


def test_the_pattern_state_keeps_its_periods_and_takes_later_readings(tmp_path):
    state = shutil.copytree(PATTERNS / "state", tmp_path / "state")
    track_patterns(PATTERNS / "later-readings.csv", tmp_path / "out", state=state, meter="office")
    then, now = (pd.read_parquet(it / "assignments.parquet") for it in (PATTERNS, tmp_path / "out"))
    closed = then[then.period < "2023-04"]
    pd.testing.assert_frame_equal(now[then.columns].head(len(closed)), closed, check_categorical=False)
    assert len(now) == 151 * 8
    assert now.groupby("period").cluster.nunique().tolist() == [3, 3, 3, 4, 4]
