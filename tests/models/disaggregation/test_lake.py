import shutil
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from nilm_etl.core.compute import Compute
from nilm_etl.core.storage import Storage
from nilm_etl.lake import ingest, verify
from nilm_etl.simulation import mains_capture
from nilm_models import disaggregate, disaggregate_lake
from nilm_models.disaggregation import lake_days

RATE = 2000
MIDNIGHT = datetime(2024, 2, 1, tzinfo=UTC)  # and the end of a month
DAY_S = 86_400
TABLES = ("energy", "events", "runs")


def deliver(folder, files):
    """Each file is a name, a site, its start in seconds from midnight or None, and its volts and amps."""
    folder.mkdir(parents=True)
    rows = []
    for name, site, start_s, (volts, amps) in files:
        soundfile.write(folder / f"{name}.flac", np.column_stack([volts / 512, amps / 256]), RATE, "PCM_24")
        start = "" if start_s is None else (MIDNIGHT + timedelta(seconds=start_s)).isoformat()
        rows.append((f"{name}.flac", site, "mains", start, 512, 256))
    columns = ["path", "site", "kind", "start_time", "voltage_scale", "current_scale"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "manifest.csv", index=False)
    return folder


def night(lake, files, model=None, **options):
    """Deliver, ingest, delete the files, and disaggregate."""
    folder = deliver(lake.with_name(f"{lake.name}-in") / f"night-{night.count}", files)
    night.count += 1
    ingest(folder, lake)
    shutil.rmtree(folder)
    return disaggregate_lake(lake, model, **options)


night.count = 100


def cut(house, start_s, stop_s, gain=1):
    span = slice(round(start_s * RATE), round(stop_s * RATE))
    return house.voltage[span], gain * house.current[span]


def table(lake, name):
    parts = sorted((lake / name).rglob("*.parquet"))
    return pd.concat(map(pd.read_parquet, parts), ignore_index=True)


def assert_same_tables(lake, other):
    for name in TABLES:
        pd.testing.assert_frame_equal(table(lake, name), table(other, name), check_exact=True)


def energy_wh(lake):
    return table(lake, "energy").groupby("appliance").energy_wh.sum()


@pytest.fixture(scope="module")
def house():
    """Midnight is 30 s in. A kettle runs across it, and a vacuum cleaner starts where two files meet."""
    uses = [("Fridge", 4, 52), ("Vacuum cleaner", 14.95, 44), ("Kettle", 22, 38)]
    return mains_capture(60, uses=uses, sample_rate=RATE)


@pytest.fixture(scope="module")
def files(house):
    """Four files round midnight, one each on some other days, and another site."""
    other = mains_capture(12, uses=[("Microwave", 3, 9)], sample_rate=RATE)
    return [
        *((f"a{start}", "home", start - 30, cut(house, start, start + 15)) for start in range(0, 60, 15)),
        *((f"b{day + 9}", "home", day * DAY_S + 600, cut(other, 0, 12)) for day in (-5, 1, 6)),
        ("c", "next door", 0, cut(house, 0, 30)),
    ]


@pytest.fixture(scope="module")
def at_once(files, model, tmp_path_factory):
    lakes = {name: tmp_path_factory.mktemp("at-once") / "lake" for name in ("named", "numbered")}
    night(lakes["named"], files, model)
    night(lakes["numbered"], files)
    return lakes


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


def test_runs_across_files_and_midnight_have_their_true_energy(at_once, house, model):
    query = f"FROM '{at_once['named']}/{{}}/**/*.parquet' WHERE site = 'home'"
    query += f" AND abs(epoch({{}}) - {MIDNIGHT.timestamp()}) < 99"
    found = dict(
        duckdb.sql(f"SELECT appliance, sum(energy_wh) {query.format('energy', 'time')} GROUP BY 1").fetchall()
    )
    assert sum(found.values()) == pytest.approx(sum(house.energy_wh.values()), rel=0.002)
    for name, share in (("Kettle", 0.02), ("Vacuum cleaner", 0.05), ("Fridge", 0.1)):
        assert found[name] == pytest.approx(house.energy_wh[name], rel=share)
    runs = duckdb.sql(
        f"SELECT appliance, start_seen AND stop_seen {query.format('runs', 'start')} ORDER BY start"
    )
    assert runs.fetchall() == [("Fridge", True), ("Vacuum cleaner", True), ("Kettle", True)]
    assert {version for name in TABLES for version in table(at_once["named"], name).model_version} == {
        model.version
    }
    energy = table(at_once["named"], "energy").query("site == 'home' and appliance == 'always_on'")
    assert energy.recorded_s.tolist() == [12, 30, 30, 12, 12] and energy.trusted.all()


