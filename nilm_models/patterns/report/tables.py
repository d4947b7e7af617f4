"""The result tables, as Parquet. Each meter's rows wait on disk until every meter's columns are known."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.outputs import parquet_with
from nilm_etl.core.spill import Spill
from nilm_etl.core.storage import Storage
from nilm_etl.core.threads import map_ahead
from nilm_etl.meters import OFFSETS
from nilm_models.patterns.meter.analysis import MeterResult
from nilm_models.patterns.report.findings import dated_transitions, fleet_finding, transition_sentence

TABLES = {
    "assignments": parquet_with("meter", "time", "period", "cluster", "unusual"),
    "centroids": parquet_with("meter", "period", "cluster", "size", "share"),
    "transitions": parquet_with("meter", "period", "kind", "cluster", "other"),
    "quality": parquet_with("meter", "period", "method", "silhouette"),
    "ranking": parquet_with("meter", "change", "moved_share", "shift_date"),
}
OTHER_LOADS = "other_loads"

_TEXT, _WHOLE, _REAL, _TIME = pa.string(), pa.int64(), pa.float64(), pa.timestamp("us")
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
    "before": _REAL,
    "after": _REAL,
    "finding": _TEXT,
}
_QUALITY = _KEYS | {
    "method": _TEXT,
    "rows": _WHOLE,
    "clusters": _WHOLE,
    "largest_share": _REAL,
    "silhouette": _REAL,
    "davies_bouldin": _REAL,
}
_RANKING = {
    "meter": _TEXT,
    "change": _REAL,
    "moved_share": _REAL,
    "shift_date": pa.date32(),
    "shift_share": _REAL,
    "shift_load": _TEXT,
    "rows": _WHOLE,
    "patterns": _WHOLE,
    "transitions": _WHOLE,
    "energy_kwh": _REAL,
    "exported_kwh": _REAL,
    "net_kwh": _REAL,
    "start": _TIME,
    "stop": _TIME,
    "interval_s": _REAL,
    "finding": _TEXT,
}
_MOMENTS = "time in utc"
_RESERVED = {"time", _MOMENTS, "unusual", OTHER_LOADS, *_CENTROIDS}
# With more names of loads than this, those that few meters have share one column. Else each meter with
# names of its own would add empty columns to the rows of all the others.
_MOST_COLUMNS, _COMMON_SHARE = 64, 0.1
_ROW_GROUP_CELLS = 2**21  # about 20 MB
_WRITE_BATCH_ROWS = 2**14  # Arrow's own 1,024 take a sixth longer
_LZ4 = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


class _Packed(NamedTuple):
    content: bytes  # compressed only if it is mostly zeros, as a lake's minutes are
    shape: tuple[int, int]


class MeterRows(NamedTuple):
    """One meter's rows of each table, with the loads that it has."""

    ranking: dict[str, Any]
    zone: str | None
    loads: list[str]
    packed: dict[str, _Packed]


def meter_rows(result: MeterResult) -> MeterRows:
    loads = [f"{name} (load)" if name.casefold() in _RESERVED else name for name in result.series.names]
    tables = {
        "assignments": _assignments(result, loads),
        "centroids": _centroids(result, loads),
        "transitions": _from_rows(_TRANSITIONS, list(_transitions(result))),
        "quality": _from_rows(_QUALITY, list(_quality(result))),
    }
    is_sparse = 2 * int(np.count_nonzero(result.series.values)) < result.series.values.size
    packed = {name: _pack(rows, compressed=is_sparse) for name, rows in tables.items()}
    return MeterRows(_ranking(result), result.zone, loads, packed)


def rank(row: dict[str, Any]) -> tuple[float, str]:
    """Sorts the rows of the ranking. A whole load that rose from nearly nothing has no share, and leads."""
    if row["change"] is None:
        return -np.inf if row["shift_date"] else -1e-9, row["meter"]
    return -abs(row["change"]), row["meter"]


