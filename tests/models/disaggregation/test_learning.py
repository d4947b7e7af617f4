import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.lake import ingest
from nilm_etl.simulation import mains_capture, simulate, simulate_mains
from nilm_etl.sources import SourceOptions
from nilm_models import list_answers, promote, retrain
from nilm_models.disaggregation import disaggregate, learn_from_events
from nilm_models.disaggregation.labelling.labels import read_labels
from nilm_models.model import load_model
from nilm_models.training import train

TYPES = ["Fridge", "Kettle", "Microwave"]


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    """A house with a microwave, and what a model that knows none makes of it."""
    folder = tmp_path_factory.mktemp("house")
    simulate(folder / "archive", sites=4, seconds=0.4, appliances=TYPES[:2])
    ingest(folder / "archive", folder / "lake")
    train(folder / "lake", folder / "model", recipe="quick")
    simulate_mains(folder / "mains", seconds=240, appliances=TYPES, activity=300, sample_rate=3200)
    disaggregate(folder / "mains", folder / "model", folder / "out")
    return folder


@pytest.fixture
def named(house):
    table = pd.read_csv(house / "out" / "unknown-events.csv")
    return table.assign(label=np.where(table.delta_power_w.abs().between(900, 1500), "Microwave", ""))


def test_naming_unknown_events_teaches_the_model_in_one_command(house, named, nilm, tmp_path):
    work = shutil.copytree(house, tmp_path / "work")
    assert named[named.label != ""].group.nunique() == 1
    named.to_csv(table := work / "out" / "unknown-events.csv", index=False)
    saved = table.read_bytes()
    nilm("learn", table, "--lake", work / "lake", "--model", work / "model")
    summary = disaggregate(work / "mains", work / "model", work / "out")
    truth = pd.read_csv(work / "mains" / "truth" / "energy.csv").groupby("appliance").energy_wh.sum()
    assert summary.energy_wh["Microwave"] == pytest.approx(truth["Microwave"], rel=0.05)
    assert load_model(work / "model").card["training"]["recipe"] == "quick"
    assert (work / "out" / "named-events-1.csv").read_bytes() == saved
    disaggregate(work / "mains", work / "model", work / "out")
    assert not (work / "out" / "named-events-2.csv").exists()


def test_retraining_keeps_a_taught_type_or_else_the_model_that_knows_it(house, named, tmp_path):
    named.to_csv(table := tmp_path / "named.csv", index=False)
    lake = shutil.copytree(house / "lake", tmp_path / "lake")
    summary = learn_from_events(table, tmp_path / "model", lakes=[lake], recipe="quick")
    assert len(list_answers(lake)) == summary.events["Microwave"] and summary.kept_in == str(lake)
    promote(tmp_path / "model", registry := tmp_path / "models")

    untaught = retrain(shutil.copytree(house / "lake", tmp_path / "untaught"), registry, recipe="quick")
    assert untaught.candidate.macro_f1 >= untaught.current.macro_f1  # which once was enough
    assert (untaught.promoted, untaught.forgotten) == (False, ["Microwave"])
    assert "lacks Microwave" in str(untaught)
    assert retrain(lake, registry, recipe="quick").promoted and "Microwave" in load_model(registry).classes


def test_a_name_typed_into_another_column_is_kept_too(house, tmp_path):
    table = shutil.copytree(house / "out", tmp_path / "out") / "unknown-events.csv"
    table.write_bytes(edited := re.sub(b"Kettle|Fridge", b"Microwave", table.read_bytes()))
    disaggregate(house / "mains", house / "model", tmp_path / "out")
    assert (tmp_path / "out" / "named-events-1.csv").read_bytes() == edited


def test_a_model_is_not_replaced_by_one_that_knows_less(house, named, tmp_path):
    named.to_csv(tmp_path / "named.csv", index=False)
    with pytest.raises(InputError, match="would forget Fridge, Kettle"):
        learn_from_events(tmp_path / "named.csv", house / "model")


def test_the_table_is_read_as_a_spreadsheet_saves_it(named, tmp_path):
    named.to_csv(tmp_path / "plain.csv", index=False)
    resaved = named.assign(time="04/03/2024 07:00", label=" " + named.label, channel=1.0)[::-1]
    resaved.rename(columns=str.title).to_csv(
        tmp_path / "resaved.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
    )
    plain, resaved = (read_labels(tmp_path / name) for name in ("plain.csv", "resaved.csv"))
    assert {label.channel for label in resaved} == {"1"}
    assert len(plain) == (named.label != "").sum() > 1
    assert [(label.appliance, label.wave[0].tolist()) for label in resaved[::-1]] == [
        (label.appliance, label.wave[0].tolist()) for label in plain
    ]