def test_the_source_form_gives_the_same_rows(at_once, files, model, tmp_path):
    disaggregate(deliver(tmp_path / "in", files), model, tmp_path / "out")
    for name, order in (
        ("events", ["site", "time"]),
        ("runs", ["site", "start"]),
        ("energy", ["site", "time", "appliance"]),
    ):
        tables = pd.read_parquet(tmp_path / "out" / f"{name}.parquet"), table(at_once["named"], name)
        ours, theirs = (
            (one.query("energy_wh != 0") if name == "energy" else one).sort_values(order, ignore_index=True)
            for one in tables
        )
        pd.testing.assert_frame_equal(ours, theirs[ours.columns], check_exact=True)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    nights=st.lists(st.sets(st.integers(0, 2), min_size=1, max_size=2), min_size=8, max_size=8),
    named=st.booleans(),
)
def test_files_in_any_order_and_twice_give_the_tables_of_one_run(
    at_once, files, model, tmp_path_factory, nights, named
):
    lake = tmp_path_factory.mktemp("nightly") / "lake"
    for number in range(3):
        if arriving := [file for file, own in zip(files, nights, strict=True) if number in own]:
            night(lake, arriving, model if named else None)
    assert_same_tables(lake, at_once["named" if named else "numbered"])


def test_a_night_reads_only_the_days_beside_what_is_new(at_once, files, model, lake, monkeypatch):
    shutil.copytree(at_once["named"], lake)
    read, real = [], lake_days.checked_measurements

    def counting(*arguments, **options):
        rows = real(*arguments, **options)
        read.extend(rows["start"].to_pylist())
        return rows

    monkeypatch.setattr(lake_days, "checked_measurements", counting)
    before = {path: path.stat().st_mtime_ns for name in TABLES for path in (lake / name).rglob("*.parquet")}
    assert (disaggregate_lake(lake, model).days, read) == (0, [])
    summary = night(lake, [("d", "home", 7 * DAY_S, files[4][3])], model)
    assert (summary.sites, summary.days, [start.day for start in read]) == (1, 2, [7, 8])
    assert {path.name for path, at in before.items() if path.stat().st_mtime_ns != at} == {"2024-02.parquet"}


def test_a_corrected_file_replaces_the_first(house, model, lake):
    night(lake, [("a", "home", 0, cut(house, 0, 60, gain=2))], model)
    night(lake, [("a", "home", 0, cut(house, 0, 60))], model)
    assert energy_wh(lake).sum() == pytest.approx(sum(house.energy_wh.values()), rel=0.002)


@pytest.mark.parametrize("cuts_s", [[(1, 0, 30), (31, 30, 60)], [(0, 0, 60)]], ids=["restamped", "joined"])
def test_a_correction_that_is_cut_or_stamped_otherwise_counts_once(house, model, lake, cuts_s):
    night(lake, [(f"old{at}", "home", at, cut(house, at, at + 30, gain=0.5)) for at in (0, 30)], model)
    night(lake, [(f"other{at}", "home", at, cut(house, *span)) for at, *span in cuts_s], model)
    assert energy_wh(lake).sum() == pytest.approx(sum(house.energy_wh.values()), rel=0.002)
    assert table(lake, "energy").trusted.all() and len(table(lake, "runs")) == 3


def test_another_model_renames_the_past(at_once, model, lake):
    shutil.copytree(at_once["numbered"], lake)
    assert disaggregate_lake(lake, model, compute=Compute(workers=2)).sites == 2
    assert_same_tables(lake, at_once["named"])
    assert f"model {model.version} had named are now numbered" in str(disaggregate_lake(lake))
    assert_same_tables(lake, at_once["numbered"])


def test_loads_keep_their_numbers_when_earlier_and_later_files_come(files, house, lake):
    night(lake, files[:4])
    first = table(lake, "runs").set_index("start").appliance
    assert first.str.fullmatch(r"load \d+").all() and first.nunique() == 3
    assert energy_wh(lake)[first.iloc[2]] == pytest.approx(house.energy_wh["Kettle"], rel=0.02)
    night(lake, [*files[4:7], ("again", "home", 9 * DAY_S, cut(house, 0, 60))])
    runs = table(lake, "runs")
    assert (
        runs.set_index("start").appliance[first.index].tolist()
        == runs.appliance[-3:].tolist()
        == first.tolist()
    )
    assert runs.appliance.value_counts().tolist() == [3, 2, 2, 2]
    assert table(lake, "energy").model_version.isna().all()


def test_a_late_file_with_the_first_of_two_like_loads_gives_the_numbers_of_one_run(resistor, lake):
    heaters = [
        (f"{watts}", "home", day * DAY_S, resistor(12, lambda t, watts=watts: 60 + watts * (abs(t - 6) < 3)))
        for day, watts in ((0, 2000), (5, 2700))
    ]
    for heater in heaters[::-1]:
        night(lake, [heater])
    night(together := lake.with_name("together"), heaters)
    assert table(lake, "runs").appliance.tolist() == ["load 40", "load 140"]
    assert_same_tables(lake, together)