class ResultTables:
    def __init__(self) -> None:
        self.ranking: list[dict[str, Any]] = []
        self._packed = defaultdict[str, Spill[str, _Packed]](Spill)  # by table, and then by meter
        self._loads, self._zones = dict[str, list[str]](), set[str | None]()

    def add(self, rows: MeterRows) -> None:
        self.ranking.append(rows.ranking)
        self._loads[rows.ranking["meter"]] = rows.loads
        self._zones.add(rows.zone)
        for table, packed in rows.packed.items():
            self._packed[table][rows.ranking["meter"]] = packed

    def ranked(self) -> list[dict[str, Any]]:
        return sorted(self.ranking, key=rank)

    def write(self, out: Storage, meanwhile: Callable[[], object]) -> None:
        """`meanwhile` is done while Arrow writes the assignments, which takes long and needs no GIL."""
        self.ranking.sort(key=lambda row: row["meter"])
        # One column has one zone: meters that differ in theirs get their wall-clock times.
        zone = next(iter(self._zones)) if len(self._zones) == 1 and OFFSETS not in self._zones else None
        own = {"meter": _TEXT, "time": pa.timestamp("us", zone), "period": _TEXT, "cluster": _WHOLE}
        loads = self._load_columns()
        with ThreadPoolExecutor(1) as thread:
            writing = thread.submit(self._write, out, "assignments", own | loads | {"unusual": pa.bool_()})
            self._write(out, "centroids", _CENTROIDS | loads)
            self._write(out, "transitions", _TRANSITIONS)
            self._write(out, "quality", _QUALITY)
            with out.writing("ranking.parquet") as stream:
                pq.write_table(pa.Table.from_pylist(self.ranked(), pa.schema(_RANKING)), stream)
            meanwhile()
            writing.result()

    def _load_columns(self) -> dict[str, pa.DataType]:
        meters_with = Counter(name for row in self.ranking for name in self._loads[row["meter"]])
        least = _COMMON_SHARE * len(self.ranking) if len(meters_with) > _MOST_COLUMNS else 0
        common = {name: _REAL for name, meters in meters_with.items() if meters >= least}
        return common | ({OTHER_LOADS: pa.map_(_TEXT, _REAL)} if len(common) < len(meters_with) else {})

    def _write(self, out: Storage, table: str, columns: dict[str, pa.DataType]) -> None:
        schema = pa.schema(columns)
        with (
            out.writing(f"{table}.parquet") as stream,
            pq.ParquetWriter(stream, schema, write_batch_size=_WRITE_BATCH_ROWS) as writer,
        ):
            for group in map_ahead(partial(_unpacked, schema=schema), self._groups(table, len(schema))):
                writer.write_table(group)

    def _groups(self, table: str, columns: int) -> Iterator[list[bytes]]:
        """The meters' rows for each row group."""
        group, cells = [], 0
        for row in self.ranking:
            packed, (rows, own_columns) = self._packed[table][row["meter"]]
            group.append(packed)
            cells += rows * max(columns, own_columns)
            if cells >= _ROW_GROUP_CELLS or row is self.ranking[-1]:
                yield group
                group, cells = [], 0


