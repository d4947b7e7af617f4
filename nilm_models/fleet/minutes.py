"""A month of a site's `energy` rows, as arrays that `np.bincount` can sum."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
import pyarrow as pa

from nilm_etl.core.storage import Storage
from nilm_etl.lake import site_tables

_COLUMNS = ["time", "appliance", "energy_wh", "recorded_s", "trusted"]


class EnergyMinutes:
    """`unix_s`, `recorded_s` and `trusted` have a value for each minute that has rows, in order.

    `wh` has one for each row. Its `minute` is an index into those, and its `appliance` one into `names`.
    """

    def __init__(self, rows: pa.Table) -> None:
        if (np.diff(_unix_us(rows)) < 0).any():
            rows = rows.sort_by("time")
        coded, unix_us = rows["appliance"].combine_chunks(), _unix_us(rows)
        codes = coded.indices.to_numpy()
        is_used = np.bincount(codes) > 0  # the file's dictionary also has the names of other days
        self.names: list[str] = coded.dictionary.take(np.flatnonzero(is_used)).to_pylist()
        self.appliance, self.wh = (is_used.cumsum() - 1)[codes], rows["energy_wh"].to_numpy()
        firsts = np.flatnonzero(np.r_[True, unix_us[1:] != unix_us[:-1]])
        self.minute = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(rows)))
        self.unix_s = unix_us[firsts] // 10**6
        self.recorded_s, self.trusted = (rows[name].to_numpy()[firsts] for name in ("recorded_s", "trusted"))

    def wh_of(self, name: str) -> np.ndarray:
        """One appliance's energy in each minute."""
        rows = np.flatnonzero(self.appliance == self.names.index(name)) if name in self.names else slice(0)
        return np.bincount(self.minute[rows], self.wh[rows], len(self.unix_s))


def read_minutes(
    storage: Storage, site: str | None, start: datetime | None, stop: datetime | None
) -> Iterator[EnergyMinutes]:
    """Each month that has energy from `start` until `stop`, in order."""
    months = site_tables.read_months(storage, "energy", site, start, stop, _COLUMNS, coded=["appliance"])
    return map(EnergyMinutes, filter(len, months))


def _unix_us(rows: pa.Table) -> np.ndarray:
    return rows["time"].cast(pa.int64()).to_numpy()
