"""RMS, power and peaks of each cycle, from the raw samples so that no bandwidth is lost."""

import numpy as np

from nilm_etl.core.jit import inline_kernel, kernel
from nilm_etl.signal.columns import LARGEST_READING, POINTS, Flag
from nilm_etl.signal.plateaus import plateau_flags, shortest_plateau
from nilm_etl.signal.simd import SIMD_WIDTH, Vector, equal, higher, highest, load, lower, lowest, splat, total

V_RMS, I_RMS, POWER, I_PEAK, I_SPAN = range(5)
LEVEL_COUNT = 5

_DROPOUT = int(Flag.DROPOUT)
# From index n on, it selects a vector's last n elements.
_TAIL_MASK = np.repeat(np.array([0, 1], np.float32), SIMD_WIDTH)

Sums = tuple[Vector, Vector, Vector, Vector, Vector]


@inline_kernel
def _add(sums: Sums, volts: Vector, amps: Vector, weights: Vector) -> Sums:
    v, i, vv, ii, vi = sums
    weighted_volts, weighted_amps = weights * volts, weights * amps
    return (
        v + weighted_volts,
        i + weighted_amps,
        vv + weighted_volts * volts,
        ii + weighted_amps * amps,
        vi + weighted_volts * amps,
    )


@inline_kernel
def _moments(
    voltage: np.ndarray, current: np.ndarray, start: float, stop: float, edges: np.ndarray
) -> tuple[float, float, float, float, float]:
    """Both means, both variances and the covariance, between two positions that fall between samples."""
    first, end = int(start) + 1, int(stop) + 1
    # Summing about the first sample keeps a large offset from costing precision.
    v_pivot, i_pivot, zero = splat(voltage[first]), splat(current[first]), splat(0)
    sums = (zero, zero, zero, zero, zero)
    for index in range(first, end - SIMD_WIDTH + 1, SIMD_WIDTH):
        sums = _add(sums, load(voltage, index) - v_pivot, load(current, index) - i_pivot, splat(1))
    fractions = edges.shape[0] - 1
    start_row, stop_row = round(start % 1 * fractions), round(stop % 1 * fractions)
    for index, weights in (
        (end - SIMD_WIDTH, load(_TAIL_MASK, (end - first) % SIMD_WIDTH)),
        (first - SIMD_WIDTH // 2, zero - load(edges, start_row * SIMD_WIDTH)),
        (end - SIMD_WIDTH // 2, load(edges, stop_row * SIMD_WIDTH)),
    ):
        sums = _add(sums, load(voltage, index) - v_pivot, load(current, index) - i_pivot, weights)
    count = end - first + (stop_row - start_row) / fractions
    v, i = total(sums[0]) / count, total(sums[1]) / count
    vv, ii, vi = total(sums[2]) / count, total(sums[3]) / count, total(sums[4]) / count
    return v + voltage[first], i + current[first], vv - v * v, ii - i * i, vi - v * i


@inline_kernel
def extremes(signal: np.ndarray, first: int, end: int) -> tuple[float, float]:
    """Lowest and highest value between two flat indices."""
    low = high = load(signal, end - SIMD_WIDTH)
    for index in range(first, end - SIMD_WIDTH, SIMD_WIDTH):
        low, high = lower(low, load(signal, index)), higher(high, load(signal, index))
    return lowest(low), highest(high)


@inline_kernel
def _sensor_flags(
    voltage: np.ndarray,
    current: np.ndarray,
    first: int,
    end: int,
    means: tuple[float, float],
    low: float,
    high: float,
) -> int:
    """A quick count of suspect samples spares most cycles the search for plateaus."""
    repeats = at_peak = splat(0)
    for step in range(first, end, SIMD_WIDTH):
        index = min(step, end - SIMD_WIDTH)
        repeats += equal(load(voltage, index), load(voltage, index - 1))
        at_peak += equal(load(current, index), splat(low)) + equal(load(current, index), splat(high))
    flags = 0
    if total(repeats) + 1 >= shortest_plateau(end - first):
        v_low, v_high = extremes(voltage, first, end)
        flags |= plateau_flags(voltage[first:end], means[0], v_low, v_high, False)
    if total(at_peak) >= shortest_plateau(end - first):
        flags |= plateau_flags(current[first:end], means[1], low, high, True)
    return flags


@kernel
def measure(
    voltage: np.ndarray, current: np.ndarray, starts: np.ndarray, stops: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Levels of shape (cycles, LEVEL_COUNT), about each cycle's own mean, and flags."""
    levels = np.full((starts.size, LEVEL_COUNT), np.nan)
    flags = np.full(starts.size, _DROPOUT, np.uint8)
    for cycle in range(starts.size):
        v_mean, i_mean, vv, ii, vi = _moments(voltage, current, starts[cycle], stops[cycle], edges)
        if not abs(vv) + abs(ii) + v_mean**2 + i_mean**2 < LARGEST_READING**2:
            continue
        first, end = int(starts[cycle]) + 1, int(stops[cycle]) + 1
        low, high = extremes(current, first, end)
        levels[cycle, V_RMS], levels[cycle, I_RMS] = np.sqrt(max(vv, 0.0)), np.sqrt(max(ii, 0.0))
        levels[cycle, POWER] = vi
        levels[cycle, I_PEAK], levels[cycle, I_SPAN] = max(high - i_mean, i_mean - low), high - low
        flags[cycle] = _sensor_flags(voltage, current, first, end, (v_mean, i_mean), low, high)
    return levels, flags


@kernel
def measure_waves(waves: np.ndarray) -> np.ndarray:
    """The same levels for aligned waves, which have whole periods and no offset."""
    levels = np.empty((waves.shape[0], LEVEL_COUNT))
    for cycle in range(waves.shape[0]):
        first, zero = cycle * 2 * POINTS, splat(0)
        sums = (zero, zero, zero, zero, zero)
        for index in range(first, first + POINTS, SIMD_WIDTH):
            sums = _add(sums, load(waves, index), load(waves, index + POINTS), splat(1 / POINTS))
        low, high = extremes(waves, first + POINTS, first + 2 * POINTS)
        levels[cycle, V_RMS], levels[cycle, I_RMS] = np.sqrt(total(sums[2])), np.sqrt(total(sums[3]))
        levels[cycle, POWER] = total(sums[4])
        levels[cycle, I_PEAK], levels[cycle, I_SPAN] = max(high, -low), high - low
    return levels
