"""Days on a local clock, which may have 23 or 25 hours."""

from datetime import date, datetime, time, tzinfo

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import DAY_S, ONE_DAY, midnight, to_utc


def read_day(day: str | date) -> date:
    """Raises InputError for text that is no date, or could be two."""
    if isinstance(day, date):
        return date(day.year, day.month, day.day)
    try:
        moment = to_utc(day, None)
    except InputError:
        moment = None
    if moment is None or moment.time() != time():
        raise InputError(f"{day!r} is not clearly a date; write it like 2024-03-01")
    return moment.date()


class LocalDays:
    """The days that the time from `start` until `stop` touches."""

    def __init__(self, start: datetime, stop: datetime, zone: tzinfo) -> None:
        self.start, self.stop, self.zone = start, stop, zone
        first, last = (
            datetime.fromtimestamp(s, zone).date() for s in (start.timestamp(), stop.timestamp() - 1)
        )
        self.dates = np.arange(np.datetime64(first), np.datetime64(last + ONE_DAY))
        starts = [midnight(day, zone).timestamp() for day in [*self.dates.tolist(), last + ONE_DAY]]
        self.starts_s = np.array(starts, np.int64)
        self.length_s = np.diff(self.starts_s)
        self.within_s = np.diff(self.starts_s.clip(int(start.timestamp()), int(stop.timestamp())))

    def __len__(self) -> int:
        return len(self.dates)

    def locate(self, unix_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each moment's day, as an index, and the minute that the clock shows then."""
        day = self.starts_s.searchsorted(unix_s, "right") - 1
        minute = (unix_s - self.starts_s[day]) // 60
        for at in np.flatnonzero(self.length_s[day] != DAY_S):
            clock = datetime.fromtimestamp(unix_s[at], self.zone)
            minute[at] = 60 * clock.hour + clock.minute
        return day, minute
