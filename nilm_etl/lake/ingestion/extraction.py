"""An ingest task, as a worker runs it: recordings in, parts written, a small receipt back."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nilm_etl.batch.blocks import Block, Changed, Failure, Measured, Opened, Share, analyse_share
from nilm_etl.batch.identity import digest, recording_key
from nilm_etl.batch.polarity import Polarity
from nilm_etl.core.storage import Storage
from nilm_etl.lake import steps
from nilm_etl.lake.columns import FLAG_COLUMNS, SCHEMA
from nilm_etl.lake.store import parts
from nilm_etl.lake.store.entries import OPENING_COLUMNS, opening_of
from nilm_etl.lake.store.parts import FEATURES, MEASUREMENTS, STEPS, FeatureWriter, Part, folder_for
from nilm_etl.parsing.dates import EPOCH
from nilm_etl.signal.columns import FEATURE_NAMES, CycleCount
from nilm_etl.sources import Recording

_MOST_OPEN_PARTS = 3  # each holds a chunk of waves in memory


class Hints(NamedTuple):
    """What the lake knows of a recording's path. Which recording a file holds shows only once it is open."""

    path_is_taken: bool = False
    key: str | None = None  # of this very file, read before with other options
    head: str | None = None  # what that file began with, where the new options would not change it
    keys_by_start: Mapping[datetime | None, str] = {}  # of the site's recordings at this path
    reversed_channels: frozenset[str] | None = None

    def key_for(self, recording: Recording, opened: Opened) -> str:
        # A logger with no clock can write another recording of the same name, size and date.
        edited = self.key if self.head in (None, opened.head) else None
        if known := edited or self.keys_by_start.get(opened.start_time):
            return known
        if self.path_is_taken:
            return digest(repr((recording.origin, recording.site, str(opened.start_time), opened.channels)))
        return recording_key(recording)


class Task(NamedTuple):
    name: str
    shares: list[Share]
    hints: dict[str, Hints]  # by recording id, for those that have any


@dataclass
class Outcome:
    """What became of a recording, or of a share of one."""

    key: str = ""
    opened: Opened | None = None
    rows: Counter[str] = field(default_factory=Counter)  # by part
    cycles: int = 0
    channels: set[str] = field(default_factory=set)  # that gave rows
    checksum: int = 0  # a sum, so that it does not depend on how the recording was divided
    opening: list[float] = field(default_factory=list)
    polarity: Polarity = field(default_factory=Polarity)
    failure: Failure | None = None

    def include(self, later: "Outcome") -> None:
        self.rows.update(later.rows)
        self.cycles += later.cycles
        self.channels |= later.channels
        self.checksum += later.checksum
        self.opening = self.opening or later.opening
        self.polarity.include(later.polarity)
        self.failure = self.failure or later.failure


def extract(
    storage: Storage, source: str, cycles: CycleCount, task: Task
) -> tuple[list[Part], list[Outcome]]:
    """Write the shares' rows to parts named after the task. Returns those, and each share's outcome."""
    sink = _Sink(storage, source, task.name)
    outcomes = [
        _extract_share(it, task.hints.get(it.recording.id, Hints()), cycles, sink) for it in task.shares
    ]
    return sink.close(), outcomes


def crashed(task: Task) -> tuple[list[Part], list[Outcome]]:
    """The receipt of a task that killed its workers, as a decoder can on a damaged file."""
    failure = Failure("reading it crashed the worker, or exhausted its memory", lasting=False)
    return [], [Outcome(failure=failure) for _ in task.shares]


def _extract_share(share: Share, hints: Hints, cycles: CycleCount, sink: "_Sink") -> Outcome:
    recording, outcome = share.recording, Outcome(polarity=Polarity(hints.reversed_channels))
    start_time = None
    for found in analyse_share(share, cycles, outcome.polarity, measure=True):
        if isinstance(found, Block):
            outcome.rows[sink.add_cycles(recording, outcome.key, found)] += len(found.cycles)
            outcome.cycles += len(found.cycles)
            outcome.channels.add(found.channel)
            outcome.checksum += int(found.cycles.features.view(np.uint32).sum(dtype=np.uint64))
            if not outcome.opening or found.cycles.offset_s[0] < outcome.opening[0]:
                first = {name: float(found.cycles[name][0]) for name in OPENING_COLUMNS[1:]}
                outcome.opening = opening_of({"offset_s": float(found.cycles.offset_s[0]), **first})
        elif isinstance(found, Changed):
            outcome.rows[sink.add_steps(recording, outcome.key, found)] += 1
        elif isinstance(found, Measured):
            outcome.rows[sink.add_measured(recording, outcome.key, start_time, found.rows)] += len(found.rows)
        elif isinstance(found, Opened):
            start_time = found.start_time
            outcome.opened, outcome.key = found, hints.key_for(recording, found)
        else:
            outcome.failure = found
    return outcome


