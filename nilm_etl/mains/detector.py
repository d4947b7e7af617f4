"""Find steps in the per-cycle series of complex power: active, plus j times non-active.

Windows hold an even number of cycles, since burst-fired heaters conduct on every other one. Every rule
looks a bounded number of cycles back and ahead, so the steps do not depend on how the series arrives.
"""

import numpy as np

from nilm_etl.core.jit import scanning_helper, scanning_kernel
from nilm_etl.mains import pulses
from nilm_etl.mains.pulses import NONE, WAIT

WINDOW = 12  # cycles: long enough to average ripple, and short enough for switchings a second apart
_BRIEF = 4  # a window that shows whether an edge is sharp
LONGEST_TRANSIENT = 250  # cycles; anything slower is a ramp
_REMEMBERED_WINDOWS = 40  # about ten seconds, from which the base's noise is judged
HISTORY = (_REMEMBERED_WINDOWS + 3) * WINDOW

# The columns of a step. Each is a cycle's index, except SETTLED.
BEFORE_START, BEFORE_STOP, ONSET, AFTER_START, AFTER_STOP, SETTLED = range(6)

_SETTLED_SHARE = 0.02  # of the step, from one window to the next
_SEEN_SHARE = 0.8  # of a step: what its edge shows at least, from one window to the next
_ABOVE_NOISE = 8.0  # a wandering base moves this many times its median only rarely
_CALM_SHARE = 0.025  # of the smaller step beside it: how far a state between two close switchings may move
_PULSE_STEPS = 4.0  # least steps; lower pulses are noise
_VOLTAGE_SHARE = 0.01  # of the base, which the voltage may move while a pulse train runs


