"""Where an ingest task's rows go: into one open part for each folder of the lake."""

from datetime import datetime, timedelta
from itertools import count

import numpy as np
import pyarrow as pa

from nilm_etl.batch.blocks import Block, Changed
from nilm_etl.core.storage import Storage
from nilm_etl.lake import steps
from nilm_etl.lake.columns import FLAG_COLUMNS, SCHEMA
from nilm_etl.lake.store import parts
from nilm_etl.lake.store.parts import FEATURES, MEASUREMENTS, STEPS, FeatureWriter, Part, folder_for
from nilm_etl.parsing.dates import EPOCH
from nilm_etl.signal.columns import FEATURE_NAMES
from nilm_etl.sources import Recording

_MOST_OPEN_PARTS = 3  # each holds a chunk of waves in memory


class PartSink:
    """Writes parts that are named after the task. Each `add` returns the name of the part that it used."""

    def __init__(self, storage: Storage, source: str, name: str) -> None:
        self._storage, self._source = storage, source
        self._names = (f"{name}-{number:03d}" for number in count())
        self._cycles: dict[str, tuple[FeatureWriter, _FeatureRows]] = {}
        self._tables: dict[str, tuple[str, list[pa.Table]]] = {}  # of measurements and of steps
        self._table_bytes = 0
        self._closed: list[Part] = []

    def add_cycles(self, recording: Recording, key: str, block: Block) -> str:
        folder = folder_for(FEATURES, recording.kind, block.start_time)
        if folder in self._cycles and self._cycles[folder][0].rows + len(block.cycles) > parts.MOST_ROWS:
            self._close_cycles(folder)
        if folder not in self._cycles:
            if len(self._cycles) == _MOST_OPEN_PARTS:
                self._close_cycles(next(iter(self._cycles)))
            writer = FeatureWriter(self._storage, next(self._names), folder)
            self._cycles[folder] = writer, _FeatureRows(self._source)
        writer, rows = self._cycles[folder]
        writer.add(block.cycles.waves)
        rows.add(recording, key, block)
        return writer.name

    def add_measured(
        self, recording: Recording, key: str, start_time: datetime | None, rows: pa.Table
    ) -> str:
        texts = {
            "site": recording.site,
            "recording": recording.id,
            "source": self._source,
            "recording_key": key,
        }
        for column, text in texts.items():
            rows = rows.append_column(column, pa.array([text] * len(rows), pa.string()))
        return self._add_table(folder_for(MEASUREMENTS, recording.kind, start_time), rows)

    def add_steps(self, recording: Recording, key: str, found: Changed) -> str:
        rows = pa.Table.from_pylist([steps.step_row(recording, self._source, key, found)], steps.SCHEMA)
        return self._add_table(folder_for(STEPS, recording.kind, found.start_time), rows)

    def close(self) -> list[Part]:
        for folder in list(self._cycles):
            self._close_cycles(folder)
        self._close_tables()
        return self._closed

    def _add_table(self, folder: str, rows: pa.Table) -> str:
        if self._table_bytes > parts.MOST_MEASURED_BYTES:
            self._close_tables()
        if folder not in self._tables:
            self._tables[folder] = parts.unique_name(next(self._names)), []
        name, tables = self._tables[folder]
        tables.append(rows)
        self._table_bytes += rows.get_total_buffer_size()
        return name

    def _close_cycles(self, folder: str) -> None:
        writer, rows = self._cycles.pop(folder)
        self._closed.append(writer.close(rows.table()))

    def _close_tables(self) -> None:
        for folder, (name, tables) in self._tables.items():
            self._closed.append(parts.stage(self._storage, name, folder, pa.concat_tables(tables)))
        self._tables, self._table_bytes = {}, 0


class _FeatureRows:
    """The feature rows of one part. Arrow sees them once, as a table for each block would cost more."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._constants: list[tuple[str | int | None, ...]] = []
        self._arrays: list[tuple[np.ndarray, ...]] = []

    def add(self, recording: Recording, key: str, block: Block) -> None:
        found = block.cycles
        start = None if block.start_time is None else (block.start_time - EPOCH) // timedelta(microseconds=1)
        texts = (recording.id, block.channel, recording.label, recording.site, recording.kind)
        self._constants.append((*texts, self._source, key, start))
        by_column = np.ascontiguousarray(found.features.T)  # now, while they are in the processor's cache
        self._arrays.append((found.offset_s, by_column, found.flags, found.steady, found.stretch_start_s))

    def table(self) -> pa.Table:
        *texts, starts = zip(*self._constants, strict=True)
        offset_s, features, flags, steady, stretch_start_s = (
            np.concatenate(arrays, axis=-1) for arrays in zip(*self._arrays, strict=True)
        )
        blocks = np.repeat(np.arange(len(starts)), [len(arrays[0]) for arrays in self._arrays])
        names = ("recording", "channel", "label", "site", "kind", "source", "recording_key")
        columns = {
            **{name: _repeated(values, blocks) for name, values in zip(names, texts, strict=True)},
            **{name: _nullable(values) for name, values in zip(FEATURE_NAMES, features, strict=True)},
            **{name: flags & int(flag) != 0 for name, flag in FLAG_COLUMNS.items()},
            "offset_s": offset_s,
            "time": _times(starts, blocks, offset_s),
            "steady": steady,
            "stretch_start_s": _nullable(stretch_start_s),
        }
        return pa.table({name: columns[name] for name in SCHEMA.names})


def _repeated(values: tuple[str | None, ...], blocks: np.ndarray) -> pa.Array:
    return pa.array(values, pa.string()).dictionary_encode().take(blocks)


def _nullable(values: np.ndarray) -> pa.Array:
    """SQL leaves nulls out of an average, where one NaN would spoil it."""
    return pa.array(values, from_pandas=bool(np.isnan(values).any()))


def _times(starts: tuple[int | None, ...], blocks: np.ndarray, offset_s: np.ndarray) -> pa.Array:
    starts_us = np.array([start or 0 for start in starts])[blocks]
    undated = np.array([start is None for start in starts])[blocks]
    offsets_us = np.rint(offset_s * 1e6).astype(np.int64)
    return pa.array(starts_us + offsets_us, SCHEMA.field("time").type, mask=undated)
