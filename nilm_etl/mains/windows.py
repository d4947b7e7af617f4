"""Windows of a per-cycle series of complex power: active, plus j times non-active.

Windows hold an even number of cycles, since burst-fired heaters conduct on every other one.
"""

import numpy as np

from nilm_etl.core.jit import scanning_helper

WINDOW = 12  # cycles: long enough to average ripple, and short enough for switchings a second apart
BRIEF = 4  # a window that shows whether an edge is sharp
LONGEST_TRANSIENT = 250  # cycles; anything slower is a ramp
REMEMBERED_WINDOWS = 40  # about ten seconds, from which the base's noise is judged
HISTORY = (REMEMBERED_WINDOWS + 3) * WINDOW
DEPARTURE_SHARE = 0.3  # of a step. A pair of cycles shows half of it when the second has switched


@scanning_helper
def even_mean(series: np.ndarray, start: int, stop: int) -> complex:
    """Of an even number of these cycles, as far as there are any."""
    start = max(start, 0)
    return mean_of_all(series, start, start + (min(stop, series.size) - start) // 2 * 2)


@scanning_helper
def mean_of_all(series: np.ndarray, start: int, stop: int) -> complex:
    total = 0j
    for cycle in range(start, stop):
        total += series[cycle]
    return total * (1 / (stop - start))


@scanning_helper
def scatter(power: np.ndarray, start: int, stop: int) -> float:
    """The standard deviation of pairs of cycles."""
    centre, squares, pairs = even_mean(power, start, stop), 0.0, (stop - start) // 2
    for first in range(start, stop - 1, 2):
        squares += abs(even_mean(power, first, first + 2) - centre) ** 2
    return np.sqrt(squares / pairs)


@scanning_helper
def shift(power: np.ndarray, cycle: int, window: int) -> float:
    """How far the window from this cycle lies from the window before it."""
    if not 2 <= cycle <= power.size - 2:
        return 0.0
    move = even_mean(power, cycle, cycle + window) - even_mean(power, cycle - window, cycle)
    return np.sqrt(move.real * move.real + move.imag * move.imag)  # `abs` is slow, and every cycle asks


@scanning_helper
def steepest_shift(power: np.ndarray, first: int, last: int, window: int) -> float:
    steepest = 0.0
    for cycle in range(first, last + 1):
        steepest = max(steepest, shift(power, cycle, window))
    return steepest


@scanning_helper
def breaks_trend(power: np.ndarray, cycle: int, least: float) -> bool:
    """A ramp or a dying inrush moves no faster than it did a window earlier."""
    move = shift(power, cycle, WINDOW)
    return move > least and move > 2 * shift(power, cycle - WINDOW, WINDOW)


@scanning_helper
def first_departure(power: np.ndarray, level: complex, start: int, stop: int, distance: float) -> int:
    """The first of a pair of cycles that lies this far from the level."""
    for cycle in range(start, stop):
        if abs(even_mean(power, cycle, cycle + 2) - level) >= distance:
            return cycle
    return start
