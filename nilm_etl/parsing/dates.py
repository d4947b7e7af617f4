"""How dates and times are written, and one of them as a moment in UTC.

The patterns suit both `re` and Arrow, so that a cell and a column are read by the same rules.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.date_order import MONTH, read_dates

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
ONE_DAY = timedelta(days=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:\d{4}|'?\d{2}(?:\b|[T_]))"
_DATE = "|".join(
    (
        r"\d{4}[-/._ ] ?\d{1,2}[-/._ ] ?\d{1,2}\.?",
        rf"\d{{1,2}}[-/.] ?\d{{1,2}}[-/.] ?{_YEAR}",
        r"\d{1,2} \d{1,2} \d{4}",
        rf"\d{{4}}[-/ ]{MONTH}[-/ ]\d{{1,2}}",
        rf"(?:{_DAY}(?: of | de |[-/ ])?{MONTH}|{MONTH}[-/ ]{_DAY}),?(?: de |[-/ ])?{_YEAR}",
        r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d",
    )
)
_HALF_DAY = r"\s*[ap]\.? ?m\.?"
_CLOCK = rf"\d{{1,2}}(?:[:.h]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?:{_HALF_DAY})?|{_HALF_DAY})"
_WEEKDAY = r"(?:[a-zà-ü-]{2,13}\.?,? )??"
STAMP = (
    rf"(?i)^'?{_WEEKDAY}(?P<date>{_DATE})"
    rf"(?:(?:[\sT,_-]+| at )?(?P<clock>{_CLOCK}|\d{{6}}(?:\.\d+)?|\d{{4}})\s*(?P<tail>\D.*)?"
    r"|(?:[ T](?P<hour>\d\d?) ?h?)?Z?)$"
)
CLOCK = rf"(?i)^(?P<clock>{_CLOCK})(?:\s*(?:-|–|to|bis)\s*{_CLOCK}|\s*(?:uhr|h))?$"
# What brings the rarer orders and signs into STAMP's form.
REWRITES = (
    ("[\u00a0\u202f\\s]+", " "),
    (r'^="|"$', ""),
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일] ?", r"\1-\2-\3 "),
    (rf"(?i)^{_WEEKDAY}({MONTH} \d\d?) (\d\d?:\d\d[\d:.]*(?: \S+)?) (\d{{4}})$", r"\1 \3 \2"),
    (rf"(?i)^(\d\d?:\d\d[\d:.]*(?:{_HALF_DAY})?|\d\d?{_HALF_DAY}),? (?:on )?{_WEEKDAY}({_DATE})", r"\2 \1"),
    (r"(\d{4}|\d{4}-\d\d-\d\d):(\d\d:)", r"\1 \2"),
    (" $", ""),
)
_OFFSET = re.compile(r"(?i)\(?(?:Z|UTC|GMT)?\s*([-+])(\d{1,2}):?(\d\d)?\)?(?:\s*[\[(/A-Z].*|\s+[-–].*)?")
_ZERO_OFFSET = re.compile(r"(?i)\(?(?:Z|UTC|GMT)\)?(?:\s*(?:/|[-–] |to ).*)?")
_UNIX_SECONDS = (3e8, 5e9)  # 1979 to 2128
_ISO_EXAMPLE = "write it like 2024-03-01T12:00:00+01:00"
SECOND_FRACTIONS = (1.0, 1e-3, 1e-6, 1e-9)


def zone_named(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"timezone {name!r} is unknown; use a name such as Europe/Berlin or UTC") from None


def midnight(day: date, zone: tzinfo) -> datetime:
    return datetime.combine(day, time(), zone)


def to_utc(moment: str | datetime, timezone: str | None, *, fold: int | None = None) -> datetime:
    """A moment without an offset is in `timezone`, or in UTC.

    One in the hour that autumn repeats is refused, unless `fold` says which it is: 0 the first, 1 the second.
    """
    parsed = parse_moment(moment.strip()) if isinstance(moment, str) else moment
    if parsed.tzinfo is not None:
        return parsed.astimezone(UTC)
    zone = zone_named(timezone) if timezone else UTC
    first, second = (parsed.replace(tzinfo=zone, fold=it).astimezone(UTC) for it in (0, 1))
    if first > second or (first < second and fold is None):
        raise InputError(f"the time {moment} falls in a clock change in {timezone}; {_ISO_EXAMPLE}")
    return second if fold else first


def parse_moment(text: str) -> datetime:
    """With a zone only if the text gives one."""
    if re.fullmatch(r"\d{9,}(\.\d*)?", text) and not match_stamp(text) and (unit := unix_unit(float(text))):
        return datetime.fromtimestamp(float(text) * unit, UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if found := match_stamp(text):
        try:
            (day,) = read_dates([found["date"]], None)
        except InputError:
            raise InputError(
                f"the date in {text!r} can be read in more than one way; {_ISO_EXAMPLE}"
            ) from None
        seconds = seconds_of_day(found["clock"] or found["hour"] or "0")
        minutes = offset_minutes(found["tail"] or "")
        # Abbreviations such as CST name several zones.
        if day and seconds is not None and (minutes is not None or not found["tail"]):
            clock = datetime.combine(day, time()) + timedelta(seconds=seconds)
            return clock if minutes is None else clock.replace(tzinfo=UTC) - timedelta(minutes=minutes)
    if re.match(r"[3-6]\d{4}\b", text):
        raise InputError(f"{text!r} is a spreadsheet's count of days; format its column as a date and time")
    raise InputError(f"{text!r} is not a date and time; {_ISO_EXAMPLE}")


def in_one_order(stamps: Sequence[str]) -> list[str]:
    """A table's stamps with ISO dates, if one date such as 13/03/2024 tells how to read them all."""
    dates = [found["date"] if (found := match_stamp(stamp)) else "" for stamp in stamps]
    if written := [text for text in dates if text]:
        with suppress(InputError):  # which each stamp raises again when it is read
            days = dict(zip(written, read_dates(written, None), strict=True))
            return [
                it.replace(text, str(days.get(text) or text), 1)
                for it, text in zip(stamps, dates, strict=True)
            ]
    return list(stamps)


