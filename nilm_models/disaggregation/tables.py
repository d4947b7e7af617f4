"""The Parquet files of a run, written a site at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_models.disaggregation.sites import SiteResult

FORMAT_VERSION = 1

_TEXT, _NUMBER, _FLAG, _TIME = pa.string(), pa.float64(), pa.bool_(), pa.timestamp("us", "UTC")
_COLUMNS = {
    "events": {
        "site": _TEXT,
        "time": _TIME,
        "recording": _TEXT,
        "channel": _TEXT,
        "offset_s": _NUMBER,
        "switch": _TEXT,
        "delta_power_w": _NUMBER,
        "predicted": _TEXT,
        "confidence": _NUMBER,
        "unknown": _FLAG,
        "unknown_reason": _TEXT,
        "delta_reactive_var": _NUMBER,
        "inrush_ratio": _NUMBER,
        "settling_time_s": _NUMBER,
        "steepest_change_w_per_s": _NUMBER,
        "settled": _FLAG,
        "mains_after_w": _NUMBER,
    },
    "runs": {
        "site": _TEXT,
        "channel": _TEXT,
        "appliance": _TEXT,
        "start": _TIME,
        "stop": _TIME,
        "energy_wh": _NUMBER,
        "start_seen": _FLAG,
        "stop_seen": _FLAG,
    },
    "energy": {"site": _TEXT, "time": _TIME, "appliance": _TEXT, "energy_wh": _NUMBER},
}


@contextmanager
def table_writer(
    folder: Path, model_version: str, days_in: tzinfo | None
) -> Iterator[Callable[[SiteResult], None]]:
    """Yield a function that appends a site. With `days_in`, energy is summed over that zone's days."""
    about = {"format_version": str(FORMAT_VERSION), "model_version": model_version}
    with ExitStack() as files:
        writers = {
            name: files.enter_context(
                pq.ParquetWriter(folder / f"{name}.parquet", pa.schema(columns, about), compression="zstd")
            )
            for name, columns in _COLUMNS.items()
        }

        def append(result: SiteResult) -> None:
            tables = {
                "events": _columns(result.events, "events"),
                "runs": _columns(sorted(result.runs, key=lambda run: run.start), "runs"),
                "energy": _energy_columns(result, days_in),
            }
            for name, columns in tables.items():
                writers[name].write_table(pa.table(columns, schema=writers[name].schema))

        yield append


def _columns(rows: list[Any], table: str) -> dict[str, Any]:
    return {name: [getattr(row, name) for row in rows] for name in _COLUMNS[table]}


def _energy_columns(result: SiteResult, days_in: tzinfo | None) -> dict[str, Any]:
    """A row for each recorded interval and each appliance seen at the site."""
    appliances = sorted(result.energy)
    pairs = [np.concatenate(result.energy[appliance]) for appliance in appliances]
    starts, energy_wh = np.concatenate(pairs).T
    starts, rows = np.unique(starts, return_inverse=True)
    if days_in is not None:
        starts, days = np.unique([_midnight(start, days_in) for start in starts], return_inverse=True)
        rows = days[rows]
    table = np.zeros((len(starts), len(appliances)))
    np.add.at(table, (rows, np.repeat(range(len(appliances)), [len(part) for part in pairs])), energy_wh)
    return {
        "site": pa.repeat(pa.scalar(result.site, _TEXT), table.size),
        "time": np.repeat(starts.astype(np.int64) * 10**6, len(appliances)).astype("datetime64[us]"),
        "appliance": appliances * len(starts),
        "energy_wh": table.ravel(),
    }


def _midnight(unix_s: float, zone: tzinfo) -> float:
    return datetime.fromtimestamp(unix_s, zone).replace(hour=0, minute=0, second=0, fold=0).timestamp()
