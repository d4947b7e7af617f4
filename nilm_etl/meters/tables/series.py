"""Which columns of a long table say whose reading a row is, and of what."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from nilm_etl.meters.readings.clock_changes import may_come_twice
from nilm_etl.meters.readings.losses import is_too_many
from nilm_etl.meters.readings.options import MeterOptions
from nilm_etl.meters.tables.rows import Rows
from nilm_etl.meters.tables.sections import SECTION
from nilm_etl.meters.vocabulary import terms as known
from nilm_etl.meters.vocabulary.names import (
    find_column,
    label_denies_load,
    names_a_quantity,
    not_a_load,
    unit_of,
)
from nilm_etl.meters.vocabulary.terms import says, says_only, words
from nilm_etl.parsing.units import read_unit

_KEPT_AS_TEXT = re.compile("""^="|"$|^'""")  # what keeps a spreadsheet from rounding an id
_QUANTITY = "quantity of the unit"
_MOST_KEYS, _MOST_CANDIDATES = 3, 8
_MOST_NUMBERED = 20  # more are meters, or the hours of a day, and must not be added up
_DENSE = 4  # codes for each row, up to which counting them is quicker than hashing
_MOST_KINDS = 50  # a column with more values than this names things, and not kinds of them


def label_text(written: str) -> str:
    return _KEPT_AS_TEXT.sub("", " ".join(written.split()))


class CodedColumn(NamedTuple):
    """A column as a number for each row, in the order of appearance, and the text of each number."""

    codes: np.ndarray
    texts: Sequence[str]

    @classmethod
    def of(cls, column: pd.Series, *, is_exact: bool = False) -> "CodedColumn":
        """Spellings that differ in case, spacing or a full stop are one, unless it `is_exact` as an id is."""
        codes, written = pd.factorize(column, use_na_sentinel=False)
        texts = ["" if pd.isna(it) else label_text(str(it)) for it in written]
        folded = (
            texts if is_exact else [unicodedata.normalize("NFKC", it).casefold().rstrip(".") for it in texts]
        )
        merged = pd.factorize(pd.Index(folded))[0]
        if merged.max() + 1 == len(texts):
            return cls(codes, texts)
        commonest = pd.Series(np.bincount(codes)).groupby(merged).idxmax()
        return cls(merged[codes], [texts[at] for at in commonest])

    def text(self, row: int) -> str:
        return self.texts[self.codes[row]]


class Keys(NamedTuple):
    labels: dict[str, CodedColumn]
    meter: str | None
    series: list[str]
    unit: str | None

    def codes(self, names: Sequence[str | None], start: np.ndarray) -> np.ndarray:
        """A number for each combination of `start` and these columns."""
        for label in (self.labels[name] for name in names if name):
            if len(label.texts) > 1:
                start = (
                    pd.factorize(start * len(label.texts) + label.codes)[0] if start.any() else label.codes
                )
        return start


def find_keys(rows: Rows, options: MeterOptions) -> Keys:
    labels = {
        name: CodedColumn.of(it, is_exact=says(name, known.METER) or options.meter_column is not None)
        for name, it in rows.labels.items()
    }
    clock, offset = rows.stamps
    time, times = pd.factorize(clock if offset is None else clock - offset)
    unit = next((name for name, label in labels.items() if _holds_units(name, label)), None)
    keys = Keys(labels, None, [], unit)
    if options.meter_column is not None:
        keys = keys._replace(meter=find_column(options.meter_column, labels, "--meter-column"))
    else:
        keys = keys._replace(meter=_meter_column(keys, time))
    free = [name for name in labels if name not in (keys.meter, unit) and _may_name_series(name)]
    series = [name for name in free if _parts_series(name, labels[name], clock)]
    if unit and len((quantities := _quantities(labels[unit])).texts) > 1 and all(quantities.texts):
        labels[_QUANTITY] = quantities
        series.append(_QUANTITY)
    shared = _repeated(keys.codes([keys.meter, *series], np.zeros_like(time)) * len(times) + time)
    if len(shared) and offset is None:
        shared = shared[~may_come_twice(times, options.timezone)[time[shared]]]
    if len(shared):
        labels |= (numbered := _numbered_series(rows, time))
        others = [name for name in [*free, *numbered] if name not in series]
        series += _telling_apart(keys, series, others, time, shared, rows)
    return keys._replace(series=_without_repeats(keys, series, len(time)))


def _repeated(codes: np.ndarray) -> np.ndarray:
    """The rows whose code another row has too."""
    if codes.max() > _DENSE * len(codes):
        codes = pd.factorize(codes)[0]
    return np.flatnonzero(np.bincount(codes)[codes] > 1)


def _holds_units(name: str, label: CodedColumn) -> bool:
    texts = [text for text in label.texts[:_MOST_KINDS] if text]
    if says(name, known.UNIT):  # which may also be a flat, or a machine
        return any(unit_of(text) or not_a_load("", text) for text in texts)
    return any(len(text) > 1 and read_unit(text) and unit_of(text) for text in texts)


