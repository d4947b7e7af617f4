"""A block's samples, continued periodically at both ends so that the outer cycles are read like the rest.

Only the ends are copied. Kernels read the cycles between them from the caller's own arrays.
"""

import numpy as np

from nilm_etl.core.jit import inline_helper, scanning_helper, scanning_kernel
from nilm_etl.signal.simd import SIMD_WIDTH, load, total
from nilm_etl.signal.sinc import interpolation_table

# Voltage and current; a row for each with its two ends, side by side; the block's first sample in the
# recording; and how many samples continue each end. Numba takes a plain tuple far sooner than a named one.
Samples = tuple[np.ndarray, np.ndarray, np.ndarray, int, int]

_END_PERIODS = 2  # more than the longest cycle
_SETTLING_PASSES = 6  # for the two ends of a single period to agree


def continued(
    volts: np.ndarray,
    amps: np.ndarray,
    first_sample: int,
    reach: int,
    period: float,
    cycles: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> Samples:
    """Samples that can be read to `reach` beyond these cycles: their starts, stops and which are bridged."""
    stops = cycles[1]
    margin = reach + (max(0, int(stops[-1]) - first_sample - volts.size) if len(stops) else 0)
    copied = min(volts.size, 2 * (int(_END_PERIODS * period) + 2 * margin))
    ends = np.zeros((2, copied + 2 * margin), np.float32)
    samples = volts, amps, ends, first_sample, margin
    _fill_ends(samples, *cycles, period, interpolation_table(1.0))
    return samples


@inline_helper
def around(samples: Samples, start: float, stop: float) -> tuple[np.ndarray, np.ndarray, int]:
    """The voltage and current that hold a cycle, and where in the recording they begin.

    The arrays have no reference counts, so only scanning kernels and helpers may ask.
    """
    voltage, current, ends, first_sample, margin = samples
    if start < first_sample + margin:
        return ends[0], ends[1], first_sample - margin
    if stop > first_sample + voltage.size - margin:
        return ends[0], ends[1], first_sample + voltage.size + margin - ends.shape[1]
    return voltage, current, first_sample


@scanning_helper
def _repeat_period(
    signal: np.ndarray, start: int, stop: int, step: int, shift: float, table: np.ndarray
) -> None:
    """Fill `signal[start:stop:step]` with the values `shift` samples away."""
    whole = int(np.floor(shift))
    weights = table[round((shift - whole) * (table.shape[0] - 1))]
    for index in range(start, stop, step):
        first = index + whole + 1 - weights.size // 2
        if 0 <= first <= signal.size - SIMD_WIDTH:
            signal[index] = total(load(signal, first) * load(weights, 0))
            continue
        value = np.float32(0)
        for tap in range(weights.size):
            value += signal[min(max(first + tap, 0), signal.size - 1)] * weights[tap]
        signal[index] = value


@scanning_kernel
def _fill_ends(
    samples: Samples,
    starts: np.ndarray,
    stops: np.ndarray,
    bridged: np.ndarray,
    period: float,
    table: np.ndarray,
) -> None:
    """Each end repeats with the length of the regular cycle that is nearest to it."""
    voltage, current, ends, _, margin = samples
    first, last = 0, starts.size - 1
    while first <= last and bridged[first]:
        first += 1
    while first <= last and bridged[last]:
        last -= 1
    first_period = stops[first] - starts[first] if first <= last else period
    last_period = stops[last] - starts[last] if first <= last else period
    size, copied = ends.shape[1], ends.shape[1] - 2 * margin
    for row in range(2):
        signal, end = current if row else voltage, ends[row]
        for index in range(copied):
            end[margin + index] = signal[index if index < copied // 2 else index + signal.size - copied]
        # In a capture of about one period each end is interpolated partly from the other, until they agree.
        for _ in range(_SETTLING_PASSES if copied < first_period + table.shape[1] else 1):
            _repeat_period(end, margin - 1, -1, -1, first_period, table)
            _repeat_period(end, size - margin, size, 1, -last_period, table)
