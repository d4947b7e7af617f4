from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nilm_etl.simulation import Use, mains_capture
from nilm_models.disaggregation import Disaggregator

NOON = datetime(2024, 6, 1, 12, tzinfo=UTC)


def spans(runs):
    return sorted((run.start.timestamp(), run.stop.timestamp()) for run in runs)


def about(*expected, seconds=0.1):
    return [pytest.approx(span, abs=seconds) for span in expected]


def between(time_s, start, stop):
    return (time_s >= start) & (time_s < stop)


def assert_energy(found, truth, share=0.08):
    for appliance, energy_wh in truth.items():
        if appliance not in ("always_on", "solar"):
            assert found[appliance] == pytest.approx(energy_wh, rel=share), appliance


def test_each_appliance_gets_its_energy(stream, model):
    house = mains_capture(300)
    found = stream(model, house.voltage, house.current)[1].energy_wh()
    errors = Counter(found)
    errors.subtract(house.energy_wh)
    assert sum(map(abs, errors.values())) < 0.04 * sum(house.energy_wh.values())
    assert found["always_on"] == pytest.approx(house.energy_wh["always_on"], rel=0.15)


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), solar_w=st.sampled_from([0, 3000]), interval_s=st.sampled_from([1, 10, 60]))
def test_every_interval_adds_up_to_the_measured_energy(stream, model, seed, solar_w, interval_s):
    house = mains_capture(120, seed=seed, solar_w=solar_w, start_time=NOON, sample_rate=2000)
    _, fed = stream(model, house.voltage, house.current, 2000, start_time=NOON, interval_s=interval_s)
    rows, totals = fed.take_energy(), Counter()
    for row in rows:
        totals[row.time] += row.energy_wh
    measured = (
        (house.voltage * house.current).reshape(-1, 2000 * interval_s).sum(axis=1, dtype=float) / 2000 / 3600
    )
    assert list(totals) == [NOON + timedelta(seconds=start) for start in range(0, 120, interval_s)]
    assert list(totals.values()) == pytest.approx(measured, abs=0.02, rel=0.002)
    assert all(
        (row.energy_wh <= 0) if row.appliance == "generation" else row.energy_wh > -1e-9 for row in rows
    )


def test_appliances_keep_their_energy_while_the_house_exports(stream, model):
    uses = [("Kettle", 10, 50), ("Vacuum cleaner", 30, 90)]
    house = mains_capture(120, uses=uses, solar_w=5000, start_time=NOON)
    events, fed = stream(model, house.voltage, house.current)
    assert [event.switch for event in events] == ["on", "on", "off", "off"]
    assert sum(fed.energy_wh().values()) < 0
    assert_energy(fed.energy_wh(), house.energy_wh)
    assert fed.energy_wh()["generation"] == pytest.approx(house.energy_wh["solar"], rel=0.05)


def test_two_of_one_kind_are_two_runs(stream, model):
    uses = [
        Use("Fridge", (5, 30)),
        Use("Fridge", (12, 45), unit=1),
        Use("Kettle", (50, 60)),
        Use("Kettle", (53, 57)),
    ]
    house = mains_capture(65, uses=uses)
    _, fed = stream(model, house.voltage, house.current)
    runs = fed.take_runs()
    assert sorted(run.appliance for run in runs) == ["Fridge", "Fridge", "Kettle", "Kettle"]
    assert_energy(fed.energy_wh(), house.energy_wh)


@pytest.mark.parametrize("states", [(0, 1), (1, 0), (0, 1, 0)])
def test_an_appliance_with_several_states_keeps_its_energy(stream, model, states):
    times_s = tuple(range(5, 16 + 10 * len(states) - 10, 10))
    house = mains_capture(45, uses=[Use("Hair dryer", times_s, states), ("Fridge", 2, 42)])
    events, fed = stream(model, house.voltage, house.current)
    assert len(events) == len(states) + 3
    assert_energy(fed.energy_wh(), house.energy_wh)


def test_two_appliances_that_go_off_together_both_end(stream, model):
    house = mains_capture(40, uses=[("Desktop computer", 3, 20), ("Dimmed lamp", 8, 20), ("Fridge", 12, 35)])
    _, fed = stream(model, house.voltage, house.current)
    assert spans(fed.take_runs()) == about((3, 20), (8, 20), (12, 35))
    assert_energy(fed.energy_wh(), house.energy_wh)


def test_an_appliance_that_was_on_from_the_start_or_to_the_end_counts(stream, model):
    house = mains_capture(40, uses=[("Kettle", -10, 25), ("Dimmed lamp", 10, 99)])
    _, fed = stream(model, house.voltage, house.current)
    assert [(run.start_seen, run.stop_seen) for run in fed.take_runs()] == [(False, True), (True, False)]
    assert_energy(fed.energy_wh(), house.energy_wh, share=0.03)


def fading(t):
    """On at 10 s, then fading away with no step between 30 and 50 s, while a small load runs."""
    return 80 + np.interp(t, [30, 50], [1000, 0]) * (t >= 10) + 200 * between(t, 20, 70)


