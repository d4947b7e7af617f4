"""A circuit's power in a bounded number of points, for a chart."""

from typing import NamedTuple

import numpy as np

from nilm_models.disaggregation.engine.circuits import Circuit
from nilm_models.disaggregation.engine.hours import Hour

_MOST_BINS = 3000
_FINEST_S = 1 / 64  # about a cycle
_BRIEF_S = 6.0  # every cycle of so short a recording is in its head


class Trace(NamedTuple):
    """The lowest and the highest power in each bin of time that was recorded."""

    time_s: np.ndarray
    low_w: np.ndarray
    high_w: np.ndarray
    bin_s: float


def trace_of(circuit: Circuit) -> Trace:
    by_cycle = all(
        hour.row.duration_s <= _BRIEF_S and hour.row.head and not hour.is_turned for hour in circuit
    )
    time_s, power_w = np.hstack([(_cycles if by_cycle else _seconds)(hour) for hour in circuit])
    bin_s = _FINEST_S if by_cycle else 1.0
    bins = (time_s // bin_s).astype(np.int64)
    while np.count_nonzero(np.diff(bins)) >= _MOST_BINS:
        bins, bin_s = bins // 2, 2 * bin_s
    firsts = np.flatnonzero(np.diff(bins, prepend=bins[:1] - 1))
    low_w, high_w = (extreme.reduceat(power_w, firsts) for extreme in (np.minimum, np.maximum))
    return Trace((bins[firsts] + 0.5) * bin_s, low_w, high_w, bin_s)


def _seconds(hour: Hour) -> np.ndarray:
    recorded_s, joules = hour.seconds
    known = np.flatnonzero(recorded_s)
    return np.stack([hour.first_second + known, joules[known] / recorded_s[known]])


def _cycles(hour: Hour) -> np.ndarray:
    assert hour.row.head is not None
    series = hour.row.head.series()
    power_w = series.power.real * hour.gains(series.time_s)
    return np.stack([hour.origin_s + series.time_s, power_w])[:, ~np.isnan(power_w)]
