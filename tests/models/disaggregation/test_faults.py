"""Seams between files and faults of sensors, in the source form and the stream."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.simulation import mains_capture
from nilm_etl.sources import SourceOptions
from nilm_models import disaggregate


@pytest.fixture
def run(model, tmp_path_factory):
    """Disaggregate phases of volts and amps at 2 kHz, in files cut at these seconds."""

    def disaggregated(phases, cuts_s=(), model=model):
        folder, samples = tmp_path_factory.mktemp("in"), np.array(phases).reshape(2 * len(phases), -1)
        names = [
            f"{signal}_{number + 1}" for number in range(len(phases)) for signal in ("voltage", "current")
        ]
        firsts, rows = [0, *(round(2000 * cut_s) for cut_s in cuts_s)], []
        for first, part in zip(firsts, np.split(samples, firsts[1:], axis=1), strict=True):
            pd.DataFrame(part.T, columns=names).to_parquet(folder / f"{first}.parquet")
            rows.append((f"{first}.parquet", "home", datetime.fromtimestamp(1.8e9 + first / 2000, UTC), 2000))
        pd.DataFrame(rows, columns=["path", "site", "start_time", "sample_rate"]).to_csv(
            folder / "manifest.csv", index=False
        )
        summary = disaggregate(folder, model, out := tmp_path_factory.mktemp("out"))
        events = pd.read_parquet(out / "events.parquet")
        events["at_s"] = (events.time - datetime.fromtimestamp(1.8e9, UTC)).dt.total_seconds()
        return summary, events, pd.read_parquet(out / "energy.parquet")

    return disaggregated


@pytest.fixture(scope="module")
def house():
    return mains_capture(30, uses=[("Fridge", 2, 27), ("Vacuum cleaner", 10, 20)], sample_rate=2000)


@pytest.mark.parametrize(
    "cuts_s",
    [[at_s] for at_s in (7.5, 9.7, 9.99, 10.05, 10.4, 11.2, 19.9, 20, 20.1)]
    + [[9, 10.3, 21], np.arange(0.4, 29, 1.5).round(1).tolist()],
    ids=lambda cuts_s: str(cuts_s[:3]),
)
def test_a_step_is_the_same_wherever_the_files_are_cut(run, house, stream, model, cuts_s):
    whole, fed = stream(model, house.voltage, house.current, 2000)
    summary, events, _ = run([(house.voltage, house.current)], cuts_s)
    assert events.at_s.tolist() == pytest.approx([event.offset_s for event in whole], abs=0.05)
    assert events.delta_power_w.tolist() == pytest.approx([event.delta_power_w for event in whole], rel=0.02)
    assert events.inrush_ratio[1] == pytest.approx(whole[1].inrush_ratio, rel=0.15)
    assert events.predicted.tolist() == ["Fridge", "Vacuum cleaner", "Vacuum cleaner", "Fridge"]
    assert summary.energy_wh == pytest.approx(fed.energy_wh(), abs=0.03)


def test_a_start_winding_is_part_of_its_event_across_files(run, resistor):
    samples = resistor(20, lambda t: 60 + 130 * (abs(t - 10) < 5) + 1100 * (abs(t - 5.6) < 0.6))
    events = run([samples], [5.5], model=None)[1]
    assert events.delta_power_w.tolist() == pytest.approx([130, -130], rel=0.02)


@pytest.mark.parametrize("dead_s", [12, 30], ids=["late", "dead"])
def test_a_phase_without_voltage_costs_the_others_nothing(run, house, stream, model, dead_s):
    idle = mains_capture(30, uses=[], sample_rate=2000)
    late = idle.voltage * (np.arange(60_000) >= 2000 * dead_s)
    expected = (
        house.energy_wh["Vacuum cleaner"],
        sum(house.energy_wh.values()) + late @ idle.current / 2000 / 3600,
    )
    summary, events, energy = run([(late, idle.current), (house.voltage, house.current)])
    fed = stream(
        model, np.stack([late, house.voltage]), np.stack([idle.current, house.current]), 2000, [5000]
    )[1]
    for found in (summary.energy_wh, fed.energy_wh()):
        assert found["Vacuum cleaner"] == pytest.approx(expected[0], rel=0.05)
        assert sum(found.values()) == pytest.approx(expected[1], rel=0.003)
    assert (events.channel.tolist(), summary.set_aside, energy.trusted.any()) == (["2"] * 4, [], False)
    assert "Site home, channel 1" in str(summary)


@pytest.mark.parametrize("at_s", [5, 14])
def test_two_seconds_of_no_current_leave_the_floor_and_the_runs(run, house, stream, model, at_s):
    amps = house.current * (np.abs(np.arange(60_000) / 2000 - at_s - 1.3) > 1)
    summary, events, energy = run([(house.voltage, amps)])
    streamed, fed = stream(model, house.voltage, amps, 2000, [700])
    assert (len(events), len(streamed), energy.trusted.any()) == (4, 4, False)
    for found in (summary.energy_wh, fed.energy_wh()):
        assert found["always_on"] == pytest.approx(house.energy_wh["always_on"], rel=0.1)
        assert found["Vacuum cleaner"] == pytest.approx(house.energy_wh["Vacuum cleaner"], rel=0.22)


def test_a_clamp_that_falls_off_leaves_a_gap_and_no_event(run):
    house = mains_capture(240, uses=[("Kettle", 20, 40)], sample_rate=2000)
    house.current[55 * 2000 : 185 * 2000] = 0
    summary, events, energy = run([(house.voltage, house.current)])
    assert (events.at_s.round().tolist(), sorted(set(energy.time.dt.minute))) == ([20, 40], [0, 3])
    assert summary.energy_wh["always_on"] == pytest.approx(house.energy_wh["always_on"] * 110 / 240, rel=0.05)
    assert "Site home" in summary.problems[0]


def test_a_submetered_appliance_has_its_probe_turned_and_no_faults(model, tmp_path):
    fridge = mains_capture(40, uses=[("Fridge", 25, 99)], base_w=0, sample_rate=2000)
    amps = -fridge.current * (np.arange(80_000) >= 50_000)
    pd.DataFrame({"voltage": fridge.voltage, "current": amps}).to_parquet(tmp_path / "fridge.parquet")
    options = SourceOptions(sample_rate=2000, kind="appliance")
    summary = disaggregate(tmp_path / "fridge.parquet", model, tmp_path / "out", options=options)
    assert (summary.events, summary.problems) == (1, [])
    assert summary.energy_wh["Fridge"] == pytest.approx(fridge.energy_wh["Fridge"], rel=0.1)


@pytest.mark.parametrize(("uses", "trusted"), [(None, False), ([("Kettle", 14, 16)], True)])
def test_overlapping_files_that_switch_together_are_not_trusted(house, model, tmp_path, uses, trusted):
    other = house if uses is None else mains_capture(30, uses=uses, sample_rate=2000)
    (source := tmp_path / "in").mkdir()
    for name, one, gain in (("a", house, 0.5), ("b", other, 1)):
        pd.DataFrame({"voltage": one.voltage, "current": gain * one.current}).to_parquet(
            source / f"{name}.parquet"
        )
    (source / "manifest.csv").write_text(
        "path,start_time\na.parquet,2024-01-01T00:00:00Z\nb.parquet,2024-01-01T00:00:01Z"
    )
    summary = disaggregate(source, model, tmp_path / "out", options=SourceOptions(sample_rate=2000))
    assert set(pd.read_parquet(tmp_path / "out" / "energy.parquet").trusted) == {trusted}
    assert "taken for other phases" in str(summary)


def test_balanced_phases_in_files_of_their_own_are_not_taken_for_copies(house, model, tmp_path):
    (tmp_path / "in").mkdir()
    for name, first in (("a", 0), ("b", 13), ("b copy", 13)):
        samples = {"voltage": house.voltage[first : first - 40], "current": house.current[first : first - 40]}
        pd.DataFrame(samples).to_parquet(tmp_path / "in" / f"{name}.parquet")
    options = SourceOptions(sample_rate=2000, start_time="2024-01-01T00:00Z")
    summary = disaggregate(tmp_path / "in", model, tmp_path / "out", options=options)
    assert sum(summary.energy_wh.values()) == pytest.approx(2 * sum(house.energy_wh.values()), rel=0.003)


@pytest.mark.parametrize(
    ("case", "words", "trusted"),
    [
        ("reversed-probe", "reversed", True),
        ("probe-flipped", "07:00:20", True),
        ("clipped", "clipped", False),
    ],
)
def test_faulty_clamps_are_named_with_their_site(shared_data, model, tmp_path, case, words, trusted):
    summary = disaggregate(shared_data.parent / "cases" / "mains" / case, model, tmp_path)
    [problem] = summary.problems
    assert "Site h" in problem and words in problem and problem in str(summary)
    assert "generation" not in summary.energy_wh
    assert pd.read_parquet(tmp_path / "events.parquet").delta_power_w.abs().max() < 3000
    assert set(pd.read_parquet(tmp_path / "energy.parquet").trusted) == {trusted}


@pytest.mark.parametrize("name", ["report.html", "energy.parquet", "unknown-events.csv"])
def test_other_people_s_files_are_not_overwritten(model, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not an earlier output"):
        disaggregate(tmp_path / "not read", model, tmp_path)
    assert (tmp_path / name).read_text() == "mine"
