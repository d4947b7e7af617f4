"""How a text file is laid out, from its first lines: delimiter, titles, header and units."""

import re
from dataclasses import dataclass

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import match_stamp
from nilm_etl.parsing.numbers import MISSING_WORDS, may_be_thousands
from nilm_etl.parsing.tables import find_delimiter, find_header, split
from nilm_etl.parsing.text import wrong_encoding
from nilm_etl.sources.columns import Column, role_of
from nilm_etl.sources.formats.text_rows import Dialect

# What the kernel reads as a number, and as a time of day.
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_CLOCK = re.compile(r"[^:]{0,24}\d:\d\d(:\d\d)?([.,]\d+)?( ?[AP]M| ?Z| ?UTC| ?[+-]\d\d:?\d\d)?")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    data_offset: int
    columns: tuple[Column, ...]
    first_moment: str | None  # the first row's date and time, where it has both


def find_layout(head: bytes, least_numbers: int) -> Layout | None:
    """None when these lines are not mostly rows of that many numbers."""
    if b"\0" in head:
        raise wrong_encoding(None)
    lines = head.splitlines(keepends=True)
    filled = [line for line in lines if len(line) > 2 and line.strip(b",;\t\r\n ")]
    probes = [_decoded(filled[len(filled) * tenths // 10]) for tenths in (5, 7, 9) if filled]
    delimiter = find_delimiter([_decoded(line) for line in filled[:: len(filled) // 8 + 1]])
    typical = max((split(line, delimiter) for line in probes), key=_likeness_to_samples, default=[])
    numeric = [index for index, cell in enumerate(typical) if _is_value(cell)]
    above: list[str] = []
    is_below_header = False
    for number, line in enumerate(lines if len(numeric) >= least_numbers else []):
        cells = split(_decoded(line), delimiter)
        is_row = _has_number(cells, numeric) if is_below_header else _is_sample_row(cells, numeric)
        if is_row and not (number == 0 and _is_counting(cells)):
            _check_decimal_marks(lines[number:], delimiter, numeric)
            offset = sum(map(len, lines[:number])) or (3 if head.startswith(b"\xef\xbb\xbf") else 0)
            return _layout(delimiter, offset, above, cells, typical)
        above.append(_decoded(line))
        is_below_header = len(cells) > numeric[-1] and _names_signals(cells)
    return None


def _decoded(line: bytes) -> str:
    return line.decode("utf-8-sig", errors="replace").rstrip("\r\n")


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _CLOCK.fullmatch(cell)) or cell.lower() in MISSING_WORDS


def _likeness_to_samples(cells: list[str]) -> float:
    return sum(1 if _is_value(cell) else -0.5 for cell in cells if cell)


def _is_sample_row(cells: list[str], numeric: list[int]) -> bool:
    held = [cells[index] for index in numeric if index < len(cells) and cells[index]]
    if len(cells) <= numeric[-1] or not all(map(_is_value, held)) or set(held) == {"-"}:
        return False
    return len(held) >= min(len(numeric), 2) or bool(held and _NUMBER.fullmatch(held[0]) and "." in held[0])


def _has_number(cells: list[str], numeric: list[int]) -> bool:
    """Right below the header, a row with one bad cell is no title."""
    return any(_NUMBER.fullmatch(cells[index]) for index in numeric if index < len(cells))


def _names_signals(cells: list[str]) -> bool:
    return {"voltage", "current"} <= {role_of(Column(name)) for name in cells}


def _is_counting(cells: list[str]) -> bool:
    """The header that pandas writes for unnamed columns."""
    names = cells[1:] if cells[0] == "" else cells
    return names == [str(index) for index in range(len(names))]


def _check_decimal_marks(lines: list[bytes], delimiter: str, numeric: list[int]) -> None:
    """The kernel takes either mark for a decimal one, which a mark between thousands must not pass for."""
    if delimiter == "," and not any(b'"' in line for line in lines):
        return
    rows = [split(_decoded(line), delimiter) for line in lines[:200]]
    for index in numeric:
        cells = [row[index] for row in rows if index < len(row) and _NUMBER.fullmatch(row[index])]
        for mark in ",.":
            marked = [cell for cell in cells if mark in cell]
            if marked and len(marked) < 0.95 * len(cells) and _are_thousands(marked, cells):
                raise InputError(
                    f"column {index} has values such as {marked[0]!r}, where {mark!r} may mark thousands or "
                    "decimals; save the numbers without a thousands separator"
                )


def _are_thousands(marked: list[str], cells: list[str]) -> bool:
    """Grouped numbers always have three digits after the mark, and smaller ones appear beside them."""
    is_plain = re.compile(r"-?[1-9]\d{1,2}([.,]\d+)?").fullmatch
    return all(map(may_be_thousands, marked)) and any(map(is_plain, set(cells) - set(marked)))


def _layout(delimiter: str, offset: int, above: list[str], first: list[str], typical: list[str]) -> Layout:
    names, units, *_ = find_header([_header_cells(line, delimiter) for line in above], _names_signals)
    clock = next((index for index, cell in enumerate(first) if _CLOCK.fullmatch(cell)), -1)
    has_comma = delimiter == "," and clock >= 0 and _is_split_clock(first, clock, names)
    if has_comma:
        first = [*first[:clock], f"{first[clock]}.{first[clock + 1]}", *first[clock + 2 :]]
    width = max(index + 1 for row in (first, typical) for index, cell in enumerate(row) if cell) - has_comma
    if names and width > len(names):
        raise InputError(
            f"the header has {len(names)} fields, but the rows have {width}; "
            "if the numbers have decimal commas, save the file with semicolons between the fields"
        )
    width = max(width, len(names))
    names, units = (row + [""] * (width - len(row)) for row in (names, units))
    columns = tuple(Column(names[index], units[index], is_clock=index == clock) for index in range(width))
    return Layout(Dialect(ord(delimiter), clock, has_comma), offset, columns, _moment(first, clock))


def _is_split_clock(cells: list[str], clock: int, names: list[str]) -> bool:
    has_digits_next = clock + 1 < len(cells) and cells[clock + 1].isdecimal()
    return has_digits_next and "." not in cells[clock][-10:] and len(cells) == len(names) + 1


def _moment(cells: list[str], clock: int) -> str | None:
    if clock < 0:
        return None
    stamps = (cells[clock], *(f"{cell} {cells[clock]}" for cell in cells if match_stamp(cell)))
    return next((stamp for stamp in stamps if match_stamp(stamp)), None)


def _header_cells(line: str, delimiter: str) -> list[str]:
    line = line.lstrip("#% ")
    own_delimiter = next((it for it in ",;\t" if it in line), " ") if delimiter == " " else delimiter
    return split(line, own_delimiter)
