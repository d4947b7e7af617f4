"""Parquet with a row for each sample."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_etl.sources import limits
from nilm_etl.sources.caching import per_thread_cache
from nilm_etl.sources.columns import Column
from nilm_etl.sources.files import File, open_kept
from nilm_etl.sources.formats.settings import rate_among
from nilm_etl.sources.formats.table import Table
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.selection import Selection

_ROWS_AT_ONCE = 1 << 19
_BATCHES_KEPT = 2  # consecutive reads overlap a little


def open_parquet(file: File) -> pq.ParquetFile:
    return pq.ParquetFile(open_kept(file), buffer_size=limits.MB, pre_buffer=False)


def to_numpy(values: pa.Array) -> np.ndarray:
    """Arrow's own `to_numpy` imports pandas, which takes longer than scoring a small file."""
    if pa.types.is_timestamp(values.type) or pa.types.is_duration(values.type):
        values = values.view(pa.int64())
    if values.null_count or not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.from_dlpack(values)


class BatchCursor:
    """Decodes a batch at a time, since a row group may not fit in memory, and moves forward cheaply."""

    def __init__(self, parquet: pq.ParquetFile, names: Sequence[str], rows_at_once: int) -> None:
        self._parquet, self._names, self._rows_at_once = parquet, list(names), rows_at_once
        sizes = (parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups))
        self._group_starts = list(accumulate(sizes, initial=0))
        self._recent: list[tuple[int, pa.RecordBatch]] = []
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._next_row = 0

    def batch_with(self, row: int) -> tuple[int, pa.RecordBatch]:
        """The batch that holds this row, after the number of its first row."""
        for first_row, batch in self._recent:
            if first_row <= row < first_row + len(batch):
                return first_row, batch
        group = bisect_right(self._group_starts, row) - 1
        batches, self._batches = self._batches, None  # none is kept if decoding fails
        if batches is None or not self._group_starts[group] < self._next_row <= row:
            batches = self._parquet.iter_batches(self._rows_at_once, [group], self._names, use_threads=False)
            self._next_row = self._group_starts[group]
        while self._next_row <= row:
            if (batch := next(batches, None)) is None:
                raise InputError(
                    "the file is damaged: it holds fewer rows than it declares; copy or export it again"
                )
            batch = batch.select(self._names)
            self._recent = [*self._recent, (self._next_row, batch)][-_BATCHES_KEPT:]
            self._next_row += len(batch)
        self._batches = batches
        return self._recent[-1]


@per_thread_cache(2)
def _cursor(file: File, names: tuple[str, ...]) -> BatchCursor:
    return BatchCursor(open_parquet(file), names, _ROWS_AT_ONCE)


class ParquetTable(Table):
    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        self._file = recording.file
        parquet = open_parquet(recording.file)
        self._schema = parquet.schema_arrow
        self.columns = tuple(Column(field.name, getattr(field.type, "unit", "")) for field in self._schema)
        self.row_count = parquet.metadata.num_rows
        metadata = (self._schema.metadata or {}).items()
        self.sample_rate = rate_among({name.decode(errors="replace"): value for name, value in metadata})

    def select(self, selection: Selection) -> None:
        super().select(selection)
        kind = None if selection.time is None else self._schema.types[selection.time]
        if kind is not None and pa.types.is_timestamp(kind) and kind.tz is None and self.row_count:
            self.start_time = np.datetime64(int(self.read_times(0, 1)[0]), kind.unit).astype("M8[us]").item()
            self.has_wall_clock = True

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        cursor = _cursor(self._file, tuple(self._schema.names[column] for column in columns))
        parts = []
        while start < min(stop, self.row_count):
            first_row, batch = cursor.batch_with(start)
            part = batch.slice(start - first_row, stop - start)
            parts.append([to_numpy(column) for column in part.columns])
            start += len(part)
        return [np.concatenate(column) for column in zip(*parts, strict=True)] or [np.empty(0)] * len(columns)
