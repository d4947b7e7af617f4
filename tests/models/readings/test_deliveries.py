"""Nightly files with mishaps, into a lake."""

import numpy as np
import pandas as pd
import pytest

from nilm_etl import InputError, backup, deletable, list_holding, open_lake, rename, restore, verify
from nilm_etl.homes import read_homes
from nilm_etl.lake import held_readings
from nilm_etl.lake.meter_readings import folder_of
from nilm_models import disaggregate_lake_readings, disaggregate_readings, erase, fleet_status
from nilm_models.health import correct, list_corrections, undo_correction
from tests.models.readings.test_lake import table

TIME = pd.date_range("2024-01-30", periods=3 * 48, freq="30min", tz="UTC")
USE_KWH = 0.1 + np.random.default_rng(0).random(len(TIME)).round(3)
USE = pd.DataFrame({"time": TIME, "kWh": USE_KWH})


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def deliver(lake):
    def run(files):
        (folder := lake.with_name("in")).mkdir(exist_ok=True)
        for name, rows in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            rows.to_csv(folder / name, index=False)
        return disaggregate_lake_readings(lake, None, folder)

    return run


def kwh(lake):
    return table(lake).energy_wh.sum() / 1000


@pytest.mark.parametrize("new_meter_kwh", [0, -4000, 4000])
def test_a_registers_nights_join_in_any_order_unless_the_meter_was_changed(deliver, lake, new_meter_kwh):
    counts = 5000 + USE_KWH.cumsum() - USE_KWH + new_meter_kwh * (np.arange(len(TIME)) >= 96)
    for day in (0, 2, 1):
        deliver({f"{day}/home.csv": USE.assign(kWh=counts)[48 * day : 48 * day + 48]})
    unknown = [-1, 95] if new_meter_kwh else [-1]
    assert kwh(lake) == pytest.approx(np.delete(USE_KWH, unknown).sum(), rel=1e-5)
    assert table(lake, "health").covered_s.sum() == 1800 * (len(TIME) - len(unknown))
    assert not list_holding(lake).recordings


@pytest.mark.parametrize("in_one_run", [False, True])
def test_a_file_under_the_wrong_name_is_undone(deliver, lake, in_one_run):
    right, wrong = {"1/home.csv": USE, "2/home.csv": USE[:60]}, {"3/home.csv": USE.assign(kWh=2.0)[48:]}
    if not in_one_run:
        deliver(right)
    assert "nilm restore" in str(deliver(right | wrong if in_one_run else wrong))
    rename(lake, "home", "flat")
    [held] = list_holding(lake).recordings
    assert held.site == "flat" and "from 2024-01-31 00:00 to 2024-02-02 00:00" in held.reason
    restore(lake, "flat")
    deliver({})
    assert kwh(lake) == pytest.approx(USE_KWH.sum()) and verify(lake)
    restore(lake, list_holding(lake).recordings[0].recording_key)
    deliver({})
    assert kwh(lake) == pytest.approx(USE_KWH[:48].sum() + 192)
    erase(lake, "flat")
    assert not list(lake.glob("sites/*/holding/*"))


def test_joined_sites_hold_what_gave_way_until_it_expires(deliver, lake, monkeypatch):
    deliver({"old.csv": USE[:48], "new.csv": USE.assign(kWh=2.0)[:48]})
    rename(lake, "old", "new")
    assert [it.site for it in list_holding(lake).recordings] == ["new"]
    backup(lake, lake.with_name("copy"))
    monkeypatch.setattr(held_readings, "HOLDING_DAYS", 0)
    deliver({})
    backup(lake, lake.with_name("copy"))
    assert not list_holding(lake.with_name("copy")).recordings


def test_dates_in_names_and_from_wrong_clocks(deliver, lake):
    stray = USE[:48].assign(time=[pd.Timestamp(0, tz="UTC"), *TIME[1:48]])
    summary = deliver(
        {
            "home_2024-01-30.csv": stray,
            "2024-01-31 home.csv": USE[48:96],
            "2024-02-01.csv": USE[96:],
            "ahead.csv": USE.assign(time=TIME + pd.DateOffset(years=80)),
            "home.csv": USE.assign(kWh=3.0)[5:6],
        }
    )
    assert open_lake(lake).sites() == ["home"] and kwh(lake) == pytest.approx(USE_KWH[1:96].sum())
    assert len(summary.set_aside) == 3
    assert all(it in str(summary) for it in ("--meter-per folder", "future", "one reading", "1970-01-01"))


