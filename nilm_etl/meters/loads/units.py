"""The unit of each load, where it is stated and where it must be assumed."""

from nilm_etl.meters.loads.columns import Columns, stated_unit
from nilm_etl.meters.readings.readings import Readings
from nilm_etl.meters.vocabulary.names import (
    is_named_as_power,
)
from nilm_etl.meters.vocabulary.terms import words
from nilm_etl.parsing.dates import HOUR_S
from nilm_etl.parsing.units import UNITS, Unit, read_unit

_LEAST_PEAK_W = 30  # a plain file of a home's `mains` is in watts, unless its figures are too small for that


def load_units(
    readings: Readings, columns: Columns, registers: list[str]
) -> tuple[dict[str, Unit], list[str]]:
    """Each load's unit, and the loads whose unit neither the file nor the user gave."""
    stated = {name: stated_unit(readings, name) or read_unit(readings.usual_unit or "") for name in columns}
    mains = (
        it for name, it in columns.items() if words(name) in ("mains", "aggregate") and name not in registers
    )
    usual = next(
        filter(None, stated.values()),
        UNITS["W" if any((it > _LEAST_PEAK_W).any() for it in mains) else "kWh"],
    )
    of_power = usual if usual.quantity == "power" else UNITS["kW"]
    units = {}
    for name, unit in stated.items():
        is_power = any(map(is_named_as_power, (name, *readings.labels.get(name, ()))))
        unit = unit or (of_power if is_power else usual)
        units[name] = UNITS[unit.symbol + "h"] if name in registers and unit.quantity == "power" else unit
    return units, [name for name, unit in stated.items() if unit is None]


def watt_hours(unit: Unit, step_s: float) -> float:
    return unit.factor * (step_s / HOUR_S if unit.quantity == "power" else 1)
