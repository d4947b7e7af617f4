import shutil
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nilm_etl import Compute, backup, open_lake, rename, verify
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.homes import read_homes
from nilm_etl.lake import meter_readings
from nilm_etl.meters import MeterOptions
from nilm_etl.simulation import mains_capture
from nilm_models import (
    disaggregate_lake,
    disaggregate_lake_readings,
    disaggregate_readings,
    erase,
    fleet_status,
    health,
    report_fleet,
    track_patterns,
)
from nilm_models.readings import energy_table, split_power
from tests.models.disaggregation.test_lake import RATE, night
from tests.models.readings.made_up import made_up_home, metering, rows_of, with_mains, write_csv

UTC = MeterOptions(timezone="UTC")
DAY = 1440


def home_of(seed=20, days=3, interval_s=60):
    """It runs over the end of a month."""
    return metering(made_up_home(seed, days, interval_s, start="2024-01-31"))


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def deliver(lake, readings_model):
    """Writes the homes, takes them in, and deletes the files."""

    def run(*homes, model=readings_model, to=lake, options=UTC, **more):
        (folder := lake.with_name("in")).mkdir(exist_ok=True)
        for home in homes:
            write_csv(home, folder)
        summary = disaggregate_lake_readings(to, model, folder, options=options, **more)
        shutil.rmtree(folder)
        return summary

    return run


def table(lake, name="energy"):
    return duckdb.sql(f"SELECT * FROM '{lake}/{name}/**/*.parquet' ORDER BY ALL").df()


def wh(home):
    return np.nansum(home.mains_w * home.duration_s) / 3600


