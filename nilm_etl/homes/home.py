"""A home's mains and sub-meters, side by side."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.homes.series import MeterPower, usual_interval_s
from nilm_etl.parsing.dates import DAY_S

# Ten years by the second. A grid has rows for its gaps too, so one stray date could fill the memory.
_MOST_GRID_ROWS = 320_000_000
_SAME_INTERVAL = 0.1  # the share by which a logger's minute may be too long or too short
_LEAST_COVER = 0.5  # of a reading of the mains, for a sub-meter to have a value there


@dataclass(frozen=True)
class Home:
    """One home's power, a row a reading of its mains.

    Parameters
    ----------
    site : str
        Its name.
    time : datetime64 array
        Each reading's start, rising. In UTC unless `zone` is None.
    interval_s : float
        The usual seconds from one reading to the next.
    mains_w : float32 array
        The mean power of the whole home, in watts. NaN is a gap.
    appliances_w : dict of str to float32 array
        The same for each appliance that is sub-metered.
    duration_s : array, optional
        The seconds that each reading of the mains stands for, so that its energy is `mains_w * duration_s`.
        By default, the interval.
    zone : str or None
        The zone or offset of the home's clock. None if the file's times name none, and stand as they are.
    notes : list of str
        Sentences on what was assumed or left out in reading it.
    register_wh : pair of float, or None
        Where the mains comes of a running register, its first and last count, in watt-hours.
    """

    site: str
    time: np.ndarray
    interval_s: float
    mains_w: np.ndarray
    appliances_w: dict[str, np.ndarray] = field(default_factory=dict)
    duration_s: np.ndarray = field(default_factory=lambda: np.empty(0))
    zone: str | None = "UTC"
    notes: list[str] = field(default_factory=list)
    register_wh: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not len(self.duration_s):
            object.__setattr__(self, "duration_s", np.where(np.isnan(self.mains_w), 0.0, self.interval_s))

    @classmethod
    def of(
        cls, site: str, mains: MeterPower, appliances: Iterable[tuple[str, MeterPower]], **details: Any
    ) -> Self:
        """Sub-meters are brought to the times of the mains. Those of one name, such as two legs, add up."""
        if not len(mains.watts):
            raise InputError(f"{site} has no reading of its mains: fill that column, or leave the file out")
        summed: dict[str, np.ndarray] = {}
        for name, series in appliances:
            summed[name] = summed.get(name, 0) + _beside(mains, series)
        metered = {name: watts for name, watts in summed.items() if not np.isnan(watts).all()}
        time, interval_s = _as_time(mains.start_s), usual_interval_s(mains.start_s)
        return cls(
            site, time, interval_s, mains.watts.astype(np.float32), metered, mains.duration_s, **details
        )

    @property
    def start_s(self) -> np.ndarray:
        """`time`, in seconds since 1970."""
        return self.time.astype("M8[us]").astype(np.int64) / 1e6

    def on_grid(self, interval_s: float) -> "Home":
        """The means over each `interval_s` seconds from the first reading to the last, with NaN in gaps.

        Energy is kept: where a gap takes part of an interval, `duration_s` is what is left of it.
        """
        return self.between(self._round_edges_s(interval_s), interval_s)

    def in_whole_readings(self, interval_s: float) -> "Home":
        """As `on_grid`, between the `sharp_edges_s`."""
        return self.between(self.sharp_edges_s(interval_s)[0], interval_s)

    def sharp_edges_s(self, interval_s: float) -> tuple[np.ndarray, int]:
        """The edges of rows that cut no reading in two, and the first row's number since 1970.

        A reading a minute that is stamped at 23 s past would else lie in two rows, and blur each switching.
        Readings at any other interval than about `interval_s` get the round edges of `on_grid`.
        """
        edges_s, start_s = self._round_edges_s(interval_s), self.start_s
        if abs(self.interval_s / interval_s - 1) > _SAME_INTERVAL or not np.fmod(start_s, interval_s).any():
            return edges_s, round(edges_s[0] / interval_s)
        # Each day has its own lag, so that no day's rows depend on where a file begins.
        edges_s = np.concatenate([[edges_s[0] - interval_s], edges_s, [edges_s[-1] + interval_s]])
        first, days = round(edges_s[0] / interval_s), (edges_s // DAY_S).astype(int)
        turns, sums = np.exp(2j * np.pi * start_s / interval_s), np.zeros(np.ptp(days) + 1, complex)
        np.add.at(sums, (start_s // DAY_S).astype(int) - days[0], turns)
        edges_s = edges_s + np.angle(sums)[days - days[0]] / (2 * np.pi) * interval_s
        bounds_s = np.union1d(start_s, start_s + self.duration_s)
        nearest_s = bounds_s[((bounds_s[1:] + bounds_s[:-1]) / 2).searchsorted(edges_s)]
        is_near = np.abs(nearest_s - edges_s) <= (1 + _SAME_INTERVAL) * interval_s / 2
        return np.maximum.accumulate(np.where(is_near, nearest_s, edges_s)), first

    def _round_edges_s(self, interval_s: float) -> np.ndarray:
        start_s = self.start_s
        first, stop = start_s[0] // interval_s, -(-(start_s[-1] + self.duration_s[-1] - 1e-3) // interval_s)
        if stop - first > _MOST_GRID_ROWS:
            days = self.time[[0, -1]].astype("M8[D]")
            raise InputError(f"{self.site} runs from {days[0]} to {days[1]}: split it, or mend a stray date")
        return np.arange(first, max(stop, first + 1) + 1) * interval_s

    def between(self, edges_s: np.ndarray, interval_s: float) -> "Home":
        """As `on_grid`, with rows from each of these Unix seconds to the next."""
        start_s = self.start_s

        def means(watts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            read = ~np.isnan(watts)
            series = MeterPower(start_s[read], self.duration_s[read], watts[read])
            return series.over(edges_s[:-1], edges_s[1:])

        mains_w, duration_s = means(self.mains_w)
        appliances_w = {name: _if_covered(*means(it), duration_s) for name, it in self.appliances_w.items()}
        return replace(
            self,
            time=_as_time(edges_s[:-1]),
            interval_s=float(interval_s),
            mains_w=mains_w,
            appliances_w=appliances_w,
            duration_s=duration_s,
        )


def _beside(mains: MeterPower, series: MeterPower) -> np.ndarray:
    return _if_covered(*series.over(mains.start_s, mains.start_s + mains.duration_s), mains.duration_s)


def _if_covered(watts: np.ndarray, read_s: np.ndarray, wanted_s: np.ndarray) -> np.ndarray:
    return np.where(read_s >= _LEAST_COVER * wanted_s, watts, np.float32("nan"))


def _as_time(seconds: np.ndarray) -> np.ndarray:
    return (seconds * 1e6).round().astype("M8[us]").astype("M8[ns]")
