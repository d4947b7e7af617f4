"""Find steps in the per-cycle series of complex power: active, plus j times non-active.

Every rule looks a bounded number of cycles back and ahead, so steps do not depend on how the series arrives.
"""

import numpy as np

from nilm_etl.core.jit import scanning_helper, scanning_kernel
from nilm_etl.mains import pulses
from nilm_etl.mains.pulses import NONE, WAIT
from nilm_etl.mains.settling import after_window
from nilm_etl.mains.threshold import threshold_w
from nilm_etl.mains.windows import (
    BRIEF,
    DEPARTURE_SHARE,
    REMEMBERED_WINDOWS,
    WINDOW,
    breaks_trend,
    even_mean,
    first_departure,
    mean_of_all,
    scatter,
    steepest_shift,
)

# The columns of a step. Each is a cycle's index, except SETTLED.
BEFORE_START, BEFORE_STOP, ONSET, AFTER_START, AFTER_STOP, SETTLED = range(6)

_SEEN_SHARE = 0.8  # of a step: what its edge shows at least, from one window to the next
_ONSET_SHARE = 0.4  # of that edge. It finds the onset while the step's size is still unknown
_CALM_SHARE = 0.025  # of the smaller step beside it: how far a state between two close switchings may move
_PULSE_STEPS = 4.0  # least steps; lower pulses are noise
_VOLTAGE_SHARE = 0.01  # of the base, which the voltage may move while a pulse train runs


@scanning_helper
def _least_credible(power: np.ndarray, volts: np.ndarray, step: np.ndarray, least_step: float) -> float:
    """What a step must exceed: ripple explains some change, and so does a change in the voltage."""
    first, last = (step[BEFORE_START], step[BEFORE_STOP]), (step[AFTER_START], step[AFTER_STOP])
    ripple = max(scatter(power, *first), scatter(power, *last))
    standard_error = ripple * np.sqrt(2 / (first[1] - first[0]) + 2 / (last[1] - last[0]))
    voltages = even_mean(volts, *first).real, even_mean(volts, *last).real
    base = min(abs(even_mean(power, *first)), abs(even_mean(power, *last)))
    return max(least_step + ((max(voltages) / min(voltages)) ** 2 - 1) * base, 3 * standard_error)


@scanning_helper
def _is_switching(power: np.ndarray, step: np.ndarray, steepest: float, least: float) -> bool:
    level = even_mean(power, step[BEFORE_START], step[BEFORE_STOP])
    size = abs(even_mean(power, step[AFTER_START], step[AFTER_STOP]) - level)
    if step[AFTER_STOP] - step[AFTER_START] < WINDOW:
        # The recording ends within the transient, which is then all the evidence that there is.
        size = max(size, abs(even_mean(power, step[ONSET], step[AFTER_STOP]) - level))
    is_ramp = not step[SETTLED] and steepest < size / 2
    return size >= least and not is_ramp


