"""The Parquet files of a run, written a site at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, tzinfo
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from nilm_models.disaggregation.sites import SiteResult

FORMAT_VERSION = 1

_ROW_GROUP_ROWS = 2**16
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
            runs = sorted(result.runs, key=lambda run: run.start)
            for name, records in (("events", result.events), ("runs", runs)):
                _write(
                    writers[name],
                    ([getattr(record, column) for column in _COLUMNS[name]] for record in records),
                )
            _write(writers["energy"], _energy_rows(result, days_in))

        yield append


def _write(writer: pq.ParquetWriter, rows: Iterator[list[Any]]) -> None:
    """By way of JSON, since making Arrow arrays from Python's values imports pandas, which takes longer."""
    names, typed = writer.schema.names, pyarrow.json.ParseOptions(explicit_schema=writer.schema)
    while group := list(islice(rows, _ROW_GROUP_ROWS)):
        lines = b"\n".join(orjson.dumps(dict(zip(names, row, strict=True))) for row in group)
        writer.write_table(pyarrow.json.read_json(pa.BufferReader(lines), parse_options=typed))


def _energy_rows(result: SiteResult, days_in: tzinfo | None) -> Iterator[list[Any]]:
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
    for start, shares in zip(starts, table, strict=True):
        time = datetime.fromtimestamp(start, UTC)
        yield from ([result.site, time, *share] for share in zip(appliances, shares.tolist(), strict=True))


def _midnight(unix_s: float, zone: tzinfo) -> float:
    return datetime.fromtimestamp(unix_s, zone).replace(hour=0, minute=0, second=0, fold=0).timestamp()
