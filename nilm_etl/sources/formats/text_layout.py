"""How a text file is laid out, from its first lines: delimiter, where its samples start, and columns."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import match_stamp
from nilm_etl.parsing.numbers import MISSING_WORDS, may_be_thousands
from nilm_etl.parsing.tables import Row, find_delimiter, split
from nilm_etl.parsing.text import wrong_encoding
from nilm_etl.sources.columns import Column, role_of
from nilm_etl.sources.formats import settings, text_header
from nilm_etl.sources.formats.table import ROUNDED_RATE_TOLERANCE
from nilm_etl.sources.formats.text_rows import OVER_RANGE_WORDS, Dialect

# What the kernel reads as a number, and as a time of day.
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_CLOCK = re.compile(r"[^:]{0,24}\d:\d\d(:\d\d)?([.,]\d+)?( ?[AP]M)?( ?Z| ?UTC| ?[+-]\d\d:?\d\d)?")
_PROBED_ROWS = 40  # settings beside the samples end within these, and a column of times shows in them


class Segment(NamedTuple):
    """What the settings above a run of samples say. Some loggers repeat them for each run."""

    sample_rate: float | None = None
    start: datetime | None = None
    origin_s: float = np.nan
    last_row: tuple[str, ...] = ()

    def seconds_after(self, other: "Segment") -> float:
        if self.start and other.start and self.start != other.start:
            return (self.start.replace(tzinfo=None) - other.start.replace(tzinfo=None)).total_seconds()
        return self.origin_s - other.origin_s


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    data_offset: int
    columns: tuple[Column, ...]
    first_moment: str | None  # the first row's date and time, where it has both
    segment: Segment
    has_key_column: bool  # the first holds the keys of settings, and in samples a number or nothing


def find_layout(head: bytes, is_last_look: bool, may_be_settings: bool) -> Layout | None:
    """None when these lines are not mostly rows of numbers.

    `may_be_settings`: they are so few that they may hold nothing else.
    """
    if b"\0" in head:
        raise wrong_encoding(None)
    lines = head.splitlines(keepends=True)
    filled = [line for line in lines if len(line) > 2 and line.strip(b",;\t\r\n ") and line[:2] != b"# "]
    delimiter = find_delimiter([_decoded(line) for line in filled[:: len(filled) // 8 + 1]])
    probes = [split(_decoded(filled[len(filled) * it // 10]), delimiter) for it in (5, 7, 9) if filled]
    typical = max(probes, key=_likeness_to_samples, default=[])
    numeric = [index for index, cell in enumerate(typical) if _is_value(cell)]
    has_keys = may_be_settings and any(_is_label(row[0]) for row in probes if row)
    has_keys = has_keys and len({line.split(delimiter.encode())[0] for line in filled[1:]}) > 1
    if not numeric or (not is_last_look and (len(numeric) < 2 or has_keys)):
        return None
    first = _first_sample_line(lines, delimiter, typical, numeric)
    return None if first is None else _layout(lines, first, delimiter, typical, numeric)


def read_segment(lines: bytes, dialect: Dialect) -> Segment:
    texts, delimiter = [_decoded(line) for line in lines.splitlines()], chr(dialect.delimiter)
    return _segment(texts, [_header_cells(line, delimiter) for line in texts], delimiter)


def _segment(lines: list[str], rows: list[Row], delimiter: str) -> Segment:
    if not any(map(_NUMBER.search, lines)):
        return Segment()
    return Segment(
        settings.rate_in_text(lines, rows, delimiter),
        settings.start_in_text(rows),
        settings.origin_in_text(rows),
        next((tuple(row) for row in reversed(rows) if any(row)), ()),
    )


def _first_sample_line(lines: list[bytes], delimiter: str, typical: Row, numeric: list[int]) -> int | None:
    has_blank_start = numeric[0] == 1 and not typical[0]
    is_below_names = False
    for number, line in enumerate(lines):
        cells = split(_decoded(line), delimiter)
        if _is_sample_row(cells, numeric) and not (has_blank_start and _is_label(cells[0])):
            following = split(_decoded(b"".join(lines[number + 1 : number + 2])), delimiter)
            if is_below_names or not _numbers_channels(cells, following, typical):
                return number
        is_below_names = is_below_names or (len(cells) > numeric[-1] and all(cells[it] for it in numeric[1:]))
    return None


def _decoded(line: bytes) -> str:
    return line.decode("utf-8-sig", errors="replace").rstrip("\r\n")


def _is_value(cell: str) -> bool:
    if _NUMBER.fullmatch(cell) or _CLOCK.fullmatch(cell) or cell.lower() in MISSING_WORDS:
        return True
    return cell.lower().lstrip("+-") in OVER_RANGE_WORDS or bool(cell and not cell.strip("*+"))


def _is_label(cell: str) -> bool:
    return bool(re.match(r"\W*[^\W\d]", cell)) and not _is_value(cell)


def _likeness_to_samples(cells: list[str]) -> float:
    return sum(1 if _is_value(cell) else -0.5 for cell in cells if cell)


def _is_sample_row(cells: list[str], numeric: list[int]) -> bool:
    held = [cells[index] for index in numeric if index < len(cells) and cells[index]]
    if len(cells) <= numeric[-1] or not all(map(_is_value, held)) or set(held) == {"-"}:
        return False
    return len(held) >= min(len(numeric), 2) or bool(held and _NUMBER.fullmatch(held[0]) and "." in held[0])


def _numbers_channels(cells: Row, following: Row, typical: Row) -> bool:
    """Whether a first row of numbers is a header: that of pandas for unnamed columns, or 1,2,3,4."""
    names = [cell for cell in cells if cell]
    if not text_header.are_channel_numbers(names):
        return False
    if any(following) and not any(map(_is_value, following)):  # their units
        return True
    first = int(names[0])
    has_decimals = not all(cell.lstrip("+-").isdecimal() for cell in typical if cell)
    is_long = len(names) > 2
    is_unlike_samples = first == 0 or (has_decimals or is_long if first == 1 else has_decimals and is_long)
    return int(names[-1]) - first == len(names) - 1 and is_unlike_samples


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


def _layout(lines: list[bytes], start: int, delimiter: str, typical: Row, numeric: list[int]) -> Layout:
    above = [_decoded(line) for line in lines[:start]]
    rows = [_header_cells(line, delimiter) for line in above]
    filled = max(index + 1 for index, cell in enumerate(typical) if cell)
    names, units, names_row = text_header.labels_above(rows, numeric, filled)
    if names_row is not None and _is_bad_sample(rows[names_row + 1 :], names, numeric):
        start = names_row + 1
    _check_decimal_marks(lines[start:], delimiter, numeric)
    first, probed = split(_decoded(lines[start]), delimiter), lines[start : start + _PROBED_ROWS]
    if not names and numeric[0] > 1 and _is_label(first[0]):
        above = [_decoded(line) for line in probed]
        rows = [split(line, delimiter) for line in above]
        names, units, _ = text_header.labels_beside(rows, numeric)
    segment = _segment(above, rows, delimiter)
    clock = next((index for index, cell in enumerate(first) if _CLOCK.fullmatch(cell)), -1)
    has_comma = delimiter == "," and clock >= 0 and _is_split_clock(first, clock, names)
    if has_comma:
        first = [*first[:clock], f"{first[clock]}.{first[clock + 1]}", *first[clock + 2 :]]
    width = max(filled, *(index + 1 for index, cell in enumerate(first) if cell), 0) - has_comma
    if segment.sample_rate and len(names) <= numeric[-1] and not text_header.names_signals(names):
        names, units = [], []  # a title or a setting
    if names and width > len(names):
        raise InputError(
            f"the header has {len(names)} fields, but the rows have {width}; "
            "if the numbers have decimal commas, save the file with semicolons between the fields"
        )
    width = max(width, len(names))
    names, units = (row + [""] * (width - len(row)) for row in (names, units))
    columns = [Column(names[index], units[index], is_clock=index == clock) for index in range(width)]
    axis, unit = numeric[0], settings.time_unit(rows)
    if (
        clock < 0
        and role_of(columns[axis]) is None
        and _holds_times(probed, delimiter, axis, settings.seconds_in(unit) or 1.0, segment)
    ):
        columns[axis] = columns[axis]._replace(holds_times=True)
    if unit and axis < width and role_of(columns[axis]) == "time":
        columns[axis] = columns[axis]._replace(unit=columns[axis].unit or unit)
    offset = sum(map(len, lines[:start])) or (3 if lines[0].startswith(b"\xef\xbb\xbf") else 0)
    has_keys = segment.sample_rate is not None and (axis == 0 or not (first[0] or typical[0]))
    dialect = Dialect(ord(delimiter), clock, has_comma)
    return Layout(dialect, offset, tuple(columns), _moment(first, clock), segment, has_keys)


def _is_bad_sample(below: list[Row], names: Row, numeric: list[int]) -> bool:
    """Right below a header that names the signals, one row with a bad cell is no title or setting."""
    if not below or not text_header.names_signals(names) or text_header.is_setting(below[0]):
        return False
    has_number = any(_NUMBER.fullmatch(below[0][index]) for index in numeric if index < len(below[0]))
    return has_number and not (_is_label(below[0][0]) and sum(map(any, below)) > 1)


def _holds_times(lines: list[bytes], delimiter: str, column: int, unit_s: float, segment: Segment) -> bool:
    """Whether the column rises evenly, by the stated interval or else by one that suits seconds."""
    times: list[float] = []
    for line in lines:
        cells = split(_decoded(line), delimiter)[column : column + 1]
        if cells and _NUMBER.fullmatch(cells[0]):
            times.append(float(cells[0].replace(",", ".")) * unit_s)
            if len(times) > 1 and not 0 < times[-1] - times[-2] <= 1 / settings.LOWEST_RATE_HZ:
                return False
    if len(times) < _PROBED_ROWS // 4:
        return False
    step = (times[-1] - times[0]) / (len(times) - 1)
    is_even = np.abs(np.diff(times) - step).max() < step / 2
    is_stated = abs(step * (segment.sample_rate or 1 / step) - 1) < 2 * ROUNDED_RATE_TOLERANCE
    return bool(is_even and is_stated)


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