@scanning_helper
def _end_before(step: np.ndarray, stop: int) -> None:
    step[BEFORE_START], step[BEFORE_STOP] = stop - min(WINDOW, stop // 2 * 2), stop


@scanning_helper
def _settle(
    power: np.ndarray, level: complex, least_step: float, drift: float, final: bool, step: np.ndarray
) -> bool:
    """Fill in the state after the step. False if that needs more cycles."""
    onset = step[ONSET]
    start, stop, settled = after_window(power, onset, level, least_step, drift, final)
    if start == WAIT:
        return False
    step[ONSET] = first_departure(
        power, level, onset, start, DEPARTURE_SHARE * abs(even_mean(power, start, stop) - level)
    )
    step[AFTER_START], step[AFTER_STOP], step[SETTLED] = start, stop, settled
    return True


@scanning_helper
def _brief_state(
    power: np.ndarray, first: int, step: np.ndarray, level: complex, least: float
) -> tuple[int, int]:
    """Calm cycles within a step's transient that end in a sharp edge: a state between two switchings."""
    last = even_mean(power, step[AFTER_START], step[AFTER_STOP])
    for stop in range(first + BRIEF, min(step[AFTER_START], power.size - 3)):
        state = even_mean(power, stop - BRIEF, stop)
        edge = abs(even_mean(power, stop + 1, stop + 3) - state)
        size = min(abs(state - level), edge, abs(last - state))
        calm = _CALM_SHARE * size
        has_left = abs(power[stop] - power[stop - 2]) > 2 * calm
        if size < least or not has_left or abs(power[stop + 1] - power[stop - 1]) < edge / 4:
            continue
        start = stop
        while start - 2 >= max(first, stop - WINDOW):
            if abs(even_mean(power, start - 2, start) - state) > calm:
                break
            start -= 2
        if stop - start >= (BRIEF if abs(last - level) >= least else WINDOW):  # a brief pulse is no event
            return start, stop
    return NONE, NONE


@scanning_helper
def _divide(power: np.ndarray, cursor: int, least: float, steps: np.ndarray) -> int:
    """Make the first of `steps` into one for each switching that can be told apart, and count them."""
    count, first, level = 0, cursor + 1, even_mean(power, cursor - WINDOW, cursor)
    while True:
        step = steps[count]
        start, stop = _brief_state(power, first, step, level, least)
        if start == NONE:
            return count + 1
        rest, state = steps[count + 1], even_mean(power, start, stop)
        rest[BEFORE_START], rest[BEFORE_STOP], rest[ONSET] = start, stop, stop
        for column in (AFTER_START, AFTER_STOP, SETTLED):
            rest[column] = step[column]
        step[AFTER_START], step[AFTER_STOP], step[SETTLED] = start, stop, False
        if count == 0:  # a small switching may have come before the onset of a large one
            step[ONSET] = first_departure(power, level, cursor, start, DEPARTURE_SHARE * abs(state - level))
            _end_before(step, min(step[BEFORE_STOP], max(step[ONSET] - 1, cursor)))
        count, first, level = count + 1, stop + 1, state


@scanning_helper
def _step_in_train(
    power: np.ndarray, period: int, least_step: float, jitter: float, final: bool, step: np.ndarray
) -> int:
    """Fill in the state after a step beside a pulse train. Returns 1 if it is a switching, 0 or WAIT."""
    span = pulses.span_of(period)
    start, apart = pulses.steady_from(power, step[ONSET], span, least_step / 4, final)
    if start <= NONE:
        return start
    step[AFTER_START], step[AFTER_STOP], step[SETTLED] = start, start + 2 * span, apart <= least_step
    before = mean_of_all(power, step[BEFORE_START], step[BEFORE_STOP])
    size = abs(mean_of_all(power, start, start + 2 * span) - before)
    return int(size >= least_step + 2 * (jitter + apart) + _VOLTAGE_SHARE * abs(before))


@scanning_helper
def _follow_train(
    power: np.ndarray, cursor: int, period: int, least_step: float, final: bool, step: np.ndarray
) -> tuple[int, int]:
    """Go on to the train's next edge or the next step. Returns the count of steps or WAIT, and the cursor."""
    for cycle in range(cursor, cursor + period + 2):
        if cycle + 2 > power.size:
            return (0, cycle) if final else (WAIT, cursor)
        if pulses.breaks_train(power, cycle, period, least_step):
            stop, jitter = pulses.calmest_stop(power, cycle, pulses.span_of(period))
            step[BEFORE_START], step[BEFORE_STOP], step[ONSET] = stop - pulses.span_of(period), stop, cycle
            found = _step_in_train(power, period, least_step, jitter, final, step)
            if found:
                return found, step[AFTER_STOP]
        if pulses.follows_edge(power, cycle + 1, _PULSE_STEPS * least_step):
            break
    return 0, cycle + 1


@scanning_helper
def _begin_train(power: np.ndarray, least_step: float, final: bool, step: np.ndarray) -> int:
    """Whether the step's onset is a train's first pulse: 1, 0 or WAIT."""
    level_w, least = even_mean(power, step[BEFORE_START], step[BEFORE_STOP]).real, _PULSE_STEPS * least_step
    period = pulses.period_after(power, step[ONSET], level_w, least, final)
    found = _step_in_train(power, period, least_step, 0.0, final, step) if period > NONE else period
    return found if found < 1 else int(pulses.period_before(power, step[AFTER_STOP], least) > NONE)


@scanning_helper
def _next_steps(
    power: np.ndarray,
    volts: np.ndarray,
    switching: np.ndarray,
    cursor: int,
    least_step: float,
    final: bool,
    steps: np.ndarray,
    room: np.ndarray,
) -> tuple[int, int]:
    """Fill in the steps that begin soon after `cursor`. Returns their count or WAIT, and the next cursor."""
    steepest = steepest_shift(power, cursor, cursor + WINDOW, WINDOW)
    if steepest < _SEEN_SHARE * least_step:  # the threshold is never lower, and is dear to work out
        return 0, cursor + 1
    least, drift = threshold_w(power, switching, cursor, least_step, room)
    if steepest < _SEEN_SHARE * least:
        return 0, cursor + 1
    step, level = steps[0], even_mean(power, cursor - WINDOW, cursor)
    last = min(cursor + 2 * WINDOW, power.size - 3)
    step[ONSET] = first_departure(power, level, cursor, last, _ONSET_SHARE * steepest)
    _end_before(step, max(step[ONSET] - 1, cursor))
    found = _begin_train(power, least_step, final, step)
    if found:
        return found, step[AFTER_STOP]
    if not _settle(power, level, least_step, drift, final, step):
        return WAIT, cursor
    least, following = max(least, _least_credible(power, volts, step, least_step)), step[AFTER_START] + WINDOW
    count = _divide(power, cursor, least, steps)
    if count == 1 and not _is_switching(
        power, step, steepest_shift(power, cursor, step[AFTER_START], WINDOW), least
    ):
        count = 0
    return count, following


def find_steps(
    power: np.ndarray, volts: np.ndarray, switching: np.ndarray, cursor: int, least_step: float, final: bool
) -> tuple[np.ndarray, int]:
    """The steps from `cursor` on, and the cursor to go on from once there are more cycles.

    Cycles of a transient or a pulse train are marked in `switching`. `final` says that no more will come.
    """
    steps, room = (
        np.zeros(((power.size - cursor) // BRIEF + WINDOW, 6), np.int64),
        np.empty(REMEMBERED_WINDOWS),
    )
    count, cursor = _find_steps(power, volts, switching, int(cursor), float(least_step), final, steps, room)
    return steps[:count], cursor


@scanning_kernel
def _find_steps(
    power: np.ndarray,
    volts: np.ndarray,
    switching: np.ndarray,
    cursor: int,
    least_step: float,
    final: bool,
    steps: np.ndarray,
    room: np.ndarray,
) -> tuple[int, int]:
    count, least_pulse = 0, _PULSE_STEPS * least_step
    while cursor + (4 if final else 2 * WINDOW + 2) <= power.size:
        moves = breaks_trend(power, cursor, least_step / 2)
        may_pulse = moves or pulses.follows_edge(power, cursor, least_pulse)
        period = pulses.period_before(power, cursor, least_pulse) if may_pulse else NONE
        if period:
            found, following = _follow_train(power, cursor, period, least_step, final, steps[count])
        elif moves:
            found, following = _next_steps(
                power, volts, switching, cursor, least_step, final, steps[count:], room
            )
        else:
            found, following = 0, cursor + 1
        if found == WAIT:
            break
        if period:
            _mark(switching, cursor, following)
        elif found:
            _mark(switching, steps[count, BEFORE_STOP], steps[count + found - 1, AFTER_START])
        count, cursor = count + found, following
    return count, cursor


@scanning_helper
def _mark(switching: np.ndarray, start: int, stop: int) -> None:
    for cycle in range(start, min(stop, switching.size)):
        switching[cycle] = True
