"""A table's rows as times, numbers, and the labels that say what each row is about."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.meters.readings.losses import NoReadingsError, is_too_many
from nilm_etl.meters.readings.options import MeterOptions
from nilm_etl.meters.tables.cells import MeterTable
from nilm_etl.meters.tables.days import unstack_days
from nilm_etl.meters.tables.times import at_midnight, find_times
from nilm_etl.meters.vocabulary import terms as known
from nilm_etl.meters.vocabulary.names import find_column, is_plain, not_a_load, unit_of
from nilm_etl.meters.vocabulary.terms import says, says_only, words
from nilm_etl.parsing.date_columns import Stamps
from nilm_etl.parsing.number_columns import Numbers, to_numbers
from nilm_etl.parsing.numbers import is_number
from nilm_etl.parsing.tables import Row
from nilm_etl.parsing.units import read_unit

_MOST_FOOTER_ROWS = 20
_LONG_CODE = r"""[='"]*(?:\d{6,}|0\d{3,}|\d\.\d+E\+1\d)(?:\.0)?"?"""  # a spreadsheet rounds the longest
_ROWS_A_CODE = 20  # a code stands in at least this many rows
_FIGURE = re.compile(r"(?i)(?:\d ?|/ ?)[km]?wh?\b")  # 6.9 kW, or cents/kWh
_TITLE_OF_ENDS = re.compile(
    r"(?i)(?:interval|period|hour)[ -]ending\W*$|end of (?:the|each) (?:\w+ )?(?:interval|period)"
)


@dataclass(frozen=True)
class Rows:
    stamps: Stamps
    zone: str | None
    ends: bool
    names: tuple[str, ...]
    values: np.ndarray
    units: dict[str, str]  # by name, from the cells or from a row below the names
    labels: pd.DataFrame  # the columns that may name a row's meter, series or unit
    title_unit: str | None
    rank: np.ndarray | None  # of two rows for one time, one of higher rank is a correction


def read_rows(table: MeterTable, options: MeterOptions, unused: Counter[str]) -> Rows:
    """Counts in `unused` the rows that it leaves out."""
    times = find_times(table.cells, options)
    dated = ~np.isnat(times.stamps.clock)
    if not dated.any():
        raise InputError(
            f"column {times.columns[0]!r} holds no date that can be read. Write times like 2024-01-31 18:30, "
            "or name another column with --time-column"
        )
    cells, stamps = table.cells.drop(columns=times.columns), times.stamps
    if times.revised is not None:
        cells = cells.assign(revision=times.revised.astype("str"))
    if not dated.all():
        _check_undated(table.cells, times.columns, dated)
        unused["without a time"] += int((~dated).sum())
        cells, stamps = cells[dated], stamps.take(dated)
    if at_midnight(stamps.clock):
        cells, stamps = unstack_days(cells, stamps, options.timezone)
    labels = [name for name in cells if _is_label(name, cells[name], stamps.clock)]
    if options.meter_column is not None:
        labels.append(find_column(options.meter_column, cells, "--meter-column"))
    numbers = to_numbers(cells.drop(columns=labels), decimal=options.decimal, separator=table.separator)
    _check_numbers(numbers, cells)
    values = np.array([column.values for column in numbers.values()]).T
    cells = cells.drop(columns=list(numbers))
    _blank_the_unmeasured(values, cells)
    titled = {name: it for name, it in _title_multiplier(table.titles).items() if name not in numbers}
    return Rows(
        stamps,
        times.zone,
        times.ends or any(_TITLE_OF_ENDS.search(" ".join(row)) for row in table.titles),
        (*numbers, *titled),
        np.column_stack([values, np.tile(list(titled.values()), (len(values), 1))]) if titled else values,
        table.units | {name: column.unit for name, column in numbers.items() if column.unit},
        cells.drop(columns="revision") if times.revised is not None else cells,
        _title_unit(table.titles),
        _rank(cells),
    )


def _check_undated(cells: pd.DataFrame, time_columns: list[str], dated: np.ndarray) -> None:
    """Totals and a footer have no time, but readings must."""
    last = np.flatnonzero(dated)[-1]
    suspect = ~dated & ((np.arange(len(dated)) < last) | (len(dated) - last > _MOST_FOOTER_ROWS))
    if not is_too_many(suspect.sum(), len(dated)):
        return
    lost = [
        row
        for row in cells[suspect].iloc[:, :60].astype("str").fillna("").to_numpy().tolist()
        if any(map(is_number, row)) and not any(says(cell, known.SUMMARY) for cell in row[:5])
    ]
    if is_too_many(len(lost), len(dated)):
        raise InputError(
            f"{len(lost):,} of {len(dated):,} rows have no time that can be read in {time_columns[0]!r}, "
            f"such as: {', '.join(lost[0])[:80]}. Write times like 2024-01-31 18:30, or give "
            "--time-column or --date-order"
        )


def _is_label(name: str, column: pd.Series, clock: np.ndarray) -> bool:
    """Whether a column that may be all digits holds a meter's number or another code."""
    head = column.dropna().head(50).astype(str) if unit_of(name) is None else column.head(0)
    if head.empty:
        return False
    if head.str.fullmatch(_LONG_CODE).all() and not is_plain(name):
        return says(name, known.METER) or column.nunique() <= max(1, len(column) / _ROWS_A_CODE)
    is_whole = head.str.fullmatch(r"\d+(?:\.0)?").all()
    if says_only(name, known.REVISION, known.QUALITY, known.IDENTIFIER):  # "Actual" may head the readings
        return says(name, known.IDENTIFIER) or (is_whole and column.nunique() <= len(column) / _ROWS_A_CODE)
    if not says_only(name, known.METER, known.KIND, known.IDENTIFIER):
        return False
    if says(name, known.IDENTIFIER) or says(name, known.METER_CODE):
        return True
    # A column of digits named "Meter" holds a meter's number if it is whole, and stands still or repeats.
    if words(name) == "load" or not is_whole:
        return False
    copies, distinct = len(clock) / len(pd.unique(clock)), column.nunique()
    in_blocks = column.ne(column.shift()).sum() == distinct <= len(column) / _ROWS_A_CODE
    return in_blocks or distinct <= (1 if copies < 1.2 else 4 * copies)


def _check_numbers(numbers: dict[str, Numbers], cells: pd.DataFrame) -> None:
    if not numbers:
        others = ", ".join(cells) or "none"
        raise NoReadingsError(
            f"no column holds numbers (besides the time, there are: {others}). Export the readings as well"
        )
    for name, column in numbers.items():
        if is_too_many(len(column.unread), len(cells)) and not not_a_load(name, column.unit):
            raise InputError(
                f"{len(column.unread):,} of {len(cells):,} cells of {name!r} are no numbers, such as "
                f"{column.unread[0][:40]!r}. Correct them, or leave them blank"
            )


def _flagged(column: pd.Series, pattern: re.Pattern[str]) -> np.ndarray:
    return column.isin([text for text in column.dropna().unique() if says(str(text), pattern)]).to_numpy()


def _blank_the_unmeasured(values: np.ndarray, labels: pd.DataFrame) -> None:
    """A zero that the row's status calls missing is no reading."""
    for name in labels:
        if says(name, known.QUALITY):
            missing = _flagged(labels[name], known.NOT_MEASURED)
            values[missing] = np.where(values[missing] == 0, np.nan, values[missing])


def _rank(labels: pd.DataFrame) -> np.ndarray | None:
    """A later revision stands above an earlier one, and a measurement above an estimate."""
    for name in labels:
        if (
            says(name, known.REVISION)
            and (version := pd.to_numeric(labels[name], errors="coerce")).nunique() > 1
        ):
            return version.fillna(-np.inf).to_numpy(float)
    flags = [_flagged(labels[name], known.ESTIMATED) for name in labels if says(name, known.QUALITY)]
    return -np.sum(flags, axis=0, dtype=float) if flags else None


def _title_multiplier(titles: list[Row]) -> dict[str, float]:
    """A title such as "Multiplier: 40", as a column's name and value."""
    for row in titles:
        parts = [part.strip() for cell in row for part in re.split("[:=]", cell) if part.strip()]
        for name, figure in pairwise(parts):
            if says(name, known.MULTIPLIER) and (whole := re.fullmatch(r"([1-9]\d*)(?:[.,]00?)?", figure)):
                return {name: float(whole[1])} if whole[1] != "1" else {}
    return {}


def _title_unit(titles: list[Row]) -> str | None:
    """The one unit that the titles name, other than after a figure such as the total."""
    units = set()
    for row in titles:
        cells = [
            cell for before, cell in pairwise(["", *row]) if not is_number(before) or not read_unit(cell)
        ]
        texts = (_FIGURE.sub("", cell) for cell in cells if not says(cell, known.SUMMARY))
        units |= {unit.symbol for unit in map(unit_of, texts) if unit}
    return units.pop() if len(units) == 1 else None
