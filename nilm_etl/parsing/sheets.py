"""Small tables that people keep in a spreadsheet, such as a manifest, read as they were saved."""

import csv
import io
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple, Protocol

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.tables import Row, find_delimiter, numbered_rows
from nilm_etl.parsing.text import decoded, wrong_encoding
from nilm_etl.parsing.workbooks import is_workbook, read_workbook

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")

_TITLE_LINES = 50
_SLIP_LIKENESS = 0.88  # one letter wrong in eight or more


class Readable(Protocol):
    @property
    def origin(self) -> str: ...

    def read_bytes(self) -> bytes: ...


class Sheet(NamedTuple):
    """The rows, each after its line number and without its blank cells."""

    rows: list[tuple[int, dict[str, str]]]
    decimal_mark: str  # the one that goes with the delimiter


def read_sheet(
    file: Readable,
    columns: Sequence[str],
    key: str | tuple[str, ...],
    encoding: str | None = None,
    *,
    repeats: bool = False,
) -> Sheet:
    """Text or a workbook, whose header is the first row that names `key`, or one of several.

    Names match `columns` whatever their case and spacing. Other columns are the user's own, and are left out.
    So is a row that repeats an earlier one, unless `repeats` count.
    """
    keys = (key,) if isinstance(key, str) else key

    def is_header(cells: Row) -> bool:
        return any(column_name(cell, columns) in keys for cell in cells)

    content = file.read_bytes()
    try:
        rows, decimal_mark = _rows(content, is_header, encoding)
        head = (cells for _, cells in islice(rows, _TITLE_LINES) if any(cells))
        first = next(head, [])
        header = first if is_header(first) else next(filter(is_header, head), None)
    except (InputError, csv.Error) as error:
        raise InputError(f"{file.origin}: {error}") from None
    if header is None:
        wanted = " or ".join(map(repr, keys))
        raise InputError(f"{file.origin} has no column {wanted}; it starts with {','.join(first)[:80]!r}")
    names = [column_name(cell, columns) for cell in header]
    _check_names(names, columns, file.origin)
    places = {name: place for place, name in enumerate(names) if name in columns}
    lines: dict[tuple[tuple[str, ...], int], int] = {}
    line, start = 0, [cell.lower() for cell in header[:2]]
    try:
        for line, cells in rows:
            # Files that were joined repeat the header.
            if not _is_comment(cells) and [it.lstrip("\ufeff").lower() for it in cells[:2]] != start:
                lines.setdefault((_wanted_cells(cells, places.values(), len(names)), line * repeats), line)
    except csv.Error as error:
        raise InputError(f"{file.origin}, line {line}: {error}") from None
    entries = [
        (line, {name: it for name, it in zip(places, cells, strict=True) if it})
        for (cells, _), line in lines.items()
        if any(cells)
    ]
    return Sheet(entries, decimal_mark)


def _rows(
    content: bytes, is_header: Callable[[Row], bool], encoding: str | None
) -> tuple[Iterator[tuple[int, Row]], str]:
    if is_workbook(content):
        sheets = list(read_workbook(content).values()) or [[]]
        rows = next((rows for rows in sheets if any(map(is_header, rows[:_TITLE_LINES]))), sheets[0])
        return enumerate(rows, start=1), "."
    text = decoded(content, encoding)
    if "\0" in text[:100]:
        raise wrong_encoding(encoding)
    delimiter = find_delimiter(
        io.StringIO(text[: 1 << 16], newline=None).readlines()[:_TITLE_LINES], is_header
    )
    return numbered_rows(text, delimiter), "," if delimiter == ";" else "."


def _is_comment(cells: Row) -> bool:
    """As against a file whose name starts with #, or a row that starts with a name such as "#2 fridge"."""
    if not cells or not cells[0].startswith("#") or posixpath.splitext(cells[0])[1][1:].isalnum():
        return False
    return not (cells[0][1:2].isdigit() and any(cells[1:]))


def _wanted_cells(cells: Row, places: Iterable[int], width: int) -> tuple[str, ...]:
    """Interned, since labels and settings repeat through many thousands of rows."""
    if any(cells[width:]):
        raise csv.Error("it has more fields than the header; put values that hold a comma in quotes")
    wanted = tuple(sys.intern(cells[place]) if place < len(cells) else "" for place in places)
    if "\n" in "".join(wanted):
        raise csv.Error("a value runs over several lines; look for a quote that is not closed")
    return wanted


def column_name(cell: str, columns: Sequence[str]) -> str:
    """The one of `columns` that a header's cell means, whatever its case and spacing, or else the cell."""
    words = re.sub(r"[\W_]+", "", re.sub(r"(?i)[(\[_ ]hz\b", "", cell)).lower()
    return next((name for name in columns if name.replace("_", "") == words), cell)


def _check_names(names: Row, columns: Sequence[str], origin: str) -> None:
    """A slip in a name would lose that column in silence."""
    absent = [name for name in columns if name not in names]
    for name in names:
        if name in columns and names.count(name) > 1:
            raise InputError(f"{origin} has the column {name!r} twice; remove one")
        if name not in columns and (meant := get_close_matches(name.lower(), absent, 1, _SLIP_LIKENESS)):
            raise InputError(f"{origin} has a column {name!r}; rename it if it means {meant[0]!r}")
