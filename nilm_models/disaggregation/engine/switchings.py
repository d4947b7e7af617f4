"""From steps to switchings: which way each went, and the appliance's own wave."""

import numpy as np

from nilm_etl.core.jit import kernel
from nilm_etl.mains.start_ups import START_UP_SIZE, start_ups
from nilm_etl.mains.steps import set_side_waves, side_waves
from nilm_etl.mains.windows import WINDOW
from nilm_etl.signal import POINTS

LONGEST_START_S = 2.0  # a motor's start winding drops out within this time
LONGEST_DROPOUT_S = 3.0  # a longer loss of the current is a fault, on which health decides

POSSIBLE_TYPES = 4

# `predicted` and `reason` count in a namer's lists. Reason 0 is none: the name is trusted.
UNNAMED = 1  # the reason of a current that the model has not seen on its own
HALF = 2  # the reason of a step that may be one leg's share of a load across legs
NAME = np.dtype([("confidence", "f8"), ("predicted", "i4"), ("reason", "i4")], align=True)
SWITCHING = np.dtype(
    [
        ("time_s", "f8"),
        ("steady_s", "f8"),  # when the cycles that show the new state begin
        ("power_w", "f8"),  # the appliance's own, like `wave`, whichever way it switched
        ("mains_after_w", "f8"),
        ("frequency_hz", "f8"),
        ("inrush_ratio", "f8"),
        ("settling_time_s", "f8"),
        ("steepest_change_w_per_s", "f8"),
        *NAME.descr,
        ("wave", "f4", (2, POINTS)),
        ("base", "f4", POINTS),  # the current of all else, whose drift blurs `wave`
        ("start_up", "f4", START_UP_SIZE),  # NaN if none was seen
        ("legs", "i8"),  # for a part of a load across channels, a bit for each of them; else 0
        ("across", "i4"),  # and the row of that load's own switching
        ("whole", "i4"),  # if this may end a start, the row that runs from before the start to after this
        ("on", "?"),
        ("settled", "?"),
        ("nameable", "?"),  # there were enough cycles on both sides
        ("runner_up", "i4"),  # the model's second guess if that is likely too, or else 0
        ("possible", "i4", POSSIBLE_TYPES),  # its further guesses that are not ruled out, or 0
        ("is_inferred", "?"),  # no step: the load was on when the recording began
        ("follows_run", "?"),  # an off step that takes the name of its run, if that is trusted
    ],
    align=True,
)

_NO_CURRENT_VA = 0.25  # less than any working sensor's noise
_SAME_LOAD = 0.25  # the relative difference in power across a dropout
_START_LIKENESS = 0.9  # the start winding draws most of the current, so it has the start's shape


def switchings_of(steps: np.ndarray, min_step_w: float) -> tuple[np.ndarray, int]:
    """The switchings in order of time, and their count. After them come the wholes that they refer to."""
    if not len(steps):
        return np.zeros(0, SWITCHING), 0
    if (dropped := in_dropout(steps)).any():
        steps = steps[~dropped]
    found = _switchings(steps)
    parts, total = [found], len(found)
    at = np.flatnonzero(found["on"])
    start_steps, starts = steps, found  # each start as far as it has got, which is to `at`
    rows = at
    while True:
        rows, at = rows[at + 1 < len(found)], at[at + 1 < len(found)] + 1
        ending = _may_end_start(starts, rows, found, at, min_step_w)
        if not ending.any():
            return np.concatenate(parts) if len(parts) > 1 else found, len(found)
        at = at[ending]
        start_steps = _as_one(start_steps[rows[ending]], steps[at])
        starts, rows = _switchings(start_steps), np.arange(len(at))
        starts["on"], found["whole"][at] = True, total + rows
        parts.append(starts)
        total += len(at)


def first_undecided(steps: np.ndarray, decided_s: float) -> int:
    """From this step on, steps that are yet to come could change what `switchings_of` makes of them."""
    before, after, age_s = steps["before_va"], steps["after_va"], decided_s - steps["offset_s"]
    if len(steps) and abs(after[-1]) < _NO_CURRENT_VA and age_s[-1] <= LONGEST_DROPOUT_S:
        return first_undecided(steps[:-1], steps["offset_s"][-1])
    starts = np.flatnonzero(_is_on(before, after) & ~in_dropout(steps))
    return int(starts[-1]) if len(starts) and age_s[starts[-1]] <= LONGEST_START_S else len(steps)


@kernel
def distance(amps: np.ndarray, other: np.ndarray) -> float:
    """Between two currents, relative to the larger."""
    apart = size = other_size = np.float32(0)
    for point in range(len(amps)):
        apart += (amps[point] - other[point]) ** 2
        size += amps[point] ** 2
        other_size += other[point] ** 2
    return np.sqrt(apart / max(float(size), float(other_size), 1e-18))


