"""A text file, a workbook or Parquet as a table with named columns, whatever stands above and below it."""

import csv
import io
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_etl.meters.vocabulary import TIME, says
from nilm_etl.parsing.dates import match_stamp
from nilm_etl.parsing.numbers import is_number
from nilm_etl.parsing.tables import find_delimiter, find_header, numbered_rows
from nilm_etl.parsing.workbooks import read_workbook

_HEAD_ROWS = 200
_SLOTS_A_DAY = 24


@dataclass
class Table:
    cells: pd.DataFrame
    separator: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    unused: Counter[str] = field(default_factory=Counter)


def parquet_table(content: bytes) -> Table:
    try:
        cells = (
            pq.ParquetFile(pa.BufferReader(content)).read().to_pandas(split_blocks=True, self_destruct=True)
        )
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"not a whole Parquet file: {error}") from None
    cells = cells.reset_index(drop=cells.index.names == [None] and cells.index.dtype.kind != "M")
    cells.columns = _distinct([str(name).strip() for name in cells])
    return Table(cells.astype({name: "str" for name in cells if cells[name].dtype.kind == "O"}))


def workbook_tables(content: bytes) -> dict[str, Table]:
    """A table for each sheet that holds dated readings."""
    sheets = list(read_workbook(content).items())
    dated = [(title, rows) for title, rows in sheets if _first_dated_row(rows[:_HEAD_ROWS]) is not None]
    return {title: _sheet_table(rows) for title, rows in dated or sheets[:1]}


def _sheet_table(rows: list[list[str]]) -> Table:
    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows]
    return _under_header(pd.DataFrame(rows, dtype="str"), rows[:_HEAD_ROWS], None)


def text_table(text: str) -> Table:
    text = text.replace("\0", "")
    lines = [line for line in islice(io.StringIO(text, newline=None), _HEAD_ROWS) if line.strip()]
    try:
        separator = find_delimiter(lines)
        head = [cells for _, cells in islice(numbered_rows(text, separator), _HEAD_ROWS)]
        _first_reading(head)
        cells = _read_cells(text, separator, max(map(len, head)))
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"not a table of text: {error}") from None
    return _under_header(cells, head, separator)


def _read_cells(text: str, separator: str, width: int) -> pd.DataFrame:
    # The first line gives the parser its width; the column past the widest row catches surplus cells.
    padded = io.StringIO(separator * width + "\n" + text, newline=None)
    cells = pd.read_csv(
        padded,
        sep=separator,
        header=None,
        usecols=range(width + 1),
        dtype="str",
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    return cells.iloc[1:].reset_index(drop=True)


def _first_dated_row(head: list[list[str]]) -> int | None:
    """The first row with a date in the dates' column and no header below it, unlike an "Exported on" line."""
    dates = [{at for at, cell in enumerate(row[:40]) if match_stamp(cell)} for row in head]
    for column, _ in Counter(at for columns in dates for at in columns).most_common(1):
        dated = [index for index, columns in enumerate(dates) if column in columns]
        usual = sorted(_count_numbers(head[index]) for index in dated)[len(dated) // 2]
        for index, following in zip(dated, [*dated[3:], *dated[-1:] * 3], strict=False):
            is_whole = _count_numbers(head[index]) >= usual and index > 0 and _is_header(head[index - 1])
            if usual and (is_whole or not any(_is_header(row) for row in head[index:following])):
                return index
    return None


def _is_header(row: list[str]) -> bool:
    return any(says(cell, TIME) for cell in row[:40]) and not any(match_stamp(cell) for cell in row[:40])


def _count_numbers(row: list[str]) -> int:
    return sum(map(is_number, row))


def _first_reading(head: list[list[str]]) -> int:
    first = _first_dated_row(head)
    if first is None:
        first = next((index for index, row in enumerate(head) if _count_numbers(row) >= 2), None)
    if first is None:
        raise InputError(f"no row with a date and a reading in the first {_HEAD_ROWS} rows")
    return first


def _under_header(cells: pd.DataFrame, head: list[list[str]], separator: str | None) -> Table:
    first = _first_reading(head)
    header, units, groups, titles, start = find_header(
        [[] if _is_reading(row) else row for row in head[:first]]
    )
    body = cells.iloc[start:].apply(lambda column: column.str.strip().replace("", None))
    filled = body.notna()
    surplus = filled.iloc[:, len(header) or cells.shape[1] :].any(axis=1)
    if surplus.mean() > 0.5:
        raise InputError(
            f"row {surplus.idxmax() + 1} has more cells than the header has names. "
            "If commas mark the decimals, separate the columns with semicolons"
        )
    blank = ~filled.any(axis=1)
    unused = Counter({"above the header": titles, "blank": int(blank.sum())})
    unused["with too many cells"] = int(surplus.sum())
    body = body[~blank & ~surplus].iloc[:, : len(header) or None].reset_index(drop=True)
    body.columns = _names(header, groups, body.shape[1])
    nameless = [
        name for at, name in enumerate(body) if name == f"column {at + 1}" and body[name].isna().all()
    ]
    written = {name: unit.strip("()[]") for name, unit in zip(body, units, strict=False) if unit}
    return Table(body.drop(columns=nameless), separator, written, unused)


def _is_reading(row: list[str]) -> bool:
    """A row of readings whose date is spoilt. A header that names the hours by number is longer."""
    return len(row) < _SLOTS_A_DAY and 2 * _count_numbers(row) >= sum(map(bool, row)) and not _is_header(row)


def _names(header: list[str], groups: list[str], width: int) -> list[str]:
    """The row above the header fills in the names that are missing, and tells equal ones apart."""
    names, group, counts = [], "", Counter(header)
    for at in range(width):
        own, over = (" ".join(row[at].split("\n")) if at < len(row) else "" for row in (header, groups))
        group = over or group
        names.append(
            (f"{group} {own}".strip() if own and counts[own] > 1 else own or over) or f"column {at + 1}"
        )
    return _distinct(names)


def _distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name.casefold()] += 1
        distinct.append(name if seen[name.casefold()] == 1 else f"{name} #{seen[name.casefold()]}")
    return distinct
