import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nilm_etl.core.errors import InputError
from nilm_etl.homes import Home
from nilm_etl.homes.series import MeterPower

START_S = 1_700_000_040.0  # a whole minute


def home(seconds, watts, **appliances):
    start_s = START_S + np.array(seconds, float)
    series = [(name, MeterPower.of(start_s, np.array(own, float))) for name, own in appliances.items()]
    return Home.of("home", MeterPower.of(start_s, np.array(watts, float)), series)


def test_a_missing_reading_of_a_clocked_meter_is_a_gap():
    minutes = home([0, 60, 180, 240], [100, 200, 300, 400]).on_grid(60)
    np.testing.assert_array_equal(minutes.mains_w, [100, 200, np.nan, 300, 400])
    assert minutes.duration_s.tolist() == [60, 60, 0, 60, 60]


def test_an_interval_with_a_gap_in_it_holds_only_the_energy_that_was_read():
    coarse = home([0, 60, 180, 240], [100, 200, 300, 400]).on_grid(60).on_grid(3600)
    assert (coarse.mains_w.tolist(), coarse.duration_s.tolist()) == ([250], [240])


def test_an_uneven_logger_is_held_over_a_lost_reading_but_not_over_an_outage():
    steps = np.resize([7, 6, 8, 7, 15, 2], 600)
    steps[300] = 1800
    read = home(steps.cumsum(), np.full(600, 100))
    assert read.duration_s.sum() == steps[1:].sum() - 1800 + 7 + 7


def test_means_are_weighed_by_time():
    read = home([0, 7, 13, 20, 30, 37], [0, 0, 0, 600, 0, 0]).on_grid(30)
    assert read.mains_w.tolist() == [200, 0]


def test_a_sub_meter_that_is_silent_is_missing_and_not_off():
    read = home([0, 60, 120, 180], [500] * 4, Kettle=[0, np.nan, 400, 0], Fridge=[np.nan] * 4)
    assert list(read.appliances_w) == ["Kettle"]
    np.testing.assert_array_equal(read.on_grid(30).appliances_w["Kettle"][1:5], [0, np.nan, np.nan, 400])


def test_a_stray_date_is_refused_before_it_fills_the_memory():
    with pytest.raises(InputError, match="stray date"):
        home([-START_S, 0, 1, 2], [1] * 4).on_grid(1)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 400), st.integers(-3000, 9000)), min_size=1, max_size=60),
    st.sampled_from([1, 6, 60, 900]),
)
def test_any_grid_keeps_the_energy_and_the_time_that_was_read(rows, interval_s):
    steps, watts = np.array(rows).T
    read = home(steps.cumsum(), watts)
    grid = read.on_grid(interval_s)
    assert grid.duration_s.sum() == pytest.approx(read.duration_s.sum())
    assert np.nansum(grid.mains_w * grid.duration_s) == pytest.approx(watts @ read.duration_s, abs=5)
    assert grid.duration_s.max() <= interval_s + 1e-6
