"""What a meter's site consumed."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from nilm_etl.meters.loads.units import watt_hours
from nilm_etl.parsing.units import UNITS


@dataclass(frozen=True)
class Loads:
    """What a meter's site consumed, a row an interval. An interval with no reading has no row.

    Parameters
    ----------
    names, units : tuple of str
        Of each load.
    values : array (rows, loads)
        NaN is a missing reading. An idle tariff or device is zero.
    moments, clock : datetime64[us] arrays
        Each interval's start, as in `Readings`.
    interval : timedelta64
        The length of each reading.
    factors : array
        What turns each load into `unit`.
    weights : array
        `values @ weights` is the whole load. It is zero for a sub-meter behind a main meter.
    unit : str
        Of the whole load.
    left_out : dict
        Why each other column is not a load.
    differenced : tuple of str
        The running registers, which were turned into the use of each interval.
    temperature : array or None
        Outdoors, if a column has it.
    notes : list of str
        Sentences on what was assumed or changed.
    unused : Counter
        The rows that were left out, by the reason.
    register_wh : pair of float, or None
        Where the whole load comes of registers, their first and last count, in watt-hours.
    """

    names: tuple[str, ...]
    units: tuple[str, ...]
    values: np.ndarray
    moments: np.ndarray
    clock: np.ndarray
    interval: np.timedelta64
    factors: np.ndarray
    weights: np.ndarray
    unit: str
    left_out: dict[str, str]
    differenced: tuple[str, ...]
    temperature: np.ndarray | None
    notes: list[str] = field(default_factory=list)
    unused: Counter[str] = field(default_factory=Counter)
    register_wh: tuple[float, float] | None = None

    @property
    def kwh_per_unit(self) -> float:
        """What turns a row's whole load into kWh."""
        return watt_hours(UNITS[self.unit], self.interval / np.timedelta64(1, "s")) / 1000

    @property
    def energy_kwh(self) -> float:
        """All that was consumed, less what missing readings hide."""
        return float(np.nansum(self.values, axis=0) @ self.weights * self.kwh_per_unit)
