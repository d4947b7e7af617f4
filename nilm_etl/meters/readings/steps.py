"""The time from one reading to the next: what is usual, and what is so long that it is a gap."""

from typing import Any

import numpy as np

from nilm_etl.parsing.dates import HOUR_S

HELD_STEPS = 4.5  # a logger's stamps wander, and it loses a reading now and then
_LONG_STEP = 0.99  # a quantile. A logger that writes only changes has many long silences, and no gaps


def usual_step(moments: np.ndarray) -> np.timedelta64:
    """The median time from one reading to the next, or an hour for a single reading."""
    return lower_median(np.diff(moments)) if len(moments) > 1 else np.timedelta64(1, "h")


def usual_step_s(seconds: np.ndarray, *, single_s: float = HOUR_S) -> float:
    """The same for times in seconds, to the millisecond. It is `single_s` for a single reading."""
    return max(round(float(lower_median(np.diff(seconds))), 3), 1e-3) if len(seconds) > 1 else single_s


def lower_median(steps: np.ndarray) -> Any:
    """The lower of the middle two, as a gap only ever lengthens a step."""
    if 2 * np.count_nonzero(steps == steps[0]) > len(steps):  # most are, and selecting among equals is slow
        return steps[0]
    middle = (len(steps) - 1) // 2
    return np.partition(steps, middle)[middle]


def longest_hold_s(steps_s: np.ndarray) -> float:
    """How long a reading of a logger with uneven times may last. A longer silence is a gap."""
    if not len(steps_s):
        return HOUR_S
    usual, long = np.quantile(steps_s, [0.5, _LONG_STEP], method="lower")
    return float(max(HELD_STEPS * usual, min(HELD_STEPS * long, HOUR_S + usual)))
