"""Which of a meter's loads are running registers, and what their counts are multiplied by."""

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.wording import first_few
from nilm_etl.meters.loads.columns import NAMES_SHOWN, Columns, stated_unit
from nilm_etl.meters.readings.readings import Readings
from nilm_etl.meters.readings.registers import is_register, never_falls, stands_high
from nilm_etl.meters.vocabulary.terms import MULTIPLIER, NET, REGISTER, says
from nilm_etl.parsing.units import read_unit


def find_registers(readings: Readings, columns: Columns, most_wh: float) -> list[str]:
    def is_power(name: str) -> bool:
        unit = stated_unit(readings, name) or read_unit(readings.usual_unit or "")
        return unit is not None and unit.quantity == "power"

    def is_sure(name: str, column: np.ndarray) -> bool:
        if is_power(name):  # a register is sometimes headed kW, but so is an even ramp
            return is_register(column) and stands_high(column) and float(np.nanstd(np.diff(column))) > 1e-6
        unit = stated_unit(readings, name)
        if unit and len(column) > 1 and never_falls(column) and np.nanmin(column) * unit.factor > most_wh:
            return True
        return is_register(column) or (says(name, REGISTER) and says(name, NET) and stands_high(column))

    def is_likely(name: str, column: np.ndarray) -> bool:
        """Beside a register, one that hardly rises is idle, and one that stands high runs both ways."""
        return not is_power(name) and (never_falls(column) or stands_high(column))

    sure = [name for name, column in columns.items() if is_sure(name, column)]
    return [name for name, column in columns.items() if name in sure or (sure and is_likely(name, column))]


def stated_multiplier(columns: Columns) -> float:
    """What the file says that a register's count must be multiplied by."""
    stated = [np.unique(column[column > 0]) for name, column in columns.items() if says(name, MULTIPLIER)]
    if stated and len(stated[0]) > 1:
        raise InputError(
            "the registers have more than one multiplier. Multiply them in the file, or name the "
            "columns to take as they are with --columns"
        )
    return float(stated[0][0]) if stated and len(stated[0]) else 1.0


def multiply(columns: Columns, registers: list[str], multiplier: float) -> list[str]:
    if multiplier == 1 or not (names := [name for name in registers if name in columns]):
        return []
    columns.update({name: columns[name] * multiplier for name in names})
    return [
        f"The file's multiplier of {multiplier:g} is applied to {first_few(names, NAMES_SHOWN)}. "
        "If the readings include it already, name them with --columns."
    ]
