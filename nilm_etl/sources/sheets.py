"""Small tables that people keep in a spreadsheet, such as a manifest, read as they were saved."""

import csv
import io
import posixpath
import re
import sys
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.sources.files import File

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:([., '\xa0\u202f])\d{3})(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


class Sheet(NamedTuple):
    """The distinct rows, each after its line number and without its blank cells."""

    rows: list[tuple[int, dict[str, str]]]
    decimal_mark: str  # the one that goes with the delimiter


def read_sheet(file: File, columns: Sequence[str], key: str) -> Sheet:
    """The header is the first row that names `key`. Columns other than `columns` are the user's own."""
    text = file.read_text()
    header_line, delimiter, names = _find_header(text, columns, key, file.origin)
    places = {name: place for place, name in enumerate(names) if name in columns}
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows: dict[tuple[str, ...], int] = {}
    try:
        for cells in reader:
            if reader.line_num > header_line and not _is_comment(cells):
                rows.setdefault(_wanted_cells(cells, places.values(), len(names)), reader.line_num)
    except csv.Error as error:
        raise InputError(f"{file.origin}, line {reader.line_num}: {error}") from None
    numbered = (
        (line, {name: it for name, it in zip(places, cells, strict=True) if it})
        for cells, line in rows.items()
    )
    # Files that were joined repeat the header.
    entries = [(line, row) for line, row in numbered if row and row.get(key, "").lower() != key]
    return Sheet(entries, "," if delimiter == ";" else ".")


def number(name: str, text: str, decimal_mark: str) -> float:
    """The cell of column `name`, with either decimal mark and with or without grouped thousands."""
    kilo = text.lower().endswith("khz")
    digits = re.sub(r"(?i)\s*k?hz$", "", text).replace("\u2212", "-")
    if _MAYBE_THOUSANDS.fullmatch(digits):
        if name == "sample_rate" and not kilo:  # no recording has under 1,000 samples a second
            digits = re.sub("[.,]", "", digits)
        elif decimal_mark not in digits:
            raise InputError(f"{name} is {text!r}, which may hold thousands or decimals; add a decimal place")
    elif grouped := _THOUSANDS.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    try:
        return float(digits.replace(",", ".")) * (1000 if kilo else 1)
    except ValueError:
        raise InputError(f"{name} is {text!r}, which is not a number") from None


def _is_comment(cells: list[str]) -> bool:
    """As against a file whose name starts with #, or a row that starts with a name such as "#2 fridge"."""
    if not cells or not cells[0].startswith("#") or posixpath.splitext(cells[0])[1][1:].isalnum():
        return False
    return not (cells[0][1:2].isdigit() and any(cells[1:]))


def _wanted_cells(cells: list[str], places: Iterable[int], width: int) -> tuple[str, ...]:
    """Interned, since labels and settings repeat through many thousands of rows."""
    if "".join(cells[width:]).strip():
        raise csv.Error("it has more fields than the header; put values that hold a comma in quotes")
    wanted = tuple(sys.intern(cells[place].strip()) if place < len(cells) else "" for place in places)
    if "\n" in "".join(wanted):
        raise csv.Error("a value runs over several lines; look for a quote that is not closed")
    return wanted


def _find_header(text: str, columns: Sequence[str], key: str, origin: str) -> tuple[int, str, list[str]]:
    lines = io.StringIO(text[: 1 << 16], newline=None).readlines()[:_TITLE_LINES]
    for line_number, line in enumerate(lines, start=1):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [_column_name(cell, columns) for cell in cells]
            if key in names:
                _check_names(names, columns, origin)
                return line_number, delimiter, names
    start = lines[0].strip()[:80] if lines else ""
    raise InputError(f"{origin} has no column {key!r}; it starts with {start!r}")


def _column_name(cell: str, columns: Sequence[str]) -> str:
    words = re.sub(r"[\W_]+", "", re.sub(r"(?i)[(\[_ ]hz\b", "", cell)).lower()
    return next((name for name in columns if name.replace("_", "") == words), cell.strip())


def _check_names(names: list[str], columns: Sequence[str], origin: str) -> None:
    """A slip in a name would lose that column in silence."""
    absent = [name for name in columns if name not in names]
    for name in names:
        if name in columns and names.count(name) > 1:
            raise InputError(f"{origin} has the column {name!r} twice")
        if name not in columns and (meant := get_close_matches(name.lower(), absent, 1, cutoff=0.88)):
            raise InputError(f"{origin} has a column {name!r}; rename it if it means {meant[0]!r}")