def test_a_run_killed_at_any_write_is_mended_by_the_next(at_once, files, model, tmp_path, monkeypatch):
    night(before := tmp_path / "before", files[::2])
    ingest(deliver(tmp_path / "night-999", files[1::2]), before)
    real, left = Storage.move, [np.inf]

    def move(*arguments):
        left[0] -= 1
        if left[0] < 0:
            raise SystemExit
        real(*arguments)

    monkeypatch.setattr(Storage, "move", move)
    for writes in range(0, 99, 2):
        lake, left[0] = shutil.copytree(before, tmp_path / f"{writes}"), writes
        try:
            disaggregate_lake(lake, model if writes % 4 else None)
            break
        except SystemExit:
            left[0] = np.inf
        disaggregate_lake(lake)
        assert_same_tables(lake, at_once["numbered"])
    assert writes > 8


def test_a_lost_or_damaged_table_is_worked_out_again(at_once, files, model, lake):
    shutil.copytree(at_once["named"], lake)
    min((lake / "energy").rglob("*.parquet")).unlink()
    disaggregate_lake(lake, model)
    assert_same_tables(lake, at_once["named"])
    for path in (lake / "runs").rglob("*.parquet"):
        path.write_bytes(b"damaged")
    summary = night(lake, [("d", "home", 7 * DAY_S, files[4][3]), ("e", "third", 0, files[4][3])], model)
    assert (summary.sites, [problem.recording for problem in summary.set_aside]) == (1, ["Site home"])
    assert disaggregate_lake(lake, model).days == 6


@pytest.mark.parametrize("days", [0, 40], ids=["beside other files", "alone in its month"])
def test_time_whose_measurements_are_lost_keeps_its_rows_through_a_renaming(house, files, model, lake, days):
    night(lake, [("a", "home", -30, cut(house, 0, 30)), ("b", "home", 600, files[4][3])], model)
    parts = set((lake / "measurements").rglob("*.parquet"))
    night(lake, [("lost", "home", days * DAY_S, cut(house, 30, 60))], model)
    [lost] = set((lake / "measurements").rglob("*.parquet")) - parts
    before, content = shutil.copytree(lake, lake.with_name("before")), lost.read_bytes()
    lost.unlink()
    verify(lake, repair=True)
    for _ in range(2):
        assert "the measurements of 1 minute are lost" in str(disaggregate_lake(lake))
        assert energy_wh(lake).sum() == pytest.approx(energy_wh(before).sum())
        assert table(lake, "events").time.equals(table(before, "events").time)
        assert table(lake, "runs").energy_wh.sum() == pytest.approx(
            table(before, "runs").energy_wh.sum(), 0.01
        )
        kept = table(lake, "energy").dropna(subset="model_version")
        assert set(kept.time) == {MIDNIGHT + timedelta(days)} and kept.trusted.all()
        disaggregate_lake(lake, model)
    lost.write_bytes(content)
    verify(lake, repair=True)
    disaggregate_lake(lake, model)
    assert_same_tables(lake, before)


def test_mains_with_no_site_has_a_history_and_mains_with_no_time_is_named(files, model, lake):
    summary = night(lake, [("dated", "", 0, files[4][3]), ("undated", "home", None, files[4][3])], model)
    assert table(lake, "events").site.isna().tolist() == [True, True]
    assert "undated.flac: it has no start time" in str(summary)


def test_a_flipped_clamp_is_corrected_and_a_clipped_one_is_marked(house, model, lake):
    volts, amps = cut(house, 0, 60)
    night(
        lake,
        [("a", "flipped", 0, cut(house, 0, 30)), ("c", "clipped", 30, (volts, amps.clip(-16, 16)))],
        model,
    )
    night(lake, [("b", "flipped", 30, cut(house, 30, 60, gain=-1))], model)
    energy = table(lake, "energy")
    flipped = energy.query("site == 'flipped'").set_index("appliance")
    assert flipped.energy_wh.sum() == pytest.approx(sum(house.energy_wh.values()), rel=0.002)
    assert flipped.energy_wh["Kettle"] == pytest.approx(house.energy_wh["Kettle"], rel=0.02)
    assert len(table(lake, "events").query("site == 'flipped'")) == 6
    assert energy.groupby("site").trusted.mean().to_dict() == {"clipped": 0, "flipped": 1}


def test_the_command_takes_a_lake_or_a_source(at_once, model_folder, nilm_here, lake):
    shutil.copytree(at_once["numbered"], lake)
    assert (
        "at 2 sites"
        in nilm_here("disaggregate", "--lake", lake, "--model", model_folder, "--as-of", "2024-02-10").stdout
    )
    assert str(table(lake, "health").day.max()) == "2024-02-10"
    assert "leave them out" in nilm_here("disaggregate", "--lake", lake, "--interval", "1h", status=2).stderr
