"""RMS, power and peaks of each cycle from the raw samples, and the sensor faults seen on the way."""

import numpy as np

from nilm_etl.jit import finite_kernel, kernel
from nilm_etl.signal.columns import Flag

V_RMS, I_RMS, POWER, I_PEAK, I_SPAN = range(5)
LEVEL_COUNT = 5

_CLIPPED = int(Flag.CLIPPED)
_DROPOUT = int(Flag.DROPOUT)
_PLATEAU_SHARE = 1 / 32  # of a cycle: a sine clipped by half a percent stays flat this long
_LARGEST = 1e9  # no sensor reads this much; loggers write such values for "missing"

Sums = tuple[float, float, float, float, float, float]


@kernel
def _sums(volts: np.ndarray, amps: np.ndarray) -> Sums:
    """Count and sums of v, i, v², i² and vi, about the first sample so that an offset costs no precision."""
    v_sum = i_sum = vv = ii = vi = np.float32(0)
    for index in range(volts.size):
        v, i = volts[index] - volts[0], amps[index] - amps[0]
        v_sum += v
        i_sum += i
        vv += v * v
        ii += i * i
        vi += v * i
    return float(volts.size), float(v_sum), float(i_sum), float(vv), float(ii), float(vi)


@kernel
def _add_edge(
    sums: Sums,
    voltage: np.ndarray,
    current: np.ndarray,
    pivot: int,
    position: float,
    sign: float,
    edges: np.ndarray,
) -> Sums:
    """Count the part of a sample's interval by which a cycle's edge passes it."""
    count, v_sum, i_sum, vv, ii, vi = sums
    whole = int(position)
    row = int((position - whole) * (edges.shape[0] - 1) + 0.5)
    first = whole + 1 - edges.shape[1] // 2
    for tap in range(edges.shape[1]):
        weight = sign * edges[row, tap]
        v, i = float(voltage[first + tap] - voltage[pivot]), float(current[first + tap] - current[pivot])
        count += weight
        v_sum += weight * v
        i_sum += weight * i
        vv += weight * v * v
        ii += weight * i * i
        vi += weight * v * i
    return count, v_sum, i_sum, vv, ii, vi


@finite_kernel
def _extremes_and_repeats(signal: np.ndarray) -> tuple[float, float, int]:
    lowest = highest = signal[0]
    repeats = np.int32(0)
    for index in range(signal.size - 1):
        value = signal[index + 1]
        lowest = value if value < lowest else lowest
        highest = value if value > highest else highest
        repeats = np.int32(repeats + np.int32(value == signal[index]))
    return lowest, highest, repeats


@finite_kernel
def _resolution(signal: np.ndarray) -> float:
    smallest = np.float32(_LARGEST)
    for index in range(signal.size - 1):
        step = abs(signal[index + 1] - signal[index])
        step = step if step > 0 else np.float32(_LARGEST)
        smallest = step if step < smallest else smallest
    return smallest


@finite_kernel
def _plateau_flags(signal: np.ndarray, mean: float, peak: float, shortest: int, may_rest: bool) -> int:
    """Flags for runs of equal samples. Only a current may rest at a value below its peak."""
    flags = 0
    start = 0
    for stop in range(1, signal.size + 1):
        if stop < signal.size and signal[stop] == signal[start]:
            continue
        if stop - start >= shortest:
            height = abs(signal[start] - mean)
            if height < 0.7 * peak and not may_rest:
                flags |= _DROPOUT
            elif height >= 0.8 * peak and _has_sharp_shoulders(signal, start, stop, mean):
                flags |= _CLIPPED
        start = stop
    return flags


@finite_kernel
def _has_sharp_shoulders(signal: np.ndarray, start: int, stop: int, mean: float) -> bool:
    """A round peak that coarse steps have flattened falls by four steps within half its width; a cut one by more."""
    reach = (stop - start) // 2
    outward = 1.0 if signal[start] > mean else -1.0
    before = outward * (signal[start] - signal[(start - 1 - reach) % signal.size])
    after = outward * (signal[start] - signal[(stop + reach) % signal.size])
    return min(before, after) > 8 * _resolution(signal)


@kernel
def measure(
    voltage: np.ndarray, current: np.ndarray, starts: np.ndarray, stops: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Levels of shape (cycles, LEVEL_COUNT), about each cycle's own mean, and flags."""
    levels = np.empty((starts.size, LEVEL_COUNT))
    flags = np.zeros(starts.size, np.uint8)
    for cycle in range(starts.size):
        first, stop = int(starts[cycle]) + 1, int(stops[cycle]) + 1
        volts, amps = voltage[first:stop], current[first:stop]
        sums = _add_edge(_sums(volts, amps), voltage, current, first, starts[cycle], -1.0, edges)
        count, v_sum, i_sum, vv, ii, vi = _add_edge(sums, voltage, current, first, stops[cycle], 1.0, edges)
        if not abs(vv) + abs(ii) + abs(volts[0]) ** 2 + abs(amps[0]) ** 2 < _LARGEST**2:
            levels[cycle] = np.nan
            flags[cycle] = _DROPOUT
            continue
        v_mean, i_mean = v_sum / count, i_sum / count
        levels[cycle, V_RMS] = np.sqrt(max(vv / count - v_mean**2, 0.0))
        levels[cycle, I_RMS] = np.sqrt(max(ii / count - i_mean**2, 0.0))
        levels[cycle, POWER] = vi / count - v_mean * i_mean

        shortest = max(3, int(volts.size * _PLATEAU_SHARE))
        for signal, mean, is_current in ((volts, v_mean + volts[0], False), (amps, i_mean + amps[0], True)):
            lowest, highest, repeats = _extremes_and_repeats(signal)
            peak = max(highest - mean, mean - lowest)
            if repeats >= shortest - 1:
                flags[cycle] |= _plateau_flags(signal, mean, peak, shortest, is_current)
            if is_current:
                levels[cycle, I_PEAK], levels[cycle, I_SPAN] = peak, highest - lowest
    return levels, flags


@finite_kernel
def _peak_and_span(amps: np.ndarray) -> tuple[float, float]:
    lowest, highest, _ = _extremes_and_repeats(amps)
    return max(highest, -lowest), highest - lowest


@kernel
def measure_waves(waves: np.ndarray) -> np.ndarray:
    """The same levels for aligned waves, which have whole periods and no offset."""
    levels = np.empty((waves.shape[0], LEVEL_COUNT))
    for cycle in range(waves.shape[0]):
        volts, amps = waves[cycle, 0], waves[cycle, 1]
        vv = ii = vi = 0.0
        for point in range(volts.size):
            vv += float(volts[point]) ** 2
            ii += float(amps[point]) ** 2
            vi += float(volts[point]) * float(amps[point])
        levels[cycle, V_RMS] = np.sqrt(vv / volts.size)
        levels[cycle, I_RMS] = np.sqrt(ii / volts.size)
        levels[cycle, POWER] = vi / volts.size
        levels[cycle, I_PEAK], levels[cycle, I_SPAN] = (
            _peak_and_span(amps) if ii < np.inf else (np.nan, np.nan)
        )
    return levels