def _unpacked(group: list[bytes], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables(
        _fitted(pa.ipc.open_stream(it, options=_ONE_THREAD).read_all(), schema) for it in group
    )


def _fitted(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    if "time" in columns:  # a meter's times wait as two columns, since the fleet decides which is written
        moments = columns.pop(_MOMENTS, None)
        columns["time"] = moments if schema.field("time").type.tz else columns["time"]
    if rare := [name for name in columns if schema.get_field_index(name) < 0]:
        values = np.column_stack([columns[name].to_numpy() for name in rare]).ravel()
        keys = pa.array(rare).take(np.tile(np.arange(len(rare)), len(rows)))
        starts = np.arange(0, len(values) + 1, len(rare), dtype=np.int32)
        columns[OTHER_LOADS] = pa.MapArray.from_arrays(starts, keys, _reals(values))
    fitted = [columns[it.name] if it.name in columns else pa.nulls(len(rows), it.type) for it in schema]
    return pa.table(fitted, schema=schema)


def _pack(rows: pa.Table, *, compressed: bool) -> _Packed:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema, options=_LZ4 if compressed else None) as writer:
        writer.write_table(rows)
    return _Packed(sink.getvalue().to_pybytes(), rows.shape)


def _reals(values: np.ndarray) -> pa.Array:
    """With nulls for NaN."""
    missing = np.isnan(values)
    return pa.array(np.ascontiguousarray(values), mask=missing if missing.any() else None)


def _from_rows(columns: dict[str, pa.DataType], rows: list[tuple[Any, ...]]) -> pa.Table:
    cells = zip(*rows, strict=True) if rows else [()] * len(columns)
    arrays = [
        pa.array(each, kind, from_pandas=True) for each, kind in zip(cells, columns.values(), strict=True)
    ]
    return pa.table(arrays, names=list(columns))


def _assignments(result: MeterResult, loads: list[str]) -> pa.Table:
    series, periods = result.series, result.history.periods
    period = np.arange(len(periods), dtype=np.int16).repeat([sum(period.sizes) for period in periods])
    own = {
        "meter": pa.DictionaryArray.from_arrays(np.zeros(len(period), np.int8), [result.meter]),
        "time": series.clock,
        **({_MOMENTS: series.moments} if result.zone else {}),
        "period": pa.DictionaryArray.from_arrays(period, [period.name for period in periods]),
        "cluster": result.history.patterns,
        "unusual": result.history.unusual > 1,
    }
    return pa.table(own | dict(zip(loads, map(_reals, series.values.T), strict=True)))


def _centroids(result: MeterResult, loads: list[str]) -> pa.Table:
    rows = [
        (result.meter, period.name, pattern, size, period.share(pattern), *centroid)
        for period in result.history.periods
        for pattern, size, centroid in zip(period.patterns, period.sizes, period.centroids, strict=True)
    ]
    return _from_rows(_CENTROIDS | dict.fromkeys(loads, _REAL), rows)


def _transitions(result: MeterResult) -> Iterator[tuple[Any, ...]]:
    """`before` and `after` are the means of all the load's readings, in the last period and in this."""
    names, spans = list(result.day_spans), list(result.day_spans.values())
    for dated in dated_transitions(result):
        load, before, after, at = None, np.nan, np.nan, names.index(dated.period)
        for change in dated.changes[:1]:
            load = result.loads.names[change.load]
            before, after = (float(result.days.mean(span)[change.load]) for span in spans[at - 1 : at + 1])
        figures = dated.share, load, after - before, before, after
        yield result.meter, dated.period, *dated.transition[:4], *figures, transition_sentence(result, dated)


def _quality(result: MeterResult) -> Iterator[tuple[Any, ...]]:
    for method, periods in result.compared.items():
        for period in periods:
            sizes, scores = period.sizes, (period.silhouette, period.davies_bouldin)
            yield result.meter, period.name, method, sum(sizes), len(sizes), max(sizes) / sum(sizes), *scores


def _ranking(result: MeterResult) -> dict[str, Any]:
    step, loads, clock = result.main_step, result.loads, result.readings.clock
    causes = [] if step is None else step.causes or np.flatnonzero(loads.weights).tolist()
    return {
        "meter": result.meter,
        "change": result.change,
        "moved_share": result.then_and_now and result.then_and_now.moved_share,
        "shift_date": step and step.day.item(),
        "shift_share": result.change if step and step.load is None else None,
        "shift_load": loads.names[causes[0]] if step and (step.causes or len(causes) == 1) else None,
        "rows": len(result.series.clock),
        "patterns": len({pattern for period in result.history.periods for pattern in period.patterns}),
        "transitions": result.transitions,
        "energy_kwh": result.energy_kwh,
        "exported_kwh": result.exported_kwh + result.netted_kwh,
        "net_kwh": result.energy_kwh - result.exported_kwh,
        "start": clock[0].item(),
        "stop": (clock[-1] + loads.interval).item(),
        "interval_s": float(loads.interval / np.timedelta64(1, "s")),
        "finding": fleet_finding(result),
    }
