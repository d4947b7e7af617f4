"""The three tables of results. The lake's have a few more columns than those of a source."""

from datetime import datetime, tzinfo

import numpy as np
import pyarrow as pa

from nilm_etl.core.times import UTC_TIME
from nilm_models.disaggregation.engine.columns import Columns

_TEXT, _NUMBER, _FLAG = pa.string(), pa.float64(), pa.bool_()
COLUMNS = {
    "events": {
        "site": _TEXT,
        "time": UTC_TIME,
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
        "start": UTC_TIME,
        "stop": UTC_TIME,
        "energy_wh": _NUMBER,
        "start_seen": _FLAG,
        "stop_seen": _FLAG,
    },
    "energy": {"site": _TEXT, "time": UTC_TIME, "appliance": _TEXT, "energy_wh": _NUMBER, "trusted": _FLAG},
}
LAKE_COLUMNS = {
    "events": COLUMNS["events"] | {"model_version": _TEXT},
    "runs": COLUMNS["runs"] | {"model_version": _TEXT},
    "energy": COLUMNS["energy"]
    | {"recorded_s": pa.float32(), "model_version": _TEXT, "reading_interval_s": pa.float32()},
}


def as_table(columns: Columns, types: dict[str, pa.DataType], **constants: str | None) -> pa.Table:
    count = len(next(iter(columns.values())))
    return pa.table(
        {
            name: pa.repeat(pa.scalar(constants[name], kind), count)
            if name in constants
            else _array(columns[name], kind)
            for name, kind in types.items()
        }
    )


def filled_in(energy: Columns, days_in: tzinfo | None) -> Columns:
    """A row for each recorded interval and appliance. With `days_in`, the intervals are that zone's days."""
    starts_s, rows = np.unique(energy["time"], return_inverse=True)
    if days_in is not None:
        starts_s, days = np.unique([_midnight(start_s, days_in) for start_s in starts_s], return_inverse=True)
        rows = days[rows]
    places = {name: place for place, name in enumerate(sorted(set(energy["appliance"])))}
    energy_wh = np.zeros((len(starts_s), len(places)))
    np.add.at(energy_wh, (rows, np.fromiter(map(places.get, energy["appliance"]), int)), energy["energy_wh"])
    doubts = np.bincount(rows, ~energy["trusted"], len(starts_s))
    return {
        "time": starts_s.repeat(len(places)),
        "appliance": np.tile(np.array(list(places), object), len(starts_s)),
        "energy_wh": energy_wh.ravel(),
        "trusted": (doubts == 0).repeat(len(places)),
    }


def _array(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    if kind == UTC_TIME:
        return pa.array(np.rint(np.nan_to_num(values) * 1e6).astype(np.int64), kind, mask=np.isnan(values))
    return pa.array(values, kind, from_pandas=kind != _TEXT)


def _midnight(unix_s: float, zone: tzinfo) -> float:
    return datetime.fromtimestamp(unix_s, zone).replace(hour=0, minute=0, second=0, fold=0).timestamp()
