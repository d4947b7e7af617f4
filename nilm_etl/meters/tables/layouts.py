"""A table of any shape, as the readings of each meter in it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from nilm_etl.meters.readings.options import MeterOptions
from nilm_etl.meters.readings.readings import Readings, check_load_count, combine
from nilm_etl.meters.tables.cells import MeterTable, distinct
from nilm_etl.meters.tables.idle import idle_rows
from nilm_etl.meters.tables.repeats import in_order
from nilm_etl.meters.tables.rows import Rows, read_rows
from nilm_etl.meters.tables.series import Keys, describes_rows, find_keys
from nilm_etl.meters.vocabulary import terms as known
from nilm_etl.meters.vocabulary.names import is_plain, not_a_load, unit_of
from nilm_etl.meters.vocabulary.terms import says, words
from nilm_etl.parsing.number_columns import in_one_unit


@dataclass
class Contents:
    """What a file held: its meters, the rows that were of no use, and the columns that are not numbers."""

    meters: list[Readings]
    unused: Counter[str] = field(default_factory=Counter)
    text_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_table(table: MeterTable, options: MeterOptions) -> Contents:
    unused = table.unused.copy()
    rows = read_rows(table, options, unused)
    keys = find_keys(rows, options)
    kept = [at for at, name in enumerate(rows.names) if name not in keys.series]
    if len(kept) < len(rows.names):
        rows = replace(rows, names=tuple(rows.names[at] for at in kept), values=rows.values[:, kept])
    measures = _measures(rows, is_long=bool(keys.series))
    about = [name for name, label in keys.labels.items() if describes_rows(name, label)]
    meters = []
    for meter, groups in _groups(keys, len(rows.values)).items():
        if options.meter_per != "column":
            check_load_count(len(groups) // 2)  # before they are laid side by side; half may be costs
        described = dict.fromkeys(about + _varying(keys, groups))
        parts = []
        for name, positions in zip(
            distinct([_series_name(keys, it[0]) for it in groups]), groups, strict=True
        ):
            labels = _labels(keys, described, positions)
            units = _units(rows, keys, positions, measures, [name, *labels])
            names = [
                _load_name(name, it, len(measures)) if at in measures else it
                for at, it in enumerate(rows.names)
            ]
            moments, clock, values = in_order(rows, positions, measures, options.timezone, unused)
            part = Readings(
                meter or None,
                moments,
                clock,
                options.timezone or rows.zone,
                tuple(names),
                values,
                {name: unit for name, unit in zip(names, units, strict=True) if unit},
                absent_is_zero=list(map(words, keys.series)) == ["appliance"],
                ends=rows.ends,
                labels={names[at]: labels for at in measures if labels},
                usual_unit=options.unit,
            )
            parts += [part] if len(moments) else []
        meters += [combine(parts + idle_rows(parts, list(keys.labels)))] if parts else []
    text_columns = [name for name in rows.labels if name not in (keys.meter, keys.unit, *keys.series)]
    meters, notes = _without_other_meters(meters)
    return Contents(meters, unused, text_columns, notes)


def _measures(rows: Rows, *, is_long: bool) -> list[int]:
    """The columns that hold the readings, as against their cost, the weather or a code."""
    filled = np.flatnonzero(~np.isnan(rows.values).all(axis=0)).tolist()
    likely = [at for at in filled if not not_a_load(rows.names[at], rows.units.get(rows.names[at]))]
    possible = likely or [at for at in filled if not not_a_load(rows.names[at], "kWh")]

    def is_code(at: int) -> bool:
        return (
            not is_plain(rows.names[at])
            and not unit_of(rows.names[at])
            and len(pd.unique(rows.values[:, at])) < 3
        )

    return [at for at in possible if not (is_long and is_code(at))] or possible


def _groups(keys: Keys, count: int) -> dict[str, list[np.ndarray]]:
    """Each meter, with the rows of each of its series, in the order that they first appear."""
    codes = keys.codes([keys.meter, *keys.series], np.zeros(count, int))
    order = codes.argsort(kind="stable")
    meters: dict[str, list[np.ndarray]] = {}
    for positions in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        meters.setdefault(keys.labels[keys.meter].text(positions[0]) if keys.meter else "", []).append(
            positions
        )
    return meters


def _series_name(keys: Keys, row: int) -> str:
    texts = ((column, keys.labels[column].text(row)) for column in keys.series)
    return " ".join(f"{column} {text}" if text.isdecimal() else text for column, text in texts if text)


def _load_name(series: str, column: str, measures: int) -> str:
    return (series if measures == 1 else f"{series} {column}".strip()) or column


def _varying(keys: Keys, groups: list[np.ndarray]) -> list[str]:
    """The columns that differ from one of a meter's series to another."""
    others = [name for name in keys.labels if not says(name, known.REMARK) and not says(name, known.QUALITY)]
    return [name for name in others if len({keys.labels[name].text(it[0]) for it in groups}) > 1]


def _labels(keys: Keys, columns: Iterable[str], positions: np.ndarray) -> list[str]:
    """What these columns say of all of a series' rows."""
    others = (keys.labels[name] for name in columns if name not in (keys.unit, keys.meter, *keys.series))
    return [text for it in others if (text := it.text(positions[0])) and not np.ptp(it.codes[positions])]


def _units(
    rows: Rows, keys: Keys, positions: np.ndarray, measures: list[int], labels: list[str]
) -> list[str | None]:
    """The unit of each column in one series. Its values are converted if a column of units changes."""
    units = [rows.units.get(name) or getattr(unit_of(name), "symbol", None) for name in rows.names]
    # A unit that stands apart is that of the plainly named columns, or else of all.
    bare = [at for at in measures if units[at] is None or (keys.unit and len(measures) == 1)]
    bare = [at for at in bare if is_plain(rows.names[at])] or bare
    unit = None
    if keys.unit is not None:
        codes, texts = keys.labels[keys.unit]
        written = pd.Series(pd.array([text or None for text in texts], "str").take(codes[positions]))
        factors, unit = in_one_unit(written, None, "one series")
        rows.values[positions[:, None], bare] *= np.reshape(factors, (-1, 1))
    if unit is None and bare and units[bare[0]] is None:
        unit = next((it.symbol for it in map(unit_of, labels) if it), rows.title_unit)
    return [(unit if at in bare else None) or own for at, own in enumerate(units)]


def _without_other_meters(meters: list[Readings]) -> tuple[list[Readings], list[str]]:
    """Less the meters that measure only gas or export, if any other is left, and a note on each."""
    reasons = [{it.why_no_load(name) for name in it.names} for it in meters]
    if not any(None in why for why in reasons) or any(it.absent_is_zero for it in meters):
        return meters, []
    kept = [meter for meter, why in zip(meters, reasons, strict=True) if None in why]
    others = [(it.meter, why) for it, why in zip(meters, reasons, strict=True) if None not in why]
    return kept, [f"Meter {name} is left out: {', '.join(sorted(map(str, why)))}." for name, why in others]
