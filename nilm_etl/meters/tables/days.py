"""A table with a row a day and a column a time of day, as a row a reading."""

import re
import unicodedata

import numpy as np
import pandas as pd

from nilm_etl.meters.readings.clock_changes import DAY, numbered_intervals
from nilm_etl.meters.tables.times import intervals_a_day
from nilm_etl.meters.vocabulary.names import is_plain, not_a_load, unit_of
from nilm_etl.meters.vocabulary.terms import QUALITY, SUMMARY, says
from nilm_etl.parsing.date_columns import Stamps, parse_clocks

_CLOCK = r"\d\d?(?:[:h]\d\d(?::\d\d)?(?: ?[ap]m)?| ?[ap]m)"
_BY_CLOCK = re.compile(rf"(?i)(\D*?)({_CLOCK})(?: ?(?:-|–|to) ?{_CLOCK})?(\D*?)(?: #\d)?")
_BY_NUMBER = re.compile(r"(?i)(\D*?)(\d[\d.]*(?:e[-+]\d+)?)(?: ?- ?[\d.]+)?(\D*?)(?: #\d)?")
_SLOT_WORD = re.compile(
    r"(?i)(?<![a-z])(?:h[ehr]?|hour(?: ending)?|hora|interval|int|period|[pqv]|uhr)(?![a-z])"
)
_LEAST_CLOCKS = 12

_Slots = dict[str, str]  # column: its time or number


def unstack_days(cells: pd.DataFrame, stamps: Stamps, timezone: str | None) -> tuple[pd.DataFrame, Stamps]:
    """Both as they are, unless columns are named after the intervals of the day."""
    groups = _groups(cells, _BY_CLOCK, by_clock=True)
    by_clock = bool(groups)
    groups = groups or _groups(cells, _BY_NUMBER, by_clock=False)
    if not groups:
        return cells, stamps
    slots = list(next(iter(groups.values())).values())
    values = {
        name: pd.concat([cells[column] for column in group], ignore_index=True)
        for name, group in groups.items()
        if len(group) == len(slots)
    }
    day, slot = (it.ravel() for it in np.indices((len(cells), len(slots))))
    columns = {
        name: column.take(slot * len(cells) + day).reset_index(drop=True) for name, column in values.items()
    }
    about = [
        it for it in cells if not says(it, SUMMARY) and not any(it in group for group in groups.values())
    ]
    table = cells[[name for name in about if not _is_figure(cells[name])]].iloc[day].reset_index(drop=True)
    # The columns for a 25th hour are empty on all other days.
    kept = next(iter(columns.values())).notna().to_numpy()
    stamps = stamps.take(day[kept])
    if by_clock:
        clock = stamps.clock + _starts(slots)[slot[kept]]
    else:
        numbers = pd.to_numeric(pd.Series(slots), errors="coerce").to_numpy()
        ranks = numbers.argsort().argsort() if len(set(numbers)) == len(slots) else np.arange(len(slots))
        clock = numbered_intervals(
            stamps.clock, ranks[slot[kept]], intervals_a_day(len(slots)) or 24, timezone
        )
    return table.assign(**columns)[kept], stamps._replace(clock=clock)


def _groups(cells: pd.DataFrame, pattern: re.Pattern[str], *, by_clock: bool) -> dict[str, _Slots]:
    """The columns that differ only in their time, by what the rest of their name says. Loads come first."""
    groups: dict[str, _Slots] = {}
    for name in cells:
        if found := pattern.fullmatch(unicodedata.normalize("NFKC", name).replace(",", ".")):
            rest = _SLOT_WORD.sub("", f"{found[1]} {found[3]}").strip(" _-#")
            groups.setdefault(rest if unit_of(rest) or not is_plain(rest) else "", {})[name] = found[2]
    whole = {
        rest or "load": slots
        for rest, slots in groups.items()
        if (len(slots) >= _LEAST_CLOCKS if by_clock else intervals_a_day(len(slots)))
    }
    loads = [name for name in whole if not not_a_load(name) and not says(name, QUALITY)]
    # Numbered columns such as "Circuit 1" to "Circuit 24" are no hours.
    if not by_clock and not any(is_plain(name) or name.lower() == "ea" for name in loads):
        return {}
    return {name: whole[name] for name in [*loads, *whole]}


def _starts(slots: list[str]) -> np.ndarray:
    """Columns that run from 00:30 to midnight are named by their ends."""
    times = parse_clocks(pd.Series(slots))
    step = np.diff(np.unique(times)).min()
    if times[0] == step and not times[-1]:
        times[-1] = DAY
    return times - step * int(times.min() == step)


def _is_figure(column: pd.Series) -> bool:
    """A day's cost or peak, as against a code that says whose row it is."""
    return bool(column.head(50).astype("str").str.fullmatch(r"\D{0,2}\d*[.,]\d+", na=False).any())
