"""The names and units of a text file's columns, from among the titles and settings around them."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from nilm_etl.parsing.dates import CLOCK, match_stamp
from nilm_etl.parsing.numbers import is_number
from nilm_etl.parsing.tables import Row, find_header
from nilm_etl.parsing.units import read_unit
from nilm_etl.sources.columns import Column, role_of
from nilm_etl.sources.formats import settings

_AXIS = re.compile(r"(?i)x([ _-]?(axis|value|data))?|index|sample|sequence|point|no?\.?|#")
_HIGHEST_CHANNEL = 64
_SIGNALS = {"voltage", "current"}


class Labels(NamedTuple):
    names: Row
    units: Row
    row: int | None = None  # of the names


def names_signals(cells: Row) -> bool:
    return {role_of(Column(name)) for name in cells} >= _SIGNALS


def is_setting(row: Row) -> bool:
    """Whether it starts with a known key, and is no header that happens to."""
    key, value = [*row, "", ""][:2]
    if settings.INTERVAL.fullmatch(key) or settings.RATE.fullmatch(key):
        return re.match(r"(\w+:)?[+.]?\d", value) is not None
    if settings.UNITS.fullmatch(key):
        return not names_signals([cell for cell in row if not read_unit(cell)])
    return settings.TIME_UNIT.fullmatch(key) is not None


def are_channel_numbers(cells: Sequence[str]) -> bool:
    if not all(re.fullmatch(r"[0-9]{1,2}", cell) for cell in cells):
        return False
    return all(one < other for one, other in pairwise([*map(int, cells), _HIGHEST_CHANNEL + 1]))


def labels_above(rows: Sequence[Row], numeric: Sequence[int], width: int) -> Labels:
    """`numeric` are the columns in which the samples have numbers, and `width` counts all that they fill."""
    if len(rows) == 1 and names_signals(rows[0]) and len(rows[0]) == width:
        return Labels(rows[0], [], 0)
    texts = [_without_settings(row, numeric) for row in rows]
    names, units, _, at, _ = find_header(texts, names_signals)
    is_certain = not names or bool(units) or names_signals(names)
    if at and not units and _repeats(names, numeric) and _are_distinct(texts[at - 1], numeric):
        is_certain = _is_axis(names[0])
        names, units, at = texts[at - 1], names, at - 1
    keyed = [it for it, row in enumerate(texts) if _is_keyed_names(row, numeric)]
    if keyed and not (is_certain or _is_axis(names[0])):
        at = min(keyed, key=lambda it: texts[it][0].lower().startswith("label"))
        names, units = texts[at], []
    if names and settings.NAMES.fullmatch(names[0]):
        names = _aligned(names, width)
    stated = (row for row in reversed(rows) if is_setting(row) and settings.UNITS.fullmatch(row[0]))
    units = units or _aligned(next(stated, []), width)
    if units and settings.UNITS.fullmatch(units[0]) and names and role_of(Column(names[0])) in _SIGNALS:
        units = []  # the key stands where the first signal's unit would, so they do not line up
    return Labels(names, ["" if settings.UNITS.fullmatch(it) else it for it in units], at if names else None)


def labels_beside(rows: Sequence[Row], numeric: Sequence[int]) -> Labels:
    """Settings to the left of the first samples speak for the next columns: a time, then a signal."""
    names, units = ([""] * (numeric[-1] + 1) for _ in range(2))
    for row in rows:
        for place, (key, value) in enumerate(pairwise(row)):
            first = next((it for it in numeric if it > place + 1), None)
            if first is not None and value:
                *_, last = takewhile(numeric.__contains__, range(first, len(names)))
                if settings.NAMES.fullmatch(key):
                    names[last] = names[last] or value
                elif settings.UNITS.fullmatch(key):
                    units[last] = value
    return Labels(names, units)


def _without_settings(row: Row, numeric: Sequence[int]) -> Row:
    """A row of names or units, less any settings at its end. Nothing is left of a row of settings."""
    if is_setting(row):
        return []
    values = [row[it] for it in numeric if it < len(row) and _is_value(row[it])]
    is_numbered = (
        bool(values) and _is_axis(row[0]) and all(map(str.isdecimal, values)) and _are_distinct(row, numeric)
    )
    if values and not (is_numbered or are_channel_numbers(values) or names_signals(row)):
        return []
    return ["" if at > numeric[-1] and ("=" in it or _is_value(it)) else it for at, it in enumerate(row)]


def _is_value(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and bool(is_number(cell) or re.match(CLOCK, cell) or match_stamp(cell))


def _is_axis(name: str) -> bool:
    return role_of(Column(name)) == "time" or _AXIS.fullmatch(name) is not None


def _signal_cells(row: Row, numeric: Sequence[int]) -> Row:
    return [row[it] for it in numeric if 0 < it < len(row)]


def _repeats(row: Row, numeric: Sequence[int]) -> bool:
    cells = _signal_cells(row, numeric)
    return len(cells) > 1 and len(set(cells)) == 1


def _are_distinct(row: Row, numeric: Sequence[int]) -> bool:
    cells = [cell for cell in _signal_cells(row, numeric) if cell]
    return len(row) > numeric[-1] and len(set(cells)) == len(cells) > 0


def _is_keyed_names(row: Row, numeric: Sequence[int]) -> bool:
    return _are_distinct(row, numeric) and (not row[0] or settings.NAMES.fullmatch(row[0]) is not None)


def _aligned(row: Row, width: int) -> Row:
    """The key has a column to itself only if the samples leave it one."""
    return row[1:] if len(row) > width and row[width] and not any(row[width + 1 :]) else row
