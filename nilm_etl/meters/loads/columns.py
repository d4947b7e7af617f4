"""Which of a meter's columns are no loads, judged by their names and by their values."""

import re
from itertools import compress

import numpy as np
import pandas as pd

from nilm_etl.meters.readings.clock_changes import HOUR
from nilm_etl.meters.readings.readings import Readings
from nilm_etl.meters.readings.registers import is_register
from nilm_etl.meters.readings.steps import usual_step
from nilm_etl.meters.vocabulary import terms as known
from nilm_etl.meters.vocabulary.names import (
    GENERATED,
    is_import,
    is_other_version,
    is_plain,
    may_be_department,
    may_be_generated,
    unit_of,
)
from nilm_etl.meters.vocabulary.terms import measures, says, words
from nilm_etl.parsing.units import Unit

Columns = dict[str, np.ndarray]
DERIVED = "derived total"
NAMES_SHOWN = 5  # in a note

_ENOUGH_ROWS = 12  # to call a column constant
_LARGEST_CODE, _MOST_PRICES = 9, 3
_SAME_WEATHER = 0.99  # the correlation of two arrays on one roof; cooling follows the sun less closely
_PROPORTIONAL = 0.9999  # that of use and its cost, but for rounding
_SMALLEST_ID = 1e6
_DARK, _DARK_HOURS = 0.01, 5  # of the brightest hour's mean; an inverter draws a little at night
_CALENDAR_FIELDS = ("hour", "minute", "day", "month", "day_of_week", "day_of_year")


def stated_unit(readings: Readings, name: str) -> Unit | None:
    return unit_of(f"({readings.units.get(name)})") or unit_of(name)


def no_loads(readings: Readings, columns: Columns, clock: np.ndarray) -> dict[str, str]:
    """Why each column that is no load is none."""
    if readings.absent_is_zero:  # it holds nothing but loads and, below zero, what was generated
        empty = np.isnan(readings.values).all(axis=0)
        generated = {name: GENERATED for name, column in columns.items() if column.max() <= 0 < -column.min()}
        return dict.fromkeys(compress(columns, empty), "empty") | generated
    present = {name: column[~np.isnan(column)] for name, column in columns.items()}
    units = {name: stated_unit(readings, name) for name in columns}
    reasons = {name: readings.why_no_load(name) for name in columns}
    for name, values in present.items():
        if len(values) <= min(0.05 * len(readings.moments), 3):
            reasons[name] = "empty"
        elif reasons[name] == GENERATED and _is_department(name, present, clock):
            reasons[name] = None
        elif reasons[name] is None and may_be_generated(name) and _follows_the_sun(columns[name], clock):
            reasons[name] = GENERATED
        elif reasons[name] is None and units[name] is None and (values == values.round()).all():
            reasons[name] = _why_a_count(name, values, clock[~np.isnan(columns[name])])

    def leave_out(names: list[str], reason: str) -> list[str]:
        """Unless they are all that is left. Returns the rest."""
        rest = [name for name, why in reasons.items() if why is None]
        if set(rest) - set(names):
            reasons.update(dict.fromkeys(set(names) & set(rest), reason))
        return [name for name, why in reasons.items() if why is None]

    rest = leave_out([], "")
    for export, opposite in known.OPPOSITES.items():
        if any(says(name, opposite) and not says(name, export) for name in rest):
            rest = leave_out(
                [it for it in rest if says(it, export) and not says(it, known.EQUIPMENT)], GENERATED
            )
    rest = leave_out([it for it in rest if present[it].max() <= 0 < -present[it].min()], "never above zero")
    if not any(is_register(present[name]) for name in rest):  # beside one, an idle register stands still
        rest = leave_out([it for it in rest if _is_constant(it, present[it], units[it])], "constant")
    rest = leave_out([it for it in rest if units[it] is None and _is_code(it, present, rest)], "a code")
    sunshine = [columns[name] for name, why in reasons.items() if why == GENERATED]
    rest = leave_out([it for it in rest if _follows(it, columns[it], sunshine, _SAME_WEATHER)], GENERATED)
    plain = [columns[name] for name in rest if is_plain(name)]
    followers = [it for it in rest if units[it] is None and _follows(it, columns[it], plain, _PROPORTIONAL)]
    rest = leave_out(followers, "in proportion to the load")
    without_unit = [name for name in rest if units[name] is None and not says(name, known.EQUIPMENT)]
    if 2 * len(without_unit) <= len(rest) and any(units[it] and present[it].any() for it in rest):
        rest = leave_out(without_unit, "no unit, unlike the loads")
    rest = leave_out([it for it in rest if measures(it, known.OTHER_FIGURE)], "another figure for the load")
    rest = leave_out([it for it in rest if is_other_version(it)], "another figure for the load")
    if GENERATED in reasons.values() or any(is_plain(it) and not says(it, known.NET) for it in rest):
        leave_out([it for it in rest if measures(it, known.NET)], DERIVED)
    return {name: why for name, why in reasons.items() if why is not None}


