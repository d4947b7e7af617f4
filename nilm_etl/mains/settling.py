"""Where the state after a switching can be read: once it has settled, or just before the next one."""

import numpy as np

from nilm_etl.core.jit import scanning_helper
from nilm_etl.mains.pulses import WAIT
from nilm_etl.mains.windows import (
    BRIEF,
    DEPARTURE_SHARE,
    LONGEST_TRANSIENT,
    WINDOW,
    breaks_trend,
    even_mean,
    first_departure,
    scatter,
    shift,
)

_SETTLED_SHARE = 0.02  # of the step, from one window to the next
_UNSETTLED_RIPPLE_SHARE = 0.2  # of the step. A window with more is still in the inrush


@scanning_helper
def after_window(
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
        next_is_coming = breaks_trend(power, start + WINDOW, least_step + 2 * tolerance)
        if next_is_coming and _can_be_cut(power, onset, start, level, tolerance):
            return start, start + WINDOW, False
    return start, start + 2 * WINDOW, False


@scanning_helper
def _is_settled(power: np.ndarray, start: int, half: int, level: complex, least: float) -> bool:
    """Two windows agree in their level, and in how much they ripple."""
    middle, stop = start + half, start + 2 * half
    early, late = even_mean(power, start, middle), even_mean(power, middle, stop)
    tolerance = max(least, _SETTLED_SHARE * abs(late - level))
    ripples = scatter(power, start, middle), scatter(power, middle, stop)
    return abs(late - early) <= tolerance and max(ripples) <= tolerance + 2 * min(ripples)


@scanning_helper
def _rides_on_ramp(power: np.ndarray, onset: int, start: int, tolerance: float) -> bool:
    """The power goes on moving after an edge, but in a straight line and far more gently."""
    middle = even_mean(power, start, start + WINDOW)
    bend = 3 * abs(middle - even_mean(power, start - WINDOW, start + 2 * WINDOW))
    edge = min(shift(power, onset + 1, WINDOW), abs(middle - even_mean(power, onset - WINDOW, onset)))
    return bend <= tolerance and shift(power, start + WINDOW, WINDOW) < edge / 4


@scanning_helper
def _can_be_cut(power: np.ndarray, onset: int, start: int, level: complex, tolerance: float) -> bool:
    """Whether the window from `start` is late and calm enough to stand for an unsettled state."""
    size = abs(even_mean(power, start, start + WINDOW) - level)
    if shift(power, start + WINDOW, BRIEF) < shift(power, start + WINDOW, WINDOW) / 4:
        return False  # the next switching is still some cycles away
    is_late = start >= first_departure(power, level, onset, start, DEPARTURE_SHARE * size) + 2 * WINDOW
    return is_late and scatter(power, start, start + WINDOW) <= 2 * tolerance + _UNSETTLED_RIPPLE_SHARE * size
