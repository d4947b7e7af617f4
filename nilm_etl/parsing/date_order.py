"""Which part of a written date is the day, the month and the year. A file's dates are judged together."""

import re
from collections.abc import Sequence
from datetime import date
from itertools import pairwise

from nilm_etl.core.errors import InputError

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
MONTH = rf"(?:{'|'.join(_MONTHS)})[a-zç]*\.?"
YEARS = range(1900, 2201)

_Fields = tuple[Sequence[str], str | None]  # a date's three numbers, and their order if its spelling shows it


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
        raise InputError(
            f"the dates mix day first and month first: see {_first_invalid(texts, days)}; use one order"
        )
    return days


def _span(days: list[date | None]) -> int:
    numbers = [day.toordinal() for day in days if day] or [0]
    return max(numbers) - min(numbers)


def _first_invalid(texts: Sequence[str], days: list[date | None]) -> str:
    return next(text for text, day in zip(texts, days, strict=True) if text and day is None)


def _fields(text: str) -> _Fields:
    numbers = re.findall(r"\d+", text)
    if name := re.search(MONTH, text.lower()):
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
