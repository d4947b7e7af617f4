"""Intervals of a local clock and calendar, and a site's energy summed over them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

import numpy as np
import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME
from nilm_etl.parsing.dates import DAY_S
from nilm_models.fleet.days import LocalDays
from nilm_models.fleet.minutes import EnergyMinutes, read_minutes

_DAY_MINUTES = DAY_S // 60
_MINUTES = {"min": 1, "minute": 1, "h": 60, "hour": 60, "d": _DAY_MINUTES, "day": _DAY_MINUTES}
_CALENDAR_UNITS = {"w": "W", "week": "W", "mo": "M", "month": "M", "y": "Y", "year": "Y"}
_LONGEST_DAYS = {"D": 2, "W": 8, "M": 32, "Y": 367}  # with room for a clock change
_MONDAY_TO_THURSDAY = 3  # NumPy's weeks start on Thursday
_WHOLE_MINUTE_S = 59  # a few cycles are lost between two files, which leaves no minute partial

ENERGY_SCHEMA = pa.schema(
    {
        "time": UTC_TIME,
        "end": UTC_TIME,
        "appliance": pa.string(),
        "energy_wh": pa.float64(),
        "coverage": pa.float64(),
        "partial": pa.bool_(),
        "trusted": pa.bool_(),
    }
)


@dataclass(frozen=True)
class ClockInterval:
    """A `unit` of the calendar in NumPy's letters, or so many `minutes` of a day."""

    unit: str = "D"
    minutes: int = _DAY_MINUTES

    @classmethod
    def named(cls, text: str) -> "ClockInterval":
        if written := re.fullmatch(r"(\d{0,4}) ?([a-z]+?)s?", re.sub(r"(?<=\d)m$", "min", text).lower()):
            count, unit = int(written[1] or 1), written[2]
            if unit in _CALENDAR_UNITS and count == 1:
                return cls(_CALENDAR_UNITS[unit])
            if (minutes := count * _MINUTES.get(unit, 0)) and _DAY_MINUTES % minutes == 0:
                return cls(minutes=minutes)
        raise InputError(
            "the interval must be day, week, month or year, or minutes that divide a day, as 15min or 1h"
        )

    def starts_s(self, first: datetime, last: datetime, zone: tzinfo) -> np.ndarray:
        """The Unix times at which intervals start, from at most `first` until after `last`."""
        margin = timedelta(_LONGEST_DAYS[self.unit])
        days = LocalDays(first - margin, last + margin, zone)
        if self.minutes == _DAY_MINUTES:
            periods = (days.dates + _MONDAY_TO_THURSDAY * (self.unit == "W")).astype(f"M8[{self.unit}]")
            return days.starts_s[np.unique(periods, return_index=True)[1]]
        unix_s = np.arange(days.starts_s[0], days.starts_s[-1], 60)
        _, clock = days.locate(unix_s)
        # An hour that autumn repeats is another interval, and spring may jump over an interval's start.
        return unix_s[(clock % self.minutes == 0) | (np.diff(clock // self.minutes, prepend=-1) != 0)]


def energy_by_interval(
    storage: Storage,
    site: str | None,
    start: datetime | None,
    stop: datetime | None,
    interval: ClockInterval,
    zone: tzinfo,
) -> Iterator[pa.Table]:
    """In order, a row for each interval and appliance that has energy. No interval is split between tables.

    An interval that reaches beyond `start` or `stop` holds only the minutes between them, and is partial.
    """
    sums = None
    for month in read_minutes(storage, site, start, stop):
        sums = _Sums(month, interval, zone, sums)
        yield sums.table(slice(-1))
    if sums:
        yield sums.table(slice(-1, None))


class _Sums:
    """A month's minutes by interval. The last interval may run on into later months, which take it over."""

    def __init__(
        self, month: EnergyMinutes, interval: ClockInterval, zone: tzinfo, before: "_Sums | None"
    ) -> None:
        self.names: list[str] = sorted({*month.names, *(before.names if before else ())})
        appliance = np.array([self.names.index(name) for name in month.names])[month.appliance]
        first, last = (datetime.fromtimestamp(s, zone) for s in month.unix_s[[0, -1]])
        starts_s = interval.starts_s(first, last, zone)
        place = starts_s.searchsorted(month.unix_s, "right") - 1
        spans = np.c_[starts_s[:-1], starts_s[1:]][place[0] : place[-1] + 1]
        place -= place[0]
        if before and before.spans[-1, 0] < spans[0, 0]:
            spans, place = np.r_[before.spans[-1:], spans], place + 1
        self.spans: np.ndarray = spans

        by_minute = (month.recorded_s, month.recorded_s >= _WHOLE_MINUTE_S, ~month.trusted)
        self.figures: np.ndarray = np.array([np.bincount(place, each, len(spans)) for each in by_minute])
        cell, shape = place[month.minute] * len(self.names) + appliance, (len(spans), len(self.names))
        self.wh: np.ndarray = np.bincount(cell, month.wh, np.prod(shape)).reshape(shape)
        self.present = np.zeros(shape, bool)
        self.present.flat[cell] = True
        if before:
            columns = [self.names.index(name) for name in before.names]
            self.figures[:, 0] += before.figures[:, -1]
            self.wh[0, columns] += before.wh[-1]
            self.present[0, columns] |= before.present[-1]

    def table(self, intervals: slice) -> pa.Table:
        place, appliance = np.nonzero(self.present[intervals])
        start_s, end_s = self.spans[intervals][place].T
        recorded_s, whole_minutes, doubtful_minutes = self.figures[:, intervals][:, place]
        columns = [
            start_s * 10**6,
            end_s * 10**6,
            pa.array(self.names).take(appliance),
            self.wh[intervals][place, appliance],
            np.minimum(recorded_s / (end_s - start_s), 1),
            60 * whole_minutes < end_s - start_s,
            doubtful_minutes == 0,
        ]
        return pa.table(columns, schema=ENERGY_SCHEMA)
