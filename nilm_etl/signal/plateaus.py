"""Runs of equal samples, which show a clipped sensor or a logger that held its last value."""

import numpy as np

from nilm_etl.core.jit import kernel
from nilm_etl.signal.columns import Flag

_CLIPPED = int(Flag.CLIPPED)
_DROPOUT = int(Flag.DROPOUT)


@kernel
def _resolution(signal: np.ndarray) -> float:
    smallest = np.inf
    for index in range(signal.size - 1):
        step = abs(signal[index + 1] - signal[index])
        if 0 < step < smallest:
            smallest = step
    return smallest


@kernel
def _has_sharp_shoulders(signal: np.ndarray, start: int, stop: int, mean: float) -> bool:
    """A round peak flattened by coarse steps falls little within half its width; a cut one falls far."""
    reach = (stop - start) // 2
    outward = 1.0 if signal[start] > mean else -1.0
    before = outward * (signal[start] - signal[(start - 1 - reach) % signal.size])
    after = outward * (signal[start] - signal[(stop + reach) % signal.size])
    return min(before, after) > max(8 * _resolution(signal), 0.08 * abs(signal[start] - mean))


@kernel
def plateau_flags(signal: np.ndarray, mean: float, lowest: float, highest: float, is_current: bool) -> int:
    """Flags for runs of equal samples: at the peak they are clipping, and lower in a voltage a dropout."""
    peak = max(highest - mean, mean - lowest)
    # Mains voltage is flat-topped by nature, so only a long plateau counts as clipping there.
    shortest_clip = shortest_plateau(signal.size) if is_current else max(6, signal.size // 10)
    flags = start = 0
    for stop in range(1, signal.size + 1):
        if stop < signal.size and signal[stop] == signal[start]:
            continue
        if stop - start >= shortest_plateau(signal.size):
            height = abs(signal[start] - mean)
            at_peak = height >= 0.8 * peak and (signal[start] == lowest or signal[start] == highest)
            if height < 0.7 * peak and not is_current:
                flags |= _DROPOUT
            elif (
                at_peak and stop - start >= shortest_clip and _has_sharp_shoulders(signal, start, stop, mean)
            ):
                flags |= _CLIPPED
        start = stop
    return flags


@kernel
def shortest_plateau(samples: int) -> int:
    return max(4, samples // 32)
