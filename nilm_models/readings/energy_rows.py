"""The rows of `energy.parquet`, from a home's parts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.times import UTC_TIME
from nilm_etl.homes import Home

ENERGY_SCHEMA = pa.schema(
    {
        "site": pa.string(),
        "time": UTC_TIME,
        "appliance": pa.string(),
        "energy_wh": pa.float64(),
        "recorded_s": pa.float32(),
    }
)

_FORMAT_VERSION = 1
_NAMES = ("site", "appliance")
# Each name is then held once, and Parquet need not look for the repeats.
_CODED_SCHEMA = pa.schema(
    it.with_type(pa.dictionary(pa.int8(), it.type)) if it.name in _NAMES else it for it in ENERGY_SCHEMA
)
_INTERVALS_AT_ONCE = 2**16  # half a million rows or so


def energy_table(split: Home) -> pa.Table:
    """The rows of `energy.parquet` for one home: a row for each part, in each interval that was read.

    Parameters
    ----------
    split : Home
        From `split_power`.

    Returns
    -------
    pyarrow.Table
        `site`, `time` (the interval's start, in UTC), `appliance`, `energy_wh`, and `recorded_s`, the seconds
        of the interval that were read.
    """
    return _coded_rows(split, np.flatnonzero(~np.isnan(split.mains_w))).cast(ENERGY_SCHEMA)


@contextmanager
def energy_writer(file: IO[bytes], model_version: str) -> Iterator[pq.ParquetWriter]:
    """For `write_energy`. With no Arrow schema stored, readers take the names for plain text."""
    with pq.ParquetWriter(
        file,
        _CODED_SCHEMA,
        compression="zstd",
        store_schema=False,
        use_dictionary=[*_NAMES, "recorded_s"],
        column_encoding={"time": "DELTA_BINARY_PACKED"},
    ) as writer:
        writer.add_key_value_metadata(
            {"format_version": str(_FORMAT_VERSION), "model_version": model_version}
        )
        yield writer


def write_energy(writer: pq.ParquetWriter, split: Home) -> None:
    read = np.flatnonzero(~np.isnan(split.mains_w))
    for first in range(0, len(read), _INTERVALS_AT_ONCE):
        writer.write_table(_coded_rows(split, read[first : first + _INTERVALS_AT_ONCE]))


def _coded_rows(split: Home, intervals: np.ndarray) -> pa.Table:
    names, recorded_s = list(split.appliances_w), split.duration_s[intervals]
    watts = np.column_stack([split.appliances_w[name][intervals] for name in names])
    codes = np.tile(np.arange(len(names), dtype=np.int8), len(watts))
    columns = {
        "site": pa.DictionaryArray.from_arrays(np.zeros_like(codes), [split.site]),
        "time": split.time[intervals].astype("M8[us]").repeat(len(names)),
        "appliance": pa.DictionaryArray.from_arrays(codes, names),
        "energy_wh": (watts * (recorded_s / 3600)[:, None]).ravel(),
        "recorded_s": recorded_s.astype(np.float32).repeat(len(names)),
    }
    return pa.table(columns, _CODED_SCHEMA)
