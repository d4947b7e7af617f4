import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nilm_etl.core.errors import InputError
from nilm_etl.simulation import mains_capture
from nilm_models.disaggregation import DELAY_S, Disaggregator


def steps(events):
    return [(event.offset_s, event.delta_power_w) for event in events]


def near(*expected, seconds=0.06, share=0.05):
    return [(pytest.approx(at, abs=seconds), pytest.approx(watts, rel=share)) for at, watts in expected]


def between(time_s, start, stop):
    return (time_s >= start) & (time_s < stop)


def noise_by_cycle(time_s, watts, every_s=0.02):
    knots = np.arange(0, time_s[-1] + 1, every_s)
    return np.interp(time_s, knots, np.random.default_rng(1).normal(0, watts, len(knots)))


@pytest.mark.parametrize(("sample_rate", "mains_frequency"), [(2000, 50), (16_000, 50), (30_000, 60)])
def test_every_switching_of_a_house_is_found(stream, sample_rate, mains_frequency):
    house = mains_capture(150, sample_rate=sample_rate, mains_frequency=mains_frequency, seed=5)
    events, _ = stream(None, house.voltage, house.current, sample_rate)
    assert steps(events) == near(*steps(house.events), seconds=0.1, share=0.35)
    assert [event.switch for event in events] == [event.switch for event in house.events]


def test_events_are_named_by_the_model(stream, model):
    house = mains_capture(300, seed=0)
    events, _ = stream(model, house.voltage, house.current)
    assert [event.predicted for event in events] == [event.label for event in house.events]
    assert sum(event.unknown for event in events) <= 2


