import csv
import re
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.simulation import mains_capture, simulate_mains
from nilm_etl.sources import SourceOptions
from nilm_models.disaggregation import disaggregate
from nilm_models.patterns import track_patterns
from nilm_models.registry import promote

DOCS = Path(__file__).parents[3] / "docs"


def read(out, name):
    return pd.read_parquet(out / f"{name}.parquet")


def write_csv(path, house):
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame({"voltage": house.voltage, "current": house.current}).to_csv(path, index=False)


@pytest.fixture(scope="module")
def houses(tmp_path_factory):
    folder = tmp_path_factory.mktemp("houses")
    return simulate_mains(folder, seconds=300, sites=2, file_minutes=1, sample_rate=3200).folder


@pytest.fixture(scope="module")
def out(houses, model_folder, nilm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    nilm("disaggregate", houses, "--model", model_folder, "--out", folder)
    return folder


def test_events_and_energy_match_the_truth(houses, out):
    events, truth = read(out, "events"), pd.read_csv(houses / "truth" / "events.csv", parse_dates=["time"])
    columns = ["site", "recording", "switch"]
    assert events[columns].values.tolist() == truth[columns].values.tolist()
    assert (events.time - truth.time).abs().max() < pd.Timedelta("0.1s")
    assert np.allclose(events.offset_s, truth.offset_s, atol=0.1)
    assert (events.predicted == truth.label).mean() >= 0.95
    keys = ["site", "time", "appliance"]
    true = pd.read_csv(houses / "truth" / "energy.csv", parse_dates=["time"]).set_index(keys).energy_wh
    found = read(out, "energy").set_index(keys).energy_wh
    assert np.allclose(found.groupby(keys[:2]).sum(), true.groupby(keys[:2]).sum(), rtol=0.002)
    assert found.sub(true, fill_value=0).abs().sum() < 0.08 * true.sum()


def test_the_files_of_a_site_give_the_events_of_one_stream(houses, out, model, stream):
    samples = np.concatenate(
        [soundfile.read(path, dtype="float32")[0] for path in sorted(houses.glob("site-100/*"))]
    )
    events, _ = stream(model, samples[:, 0] * 512, samples[:, 1] * 256, 3200, sizes=[1234])
    batch = read(out, "events").query("site == 'site-100'")
    assert batch.predicted.tolist() == [event.predicted for event in events]
    streamed_w, inside = np.array([event.delta_power_w for event in events]), batch.offset_s.between(3, 57)
    assert batch.delta_power_w.tolist() == pytest.approx(streamed_w, rel=0.005)
    assert batch.delta_power_w[inside].tolist() == streamed_w[inside].tolist()


def test_worker_processes_give_the_same_tables(houses, out, model_folder, tmp_path):
    disaggregate(houses, model_folder, tmp_path, compute=Compute(workers=2))
    for name in ("events", "runs", "energy"):
        pd.testing.assert_frame_equal(read(tmp_path, name), read(out, name))


def test_patterns_reads_the_energy(out, tmp_path):
    track_patterns([out / "energy.parquet"], tmp_path)
    assignments = read(tmp_path, "assignments")
    assert len(assignments) == 10
    assert assignments["Kettle"].sum() == pytest.approx(
        read(out, "energy").query("appliance == 'Kettle'").energy_wh.sum()
    )


def test_the_report_shows_events_timelines_and_shares(out, view):
    page, events = view(out / "report.html", phone=True), read(out, "events")
    assert page.locator(".xy .point:visible").count() == len(events)
    assert page.locator(".annotation").count() == len(read(out, "runs").groupby(["site", "appliance"]))
    assert page.locator(".xy .js-line").first.bounding_box()["height"] > 200
    assert re.search(r"Kettle\s+[\d.]+ Wh\s+[\d.]+%", page.inner_text("body"))
    listed = page.locator(".long").first
    listed.get_by_label("Appliance").select_option("Kettle")
    steps_w = events.query("site == site.min() and predicted == 'Kettle'").delta_power_w
    assert listed.locator("td:nth-child(4)").all_inner_texts() == [f"{watts:+,.0f}" for watts in steps_w]


def test_users_text_stays_text(model_folder, view, tmp_path):
    site = '=HYPERLINK("x");+1<script>document.title = "run"</script>'
    house = mains_capture(6, uses=[("Kettle", 2, 4)], sample_rate=2000, mains_voltage=120)
    write_csv(tmp_path / "in" / "@mains.csv", house)
    disaggregate(
        tmp_path / "in", model_folder, tmp_path / "out", options=SourceOptions(sample_rate=2000, site=site)
    )
    page = view(tmp_path / "out" / "report.html")
    assert page.inner_text("h2") == site
    with (tmp_path / "out" / "unknown-events.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["recording"] for row in rows] == ["'@mains.csv"] * 2
    assert all(row["site"].startswith("'=") and ";" not in row["site"] for row in rows)


def test_without_start_times_recordings_stand_alone(model_folder, tmp_path):
    houses = [mains_capture(6, uses=uses, sample_rate=2000) for uses in ([("Kettle", 2, 99)], [])]
    for name, house in zip("ab", houses, strict=True):
        write_csv(tmp_path / "in" / f"{name}.csv", house)
    summary = disaggregate(
        tmp_path / "in", model_folder, tmp_path / "out", options=SourceOptions(sample_rate=2000)
    )
    events = read(tmp_path / "out", "events")
    assert (events.switch.tolist(), events.time.isna().all()) == (["on"], True)
    assert set(read(tmp_path / "out", "energy").time) == {pd.Timestamp(0, tz="UTC")}
    assert summary.energy_wh["Kettle"] == pytest.approx(houses[0].energy_wh["Kettle"], rel=0.02)
    assert "no start time" in str(summary)


@pytest.mark.parametrize("one_file", [True, False])
def test_phases_add_up_in_one_file_or_in_several(model_folder, tmp_path, one_file):
    uses = [[("Kettle", 2, 8)], [("Kettle", 4, 6)], [("Vacuum cleaner", 3, 9)]]
    phases = [mains_capture(12, uses=one, sample_rate=2000) for one in uses]
    phases = [
        (phase.voltage[13 * n : 13 * n - 40], phase.current[13 * n : 13 * n - 40])
        for n, phase in enumerate(phases)
    ]
    tables = [
        pd.DataFrame({f"voltage_{n}": volts, f"current_{n}": amps})
        for n, (volts, amps) in enumerate(phases, 1)
    ]
    (tmp_path / "in").mkdir()
    for name, table in enumerate([pd.concat(tables, axis=1)] if one_file else tables):
        table.to_csv(tmp_path / "in" / f"{name}.csv", index=False)
    options = SourceOptions(sample_rate=2000, start_time="2024-01-01T00:00Z")
    summary = disaggregate(tmp_path / "in", model_folder, tmp_path / "out", options=options)
    assert read(tmp_path / "out", "events").offset_s.round().tolist() == [2, 3, 4, 6, 8, 9]
    measured_wh = sum(float(volts @ amps) for volts, amps in phases) / 2000 / 3600
    assert sum(summary.energy_wh.values()) == pytest.approx(measured_wh, rel=0.002)
    assert read(tmp_path / "out", "runs").appliance.tolist() == ["Kettle", "Vacuum cleaner", "Kettle"]


def test_the_day_on_which_clocks_go_back_has_25_hours(model_folder, tmp_path):
    write_csv(tmp_path / "in" / "0.csv", house := mains_capture(1, uses=[], sample_rate=2000))
    starts = pd.date_range("2024-10-26 23:30", "2024-10-28 00:30", freq="h", tz="Europe/Berlin")
    for number in range(1, len(starts)):
        shutil.copy(tmp_path / "in" / "0.csv", tmp_path / "in" / f"{number}.csv")
    rows = [(f"{number}.csv", start.isoformat(), 2000) for number, start in enumerate(starts)]
    pd.DataFrame(rows, columns=["path", "start_time", "sample_rate"]).to_csv(
        tmp_path / "in" / "manifest.csv", index=False
    )
    totals = {}
    for interval in ("1h", "1d"):
        disaggregate(
            tmp_path / "in",
            model_folder,
            tmp_path / "out",
            options=SourceOptions(timezone="Europe/Berlin"),
            interval=interval,
        )
        totals[interval] = (
            read(tmp_path / "out", "energy").groupby("time").energy_wh.sum() / house.energy_wh["always_on"]
        )
    assert totals["1h"].tolist() == pytest.approx([1] * 27, rel=0.01)
    assert totals["1d"].tolist() == pytest.approx([1, 25, 1], rel=0.01)
    assert totals["1d"].index[1] == datetime(2024, 10, 26, 22, tzinfo=UTC)


def test_a_damaged_file_is_set_aside_and_leaves_a_gap(houses, model_folder, nilm, tmp_path):
    source = shutil.copytree(houses, tmp_path / "in")
    (source / "site-100" / "mains-00002.flac").write_bytes(b"not audio")
    done = nilm("disaggregate", source, "--model", model_folder, "--out", source / "out", status=3)
    assert "site-100/mains-00002.flac" in done.stdout
    assert sorted(set(read(source / "out", "energy").query("site == 'site-100'").time.dt.minute)) == [
        0,
        1,
        3,
        4,
    ]


def test_a_copy_of_a_file_counts_once(model_folder, tmp_path):
    house = mains_capture(6, uses=[("Kettle", 2, 4)], sample_rate=2000)
    for name in ("mains.csv", "mains (1).csv"):
        write_csv(tmp_path / "in" / name, house)
    options = SourceOptions(sample_rate=2000, start_time="2024-01-01T00:00Z")
    summary = disaggregate(tmp_path / "in", model_folder, tmp_path / "out", options=options)
    assert summary.energy_wh["Kettle"] == pytest.approx(house.energy_wh["Kettle"], rel=0.02)


def disaggregate_cuts(folder, model_folder, cuts):
    """Each cut is a file's name, its house, its span in seconds, and the error of its stated start."""
    (folder / "in").mkdir()
    rows = []
    for name, house, start_s, stop_s, late_s in cuts:
        span = slice(start_s * 2000, stop_s * 2000)
        samples = pd.DataFrame({"voltage": house.voltage[span], "current": house.current[span]})
        samples.to_csv(folder / "in" / f"{name}.csv", index=False)
        rows.append((f"{name}.csv", datetime.fromtimestamp(1.7e9 + start_s + late_s, UTC).isoformat(), 2000))
    manifest = pd.DataFrame(rows, columns=["path", "start_time", "sample_rate"])
    manifest.to_csv(folder / "in" / "manifest.csv", index=False)
    summary = disaggregate(folder / "in", model_folder, folder / "out")
    return summary, [round(time.timestamp() - 1.7e9) for time in read(folder / "out", "events").time]


@pytest.mark.parametrize(
    "spans",
    [
        [(0, 18, 0), (8, 30, 0)],
        [(0, 18, 0), (8, 30, 0.02)],
        [(0, 12, 0), (0, 30, 0)],
        [(0, 20, 0), (2, 12, 0), (20, 30, 0)],
    ],
    ids=["overlap", "overlap with a rough clock", "cut-off copy", "excerpt"],
)
def test_samples_that_are_in_two_files_count_once(model_folder, tmp_path, spans):
    house = mains_capture(30, uses=[("Kettle", 3, 26), ("Vacuum cleaner", 10, 23)], sample_rate=2000)
    cuts = [(number, house, *span) for number, span in enumerate(spans)]
    summary, times_s = disaggregate_cuts(tmp_path, model_folder, cuts)
    assert (times_s, summary.notes) == ([3, 10, 23, 26], [])
    assert sum(summary.energy_wh.values()) == pytest.approx(sum(house.energy_wh.values()), rel=0.002)


def test_circuits_that_begin_alike_are_not_taken_for_copies(model_folder, tmp_path):
    houses = [
        mains_capture(12, uses=[("Kettle", on_s, on_s + 2)], base_w=0, sample_rate=2000) for on_s in (3, 7)
    ]
    for house in houses:
        house.voltage[:1000], house.current[:1000] = houses[0].voltage[:1000], 0
    cuts = [(number, house, 0, 12, 0) for number, house in enumerate(houses)]
    assert disaggregate_cuts(tmp_path, model_folder, cuts)[1] == [3, 5, 7, 9]


@pytest.mark.parametrize(
    ("lost", "expected_s"), [(None, [3, 6, 17, 20]), ("L1-0000", [6, 17, 20]), ("L1-0012", [3, 6, 17])]
)
def test_each_phase_carries_on_from_its_own_file(model_folder, tmp_path, lost, expected_s):
    first, second = (
        mains_capture(24, uses=[use], sample_rate=2000) for use in (("Kettle", 3, 20), ("Microwave", 6, 17))
    )
    cuts = [
        ("L1-0000", first, 0, 12, 0),
        ("L2-0000", second, 0, 12, 0.002),
        ("L1-0012", first, 12, 24, 0.003),
        ("L2-0012", second, 12, 24, 0.001),
    ]
    summary, times_s = disaggregate_cuts(tmp_path, model_folder, [cut for cut in cuts if cut[0] != lost])
    assert times_s == expected_s
    assert summary.energy_wh["Microwave"] == pytest.approx(second.energy_wh["Microwave"], rel=0.03)


@pytest.mark.parametrize("cuts", [[(0, 40)], [(0, 2), (2, 40)]])
def test_a_file_that_begins_in_a_power_cut_keeps_the_rest(model_folder, tmp_path, cuts):
    house = mains_capture(40, uses=[("Kettle", 27, 35)], sample_rate=2000)
    dark = slice(cuts[-1][0] * 2000, 23 * 2000)
    house.voltage[dark] = house.current[dark] = 0
    summary, times_s = disaggregate_cuts(tmp_path, model_folder, [(a, house, a, b, 0) for a, b in cuts])
    assert (times_s, summary.set_aside) == ([27, 35], [])
    assert (read(tmp_path / "out", "events").offset_s.round() + cuts[-1][0]).tolist() == [27, 35]
    measured_wh = float(house.voltage @ house.current) / 2000 / 3600
    assert sum(summary.energy_wh.values()) == pytest.approx(measured_wh, rel=0.002)


def test_the_stream_takes_a_registry_for_its_model(model_folder, stream, tmp_path):
    promote(model_folder, tmp_path / "registry")
    house = mains_capture(6, uses=[("Kettle", 2, 4)])
    events, _ = stream(tmp_path / "registry", house.voltage, house.current)
    assert [event.predicted for event in events] == ["Kettle"] * 2


def test_unusable_input_is_refused_and_leaves_earlier_results(houses, out, model_folder, tmp_path):
    (tmp_path / "flat.csv").write_text("voltage,current\n" + "0,0\n" * 5000)
    before = (out / "events.parquet").read_bytes()
    with pytest.raises(InputError, match=r"flat\.csv: there is no mains"):
        disaggregate(tmp_path, model_folder, out, options=SourceOptions(sample_rate=2000))
    for interval in ("7min", "0s", "2h", "soon", "15"):
        with pytest.raises(InputError, match="divide an hour"):
            disaggregate(houses, model_folder, out, interval=interval)
    assert (out / "events.parquet").read_bytes() == before


def test_the_manual_s_examples_run(model_folder, nilm, tmp_path, monkeypatch):
    text = (DOCS / "disaggregation.md").read_text()
    shutil.copytree(model_folder, tmp_path / "model")
    for line in re.findall(r"```sh\n(.*?)```", text, re.S)[0].splitlines():
        nilm(*shlex.split(line)[1:], cwd=tmp_path)
    assert len(read(tmp_path / "out", "events")) >= 12
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"```python\n(.*?)```", text, re.S)[0], variables := {})
    assert variables["stream"].energy_wh()["Kettle"] > 0
