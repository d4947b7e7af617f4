"""Each load is scaled by the range that it has had so far, never by a later one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nilm_etl.jit import kernel

_GLITCH = 100  # times the usual peak of the largest load; one such value would flatten a load for good
_IDLE = 0.002  # of the widest range; the flicker of an idle circuit is not stretched beyond this


@dataclass(frozen=True)
class Range:
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def empty(cls, loads: int) -> "Range":
        return cls(np.full(loads, np.inf), np.full(loads, -np.inf))

    def widened(self, columns: np.ndarray, *, shared: bool) -> "Range":
        """The range that also holds these readings. `shared` gives all loads one range."""
        low, high = columns.min(axis=1), columns.max(axis=1)
        known = max(self.high.max(), -self.low.min(), 0.0)
        if max(high.max(), -low.min()) > _GLITCH * known:
            sizes = np.abs(columns)
            usual = max(known, np.sort(sizes)[:, int(0.95 * (sizes.shape[1] - 1))].max())
            believed = sizes <= (_GLITCH * usual or np.inf)
            believed[~believed.any(axis=1)] = True
            low = columns.min(axis=1, where=believed, initial=np.inf)
            high = columns.max(axis=1, where=believed, initial=-np.inf)
        low, high = np.minimum(low, self.low), np.maximum(high, self.high)
        if shared:
            low[:], high[:] = low.min(), high.max()
        return Range(low, high)

    @cached_property
    def span(self) -> np.ndarray:
        widths = self.high - self.low
        return np.maximum(widths, max(_IDLE * widths.max(), 1e-12))

    def scale_columns(self, columns: np.ndarray) -> np.ndarray:
        """Readings as the methods take them: float32 in [0, 1], clipped to the range."""
        return _scale(columns, self.low, self.span)

    def scale(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.low) / self.span

    def unscale(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.span + self.low


def as_columns(rows: np.ndarray) -> np.ndarray:
    return np.array(rows.T, dtype=np.float64, order="C")


@kernel
def _scale(columns: np.ndarray, low: np.ndarray, span: np.ndarray) -> np.ndarray:
    scaled = np.empty(columns.shape, np.float32)
    for load in range(columns.shape[0]):
        start, factor = low[load], 1 / span[load]
        for reading in range(columns.shape[1]):
            value = (columns[load, reading] - start) * factor
            scaled[load, reading] = 0.0 if value < 0 else 1.0 if value > 1 else value
    return scaled
