"""A table of any shape, as the readings of each meter in it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from nilm_etl.meters import vocabulary as known
from nilm_etl.meters.names import is_plain, not_a_load, unit_of
from nilm_etl.meters.options import MeterOptions
from nilm_etl.meters.readings import Readings, check_load_count, combine
from nilm_etl.meters.registers import is_register
from nilm_etl.meters.repeats import in_order
from nilm_etl.meters.rows import Rows, read_rows
from nilm_etl.meters.series import Keys, describes_rows, find_keys
from nilm_etl.meters.tables import Table, distinct
from nilm_etl.meters.vocabulary import says, words
from nilm_etl.parsing.number_columns import in_one_unit

# A series that never reads zero, and lacks this share of the rows in several spells, has rows only when on.
_IDLE_SHARE, _IDLE_SPELLS = 0.25, 3


@dataclass
class Contents:
    """What a file held: its meters, the rows that were of no use, and the columns that are not numbers."""

    meters: list[Readings]
    unused: Counter[str] = field(default_factory=Counter)
    text_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_table(table: Table, options: MeterOptions) -> Contents:
    unused = table.unused.copy()
    rows = read_rows(table, options, unused)
    keys = find_keys(rows, options)
    kept = [at for at, name in enumerate(rows.names) if name not in keys.series]
    if len(kept) < len(rows.names):
        rows = replace(rows, names=tuple(rows.names[at] for at in kept), values=rows.values[:, kept])
    measures = _measures(rows)
    about = [name for name, label in keys.labels.items() if describes_rows(name, label)]
    meters = []
    for meter, groups in _groups(keys, len(rows.values)):
        if options.meter_per != "column":
            check_load_count(len(groups) // 2)  # before they are laid side by side; half may be costs
        names = distinct([_series_name(keys, positions[0]) for positions in groups])
        described = about + (_varying(keys, groups) if len(groups) > 1 else [])
        parts = [
            replace(
                _series(rows, keys, name, positions, measures, described, options, unused),
                meter=meter or None,
            )
            for name, positions in zip(names, groups, strict=True)
        ]
        if parts := [part for part in parts if len(part.moments)]:
            meters.append(combine(_with_idle_rows(parts, keys)))
    text_columns = [name for name in rows.labels if name not in (keys.meter, keys.unit, *keys.series)]
    meters, notes = _without_other_meters(meters)
    return Contents(meters, unused, text_columns, notes)


def _measures(rows: Rows) -> list[int]:
    """The columns that hold the readings, as against their cost or the weather."""
    filled = np.flatnonzero(~np.isnan(rows.values).all(axis=0)).tolist()
    likely = [at for at in filled if not not_a_load(rows.names[at], rows.units.get(rows.names[at]))]
    possible = likely or [at for at in filled if not not_a_load(rows.names[at], "kWh")]
    is_code = [
        not is_plain(rows.names[at])
        and not unit_of(rows.names[at])
        and len(pd.unique(rows.values[:1000, at])) < 3
        for at in possible
    ]
    return [at for at, code in zip(possible, is_code, strict=True) if not code] or possible


def _groups(keys: Keys, count: int) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Each meter, with the rows of each of its series, in the order that they first appear."""
    codes = keys.codes([keys.meter, *keys.series], np.zeros(count, int))
    order = codes.argsort(kind="stable")
    meters: dict[str, list[np.ndarray]] = {}
    for positions in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        meters.setdefault(_text(keys, keys.meter, positions[0]), []).append(positions)
    return iter(meters.items())


def _text(keys: Keys, column: str | None, row: int) -> str:
    return keys.labels[column].texts[keys.labels[column].codes[row]] if column else ""


def _series_name(keys: Keys, row: int) -> str:
    texts = ((column, _text(keys, column, row)) for column in keys.series)
    return " ".join(f"{column} {text}" if text.isdecimal() else text for column, text in texts if text)


def _varying(keys: Keys, groups: list[np.ndarray]) -> list[str]:
    """The other columns that differ from one of a meter's series to another."""
    others = [name for name in keys.labels if not says(name, known.REMARK) and not says(name, known.QUALITY)]
    return [name for name in others if len({_text(keys, name, positions[0]) for positions in groups}) > 1]