RESTLESS = {
    "large": lambda t: 9000 + 0 * t,
    "noisy": lambda t: 1500 + noise_by_cycle(t, 25),
    "wandering": lambda t: 1500 + noise_by_cycle(t, 12, every_s=0.7),
    "rippling": lambda t: 2300 + 40 * np.sin(2 * np.pi * 6.3 * t),
    "on every other cycle": lambda t: 1200.0 * ((50 * t + 1 / (2 * np.pi)) // 1 % 2),
    "ramping": lambda t: 100 + np.interp(t, [5, 55, 70, 110], [0, 2000, 2000, 0]),
    "exporting": lambda t: -1800 + 500 * np.sin(t / 15),
}


@pytest.mark.parametrize("base", RESTLESS)
def test_a_small_load_is_found_on_any_base_and_nothing_else_is(stream, resistor, base):
    samples = resistor(120, lambda t: RESTLESS[base](t) + 120 * between(t, 30.013, 90.5))
    events, _ = stream(None, *samples, 2000)
    assert steps(events) == near((30, 120), (90.5, -120), seconds=0.25, share=0.3)
    assert [event.switch for event in events] == ["on", "off"]


def test_a_step_is_measured_apart_from_a_ramp_that_begins_with_it(stream, resistor):
    samples = resistor(30, lambda t: 300 * (t > 5) - 100 * np.clip(t - 5, 0, 20))
    [event] = stream(None, *samples, 2000)[0]
    assert (event.switch, event.settled) == ("on", True)
    assert event.delta_power_w == pytest.approx(300, rel=0.25)


def test_a_step_in_the_voltage_is_no_switching(stream, resistor):
    samples = resistor(20, lambda t: 3000, volts=lambda t: 230 + 6 * (t > 5) - 40 * between(t, 12, 14))
    assert stream(None, *samples, 2000)[0] == []


def test_switchings_a_second_apart_are_told_apart_despite_inrush(stream):
    uses = [("Vacuum cleaner", 2, 6), ("Fridge", 3, 9), ("Kettle", 4, 8), ("Dimmed lamp", 5, 7)]
    house = mains_capture(11, uses=uses)
    events, _ = stream(None, house.voltage, house.current)
    assert steps(events) == near(*steps(house.events), share=0.25)  # a fridge starts above its rating


def test_transient_features_have_their_known_values(stream, resistor):
    samples = resistor(8, lambda t: 400 + between(t, 2, 6) * (200 + 800 * np.exp(-np.abs(t - 2) / 0.1)))
    on, off = stream(None, *samples, 2000)[0]
    assert on.inrush_ratio == pytest.approx(4.5, abs=0.3)  # five times, averaged over the first cycle
    assert on.settling_time_s == pytest.approx(0.1 * np.log(800 / 10), abs=0.08)
    assert on.steepest_change_w_per_s == pytest.approx(900 * 50, rel=0.15)
    assert (off.inrush_ratio, off.settled) == (None, True)
    assert off.steepest_change_w_per_s < -5000


def test_a_start_winding_that_drops_out_is_part_of_one_event(stream, resistor):
    samples = resistor(12, lambda t: 60 + 130 * between(t, 2, 9) + 1100 * between(t, 2, 3.3))
    events, _ = stream(None, *samples, 2000)
    assert steps(events) == near((2, 130), (9, -130))
    assert events[0].inrush_ratio == pytest.approx(1230 / 130, rel=0.05)
    assert events[0].settling_time_s == pytest.approx(1.3, abs=0.05)


def test_a_soft_start_is_one_event_and_a_brief_pulse_is_none(stream, resistor):
    def watts(t):
        return 100 + np.interp(t, [2, 4.5], [0, 1500]) * (t < 10) + 900 * between(t, 14, 14.1)

    assert steps(stream(None, *resistor(18, watts), 2000)[0]) == near((2.4, 1500), (10, -1500), seconds=0.5)


@pytest.fixture(scope="module")
def troubled(stream, model):
    """Two phases with a dropout and an outage, and what feeding them at once gives."""
    houses = [mains_capture(45, sample_rate=2000, seed=seed) for seed in (1, 2)]
    voltage, current = (
        np.stack([getattr(house, name) for house in houses]) for name in ("voltage", "current")
    )
    voltage[0, :2500] = voltage[1, 50_000:62_000] = 0
    current[:, 21_000:21_300] = np.nan
    events, fed = stream(model, voltage, current, 2000, interval_s=10)
    return voltage, current, events, fed.take_energy(), fed.take_runs()


@settings(max_examples=12)
@given(sizes=st.lists(st.integers(0, 3) | st.integers(1, 30_000), max_size=4), last=st.integers(37, 5000))
def test_chunks_of_any_size_give_the_same_result(stream, model, troubled, sizes, last):
    voltage, current, whole, energy, runs = troubled
    events, fed = stream(model, voltage, current, 2000, [*sizes, last], interval_s=10)
    assert len(whole) > 25
    assert events == whole
    assert all(np.array_equal(event.wave, other.wave) for event, other in zip(events, whole, strict=True))
    assert [row.energy_wh for row in fed.take_energy()] == pytest.approx([row.energy_wh for row in energy])
    assert [(run.start, run.stop) for run in fed.take_runs()] == [(run.start, run.stop) for run in runs]


@settings(max_examples=150)
@given(
    seconds=st.floats(0.021, 0.5) | st.floats(0.5, 9),
    changes=st.lists(
        st.tuples(st.floats(0, 1), st.floats(-3000, 3000), st.sampled_from([0, 0.1, 3])), max_size=8
    ),
    size=st.integers(200, 3000),
)
def test_any_load_of_any_length_gives_ordered_events_and_its_energy(stream, resistor, seconds, changes, size):
    def watts(t):
        return 100 + sum(
            step * np.clip((t - at * seconds) / (rise_s + 1e-9), 0, 1) for at, step, rise_s in changes
        )

    voltage, current = resistor(seconds, watts)
    events, fed = stream(None, voltage, current, 2000)
    assert events == stream(None, voltage, current, 2000, [size])[0]
    assert np.all(np.diff([0, *(event.offset_s for event in events), seconds]) > 0)
    assert np.isfinite([(event.delta_power_w, event.steepest_change_w_per_s) for event in events]).all()
    ends_wh = 0.04 * np.abs(voltage * current).max() / 3600  # the parts of a cycle at both ends are estimated
    assert sum(fed.energy_wh().values()) == pytest.approx(voltage @ current / 2000 / 3600, abs=ends_wh)


def test_events_come_within_the_stated_delay_from_a_buffer_that_is_reused(resistor):
    voltage, current = resistor(40, lambda t: 500 * between(t, 2, 25) + np.interp(t, [3.5, 20], [0, 4000]))
    fed, buffer, delays = Disaggregator(None, 2000), np.empty((2, 100), np.float32), []
    for stop in range(100, len(voltage) + 1, 100):
        buffer[:] = voltage[stop - 100 : stop], current[stop - 100 : stop]
        delays += [stop / 2000 - event.offset_s for event in fed.feed(*buffer)]
    assert len(delays) == 2
    assert 7 < delays[0] <= DELAY_S  # the ramp that follows it keeps the detector undecided for longest
    assert delays[1] < 2.5


def test_memory_does_not_grow_with_the_stream(resistor):
    voltage, current = resistor(60, lambda t: 100 + 700 * between(t, 20, 40))
    fed, held = Disaggregator(None, 2000), []
    fed.feed(voltage, current)
    tracemalloc.start()
    for _ in range(30):
        assert len(fed.feed(voltage, current)) == 2
        fed.take_runs()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] < held[2] + 100_000


@pytest.mark.parametrize(
    ("voltage", "current", "message"),
    [
        (np.zeros(30_000), np.zeros(30_000), "no mains"),
        (np.ones(20), np.ones(20), "shorter than one"),
        (np.ones(5), np.ones(4), "shapes"),
        (np.ones((4000, 3)), np.ones((4000, 3)), r"\(channels, samples\)"),
        (["high"], ["low"], "numbers"),
    ],
)
def test_unusable_samples_are_refused(voltage, current, message):
    fed = Disaggregator(None, 2000)
    with pytest.raises(InputError, match=message):
        fed.feed(voltage, current)
        fed.finish()


def test_the_stream_needs_no_heavy_library():
    code = "import sys, nilm_models.disaggregation.stream; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "dask", "torch", "plotly", "pyarrow"} & set(loaded.split())
