"""Pulse trains: a load that its controller switches faster than the detector's windows can follow.

A train counts as one level, its mean. While it runs, the states on both sides of a step are whole periods.
"""

import numpy as np

from nilm_etl.core.jit import scanning_helper

WAIT, NONE = -1, 0  # in place of a period or a cycle

_SHORTEST_PERIOD, _LONGEST_PERIOD = 3, 100  # cycles
_LONGEST_PULSE, _LONGEST_PAUSE = 52, 24  # cycles. An off step is not kept waiting to see if it is a pause
_LEAST_SPAN = 24  # cycles over which a train's mean is taken
_LATEST_SETTLING = 270  # cycles after an onset, by which both windows end. It bounds the stream's delay
_MOST_MISMATCH, _CLOSE_MATCH = 0.35, 0.05  # from one period to the next, as a share of the train's own swings
_HEIGHT_JITTER = 0.03  # of a pulse
_EDGE_CYCLES = 6  # a window's end is moved by up to this many, so that it cuts no pulse's edge
LONGEST_BEFORE = _LONGEST_PERIOD + _EDGE_CYCLES  # cycles before an onset that can show the earlier state


@scanning_helper
def span_of(period: int) -> int:
    """The fewest whole periods that make a window."""
    return period * -(-_LEAST_SPAN // period)


@scanning_helper
def follows_edge(power: np.ndarray, cycle: int, least: float) -> bool:
    return cycle >= 3 and abs(power[cycle - 1].real - power[cycle - 3].real) >= least


@scanning_helper
def period_before(power: np.ndarray, stop: int, least: float) -> int:
    """That of the train which runs up to this cycle, with edges of `least` watts or more, or NONE."""
    edge = stop
    while edge > max(stop - _LONGEST_PERIOD, 0) and not follows_edge(power, edge, least):
        edge -= 1
    best, lowest = NONE, _MOST_MISMATCH
    for period in range(max(_SHORTEST_PERIOD, stop - edge + 1), _LONGEST_PERIOD + 1):
        mismatch = _mismatch(power, stop, period, least)
        # A period of 16.5 cycles is better taken twice.
        if mismatch < (lowest if best in (NONE, period - 1) else lowest / 2):
            best, lowest = period, mismatch
        if lowest <= _CLOSE_MATCH:
            break
    return best


@scanning_helper
def period_after(power: np.ndarray, onset: int, level_w: float, least: float, final: bool) -> int:
    """How soon a brief pulse from `onset` comes again: a period, NONE or WAIT."""
    height_w, is_over = 0.0, False
    for cycle in range(onset, onset + _LONGEST_PERIOD + 1):
        if cycle + 2 > power.size:
            return NONE if final else WAIT
        away_w = _pair_w(power, cycle + 1) - level_w
        if not is_over:
            height_w = away_w if abs(away_w) > abs(height_w) else height_w
            is_over = abs(height_w) >= least and abs(away_w) < 0.15 * abs(height_w)
            longest = _LONGEST_PULSE if abs(level_w + height_w) > abs(level_w) else _LONGEST_PAUSE
            if not is_over and cycle - onset >= longest:
                break
        elif away_w / height_w > 0.4:
            return max(cycle - onset, _SHORTEST_PERIOD)
    return NONE


@scanning_helper
def breaks_train(power: np.ndarray, cycle: int, period: int, least_step: float) -> bool:
    """The cycle is unlike those a period earlier, or the reverse. An edge may come a cycle early or late."""
    earlier = cycle - period
    outside = max(_outside(power, cycle, earlier), _outside(power, earlier, cycle))
    return outside > least_step + _HEIGHT_JITTER * _swing_w(power, earlier, cycle)


@scanning_helper
def calmest_stop(power: np.ndarray, onset: int, span: int) -> tuple[int, float]:
    """Where the window before a step ends, and how far it lies from the window before that."""
    best, least = onset - 1, np.inf
    for stop in range(onset - 1, max(onset - 1 - _EDGE_CYCLES, 2 * span - 1), -1):
        apart = _apart(power, stop - span, span)
        if apart < least:
            best, least = stop, apart
    return best, least


@scanning_helper
def steady_from(power: np.ndarray, onset: int, span: int, tolerance: float, final: bool) -> tuple[int, float]:
    """Where two windows after a step agree, or agree best, and how far apart they lie. Or NONE or WAIT."""
    best, least = NONE, np.inf
    for start in range(onset + 2, onset + _LATEST_SETTLING - 2 * span):
        middle = start + span
        if middle + span > power.size:
            return (best if final else WAIT), least
        # A dying inrush moves the swings more than the means.
        swings = _swing_w(power, start, middle), _swing_w(power, middle, middle + span)
        apart = _apart(power, middle, span) + abs(swings[0] - swings[1]) / span
        if apart < least:
            best, least = start, apart
        if apart <= tolerance:
            break
    return best, least


@scanning_helper
def _pair_w(power: np.ndarray, cycle: int) -> float:
    """With the cycle before, as some heaters conduct on every other one."""
    return (power[cycle].real + power[cycle - 1].real) / 2


@scanning_helper
def _apart(power: np.ndarray, middle: int, span: int) -> float:
    total = 0j
    for cycle in range(middle, middle + span):
        total += power[cycle] - power[cycle - span]
    return abs(total) / span


@scanning_helper
def _swing_w(power: np.ndarray, start: int, stop: int) -> float:
    low_w, high_w = np.inf, -np.inf
    for cycle in range(start, stop):
        low_w, high_w = min(low_w, power[cycle].real), max(high_w, power[cycle].real)
    return high_w - low_w


@scanning_helper
def _outside(power: np.ndarray, cycle: int, other: int) -> float:
    """How far a cycle's active power lies outside that of another and its neighbours."""
    watts, around = power[cycle].real, (power[other - 1].real, power[other].real, power[other + 1].real)
    return max(watts - max(around), min(around) - watts)


@scanning_helper
def _mismatch(power: np.ndarray, stop: int, period: int, least: float) -> float:
    span = span_of(period)
    if stop <= 2 * span:
        return np.inf
    mean_w = swings_w = mismatch_w = 0.0
    has_edge = False
    for cycle in range(stop - span, stop):
        mean_w += _pair_w(power, cycle) / span
        has_edge |= follows_edge(power, cycle + 1, least)
    if not has_edge:
        return np.inf
    for cycle in range(stop - span, stop):
        swings_w += abs(_pair_w(power, cycle) - mean_w)
        mismatch_w += abs(_pair_w(power, cycle) - _pair_w(power, cycle - period))
    # A step or a ramp also changes little over a short period, but it does not come back.
    return max(mismatch_w, 2 * span * _apart(power, stop - span, span)) / swings_w
