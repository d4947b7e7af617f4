"""Cycles run from one rising zero of the voltage's fundamental to the next.

A one-period cosine filter leaves the fundamental alone and removes offset, harmonics and noise. Each
crossing depends only on the samples around it, so blocks find the same ones wherever they are cut.
"""

from functools import lru_cache

import numpy as np

from nilm_etl.core.jit import inline_helper, scanning_kernel
from nilm_etl.signal.simd import SIMD_WIDTH, aligned_copy, load, splat, total

LONGEST_BRIDGED_CYCLES = 30  # a longer loss of voltage is an outage, and leaves no cycles

_IRREGULAR = 0.08  # a cycle this far from the supply's period has lost or gained samples
_BLIND_PERIODS = 0.6  # the half period that the filter cannot reach at either end, and a little


def find_cycles(
    volts: np.ndarray, first_sample: int, period: float, nominal_period: float, least_swing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Starts and stops in samples from the recording's start, and which cycles only bridge a dropout."""
    taps, reach = _fundamental_filter(round(nominal_period, 1))
    crossings = np.empty(volts.size // (reach // 2) + 2)
    crossings = crossings[: _rising_crossings(volts, taps, reach, first_sample, least_swing, crossings)]
    most = int(volts.size / period * 2) + crossings.size + 2
    starts, stops, bridged = np.empty(most), np.empty(most), np.zeros(most, bool)
    count = _cycles_between(
        crossings, period, first_sample, first_sample + volts.size, starts, stops, bridged
    )
    return starts[:count], stops[:count], bridged[:count]


@lru_cache(maxsize=32)
def _fundamental_filter(period: float) -> tuple[np.ndarray, int]:
    """Symmetric taps with a gain of one at the fundamental and none for an offset, and how far they reach.

    Their last vector ends with the last tap, and has zeros where it overlaps the one before.
    """
    reach = round(period / 2)
    offsets = np.arange(-reach, reach + 1)
    coverage = np.clip(period / 2 + 0.5 - np.abs(offsets), 0, 1)
    cosine = np.cos(2 * np.pi * offsets / period)
    taps = coverage * (cosine - np.average(cosine, weights=coverage))
    left_over = taps.size % SIMD_WIDTH
    padded = np.insert(taps / (taps @ cosine), taps.size - left_over, np.zeros(SIMD_WIDTH - left_over))
    return aligned_copy(padded), reach


@inline_helper
def _filtered(voltage: np.ndarray, taps: np.ndarray, reach: int, one: int, other: int) -> tuple[float, float]:
    """The fundamental at two samples, which costs little more than at one."""
    first = second = splat(0)
    for tap in range(0, taps.size, SIMD_WIDTH):
        offset, weights = min(tap - reach, reach + 1 - SIMD_WIDTH), load(taps, tap)
        first += weights * load(voltage, one + offset)
        second += weights * load(voltage, other + offset)
    return np.float64(total(first)), np.float64(total(second))


@inline_helper
def _zero_of_sine(below: float, above: float, quarters: float) -> float:
    """Roughly where a sine rises through zero, as a share of the way between values `quarters` apart."""
    straight = below / (below - above)
    middling = straight * (1 - straight)
    return straight - quarters * quarters * middling * (1 - 2 * straight) * (0.33 + 0.85 * middling)


@inline_helper
def _refine(
    voltage: np.ndarray, taps: np.ndarray, reach: int, low: int, high: int, below: float, above: float
) -> tuple[int, float]:
    """Narrow a bracket round a rising zero to one sample, and interpolate within it."""
    while high - low > 1:
        guess = min(low + int((high - low) * _zero_of_sine(below, above, 2 * (high - low) / reach)), high - 1)
        at_guess, after_guess = _filtered(voltage, taps, reach, guess, guess + 1)
        if at_guess >= 0:
            high, above = guess, at_guess
        elif after_guess < 0:
            low, below = guess + 1, after_guess
        else:
            return guess, at_guess / (at_guess - after_guess)
    return low, below / (below - above)


@scanning_kernel
def _rising_crossings(
    voltage: np.ndarray,
    taps: np.ndarray,
    reach: int,
    first_sample: int,
    least_swing: float,
    crossings: np.ndarray,
) -> int:
    """Fill in their positions, in samples from the recording's start, and count them."""
    stride, last = reach // 2, voltage.size - 1 - reach
    if last <= reach:
        return 0
    # The coarse grid is tied to the recording, not to the block.
    low, high = reach, min(reach + stride - (first_sample + reach) % stride, last)
    below, above = _filtered(voltage, taps, reach, low, high)
    count, is_next_known, following = 0, False, 0.0
    while low < last:
        if below < 0 <= above and least_swing * (high - low) / stride < above - below < np.inf:
            whole, fraction = _refine(voltage, taps, reach, low, high, below, above)
            if 0 <= fraction <= 1:
                crossings[count] = (first_sample + whole) + fraction
                count += 1
        low, high, below, above = high, min(high + stride, last), above, following
        if not is_next_known:
            above, following = _filtered(voltage, taps, reach, high, min(high + stride, last))
        is_next_known = not is_next_known
    return count


@scanning_kernel
def _cycles_between(
    crossings: np.ndarray,
    period: float,
    first_sample: int,
    stop_sample: int,
    starts: np.ndarray,
    stops: np.ndarray,
    bridged: np.ndarray,
) -> int:
    count = 0
    for index in range(crossings.size - 1):
        start, stop = crossings[index], crossings[index + 1]
        length = stop - start
        regular = abs(length / period - 1) <= _IRREGULAR
        # The filter cannot reach the last half period at either end, so the cycle beside it is repeated.
        if (
            index == 0
            and regular
            and first_sample - 0.5 <= start - length < first_sample + period * _BLIND_PERIODS
        ):
            starts[count], stops[count] = start - length, start
            count += 1
        pieces = max(1, int(np.rint(length / period)))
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
    return count
