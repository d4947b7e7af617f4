"""Switchings that come together, pulse trains, stages, loads that vary, and what was on from the first."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nilm_etl.lake import ingest
from nilm_etl.simulation import Use, mains_capture, simulate
from nilm_etl.sources import SourceOptions
from nilm_models.disaggregation import disaggregate
from nilm_models.model import load_model
from nilm_models.training import train
from tests.models.disaggregation.test_energy import about, assert_energy, between, spans

RATE = 3200
THREE = ("Kettle", "Microwave", "Dimmed lamp")
SMALL = (("Incandescent lamp", 2), ("Laptop", 6))


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    types = ["Car charger", "Heat pump", "Dryer", "Dishwasher", "Fridge", "Vacuum cleaner"]
    simulate(folder / "archive", sites=10, appliances=types)
    ingest(folder / "archive", folder / "lake")
    train(folder / "lake", folder / "model", recipe="quick")
    return load_model(folder / "model")


@pytest.fixture
def follow(stream, model):
    def run(seconds, uses, model=model, rate=RATE, **options):
        house = mains_capture(seconds, uses=uses, sample_rate=rate, **options)
        events, fed = stream(model, house.voltage, house.current, rate)
        return events, fed.take_runs(), fed.energy_wh(), house.energy_wh

    return run


def named_spans(runs):
    return {run.appliance: (run.start.timestamp(), run.stop.timestamp()) for run in runs}


def assert_runs(runs, uses, seconds=0.2):
    assert len(runs) == len(uses)
    assert named_spans(runs) == {name: pytest.approx(span, abs=seconds) for name, *span in uses}


def shared_case(shared_data, name, model, out):
    summary = disaggregate(shared_data.parent / "cases" / "mains" / name, model, out)
    return summary, *(pd.read_parquet(out / f"{table}.parquet") for table in ("events", "runs"))


def test_the_shared_case_of_two_switch_ons(shared_data, model, tmp_path):
    summary, events, runs = shared_case(shared_data, "two-switch-ons", model, tmp_path)
    assert events.offset_s.tolist() == pytest.approx([5, 5.3, 20, 55], abs=0.05)
    assert runs.appliance.tolist() == ["Kettle", "Microwave"]
    assert_energy(summary.energy_wh, {"Kettle": 10.2, "Microwave": 16.0}, share=0.02)


def test_the_shared_case_of_a_pulsed_heater(shared_data, model, tmp_path):
    _, events, runs = shared_case(shared_data, "pulsed-heater", model, tmp_path)
    assert events.offset_s.tolist() == pytest.approx([10, 40.3, 70, 90], abs=0.1)
    assert runs.appliance[1] == "Vacuum cleaner"
    assert runs.energy_wh.tolist() == pytest.approx([8.3, 11.6], rel=0.03)


@pytest.mark.parametrize("gap_s", [0, 0.15, 0.3])
@pytest.mark.parametrize(("first", "second"), [THREE[:2], THREE[1::-1]])
@pytest.mark.parametrize("times_s", [(3, 14, 3, 25), (3, 25, 3, 14), (3, 25, 9, 25), (3, 14, 14, 25)])
def test_two_switchings_at_about_one_time_are_two_runs(follow, first, second, times_s, gap_s):
    uses = [(first, *times_s[:2]), (second, times_s[2] + gap_s, times_s[3] + gap_s)]
    events, runs, found, true = follow(29, uses)
    assert_runs(runs, uses, seconds=0.35)
    assert_energy(found, true, share=0.05)
    if gap_s >= 0.3 or times_s[1] == times_s[3]:
        assert sorted(event.predicted for event in events) == sorted(2 * [first, second])


@pytest.mark.parametrize("names", list(permutations(THREE)))
@pytest.mark.parametrize("times_s", [((3, 12), (3, 19), (3, 26)), ((3, 26), (10, 26), (17, 26))])
def test_three_switchings_at_once_are_three_runs(follow, names, times_s):
    uses = [(name, *span) for name, span in zip(names, times_s, strict=True)]
    _, runs, found, true = follow(30, uses)
    assert_runs(runs, uses)
    assert_energy(found, true, share=0.1)


@settings(max_examples=12, derandomize=True)
@given(period_s=st.floats(0.2, 1.5), duty=st.floats(0.25, 0.6), size=st.integers(300, 9000))
def test_a_pulse_train_is_one_run_and_hides_no_other(stream, resistor, period_s, duty, size):
    def heater_w(t):
        return 2000 * between(t, 3, 3 + period_s * (30 // period_s)) * ((t - 3) % period_s < duty * period_s)

    samples = resistor(48, lambda t: 80 + heater_w(t) + 150 * between(t, 16.3, 43))
    events, fed = stream(None, *samples, 2000)
    heater, other = sorted(fed.take_runs(), key=lambda run: run.start)
    assert spans([other]) == about((16.3, 43), seconds=0.2)
    heater_wh = heater_w(np.arange(0, 48, 1e-3)).sum() / 3.6e6
    assert (heater.energy_wh, other.energy_wh) == pytest.approx((heater_wh, 150 * 26.7 / 3600), rel=0.15)
    assert events == stream(None, *samples, 2000, [size])[0]


def test_a_heater_that_pauses_for_seconds_is_one_run(stream, resistor):
    events, fed = stream(None, *resistor(50, lambda t: 80 + 1500 * between(t, 5, 40) * (t % 5 < 2)), 2000)
    [run] = fed.take_runs()
    assert (len(events), spans([run])) == (14, about((5, 37)))
    assert run.energy_wh == pytest.approx(1500 * 14 / 3600, rel=0.02)


@pytest.mark.parametrize("states", [(0, 1), (1, 0), (0, 1, 0), (1, 0, 1)])
def test_an_appliance_is_one_run_through_its_states(follow, states):
    times_s = tuple(range(3, 4 + 7 * len(states), 7))
    _, runs, found, true = follow(29, [Use("Hair dryer", times_s, states), ("Fridge", 1.5, 27)])
    assert_runs(runs, [("Hair dryer", 3, times_s[-1]), ("Fridge", 1.5, 27)])
    assert_energy(found, true)


@pytest.mark.parametrize(
    ("name", "seconds"),
    [("Dishwasher", 90), ("Dryer", 90), ("Car charger", 120), ("Heat pump", 600)],
)
def test_a_programme_or_a_load_that_varies_is_one_run_with_its_energy(follow, large_model, name, seconds):
    uses = [(name, 4, seconds - 4), ("Vacuum cleaner", 0.41 * seconds, 0.83 * seconds)]
    _, runs, found, true = follow(seconds, uses, large_model, 2000)
    assert_runs(runs, uses, seconds=0.5)
    assert_energy(found, true, share=0.04)


def test_a_load_that_comes_back_to_its_first_power_keeps_what_it_drew_between(stream, resistor):
    def watts(t):
        return 80 + between(t, 5, 105) * (500 + 600 * np.sin(np.pi * (t - 5) / 100) ** 2)

    [run] = stream(None, *resistor(110, watts), 2000)[1].take_runs()
    assert run.energy_wh == pytest.approx(800 * 100 / 3600, rel=0.01)


def test_a_steady_load_does_not_get_another_load_s_slow_rise(stream, resistor):
    def watts(t):
        return 80 + 500 * between(t, 5, 65) + np.interp(t, [10, 60], [0, 400])

    [run] = stream(None, *resistor(70, watts), 2000)[1].take_runs()
    assert run.energy_wh == pytest.approx(500 * 60 / 3600, rel=0.01)


def test_a_charger_s_first_taper_ends_no_other_run_and_leaves_the_floor(stream, resistor):
    def watts(t):
        return (
            300
            + between(t, 5, 110) * np.interp(t, [20, 100], [6000, 1500])
            + 150 * between(t, 10, 120)
            + 900 * between(t, 40, 60)
        )

    fed = stream(None, *resistor(130, watts), 2000)[1]
    assert spans(fed.take_runs()) == about((5, 110), (10, 120), (40, 60))
    assert fed.energy_wh()["always_on"] == pytest.approx(300 * 130 / 3600, rel=0.02)


def test_small_loads_on_a_restless_base_keep_their_names(follow):
    uses = [(name, start + 20 * turn, start + 20 * turn + 11) for turn in range(15) for name, start in SMALL]
    _, _, found, true = follow(305, uses, rate=2000, base_w=1000)
    assert_energy(found, true, share=0.2)


def test_what_runs_from_the_first_to_the_last_is_named(follow):
    events, runs, found, true = follow(12, [("Kettle", -10, 99)])
    assert (events, [(run.start_seen, run.stop_seen) for run in runs]) == ([], [(False, False)])
    assert_energy(found, true, share=0.05)


@pytest.mark.parametrize("base_w", [60, 400, 1000])
def test_the_floor_gets_no_name(follow, base_w):
    _, runs, found, true = follow(12, [], base_w=base_w)
    assert not runs
    assert found["always_on"] == pytest.approx(true["always_on"], rel=0.05)


@pytest.mark.parametrize("later", [[], [("Fridge", 25, 35)]])
@pytest.mark.parametrize("has_gap", [False, True])
def test_the_batch_names_what_is_running_as_the_stream_does(stream, model, tmp_path, has_gap, later):
    house = mains_capture(40, uses=[("Kettle", 8 if has_gap else -10, 99), *later], sample_rate=RATE)
    house.current[5 * RATE : 15 * RATE * has_gap] = np.nan
    pd.DataFrame({"voltage": house.voltage, "current": house.current}).to_parquet(tmp_path / "mains.parquet")
    options = SourceOptions(sample_rate=RATE)
    found = disaggregate(tmp_path / "mains.parquet", model, tmp_path / "out", options=options).energy_wh
    streamed = stream(model, house.voltage, house.current, RATE, [5000])[1].energy_wh()
    assert found["Kettle"] == pytest.approx(streamed["Kettle"], rel=0.005)
    assert found["Kettle"] == pytest.approx(house.energy_wh["Kettle"] * (25 / 32 if has_gap else 1), rel=0.05)
