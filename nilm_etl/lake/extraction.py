"""An ingest task, as a worker runs it: recordings in, parts written, a small receipt back."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import pyarrow as pa

from nilm_etl.batch.blocks import Block, Failure, Share, analyse_share
from nilm_etl.batch.identity import recording_key
from nilm_etl.batch.polarity import Polarity
from nilm_etl.core.storage import Storage
from nilm_etl.lake.columns import FLAG_COLUMNS, SCHEMA
from nilm_etl.lake.parts import MOST_ROWS, Part, PartWriter
from nilm_etl.signal.columns import FEATURE_NAMES
from nilm_etl.signal.cycles import CycleCount
from nilm_etl.sources import Recording

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_OPEN_PARTS = 3


@dataclass
class Outcome:
    """What became of a recording, or of a share of one."""

    rows: Counter[str] = field(default_factory=Counter)  # by part
    checksum: int = 0  # a sum, so that it does not depend on how the recording was divided
    start_time: datetime | None = None
    failure: Failure | None = None

    def include(self, other: "Outcome") -> None:
        self.rows.update(other.rows)
        self.checksum += other.checksum
        self.start_time = self.start_time or other.start_time
        self.failure = self.failure or other.failure


def extract(
    storage: Storage, source: str, cycles: CycleCount, task: tuple[str, list[Share]]
) -> tuple[list[Part], list[Outcome]]:
    """Write the shares' cycles to parts named after the task. Returns those, and each share's outcome."""
    name, shares = task
    sink = _Sink(storage, source, name)
    outcomes = [_extract_share(share, cycles, sink) for share in shares]
    return sink.close(), outcomes


def crashed(task: tuple[str, list[Share]]) -> tuple[list[Part], list[Outcome]]:
    """The receipt of a task that killed its workers, as a decoder can on a damaged file."""
    failure = Failure("reading it crashed the worker, or exhausted its memory", lasting=False)
    return [], [Outcome(failure=failure) for _ in task[1]]


def _extract_share(share: Share, cycles: CycleCount, sink: "_Sink") -> Outcome:
    outcome = Outcome()
    for block in analyse_share(share, cycles, Polarity()):
        if isinstance(block, Failure):
            outcome.failure = block
        elif isinstance(block, Block):
            outcome.rows[sink.add(share.recording, block)] += len(block.cycles)
            outcome.checksum += int(block.cycles.features.view(np.uint32).sum(dtype=np.uint64))
            outcome.start_time = block.start_time
    return outcome


class _Sink:
    """Sends each block to the open part of its folder."""

    def __init__(self, storage: Storage, source: str, name: str) -> None:
        self._storage, self._source = storage, source
        self._names = (f"{name}-{number:03d}" for number in count())
        self._open: dict[str, tuple[PartWriter, _Rows]] = {}
        self._closed: list[Part] = []

    def add(self, recording: Recording, block: Block) -> str:
        """Returns the name of the part that takes the block."""
        month = "undated" if block.start_time is None else f"{block.start_time:%Y-%m}"
        writer, rows = self._part_for(f"{recording.kind}/month={month}", len(block.cycles))
        writer.add(block.cycles.waves)
        rows.add(recording, block)
        return writer.name

    def close(self) -> list[Part]:
        for folder in list(self._open):
            self._close(folder)
        return self._closed

    def _part_for(self, folder: str, row_count: int) -> tuple[PartWriter, "_Rows"]:
        if folder in self._open and self._open[folder][0].rows + row_count > MOST_ROWS:
            self._close(folder)
        if folder not in self._open:
            if len(self._open) == _MOST_OPEN_PARTS:
                self._close(next(iter(self._open)))
            self._open[folder] = PartWriter(self._storage, next(self._names), folder), _Rows(self._source)
        return self._open[folder]

    def _close(self, folder: str) -> None:
        writer, rows = self._open.pop(folder)
        self._closed.append(writer.close(rows.table()))


class _Rows:
    """The feature rows of one part. Arrow sees them once, as a table for each block would cost more."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._constants: list[tuple[str | int | None, ...]] = []
        self._arrays: list[tuple[np.ndarray, ...]] = []

    def add(self, recording: Recording, block: Block) -> None:
        found = block.cycles
        start = None if block.start_time is None else (block.start_time - _EPOCH) // timedelta(microseconds=1)
        texts = (recording.id, block.channel, recording.label, recording.site, recording.kind)
        self._constants.append((*texts, self._source, recording_key(recording), start))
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
