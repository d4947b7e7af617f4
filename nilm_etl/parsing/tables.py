"""How a table is laid out: its delimiter, and its header among the titles and units above the rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nilm_etl.parsing.dates import CLOCK, match_stamp
from nilm_etl.parsing.numbers import MISSING_WORDS, is_number
from nilm_etl.parsing.units import read_unit

Row = list[str]

_DELIMITERS = "\t;|,"  # the likelier to be part of a value, the later
_PROBED_LINES = 5
_UNIT_LIKE = re.compile(r"(?i)[(\[].*[)\]]|units?|\D{0,3}|m[23]|deg ?[cf]|k?var?h?|[ymdhs:/. -]+")


class Header(NamedTuple):
    names: Row
    units: Row  # from a row below the names
    groups: Row  # the row above the names, if it is as wide
    start: int  # the row of the names
    stop: int  # the row after the names and units


def find_delimiter(lines: Sequence[str], names_columns: Callable[[Row], bool] | None = None) -> str:
    """The delimiter of a file that starts with these lines. A space stands for any run of spaces.

    It is the one that shows a header to `names_columns`, or else cuts most values out of the later lines.
    """
    for line in lines if names_columns else ():
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            if names_columns and names_columns(split(line, delimiter)):
                return delimiter
    filled = [line for line in lines if line.strip(_DELIMITERS + "\r\n ")]
    late = filled[len(filled) // 2 :]
    probes = late[:: len(late) // _PROBED_LINES + 1]
    counts: dict[str, int] = {}
    for delimiter in _DELIMITERS + " ":
        rows = [split(line, delimiter) for line in probes if delimiter in line]
        if 2 * sum(len(row) > 1 for row in rows) > len(probes):
            are_values = [is_value(cell) for row in rows for cell in row]
            if all(are_values):
                return delimiter
            if delimiter != " " or not counts:
                counts[delimiter] = sum(are_values)
    return max(counts, key=counts.__getitem__, default=",")


def split(line: str, delimiter: str) -> Row:
    """One line's cells, without the spaces and quotes around them."""
    if delimiter == " ":
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?: [(\[]\S+[)\]])?', line)]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if '"' in line else None
    return [cell.strip() for cell in cells or line.split(delimiter)]


def numbered_rows(text: str, delimiter: str) -> Iterator[tuple[int, Row]]:
    """Each row after the line that it ends on. Raises csv.Error."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]


def is_value(cell: str) -> bool:
    """A number, a date, a time or a word for a missing value, as against a name."""
    if is_number(cell) or cell.lower() in MISSING_WORDS or re.match(CLOCK, cell):
        return True
    found = match_stamp(cell)
    return found is not None and not re.search(f"[{_DELIMITERS}]", found["tail"] or "")


def find_header(above: Sequence[Row], names_columns: Callable[[Row], bool] = lambda row: False) -> Header:
    """The header among the rows above the first row of values.

    It is the last that `names_columns` accepts, or else the last that is neither a title nor a row of units.
    """
    filled = [at for at, row in enumerate(above) if any(row)]
    wide = [at for at in filled if any(above[at][1:])] or filled[-1:]
    if not wide:
        return Header([], [], [], 0, 0)
    stop, units = wide[-1] + 1, Row()
    if len(wide) > 1 and _is_units(above[wide[-1]], above[wide[-2]], names_columns):
        units = above[wide.pop()]
    start = next((at for at in reversed(wide) if names_columns(above[at])), wide[-1])
    over = next((above[at] for at in reversed(filled) if at < start), [])
    return Header(above[start], units, over if len(over) == len(above[start]) else [], start, stop)


def _is_units(row: Row, over: Row, names_columns: Callable[[Row], bool]) -> bool:
    cells = [cell for cell in row if cell]
    known = [read_unit(cell) is not None for cell in cells]
    if len(over) < len(row) or 2 * sum(known) > len(cells):
        return len(over) >= len(row)
    is_named_over = sum(map(bool, over)) >= len(cells) and not any(map(is_value, over))
    are_alike = all(
        is_known or _UNIT_LIKE.fullmatch(cell) for cell, is_known in zip(cells, known, strict=True)
    )
    return is_named_over and are_alike and not names_columns(row)