def _is_department(name: str, present: Columns, clock: np.ndarray) -> bool:
    """Among other end uses, a "Production" or an "Export despatch" that never stops is one of them."""
    is_factory = says(name, known.PRODUCTION) and not says(name, known.EXPORT)
    # Over a whole day, the sun never stops either.
    is_other = (
        may_be_department(name) and bool(usual_step(clock) <= HOUR) and not any(map(is_import, present))
    )
    return (
        (is_factory or is_other)
        and len(present) > 1
        and not any(map(is_plain, present))
        and np.quantile(present[name], 0.02) > 0.05 * present[name].mean() > 0
        and not is_register(present[name])
    )


def _follows_the_sun(column: np.ndarray, clock: np.ndarray) -> bool:
    """Whether it rests for the same hours each night, whatever the zone, and keeps no weekends."""
    use = np.abs(np.diff(column, append=np.nan) if is_register(column) else column)
    times = pd.DatetimeIndex(clock)
    by_hour, by_day = (pd.Series(use).groupby(it).mean() for it in (times.hour, times.day_of_week >= 5))
    is_dark = by_hour < _DARK * by_hour.max()
    return bool(is_dark.sum() >= _DARK_HOURS and (by_day > by_day.mean() / 5).all())


def _why_a_count(name: str, values: np.ndarray, clock: np.ndarray) -> str | None:
    """Of whole numbers that name no unit."""
    steps = np.diff(values)
    evenness = (steps == steps[0]).mean() if len(steps) > 2 and steps[0] else 0
    if (evenness == 1 and abs(steps[0]) == 1) or (evenness > 0.9 and not is_plain(name)):
        return "a row number"
    if re.fullmatch(r"index|idx|unnamed \d+|column 1", words(name)) and len(np.unique(values)) == len(values):
        return "a row number" if not is_register(values) or values.min() < len(values) else None
    if len(values) >= _ENOUGH_ROWS and np.ptp(values) and values.max() <= 366:
        times = pd.DatetimeIndex(clock)
        if any(not np.ptp(values - np.asarray(getattr(times, field))) for field in _CALENDAR_FIELDS):
            return "a part of the time"
    if (
        np.abs(values).min() >= _SMALLEST_ID
        and len(np.unique(values)) <= max(len(values) / 20, 1)
        and not is_plain(name)
    ):
        return "a code"
    return None


def _is_constant(name: str, values: np.ndarray, unit: Unit | None) -> bool:
    """An idle circuit is a load, and so is a steady one that is named or measured as such."""
    is_load = says(name, known.EQUIPMENT) or (unit is not None and unit.quantity == "energy")
    return len(values) >= _ENOUGH_ROWS and not np.ptp(values) and values[0] != 0 and not is_load


def _is_code(name: str, present: Columns, rest: list[str]) -> bool:
    """A few small whole numbers, or two or three prices, beside a plainly named reading."""
    if says(name, known.EQUIPMENT) or (is_plain(name) and says(name, known.PART)):
        return False
    values = pd.unique(present[name])
    is_small = values.min() >= 0 and values.max() <= _LARGEST_CODE and (values == values.round()).all()
    is_few = is_small or (len(values) <= _MOST_PRICES and values.all())
    return is_few and any(is_plain(it) and len(pd.unique(present[it])) > _LARGEST_CODE + 1 for it in rest)


def _follows(name: str, column: np.ndarray, others: list[np.ndarray], correlation: float) -> bool:
    """Whether a column of unknown meaning rises and falls with one of the others."""
    if is_plain(name) or says(name, known.EQUIPMENT) or says(name, known.USE) or is_register(column):
        return False
    for other in others:
        pair = np.array([column, other])[:, ~np.isnan(column + other)]
        if (
            pair.shape[1] >= _ENOUGH_ROWS
            and np.ptp(pair, axis=1).all()
            and np.corrcoef(pair)[0, 1] > correlation
        ):
            return True
    return False