def match_stamp(text: str) -> re.Match[str] | None:
    """The parts of a date, with or without a time: `date`, `clock` or `hour`, and the `tail` after them."""
    if len(text) not in range(6, 100):
        return None
    if found := re.match(STAMP, text):
        return found
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    return re.match(STAMP, text)


def unix_unit(count: float, units_s: Sequence[float] = SECOND_FRACTIONS) -> float | None:
    """The seconds in one unit of a time since 1970, which its size gives away. None if it is no such time."""
    return next((unit for unit in units_s if _UNIX_SECONDS[0] < count * unit < _UNIX_SECONDS[1]), None)


def seconds_of_day(text: str) -> float | None:
    """The time of day that the text starts with, from 0:00 to 24:00. None if there is none."""
    found = re.match(r"(?i)(\d\d?)[:.h]?(\d\d)?[:.]?(\d\d)?([.,]\d+)?\s*(?:([ap])\.? ?m)?", text)
    if found is None:
        return None
    hours, minutes, seconds = (int(part or 0) for part in found.groups()[:3])
    if found[5]:
        hours = hours % 12 + 12 * (found[5].lower() == "p")
    total = 3600 * hours + 60 * minutes + seconds + float((found[4] or "0").replace(",", "."))
    return total if total <= DAY_S and minutes < 60 and seconds <= 60 else None


def offset_minutes(tail: str) -> int | None:
    """How far ahead of UTC the words after a time say that it is."""
    if found := _OFFSET.fullmatch(tail):
        return (60 * int(found[2]) + int(found[3] or 0)) * (-1 if found[1] == "-" else 1)
    return 0 if _ZERO_OFFSET.fullmatch(tail) else None
