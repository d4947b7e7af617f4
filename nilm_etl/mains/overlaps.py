"""What two measurements of the same time are to each other: copies, corrections, or other circuits."""

import numpy as np

from nilm_etl.mains.rows import Measurement
from nilm_etl.mains.seconds import LONGEST_BRIDGED_GAP_S

_CLOCK_ERROR_S = 1.0  # between two copies of the same samples
_SAME_START_S, _SAME_PHASE = 0.05, 0.05  # the second is in periods; phases lie a third apart
_SAME_POWER, _NOISE_W = 0.005, 0.1  # what that clock error does to the power of a usual second
_SAME_STEPS = 0.8  # of them: a detector that has just begun may differ on a doubtful step


def slack_s(row: Measurement) -> float:
    """A sample clock that runs a little fast makes files seem to overlap by up to this."""
    return min(LONGEST_BRIDGED_GAP_S, row.duration_s / 2)


def shared_span_s(row: Measurement, other: Measurement) -> tuple[float, float]:
    """It ends before it starts if they do not overlap."""
    starts_s = [_origin_s(one) + one.offset_s for one in (row, other)]
    return max(starts_s), min(starts_s[0] + row.duration_s, starts_s[1] + other.duration_s)


def repeats(row: Measurement, other: Measurement) -> bool:
    """Whether the two show the same power and the same steps for as long as they overlap."""
    if are_out_of_phase(row, other):
        return False
    return _are_equal(*_powers_w(row, other)) and _switch_together(row, other, _CLOCK_ERROR_S)


def may_be_one_circuit(row: Measurement, other: Measurement) -> bool:
    return not are_out_of_phase(row, other) and _switch_together(row, other, LONGEST_BRIDGED_GAP_S)


def is_rescaled(row: Measurement, other: Measurement) -> bool:
    """Whether `other` shows the same circuit at some scale. Two steady loads alone prove nothing."""
    if not may_be_one_circuit(row, other):
        return False
    if not len(row.steps) and row.current_scale == other.current_scale:
        return False
    power_w, other_w = _powers_w(row, other)
    drawing = np.abs(other_w) > 1
    return bool(drawing.any()) and _are_equal(
        power_w, other_w * np.median(power_w[drawing] / other_w[drawing])
    )


def are_out_of_phase(row: Measurement, other: Measurement) -> bool:
    """A balanced load draws the same power from every phase, so then only the voltage tells them apart."""
    if row.crossing_s is None or other.crossing_s is None or row.frequency_hz is None:
        return (row.crossing_s is None) != (other.crossing_s is None)
    periods = (row.crossing_s - other.crossing_s) * row.frequency_hz
    begin_together = abs(_origin_s(row) - _origin_s(other)) < _SAME_START_S
    return begin_together and abs(periods - round(periods)) > _SAME_PHASE


def _origin_s(row: Measurement) -> float:
    """The start of its recording."""
    return 0.0 if row.start_s is None else row.start_s - row.offset_s


def _powers_w(row: Measurement, other: Measurement) -> tuple[np.ndarray, np.ndarray]:
    """In the seconds that both recorded."""
    first = max(row.first_second, other.first_second)
    stop = max(first, min(one.first_second + len(one.power_w) for one in (row, other)))
    ours, theirs = (slice(first - one.first_second, stop - one.first_second) for one in (row, other))
    both = (row.recorded_s[ours] > 0) & (other.recorded_s[theirs] > 0)
    return row.power_w[ours][both], other.power_w[theirs][both]


def _are_equal(power_w: np.ndarray, other_w: np.ndarray) -> bool:
    excess_w = np.abs(power_w - other_w) - _SAME_POWER * np.abs(power_w)
    return not len(excess_w) or bool(np.median(excess_w) <= _NOISE_W)


def _switch_together(row: Measurement, other: Measurement, within_s: float) -> bool:
    start_s, stop_s = shared_span_s(row, other)
    times_s, other_s = (_origin_s(one) + one.steps["offset_s"] for one in (row, other))
    found = [
        bool(np.any(np.abs(theirs - time_s) <= within_s))
        for ours, theirs in ((times_s, other_s), (other_s, times_s))
        for time_s in ours[(ours > start_s + _CLOCK_ERROR_S) & (ours < stop_s - _CLOCK_ERROR_S)]
    ]
    return found.count(True) >= _SAME_STEPS * len(found)