def test_a_cut_wave_or_an_unnamed_table_is_refused(house, named, tmp_path):
    named.assign(wave=named.wave.str[:255]).to_csv(tmp_path / "cut.csv", index=False)
    with pytest.raises(InputError, match=r"cut\.csv, line \d+: the cell `wave`"):
        read_labels(tmp_path / "cut.csv")
    with pytest.raises(InputError, match="names no event"):
        learn_from_events(house / "out" / "unknown-events.csv", tmp_path / "model")


@pytest.mark.parametrize("columns", [["time"], ["recording", "offset_s"]])
def test_a_diary_of_times_and_labels_is_enough(house, tmp_path, columns):
    diary = pd.read_csv(house / "mains" / "truth" / "events.csv", parse_dates=["time"])
    diary.loc[len(diary)] = diary.iloc[0]
    diary.loc[len(diary) - 1, ["time", "offset_s"]] = pd.Timestamp("2020-01-01", tz="UTC"), 9999
    diary["time"] = diary.time.dt.tz_convert("Asia/Tokyo").dt.round("s").dt.strftime("%Y-%m-%d %H:%M:%S")
    diary[[*columns, "label"]].to_csv(tmp_path / "diary.csv", index=False)
    options = SourceOptions(timezone="Asia/Tokyo")
    summary = learn_from_events(
        tmp_path / "diary.csv", tmp_path / "model", source=house / "mains", options=options, recipe="quick"
    )
    assert summary.events == diary.label[:-1].value_counts().to_dict()
    assert summary.unused == [f"{tmp_path / 'diary.csv'}, line {len(diary) + 1}: no event within 2 s"]
    disaggregate(house / "mains", tmp_path / "model", tmp_path / "out")
    assert (
        pd.read_parquet(tmp_path / "out" / "events.parquet").predicted.tolist() == diary.label[:-1].tolist()
    )


@pytest.mark.parametrize("clock_s", [0, -70])
def test_a_diary_to_the_minute_teaches_each_type_its_own_events(house, tmp_path, clock_s):
    """There are about 15 events in each minute."""
    truth = pd.read_csv(house / "mains" / "truth" / "events.csv", parse_dates=["time"])
    diary = truth[truth.switch == "on"].assign(time=truth.time + pd.Timedelta(seconds=clock_s))
    diary[["time", "label"]].to_csv(
        table := tmp_path / "diary.csv", index=False, date_format="%d/%m/%Y %H:%M"
    )
    table.write_text(table.read_text() + "13/03/2024 08:00,Kettle\n")  # which shows that the day comes first
    summary = learn_from_events(table, tmp_path / "model", source=house / "mains", recipe="quick")
    assert summary.events == diary.label.value_counts().to_dict() and len(summary.unused) == 1
    disaggregate(house / "mains", tmp_path / "model", tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out" / "events.parquet").predicted.tolist() == truth.label.tolist()


def test_times_need_their_mains_and_must_fit_it(house, tmp_path):
    (diary := tmp_path / "diary.csv").write_text("time,label\n2024-03-04 09:00:00,Kettle\n")
    with pytest.raises(InputError, match="line 2 gives a time: give the mains as --source"):
        learn_from_events(diary, tmp_path / "model")
    with pytest.raises(InputError, match="check the time zone"):
        learn_from_events(diary, tmp_path / "model", source=house / "mains")


def test_plaid_s_aggregated_edition_needs_no_table(tmp_path):
    (folder := tmp_path / "plaid" / "aggregated").mkdir(parents=True)
    uses, metadata = [("Fridge", 1, 4), ("Microwave", 2.5, 5.5)], {}
    for number in (1, 2):
        mains = mains_capture(
            7, uses=uses, sample_rate=30_000, mains_frequency=60, mains_voltage=120, seed=number
        )
        pd.DataFrame({"i": mains.current, "v": mains.voltage}).to_csv(
            folder / f"{number}.csv", header=False, index=False
        )
        appliances = [
            {"type": label, "on": f"[{on * 30_000:.0f}]", "off": f"[{off * 30_000:.0f}]"}
            for label, on, off in uses
        ]
        metadata[number] = {
            "appliances": appliances,
            "header": {"collection_time": "June, 2016"},
            "location": "CMU lab",
        }
    (folder.parent / "metadata_aggregated.json").write_text(json.dumps(metadata))
    summary = learn_from_events([], tmp_path / "model", source=folder.parent, recipe="quick")
    assert (summary.events, summary.unused) == ({"Fridge": 4, "Microwave": 4}, [])
