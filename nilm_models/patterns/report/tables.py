"""The result tables, as Parquet."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.storage import writing
from nilm_etl.meters.times import OFFSETS
from nilm_models.patterns.meter.analysis import MeterResult
from nilm_models.patterns.meter.history import Period
from nilm_models.patterns.online.learner import Transition

TABLES = ("assignments", "centroids", "transitions", "quality", "ranking")
_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_KEYS = {"meter": _TEXT, "period": _TEXT}
_CENTROIDS = _KEYS | {"cluster": _WHOLE, "size": _WHOLE, "share": _REAL}
_TRANSITIONS = _KEYS | {
    "kind": _TEXT,
    "cluster": _WHOLE,
    "other": _WHOLE,
    "returned": pa.bool_(),
    "share": _REAL,
    "load": _TEXT,
    "change": _REAL,
}
_QUALITY = _KEYS | {
    "method": _TEXT,
    "rows": _WHOLE,
    "clusters": _WHOLE,
    "largest_share": _REAL,
    "silhouette": _REAL,
    "davies_bouldin": _REAL,
}
_METERS = {
    "meter": _TEXT,
    "change": _REAL,
    "moved_share": _REAL,
    "shift_date": pa.date32(),
    "shift_share": _REAL,
    "shift_load": _TEXT,
    "rows": _WHOLE,
    "patterns": _WHOLE,
    "transitions": _WHOLE,
}
_RESERVED = {"time", "unusual", *_CENTROIDS}
_METERS_A_ROW_GROUP = 64


def write_tables(out: Path, results: list[MeterResult], whole: Mapping[str, MeterResult]) -> None:
    """`results` are without their rows, which `whole` has."""
    loads = dict.fromkeys((_column(name) for result in results for name in result.series.names), _REAL)
    _write_assignments(out / "assignments.parquet", results, whole, loads)
    tables = {
        "centroids": (_CENTROIDS | loads, [row for result in results for row in _centroids(result)]),
        "transitions": (_TRANSITIONS, [row for result in results for row in _transitions(result)]),
        "quality": (_QUALITY, [row for result in results for row in _quality(result)]),
        "ranking": (_METERS, [meter_row(result) for result in by_change(results)]),
    }
    for name, (columns, rows) in tables.items():
        with writing(out / f"{name}.parquet") as stream:
            pq.write_table(pa.Table.from_pylist(rows, pa.schema(columns)), stream)


def by_change(results: list[MeterResult]) -> list[MeterResult]:
    return sorted(results, key=lambda result: -result.change)


def _column(load: str) -> str:
    return f"{load} (load)" if load.casefold() in _RESERVED else load


def _write_assignments(
    path: Path, results: list[MeterResult], whole: Mapping[str, MeterResult], loads: dict[str, pa.DataType]
) -> None:
    # One column has one zone: meters that differ in theirs get their wall-clock times.
    zones = {result.zone for result in results}
    zone = zones.pop() if len(zones) == 1 and zones != {OFFSETS} else None
    own = {"meter": _TEXT, "time": pa.timestamp("us", zone), "period": _TEXT, "cluster": _WHOLE}
    schema = pa.schema(own | loads | {"unusual": pa.bool_()})
    with (
        writing(path) as stream,
        pq.ParquetWriter(stream, schema, use_dictionary=[*_KEYS, "cluster"]) as writer,
    ):
        for start in range(0, len(results), _METERS_A_ROW_GROUP):
            group = results[start : start + _METERS_A_ROW_GROUP]
            writer.write_table(
                pa.concat_tables(_assignments(whole[result.meter], schema) for result in group)
            )


def _assignments(result: MeterResult, schema: pa.Schema) -> pa.Table:
    series, periods = result.series, result.history.periods
    count = len(series.clock)
    period = np.arange(len(periods)).repeat([sum(period.sizes) for period in periods])
    columns = {
        "meter": pa.repeat(result.meter, count),
        "time": series.moments if schema.field("time").type.tz else series.clock,
        "period": pa.array([period.name for period in periods]).take(period),
        "cluster": result.history.patterns,
        "unusual": result.history.unusual > 1,
    }
    for name, values, measured in zip(series.names, series.values.T, series.measured.T, strict=True):
        columns[_column(name)] = pa.array(values, mask=~measured)
    absent = pa.nulls(count, _REAL)
    return pa.table([columns.get(name, absent) for name in schema.names], schema=schema)


def _centroids(result: MeterResult) -> Iterator[dict[str, Any]]:
    names = [_column(name) for name in result.series.names]
    for period in result.history.periods:
        for pattern, size, centroid in zip(period.patterns, period.sizes, period.centroids, strict=True):
            own = (result.meter, period.name, pattern, size, period.share(pattern))
            yield dict(zip([*_CENTROIDS, *names], [*own, *centroid], strict=True))


def dated_transitions(result: MeterResult) -> Iterator[tuple[Period, Transition, float]]:
    """Each transition, with its pattern's share of the period, or of the last one if it has ended."""
    periods = result.history.periods
    for previous, period in pairwise(periods):
        for transition in period.transitions:
            holder = previous if transition.kind in ("merge", "fade") else period
            yield period, transition, holder.share(transition.pattern)


def _transitions(result: MeterResult) -> Iterator[dict[str, Any]]:
    importance = result.importance
    for period, transition, share in dated_transitions(result):
        change = np.subtract(transition.after, transition.before)
        load = np.abs(change * importance).argmax()
        values = (result.meter, period.name, *transition[:4], share, result.series.names[load], change[load])
        yield dict(zip(_TRANSITIONS, values, strict=True))


def _quality(result: MeterResult) -> Iterator[dict[str, Any]]:
    for method, periods in result.compared.items():
        for period in periods:
            rows = sum(period.sizes)
            scores = [
                None if np.isnan(score) else score for score in (period.silhouette, period.davies_bouldin)
            ]
            values = (result.meter, period.name, method, rows, len(period.sizes), max(period.sizes) / rows)
            yield dict(zip(_QUALITY, [*values, *scores], strict=True))


def meter_row(result: MeterResult) -> dict[str, Any]:
    shift, periods = result.largest_shift, result.history.periods
    return {
        "meter": result.meter,
        "change": result.change,
        "moved_share": result.moved,
        "shift_date": shift and shift.day.item(),
        "shift_share": shift and shift.share,
        "shift_load": shift and result.loads.names[np.abs(shift.by_load * result.loads.weights).argmax()],
        "rows": result.rows,
        "patterns": len({pattern for period in periods for pattern in period.patterns}),
        "transitions": sum(len(period.transitions) for period in periods),
    }
