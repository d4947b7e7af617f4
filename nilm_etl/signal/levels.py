"""RMS, power and peaks of each cycle, from the raw samples so that no bandwidth is lost."""

import numpy as np

from nilm_etl.core.jit import inline_helper, scanning_helper, scanning_kernel
from nilm_etl.signal.columns import LARGEST_READING, POINTS, Flag
from nilm_etl.signal.ends import Samples, around
from nilm_etl.signal.plateaus import plateau_flags, shortest_plateau
from nilm_etl.signal.simd import (
    SIMD_WIDTH,
    Vector,
    equal,
    higher,
    highest,
    load,
    lower,
    lowest,
    preceding,
    splat,
    total,
)

V_RMS, I_RMS, POWER, I_PEAK, I_SPAN = range(5)
LEVEL_COUNT = 5

_DROPOUT, _VOLTAGE_DIP = int(Flag.DROPOUT), int(Flag.VOLTAGE_DIP)
# From index n on, it selects a vector's last n elements.
_TAIL_MASK = np.repeat(np.array([0, 1], np.float32), SIMD_WIDTH)

Sums = tuple[Vector, Vector, Vector, Vector, Vector]


@inline_helper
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


@inline_helper
def _scan(
    voltage: np.ndarray, current: np.ndarray, first: int, end: int
) -> tuple[Sums, float, float, float, float]:
    """One pass: the sums, the lowest and highest current, and how often each signal may repeat a sample.

    Summing about the first sample keeps a large offset from costing precision.
    """
    v_pivot, i_pivot, zero, tail = splat(voltage[first]), splat(current[first]), splat(0), end - SIMD_WIDTH
    volts, amps = load(voltage, tail), load(current, tail)
    weights = load(_TAIL_MASK, (end - first) & (SIMD_WIDTH - 1))
    sums = _add((zero, zero, zero, zero, zero), volts - v_pivot, amps - i_pivot, weights)
    v_repeats, i_repeats = equal(volts, load(voltage, tail - 1)), equal(amps, load(current, tail - 1))
    low = high = amps
    for index in range(first, tail + 1, SIMD_WIDTH):
        last_volts, last_amps, volts, amps = volts, amps, load(voltage, index), load(current, index)
        sums = _add(sums, volts - v_pivot, amps - i_pivot, splat(1))
        low, high = lower(low, amps), higher(high, amps)
        v_repeats += equal(volts, preceding(last_volts, volts))
        i_repeats += equal(amps, preceding(last_amps, amps))
    return sums, lowest(low), highest(high), total(v_repeats), total(i_repeats)


@inline_helper
def _moments(
    voltage: np.ndarray, current: np.ndarray, start: float, stop: float, sums: Sums, edges: np.ndarray
) -> tuple[float, float, float, float, float]:
    """Both means, both variances and the covariance, between two positions that fall between samples."""
    first, end, fractions = int(start) + 1, int(stop) + 1, edges.shape[0] - 1
    v_pivot, i_pivot = splat(voltage[first]), splat(current[first])
    start_row, stop_row = int((start - first + 1) * fractions + 0.5), int((stop - end + 1) * fractions + 0.5)
    index, weights = first - SIMD_WIDTH // 2, splat(0) - load(edges, start_row * SIMD_WIDTH)
    sums = _add(sums, load(voltage, index) - v_pivot, load(current, index) - i_pivot, weights)
    index, weights = end - SIMD_WIDTH // 2, load(edges, stop_row * SIMD_WIDTH)
    sums = _add(sums, load(voltage, index) - v_pivot, load(current, index) - i_pivot, weights)
    share = 1 / (end - first + (stop_row - start_row) / fractions)
    v, i = total(sums[0]) * share, total(sums[1]) * share
    vv, ii, vi = total(sums[2]) * share, total(sums[3]) * share, total(sums[4]) * share
    return v + voltage[first], i + current[first], vv - v * v, ii - i * i, vi - v * i


@inline_helper
def _squares(voltage: np.ndarray, current: np.ndarray, first: int, end: int) -> Vector:
    """Of all the samples between two indices, some of them twice."""
    squares = splat(0)
    for step in range(first, end, SIMD_WIDTH):
        index = min(step, end - SIMD_WIDTH)
        volts, amps = load(voltage, index), load(current, index)
        squares += volts * volts + amps * amps
    return squares


