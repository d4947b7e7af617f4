"""Days on a site's clock, and times as users give them, where a bare day means all of it."""

from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache

import numpy as np

from nilm_etl.parsing.dates import ONE_DAY, match_stamp, midnight, offset_minutes, to_utc, zone_named

Moment = str | date | datetime


def named_zone(name: str | None) -> str | None:
    """Days are cut in a zone that has a name, or else in UTC. A bare offset only tells when it is night."""
    return None if name is None or name[0] in "+-" else name


@lru_cache(4096)
def day_span_s(day: date, zone: str | None) -> tuple[int, int]:
    return int(midnight(day, clock(zone)).timestamp()), int(midnight(day + ONE_DAY, clock(zone)).timestamp())


def month_span_s(month: str | np.datetime64) -> tuple[float, float]:
    """In UTC."""
    first, stop = (np.datetime64(month) + np.arange(2)).astype("M8[s]").astype(float)
    return first, stop


def day_of(time_s: float, zone: str | None) -> date:
    return datetime.fromtimestamp(time_s, clock(zone)).date()


@cache
def clock(zone: str | None) -> tzinfo:
    if zone is None:
        return UTC
    return zone_named(zone) if named_zone(zone) else timezone(timedelta(minutes=offset_minutes(zone) or 0))


def day_or_moment(given: Moment, zone: str | None) -> date | float:
    """A day, or Unix seconds. A time without an offset is in `zone`."""
    if isinstance(given, str):
        found = match_stamp(given.strip())
        if found and not (found["clock"] or found["hour"]):
            return to_utc(given, None).date()
    elif not isinstance(given, datetime):
        return given
    return to_utc(given, zone).timestamp()
