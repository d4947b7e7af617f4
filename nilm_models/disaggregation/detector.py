"""Find steps in the per-cycle series of complex power: active, plus j times non-active.

Windows hold an even number of cycles, since burst-fired heaters conduct on every other one. Every rule
looks a bounded number of cycles back and ahead, so the steps do not depend on how the series arrives.
"""

import numpy as np

from nilm_etl.jit import exact_kernel

WINDOW = 12
LONGEST_TRANSIENT = 250
_REMEMBERED_WINDOWS = 40
HISTORY = (_REMEMBERED_WINDOWS + 2) * WINDOW

# The columns of a step. Each is a cycle's index, except SETTLED.
BEFORE_START, BEFORE_STOP, ONSET, AFTER_START, AFTER_STOP, SETTLED = range(6)

_SETTLED_SHARE = 0.02  # of the step, from one window to the next
_ABOVE_RESTLESSNESS = 7.0
_WAIT = -1


@exact_kernel
def _mean(series: np.ndarray, start: int, stop: int) -> complex:
    start = max(start, 0)
    stop = start + (min(stop, series.size) - start) // 2 * 2
    total = 0j
    for cycle in range(start, stop):
        total += series[cycle]
    return total * (1 / (stop - start))


@exact_kernel
def _scatter(power: np.ndarray, start: int, stop: int) -> float:
    """The standard deviation of pairs of cycles."""
    centre, squares, pairs = _mean(power, start, stop), 0.0, (stop - start) // 2
    for first in range(start, stop - 1, 2):
        squares += abs(_mean(power, first, first + 2) - centre) ** 2
    return np.sqrt(squares / pairs)


@exact_kernel
def _shift(power: np.ndarray, cycle: int) -> float:
    """How far the window from this cycle lies from the window before it."""
    if not 2 <= cycle <= power.size - 2:
        return 0.0
    return abs(_mean(power, cycle, cycle + WINDOW) - _mean(power, cycle - WINDOW, cycle))


@exact_kernel
def _breaks_trend(power: np.ndarray, cycle: int, least: float) -> bool:
    """A ramp or a dying inrush moves no faster than it did a window earlier."""
    shift = _shift(power, cycle)
    return shift > least and shift > 2 * _shift(power, cycle - WINDOW)


