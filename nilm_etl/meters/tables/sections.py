"""Which rows of a sheet or text file are readings, and the header and titles above each run of them."""

import re
from collections import Counter
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nilm_etl.meters.readings.losses import NoReadingsError
from nilm_etl.meters.vocabulary.terms import METER, SUMMARY, TIME, says
from nilm_etl.parsing.date_columns import are_stamps
from nilm_etl.parsing.dates import match_stamp
from nilm_etl.parsing.numbers import is_number
from nilm_etl.parsing.tables import Header, Row, find_header, is_value

SECTION = "section"

_DATE = "date of the section"
_CLOCK = r"\d\d?:\d\d"
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 60, 40
_MOST_DATED_TITLES = 10  # such as "Exported,2024-02-01", which look like readings until a header follows
_SLOTS_A_DAY = 24


class Section(NamedTuple):
    header: Header
    titles: list[Row]
    rows: np.ndarray


def find_sections(grid: pd.DataFrame, head: list[Row]) -> tuple[list[Section], Counter[str]]:
    """The sections, and a count of the rows that are in none. `head` is the first rows, unpadded."""
    filled = np.flatnonzero((grid != "").any(axis=1))
    if not len(filled):
        raise NoReadingsError("the table is empty. Export it again, or leave it out")
    readings = _rows_of_readings(grid, filled, head)
    others = np.setdiff1d(filled[filled < readings[-1]], readings, assume_unique=True)
    padded = dict(zip(others.tolist(), grid.iloc[others].to_numpy().tolist(), strict=True))

    def cells(at: int) -> Row:
        return head[at] if at < len(head) else padded.get(at) or list(grid.iloc[at])

    runs: dict[int, list[int]] = {}  # the rows of words before each run of readings, by the readings so far
    for at, before in zip(padded, readings.searchsorted(others).tolist(), strict=True):
        if not _is_spoilt_reading(cells(at)):
            runs.setdefault(before, []).append(at)
    headers = {before: find_header(list(map(cells, rows))) for before, rows in runs.items()}
    headers = {n: it for n, it in headers.items() if n == 0 or _is_header(it.names, cells(readings[n]))}
    first = _readings_above_header(headers, len(readings))
    header = headers.get(first, Header([], [], [], 0, 0))
    top, start = (runs[first][header.start], runs[first][header.stop - 1] + 1) if first in runs else (0, 0)
    below = [at for at in runs.get(first, ()) if at >= start]  # a title may stand under the header
    starts, tops = [start], [(header, [*range(top), *below])]
    between = {before: rows for before, rows in runs.items() if before > first}
    for before, rows in between.items():
        is_new = before in headers and _may_follow(headers[before].names, header.names)
        header = headers[before] if is_new else header
        starts.append(rows[-1] + 1)
        tops.append((header, rows[: header.start] if is_new else rows))
    words_only = list(chain(below, *between.values()))
    body = np.setdiff1d(filled[filled >= start], words_only, assume_unique=True)
    sections = [
        Section(header, [row for row in map(cells, titles) if any(row)], rows)
        for (header, titles), rows in zip(tops, np.split(body, body.searchsorted(starts[1:])), strict=True)
    ]
    blank = len(grid) - start - len(body) - len(words_only)
    return sections, Counter({"above the header": top, "blank": blank, "between tables": len(words_only)})


def _rows_of_readings(grid: pd.DataFrame, filled: np.ndarray, head: list[Row]) -> np.ndarray:
    """Those with a date or a time where the others have one, or else all from the first numbers on."""
    sample = grid.iloc[filled[:: len(filled) // _SAMPLED_ROWS + 1], :_SAMPLED_COLUMNS]
    dates = sample.map(lambda cell: bool(match_stamp(cell))).sum()
    clocks = sample.map(lambda cell: bool(re.match(_CLOCK, cell))).mean() > 0.6
    dated = (dates >= max(len(sample) / 4, dates.max() / 2, 1)).to_numpy()
    if clocks.any() or dated.any():
        marked = np.zeros(len(grid), bool)
        for at in np.flatnonzero(dated).tolist():
            marked |= are_stamps(grid.iloc[:, at])
        for at in np.flatnonzero(clocks)[:2].tolist():
            marked |= grid.iloc[:, at].str.match(_CLOCK).to_numpy()
        return np.flatnonzero(marked)
    for at, row in enumerate(head):
        numbers, start = sum(map(is_number, row)), row[:_SAMPLED_COLUMNS]
        if (numbers >= 2 and not _names_a_time(row)) or (numbers and any(map(match_stamp, start))):
            return filled[filled >= at]
    raise NoReadingsError("no row with a date and a reading. If it is no meter export, leave it out")


def _is_spoilt_reading(row: Row) -> bool:
    """Or a subtotal. A header that names the hours by number is longer, and "Meter,1234" is a title."""
    filled = [cell for cell in row if cell]
    numbers = sum(map(is_number, filled))
    if numbers and says(filled[0], SUMMARY):
        return True
    is_title = says(filled[0], METER) or _names_a_time(filled)
    return len(filled) < _SLOTS_A_DAY and 2 * numbers >= len(filled) and not is_title


def _names_a_time(row: Row) -> bool:
    return any(says(cell, TIME) for cell in row[:_SAMPLED_COLUMNS])


def _is_header(names: Row, below: Row) -> bool:
    """As against a title, which leaves the header above it in force."""
    named = [name for name in names if name]
    if not any(names[1:]) or any(below[len(names) :]) or any(map(match_stamp, named[:_SAMPLED_COLUMNS])):
        return False
    if _names_a_time(named):
        return True
    is_meters_title = len(named) == 2 and says(named[0], METER)
    return not is_meters_title and not any(map(is_value, named)) and len(named) >= sum(map(bool, below)) - 1


def _may_follow(names: Row, earlier: Row) -> bool:
    """A remark amid the readings is no new header."""
    return _names_a_time(names) or names[:1] == earlier[:1]


def _readings_above_header(headers: dict[int, Header], readings: int) -> int:
    """How many of the first dated rows are really titles."""
    first, seen = 0, []
    for before, header in headers.items():
        if before <= _MOST_DATED_TITLES and before <= readings - before and header.names not in seen:
            first = before
        seen.append(header.names)
    return first


def section_labels(titles: list[list[Row]]) -> dict[str, list[str | None]]:
    """What each section's titles say that the others' do not: its date, and its meter or other subject."""
    if len(titles) < 2:
        return {}
    lines = [
        [": ".join(filter(None, (it.rstrip(":") for it in row))) for row in rows if any(row)]
        for rows in titles
    ]
    shared = set.intersection(*map(set, lines))
    depth = max(map(len, lines[1:]))  # the first also has the titles of the whole file
    labels = [_labels([line for line in own[::-1][:depth][::-1] if line not in shared]) for own in lines]
    names = [name for name in (_DATE, "meter") if all(name in label for label in labels)]
    found = {name: [label.pop(name) for label in labels] for name in names}
    rest = [" ".join(label.values()) or None for label in labels]
    return found | ({SECTION: rest} if any(rest) else {})


def _labels(lines: list[str]) -> dict[str, Any]:
    labels: dict[str, str] = {}
    for line in lines:
        subject, _, value = line.partition(": ")
        name = _DATE if match_stamp(value or line) else "meter" if says(subject, METER) else SECTION
        labels[name] = f"{labels.get(name, '')} {value or line}".strip()
    return labels
