"""The pairing rules on made-up switchings, where each name and each doubt is given."""

import numpy as np
import pytest

from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.book import Book
from nilm_models.disaggregation.engine.pairing import follow
from nilm_models.disaggregation.engine.presence import weigh_parts
from nilm_models.disaggregation.engine.switchings import HALF, SWITCHING

ANGLE = 2 * np.pi * np.arange(POINTS) / POINTS
VOLTS = 230 * np.sqrt(2) * np.sin(ANGLE)
UNFAMILIAR = HALF + 1


def amps(watts, lag_degrees=0, third=0.0):
    lag = np.radians(lag_degrees)
    return watts * np.sqrt(2) / 230 / np.cos(lag) * (np.sin(ANGLE - lag) - third * np.sin(3 * ANGLE))


FLOOR, HEATER, MOTOR, LAPTOP = amps(80, 20), amps(1000), amps(150, 50), amps(60, third=0.8)


def runs_of(*steps, rises_s=None):
    """Each step is a time, a change in current, a name and a reason for doubt. Runs are name, start, stop."""
    switchings, mains, watts = np.zeros(len(steps), SWITCHING), FLOOR, np.full(60, 80.0)
    rises_s = rises_s or {}
    for row, (time_s, change, name, reason) in zip(switchings, steps, strict=True):
        change_w = np.mean(VOLTS * change)
        watts[time_s:] += change_w
        row["on"], row["power_w"], row["mains_after_w"] = change_w > 0, abs(change_w), watts[time_s]
        row["wave"], row["base"] = (VOLTS, np.sign(change_w) * change), mains + change * (change_w < 0)
        row["time_s"], row["steady_s"], row["settled"], mains = time_s, time_s, True, mains + change
        row["steepest_change_w_per_s"] = change_w / rises_s.get(time_s, 0.02)
        row["predicted"], row["confidence"], row["reason"], row["follows_run"] = name, 0.99, reason, reason
    book = Book.empty(3).covering(0, 60).with_room(len(steps))
    book.measure(0, np.ones(60), watts)
    book.begin(0)
    follow(book, switchings, range(len(steps)), 60, ends=True)
    runs = book.take_ended()
    return sorted(runs[["appliance", "start_s", "stop_s"]].tolist()), runs["energy_wh"]


@pytest.mark.parametrize(
    ("guess", "reason", "expected"),
    [
        (1, UNFAMILIAR, [(1, 5, 30)]),
        (2, UNFAMILIAR, [(0, 10, 30), (1, 5, 30)]),
        (1, HALF, [(0, 10, 30), (1, 5, 30)]),
    ],
    ids=["its own guess", "another guess", "half of a load across legs"],
)
def test_a_doubted_stage_is_trusted_when_it_goes_off_with_its_appliance(guess, reason, expected):
    steps = (5, MOTOR, 1, 0), (10, HEATER, guess, reason), (30, -MOTOR - HEATER, 1, UNFAMILIAR)
    assert runs_of(*steps)[0] == expected


def test_an_unknown_heater_is_no_stage_of_a_known_one():
    steps = (5, HEATER, 1, 0), (10, 2 * HEATER, 1, UNFAMILIAR), (30, -3 * HEATER, 1, UNFAMILIAR)
    assert runs_of(*steps)[0] == [(0, 10, 30), (1, 5, 30)]


def test_a_load_that_comes_on_as_another_is_turned_down_starts_there():
    vacuum = amps(1100, 25, third=0.2)
    steps = (5, 2 * HEATER, 1, 0), (15, vacuum - HEATER, 2, UNFAMILIAR), (25, -HEATER, 1, 0)
    runs, energy_wh = runs_of(*steps, (40, -vacuum, 2, 0))
    assert [run for run in runs if run[0] == 2] == [(2, 15, 40)]
    assert energy_wh.sum() * 3600 == pytest.approx(2000 * 10 + 1000 * 10 + 1100 * 25, rel=0.01)


@pytest.mark.parametrize(("rise_s", "count"), [(0.3, 1), (0.02, 2)], ids=["a drum", "a second unit"])
def test_a_gradual_step_of_a_running_motor_is_its_own(rise_s, count):
    steps = (5, MOTOR, 1, 0), (30, MOTOR, 1, 0), (40, -MOTOR, 1, 0), (50, -MOTOR, 1, 0)
    runs, energy_wh = runs_of(*steps, rises_s={30: rise_s, 40: rise_s})
    assert len(runs) == count and runs[0] == (1, 5, 50)
    assert energy_wh.sum() * 3600 == pytest.approx(150 * 55, rel=0.02)


def weighed(mains):
    """Which of a heater, a motor and a laptop has gone from this current, and which it surely holds."""
    book = Book(*(it.view(np.recarray) if it.dtype.names else it for it in Book.empty(1)))
    book.state.open, book.state.floor_amps, book.open.amps[:3] = 3, FLOOR, (HEATER / 4, MOTOR, LAPTOP)
    book.open.power_w[:3] = 250, 150, 60
    return weigh_parts(book, mains, 1.0), (book.open.held_s[:3] == 1).tolist()


@pytest.mark.parametrize("gone", range(3))
def test_the_wave_of_the_mains_shows_which_load_has_gone(gone):
    parts = [HEATER / 4, MOTOR, LAPTOP]
    found, held = weighed(FLOOR + sum(parts) - parts[gone])
    assert found == gone and not held[gone] and any(held)


def test_loads_that_drift_or_come_on_unseen_end_nothing():
    assert weighed(1.03 * FLOOR + 0.95 * HEATER / 4 + 0.93 * MOTOR + LAPTOP) == (-1, [True] * 3)
    assert weighed(FLOOR + HEATER / 4 + MOTOR + LAPTOP + amps(700, 30, third=0.3))[0] == -1
