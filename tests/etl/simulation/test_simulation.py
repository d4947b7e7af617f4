import re
import shlex
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.signal import FEATURE_NAMES, analyse, describe
from nilm_etl.simulation import (
    APPLIANCES,
    LARGE_APPLIANCES,
    Pilot,
    capture,
    mains_capture,
    simulate,
    simulate_mains,
)
from nilm_etl.sources import list_recordings, open_recording


def features(label, **options):
    one = capture(label, **options)
    wave, frequency_hz = analyse(one.voltage, one.current, one.sample_rate).signature()
    found = dict(zip(FEATURE_NAMES, describe(wave[None], np.array([frequency_hz]))[0], strict=True))
    return found | {
        "even": found["i_h2_rms"] / found["i_rms"],
        "lag": found["reactive_power_var"] / found["active_power_w"],
    }


@pytest.mark.parametrize(
    ("label", "feature", "low", "high"),
    [
        ("Kettle", "power_factor", 0.999, 1.001),
        ("Incandescent lamp", "power_factor", 0.998, 1.001),
        ("Hair dryer", "even", 0.37, 0.41),  # a half wave's second harmonic is 0.42 of its fundamental
        ("Fridge", "lag", 0.8, 2.5),
        ("Vacuum cleaner", "i_thd", 0.05, 0.3),
        ("Laptop", "crest_factor", 2.1, 5),
        ("Desktop computer", "lag", -0.35, -0.05),
        ("Dimmed lamp", "i_thd", 0.35, 0.9),
        ("Microwave", "i_thd", 0.2, 0.6),
    ],
)
def test_each_type_draws_the_current_of_its_circuit(label, feature, low, high):
    values = [features(label, site=site)[feature] for site in range(4)]
    assert low < min(values) < max(values) < high


@pytest.mark.parametrize(("sample_rate", "hertz", "volts"), [(2000, 50, 230), (30_000, 60, 120)])
def test_the_supply_is_as_asked_and_the_rating_stays(sample_rate, hertz, volts):
    found = features("Fridge", sample_rate=sample_rate, mains_frequency=hertz, mains_voltage=volts)
    assert found["frequency_hz"] == pytest.approx(hertz, abs=0.1)
    assert found["v_rms"] == pytest.approx(volts, rel=0.06)
    assert found["active_power_w"] == pytest.approx(features("Fridge")["active_power_w"], rel=0.02)


def test_a_motor_starts_with_inrush():
    one = capture("Fridge", seconds=2, switch_on_s=0.2)
    amps = analyse(one.voltage, one.current, one.sample_rate, cycles="all")["i_rms"]
    assert amps[0] < 0.02
    assert amps.max() > 2.5 * amps[-1]


def test_the_seed_decides_the_samples():
    assert np.array_equal(mains_capture(10, seed=3).current, mains_capture(10, seed=3).current)
    assert not np.allclose(capture(seed=3).current, capture(seed=4).current, atol=0.1)


@pytest.mark.parametrize("file_format", ["flac", "csv"])
def test_the_archive_reads_back_as_its_captures(tmp_path, file_format):
    summary = simulate(tmp_path, sites=2, takes=1, seconds=0.2, file_format=file_format)
    recordings = list(list_recordings(tmp_path))
    assert len(recordings) == summary.recordings == 2 * len(APPLIANCES)
    last = recordings[-1]
    with open_recording(last) as opened:
        voltage, current = opened.read()
    expected = capture(last.label, site=1, seconds=0.2)
    assert last.site == expected.site
    assert np.allclose(voltage[0], expected.voltage, atol=0.006)
    assert np.allclose(current[0], expected.current, atol=1e-4)


def test_the_truth_accounts_for_the_mains(tmp_path):
    summary = simulate_mains(tmp_path, seconds=150, file_minutes=1, solar_w=2000, sample_rate=2000)
    measured = []
    for recording in list_recordings(tmp_path):
        with open_recording(recording) as opened:
            voltage, current = opened.read()
            measured.append(
                (opened.start_time, pytest.approx(float(voltage[0] @ current[0]) / 2000 / 3600, rel=1e-3))
            )
    energy = pd.read_csv(tmp_path / "truth" / "energy.csv", parse_dates=["time"])
    assert list(energy.groupby("time").energy_wh.sum().items()) == measured
    events = pd.read_csv(tmp_path / "truth" / "events.csv", parse_dates=["time"])
    assert (len(events), set(events.label)) == (summary.events, set(APPLIANCES))
    assert events.time.diff().min() >= pd.Timedelta("0.999s")
    assert np.allclose(events.groupby("label").delta_power_w.sum(), 0)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "manifest.csv").write_text("mine")
    with pytest.raises(InputError, match="already holds other files"):
        simulate(tmp_path)
    assert (tmp_path / "manifest.csv").read_text() == "mine"


