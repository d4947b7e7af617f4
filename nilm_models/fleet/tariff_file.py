"""A tariff as people type it, or keep it in a spreadsheet."""

import re
from collections.abc import Mapping, Sequence
from datetime import date

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.parsing.dates import CLOCK, in_one_order, seconds_of_day
from nilm_etl.parsing.numbers import number
from nilm_etl.parsing.sheets import read_sheet
from nilm_etl.sources.tree import single_file
from nilm_models.fleet.days import read_day
from nilm_models.fleet.tariff import DAY_MINUTES, MONTHS, WEEKDAYS, Rate, Tariff, clock_text

_OTHER_NAMES = {
    "price": ("price_per_kwh", "price_kwh", "rate", "unit_rate"),
    "export_price": ("export_price_kwh", "export_price_per_kwh", "export_rate", "export"),
    "daily_charge": ("standing_charge", "daily_charge_day", "standing_charge_day"),
    "from": ("start", "start_time"),
    "to": ("end", "end_time", "until"),
    "days": ("day", "weekdays"),
    "months": ("month",),
    "since": ("valid_from",),
    "name": ("band",),
    "currency": (),
}
_COLUMNS = {other: name for name, others in _OTHER_NAMES.items() for other in (name, *others)}
_MOST_RATES = 500  # every half-hour of the week, with room to spare
_ALWAYS = {"all", "any", "daily", "every day", "everyday", "all week", "all year", "*"}
_DAY_GROUPS = {r"week ?days?|work(ing )?days?": "mon-fri", r"week-?ends?": "sat-sun"}
_MONEY = re.compile(
    r"(?i)(?P<sign>-?)\s*(?P<before>[a-z]{0,3}[$€£¥₹]|[a-z]{3})?\s*(?P<digits>[-+−'.,\d][-.,'\d\s]*?(?:e-?\d+)?)\s*"
    r"(?:(?P<cents>p|pence|c|ct|cents?|¢)|(?P<after>[$€£¥₹]|[a-z]{2,3}))?\s*(?:(?:/|per |a )\s*(?:kwh|day))?"
)


def read_tariff(location: Location, encoding: str | None = None) -> Tariff:
    """Raises InputError, with the line, for what cannot be read or could mean two things."""
    file = single_file(location)
    sheet = read_sheet(file, list(_COLUMNS), ("price", *_OTHER_NAMES["price"]), encoding)
    rows = [(line, {_COLUMNS[name]: cell for name, cell in cells.items()}) for line, cells in sheet.rows]
    try:
        if not 0 < len(rows) <= _MOST_RATES:
            raise InputError(f"a tariff has 1 to {_MOST_RATES} rows, and this has {len(rows)}")
        return Tariff(_rates(rows, sheet.decimal_mark), _currency([cells for _, cells in rows]))
    except InputError as error:
        raise InputError(f"{file.origin}: {error}") from None


def _rates(rows: list[tuple[int, dict[str, str]]], decimal_mark: str) -> list[Rate]:
    """A date holds for the rows under it."""
    rates, dates, line = [], [date.min], 0
    days = in_one_order([cells.get("since", "") for _, cells in rows])
    try:
        for (line, _), day in zip(rows, days, strict=True):  # noqa: B007
            dates.append(read_day(day) if day else dates[-1])
        used = {name for _, cells in rows for name in cells}
        for (line, cells), since in zip(rows, dates[1:], strict=True):
            group = [other for (_, other), day in zip(rows, dates[1:], strict=True) if day == since]
            shared = {
                "export_price": _export_price(cells, group) if "export_price" in used else "0",
                "daily_charge": _daily_charge(group) if "daily_charge" in used else "0",
            }
            rates.append(_rate(line, cells | shared, since, decimal_mark))
    except InputError as error:
        raise InputError(f"line {line}: {error}") from None
    return rates


def _export_price(own: dict[str, str], group: list[dict[str, str]]) -> str:
    """A row without one takes that of the row for all other times."""
    for cells in (own, *(cells for cells in group if not cells.keys() & {"from", "days", "months"})):
        if "export_price" in cells:
            return cells["export_price"]
    raise InputError("it has no export_price, as other rows have; give one, or 0")


def _daily_charge(group: list[dict[str, str]]) -> str:
    given = {cells["daily_charge"] for cells in group if "daily_charge" in cells}
    if len(given) != 1:
        raise InputError(f"the rows of its date give {len(given)} values of daily_charge; give one, or 0")
    return given.pop()