@kernel
def likeness(amps: np.ndarray, other: np.ndarray) -> float:
    """The cosine between two currents, whatever their sizes."""
    product = size = other_size = 0.0
    for point in range(POINTS):
        product += amps[point] * other[point]
        size += amps[point] ** 2
        other_size += other[point] ** 2
    return product / max(np.sqrt(size * other_size), 1e-9)


@kernel
def unlikeness(amps: np.ndarray, other: np.ndarray) -> float:
    """The sine between two currents: the share of one that no size of the other explains."""
    return np.sqrt(max(1 - likeness(amps, other) ** 2, 0.0))


def in_dropout(steps: np.ndarray) -> np.ndarray:
    """The current vanished altogether for a moment, and came back as it was: the sensor's doing."""
    before, after = steps["before_va"][:-1], steps["after_va"][1:]
    begins = (
        (np.abs(steps["after_va"][:-1]) < _NO_CURRENT_VA)
        & (np.diff(steps["offset_s"]) <= LONGEST_DROPOUT_S)
        & (np.abs(after - before) <= _SAME_LOAD * np.abs(before))
    )
    marked = np.zeros(len(steps), bool)
    marked[:-1] |= begins
    marked[1:] |= begins
    return marked


def _switchings(steps: np.ndarray) -> np.ndarray:
    found, on = np.zeros(len(steps), SWITCHING), _is_on(steps["before_va"], steps["after_va"])
    before, after = side_waves(steps)
    found["power_w"] = _own_waves(before, after, on, steps["ramp_w"].copy(), found)
    found["base"], found["start_up"] = np.where(on[:, None], before[:, 1], after[:, 1]), start_ups(steps)
    found["time_s"], found["on"], found["mains_after_w"] = steps["offset_s"], on, steps["after_va"].real
    found["inrush_ratio"] = np.where(on, steps["peak_a"] / np.maximum(steps["settled_a"], 1e-6), np.nan)
    found["nameable"] = np.minimum(steps["before_cycles"], steps["after_cycles"]) >= WINDOW // 2
    for name in ("steady_s", "frequency_hz", "settling_time_s", "steepest_change_w_per_s", "settled"):
        found[name] = steps[name]
    return found


def _is_on(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Active power decides, unless the load is mostly reactive. Export does not turn it round."""
    change = after - before
    from_or_to_idle = np.minimum(np.abs(before), np.abs(after)) < 0.1 * np.abs(change)
    is_active = np.abs(change.real) >= np.where(from_or_to_idle, 0.7, 0.25) * np.abs(change)
    return np.where(is_active, change.real, change.imag) > 0


@kernel
def _own_waves(
    before: np.ndarray, after: np.ndarray, on: np.ndarray, ramp_w: np.ndarray, found: np.ndarray
) -> np.ndarray:
    """Fill in each appliance's own wave, and return its power.

    It lowers the voltage, and with that the current of the other loads.
    """
    power_w = np.zeros(len(on))
    for row in range(len(on)):
        running, idle = (after[row], before[row]) if on[row] else (before[row], after[row])
        squares = idle_squares = idle_power = 0.0
        for point in range(POINTS):
            squares += running[0, point] ** 2
            idle_squares += idle[0, point] ** 2
            idle_power += idle[0, point] * idle[1, point]
        # An inverter does not follow the voltage as a load does.
        sag = 1.0 if idle_power < 0 else np.sqrt(squares / idle_squares)
        ramp, wave = (ramp_w[row] if on[row] else -ramp_w[row]) * POINTS / squares, found[row].wave
        for point in range(POINTS):
            wave[0, point] = running[0, point]
            wave[1, point] = running[1, point] - sag * idle[1, point] - ramp * running[0, point]
            power_w[row] += wave[0, point] * wave[1, point] / POINTS
    return power_w


def _may_end_start(
    starts: np.ndarray, rows: np.ndarray, found: np.ndarray, at: np.ndarray, min_step_w: float
) -> np.ndarray:
    start_w, next_w = starts["power_w"][rows], found["power_w"][at]
    fitting = (
        ~found["on"][at]
        & (found["time_s"][at] - starts["time_s"][rows] <= LONGEST_START_S)
        & (next_w > 0.5 * start_w)
        & (next_w < 0.97 * start_w - min_step_w)  # something goes on running
    )
    start_amps, next_amps = starts["wave"][:, 1], found["wave"][:, 1]
    for index in np.flatnonzero(fitting):
        fitting[index] = likeness(start_amps[rows[index]], next_amps[at[index]]) > _START_LIKENESS
    return fitting


def _as_one(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The steps from before each of `first` to after each of `last`."""
    whole, before, after = first.copy(), side_waves(first)[0], side_waves(last)[1]
    set_side_waves(whole, before, after)
    for name in ("steady_s", "after_va", "after_cycles", "settled"):
        whole[name] = last[name]
    whole["ramp_w"], whole["settled_a"] = 0, np.sqrt(np.mean((after - before)[:, 1] ** 2, axis=1))
    whole["settling_time_s"] = last["offset_s"] - first["offset_s"] + last["settling_time_s"]
    return whole