def assert_same(one, other):
    pd.testing.assert_frame_equal(one, other, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("interval_s", [10, 60, 900])
def test_a_site_of_readings_has_a_history_like_any_other(deliver, lake, tmp_path, interval_s):
    home = home_of(interval_s=interval_s)
    home = with_mains(
        home, np.where(abs(home.start_s - home.start_s[0] - 129_599) < 7200, np.nan, home.mains_w)
    )
    deliver(home)
    energy = table(lake)
    floor = energy[energy.appliance == "always_on"]
    assert len(floor) == 3 * DAY - 240 and (floor.recorded_s == 60).all()
    assert energy.energy_wh.sum() == pytest.approx(wh(home), rel=1e-5)
    assert (energy.reading_interval_s == interval_s).all() and (energy.energy_wh >= 0).all()
    [status] = fleet_status(lake).sites
    assert (status.used_kwh, status.coverage) == pytest.approx((wh(home) / 1000, 68 / 72), rel=1e-5)
    assert "4.0 h" in status.problems[0].problem and not status.has_problem
    assert verify(lake)
    if interval_s == 900:
        (tmp_path / "tariff.csv").write_text("price\n0.5\n")
        report_fleet(lake, tmp_path / "pages", tariff=tmp_path / "tariff.csv")
        assert f"{wh(home) / 2000:.2f}" in (tmp_path / "pages" / "report.html").read_text()
        track_patterns(None, tmp_path / "patterns", lake=lake)
        ranking = pd.read_parquet(tmp_path / "patterns" / "ranking.parquet")
        assert ranking.energy_kwh.sum() == pytest.approx(wh(home) / 1000, rel=1e-3)


def test_late_repeated_overlapping_and_corrected_nights_equal_one_delivery(deliver, lake, readings_model):
    home = home_of(days=5)
    wrong = with_mains(home, 2 * home.mains_w)
    for source, first, stop in [(home, 0, 1), (wrong, 1, 2), (home, 3, 5), (home, 2, 3.5), (home, 1, 2)]:
        deliver(rows_of(source, slice(int(first * DAY), int(stop * DAY))))
    assert deliver(rows_of(home, slice(0, DAY))).days == 0
    deliver(home, to=lake.with_name("at-once"))
    for name in ("energy", "health"):
        assert_same(table(lake, name), table(lake.with_name("at-once"), name))
    direct = energy_table(split_power(readings_model, home)).to_pandas().groupby("appliance").energy_wh.sum()
    assert table(lake).groupby("appliance").energy_wh.sum().to_dict() == pytest.approx(
        direct.to_dict(), rel=1e-4
    )
    assert direct["Kettle"] > 1000


def test_a_file_that_stays_in_the_source_does_not_undo_its_correction(lake, tmp_path, readings_model):
    home = home_of(days=1)
    for name, delivered in (("night", with_mains(home, 2 * home.mains_w)), ("corrected", home)):
        (folder := tmp_path / "source" / name).mkdir(parents=True)
        write_csv(delivered, folder)
        disaggregate_lake_readings(lake, readings_model, tmp_path / "source", options=UTC)
    again = disaggregate_lake_readings(lake, readings_model, tmp_path / "source", options=UTC)
    assert (again.files, again.unchanged, again.days) == (0, 2, 0)
    assert table(lake).energy_wh.sum() == pytest.approx(wh(home), rel=1e-5)


def test_a_new_model_names_the_past_and_a_new_meter_its_own_days(deliver, lake, readings_model):
    home = home_of()
    deliver(rows_of(home, slice(DAY)).on_grid(900), model=None)
    deliver(rows_of(home, slice(DAY, None)), model=None)
    assert set(table(lake).appliance) == {"always_on", "unknown"}
    assert disaggregate_lake_readings(lake, readings_model).days == 3
    energy = table(lake)
    assert set(energy.model_version) == {readings_model.version} and "Kettle" in set(energy.appliance)
    assert energy.groupby(energy.time.dt.day).reading_interval_s.max().to_dict() == {31: 900, 1: 60, 2: 60}
    assert energy.energy_wh.sum() == pytest.approx(wh(home), rel=1e-5)


def test_a_run_killed_at_any_write_is_mended_by_the_next(deliver, lake, monkeypatch):
    home = home_of(days=2, interval_s=900)
    deliver(rows_of(home, slice(48)), to=(start := lake.with_name("start")))
    deliver(home, to=(whole := lake.with_name("whole")))
    move, left = Storage.move, [0]

    def dying(*arguments):
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt
        move(*arguments)

    monkeypatch.setattr(Storage, "move", dying)
    for writes in range(1, 100):
        shutil.rmtree(lake, ignore_errors=True)
        shutil.copytree(start, lake)
        left[0] = writes
        try:
            deliver(rows_of(home, slice(48, None)))
            break
        except KeyboardInterrupt:
            deliver()  # the files are still there
        assert_same(table(lake), table(whole))
        assert table(lake, "health").covered_s.sum() == 2 * 86_400 and verify(lake)
    assert writes > 8


def test_bad_files_are_set_aside_and_times_need_a_zone(
    deliver, lake, tmp_path, readings_model, nilm, readings_training
):
    with pytest.raises(InputError, match=r"name no zone.*--timezone"):
        deliver(home_of(), options=MeterOptions())
    (tmp_path / "in" / "bad.csv").write_text("nothing,here\n")
    arguments = "readings", "disaggregate", tmp_path / "in", "--model", readings_training.model
    done = nilm(*arguments, "--lake", lake, "--timezone", "Asia/Tokyo", status=3)
    assert "bad.csv" in done.stdout
    assert table(lake).time.min() == pd.Timestamp("2024-01-30 15:00Z")
    assert table(lake, "health").covered_s.tolist() == [86_400] * 3
    summary = disaggregate_readings(
        read_homes(tmp_path / "in", keep_going=True), readings_model, tmp_path / "out"
    )
    assert summary.sites == 1 and "bad.csv" in str(summary.set_aside[0])


def test_workers_give_the_same(deliver, lake, readings_model, monkeypatch):
    monkeypatch.setattr("nilm_models.readings.files._READINGS_A_WORKER", 2 * DAY)
    homes = [home_of(seed, days=1) for seed in range(20, 25)]
    deliver(*homes)
    deliver(*homes, to=lake.with_name("by-workers"), compute=Compute(1))
    assert_same(table(lake), table(lake.with_name("by-workers")))
    summary = disaggregate_readings(homes, readings_model, lake.with_name("out"), compute=Compute(1))
    assert summary.energy_wh == pytest.approx(
        table(lake).groupby("appliance").energy_wh.sum().to_dict(), rel=1e-4
    )


def test_a_lake_in_object_storage(deliver, bucket):
    home, lake = home_of(days=2, interval_s=900), f"{bucket}/lake"
    for rows in (slice(96), slice(96, None)):
        deliver(rows_of(home, rows), to=lake)
    assert deliver(to=lake).days == 0
    assert fleet_status(lake).sites[0].used_kwh == pytest.approx(wh(home) / 1000, rel=1e-5)


def test_a_silent_meter_is_reported_once(deliver, lake):
    silent, other = home_of(20, 1, 900), home_of(21, 4, 900)
    deliver(silent, rows_of(other, slice(96)))
    [problem] = deliver(rows_of(other, slice(96, 288))).new_problems
    assert (problem.site, problem.fault) == ("home-20", "missing")
    assert not deliver(rows_of(other, slice(288, None))).new_problems
    assert health.unreported(lake) == [problem]
    assert [site.has_problem for site in fleet_status(lake).sites] == [True, False]


def test_upkeep_keeps_the_readings(deliver, lake, readings_model):
    home, other = home_of(interval_s=900), home_of(21, interval_s=900)
    deliver(rows_of(home, slice(150)), replace(rows_of(home, slice(100, 250)), site="old-meter"), other)
    assert "has joined" in rename(lake, "old-meter", "home-20")
    deliver(replace(rows_of(home, slice(250, None)), site="old-meter"))
    disaggregate_lake(lake)
    expected = table(lake)
    assert expected.groupby("site").energy_wh.sum().tolist() == pytest.approx([wh(home), wh(other)], rel=1e-5)

    backup(lake, copy := lake.with_name("copy"))
    for folder in (
        meter_readings.folder_of("home-20"),
        f"energy/{meter_readings.folder_of('home-21').split('/')[1]}",
    ):
        (lake / folder / "2024-02.parquet").write_bytes(b"spoilt")
    assert len(verify(lake).problems) == 2 and verify(lake, repair=True)
    for each in (lake, copy):
        disaggregate_lake_readings(each, readings_model)
        assert_same(table(each), expected)

    assert "2 months of readings" in str(erase(lake, "home-20"))
    assert deliver(home, replace(home, site="old-meter")).erased == 2
    assert open_lake(lake).sites() == ["home-21"] == table(lake).site.unique().tolist() and verify(lake)
    for file in lake.rglob("*.parquet"):
        assert "damaged" in file.parts or "home-20" not in str(pd.read_parquet(file).head().to_dict())


def test_a_lost_month_of_readings_is_noticed_and_its_energy_stays(deliver, lake):
    home = home_of(interval_s=900)
    deliver(home)
    expected = table(lake)
    for copy in (lake / meter_readings.folder_of(home.site)).glob("2024-01*"):
        copy.unlink()
    assert "2024-01.parquet is missing" in verify(lake).problems[0]
    assert "2024-01.parquet is missing" in deliver().set_aside[0].reason
    assert_same(table(lake), expected)
    assert "readings of 1 meter" in str(verify(lake, repair=True))
    assert not deliver(home).set_aside
    assert_same(table(lake), expected)


@pytest.mark.parametrize("sensor_first", [True, False])
def test_a_site_with_a_sensor_and_a_meter_counts_each_minute_once(deliver, lake, sensor_first):
    house, home = mains_capture(120, sample_rate=RATE), home_of()
    steps = [
        lambda: deliver(home),
        lambda: night(lake, [("a", home.site, 600, (house.voltage, house.current))]),
    ]
    for step in [*(steps[::-1] if sensor_first else steps), lambda: disaggregate_lake(lake), deliver]:
        step()
    energy = table(lake)
    floor = energy[energy.appliance == "always_on"]
    assert len(floor) == 3 * DAY and floor.time.is_unique
    assert floor.time[floor.reading_interval_s.isna()].dt.strftime("%d %H:%M").tolist() == [
        "01 00:10",
        "01 00:11",
    ]
    meter_wh = wh(home) - home.mains_w[DAY + 10 : DAY + 12].sum() / 60
    assert energy.energy_wh[energy.reading_interval_s.notna()].sum() == pytest.approx(meter_wh, rel=1e-5)
    assert deliver().days == 0 == disaggregate_lake(lake).days
    health.correct(lake, home.site, withdraw=True, start="2024-02-01", end="2024-02-01")
    disaggregate_lake(lake)
    deliver()
    assert table(lake).energy_wh.sum() == pytest.approx(wh(home), rel=1e-5)


spells = st.lists(st.integers(0, 40), min_size=2, max_size=12, unique=True).map(sorted)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(spells, spells)
def test_new_readings_replace_just_the_time_that_they_cover(old, new):
    def rows(edges, base):
        starts, stops = np.array(edges[:-1:2]) * 10**6, np.array(edges[1::2]) * 10**6
        watts = np.arange(len(starts), dtype=np.float32) + base
        return pa.table(
            [starts, stops, watts, watts * 0 + 1, ["UTC"] * len(starts), *[[None] * len(starts)] * 2],
            schema=meter_readings.SCHEMA,
        )

    def by_second(*tables):
        watts = np.zeros(40)
        for each in tables:
            for start, stop, power in zip(
                *meter_readings.spells_us(each), each["power_w"].to_pylist(), strict=True
            ):
                watts[start // 10**6 : stop // 10**6] = power
        return watts.tolist()

    joined = meter_readings.overlaid(rows(old, 1), rows(new, 100))
    starts, stops = meter_readings.spells_us(joined)
    assert by_second(joined) == by_second(rows(old, 1), rows(new, 100)) and (starts[1:] >= stops[:-1]).all()