class _Sink:
    """Sends rows to the open part of their folder. Each `add` returns the name of that part."""

    def __init__(self, storage: Storage, source: str, name: str) -> None:
        self._storage, self._source = storage, source
        self._names = (f"{name}-{number:03d}" for number in count())
        self._cycles: dict[str, tuple[FeatureWriter, _FeatureRows]] = {}
        self._measured: dict[str, tuple[str, list[pa.Table]]] = {}
        self._steps: dict[str, tuple[str, list[dict[str, Any]]]] = {}
        self._measured_bytes = 0
        self._closed: list[Part] = []

    def add_cycles(self, recording: Recording, key: str, block: Block) -> str:
        folder = folder_for(FEATURES, recording.kind, block.start_time)
        if folder in self._cycles and self._cycles[folder][0].rows + len(block.cycles) > parts.MOST_ROWS:
            self._close_cycles(folder)
        if folder not in self._cycles:
            if len(self._cycles) == _MOST_OPEN_PARTS:
                self._close_cycles(next(iter(self._cycles)))
            self._cycles[folder] = (
                FeatureWriter(self._storage, next(self._names), folder),
                _FeatureRows(self._source),
            )
        writer, rows = self._cycles[folder]
        writer.add(block.cycles.waves)
        rows.add(recording, key, block)
        return writer.name

    def add_measured(
        self, recording: Recording, key: str, start_time: datetime | None, rows: pa.Table
    ) -> str:
        if self._measured_bytes > parts.MOST_MEASURED_BYTES:
            self._close_measured()
        folder = folder_for(MEASUREMENTS, recording.kind, start_time)
        if folder not in self._measured:
            self._measured[folder] = parts.unique_name(next(self._names)), []
        texts = {
            "site": recording.site,
            "recording": recording.id,
            "source": self._source,
            "recording_key": key,
        }
        for column, text in texts.items():
            rows = rows.append_column(column, pa.array([text] * len(rows), pa.string()))
        name, tables = self._measured[folder]
        tables.append(rows)
        self._measured_bytes += rows.nbytes
        return name

    def add_steps(self, recording: Recording, key: str, found: Changed) -> str:
        if self._measured_bytes > parts.MOST_MEASURED_BYTES:
            self._close_measured()
        folder = folder_for(STEPS, recording.kind, found.start_time)
        if folder not in self._steps:
            self._steps[folder] = parts.unique_name(next(self._names)), []
        name, rows = self._steps[folder]
        rows.append(steps.step_row(recording, self._source, key, found))
        self._measured_bytes += sum(records.nbytes for records in found.changes)
        return name

    def close(self) -> list[Part]:
        for folder in list(self._cycles):
            self._close_cycles(folder)
        self._close_measured()
        return self._closed

    def _close_cycles(self, folder: str) -> None:
        writer, rows = self._cycles.pop(folder)
        self._closed.append(writer.close(rows.table()))

    def _close_measured(self) -> None:
        for folder, (name, tables) in self._measured.items():
            self._closed.append(parts.stage(self._storage, name, folder, pa.concat_tables(tables)))
        for folder, (name, rows) in self._steps.items():
            self._closed.append(
                parts.stage(self._storage, name, folder, pa.Table.from_pylist(rows, steps.SCHEMA))
            )
        self._measured, self._steps, self._measured_bytes = {}, {}, 0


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
        self._arrays.append(
            (found.offset_s, found.features, found.flags, found.steady, found.stretch_start_s)
        )

    def table(self) -> pa.Table:
        *texts, starts = zip(*self._constants, strict=True)
        offset_s, features, flags, steady, stretch_start_s = map(
            np.concatenate, zip(*self._arrays, strict=True)
        )
        blocks = np.repeat(np.arange(len(starts)), [len(arrays[0]) for arrays in self._arrays])
        names = ("recording", "channel", "label", "site", "kind", "source", "recording_key")
        columns = {
            **{name: _repeated(values, blocks) for name, values in zip(names, texts, strict=True)},
            **{name: _nullable(features[:, index]) for index, name in enumerate(FEATURE_NAMES)},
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
    return pa.array(np.ascontiguousarray(values), from_pandas=True)


def _times(starts: tuple[int | None, ...], blocks: np.ndarray, offset_s: np.ndarray) -> pa.Array:
    microseconds = np.array([start or 0 for start in starts])[blocks] + np.rint(offset_s * 1e6).astype(
        np.int64
    )
    undated = np.array([start is None for start in starts])[blocks]
    return pa.array(microseconds, SCHEMA.field("time").type, mask=undated)
