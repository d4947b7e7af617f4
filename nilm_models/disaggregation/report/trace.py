"""A power trace of bounded size, for the report."""

import numpy as np

_MOST_BINS = 3000


class Trace:
    """The lowest and highest power in bins of time, which widen as the recording grows."""

    def __init__(self) -> None:
        self.bin_s = 1 / 128
        self._bins = np.empty(0, np.int64)
        self.low_w, self.high_w = np.empty(0), np.empty(0)

    @property
    def time_s(self) -> np.ndarray:
        return (self._bins + 0.5) * self.bin_s

    def add(self, time_s: np.ndarray, power_w: np.ndarray) -> None:
        bins = np.append(self._bins, (time_s // self.bin_s).astype(np.int64))
        while np.count_nonzero(np.diff(bins)) >= _MOST_BINS:
            bins, self.bin_s = bins // 2, 2 * self.bin_s
        firsts = np.append(0, np.flatnonzero(np.diff(bins)) + 1)
        self._bins = bins[firsts]
        self.low_w = np.minimum.reduceat(np.append(self.low_w, power_w), firsts)
        self.high_w = np.maximum.reduceat(np.append(self.high_w, power_w), firsts)