def _rate(line: int, cells: Mapping[str, str], since: date, decimal_mark: str) -> Rate:
    if "price" not in cells:
        raise InputError("it has no price")
    days = cells.get("days", "all").lower()
    for words, span in _DAY_GROUPS.items():
        days = re.sub(words, span, days)
    weekdays, months = _chosen("days", days, WEEKDAYS), _chosen("months", cells.get("months", "all"), MONTHS)
    minutes = _minutes(cells)
    hours = f"{clock_text(minutes[0])} to {clock_text(minutes[-1] + 1)}" if len(minutes) < DAY_MINUTES else ""
    parts = hours, _in_words(weekdays, WEEKDAYS), _in_words(months, MONTHS)
    when = "; ".join(filter(None, parts))
    money = [_money(name, cells[name], decimal_mark) for name in ("price", "export_price", "daily_charge")]
    return Rate(line, cells.get("name", ""), when, months, weekdays, minutes, since, *money)


def _minutes(cells: Mapping[str, str]) -> list[int]:
    if ("from" in cells) != ("to" in cells):
        raise InputError("give both from and to, or neither")
    start, stop = (_minute(name, cells.get(name, "0")) for name in ("from", "to"))
    stop += stop % 15 == 14  # "to 06:59" includes that minute
    return [(start + it) % DAY_MINUTES for it in range((stop - start) % DAY_MINUTES or DAY_MINUTES)]


def _minute(name: str, text: str) -> int:
    clock = {"midnight": "0", "noon": "12"}.get(text.lower(), text.lstrip("'"))
    is_time = re.fullmatch(r"\d\d?h?|\d{4}", clock) or re.fullmatch(CLOCK, clock)
    if not is_time or re.search("[-–]|to|bis", clock) or (seconds := seconds_of_day(clock)) is None:
        raise InputError(f"{name} is {text!r}, which is no time of day; write it like 07:30")
    return int(seconds // 60)


def _chosen(column: str, text: str, names: Sequence[str]) -> list[int]:
    """From a list of names and spans, such as "Nov-Feb, Jul"."""
    if text.lower() in _ALWAYS:
        return list(range(len(names)))
    spans = re.sub(r"\s*(?:[-–—]|\b(?:to|through)\b)\s*", "-", text.lower().replace(".", " "))
    chosen: set[int] = set()
    for span in re.findall(r"[^\s,;/&+]+", re.sub(r"\band\b", " ", spans)) or [""]:
        ends = [_place(word, names) for word in span.split("-")]
        # A spreadsheet turns the months 6-9 into the date 9-Jun.
        if len(ends) > 2 or min(ends) < 0 or len({word.isdecimal() for word in span.split("-")}) > 1:
            raise InputError(f"{column} is {text!r}; write it like {names[0][:3]}-{names[4][:3]}")
        chosen |= {(ends[0] + it) % len(names) for it in range((ends[-1] - ends[0]) % len(names) + 1)}
    return sorted(chosen)


def _place(word: str, names: Sequence[str]) -> int:
    """Weekdays have no numbers, as countries differ in which is the first."""
    if word.isdecimal():
        return int(word) - 1 if names is MONTHS and int(word) <= len(MONTHS) else -1
    found = [at for at, name in enumerate(names) if f"{name.lower()}s".startswith(word)]
    return found[0] if len(found) == 1 and len(word) > 1 else -1


def _in_words(chosen: list[int], names: Sequence[str]) -> str:
    if len(chosen) == len(names):
        return ""
    if len(chosen) > 2 and chosen[-1] - chosen[0] == len(chosen) - 1:
        return f"{names[chosen[0]][:3]} to {names[chosen[-1]][:3]}"
    return ", ".join(names[at][:3] for at in chosen)


def _money(name: str, text: str, decimal_mark: str) -> float:
    if not (found := _MONEY.fullmatch(text)) or (found["after"] or "").lower().endswith("wh"):
        raise InputError(f"{name} is {text!r}, which is no price; write it like 0.25")
    return number(name, found["sign"] + found["digits"], decimal_mark) / (100 if found["cents"] else 1)


def _currency(rows: list[dict[str, str]]) -> str:
    named = {cells["currency"] for cells in rows if "currency" in cells}
    prices = (_MONEY.fullmatch(cells["price"]) for cells in rows)
    signs = named or {sign for found in prices if found and (sign := found["before"] or found["after"])}
    if len({sign.upper() for sign in signs}) > 1:
        raise InputError(f"it mixes the currencies {' and '.join(sorted(signs))}")
    return min(signs, default="")
