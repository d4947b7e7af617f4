"""An ingest task, as a worker runs it: recordings in, parts written, a small receipt back."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np

from nilm_etl.batch.blocks import Block, Changed, Failure, Measured, Opened, Share, analyse_share
from nilm_etl.batch.identity import digest, recording_key
from nilm_etl.batch.polarity import Polarity
from nilm_etl.core.storage import Storage
from nilm_etl.lake.ingestion.sink import PartSink
from nilm_etl.lake.store.entries import OPENING_COLUMNS, opening_of
from nilm_etl.lake.store.parts import Part
from nilm_etl.signal.columns import CycleCount
from nilm_etl.sources import Recording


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
    sink = PartSink(storage, source, task.name)
    outcomes = [
        _extract_share(it, task.hints.get(it.recording.id, Hints()), cycles, sink) for it in task.shares
    ]
    return sink.close(), outcomes


def crashed(task: Task) -> tuple[list[Part], list[Outcome]]:
    """The receipt of a task that killed its workers, as a decoder can on a damaged file."""
    failure = Failure(
        "reading it crashed the worker, or exhausted its memory: check that the file is whole", lasting=False
    )
    return [], [Outcome(failure=failure) for _ in task.shares]


def _extract_share(share: Share, hints: Hints, cycles: CycleCount, sink: PartSink) -> Outcome:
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
