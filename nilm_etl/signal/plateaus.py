"""Runs of equal samples, which show a clipped sensor or a logger that held its last value."""

import numpy as np

from nilm_etl.core.jit import scanning_helper
from nilm_etl.signal.columns import Flag

_CLIPPED = int(Flag.CLIPPED)
_DROPOUT = int(Flag.DROPOUT)

# Shares of a cycle's peak. An offset leaves one rail below the peak; a sine is never flat far below it.
_LOWEST_RAIL, _HIGHEST_HELD = 0.8, 0.7
# Beside a cut peak the signal falls by more than rounding explains, and by this share of its height.
_SHOULDER_STEPS, _SHOULDER_SHARE = 8, 0.08
# The shortest plateau: in samples, and as the cycle's length over this. Noise seldom repeats so often.
_LEAST_SAMPLES, _PLATEAUS_A_CYCLE = 4, 32
# Mains voltage is flat-topped by nature, so only a long plateau counts as clipping there.
_LEAST_VOLTAGE_SAMPLES, _VOLTAGE_PLATEAUS_A_CYCLE = 6, 10


@scanning_helper
def _resolution(signal: np.ndarray) -> float:
    smallest = np.inf
    for index in range(signal.size - 1):
        step = abs(signal[index + 1] - signal[index])
        if 0 < step < smallest:
            smallest = step
    return smallest


@scanning_helper
def _has_sharp_shoulders(signal: np.ndarray, start: int, stop: int, mean: float) -> bool:
    """A round peak flattened by coarse steps falls little within half its width; a cut one falls far."""
    reach = (stop - start) // 2
    outward = 1.0 if signal[start] > mean else -1.0
    before = outward * (signal[start] - signal[(start - 1 - reach) % signal.size])
    after = outward * (signal[start] - signal[(stop + reach) % signal.size])
    return min(before, after) > max(
        _SHOULDER_STEPS * _resolution(signal), _SHOULDER_SHARE * abs(signal[start] - mean)
    )


@scanning_helper
def plateau_flags(signal: np.ndarray, mean: float, lowest: float, highest: float, is_current: bool) -> int:
    """Flags for runs of equal samples: at the peak they are clipping, and lower in a voltage a dropout."""
    peak = max(highest - mean, mean - lowest)
    voltage_clip = max(_LEAST_VOLTAGE_SAMPLES, signal.size // _VOLTAGE_PLATEAUS_A_CYCLE)
    shortest_clip = shortest_plateau(signal.size) if is_current else voltage_clip
    flags = start = 0
    for stop in range(1, signal.size + 1):
        if stop < signal.size and signal[stop] == signal[start]:
            continue
        if stop - start >= shortest_plateau(signal.size):
            height = abs(signal[start] - mean)
            at_peak = height >= _LOWEST_RAIL * peak and (signal[start] == lowest or signal[start] == highest)
            if height < _HIGHEST_HELD * peak and not is_current:
                flags |= _DROPOUT
            elif (
                at_peak and stop - start >= shortest_clip and _has_sharp_shoulders(signal, start, stop, mean)
            ):
                flags |= _CLIPPED
        start = stop
    return flags


@scanning_helper
def shortest_plateau(samples: int) -> int:
    return max(_LEAST_SAMPLES, samples // _PLATEAUS_A_CYCLE)
