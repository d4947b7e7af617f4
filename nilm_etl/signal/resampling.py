"""Aligned waves: each cycle resampled to the same number of points, free of aliasing."""

import numpy as np

from nilm_etl.core.jit import inline_kernel, kernel
from nilm_etl.signal.columns import POINTS
from nilm_etl.signal.simd import SIMD_WIDTH, Vector, fold, load, splat, store, total

_SETTLING_PASSES = 6  # for the two ends of a single period to agree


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
    for _ in range(_SETTLING_PASSES if signal.size < first_period + table.shape[1] else 1):
        _repeat_period(extended, before - 1, -1, -1, first_period, table)
        _repeat_period(extended, end, extended.size, 1, -last_period, table)
    return extended


@kernel
def _centre(waves: np.ndarray, first: int, gain: float) -> None:
    sums = splat(0)
    for index in range(first, first + POINTS, SIMD_WIDTH):
        sums += load(waves, index)
    mean = splat(total(sums) / POINTS)
    for index in range(first, first + POINTS, SIMD_WIDTH):
        store(waves, index, (load(waves, index) - mean) * splat(gain))


@inline_kernel
def _four_points(
    voltage: np.ndarray,
    current: np.ndarray,
    table: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    point: int,
) -> tuple[Vector, Vector]:
    """Four points of each signal, each still spread over four elements."""
    v0 = v1 = v2 = v3 = i0 = i1 = i2 = i3 = splat(0)
    a, b, c, d = firsts[point], firsts[point + 1], firsts[point + 2], firsts[point + 3]
    for tap in range(0, table.shape[1], SIMD_WIDTH):
        weights = load(table, rows[point] + tap)
        v0, i0 = v0 + weights * load(voltage, a + tap), i0 + weights * load(current, a + tap)
        weights = load(table, rows[point + 1] + tap)
        v1, i1 = v1 + weights * load(voltage, b + tap), i1 + weights * load(current, b + tap)
        weights = load(table, rows[point + 2] + tap)
        v2, i2 = v2 + weights * load(voltage, c + tap), i2 + weights * load(current, c + tap)
        weights = load(table, rows[point + 3] + tap)
        v3, i3 = v3 + weights * load(voltage, d + tap), i3 + weights * load(current, d + tap)
    return fold(fold(v0, v1), fold(v2, v3)), fold(fold(i0, i1), fold(i2, i3))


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
    firsts, rows = np.empty(POINTS, np.int64), np.empty(POINTS, np.int64)
    partial = np.empty((2, 4 * POINTS), np.float32)
    for cycle in range(starts.size):
        # Counting from the cycle's own first sample makes rounding the same in any block.
        base = int(starts[cycle])
        phase = starts[cycle] - base
        step = (stops[cycle] - starts[cycle]) / POINTS
        for point in range(POINTS):
            position = phase + step * point
            whole = np.int32(position)
            firsts[point] = base + whole + 1 - taps // 2
            rows[point] = np.int32((position - whole) * fractions + 0.5) * taps
        for point in range(0, POINTS, 4):
            volts, amps = _four_points(voltage, current, table, firsts, rows, point)
            store(partial, 4 * point, volts)
            store(partial, 4 * (POINTS + point), amps)
        wave = cycle * 2 * POINTS
        for point in range(0, 2 * POINTS, SIMD_WIDTH):
            left = fold(load(partial, 4 * point), load(partial, 4 * point + SIMD_WIDTH))
            right = fold(load(partial, 4 * point + 2 * SIMD_WIDTH), load(partial, 4 * point + 3 * SIMD_WIDTH))
            store(waves, wave + point, fold(left, right))
        _centre(waves, wave, 1.0)
        _centre(waves, wave + POINTS, polarity[cycle])
    return waves
