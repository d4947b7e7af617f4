"""How dates and times are written, and one of them as a moment in UTC.

The patterns suit both `re` and Arrow, so that a cell and a column are read by the same rules.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import pairwise
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from nilm_etl.core.errors import InputError

DAY_S = 86_400
ONE_DAY = timedelta(days=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# How each month's name starts in English, German, French, Spanish, Portuguese, Italian, Dutch and Swedish.
_MONTHS = (
    *("jan|jän|ene|gen", "feb|f[eé]v", "mar|mär|mrz|mrt|maa", "apr|avr|abr", "may|mai|mei|mag|maj"),
    *(
        "jun|juin|giu",
        "jul|juil|lug",
        "aug|ao[uû]|ago",
        "sep|set",
        "oct|okt|out|ott",
        "nov",
        "d[eé]c|dez|dic",
    ),
)
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-zç]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:\d{4}|'?\d{2}(?:\b|[T_]))"
_DATE = "|".join(
    (
        r"\d{4}[-/._ ] ?\d{1,2}[-/._ ] ?\d{1,2}\.?",
        rf"\d{{1,2}}[-/.] ?\d{{1,2}}[-/.] ?{_YEAR}",
        r"\d{1,2} \d{1,2} \d{4}",
        rf"\d{{4}}[-/ ]{_MONTH}[-/ ]\d{{1,2}}",
        rf"(?:{_DAY}(?: of | de |[-/ ])?{_MONTH}|{_MONTH}[-/ ]{_DAY}),?(?: de |[-/ ])?{_YEAR}",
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
    (rf"(?i)^{_WEEKDAY}({_MONTH} \d\d?) (\d\d?:\d\d[\d:.]*(?: \S+)?) (\d{{4}})$", r"\1 \3 \2"),
    (rf"(?i)^(\d\d?:\d\d[\d:.]*(?:{_HALF_DAY})?|\d\d?{_HALF_DAY}),? (?:on )?{_WEEKDAY}({_DATE})", r"\2 \1"),
    (r"(\d{4}|\d{4}-\d\d-\d\d):(\d\d:)", r"\1 \2"),
    (" $", ""),
)
_OFFSET = re.compile(r"(?i)\(?(?:Z|UTC|GMT)?\s*([-+])(\d{1,2}):?(\d\d)?\)?(?:\s*[\[(/A-Z].*|\s+[-–].*)?")
_ZERO_OFFSET = re.compile(r"(?i)\(?(?:Z|UTC|GMT)\)?(?:\s*(?:/|[-–] |to ).*)?")
YEARS = range(1900, 2201)
_UNIX_SECONDS = (3e8, 5e9)  # 1979 to 2128
_ISO_EXAMPLE = "write it like 2024-03-01T12:00:00+01:00"
SECOND_FRACTIONS = (1.0, 1e-3, 1e-6, 1e-9)

_Fields = tuple[Sequence[str], str | None]  # a date's three numbers, and their order if its spelling shows it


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
    raise InputError(f"{text!r} is not a date and time; {_ISO_EXAMPLE}")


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


def read_dates(texts: Sequence[str], order: str | None) -> list[date | None]:
    """A file's distinct dates, all in one order: `order`, or the one under which most of them exist."""
    fields = [_fields(text) for text in texts]
    if order is None and not all(fixed for _, fixed in fields):
        return _mend_half_converted(fields, _in_likeliest_order(texts, fields))
    days = _in_order(fields, order or "ymd")
    if days.count(None) > 1 + texts.count("") + len(texts) // 20:
        raise InputError(f"{_first_invalid(texts, days)} is no date; check the file and --date-order")
    return _mend_half_converted(fields, days)


def _mend_half_converted(fields: list[_Fields], days: list[date | None]) -> list[date | None]:
    """A spreadsheet that expects the other order swaps day and month where it can, and leaves the rest.

    The swap is undone if that brings each date nearer to the next.
    """
    converted = {day for day, (_, fixed) in zip(days, fields, strict=True) if day and fixed}
    left = {day for day, (_, fixed) in zip(days, fields, strict=True) if day and not fixed}
    if not left or any(day.day > 12 for day in converted) or any(day.day <= 12 for day in left):
        return days
    mended = [date(day.year, day.day, day.month) if day and day in converted else day for day in days]

    def travel(dates: list[date | None]) -> int:
        return sum(abs((second - first).days) for first, second in pairwise(filter(None, dates)))

    return min(days, mended, key=travel)


def _in_likeliest_order(texts: Sequence[str], fields: list[_Fields]) -> list[date | None]:
    readings = {order: _in_order(fields, order) for order in ("dmy", "mdy", "ymd")}
    fewest = min(days.count(None) for days in readings.values())
    best = {order: days for order, days in readings.items() if days.count(None) == fewest}
    if len(best) > 1 and "ymd" in best:
        # Two-digit years: taking the day for the year scatters a month over thirty years.
        narrowest = all(_span(best["ymd"]) < _span(days) for order, days in best.items() if order != "ymd")
        best = {order: days for order, days in best.items() if (order == "ymd") == narrowest}
    if "dmy" in best and all(
        "." in text for text, (_, fixed) in zip(texts, fields, strict=True) if not fixed
    ):
        best = {"dmy": best["dmy"]}  # points are used only where the day comes first
    (order, days), *others = best.items()
    for _, other in others:
        for text in (text for text, one, two in zip(texts, days, other, strict=True) if one != two):
            raise InputError(
                f"{text} may be day first or month first, and no date in the file "
                "settles it. Give --date-order dmy or --date-order mdy"
            )
    swapped = readings["mdy" if order == "dmy" else "dmy"]
    if sum(not day and bool(other) for day, other in zip(days, swapped, strict=True)) > 1:
        raise InputError(f"the dates mix day first and month first: see {_first_invalid(texts, days)}")
    return days


def _span(days: list[date | None]) -> int:
    numbers = [day.toordinal() for day in days if day] or [0]
    return max(numbers) - min(numbers)


def _first_invalid(texts: Sequence[str], days: list[date | None]) -> str:
    return next(text for text, day in zip(texts, days, strict=True) if text and day is None)


def _fields(text: str) -> _Fields:
    numbers = re.findall(r"\d+", text)
    if name := re.search(_MONTH, text.lower()):
        month = next(number for number, starts in enumerate(_MONTHS, 1) if re.match(starts, name[0]))
        day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
        return (year, str(month), day), "ymd"
    if len(numbers) < 3:
        return (text[:4] or "0", text[4:6] or "0", text[6:] or "0"), "ymd"
    return numbers, "ymd" if len(numbers[0]) == 4 else None


def _in_order(fields: list[_Fields], order: str) -> list[date | None]:
    return [_date(*(numbers[(fixed or order).index(part)] for part in "ymd")) for numbers, fixed in fields]


def _date(year: str, month: str, day: str) -> date | None:
    full_year = int(year) + (len(year) == 2) * (1900 if int(year) >= 69 else 2000)  # as `strptime` has it
    try:
        return date(full_year, int(month), int(day)) if full_year in YEARS else None
    except ValueError:
        return None
