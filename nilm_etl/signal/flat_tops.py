"""Peaks that are cut flat, even under noise or on one side: clipping that runs of equal samples miss."""

import numpy as np

from nilm_etl.core.jit import scanning_helper, scanning_kernel
from nilm_etl.signal.ends import Samples, around
from nilm_etl.signal.levels import count_outside, extremes

# The band that holds a top and its noise, as a share of the amplitude, and the least share of the cycle that
# it lasts. Mains is often flat by nature, and a heater's current with it, but never enough for the strict.
_STRICT, _LENIENT = (0.004, 0.14), (0.015, 0.125)
_WIDEST_ROUND = 0.09  # of the cycle, in the lenient band: the current of such a voltage is judged leniently
_WIDEST_ALONE = 0.4  # a half-wave load rests for half of the cycle, on one side
# Power supplies take the peaks off an inverter's export. With noise, that may look level on one side.
_NARROWEST_ALONE = 0.175
# Shares of the amplitude: the most by which a top's thirds differ, and the least fall just beside it.
_MOST_SLANT, _LEAST_SHOULDER = 0.003, 0.06
_SHOULDER_STEPS = 4  # of the converter; beside a round peak that coarse steps flatten, the fall is less
_LEAST_SAMPLES = 6
_LEAST_AMPLITUDE = 2.0  # amps. No mains sensor has less range, and small LED drivers draw square waves
_PROBES_A_SECOND = 10


@scanning_helper
def _resolution(cycle: np.ndarray, amplitude: float) -> float:
    """With few samples a cycle every step is large, but the changes between steps are not."""
    smallest, rounding = np.inf, 2e-5 * amplitude
    for index in range(cycle.size - 2):
        bend = abs(cycle[index + 2] - 2 * cycle[index + 1] + cycle[index])
        if rounding < bend < smallest:
            smallest = bend
    return smallest


@scanning_helper
def _peaks(cycle: np.ndarray) -> tuple[int, int, float]:
    """Where the cycle is highest and lowest, and its amplitude."""
    top = bottom = 0
    high = low = cycle[0]
    for index in range(cycle.size):
        if cycle[index] > high:
            top, high = index, cycle[index]
        if cycle[index] < low:
            bottom, low = index, cycle[index]
    return top, bottom, (high - low) / 2


@scanning_helper
def _top(cycle: np.ndarray, peak: int, outward: float, depth: float) -> tuple[int, int]:
    """The first and the count of the samples around `peak` that are within `depth` of it. They may wrap."""
    size, edge = cycle.size, outward * cycle[peak] - depth
    first, stop = peak, peak + 1
    while stop - first < size and outward * cycle[first - 1] >= edge:
        first -= 1
    while stop - first < size and outward * cycle[stop if stop < size else stop - size] >= edge:
        stop += 1
    return first, stop - first


@scanning_helper
def _cut_share(
    cycle: np.ndarray, peak: int, outward: float, amplitude: float, limits: tuple[float, float]
) -> float:
    """The share of the cycle for which it is cut flat around the sample `peak`, or 0."""
    size, (band, narrowest) = cycle.size, limits
    first, width = _top(cycle, peak, outward, band * amplitude)
    if width < max(_LEAST_SAMPLES, narrowest * size):
        return 0.0
    stop, third, left, middle, right = first + width, (width - 2) // 3, 0.0, 0.0, 0.0
    for index in range(third):  # the outermost samples may lie on the shoulders
        left += cycle[(first + 1 + index) % size] / third
        middle += cycle[(first + (width - third) // 2 + index) % size] / third
        right += cycle[(stop - 2 - index) % size] / third
    if max(left, middle, right) - min(left, middle, right) > _MOST_SLANT * amplitude:
        return 0.0
    before, after = cycle[(first - 1 - width // 6) % size], cycle[(stop + width // 6) % size]
    fall = min(outward * (middle - before), outward * (middle - after))
    is_sharp = fall > max(_LEAST_SHOULDER * amplitude, _SHOULDER_STEPS * _resolution(cycle, amplitude))
    return width / size if is_sharp else 0.0


@scanning_helper
def _is_cut(cycle: np.ndarray, peaks: tuple[int, int, float], limits: tuple[float, float]) -> bool:
    top, bottom, amplitude = peaks
    if not amplitude >= _LEAST_AMPLITUDE:
        return False
    above = _cut_share(cycle, top, 1.0, amplitude, limits)
    below = _cut_share(cycle, bottom, -1.0, amplitude, limits)
    return min(above, below) > 0 or _NARROWEST_ALONE <= max(above, below) <= _WIDEST_ALONE


@scanning_helper
def _may_be_cut(signal: np.ndarray, first: int, end: int, limits: tuple[float, float]) -> bool:
    """A quick count, in a band that is wider by more than rounding, which spares most cycles the search."""
    low, high = extremes(signal, first, end)
    amplitude, (band, narrowest) = (high - low) / 2, limits
    depth = 1.01 * band * amplitude
    most = max(count_outside(signal, first, end, low + depth, high - depth))
    return amplitude >= _LEAST_AMPLITUDE and most >= narrowest * (end - first)


@scanning_helper
def _is_either_cut(samples: Samples, start: float, stop: float) -> bool:
    voltage, current, origin = around(samples, start, stop)
    first, end = int(start - origin) + 1, int(stop - origin) + 1
    if not (_may_be_cut(voltage, first, end, _STRICT) or _may_be_cut(current, first, end, _LENIENT)):
        return False
    volts, amps = voltage[first:end], current[first:end]
    top, _, amplitude = peaks = _peaks(volts)
    is_round = _top(volts, top, 1.0, _LENIENT[0] * amplitude)[1] <= _WIDEST_ROUND * volts.size
    return _is_cut(volts, peaks, _STRICT) or _is_cut(amps, _peaks(amps), _LENIENT if is_round else _STRICT)


@scanning_kernel
def mark_flat_tops(
    samples: Samples, starts: np.ndarray, stops: np.ndarray, sample_rate: float, is_cut: np.ndarray
) -> None:
    """Set `is_cut` for each cycle that is cut, in either signal.

    Clipping matters only if it lasts, so a few cycles a second are tried, and then a cut one's neighbours.
    """
    spacing = sample_rate / _PROBES_A_SECOND
    for probe in range(starts.size):
        if int(starts[probe] / spacing) == int(stops[probe] / spacing):
            continue
        for cycle, direction in ((probe, -1), (probe + 1, 1)):
            while 0 <= cycle < starts.size and not is_cut[cycle] and (cycle == probe or is_cut[probe]):
                if not _is_either_cut(samples, starts[cycle], stops[cycle]):
                    break
                is_cut[cycle] = True
                cycle += direction
