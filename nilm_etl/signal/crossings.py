"""Cycles run from one rising zero of the voltage's fundamental to the next.

A one-period cosine filter leaves the fundamental alone and removes offset, harmonics and noise. Each
crossing depends only on the samples around it, so blocks find the same ones wherever they are cut.
"""

from functools import lru_cache

import numpy as np

from nilm_etl.core.jit import exact_kernel, inline_kernel
from nilm_etl.signal.simd import SIMD_WIDTH, load, splat, total

LONGEST_BRIDGED_CYCLES = 30  # a longer loss of voltage is an outage, and leaves no cycles

_IRREGULAR = 0.08  # a cycle this far from the supply's period has lost or gained samples
_BLIND_PERIODS = 0.6  # the half period that the filter cannot reach at either end, and a little


@lru_cache(maxsize=32)
def fundamental_filter(period: float) -> np.ndarray:
    """Symmetric taps with a gain of one at the fundamental, and none for an offset."""
    offsets = np.arange(-round(period / 2), round(period / 2) + 1)
    coverage = np.clip(period / 2 + 0.5 - np.abs(offsets), 0, 1)
    cosine = np.cos(2 * np.pi * offsets / period)
    taps = coverage * (cosine - np.average(cosine, weights=coverage))
    return (taps / (taps @ cosine)).astype(np.float32)


@inline_kernel
def _filtered(voltage: np.ndarray, taps: np.ndarray, centre: int) -> float:
    first, whole = centre - taps.size // 2, taps.size - taps.size % SIMD_WIDTH
    sums = splat(0)
    for tap in range(0, whole, SIMD_WIDTH):
        sums += load(voltage, first + tap) * load(taps, tap)
    value = total(sums)
    for tap in range(whole, taps.size):
        value += voltage[np.uint64(first + tap)] * taps[np.uint64(tap)]
    return np.float64(value)


@inline_kernel
def _refine(
    voltage: np.ndarray, taps: np.ndarray, low: int, high: int, below: float, above: float
) -> tuple[int, float]:
    """Narrow a bracket round a rising zero to one sample, and interpolate within it."""
    while high - low > 1:
        guess = min(max(low + round((high - low) * below / (below - above)), low + 1), high - 1)
        value = _filtered(voltage, taps, guess)
        if value < 0:
            low, below = guess, value
        elif value >= 0:
            high, above = guess, value
        else:
            break
    return low, below / (below - above)


@exact_kernel
def rising_crossings(
    voltage: np.ndarray, taps: np.ndarray, first_sample: int, least_swing: float
) -> np.ndarray:
    """Positions of the crossings, in samples from the recording's start."""
    reach = taps.size // 2
    stride = taps.size // 4
    last = voltage.size - 1 - reach
    crossings = np.empty(voltage.size // stride + 2)
    count = 0
    low = reach
    below = _filtered(voltage, taps, low) if low < last else np.nan
    while low < last:
        # The coarse grid is tied to the recording, not to the block.
        high = min(low + stride - (first_sample + low) % stride, last)
        above = _filtered(voltage, taps, high)
        if below < 0 <= above and least_swing * (high - low) / stride < above - below < np.inf:
            whole, fraction = _refine(voltage, taps, low, high, below, above)
            crossings[count] = (first_sample + whole) + fraction
            count += 1
        low, below = high, above
    return crossings[:count]


@exact_kernel
def _is_regular(length: float, period: float) -> bool:
    return abs(length / period - 1) <= _IRREGULAR


@exact_kernel
def cycles_between(
    crossings: np.ndarray, period: float, first_sample: int, stop_sample: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Starts and stops of the cycles, and which of them only bridge a dropout."""
    most = int((stop_sample - first_sample) / period * 2) + crossings.size + 2
    starts, stops, bridged = np.empty(most), np.empty(most), np.zeros(most, np.bool_)
    count = 0
    for index in range(crossings.size - 1):
        start, stop = crossings[index], crossings[index + 1]
        length = stop - start
        regular = _is_regular(length, period)
        # The filter cannot reach the last half period at either end, so the cycle beside it is repeated.
        if (
            index == 0
            and regular
            and first_sample - 0.5 <= start - length < first_sample + period * _BLIND_PERIODS
        ):
            starts[count], stops[count] = start - length, start
            count += 1
        pieces = max(1, round(length / period))
        for piece in range(pieces if pieces <= LONGEST_BRIDGED_CYCLES else 0):
            starts[count] = start + length * piece / pieces
            stops[count] = stop if piece == pieces - 1 else start + length * (piece + 1) / pieces
            bridged[count] = not regular
            count += 1
        if (
            index == crossings.size - 2
            and regular
            and -0.5 <= stop_sample - stop - length < period * _BLIND_PERIODS
        ):
            starts[count], stops[count] = stop, stop + length
            count += 1
    return starts[:count], stops[:count], bridged[:count]
