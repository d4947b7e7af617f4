"""Dates and times as people write them, turned into UTC."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from nilm_etl.core.errors import InputError

_UNIX_SECONDS = re.compile(r"\d{9,10}(\.\d*)?")
_ISO_EXAMPLE = "write it like 2024-03-01T12:00:00+01:00"


def zone_named(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"timezone {name!r} is unknown; use a name such as Europe/Berlin or UTC") from None


def to_utc(moment: str | datetime, timezone: str | None) -> datetime:
    """A moment without an offset is in `timezone`, or in UTC."""
    parsed = _parse(moment.strip()) if isinstance(moment, str) else moment
    if parsed.tzinfo is None:
        parsed = parsed.replace(tzinfo=zone_named(timezone) if timezone else UTC)
        if parsed.utcoffset() != parsed.replace(fold=1).utcoffset():
            raise InputError(f"the time {moment} falls in a clock change in {timezone}; {_ISO_EXAMPLE}")
    return parsed.astimezone(UTC)


def _parse(text: str) -> datetime:
    if _UNIX_SECONDS.fullmatch(text):
        return datetime.fromtimestamp(float(text), UTC)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return _parse_local_spelling(text)


def _parse_local_spelling(text: str) -> datetime:
    from dateutil import parser

    def offset(name: str | None, seconds: int | None) -> int | None:
        if name not in (None, "UTC", "GMT", "Z"):
            raise ValueError(name)  # abbreviations such as CST name several zones
        return seconds

    day_may_lead = not re.match(r"\d{4}", text) and not re.search(r"(?i)[a-z]{3}\W+\d", text)
    day_leads = bool(re.match(r"\d\d?\.\d\d?\.", text))  # points are used only where the day comes first
    try:
        # Two readings with different defaults agree only if the text settles year, month and day.
        one = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=offset, dayfirst=day_leads)
        other = parser.parse(text, default=datetime(2004, 3, 2), tzinfos=offset, dayfirst=day_may_lead)
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a date and time; {_ISO_EXAMPLE}") from None
    if one != other:
        raise InputError(f"the date in {text!r} can be read in more than one way; {_ISO_EXAMPLE}")
    return one
