"""Rows of cells, or Parquet, as one table with named columns, whatever stands above and below it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_etl.meters.readings.losses import is_too_many
from nilm_etl.meters.tables.sections import Section, find_sections, section_labels
from nilm_etl.meters.vocabulary.terms import END, NOT_WHEN_USED, REVISION, SUMMARY, TIME, says, words
from nilm_etl.parsing.dates import match_stamp
from nilm_etl.parsing.numbers import is_number
from nilm_etl.parsing.tables import Row

HEAD_ROWS = 400
_LEAST_TIME_COLUMNS = 4  # a row of settings may hold a start, an end and the day of the export


@dataclass
class MeterTable:
    cells: pd.DataFrame
    separator: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    unused: Counter[str] = field(default_factory=Counter)
    titles: list[Row] = field(default_factory=list)
    rows_above: int | None = None  # the first reading, where one header and no later title holds for all


def parquet_table(content: bytes) -> MeterTable:
    try:
        return arrow_table(pq.ParquetFile(pa.BufferReader(content)).read())
    except (pa.ArrowException, OSError) as error:
        raise damaged_parquet(error) from None


def damaged_parquet(error: Exception) -> InputError:
    return InputError(f"not a whole Parquet file ({error}). Copy or export it again")


def arrow_table(rows: pa.Table) -> MeterTable:
    cells = rows.to_pandas(split_blocks=True)
    cells = cells.reset_index(drop=cells.index.names == [None] and cells.index.dtype.kind != "M")
    cells.columns = distinct([str(name).strip() for name in cells])
    return MeterTable(cells.astype({name: "str" for name in cells if cells[name].dtype.kind == "O"}))


def sheet_table(rows: list[Row]) -> MeterTable:
    if (top := row_of_times(rows)) is not None:
        return times_as_columns(rows, top, None)
    return grid_table(pd.DataFrame(rows, dtype="str"), rows[:HEAD_ROWS], None)


def row_of_times(rows: Sequence[Row]) -> int | None:
    """The header of a table that has a column for each time."""
    filled = [(at, [cell for cell in row[:60] if cell]) for at, row in enumerate(rows[:50]) if any(row)]
    counts = ((at, sum(bool(match_stamp(cell)) for cell in row), len(row)) for at, row in filled)
    for (at, stamps, cells), (below, stamps_below, _) in pairwise(counts):
        if stamps >= max(_LEAST_TIME_COLUMNS, cells / 2):
            return at if stamps_below < 2 and sum(says(it, TIME) for it in rows[below][:60]) < 2 else None
    return None


def times_as_columns(rows: list[Row], top: int, separator: str | None) -> MeterTable:
    """A row for each cell of such a table, with the time that stood above it."""
    header = rows[top]
    grid = np.array(
        [(row + [""] * len(header))[: len(header)] for row in rows[top + 1 :] if any(row)], object
    )
    is_time = np.array([bool(match_stamp(cell)) for cell in header])
    names = _names(header, [], len(header))
    about = [at for at in np.flatnonzero(~is_time) if not says(header[at], SUMMARY)]
    columns = [grid[:, at].repeat(is_time.sum()) for at in about]
    columns += [np.tile(np.array(header, object)[is_time], len(grid)), grid[:, is_time].ravel()]
    named = distinct([*(names[at] for at in about), "date", "load"])
    cells = pd.DataFrame(dict(zip(named, columns, strict=True)), dtype="str").replace("", None)
    return MeterTable(cells, separator, unused=Counter({"above the header": top}), titles=rows[:top])


def grid_table(grid: pd.DataFrame, head: list[Row], separator: str | None) -> MeterTable:
    """Tables that stand above or beside each other become one, with a column that tells them apart."""
    sections, unused = find_sections(grid, head)
    by_header: dict[tuple[tuple[str, ...], ...], list[Section]] = {}
    for section in sections:
        by_header.setdefault((tuple(section.header.names), tuple(section.header.units)), []).append(section)
    frames, units = list[pd.DataFrame](), dict[str, str]()
    titles, numbers = list[list[Row]](), []  # of each section, and which of those each row has
    for same in by_header.values():
        header = same[0].header
        body = grid.iloc[np.concatenate([section.rows for section in same])].replace("", None)
        body = _within_header(body, len(header.names) or body.shape[1], separator, unused)
        for span in _side_by_side(body, header.names) if len(body) else [slice(None)]:
            frame = _named(
                body.iloc[:, span], header.names[span], header.groups[span], header.units[span], units
            )
            frame = frame if span == slice(None) else frame.dropna(how="all")
            frames.append(_with_same_time_names(frame, frames[0]) if frames else frame)
            numbers.append(
                len(titles) - 1 + np.searchsorted([it.rows[0] for it in same], frame.index, "right")
            )
            titles += [[row[span] for row in section.titles] for section in same]
    cells = pd.concat(frames, ignore_index=True)
    for name, texts in section_labels(titles).items():
        cells[distinct([*cells, name])[-1]] = pd.array(texts, "str").take(np.concatenate(numbers))
    is_one = len(frames) == 1 and all(it.titles in ([], sections[0].titles) for it in sections[1:])
    rows_above = int(sections[0].rows[0]) if is_one and len(sections[0].rows) else None
    return MeterTable(cells, separator, units, unused, sections[0].titles, rows_above)


def _within_header(
    body: pd.DataFrame, width: int, separator: str | None, unused: Counter[str]
) -> pd.DataFrame:
    """Numbers past the last name show that a row's cells have slipped. Words there are somebody's note."""
    surplus = pd.Series(False, body.index)
    for _, column in body.iloc[:, width:].items():
        surplus |= column.str.fullmatch(r"[-\d.,]*\d", na=False)
    if is_too_many(surplus.sum(), len(body)):
        advice = "Give each column a name"
        if separator == ",":
            advice += ". If commas mark the decimals, separate the columns with semicolons"
        raise InputError(f"row {surplus.idxmax() + 1} has more cells than the header has names. {advice}")
    unused["with too many cells"] += int(surplus.sum())
    return body[~surplus].iloc[:, :width]


def _side_by_side(body: pd.DataFrame, names: Row) -> list[slice]:
    """The columns of each table. A new one starts where a time column like the first comes after numbers."""
    first = [cell if isinstance(cell, str) else "" for cell in body.head(20).bfill().iloc[0]]
    names = names + [""] * (len(first) - len(names))
    other_time = (END, REVISION, NOT_WHEN_USED)
    dated = [at for at, cell in enumerate(first) if match_stamp(cell) and not is_number(cell)]
    dated = dated or [at for at, cell in enumerate(first) if ":" in cell[1:3]]  # the titles have the dates
    starts = dated[:1]
    for at in dated[1:]:
        is_alike = words(names[at]).split()[:1] == words(names[dated[0]]).split()[:1] or not first[at - 1]
        is_between = any(map(is_number, first[starts[-1] : at])) and any(map(is_number, first[at:]))
        is_other = names[at] != names[dated[0]] and any(says(names[at], word) for word in other_time)
        if is_alike and is_between and not is_other:
            starts.append(at)
    if all(match_stamp(first[at]) and body.iloc[:, at].equals(body.iloc[:, starts[0]]) for at in starts[1:]):
        return [slice(None)]
    # Each table may have as many columns before its times as the first has.
    lead = starts[0] if names[: starts[0]] == names[starts[1] - starts[0] : starts[1]] else 0
    return [slice(*pair) for pair in pairwise([0, *(at - lead for at in starts[1:]), len(first)])]


def _named(body: pd.DataFrame, header: Row, groups: Row, below: Row, units: dict[str, str]) -> pd.DataFrame:
    """The columns under their names, less those with neither name nor content. Adds to `units`."""
    names = _names(header, groups, body.shape[1])
    for at, unit in enumerate(cell.strip("()[]") for cell in below[: len(names)]):
        if unit.strip("-–") and units.setdefault(names[at], unit) != unit:
            names[at] += f" ({unit})"
    kept = [at for at in range(len(names)) if any(header[at : at + 1]) or body.iloc[:, at].notna().any()]
    return body.set_axis(names, axis=1).iloc[:, kept]


def _with_same_time_names(frame: pd.DataFrame, model: pd.DataFrame) -> pd.DataFrame:
    def times(of: pd.DataFrame) -> list[str]:
        first = of.head(20).bfill().head(1).fillna("").to_dict("list")
        return [name for name, cells in first.items() for it in cells if match_stamp(it) or ":" in it[1:3]]

    ours, theirs = times(frame), times(model)
    return frame.rename(
        columns={old: new for old, new in zip(ours, theirs, strict=False) if new not in frame}
    )


def _names(header: Row, groups: Row, width: int) -> Row:
    """The row above the header fills in the names that are missing, and tells equal ones apart."""
    names, group, counts = [], "", Counter(header)
    for at in range(width):
        own, over = (" ".join(row[at].split("\n")) if at < len(row) else "" for row in (header, groups))
        group = over or group
        name = f"{group} {own}".strip() if own and counts[own] > 1 else own or over
        names.append(name or f"column {at + 1}")
    return distinct(names)


def distinct(names: Row) -> Row:
    """With a number after each name that has come before."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name.casefold()] += 1
        numbered.append(name if seen[name.casefold()] == 1 else f"{name} #{seen[name.casefold()]}")
    return numbered
