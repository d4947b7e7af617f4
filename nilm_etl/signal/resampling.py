"""Aligned waves: each cycle resampled to the same number of points, free of aliasing."""

import numpy as np

from nilm_etl.jit import kernel
from nilm_etl.signal.columns import POINTS


@kernel
def _repeat_period(
    signal: np.ndarray, start: int, stop: int, step: int, shift: float, table: np.ndarray
) -> None:
    """Fill `signal[start:stop:step]` with the values `shift` samples away."""
    whole = int(np.floor(shift))
    weights = table[round((shift - whole) * (table.shape[0] - 1))]
    for index in range(start, stop, step):
        first = index + whole + 1 - weights.size // 2
        total = np.float32(0)
        for tap in range(weights.size):
            total += signal[min(max(first + tap, 0), signal.size - 1)] * weights[tap]
        signal[index] = total


@kernel
def extend(
    signal: np.ndarray, before: int, after: int, first_period: float, last_period: float, table: np.ndarray
) -> np.ndarray:
    """A copy that goes on periodically at both ends, so that the outer cycles are read like the rest."""
    end = before + signal.size
    extended = np.zeros(end + after, np.float32)
    inside = extended[before:end]
    for index in range(signal.size):
        inside[index] = signal[index]
    # In a capture of about one period each end is interpolated partly from the other, until they agree.
    for _ in range(6 if signal.size < first_period + table.shape[1] else 1):
        _repeat_period(extended, before - 1, -1, -1, first_period, table)
        _repeat_period(extended, end, extended.size, 1, -last_period, table)
    return extended


@kernel
def _centre(points: np.ndarray, gain: float) -> None:
    total = np.float32(0)
    for point in range(points.size):
        total += points[point]
    mean = total / np.float32(points.size)
    for point in range(points.size):
        points[point] = (points[point] - mean) * np.float32(gain)


@kernel
def resample(
    voltage: np.ndarray,
    current: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    polarity: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """Waves of shape (cycles, 2, POINTS) with no offset, the current multiplied by each cycle's polarity."""
    waves = np.empty((starts.size, 2, POINTS), np.float32)
    fractions, taps = table.shape[0] - 1, table.shape[1]
    for cycle in range(starts.size):
        # Counting from the cycle's own first sample makes rounding the same in any block.
        base = int(starts[cycle])
        phase = starts[cycle] - base
        step = (stops[cycle] - starts[cycle]) / POINTS
        for point in range(POINTS):
            position = phase + step * point
            whole = int(position)
            row = np.uint64((position - whole) * fractions + 0.5)
            first = np.uint64(base + whole + 1 - taps // 2)
            volts = amps = np.float32(0)
            for tap in range(np.uint64(taps)):
                volts += voltage[first + tap] * table[row, tap]
                amps += current[first + tap] * table[row, tap]
            waves[cycle, 0, point] = volts
            waves[cycle, 1, point] = amps
        _centre(waves[cycle, 0], 1.0)
        _centre(waves[cycle, 1], polarity[cycle])
    return waves