def contents(folder):
    return {it.relative_to(folder).as_posix(): it.read_bytes() for it in folder.rglob("*") if it.is_file()}


SMALL = {"takes": 1, "seconds": 0.1, "appliances": ["Kettle"]}


@pytest.mark.parametrize("has_checksums", [True, False], ids=["today's", "the first release's"])
def test_a_second_simulation_leaves_nothing_stale_and_keeps_what_is_not_its_own(tmp_path, has_checksums):
    simulate_mains(tmp_path, seconds=1, sites=2)
    if not has_checksums:
        (tmp_path / ".simulated").unlink()
    (tmp_path / "site-100/mine.flac").write_text("mine")
    simulate(tmp_path, sites=1, **SMALL)
    left = {".simulated", "SIMULATED.txt", "manifest.csv", "site-00/kettle-0.flac", "site-100/mine.flac"}
    assert set(contents(tmp_path)) == left
    assert not (tmp_path / "truth").exists()


@pytest.mark.parametrize(
    ("name", "has_checksums"),
    [
        ("manifest.csv", True),
        ("manifest.csv", False),
        ("site-00/kettle-0.flac", True),
        ("site-01/kettle-0.flac", True),
    ],
)
def test_an_edited_file_or_another_s_stops_the_simulation_before_it_writes(tmp_path, name, has_checksums):
    simulate(tmp_path, sites=1, **SMALL)
    if not has_checksums:
        (tmp_path / ".simulated").unlink()
    (tmp_path / "site-01").mkdir()
    (tmp_path / name).write_text((tmp_path / "manifest.csv").read_text().replace("Kettle", "Urn"))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=name):
        simulate(tmp_path, sites=2, seed=1, **SMALL)
    assert contents(tmp_path) == before


def test_a_url_does_not_become_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="is a URL"):
        simulate(Path("s3://bucket/x"), sites=1, **SMALL)
    assert not list(tmp_path.iterdir())


def test_a_pilot_s_latest_files_add_up_to_its_truth(tmp_path):
    pilot = Pilot(homes=5, nights=3, seconds=60, sample_rate=2000, timezone="Asia/Tokyo")
    for night in range(3):
        pilot.deliver(tmp_path, night)
    versions = defaultdict(list)
    for recording in list_recordings(tmp_path, pilot.options):
        with open_recording(recording) as opened:
            voltage, current = opened.read()
        day = opened.start_time.astimezone(ZoneInfo("Asia/Tokyo")).date()
        nights_late = int(recording.id[6:9]) - (day - pilot.first_day).days
        energy_wh = float(voltage[0] @ current[0]) / 2000 / 3600
        versions[recording.site, day, opened.start_time].append((nights_late, energy_wh))
    assert {tuple(late for late, _ in sent) for sent in versions.values()} == {(0,), (1,), (0, 1)}
    assert any(sent[0][1] == pytest.approx(0.8 * sent[-1][1], rel=1e-3) for sent in versions.values())
    measured = pd.Series({key: sent[-1][1] for key, sent in versions.items()}).groupby(level=[0, 1]).sum()
    truth = replace(pilot).energy  # from a pilot that has delivered nothing
    ratios = (measured / truth.groupby(["site", "day"]).energy_wh.sum().rename_axis([None, None])).unstack()
    expected = [[1, 1, 1], [-1, -1, -1], [1, 1, 1], [1, np.nan, np.nan], [1, 1, 1]]
    np.testing.assert_allclose(ratios, expected, atol=2e-3)
    assert list(pilot.faults.reported_as) == ["reversed", "missing"]
    assert set(truth[truth.appliance == "solar"].site) == {"site-102"}
    for site in ("site-100", "site-101", "site-103"):  # a billing meter has none of the sensors' faults
        minutes = pilot.bill(site).set_index("time")["Import (Wh)"]
        drawn = truth[truth.site == site].groupby("appliance").energy_wh.sum()
        assert (len(minutes), minutes.index[0]) == (3 * 1440, "2024-03-03T15:00:00Z")
        assert (minutes - minutes.median()).sum() == pytest.approx(drawn.drop("always_on").sum(), rel=0.02)


