"""A meter's loads: each counted once, in a known unit, at one interval."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.wording import first_few
from nilm_etl.meters.loads.columns import DERIVED, NAMES_SHOWN, Columns, no_loads
from nilm_etl.meters.loads.counts import find_registers, multiply, stated_multiplier
from nilm_etl.meters.loads.grid import LoadGrid, on_one_grid
from nilm_etl.meters.loads.loads import Loads
from nilm_etl.meters.loads.restated import restated
from nilm_etl.meters.loads.totals import find_sums, imports_beside_use, may_be_main, whole_site
from nilm_etl.meters.loads.units import load_units, watt_hours
from nilm_etl.meters.readings.intervals import LoadColumn, ReadingTimes
from nilm_etl.meters.readings.readings import Readings, check_load_count
from nilm_etl.meters.readings.registers import never_falls, stands_high
from nilm_etl.meters.vocabulary.names import (
    GENERATED,
    find_column,
    has_scaled_unit,
    is_plain,
)
from nilm_etl.meters.vocabulary.terms import TEMPERATURE, says
from nilm_etl.parsing.dates import HOUR_S
from nilm_etl.parsing.units import Unit

_BOTH_TARIFFS = 0.1  # the share of a tariff's rows that another may have too, if the hour changes within one


def choose_loads(
    readings: Readings,
    wanted: Sequence[str] | None = None,
    *,
    most_w: float = np.inf,
    beside: Loads | None = None,
) -> Loads:
    """Find the loads among a meter's columns.

    Parameters
    ----------
    readings : Readings
        One meter's, from `read_meters`.
    wanted : sequence of str, optional
        The columns to use, in place of those that their names and values suggest.
    most_w : float
        Energy that never falls, and would always mean more watts than this, is a register that hardly moved.
    beside : Loads, optional
        The import, where `wanted` is its export. That is then counted once, and in the same way.

    Returns
    -------
    Loads

    Raises
    ------
    InputError
        If no column is a load, more than 300 are, or the readings cannot be brought to one interval.
    """
    times = ReadingTimes(readings)
    values = np.nan_to_num(readings.values) if readings.absent_is_zero else readings.values
    columns = dict(zip(readings.names, values.T.take(times.order, axis=1), strict=True))
    names, left_out = _by_name_and_values(readings, columns, times, wanted)
    most_wh, chosen = most_w * times.spacing.step / HOUR_S, {name: columns[name] for name in names}
    registers = [] if readings.absent_is_zero else find_registers(readings, chosen, most_wh)
    if beside:  # a morning's export rises as a register does, and in winter its register stands still
        readings = replace(readings, usual_unit=readings.usual_unit or beside.unit)
        still = [name for name, column in chosen.items() if never_falls(column)]
        high = [name for name in registers if stands_high(chosen[name])]
        registers = list(dict.fromkeys(registers + still)) if beside.differenced else high
    is_given = bool(wanted) and not beside
    units, assumed = load_units(readings, chosen, registers)
    loads = {
        name: LoadColumn(times, columns[name], unit.quantity == "power", name in registers, readings.ends)
        for name, unit in units.items()
    }
    may_leave_out = not is_given and not readings.absent_is_zero and len(names) > 1
    factors = {name: unit.factor for name, unit in units.items()}
    repeats = restated(loads, factors) if may_leave_out else {}
    multiplier = 1.0 if is_given or not registers else stated_multiplier(columns)
    if any(units[name].quantity == "energy" for name in repeats):
        multiplier = 1.0  # a register that agrees with the use beside it is multiplied already
    if multiplier != 1:
        factors |= {name: factors[name] * multiplier for name in registers}
        repeats = restated(loads, factors) if may_leave_out else {}
    left_out |= repeats
    outdoors = [name for name, why in left_out.items() if why != "empty" and says(name, TEMPERATURE)]
    grid = on_one_grid(
        {name: load for name, load in loads.items() if name not in left_out},
        LoadColumn(times, columns[outdoors[0]], True, False, readings.ends) if outdoors else None,
        as_they_are=readings.absent_is_zero,
    )
    _zero_idle_tariffs(grid.columns)
    notes = _turn_upright(grid.columns) + multiply(grid.columns, registers, multiplier)
    watts = {name: it * watt_hours(units[name], grid.step) for name, it in grid.columns.items()}
    sums = {}
    if may_leave_out:
        left_out |= imports_beside_use(watts)
        sums = find_sums({name: it for name, it in watts.items() if name not in left_out})
        left_out |= dict.fromkeys(sums, DERIVED)
    units = {name: unit for name, unit in units.items() if name not in left_out}
    is_comparable = (not assumed or len(set(units.values())) == 1) and GENERATED not in left_out.values()
    whole = whole_site(
        {name: watts[name] for name in units}, sums, readings.labels, grid.clock, is_comparable=is_comparable
    )
    notes = _notes(units, whole, assumed, registers) + notes
    if may_leave_out and len(whole) == len(units) and (large := may_be_main({it: watts[it] for it in units})):
        notes.append(
            f"{large} stays above the sum of the other loads, but does not rise and fall with them, so it "
            "is added to them. If it is their main meter, name it alone with --columns."
        )
    found = _loads(grid, units, whole, left_out, registers, notes)
    first_wh, last_wh = np.sum([columns[name][[0, -1]] * factors[name] for name in whole], axis=0)
    is_counted = set(whole) <= set(registers) and np.isfinite(first_wh + last_wh)
    return replace(found, register_wh=(first_wh, last_wh)) if is_counted else found


def _by_name_and_values(
    readings: Readings, columns: Columns, times: ReadingTimes, wanted: Sequence[str] | None
) -> tuple[list[str], dict[str, str]]:
    """The columns that may be loads, and why the others are not."""
    if wanted:
        names = list(dict.fromkeys(find_column(name, columns, "--columns") for name in wanted))
        left_out = {name: "not in --columns" for name in columns if name not in names}
    else:
        left_out = no_loads(readings, columns, times.clock)
        names = [name for name in columns if name not in left_out]
        for name in names:
            if has_scaled_unit(name) or has_scaled_unit(readings.units.get(name, "")):
                raise InputError(
                    f"the unit of {name!r} has a factor. Convert the column to a plain unit such as kWh, "
                    "or name it with --columns to ignore the factor"
                )
    if not names:
        reasons = "; ".join(f"{name}: {why}" for name, why in left_out.items())
        raise InputError(f"no column is a load ({reasons}). Name the ones to use with --columns")
    check_load_count(len(names))
    return names, left_out


def _loads(
    grid: LoadGrid,
    units: dict[str, Unit],
    whole: list[str],
    left_out: dict[str, str],
    registers: list[str],
    notes: list[str],
) -> Loads:
    values = np.array([grid.columns[name] for name in units])
    rows = np.flatnonzero(~np.isnan(values).all(axis=0))
    if not len(rows):
        raise InputError(
            "no row has a reading of a load. Export a longer span, or choose others with --columns"
        )
    rows = rows[grid.moments[rows].argsort(kind="stable")]
    unit = units[whole[0]]
    factors = np.array([watt_hours(it, grid.step) / watt_hours(unit, grid.step) for it in units.values()])
    return Loads(
        tuple(units),
        tuple(it.symbol for it in units.values()),
        values.take(rows, axis=1).T,  # each load's readings lie together, as most of the work is by load
        grid.moments[rows],
        grid.clock[rows],
        np.timedelta64(round(grid.step * 1e6), "us"),
        factors,
        factors * [name in whole for name in units],
        unit.symbol,
        left_out,
        tuple(name for name in registers if name in units),
        None if grid.temperature is None else grid.temperature[rows],
        notes + grid.notes,
        +(grid.unused + Counter({"without a reading": len(grid.clock) - len(rows)})),
    )


def _zero_idle_tariffs(columns: Columns) -> None:
    """Columns that take turns are tariffs, each blank while another counts."""
    present = {name: ~np.isnan(column) for name, column in columns.items()}
    partial = [name for name, rows in present.items() if not rows.all()]
    if len(partial) < 2:
        return
    table = np.column_stack([present[name] for name in partial])
    together = table.T.astype(np.float32) @ table.astype(np.float32)
    counts = together.diagonal()
    # Two columns that are seldom read would seldom meet by chance.
    apart = together <= _BOTH_TARIFFS * np.outer(counts, counts) / len(table)
    changes = [np.count_nonzero(np.diff(rows)) for rows in table.T]
    for at, name in enumerate(partial):
        if changes[at] > 1 or is_plain(name):
            columns[name] = np.where(~table[:, at] & table[:, apart[at]].any(axis=1), 0.0, columns[name])


def _turn_upright(columns: Columns) -> list[str]:
    if any((it > 0).any() for it in columns.values()) or not any((it < 0).any() for it in columns.values()):
        return []
    columns.update({name: 0 - column for name, column in columns.items()})
    return ["No reading is above zero, so the file is taken to write consumption with a minus sign."]


def _notes(units: dict[str, Unit], whole: list[str], assumed: list[str], registers: list[str]) -> list[str]:
    taken: dict[str, list[str]] = {}
    for name in (name for name in assumed if name in units):
        is_use = units[name].quantity == "energy" and name not in registers
        taken.setdefault(units[name].symbol + " an interval" * is_use, []).append(name)
    notes = [
        f"No unit is named for {first_few(names, NAMES_SHOWN)}, so {unit} is assumed. "
        "If that is wrong, give --unit."
        for unit, names in taken.items()
    ]
    if len(whole) < len(units):
        notes.append(f"The whole load is {' plus '.join(whole)}; the other loads are taken as parts of it.")
    if differenced := [name for name in registers if name in units]:
        notes.append(
            f"Running registers, read as the use in each interval: {first_few(differenced, NAMES_SHOWN)}."
        )
    return notes
