"""A meter's readings summed by the day. Every figure in a finding is a plain mean taken from these sums."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nilm_etl.core.jit import kernel
from nilm_etl.meters import Loads
from nilm_etl.meters.readings.clock_changes import HOUR, count_since_1970

# A day has four parts of six hours: long enough that a clock change moves none of them by much.
PARTS, PART_HOURS = 4, 6
ALL_DAYS, WEEKDAYS, WEEKENDS = range(3)
_LEAST_OF_WHOLE = 0.001  # of the whole load; less is the flicker of an idle circuit
_MOST_UNKNOWN_WEATHER = 0.1  # of the rows; longer gaps cannot be bridged
_WHOLE_DAY = 0.8  # of a day's readings; fewer are not like the day's mean


@dataclass(frozen=True)
class Days:
    """The arrays are shaped (loads, parts of the day, days), and leave missing readings out."""

    dates: np.ndarray  # those with readings
    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray
    readings_a_day: float
    weights: np.ndarray  # of each load in the whole load; 0 for a sub-meter behind a main meter
    factors: np.ndarray  # turn each load into the whole load's unit
    temperature: np.ndarray | None  # each day's mean outdoors

    @classmethod
    def of(cls, loads: Loads, clock: np.ndarray, values: np.ndarray) -> "Days":
        """`clock` and `values` are the rows of `loads` to use."""
        hours = count_since_1970(clock, HOUR)
        numbers = np.maximum.accumulate(hours // 24)  # a clock that goes back reopens no day
        begins = np.diff(numbers, prepend=numbers[0] - 1) > 0
        counts, sums, squares = _totals(
            np.ascontiguousarray(values.T), begins.cumsum() - 1, (hours - hours // 24 * 24) // PART_HOURS
        )
        dates, a_day = numbers[begins].astype("M8[D]"), float(np.timedelta64(1, "D") / loads.interval)
        return cls(
            dates, counts, sums, squares, a_day, loads.weights, loads.factors, _temperature(loads, dates)
        )

    @cached_property
    def weekdays(self) -> np.ndarray:
        """Monday is 0."""
        return (self.dates.astype(np.int64) + 3) % 7

    @cached_property
    def whole(self) -> np.ndarray:
        """(loads, days): whether nearly all of the day was read."""
        return self.counts.sum(axis=1) >= _WHOLE_DAY * self.readings_a_day

    @cached_property
    def means(self) -> np.ndarray:
        """(loads, days), and NaN for a day that is not whole."""
        return np.where(self.whole, ratio(self.sums.sum(axis=1), self.counts.sum(axis=1)), np.nan)

    @cached_property
    def part_means(self) -> np.ndarray:
        """(loads, parts, days) likewise, with a single part if the readings are too few for more."""
        if self.readings_a_day < PARTS:
            return np.ascontiguousarray(self.means[:, None])
        return np.where(self.whole[:, None], ratio(self.sums, self.counts), np.nan)

    @cached_property
    def _by_day(self) -> np.ndarray:
        return np.array([self.sums.sum(axis=1), self.counts.sum(axis=1), self.whole])

    def least_changes(self, days: slice) -> np.ndarray:
        """For each load, the smallest change that matters beside the whole load of those days."""
        return _LEAST_OF_WHOLE * np.fmax(np.abs(self.mean(days)), 0) @ np.abs(self.weights) / self.factors

    def between(self, first: np.datetime64, stop: np.datetime64) -> slice:
        return slice(int(self.dates.searchsorted(first)), int(self.dates.searchsorted(stop)))

    def mean(self, days: slice, kind: int = ALL_DAYS, part: int | None = None) -> np.ndarray:
        """Each load's mean reading on those days of a kind, in one part of the day or in all."""
        if kind == ALL_DAYS and part is None:
            return ratio(*self._by_day[:2, :, days].sum(axis=2))
        return ratio(self._total(self.sums, days, kind, part), self._total(self.counts, days, kind, part))

    def mean_of_weeks(self, first: np.datetime64, weeks: int) -> np.ndarray:
        """NaN for a load that was not read on most of their days."""
        sums, counts, whole_days = self._by_day[:, :, self.between(first, first + 7 * weeks)].sum(axis=2)
        return sums / np.where(2 * whole_days > 7 * weeks, counts, np.nan)

    def deviation(self, days: slice, kind: int = ALL_DAYS) -> np.ndarray:
        """Each load's standard deviation."""
        squares = ratio(*(self._total(each, days, kind, None) for each in (self.squares, self.counts)))
        return np.sqrt(np.maximum(squares - self.mean(days, kind) ** 2, 0))

    def _total(self, cells: np.ndarray, days: slice, kind: int, part: int | None) -> np.ndarray:
        chosen = cells[:, :, days] if part is None else cells[:, part : part + 1, days]
        if kind != ALL_DAYS:
            chosen = chosen[:, :, (self.weekdays[days] < 5) == (kind == WEEKDAYS)]
        return chosen.sum(axis=(1, 2))


def ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """NaN where nothing was counted."""
    return sums / np.where(counts > 0, counts, np.nan)


def whole_load(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From the loads' means, along the first axis. A missing load matters only if it is part of the whole."""
    return weights[weights != 0] @ means[weights != 0]


def _temperature(loads: Loads, dates: np.ndarray) -> np.ndarray | None:
    if loads.temperature is None or (missing := np.isnan(loads.temperature)).mean() > _MOST_UNKNOWN_WEATHER:
        return None
    known, day = np.unique(loads.clock[~missing].astype("M8[D]"), return_inverse=True)
    means = np.bincount(day, loads.temperature[~missing]) / np.bincount(day)
    return np.interp(dates.astype(int), known.astype(int), means)


@kernel
def _totals(columns: np.ndarray, day: np.ndarray, part: np.ndarray) -> np.ndarray:
    totals = np.zeros((3, len(columns), PARTS, day[-1] + 1))
    for row in range(len(day)):
        for load in range(len(columns)):
            value = columns[load, row]
            if not np.isnan(value):
                totals[0, load, part[row], day[row]] += 1
                totals[1, load, part[row], day[row]] += value
                totals[2, load, part[row], day[row]] += value * value
    return totals