def _series(
    rows: Rows,
    keys: Keys,
    series: str,
    positions: np.ndarray,
    measures: list[int],
    described: list[str],
    options: MeterOptions,
    unused: Counter[str],
) -> Readings:
    names, units = (
        list(rows.names),
        [rows.units.get(it) or getattr(unit_of(it), "symbol", None) for it in rows.names],
    )
    label = [
        _text(keys, name, positions[0])
        for name in dict.fromkeys(described)
        if name not in (keys.unit, keys.meter, *keys.series)
        and np.ptp(keys.labels[name].codes[positions]) == 0
    ]
    # A unit that stands apart is that of the plainly named columns, or else of all.
    bare = [at for at in measures if units[at] is None or (keys.unit and len(measures) == 1)]
    bare = [at for at in bare if is_plain(names[at])] or bare
    unit = None
    if keys.unit is not None:
        of_rows = pd.Series(
            pd.Categorical.from_codes(keys.labels[keys.unit].codes[positions], keys.labels[keys.unit].texts)
        )
        factors, unit = in_one_unit(of_rows.astype("str").replace("", None), None, "one series")
        rows.values[positions[:, None], bare] *= np.reshape(factors, (-1, 1))
    unit = unit or next((it.symbol for it in map(unit_of, [series, *label]) if it), rows.title_unit)
    for at in measures:
        units[at] = (unit if at in bare else None) or units[at]
        names[at] = (series if len(measures) == 1 else f"{series} {names[at]}".strip()) or names[at]
    moments, clock, values = in_order(rows, positions, measures, options.timezone, unused)
    return Readings(
        None,
        moments,
        clock,
        options.timezone or rows.zone,
        tuple(names),
        values,
        {name: unit for name, unit in zip(names, units, strict=True) if unit},
        absent_is_zero=[words(name) for name in keys.series] == ["appliance"],
        ends=rows.ends,
        usual_unit=options.unit,
        labels={names[at]: label for at in measures if (label := [text for text in label if text])},
    )


def _with_idle_rows(parts: list[Readings], keys: Keys) -> list[Readings]:
    """A device with no row, at a time when other loads have a reading, was idle."""
    loads = [[at for at, name in enumerate(it.names) if not it.why_no_load(name)] for it in parts]
    if sum(map(bool, loads)) < 2 or parts[0].absent_is_zero:
        return parts
    read = [~np.isnan(part.values[:, own]).all(axis=1) for part, own in zip(parts, loads, strict=True)]
    moments = np.concatenate([part.moments[rows] for part, rows in zip(parts, read, strict=True)])
    clock = np.concatenate([part.clock[rows] for part, rows in zip(parts, read, strict=True)])
    moments, first, counts = np.unique(moments, return_index=True, return_counts=True)
    of_devices = any(says(name, known.DEVICE) for name in keys.labels)
    idle = []
    for part, own in zip(parts, loads, strict=True):
        listed = np.isin(moments, part.moments)
        rows = np.flatnonzero(listed)
        is_in_step = own and len(rows) and (counts[rows] > 1).mean() > 0.9
        if is_in_step and _is_only_listed_when_on(part, rows, len(moments), of_devices):
            zeros = np.full(((~listed).sum(), len(part.names)), np.nan)
            zeros[:, own] = 0
            idle.append(replace(part, moments=moments[~listed], clock=clock[first][~listed], values=zeros))
    return parts + idle


def _is_only_listed_when_on(part: Readings, rows: np.ndarray, count: int, is_device: bool) -> bool:
    texts = [*part.names, *(text for texts in part.labels.values() for text in texts)]
    if len(rows) == count or any(map(is_register, part.values.T)):
        return False
    if any((says(text, known.WHOLE_SITE) and is_plain(text)) or says(text, known.TOTAL) for text in texts):
        return False
    steps = np.diff(rows, prepend=-1, append=count)
    # Rows at every fourth time are readings of a longer interval.
    is_coarser = len(rows) > 1 and steps[1] > 1 and (steps[1:-1] == steps[1]).mean() > 0.8
    has_spells = (steps > 1).sum() >= _IDLE_SPELLS and len(rows) <= (1 - _IDLE_SHARE) * count
    return not is_coarser and not (part.values == 0).all(axis=1).any() and (has_spells or is_device)


def _without_other_meters(meters: list[Readings]) -> tuple[list[Readings], list[str]]:
    """Less the meters that measure only gas or export, if any other is left, and a note on each."""
    reasons = [{it.why_no_load(name) for name in it.names} for it in meters]
    if not any(None in why for why in reasons) or any(it.absent_is_zero for it in meters):
        return meters, []
    kept = [meter for meter, why in zip(meters, reasons, strict=True) if None in why]
    others = [(it.meter, why) for it, why in zip(meters, reasons, strict=True) if None not in why]
    return kept, [f"Meter {name} is left out: {', '.join(sorted(map(str, why)))}." for name, why in others]
