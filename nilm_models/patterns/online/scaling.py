"""Each load is scaled by the range that it has had so far, never by a later one."""

from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import kernel

_GLITCH = 100  # times the usual peak of the largest load; one such value would flatten a load for good
_USUAL_PEAK = 0.995  # a quantile, high enough to hold a car's weekly charge
# A load that varies by less, of its own level or of the largest load's peak, only flickers. It is not
# stretched to look like the others, and two levels that differ by less are one.
LEAST_OF_LOAD, _LEAST_OF_LARGEST = 0.04, 0.005
_FLICKER_SPAN = 20  # times that least range


class Range(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    span: np.ndarray

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> "Range":
        return cls(low, high, _span(low, high))

    @classmethod
    def empty(cls, loads: int) -> "Range":
        return cls.between(np.full(loads, np.inf), np.full(loads, -np.inf))

    def widened(self, columns: np.ndarray, *, shared: bool) -> "Range":
        """The range that also holds these readings. `shared` gives all loads one range."""
        low, high, known, peak = _extremes(columns, self.low, self.high)
        if peak > _GLITCH * known:
            limit = max(_GLITCH * known, glitch_limit(columns))
            if 0 < limit < peak:
                believed = np.abs(columns) <= limit
                believed[~believed.any(axis=1)] = True
                low = np.minimum(columns.min(axis=1, where=believed, initial=np.inf), self.low)
                high = np.maximum(columns.max(axis=1, where=believed, initial=-np.inf), self.high)
        if shared:
            low[:], high[:] = low.min(), high.max()
        return Range.between(low, high)

    def scale_columns(self, columns: np.ndarray) -> np.ndarray:
        """Readings as the methods take them: float32 in [0, 1], clipped to the range."""
        return _scale(columns, self.low, self.span)

    def scale(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.low) / self.span

    def unscale(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.span + self.low


def glitch_limit(columns: np.ndarray) -> float:
    """A value of a greater size is a fault of the meter. It is 0 if the loads are nearly always 0."""
    rank = int(_USUAL_PEAK * (columns.shape[1] - 1))
    return _GLITCH * float(np.partition(np.abs(columns), rank)[:, rank].max())


def as_columns(rows: np.ndarray) -> np.ndarray:
    return np.array(rows.T, dtype=np.float64, order="C")


@kernel
def _span(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    spans, largest = np.empty(len(low)), -np.inf
    for load in range(len(low)):
        largest = max(largest, high[load], -low[load])
    for load in range(len(low)):
        least = max(LEAST_OF_LOAD * max(high[load], -low[load]), _LEAST_OF_LARGEST * largest, 1e-12)
        spans[load] = high[load] - low[load] if high[load] - low[load] > least else _FLICKER_SPAN * least
    return spans


@kernel
def _extremes(
    columns: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The range with the readings in it, and the largest magnitude without them and with them."""
    lower, higher = low.copy(), high.copy()
    for load in range(len(columns)):
        least, most = low[load], high[load]
        for value in columns[load]:
            least, most = min(least, value), max(most, value)
        lower[load], higher[load] = least, most
    return lower, higher, max(high.max(), -low.min(), 0.0), max(higher.max(), -lower.min())


@kernel
def _scale(columns: np.ndarray, low: np.ndarray, span: np.ndarray) -> np.ndarray:
    scaled = np.empty(columns.shape, np.float32)
    for load in range(columns.shape[0]):
        start, factor = low[load], 1 / span[load]
        for reading in range(columns.shape[1]):
            value = (columns[load, reading] - start) * factor
            scaled[load, reading] = 0.0 if value < 0 else 1.0 if value > 1 else value
    return scaled