def test_a_missed_off_ends_when_the_power_left(stream, resistor):
    _, fed = stream(None, *resistor(200, fading), 2000)
    assert spans(fed.take_runs()) == about((10, 40), (20, 70), seconds=1.5)


def test_a_missed_off_is_not_paired_with_a_later_one(stream, resistor):
    _, fed = stream(None, *resistor(120, lambda t: fading(t) + 1000 * between(t, 90, 100)), 2000)
    assert spans(fed.take_runs()) == about((10, 40), (20, 70), (90, 100), seconds=1.5)


def test_under_solar_a_missed_off_ends_with_the_appliance_s_usual_run(stream, resistor):
    def watts(t):
        usual = sum(between(t, start, start + 8) for start in (5, 20, 35))
        return -3000 + 1000 * usual + np.interp(t, [55, 75], [1000, 0]) * (t >= 50)

    _, fed = stream(None, *resistor(150, watts), 2000)
    assert spans(fed.take_runs()) == about((5, 13), (20, 28), (35, 43), (50, 58))


def test_a_run_that_the_sun_hides_does_not_end_when_another_type_comes_on(stream, model):
    house = mains_capture(
        40, uses=[("Vacuum cleaner", 3, 35), ("Hair dryer", 20, 30)], site=118, sample_rate=3200
    )
    sun_w = np.interp(np.arange(len(house.voltage)) / 3200, [5, 18], [0, 1500])
    runs = stream(model, house.voltage, house.current - house.voltage * sun_w / 230**2, 3200)[1].take_runs()
    assert spans(runs) == about((3, 35), (20, 30))


def test_an_appliance_that_came_on_in_stages_does_not_end_another_of_its_power(stream, model):
    uses = [("Kettle", 2, 25), Use("Hair dryer", (6, 10, 15), (0, 1))]
    house = mains_capture(30, uses=uses, site=106, sample_rate=3200)
    assert_energy(stream(model, house.voltage, house.current, 3200)[1].energy_wh(), house.energy_wh)


def test_a_motor_that_starts_far_above_its_running_power_is_still_one_run(stream, resistor):
    samples = resistor(120, lambda t: 1000 + between(t, 5, 100) * (90 + 55 * np.exp(-t / 20)))
    assert spans(stream(None, *samples, 2000)[1].take_runs()) == about((5, 100))


def test_a_run_that_never_goes_off_ends_after_a_day(resistor, monkeypatch):
    monkeypatch.setattr("nilm_models.disaggregation.engine.book.LONGEST_RUN_S", 60)
    fed = Disaggregator(None, 2000)
    fed.feed(*resistor(100, lambda t: 80 + 500 * (t > 10)))
    assert spans(fed.take_runs()) == about((10, 70), seconds=1)


@pytest.mark.parametrize("gap_s", [0, 0.0004, 1.5, -1.5])
def test_a_run_carries_on_into_the_next_recording(model, gap_s):
    house, cut = mains_capture(30, uses=[("Kettle", 5, 25)]), 15 * 6400 + 17
    fed = Disaggregator(model, 6400, start_time=NOON, recording="first")
    events = fed.feed(house.voltage[:cut], house.current[:cut])
    events += fed.next_recording("second", start_time=NOON + timedelta(seconds=cut / 6400 + gap_s))
    events += fed.feed(house.voltage[cut:], house.current[cut:]) + fed.finish()
    assert [(event.recording, round(event.offset_s)) for event in events] == [("first", 5), ("second", 10)]
    [run] = fed.take_runs()
    assert (run.start_seen, run.stop_seen) == (True, True)
    assert run.energy_wh == pytest.approx(house.energy_wh["Kettle"] * (20 + min(gap_s, 0)) / 20, rel=0.01)


def test_a_gap_is_not_filled_and_old_days_are_settled_as_the_stream_goes_on(model):
    house = mains_capture(60, uses=[("Kettle", 10, 50)])
    halves = [(house.voltage[half], house.current[half]) for half in (slice(192_000), slice(192_000, None))]
    later = NOON + timedelta(days=400)
    fed = Disaggregator(model, 6400, start_time=NOON)
    fed.feed(*halves[0])
    assert fed.take_energy() == []
    assert fed.energy_wh()["Kettle"] == pytest.approx(house.energy_wh["Kettle"] / 2, rel=0.1)
    fed.next_recording(start_time=later)
    fed.feed(*halves[1])
    assert {row.time for row in fed.take_energy()} == {NOON}
    fed.finish()
    assert {row.time for row in fed.take_energy()} == {later}
    assert_energy(fed.energy_wh(), house.energy_wh, share=0.01)


def test_missing_samples_hold_no_energy(stream, model):
    house = mains_capture(30, uses=[("Kettle", 5, 25)])
    house.current[10 * 6400 : 13 * 6400] = np.nan
    events, fed = stream(model, house.voltage, house.current)
    assert len(events) == 2
    assert fed.energy_wh()["Kettle"] == pytest.approx(house.energy_wh["Kettle"] * 17 / 20, rel=0.01)
