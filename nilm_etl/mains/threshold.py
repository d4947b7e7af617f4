"""How large a step must be to stand out from the noise and the drift of the base."""

import numpy as np

from nilm_etl.core.jit import scanning_helper
from nilm_etl.mains.windows import BRIEF, REMEMBERED_WINDOWS, WINDOW, even_mean, shift, steepest_shift

_ABOVE_NOISE = 8.0  # a wandering base moves this many times its median only rarely
_SHARP_SHARE = 0.65  # of the shift between whole windows. A ramp shows a third of it between brief ones


@scanning_helper
def threshold_w(
    power: np.ndarray, switching: np.ndarray, cursor: int, least_step: float, room: np.ndarray
) -> tuple[float, float]:
    """How large a step soon after `cursor` must be, and how far the base drifts from window to window.

    A base that wanders cannot fake a sharp edge, so a step that has one need not stand out as far.
    """
    bends, trend = _noise_w(power, switching, cursor, WINDOW, False, room), _trend(power, switching, cursor)
    edge = steepest_shift(power, cursor, cursor + WINDOW, BRIEF)
    blur = 1.5 * _ABOVE_NOISE * _noise_w(power, switching, cursor, BRIEF, False, room)
    if edge >= max(least_step, blur, _SHARP_SHARE * steepest_shift(power, cursor, cursor + WINDOW, WINDOW)):
        least = (_ABOVE_NOISE * bends + 2 * trend) / 3
    else:
        least = max(least_step, _ABOVE_NOISE * _noise_w(power, switching, cursor, WINDOW, True, room)) + trend
    return max(least, least_step), 3 * bends + trend


@scanning_helper
def _noise_w(
    power: np.ndarray, switching: np.ndarray, cycle: int, window: int, ramps: bool, ordered: np.ndarray
) -> float:
    """How far a recent window usually lies from the one before, switchings aside.

    Without `ramps`, it is how far it lies from the line through both its neighbours.
    `ordered` is room to sort in.
    """
    ordered[0], count = 0.0, 0
    for stop in range(cycle, max(cycle - REMEMBERED_WINDOWS * window, 3 * window - 1), -window):
        start = stop - 3 * window
        if _has_switching(switching, start, stop):
            continue
        bend = 1.5 * abs(even_mean(power, start + window, stop - window) - even_mean(power, start, stop))
        move, place = shift(power, stop - window, window) if ramps else bend, count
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
    start, trend = cycle - 4 * WINDOW, shift(power, cycle - WINDOW, WINDOW)
    if start < 0 or _has_switching(switching, start, cycle):
        return trend
    return max(
        trend, abs(even_mean(power, cycle - WINDOW, cycle) - even_mean(power, start, start + WINDOW)) / 3
    )


@scanning_helper
def _has_switching(switching: np.ndarray, start: int, stop: int) -> bool:
    found = False
    for cycle in range(start, stop):
        found |= switching[cycle]
    return found