@pytest.mark.parametrize(
    "zone, first_day",
    [("Asia/Kolkata", "03-29 18:30"), ("America/St_Johns", "03-30 02:30"), ("CET", "03-29 00:00")],
)
def test_times_with_offsets(deliver, lake, tmp_path, readings_model, zone, first_day):
    deliver(
        {"home.csv": USE.assign(time=pd.date_range("2024-03-30", periods=len(USE), freq="30min", tz=zone))}
    )
    disaggregate_readings(read_homes(tmp_path / "in"), readings_model, tmp_path / "out", interval="1d")
    days = pd.read_parquet(tmp_path / "out" / "energy.parquet")
    assert [kwh(lake), days.energy_wh.sum() / 1000] == pytest.approx([USE_KWH.sum()] * 2)
    assert f"{days.time.min():%m-%d %H:%M}" == first_day


def test_restoring_brings_back_what_a_register_counted_between_its_files(deliver, lake):
    counts = USE.assign(kWh=5000 + USE_KWH.cumsum() - USE_KWH)
    deliver({"1/home.csv": counts[:48], "2/home.csv": counts[48:]})
    deliver({"3/home.csv": USE.assign(kWh=2.0)[:48]})
    restore(lake, "home")
    deliver({})
    assert kwh(lake) == pytest.approx(USE_KWH[:-1].sum(), rel=1e-5)


def test_a_history_of_many_months_has_each_day_once(deliver, lake):
    days = pd.date_range("2024-01-31", periods=7, freq="29D", tz="UTC")
    deliver({"home.csv": pd.concat(USE[:48].assign(time=TIME[:48] - TIME[0] + day) for day in days)})
    np.testing.assert_allclose(by_half_hour(lake), np.tile(USE_KWH[:48], 7), rtol=1e-5)


def test_a_file_is_deletable_once_the_lake_holds_all_of_it(deliver, lake):
    mains = pd.DataFrame({"time": TIME, "mains": 2000 * USE_KWH})
    fleet = pd.concat([USE.assign(meter="a"), USE.assign(meter="b", time=TIME + pd.DateOffset(years=80))])
    files = {
        "home.csv": mains,
        "edited.csv": mains,
        "plugs.csv": mains.assign(Kettle=5.0),
        "fleet.csv": fleet,
    }
    deliver(files | {"bad.csv": USE[:0]})
    deliver({})
    source = lake.with_name("in")
    for name in ("edited.csv", "new.csv"):
        mains[:9].to_csv(source / name, index=False)
    assert deletable(source, lake) == [str(source / "home.csv")]
    for copy in (lake / folder_of("home")).glob("2024-02*"):
        copy.write_bytes(b"spoilt")
    with pytest.raises(InputError, match="verify --repair"):
        deletable(source, lake)


def by_half_hour(lake):
    return table(lake).set_index("time").energy_wh.resample("30min").sum(min_count=1).dropna() / 1000


def test_a_wrong_ratio_a_reversed_clamp_and_a_bad_span_are_corrected_and_restored(deliver, lake):
    read_kwh = USE_KWH * np.repeat([0.5, -1, 1], 48)
    deliver({"1/home.csv": pd.DataFrame({"time": TIME, "mains": 2000 * read_kwh})[:72]})
    made = [
        correct(lake, "home", end="2024-01-30", scale=2),
        correct(lake, "home", start="2024-01-31", end="2024-01-31", polarity="reversed"),
        correct(lake, "home", start="2024-02-01T12:00", withdraw=True),
    ]
    deliver({"2/home.csv": pd.DataFrame({"time": TIME, "mains": 2000 * read_kwh})[72:]})
    np.testing.assert_allclose(by_half_hour(lake), USE_KWH[:120], rtol=1e-5)
    disaggregate_lake_readings(lake, None, as_of="2024-02-04")
    days = table(lake, "health")
    assert days.covered_s.tolist() == [86_400, 86_400, 43_200] and days.fault.isna().all()
    next(lake.glob("sites/*/corrections.parquet")).write_bytes(b"spoilt")
    assert list_corrections(lake) == made and verify(lake, repair=True)
    for correction in made:
        assert fleet_status(lake).sites[0].pending == (correction != made[0])
        undo_correction(lake, correction.id)
    deliver({})
    assert not fleet_status(lake).sites[0].pending
    np.testing.assert_allclose(by_half_hour(lake), read_kwh, rtol=1e-5)


def test_a_meters_clock_is_moved_and_a_move_onto_other_readings_is_warned_of(deliver, lake):
    deliver({"1/home.csv": USE.assign(time=TIME + pd.Timedelta(days=60))[:96]})
    moved = correct(lake, "home", start="2024-03-01", shift="-60d")
    deliver({"2/home.csv": USE[96:]})
    np.testing.assert_allclose(by_half_hour(lake), USE_KWH, rtol=1e-5)
    assert table(lake).time.min() == TIME[0] and not moved.overlap_s
    assert table(lake, "health").fault.isna().tolist() == [True] * 3
    onto = correct(lake, "home", start="2024-02-01", shift="-1h")
    assert onto.overlap_s == 3600 and f"--undo {onto.id}" in str(onto)
    deliver({})
    np.testing.assert_allclose(by_half_hour(lake), np.delete(USE_KWH, [96, 97]), rtol=1e-5)
