"""Aligned waves: each cycle resampled to the same number of points, free of aliasing.

Loads from memory set the pace. So four points share one window of samples, and the weights are 16-bit.
"""

from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import inline_helper, scanning_kernel
from nilm_etl.signal.columns import POINTS
from nilm_etl.signal.ends import Samples, around
from nilm_etl.signal.simd import SIMD_WIDTH, Vector, aligned, aligned_copy, fold, load, splat, store, total
from nilm_etl.signal.sinc import LOBES, interpolation_table

_GROUP = 4  # points
_LONGEST_CYCLE = 1.6  # nominal periods: one and a half of the slowest supply's
_LARGEST_WEIGHT = 32_000
_ROW_MULTIPLE = 32  # weights in a cache line


class Weights(NamedTuple):
    """A row of `table` for each fraction of a sample, between two empty rows.

    From column SIMD_WIDTH on, a row has `2 * half` weights that add up to `unit`. The zeros around them let a
    point read its row from further left, by as many samples as it lies after the first of its group.
    """

    table: np.ndarray
    half: int
    unit: float


@lru_cache(maxsize=32)
def weights_for(nominal_period: float) -> Weights:
    decimation = max(1.0, round(nominal_period / POINTS, 2))
    exact, half = interpolation_table(decimation), ceil(LOBES / 2 * decimation)
    exact = exact[:, exact.shape[1] // 2 - half :][:, : 2 * half]
    unit = float(int(_LARGEST_WEIGHT / exact.max()))
    zeros = ceil((_GROUP - 1) * _LONGEST_CYCLE * decimation) + 1 + SIMD_WIDTH
    table = np.zeros((len(exact) + 2, ceil((2 * half + zeros) / _ROW_MULTIPLE) * _ROW_MULTIPLE))
    # Rounding the running sum leaves next to no error at the low frequencies of mains.
    sums = np.rint(unit * np.cumsum(exact, axis=1, dtype=float))
    table[1:-1, SIMD_WIDTH : SIMD_WIDTH + 2 * half] = np.diff(sums, prepend=0)
    return Weights(aligned_copy(table, np.int16), half, unit)


def resample(
    samples: Samples, starts: np.ndarray, stops: np.ndarray, inverted: np.ndarray, weights: Weights
) -> np.ndarray:
    """Waves of shape (cycles, 2, POINTS) with no offset. `inverted` is nonzero for a current to invert."""
    waves = aligned((len(starts) + _GROUP, 2, POINTS))  # the last rows are room to work in
    _resample(samples, starts, stops, inverted, *weights, np.empty((2, POINTS), np.int32), waves)
    return waves[:-_GROUP]


@inline_helper
def _four_points(
    voltage: np.ndarray, current: np.ndarray, first: int, width: int, table: np.ndarray, places: np.ndarray
) -> tuple[Vector, Vector]:
    """Four points of each signal, each still spread over four elements."""
    v0 = v1 = v2 = v3 = i0 = i1 = i2 = i3 = splat(0)
    a, b, c, d = places[0], places[1], places[2], places[3]
    for tap in range(0, width, SIMD_WIDTH):
        volts, amps = load(voltage, first + tap), load(current, first + tap)
        w0, w1, w2, w3 = (
            load(table, a + tap),
            load(table, b + tap),
            load(table, c + tap),
            load(table, d + tap),
        )
        v0, v1, v2, v3 = v0 + w0 * volts, v1 + w1 * volts, v2 + w2 * volts, v3 + w3 * volts
        i0, i1, i2, i3 = i0 + w0 * amps, i1 + w1 * amps, i2 + w2 * amps, i3 + w3 * amps
    return fold(fold(v0, v1), fold(v2, v3)), fold(fold(i0, i1), fold(i2, i3))


@inline_helper
def _gather(waves: np.ndarray, spread: int, first: int, gain: float) -> None:
    """Add up each point's four elements from the flat index `spread`, and take out the wave's offset."""
    sums = splat(0)
    for point in range(0, POINTS, SIMD_WIDTH):
        at = spread + _GROUP * point
        left = fold(load(waves, at), load(waves, at + SIMD_WIDTH))
        points = fold(left, fold(load(waves, at + 2 * SIMD_WIDTH), load(waves, at + 3 * SIMD_WIDTH)))
        store(waves, first + point, points)
        sums += points
    mean = splat(total(sums) / POINTS)
    for index in range(first, first + POINTS, SIMD_WIDTH):
        store(waves, index, (load(waves, index) - mean) * splat(gain))


@scanning_kernel
def _resample(
    samples: Samples,
    starts: np.ndarray,
    stops: np.ndarray,
    inverted: np.ndarray,
    table: np.ndarray,
    half: int,
    unit: float,
    indices: np.ndarray,
    waves: np.ndarray,
) -> None:
    fractions, row_size = table.shape[0] - 3, np.int32(table.shape[1])
    firsts, places = indices[0], indices[1]
    spread_volts = starts.size * 2 * POINTS
    spread_amps = spread_volts + _GROUP * POINTS
    for cycle in range(starts.size):
        voltage, current, origin = around(samples, starts[cycle], stops[cycle])
        # Counting from the cycle's own first sample makes rounding the same in any block.
        base = np.floor(starts[cycle])
        phase, step = starts[cycle] - base, (stops[cycle] - starts[cycle]) / POINTS
        for point in range(POINTS):
            position = phase + step * np.int32(point)
            whole, first = np.int32(position), np.int32(phase + step * np.int32(point & -_GROUP))
            row = np.int32((position - whole) * fractions + 1.5)
            firsts[point], places[point] = first, row * row_size + SIMD_WIDTH - (whole - first)
        width, first_tap = 2 * half + int((_GROUP - 1) * step) + 1, int(base) - origin + 1 - half
        for point in range(0, POINTS, _GROUP):
            volts, amps = _four_points(
                voltage, current, first_tap + firsts[point], width, table, places[point:]
            )
            store(waves, spread_volts + _GROUP * point, volts)
            store(waves, spread_amps + _GROUP * point, amps)
        _gather(waves, spread_volts, 2 * cycle * POINTS, 1 / unit)
        _gather(waves, spread_amps, (2 * cycle + 1) * POINTS, (-1 if inverted[cycle] else 1) / unit)
