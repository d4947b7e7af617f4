"""Which of a meter's columns are loads, and which are weather, cost, generation or sums of the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.meters import vocabulary
from nilm_etl.meters.readings import Readings
from nilm_etl.meters.vocabulary import EXTREME, NET, TOTAL, WATT_HOURS, WATTS, WHOLE_SITE, says, unit_of

MAX_LOADS = 300
_SAMPLE_ROWS = 2000
_HOUR = np.timedelta64(1, "h")


@dataclass(frozen=True)
class Loads:
    names: tuple[str, ...]
    units: tuple[str | None, ...]
    values: np.ndarray  # a row for each row of the readings
    weights: np.ndarray  # `values @ weights` is the whole load, in `unit`
    unit: str | None
    left_out: dict[str, str]  # column: why
    differenced: tuple[str, ...]  # running registers, turned into the use of each interval
    temperature: np.ndarray | None


def choose_loads(readings: Readings, wanted: Sequence[str] | None = None) -> Loads:
    values = np.nan_to_num(readings.values) if readings.absent_is_zero else readings.values
    columns = dict(zip(readings.names, values.T, strict=True))
    units = {name: _unit(name, readings) for name in columns}
    if wanted:
        names = list(dict.fromkeys(vocabulary.find_column(name, columns, "--columns") for name in wanted))
        left_out = {name: "not in --columns" for name in columns if name not in names}
    else:
        left_out = _by_appliance(columns) if readings.absent_is_zero else _by_name(readings, columns, units)
        names = [name for name in columns if name not in left_out]
    _check_count(names, left_out)
    registers = tuple(name for name in names if _is_register(columns[name]))
    columns |= {name: _differences(columns[name], readings.moments) for name in registers}
    hours = usual_step(readings.moments) / _HOUR
    watts = {name: columns[name] * _watts(units[name], hours) for name in names}
    if not wanted and not readings.absent_is_zero:
        left_out |= _restated(watts, {name: (units[name] in WATTS, name in registers) for name in names})
        left_out |= _derived({name: watts[name] for name in names if name not in left_out})
        left_out |= _named_totals({name: watts[name] for name in names if name not in left_out})
        names = [name for name in names if name not in left_out]
    weights, unit = _weights(names, _whole_site(names, watts), units, hours)
    if any(units[name] in WATT_HOURS or name in registers for name in names):
        _check_one_interval(readings)
    outdoors = [
        name for name, why in left_out.items() if why != "empty" and says(name, vocabulary.TEMPERATURE)
    ]
    return Loads(
        tuple(names),
        tuple(units[name] for name in names),
        np.column_stack([columns[name] for name in names]),
        weights,
        unit,
        left_out,
        tuple(name for name in registers if name in names),
        columns[outdoors[0]] if outdoors else None,
    )


def usual_step(moments: np.ndarray) -> np.timedelta64:
    steps = np.sort(np.diff(moments))
    return steps[len(steps) // 2] if len(steps) else _HOUR


def _check_one_interval(readings: Readings) -> None:
    """Energy in a quarter of an hour is a quarter of that in an hour, which would pass for a fall in load."""
    steps = np.diff(readings.moments).astype("m8[s]").astype(int)
    starts = np.flatnonzero(np.diff(steps, prepend=-1))
    lengths = np.diff(starts, append=len(steps))
    regular = starts[(lengths >= 24) & (steps[starts] > 0)]
    for start in regular[steps[regular] != steps[regular[:1]]][:1]:
        raise InputError(
            f"the interval changes from {steps[regular[0]] / 60:g} to {steps[start] / 60:g} minutes at "
            f"{readings.clock[start].astype('M8[m]')}, so the readings' energies cannot be compared. "
            "Export them all at one interval, or as power"
        )


def _unit(name: str, readings: Readings) -> str | None:
    return unit_of(readings.units.get(name, name))


def _check_count(names: list[str], left_out: dict[str, str]) -> None:
    if not names:
        reasons = "; ".join(f"{name}: {why}" for name, why in left_out.items())
        raise InputError(f"no column is a load ({reasons}). Name the ones to use with --columns")
    if len(names) > MAX_LOADS:
        raise InputError(
            f"{len(names)} loads are more than the {MAX_LOADS} that one meter may have. If each column is "
            "a meter, give --meter-per column; if each row names its meter, --meter-column; or choose "
            "some with --columns"
        )


def _by_appliance(columns: dict[str, np.ndarray]) -> dict[str, str]:
    """A table of appliances holds nothing but loads and, below zero, what was generated."""
    return {name: "generation" for name, column in columns.items() if column.max() <= 0 < -column.min()}


def _by_name(
    readings: Readings, columns: dict[str, np.ndarray], units: dict[str, str | None]
) -> dict[str, str]:
    reasons = {name: vocabulary.not_a_load(name, readings.units.get(name)) for name in columns}
    for name, column in columns.items():
        if np.isfinite(column).sum() <= min(0.05 * len(column), 3):
            reasons[name] = "empty"
        elif len(column) > 3 and (np.abs(np.diff(column)) == 1).all() and np.ptp(column) == len(column) - 1:
            reasons[name] = "a row number"
    rest = [name for name, why in reasons.items() if why is None]
    without_unit = [name for name in rest if units[name] is None]
    if 2 * len(without_unit) <= len(rest):
        reasons |= dict.fromkeys(without_unit, "no unit, unlike the loads")
    for pattern, reason in ((NET, "derived total"), (EXTREME, "a highest or lowest value")):
        rest = [name for name, why in reasons.items() if why is None]
        if len(matching := [name for name in rest if says(name, pattern)]) < len(rest):
            reasons |= dict.fromkeys(matching, reason)
    return {name: why for name, why in reasons.items() if why is not None}


def _is_register(column: np.ndarray) -> bool:
    steps = np.diff(column[~np.isnan(column)])
    return (
        len(steps) >= 24 and (steps < 0).mean() <= 0.002 and (steps > 0).sum() >= max(20, 0.05 * len(steps))
    )


def _differences(register: np.ndarray, moments: np.ndarray) -> np.ndarray:
    used = np.diff(register, prepend=np.nan)
    after_gap = np.diff(moments, prepend=moments[0]) > 1.5 * usual_step(moments)
    return np.where((used < 0) | after_gap, np.nan, used)


def _watts(unit: str | None, hours: float) -> float:
    return 1.0 if unit is None else WATTS.get(unit) or WATT_HOURS[unit] / hours


def _restated(watts: dict[str, np.ndarray], kinds: dict[str, tuple[bool, bool]]) -> dict[str, str]:
    """One load given twice: as energy and as power, or as the use in each interval and as a register."""
    restated = {}
    for first, second in combinations(sorted(watts, key=lambda name: kinds[name][::-1]), 2):
        if kinds[first] == kinds[second] or first in restated:
            continue
        pair = np.array([watts[first], watts[second]])
        pair = pair[:, ~np.isnan(pair).any(axis=0)]
        alike = pair.size and np.ptp(pair, axis=1).all() and np.corrcoef(pair)[0, 1] > 0.7
        if alike and math.isclose(pair[0].mean(), pair[1].mean(), rel_tol=0.005):
            restated[second] = f"the same load as {first}"
    return restated


def _is_total(name: str) -> bool:
    return TOTAL.fullmatch(vocabulary.words(name)) is not None


def _named_totals(watts: dict[str, np.ndarray]) -> dict[str, str]:
    """A total well above the sum of the other columns is a meter of its own, and stays."""
    others = [np.nanmean(column) for name, column in watts.items() if not _is_total(name)]
    totals = [name for name in watts if _is_total(name) and len(others) >= 2]
    return {name: "derived total" for name in totals if np.nanmean(watts[name]) <= 1.05 * sum(others)}


def _whole_site(names: list[str], watts: dict[str, np.ndarray]) -> list[str]:
    """The loads that hold all of the others."""
    if named := [name for name in names if says(name, WHOLE_SITE)]:
        return named
    largest = max(names, key=lambda name: np.nan_to_num(watts[name]).mean())
    return [largest] if _is_total(largest) else []


def _derived(columns: dict[str, np.ndarray]) -> dict[str, str]:
    """The columns that are, to rounding, the sum of two or more smaller ones."""
    table = np.column_stack(list(columns.values()))
    table = table[~np.isnan(table).any(axis=1)]
    if table.shape[1] < 3 or len(table) < 3:
        return {}
    table = table[:: len(table) // _SAMPLE_ROWS + 1]
    peaks = np.abs(table).max(axis=1)
    table = table[peaks <= 10 * np.quantile(peaks, 0.95)]  # one glitch would outweigh all the rest
    products, sizes = table.T @ table, np.abs(table).mean(axis=0)
    parts: list[int] = []
    derived = {}
    for index in np.argsort(sizes, kind="stable")[np.sort(sizes) > 0]:
        among = products[np.ix_(parts, parts)]
        fitted = np.linalg.solve(among + np.diag(1e-9 * among.diagonal()), products[parts, index]).round()
        tolerance = min(0.02 * sizes[index], 0.25 * table[:, index].std())
        if any(
            (signs != 0).sum() >= 2
            and np.abs(signs).max() == 1
            and np.abs(table[:, index] - table[:, parts] @ signs).mean() <= tolerance
            for signs in (fitted, np.ones(len(parts)))
        ):
            derived[list(columns)[index]] = "derived total"
        else:
            parts.append(index)
    return derived


def _weights(
    names: list[str], whole: list[str], units: dict[str, str | None], hours: float
) -> tuple[np.ndarray, str | None]:
    """A meter on the whole site is the whole load; otherwise the loads add up, in the first one's unit."""
    if whole:
        return np.array([float(name in whole) for name in names]), units[whole[0]]
    unit = next((units[name] for name in names if units[name]), None)
    return np.array([_watts(units[name] or unit, hours) / _watts(unit, hours) for name in names]), unit
