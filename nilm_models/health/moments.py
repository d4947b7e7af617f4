"""Times as users give them, where a bare day means all of it."""

from datetime import date, datetime

from nilm_etl.parsing.dates import match_stamp, to_utc

Moment = str | date | datetime


def day_or_moment(given: Moment, zone: str | None) -> date | float:
    """A day, or Unix seconds. A time without an offset is in `zone`."""
    if isinstance(given, str):
        found = match_stamp(given.strip())
        if found and not (found["clock"] or found["hour"]):
            return to_utc(given, None).date()
    elif not isinstance(given, datetime):
        return given
    return to_utc(given, zone).timestamp()
