"""Which rows of a sheet or text file are readings, and the header and titles above each run of them."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from nilm_etl.meters.losses import NoReadingsError
from nilm_etl.meters.vocabulary import METER, SUMMARY, TIME, says
from nilm_etl.parsing.date_columns import are_stamps
from nilm_etl.parsing.dates import match_stamp
from nilm_etl.parsing.numbers import is_number
from nilm_etl.parsing.tables import Header, Row, find_header, is_value

SECTION = "section"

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
        raise NoReadingsError("the table is empty")
    readings = _rows_of_readings(grid, filled, head)
    others = np.setdiff1d(filled[filled < readings[-1]], readings, assume_unique=True)
    padded = dict(zip(others.tolist(), grid.iloc[others].to_numpy().tolist(), strict=True))

    def cells(at: int) -> Row:
        return head[at] if at < len(head) else padded.get(at) or list(grid.iloc[at])

    runs: dict[int, list[int]] = {}  # the rows of words before each run of readings, by the readings so far
    for at, before in zip(padded, readings.searchsorted(others).tolist(), strict=True):
        if not _is_spoilt_reading(cells(at)):
            runs.setdefault(before, []).append(at)
    headers = {before: find_header([cells(at) for at in rows]) for before, rows in runs.items()}
    own = {n: it for n, it in headers.items() if n == 0 or _is_header(it.names, cells(readings[n]))}
    first = _readings_above_header(own, len(readings))
    header = own.get(first, Header([], [], [], 0, 0))
    top = runs[first][header.start] if first in runs else 0
    starts = [
        (runs[first][header.stop - 1] + 1 if first in runs else 0, header, list(map(cells, range(top))))
    ]
    for before, rows in runs.items():
        if before > first:
            header = own.get(before, header)
            titles = rows[: header.start] if before in own else rows
            starts.append((rows[-1] + 1, header, list(map(cells, titles))))
    words_only = [at for before, rows in runs.items() if before > first for at in rows]
    body = np.setdiff1d(filled[filled >= starts[0][0]], words_only, assume_unique=True)
    parts = np.split(body, body.searchsorted([start for start, _, _ in starts[1:]]))
    blank = len(grid) - starts[0][0] - len(body) - len(words_only)
    unused = Counter({"above the header": top, "blank": blank, "between tables": len(words_only)})
    sections = zip(starts, parts, strict=True)
    return [
        Section(header, [it for it in titles if any(it)], rows) for (_, header, titles), rows in sections
    ], unused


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
        if (sum(map(is_number, row)) >= 2 and not says(" ".join(row[:_SAMPLED_COLUMNS]), TIME)) or (
            any(map(match_stamp, row[:_SAMPLED_COLUMNS])) and any(map(is_number, row))
        ):
            return filled[filled >= at]
    raise NoReadingsError("no row with a date and a reading")


def _is_spoilt_reading(row: Row) -> bool:
    """Or a subtotal. A header that names the hours by number is longer, and "Meter,1234" is a title."""
    filled = [cell for cell in row if cell]
    numbers = sum(map(is_number, filled))
    if numbers and says(filled[0], SUMMARY):
        return True
    is_title = says(filled[0], METER) or any(says(cell, TIME) for cell in filled[:_SAMPLED_COLUMNS])
    return len(filled) < _SLOTS_A_DAY and 2 * numbers >= len(filled) and not is_title


def _is_header(names: Row, below: Row) -> bool:
    """As against a title, which leaves the header above it in force."""
    named = [name for name in names if name]
    if (
        any(map(match_stamp, named[:_SAMPLED_COLUMNS]))
        or not any(names[1:])
        or (says(named[0], METER) and len(named) == 2 and not says(named[1], TIME))
    ):
        return False
    has_time = any(says(name, TIME) for name in named[:_SAMPLED_COLUMNS])
    return has_time or (not any(map(is_value, named)) and len(named) >= sum(map(bool, below)) - 1)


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
        [": ".join(cell.rstrip(":") for cell in row if cell) for row in rows if any(row)] for rows in titles
    ]
    shared = set.intersection(*map(set, lines))
    depth = max(map(len, lines[1:]))  # the first also has the titles of the whole file
    own = [[line for line in it[len(it) - min(depth, len(it)) :] if line not in shared] for it in lines]
    values = [[line.partition(": ")[2] or line for line in it] for it in own]
    if all(len(it) == 1 and match_stamp(it[0]) for it in values):
        return {"section date": [it[0] for it in values]}
    of_meters = [
        [value for line, value in zip(*pair, strict=True) if says(line.partition(": ")[0], METER)]
        for pair in zip(own, values, strict=True)
    ]
    labels = {"meter": [" ".join(it) for it in of_meters]} if all(of_meters) else {}
    rest = [
        " ".join(value for value in it if not labels or value not in meters)
        for it, meters in zip(values, of_meters, strict=True)
    ]
    return {
        name: [text or None for text in texts]
        for name, texts in (labels | {SECTION: rest}).items()
        if any(texts)
    }