def _quantities(units: CodedColumn) -> CodedColumn:
    """Wh and kWh are one series, and kW or m3 another."""
    found = [unit.quantity if (unit := read_unit(text)) else text for text in units.texts]
    codes, texts = pd.factorize(pd.Index(found))
    return CodedColumn(codes[units.codes], list(texts))


def _meter_column(keys: Keys, time: np.ndarray) -> str | None:
    """The one that tells most rows apart. A serial number that changes beside one address is one meter."""
    named = [
        name
        for name, label in keys.labels.items()
        if says(name, known.METER) and says_only(name, known.METER, known.IDENTIFIER)
        if any(label.texts)
        # An "id" that never repeats numbers the rows. A meter's may be as rare, among very many at one time.
        if len(label.texts) <= max(len(time) / 2, 1)
        or (words(name) != "id" and 2 * time.max() < len(time) - 1)
    ]
    if len(named) < 2:
        return named[0] if named else None
    return max(named, key=lambda it: (keys.codes([it], time).max(), -len(keys.labels[it].texts)))


def _may_name_series(name: str) -> bool:
    return not any(says(name, word) for word in (known.QUALITY, known.REVISION, known.REMARK))


def _parts_series(name: str, label: CodedColumn, clock: np.ndarray) -> bool:
    """Whether a column names series even where no two of them have a reading at the same time."""
    if words(name) in ("appliance", "circuit", "channel"):
        return True
    if not 1 < len(label.texts) <= len(clock) / 2:
        return False
    if says(name, known.CHANNEL) and says_only(name, known.CHANNEL, known.IDENTIFIER):
        return True
    if name == SECTION:
        spans = pd.Series(clock).groupby(label.codes).agg(["min", "max"]).sort_values("min")
        if (spans["min"].iloc[1:].to_numpy() < spans["max"].cummax().iloc[:-1].to_numpy()).any():
            return True
    elif not describes_rows(name, label):
        return False
    return len({not label_denies_load(text) for text in label.texts[:_MOST_KINDS] if text}) > 1


def describes_rows(name: str, label: CodedColumn) -> bool:
    """Whether a column says what is measured, as against the site's tariff, fuel for heating or address."""
    if says(name, known.ABOUT_THE_SITE) or not _may_name_series(name):
        return False
    return says(name, known.KIND) or all(names_a_quantity(it) for it in label.texts[:_MOST_KINDS] if it)


def _numbered_series(rows: Rows, time: np.ndarray) -> dict[str, CodedColumn]:
    """The columns of whole numbers with about as many values as there are rows for one time."""
    most = min(2 * np.bincount(time).max(), _MOST_NUMBERED)
    return {
        name: CodedColumn.of(pd.Series(column.astype(int)))
        for name, column in zip(rows.names, rows.values.T, strict=True)
        if len(rows.names) > 1 and unit_of(name) is None and (column == column.round()).all()
        if len(pd.unique(column)) <= min(most, len(column) / 4) and not names_a_quantity(name)
    }


def _telling_apart(
    keys: Keys, series: list[str], others: list[str], time: np.ndarray, shared: np.ndarray, rows: Rows
) -> list[str]:
    """The fewest and likeliest columns under which the `shared` rows no longer contradict each other."""
    base, values = keys.codes([keys.meter, *series], time), pd.DataFrame(rows.values[shared])

    def clashes(names: Sequence[str]) -> int:
        groups = values.groupby(keys.codes(names, base)[shared])
        return int((groups.size() - 1)[(groups.max() > groups.min()).any(axis=1)].sum())

    if not (at_first := clashes([])):
        return []
    counts = {name: len(keys.labels[name].texts) for name in others}
    named = {name: says(name, known.KIND) or says(name, known.NAME) for name in others}
    few = not is_too_many(at_first, len(time))  # corrections, unless a column is named as telling them apart
    likely = [
        it for it in others if counts[it] > 1 and (named[it] or (not few and counts[it] <= len(time) / 2))
    ]
    likely = sorted(likely, key=lambda it: (not named[it], counts[it]))[:_MOST_CANDIDATES]
    best: tuple[float, Sequence[str]] = (0.75 * at_first, ())
    for size in range(1, _MOST_KEYS + 1):
        for names in combinations(likely, size):
            if (left := clashes(names)) < best[0]:
                best = (left, names)
            if not best[0]:
                return list(best[1])
        if best[1] and not is_too_many(best[0], len(time)):
            break
    return list(best[1])


def _without_repeats(keys: Keys, series: list[str], count: int) -> list[str]:
    """Less the columns that part no rows beyond what the others do. A column of names is kept before ids."""
    if not series:
        return []
    start = keys.codes([keys.meter], np.zeros(count, int))
    whole = keys.codes(series, start).max()
    names = [
        it
        for it in keys.labels
        if says(it, known.NAME) and it not in (keys.meter, *series) and not says(it, known.METER)
    ]
    for name in names:
        if keys.codes([name], start).max() == whole == keys.codes([name, *series], start).max() > start.max():
            return [name]
    for name in sorted(series, key=lambda it: says(it, known.CHANNEL)):
        rest = [it for it in series if it != name]
        if rest and keys.codes(rest, start).max() == whole:
            series = rest
    return series