@inline_helper
def extremes(signal: np.ndarray, first: int, end: int) -> tuple[float, float]:
    """Lowest and highest value between two flat indices."""
    low = high = load(signal, end - SIMD_WIDTH)
    for index in range(first, end - SIMD_WIDTH, SIMD_WIDTH):
        low, high = lower(low, load(signal, index)), higher(high, load(signal, index))
    return lowest(low), highest(high)


@scanning_helper
def count_outside(signal: np.ndarray, first: int, end: int, low: float, high: float) -> tuple[float, float]:
    """At least as many as the samples between two indices that are at most `low`, and at least `high`."""
    below = above = splat(0)
    for step in range(first, end, SIMD_WIDTH):
        values = load(signal, min(step, end - SIMD_WIDTH))
        below += equal(lower(values, splat(low)), values)
        above += equal(higher(values, splat(high)), values)
    return total(below), total(above)


@scanning_kernel
def measure(
    samples: Samples,
    starts: np.ndarray,
    stops: np.ndarray,
    bridged: np.ndarray,
    edges: np.ndarray,
    wave_half: int,
    dip_v: float,
    levels: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Fill in each cycle's levels, about its own mean, and its flags.

    A cycle's wave is made from `wave_half` samples more on each side, so none of those may be missing.
    """
    for cycle in range(starts.size):
        voltage, current, origin = around(samples, starts[cycle], stops[cycle])
        start, stop = starts[cycle] - origin, stops[cycle] - origin
        first, end = int(start) + 1, int(stop) + 1
        sums, low, high, v_repeats, i_repeats = _scan(voltage, current, first, end)
        v_mean, i_mean, vv, ii, vi = _moments(voltage, current, start, stop, sums, edges)
        if not abs(vv) + abs(ii) + v_mean * v_mean + i_mean * i_mean < LARGEST_READING**2:
            for level in range(LEVEL_COUNT):
                levels[cycle, level] = np.nan
            flags[cycle] = _DROPOUT
            continue
        levels[cycle, V_RMS], levels[cycle, I_RMS] = np.sqrt(max(vv, 0.0)), np.sqrt(max(ii, 0.0))
        levels[cycle, POWER] = vi
        levels[cycle, I_PEAK], levels[cycle, I_SPAN] = max(high - i_mean, i_mean - low), high - low
        before = _squares(voltage, current, first - wave_half, first + SIMD_WIDTH // 2)
        is_whole = (
            total(before + _squares(voltage, current, end, end + wave_half + SIMD_WIDTH)) < LARGEST_READING**2
        )
        found = _DROPOUT * (bridged[cycle] or not is_whole) | _VOLTAGE_DIP * (levels[cycle, V_RMS] < dip_v)
        # Counts of suspect samples spare most cycles the search for plateaus.
        shortest = shortest_plateau(end - first)
        if v_repeats + 1 >= shortest:
            v_low, v_high = extremes(voltage, first, end)
            found |= plateau_flags(voltage[first:end], v_mean, v_low, v_high, False)
        if i_repeats + 1 >= shortest and max(count_outside(current, first, end, low, high)) >= shortest:
            found |= plateau_flags(current[first:end], i_mean, low, high, True)
        flags[cycle] = found


@scanning_kernel
def measure_waves(waves: np.ndarray, levels: np.ndarray) -> None:
    """Fill in the same levels for aligned waves, which have whole periods and no offset."""
    for cycle in range(waves.shape[0]):
        first, zero = cycle * 2 * POINTS, splat(0)
        sums = (zero, zero, zero, zero, zero)
        for index in range(first, first + POINTS, SIMD_WIDTH):
            sums = _add(sums, load(waves, index), load(waves, index + POINTS), splat(1 / POINTS))
        low, high = extremes(waves, first + POINTS, first + 2 * POINTS)
        levels[cycle, V_RMS], levels[cycle, I_RMS] = np.sqrt(total(sums[2])), np.sqrt(total(sums[3]))
        levels[cycle, POWER] = total(sums[4])
        levels[cycle, I_PEAK], levels[cycle, I_SPAN] = max(high, -low), high - low