@pytest.mark.parametrize(
    ("write", "wrong", "message"),
    [
        (simulate, {"appliances": ["Toaster"]}, "Choose from"),
        (simulate, {"sample_rate": 100}, "2,000 to"),
        (simulate_mains, {"seconds": 1e9}, "up to a year"),
    ],
)
def test_a_wrong_call_is_explained_and_writes_nothing(tmp_path, write, wrong, message):
    with pytest.raises(InputError, match=message):
        write(tmp_path / "new", **wrong)
    assert not (tmp_path / "new").exists()


def test_an_option_of_a_mains_is_refused_for_an_archive(nilm_here, tmp_path):
    assert "needs --mains" in nilm_here("simulate", tmp_path, "--solar-w", 3000, status=2).stderr


def test_the_manual_s_examples_run(nilm_here, tmp_path):
    text = (Path(__file__).parents[3] / "docs" / "simulation.md").read_text()
    for line in re.findall(r"```sh\n(.*?)```", text, re.S)[0].splitlines():
        arguments = [*shlex.split(line, comments=True)[1:], "--sites", 1]  # one shows as much, sooner
        assert "Simulated" in nilm_here(*arguments, cwd=tmp_path).stdout
    exec(re.findall(r"```python\n(.*?)```", text, re.S)[0], variables := {})
    assert len(variables["mains"].events) == 4


@pytest.mark.parametrize(("supply", "legs", "volts"), [("split", 2, 240), ("two", 2, 208), ("three", 3, 400)])
def test_a_large_load_draws_its_power_across_legs(supply, legs, volts):
    mains = mains_capture(8, uses=[("Water heater", 2, 6)], supply=supply, base_w=0, sample_rate=2400)
    by_leg = np.mean(mains.voltage[:, 7200:12_000] * mains.current[:, 7200:12_000], axis=1)
    assert sorted(by_leg / mains.events[0].delta_power_w)[-2:] == pytest.approx([0.5, 0.5], rel=0.05)
    assert np.abs(mains.current.sum(axis=0)).max() < 0.2  # nothing returns through the neutral
    assert len(by_leg) == legs
    assert features("Water heater", supply=supply)["v_rms"] == pytest.approx(volts, rel=0.06)


@pytest.mark.parametrize("supply", ["single", "split", "three"])
@pytest.mark.parametrize("label", LARGE_APPLIANCES)
def test_the_truth_has_each_step_of_a_large_load(label, supply):
    mains = mains_capture(100, uses=[(label, 5, 95)], supply=supply, sample_rate=2000)
    by_tenth = np.atleast_2d(mains.voltage * mains.current).sum(axis=0).reshape(-1, 200).mean(axis=1)
    assert by_tenth.sum() / 36_000 == pytest.approx(sum(mains.energy_wh.values()), rel=2e-3)
    assert len(mains.events) == max(len(LARGE_APPLIANCES[label].programme), 1) + 1
    for event in mains.events:
        at = int(10 * event.offset_s)
        step_w = by_tenth[at + 18] - by_tenth[at - 1]
        assert step_w == pytest.approx(event.delta_power_w, rel=0.12, abs=200 * (label == "Washing machine"))


def test_a_charger_tapers_and_a_heat_pump_climbs():
    uses = [("Car charger", 1, 100), ("Heat pump", 2, 200)]
    steps = [it.delta_power_w for it in mains_capture(201, uses=uses, sample_rate=2000).events]
    assert -steps[2] < 0.31 * steps[0]
    assert -steps[3] > 2 * steps[1]


@pytest.mark.parametrize("file_format", ["flac", "csv"])
def test_one_voltage_and_two_clamps_read_back(tmp_path, file_format):
    settings = {"supply": "split", "one_voltage": True, "sample_rate": 2000}
    simulate_mains(tmp_path, seconds=2, file_format=file_format, **settings)
    [recording] = list_recordings(tmp_path)
    with open_recording(recording) as opened:
        voltage, current = opened.read()
    expected = mains_capture(2, **settings)
    assert np.allclose(voltage, expected.voltage, atol=0.006)
    assert np.allclose(current, expected.current, atol=1e-4)
