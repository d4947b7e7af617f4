"""Wide, long and day-a-row tables, as the readings of each meter in them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.meters.options import MeterOptions
from nilm_etl.meters.readings import Readings, combine
from nilm_etl.meters.tables import Table
from nilm_etl.meters.times import find_times, place
from nilm_etl.meters.vocabulary import (
    IDENTIFIER,
    METER,
    SERIES,
    UNIT,
    find_column,
    not_a_load,
    says,
    unit_of,
    words,
)
from nilm_etl.parsing.date_columns import Stamps, parse_clocks
from nilm_etl.parsing.number_columns import to_numbers

DUPLICATE = "duplicate"
_SLOT = re.compile(
    r"(?i)(?:h[he]?|hour|kwh|interval|p)?[ _]?(\d[\d.:]*(?:e[-+]\d+| ?[ap]m)?)(?: ?- ?[\d:]+)?"
)
_CROWDED = 0.25  # with this share of rows repeating a time under other values, there is more than one series


@dataclass
class Contents:
    """What a file held: its meters, the rows that were of no use, and the columns that are not numbers."""

    meters: list[Readings]
    unused: Counter[str] = field(default_factory=Counter)
    text_columns: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Rows:
    stamps: Stamps
    zone: str | None
    names: tuple[str, ...]
    values: np.ndarray
    labels: pd.DataFrame  # the columns that may name a row's meter, series or unit


def read_table(table: Table, options: MeterOptions) -> Contents:
    times = find_times(table.cells, options)
    dated = ~np.isnat(times.stamps.clock)
    if not dated.any():
        raise InputError(f"column {times.columns[0]!r} holds no date that can be read")
    unused = table.unused + Counter({"without a time": int((~dated).sum())})
    cells, stamps = table.cells.drop(columns=times.columns), times.stamps
    if not dated.all():
        cells, stamps = cells[dated], stamps.take(dated)
    rows = _split_columns(cells, stamps, times.zone, table.separator, options)
    rows = _unstack_days(rows)
    meter = _meter_column(rows.labels, options)
    series = _series_column(rows, meter)
    meters = _meters(rows, meter, series, table.units, options.timezone, unused)
    return Contents(meters, unused, [name for name in rows.labels if name not in (meter, series)])


def _split_columns(
    cells: pd.DataFrame, stamps: Stamps, zone: str | None, separator: str | None, options: MeterOptions
) -> _Rows:
    identifiers = [name for name in cells if _is_identifier(name, cells[name], stamps.clock)]
    if options.meter_column is not None:
        identifiers.append(find_column(options.meter_column, cells, "--meter-column"))
    numbers = to_numbers(cells.drop(columns=identifiers), decimal=options.decimal, separator=separator)
    if not numbers:
        raise InputError(
            f"no column holds numbers (besides the time, there are: {', '.join(cells) or 'none'})"
        )
    values = np.column_stack(list(numbers.values()))
    return _Rows(stamps, zone, tuple(numbers), values, cells.drop(columns=list(numbers)))


def _is_identifier(name: str, column: pd.Series, clock: np.ndarray) -> bool:
    """A column of digits named "Meter" holds a meter's number if it is whole, and stands still or repeats."""
    if not re.fullmatch(rf"(?:{METER.pattern}|{SERIES.pattern}| |{IDENTIFIER.pattern})+", words(name)):
        return False
    if says(name, IDENTIFIER):
        return True
    if words(name) == "load" or not column.head(1000).dropna().astype(str).str.fullmatch(r"\d+").all():
        return False
    copies, distinct = len(clock) / len(pd.unique(clock)), column.nunique()
    in_blocks = column.ne(column.shift()).sum() == distinct <= len(column) / 20
    return in_blocks or distinct <= (1 if copies < 1.2 else 4 * copies)


