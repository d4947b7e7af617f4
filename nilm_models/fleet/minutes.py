"""A month of a site's `energy` rows, as arrays that `np.bincount` can sum."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
import pyarrow as pa

from nilm_etl.core.storage import Storage
from nilm_etl.lake import site_tables

_COLUMNS = ["time", "appliance", "energy_wh", "recorded_s", "trusted"]


class Minutes:
    """`unix_s`, `recorded_s` and `trusted` have a value for each minute that has rows, in order.

    `wh` has one for each row. Its `minute` is an index into those, and its `appliance` one into `names`.
    """

    def __init__(self, rows: pa.Table) -> None:
        coded = rows["appliance"].dictionary_encode().combine_chunks()
        self.names: list[str] = coded.dictionary.to_pylist()
        self.appliance, self.wh = coded.indices.to_numpy(), rows["energy_wh"].to_numpy()
        times = rows["time"].cast(pa.int64()).to_numpy()
        unix_us, firsts, self.minute = np.unique(times, return_index=True, return_inverse=True)
        self.unix_s = unix_us // 10**6
        self.recorded_s, self.trusted = (rows[name].to_numpy()[firsts] for name in ("recorded_s", "trusted"))

    def wh_of(self, name: str) -> np.ndarray:
        """Each row's energy if it is this appliance's, and otherwise zero."""
        return self.wh * (self.appliance == (self.names.index(name) if name in self.names else -1))


def read_minutes(
    storage: Storage, site: str | None, start: datetime | None, stop: datetime | None
) -> Iterator[Minutes]:
    """Each month that has energy from `start` until `stop`, in order."""
    return map(Minutes, filter(len, site_tables.read_months(storage, "energy", site, start, stop, _COLUMNS)))
