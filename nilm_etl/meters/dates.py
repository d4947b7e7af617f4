"""Columns of text as dates and times of day. Each distinct text is parsed once."""

import re
from datetime import date, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.errors import InputError

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_DATE = "|".join(
    (
        r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
        r"\d{1,2}[-/.] ?\d{1,2}[-/.] ?(?:\d{4}|\d{2})",
        rf"\d{{4}}[-/ ]{_MONTH}[-/ ]\d{{1,2}}",
        rf"(?:{_DAY}[-/ ]?{_MONTH}|{_MONTH}[-/ ]{_DAY}),?[-/ ]?(?:\d{{4}}|\d{{2}})",
        r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d",
    )
)
_HALF_DAY = r"\s*[ap]\.?m\.?"
_CLOCK = rf"\d{{1,2}}(?:[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?:{_HALF_DAY})?|{_HALF_DAY})"
STAMP = (
    rf"(?i)^'?(?:[a-z]{{2,9}}\.?,? )??(?P<date>{_DATE})"
    rf"(?:(?:[\sT,_:-]+| at )?(?P<clock>{_CLOCK}|\d{{6}}|\d{{4}})\s*(?P<tail>\D.*)?|Z?)$"
)
CLOCK = rf"(?i)^(?P<clock>{_CLOCK})(?:\s*(?:-|–|to)\s*{_CLOCK})?$"
_OFFSET = re.compile(r"(?i)(?:Z|UTC|GMT)?\s*(?:([-+])(\d{1,2}):?(\d\d)?)?(?:\s*[\[(A-Z].*)?")
_EARLIEST, _LATEST = 1900, 2200


class Stamps(NamedTuple):
    clock: np.ndarray  # datetime64[us] as written; NaT where there is none
    offset: np.ndarray | None  # timedelta64 ahead of UTC, where the file says

    def take(self, rows: np.ndarray) -> "Stamps":
        return Stamps(self.clock[rows], None if self.offset is None else self.offset[rows])


def parse_stamps(column: pd.Series, date_order: str | None) -> Stamps:
    codes, texts = pd.factorize(column.fillna(""))
    parts = pc.extract_regex(pa.array(texts), STAMP)
    days, clocks, tails = (pc.struct_field(parts, name).fill_null("").to_pandas() for name in range(3))
    day_codes, day_texts = pd.factorize(days)
    clock = _parse_dates(list(day_texts), date_order)[day_codes] + parse_clocks(clocks.replace("", "0:00"))
    tail_codes, tail_texts = pd.factorize(tails)
    offset = np.array([_offset(tail) for tail in tail_texts], "m8[m]")[tail_codes]
    stated = ~np.isnat(offset[~np.isnat(clock)])
    return Stamps(clock[codes], offset[codes] if stated.all() else None)


def parse_clocks(column: pd.Series) -> np.ndarray:
    codes, texts = pd.factorize(column.fillna(""))
    return np.array([_seconds(text) for text in texts], "m8[s]").astype("m8[us]")[codes]


def _seconds(text: str) -> int | None:
    found = re.match(r"(?i)(\d\d?)[:.]?(\d\d)?[:.]?(\d\d)?([.,]\d+)?\s*(?:([ap])\.?m)?", text)
    if found is None:
        return None
    hours, minutes, seconds = (int(part or 0) for part in found.groups()[:3])
    if found[5]:
        hours = hours % 12 + 12 * (found[5].lower() == "p")
    total = 3600 * hours + 60 * minutes + seconds + round(float((found[4] or "0").replace(",", ".")))
    return total if total <= 86400 and minutes < 60 else None


def _offset(tail: str) -> int | None:
    found = _OFFSET.fullmatch(tail)
    if found is None or not found[1]:
        return 0 if tail.upper() in ("Z", "UTC", "GMT") else None
    return (60 * int(found[2]) + int(found[3] or 0)) * (-1 if found[1] == "-" else 1)


def _parse_dates(texts: list[str], order: str | None) -> np.ndarray:
    """All of a file's dates are read in one order: the one under which most of them exist."""
    fields = [_fields(text) for text in texts]
    if order is not None or all(fixed for _, fixed in fields):
        days = _in_order(fields, order or "ymd")
        if np.isnat(days).sum() > 1 + sum(text == "" for text in texts) + len(texts) // 20:
            raise InputError(f"{_first_invalid(texts, days)} is no date; check the file and --date-order")
        return days
    readings = {order: _in_order(fields, order) for order in ("dmy", "mdy", "ymd")}
    invalid = {order: int(np.isnat(days).sum()) for order, days in readings.items()}
    best = {order: days for order, days in readings.items() if invalid[order] == min(invalid.values())}
    if len(best) > 1 and "ymd" in best:
        # Two-digit years: taking the day for the year scatters a month over thirty years.
        spans = {order: np.nanmax(days) - np.nanmin(days) for order, days in best.items()}
        narrowest = all(spans["ymd"] < span for order, span in spans.items() if order != "ymd")
        best = {order: days for order, days in best.items() if (order == "ymd") == narrowest}
    (order, days), *others = best.items()
    for _, other in others:
        if (differ := days.view(np.int64) != other.view(np.int64)).any():
            raise InputError(
                f"{texts[differ.argmax()]} may be day first or month first, and no date in the file "
                "settles it. Give --date-order dmy or --date-order mdy"
            )
    if (np.isnat(days) & ~np.isnat(readings["mdy" if order == "dmy" else "dmy"])).sum() > 1:
        raise InputError(f"the dates mix day first and month first: see {_first_invalid(texts, days)}")
    return days


def _first_invalid(texts: list[str], days: np.ndarray) -> str:
    return next(text for text, day in zip(texts, days, strict=True) if text and np.isnat(day))


def _fields(text: str) -> tuple[list[str], str | None]:
    """The three numbers of a date, and their order where the spelling shows it."""
    numbers = re.findall(r"\d+", text)
    if month := re.search(_MONTH, text.lower()):
        day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers[:2] if len(numbers) > 1 else ("0", "0")
        return [year, str("janfebmaraprmayjunjulaugsepoctnovdec".index(month[0][:3]) // 3 + 1), day], "ymd"
    if len(numbers) < 3:
        return [text[:4] or "0", text[4:6] or "0", text[6:] or "0"], "ymd"
    return numbers, "ymd" if len(numbers[0]) == 4 else None


def _in_order(fields: list[tuple[list[str], str | None]], order: str) -> np.ndarray:
    return np.array(
        [_date(dict(zip(fixed or order, numbers, strict=True))) for numbers, fixed in fields], "M8[D]"
    )


def _date(parts: dict[str, str]) -> date | None:
    try:
        year = datetime.strptime(parts["y"], "%y").year if len(parts["y"]) == 2 else int(parts["y"])
        return date(year, int(parts["m"]), int(parts["d"])) if _EARLIEST <= year <= _LATEST else None
    except ValueError:
        return None