def _unstack_days(rows: _Rows) -> _Rows:
    """A table with a row a day and a column a time of day, as a row a reading."""
    # The columns for a 25th hour are empty on all other days.
    used = np.flatnonzero(np.isnan(rows.values[:400]).mean(axis=0) < 0.9)
    names = {at: unicodedata.normalize("NFKC", rows.names[at]).replace(",", ".") for at in used}
    slots = {at: found[1] for at, name in names.items() if (found := _SLOT.fullmatch(name))}
    clock = rows.stamps.clock
    if len(slots) not in (24, 48, 96, 144, 288) or (clock != clock.astype("M8[D]")).any():
        return rows
    step = np.timedelta64(86400 // len(slots), "s")
    if all(":" in slot for slot in slots.values()):
        starts = parse_clocks(pd.Series(list(slots.values())))
        if starts[-1] == np.timedelta64(0, "s") and starts[0] == step:
            starts[-1] = np.timedelta64(1, "D")
        starts = starts - step * int(starts.min() == step)  # named by their ends
    else:
        starts = pd.to_numeric(pd.Series(slots), errors="coerce").fillna(0).to_numpy()
        starts = step * (
            starts.argsort().argsort() if len(set(starts)) == len(slots) else np.arange(len(slots))
        )
    days = np.arange(len(clock)).repeat(len(slots))
    stamps = rows.stamps.take(days)._replace(clock=(clock[:, None] + starts).ravel())
    return _Rows(
        stamps, rows.zone, ("load",), rows.values[:, list(slots)].reshape(-1, 1), rows.labels.iloc[days]
    )


def _meter_column(labels: pd.DataFrame, options: MeterOptions) -> str | None:
    if options.meter_column is not None:
        return find_column(options.meter_column, labels, "--meter-column")
    counts = {name: labels[name].nunique() for name in labels if _names_meters(name)}
    plausible = [name for name, count in counts.items() if 0 < count <= max(len(labels) / 2, 1)]
    return max(plausible, key=counts.__getitem__, default=None)


def _names_meters(name: str) -> bool:
    return bool(re.fullmatch(rf"(?:{METER.pattern}| |{IDENTIFIER.pattern})+", words(name))) and says(
        name, METER
    )


def _series_column(rows: _Rows, meter: str | None) -> str | None:
    """The column that says which load a row of a long table is about."""
    clock, offset = rows.stamps
    keys = pd.DataFrame({"time": clock if offset is None else clock - offset})
    keys["meter"] = 0 if meter is None else pd.factorize(rows.labels[meter])[0]
    candidates = [name for name in rows.labels if name != meter and not says(name, UNIT)]
    if not _is_crowded(keys, rows.values):
        # A long table may hold one series only, or no two at the same time.
        return next((name for name in candidates if words(name) in ("appliance", "circuit", "channel")), None)
    for name in sorted(candidates, key=lambda name: (not says(name, SERIES), rows.labels[name].nunique())):
        codes, distinct = pd.factorize(rows.labels[name])
        repeats = says(name, SERIES) or len(distinct) <= len(codes) / 2
        if repeats and not _is_crowded(keys.assign(series=codes), rows.values):
            return name
    raise InputError(
        f"many rows share a time, such as {keys['time'][keys.duplicated()].iloc[0]}, and differ in their "
        "values. If a column tells the meters apart, name it with --meter-column; if another holds the "
        "whole time, with --time-column"
    )


def _is_crowded(keys: pd.DataFrame, values: np.ndarray) -> bool:
    repeats = keys.duplicated()
    if repeats.mean() <= _CROWDED:
        return False
    copies = keys.assign(total=np.nansum(values, axis=1)).duplicated()
    return (repeats & ~copies).sum() >= _CROWDED * (~copies).sum()


def _meters(
    rows: _Rows,
    meter: str | None,
    series: str | None,
    units: dict[str, str],
    timezone: str | None,
    unused: Counter[str],
) -> list[Readings]:
    unit_column = next((rows.labels[name] for name in rows.labels if says(name, UNIT)), None)
    per_appliance = series is not None and words(series) == "appliance"
    filled = ~np.isnan(rows.values).all(axis=0)
    measures = [name for name in compress(rows.names, filled) if not not_a_load(name, units.get(name))]
    parts: dict[str, list[Readings]] = {}
    for meter_name, series_name, positions in _groups(rows.labels, meter, series):
        names = tuple(_series_name(series_name, name, measures) for name in rows.names)
        unit = None if unit_column is None else _only_unit(unit_column.iloc[positions])
        written = {
            name: found
            for name, own in zip(names, rows.names, strict=True)
            if (found := units.get(own) or unit_of(own) or (unit if [own] == measures else None))
        }
        moments, clock, values = _in_order(rows, positions, timezone, unused)
        readings = Readings(
            meter_name or None, moments, clock, timezone or rows.zone, names, values, written, per_appliance
        )
        if len(moments):
            parts.setdefault(meter_name, []).append(readings)
    return [combine(same_meter) for same_meter in parts.values()]


def _series_name(series: str, column: str, measures: list[str]) -> str:
    if not series or column not in measures:
        return column
    return series if len(measures) == 1 else f"{series} {column}"


def _groups(
    labels: pd.DataFrame, meter: str | None, series: str | None
) -> Iterator[tuple[str, str, np.ndarray]]:
    """The meter, the series and the rows of each pair, in the order that they first appear."""
    (meter_codes, meters), (series_codes, names) = _codes(labels, meter), _codes(labels, series)
    codes = meter_codes * len(names) + series_codes
    order = codes.argsort(kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield meters[meter_codes[positions[0]]], names[series_codes[positions[0]]], positions


def _codes(labels: pd.DataFrame, column: str | None) -> tuple[np.ndarray, Sequence[str]]:
    """A number for each row and the name of each number, whatever the spaces in it."""
    if column is None:
        return np.broadcast_to(0, len(labels)), [""]
    codes, texts = pd.factorize(labels[column], use_na_sentinel=False)
    tidied, names = pd.factorize(
        pd.Index(["" if pd.isna(text) else " ".join(str(text).split()) for text in texts])
    )
    return tidied[codes], list(names)


def _only_unit(column: pd.Series) -> str | None:
    units = column.dropna().unique()
    if len(units) > 1:
        raise InputError(f"one series is given in both {units[0]} and {units[1]}")
    return units[0] if len(units) else None


def _in_order(
    rows: _Rows, positions: np.ndarray, timezone: str | None, unused: Counter[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One series' moments, clock times and values. Of rows for the same moment, the last full one stands."""
    values = rows.values[positions]
    moments, clock = place(rows.stamps.take(positions), values, timezone)
    existing = np.flatnonzero(~np.isnat(moments))
    order = existing[np.lexsort((-np.isnan(values[existing]).sum(axis=1), moments[existing]))]
    kept = order[np.append(moments[order][1:] != moments[order][:-1], True)[: len(order)]]
    unused["at a time that the zone skips"] += len(moments) - len(existing)
    unused[DUPLICATE] += len(order) - len(kept)
    return moments[kept], clock[kept], values[kept]