@scanning_helper
def _mean(series: np.ndarray, start: int, stop: int) -> complex:
    """Of an even number of these cycles, as far as there are any."""
    start = max(start, 0)
    return _mean_of_all(series, start, start + (min(stop, series.size) - start) // 2 * 2)


@scanning_helper
def _mean_of_all(series: np.ndarray, start: int, stop: int) -> complex:
    total = 0j
    for cycle in range(start, stop):
        total += series[cycle]
    return total * (1 / (stop - start))


@scanning_helper
def _has_switching(switching: np.ndarray, start: int, stop: int) -> bool:
    found = False
    for cycle in range(start, stop):
        found |= switching[cycle]
    return found


@scanning_helper
def _scatter(power: np.ndarray, start: int, stop: int) -> float:
    """The standard deviation of pairs of cycles."""
    centre, squares, pairs = _mean(power, start, stop), 0.0, (stop - start) // 2
    for first in range(start, stop - 1, 2):
        squares += abs(_mean(power, first, first + 2) - centre) ** 2
    return np.sqrt(squares / pairs)


@scanning_helper
def _shift(power: np.ndarray, cycle: int, window: int) -> float:
    """How far the window from this cycle lies from the window before it."""
    if not 2 <= cycle <= power.size - 2:
        return 0.0
    shift = _mean(power, cycle, cycle + window) - _mean(power, cycle - window, cycle)
    return np.sqrt(shift.real * shift.real + shift.imag * shift.imag)  # `abs` is slow, and every cycle asks


@scanning_helper
def _breaks_trend(power: np.ndarray, cycle: int, least: float) -> bool:
    """A ramp or a dying inrush moves no faster than it did a window earlier."""
    shift = _shift(power, cycle, WINDOW)
    return shift > least and shift > 2 * _shift(power, cycle - WINDOW, WINDOW)


@scanning_helper
def _noise_w(
    power: np.ndarray, switching: np.ndarray, cycle: int, window: int, ramps: bool, ordered: np.ndarray
) -> float:
    """How far a recent window usually lies from the one before, switchings aside.

    Without `ramps`, it is how far it lies from the line through both its neighbours.
    `ordered` is room to sort in.
    """
    ordered[0], count = 0.0, 0
    for stop in range(cycle, max(cycle - _REMEMBERED_WINDOWS * window, 3 * window - 1), -window):
        start = stop - 3 * window
        if _has_switching(switching, start, stop):
            continue
        bend = 1.5 * abs(_mean(power, start + window, stop - window) - _mean(power, start, stop))
        move, place = _shift(power, stop - window, window) if ramps else bend, count
        while place and ordered[place - 1] > move:
            ordered[place] = ordered[place - 1]
            place -= 1
        ordered[place] = move
        count += 1
    # For Gaussian noise these are about equal. The second is lower for a ripple, which has no outliers.
    return min(ordered[max(count - 1, 0) // 2], 0.45 * ordered[count * 9 // 10])


@scanning_helper
def _trend(power: np.ndarray, switching: np.ndarray, cycle: int) -> float:
    """How far the power was already moving from one window to the next: just now, or over a second."""
    start, trend = cycle - 4 * WINDOW, _shift(power, cycle - WINDOW, WINDOW)
    if start < 0 or _has_switching(switching, start, cycle):
        return trend
    return max(trend, abs(_mean(power, cycle - WINDOW, cycle) - _mean(power, start, start + WINDOW)) / 3)


@scanning_helper
def _first_departure(power: np.ndarray, level: complex, start: int, stop: int, distance: float) -> int:
    """The first of a pair of cycles that lies this far from the level."""
    for cycle in range(start, stop):
        if abs(_mean(power, cycle, cycle + 2) - level) >= distance:
            return cycle
    return start


@scanning_helper
def _is_settled(power: np.ndarray, start: int, half: int, level: complex, least: float) -> bool:
    """Two windows agree in their level, and in how much they ripple."""
    middle, stop = start + half, start + 2 * half
    early, late = _mean(power, start, middle), _mean(power, middle, stop)
    tolerance = max(least, _SETTLED_SHARE * abs(late - level))
    ripples = _scatter(power, start, middle), _scatter(power, middle, stop)
    return abs(late - early) <= tolerance and max(ripples) <= tolerance + 2 * min(ripples)


@scanning_helper
def _rides_on_ramp(power: np.ndarray, onset: int, start: int, tolerance: float) -> bool:
    """The power goes on moving after an edge, but in a straight line and far more gently."""
    middle = _mean(power, start, start + WINDOW)
    bend = 3 * abs(middle - _mean(power, start - WINDOW, start + 2 * WINDOW))
    edge = min(_shift(power, onset + 1, WINDOW), abs(middle - _mean(power, onset - WINDOW, onset)))
    return bend <= tolerance and _shift(power, start + WINDOW, WINDOW) < edge / 4


@scanning_helper
def _can_be_cut(power: np.ndarray, onset: int, start: int, level: complex, tolerance: float) -> bool:
    """Whether the window from `start` is late and calm enough to stand for an unsettled state."""
    size = abs(_mean(power, start, start + WINDOW) - level)
    if _shift(power, start + WINDOW, _BRIEF) < _shift(power, start + WINDOW, WINDOW) / 4:
        return False  # the next switching is still some cycles away
    is_late = start >= _first_departure(power, level, onset, start, 0.3 * size) + 2 * WINDOW
    return is_late and _scatter(power, start, start + WINDOW) <= 2 * tolerance + 0.2 * size


@scanning_helper
def _after_window(
    power: np.ndarray, onset: int, level: complex, least_step: float, drift: float, final: bool
) -> tuple[int, int, bool]:
    """The cycles that show the new state, and whether it had settled by then."""
    tolerance = max(least_step / 4, drift)
    for start in range(onset + 2, onset + LONGEST_TRANSIENT):
        if start + 2 * WINDOW > power.size:
            if not final:
                return WAIT, WAIT, False
            count = min(max((power.size - onset - 2) // 4 * 2, 2), WINDOW)
            start = power.size - count
            return (
                start,
                power.size,
                count == WINDOW and _is_settled(power, start, count // 2, level, tolerance),
            )
        if _is_settled(power, start, WINDOW, level, tolerance):
            if start < onset + WINDOW // 2:
                return start, start + 2 * WINDOW, True
            if start + 3 * WINDOW > power.size and not final:
                return WAIT, WAIT, False
            # The tail of an inrush can hide in the tolerance, so a window later is better if it is calm too.
            later = start + 3 * WINDOW <= power.size and _is_settled(
                power, start + WINDOW, WINDOW, level, tolerance
            )
            return start + WINDOW * later, start + WINDOW * (2 + later), True
        if start >= onset + 2 + WINDOW and _rides_on_ramp(power, onset, start, tolerance):
            return start, start + 2 * WINDOW, True
        next_is_coming = _breaks_trend(power, start + WINDOW, least_step + 2 * tolerance)
        if next_is_coming and _can_be_cut(power, onset, start, level, tolerance):
            return start, start + WINDOW, False
    return start, start + 2 * WINDOW, False


@scanning_helper
def _least_credible(power: np.ndarray, volts: np.ndarray, step: np.ndarray, least_step: float) -> float:
    """What a step must exceed: ripple explains some change, and so does a change in the voltage."""
    first, last = (step[BEFORE_START], step[BEFORE_STOP]), (step[AFTER_START], step[AFTER_STOP])
    ripple = max(_scatter(power, *first), _scatter(power, *last))
    standard_error = ripple * np.sqrt(2 / (first[1] - first[0]) + 2 / (last[1] - last[0]))
    voltages = _mean(volts, *first).real, _mean(volts, *last).real
    base = min(abs(_mean(power, *first)), abs(_mean(power, *last)))
    return max(least_step + ((max(voltages) / min(voltages)) ** 2 - 1) * base, 3 * standard_error)


@scanning_helper
def _is_switching(power: np.ndarray, step: np.ndarray, steepest: float, least: float) -> bool:
    level = _mean(power, step[BEFORE_START], step[BEFORE_STOP])
    size = abs(_mean(power, step[AFTER_START], step[AFTER_STOP]) - level)
    if step[AFTER_STOP] - step[AFTER_START] < WINDOW:
        # The recording ends within the transient, which is then all the evidence that there is.
        size = max(size, abs(_mean(power, step[ONSET], step[AFTER_STOP]) - level))
    is_ramp = not step[SETTLED] and steepest < size / 2
    return size >= least and not is_ramp


@scanning_helper
def _steepest(power: np.ndarray, first: int, last: int, window: int) -> float:
    steepest = 0.0
    for cycle in range(first, last + 1):
        steepest = max(steepest, _shift(power, cycle, window))
    return steepest


@scanning_helper
def _threshold_w(
    power: np.ndarray, switching: np.ndarray, cursor: int, least_step: float, room: np.ndarray
) -> tuple[float, float]:
    """How large a step soon after `cursor` must be, and how far the base drifts from window to window.

    A base that wanders cannot fake a sharp edge, so a step that has one need not stand out as far.
    """
    bends, trend = _noise_w(power, switching, cursor, WINDOW, False, room), _trend(power, switching, cursor)
    edge = _steepest(power, cursor, cursor + WINDOW, _BRIEF)
    blur = 1.5 * _ABOVE_NOISE * _noise_w(power, switching, cursor, _BRIEF, False, room)
    if edge >= max(least_step, blur, 0.65 * _steepest(power, cursor, cursor + WINDOW, WINDOW)):
        least = (_ABOVE_NOISE * bends + 2 * trend) / 3
    else:
        least = max(least_step, _ABOVE_NOISE * _noise_w(power, switching, cursor, WINDOW, True, room)) + trend
    return max(least, least_step), 3 * bends + trend


@scanning_helper
def _end_before(step: np.ndarray, stop: int) -> None:
    step[BEFORE_START], step[BEFORE_STOP] = stop - min(WINDOW, stop // 2 * 2), stop


@scanning_helper
def _settle(
    power: np.ndarray, level: complex, least_step: float, drift: float, final: bool, step: np.ndarray
) -> bool:
    """Fill in the state after the step. False if that needs more cycles."""
    onset = step[ONSET]
    start, stop, settled = _after_window(power, onset, level, least_step, drift, final)
    if start == WAIT:
        return False
    step[ONSET] = _first_departure(power, level, onset, start, 0.3 * abs(_mean(power, start, stop) - level))
    step[AFTER_START], step[AFTER_STOP], step[SETTLED] = start, stop, settled
    return True


@scanning_helper
def _brief_state(
    power: np.ndarray, first: int, step: np.ndarray, level: complex, least: float
) -> tuple[int, int]:
    """Calm cycles within a step's transient that end in a sharp edge: a state between two switchings."""
    last = _mean(power, step[AFTER_START], step[AFTER_STOP])
    for stop in range(first + _BRIEF, min(step[AFTER_START], power.size - 3)):
        state = _mean(power, stop - _BRIEF, stop)
        edge = abs(_mean(power, stop + 1, stop + 3) - state)
        size = min(abs(state - level), edge, abs(last - state))
        calm = _CALM_SHARE * size
        has_left = abs(power[stop] - power[stop - 2]) > 2 * calm
        if size < least or not has_left or abs(power[stop + 1] - power[stop - 1]) < edge / 4:
            continue
        start = stop
        while start - 2 >= max(first, stop - WINDOW):
            if abs(_mean(power, start - 2, start) - state) > calm:
                break
            start -= 2
        if stop - start >= (_BRIEF if abs(last - level) >= least else WINDOW):  # a brief pulse is no event
            return start, stop
    return NONE, NONE


@scanning_helper
def _divide(power: np.ndarray, cursor: int, least: float, steps: np.ndarray) -> int:
    """Make the first of `steps` into one for each switching that can be told apart, and count them."""
    count, first, level = 0, cursor + 1, _mean(power, cursor - WINDOW, cursor)
    while True:
        step = steps[count]
        start, stop = _brief_state(power, first, step, level, least)
        if start == NONE:
            return count + 1
        rest, state = steps[count + 1], _mean(power, start, stop)
        rest[BEFORE_START], rest[BEFORE_STOP], rest[ONSET] = start, stop, stop
        for column in (AFTER_START, AFTER_STOP, SETTLED):
            rest[column] = step[column]
        step[AFTER_START], step[AFTER_STOP], step[SETTLED] = start, stop, False
        if count == 0:  # a small switching may have come before the onset of a large one
            step[ONSET] = _first_departure(power, level, cursor, start, 0.3 * abs(state - level))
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
    before = _mean_of_all(power, step[BEFORE_START], step[BEFORE_STOP])
    size = abs(_mean_of_all(power, start, start + 2 * span) - before)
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
    level_w, least = _mean(power, step[BEFORE_START], step[BEFORE_STOP]).real, _PULSE_STEPS * least_step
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
    steepest = _steepest(power, cursor, cursor + WINDOW, WINDOW)
    if steepest < _SEEN_SHARE * least_step:  # the threshold is never lower, and is dear to work out
        return 0, cursor + 1
    least, drift = _threshold_w(power, switching, cursor, least_step, room)
    if steepest < _SEEN_SHARE * least:
        return 0, cursor + 1
    step, level = steps[0], _mean(power, cursor - WINDOW, cursor)
    last = min(cursor + 2 * WINDOW, power.size - 3)
    step[ONSET] = _first_departure(power, level, cursor, last, 0.4 * steepest)
    _end_before(step, max(step[ONSET] - 1, cursor))
    found = _begin_train(power, least_step, final, step)
    if found:
        return found, step[AFTER_STOP]
    if not _settle(power, level, least_step, drift, final, step):
        return WAIT, cursor
    least, following = max(least, _least_credible(power, volts, step, least_step)), step[AFTER_START] + WINDOW
    count = _divide(power, cursor, least, steps)
    if count == 1 and not _is_switching(
        power, step, _steepest(power, cursor, step[AFTER_START], WINDOW), least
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
        np.zeros(((power.size - cursor) // _BRIEF + WINDOW, 6), np.int64),
        np.empty(_REMEMBERED_WINDOWS),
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
        moves = _breaks_trend(power, cursor, least_step / 2)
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