@exact_kernel
def _restlessness(power: np.ndarray, switching: np.ndarray, cycle: int) -> float:
    """The median shift of the last ten seconds or so, leaving out switchings."""
    ordered, count = np.zeros(_REMEMBERED_WINDOWS), 0
    for past in range(cycle - WINDOW, max(cycle - HISTORY + WINDOW, WINDOW - 1), -WINDOW):
        if switching[past - WINDOW : past + WINDOW].any():
            continue
        shift, place = _shift(power, past), count
        while place and ordered[place - 1] > shift:
            ordered[place] = ordered[place - 1]
            place -= 1
        ordered[place] = shift
        count += 1
    return ordered[max(count - 1, 0) // 2]


@exact_kernel
def _first_departure(power: np.ndarray, level: complex, start: int, stop: int, distance: float) -> int:
    """The first of a pair of cycles that lies this far from the level."""
    for cycle in range(start, stop):
        if abs(_mean(power, cycle, cycle + 2) - level) >= distance:
            return cycle
    return start


@exact_kernel
def _is_settled(power: np.ndarray, start: int, half: int, level: complex, least: float) -> bool:
    """Two windows agree in their level, and in how much they ripple."""
    middle, stop = start + half, start + 2 * half
    early, late = _mean(power, start, middle), _mean(power, middle, stop)
    tolerance = max(least, _SETTLED_SHARE * abs(late - level))
    ripples = _scatter(power, start, middle), _scatter(power, middle, stop)
    return abs(late - early) <= tolerance and max(ripples) <= tolerance + 2 * min(ripples)


@exact_kernel
def _after_window(
    power: np.ndarray, onset: int, level: complex, least_step: float, restlessness: float, final: bool
) -> tuple[int, int, bool]:
    """The cycles that show the new state, and whether it had settled by then."""
    tolerance = max(least_step / 4, 2 * restlessness)
    for start in range(onset + 2, onset + LONGEST_TRANSIENT):
        if start + 2 * WINDOW > power.size:
            if not final:
                return _WAIT, _WAIT, False
            count = min(max((power.size - onset - 2) // 4 * 2, 2), WINDOW)
            start = power.size - count
            return (
                start,
                power.size,
                count == WINDOW and _is_settled(power, start, count // 2, level, tolerance),
            )
        if _is_settled(power, start, WINDOW, level, tolerance):
            return start, start + 2 * WINDOW, True
        if start >= onset + 2 * WINDOW and _breaks_trend(power, start + WINDOW, least_step + 2 * tolerance):
            return start, start + WINDOW, False  # the next switching is coming
    return start, start + 2 * WINDOW, False


@exact_kernel
def _least_credible(power: np.ndarray, volts: np.ndarray, step: np.ndarray, least_step: float) -> float:
    """What a step must exceed: ripple explains some change, and so does a change in the voltage."""
    first, last = (step[BEFORE_START], step[BEFORE_STOP]), (step[AFTER_START], step[AFTER_STOP])
    ripple = max(_scatter(power, *first), _scatter(power, *last))
    standard_error = ripple * np.sqrt(2 / (first[1] - first[0]) + 2 / (last[1] - last[0]))
    voltage_change = abs(_mean(volts, *last).real / _mean(volts, *first).real - 1)
    base = min(abs(_mean(power, *first)), abs(_mean(power, *last)))
    return max(least_step + ((1 + voltage_change) ** 2 - 1) * base, 3 * standard_error)


@exact_kernel
def _is_switching(power: np.ndarray, step: np.ndarray, steepest: float, least: float) -> bool:
    level = _mean(power, step[BEFORE_START], step[BEFORE_STOP])
    size = abs(_mean(power, step[AFTER_START], step[AFTER_STOP]) - level)
    if step[AFTER_STOP] - step[AFTER_START] < WINDOW:
        # The recording ends within the transient, which is then all the evidence that there is.
        size = max(size, abs(_mean(power, step[ONSET], step[AFTER_STOP]) - level))
    is_ramp = not step[SETTLED] and steepest < size / 2
    return size >= least and not is_ramp


@exact_kernel
def find_steps(
    power: np.ndarray, volts: np.ndarray, switching: np.ndarray, cursor: int, least_step: float, final: bool
) -> tuple[np.ndarray, int]:
    """The steps from `cursor` on, and the cursor to go on from once there are more cycles.

    Cycles in a step's transient are marked in `switching`. `final` says that no more cycles will come.
    """
    steps, count = np.zeros((power.size // WINDOW + 1, 6), np.int64), 0
    while cursor + (4 if final else 2 * WINDOW + 2) <= power.size:
        if not _breaks_trend(power, cursor, least_step / 2):
            cursor += 1
            continue
        restlessness, steepest = _restlessness(power, switching, cursor), 0.0
        for cycle in range(cursor, cursor + WINDOW + 1):
            steepest = max(steepest, _shift(power, cycle))
        if steepest < _ABOVE_RESTLESSNESS / 2 * restlessness:
            cursor += 1
            continue
        level = _mean(power, cursor - WINDOW, cursor)
        onset = _first_departure(
            power, level, cursor, min(cursor + 2 * WINDOW, power.size - 3), 0.4 * steepest
        )
        start, stop, settled = _after_window(power, onset, level, least_step, restlessness, final)
        if start == _WAIT:
            break
        step = steps[count]
        step[BEFORE_STOP] = max(onset - 1, cursor)
        step[BEFORE_START] = step[BEFORE_STOP] - min(WINDOW, step[BEFORE_STOP] // 2 * 2)
        step[ONSET] = _first_departure(
            power, level, onset, start, 0.3 * abs(_mean(power, start, stop) - level)
        )
        step[AFTER_START], step[AFTER_STOP], step[SETTLED] = start, stop, settled
        least = max(_least_credible(power, volts, step, least_step), _ABOVE_RESTLESSNESS * restlessness)
        if _is_switching(power, step, max(steepest, _shift(power, step[ONSET])), least):
            switching[onset:start] = True
            count += 1
        cursor = start + WINDOW
    return steps[:count], cursor
