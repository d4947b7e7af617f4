"""Recordings into rounds, and rounds into tasks. A round's tasks do not depend on the number of workers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil
from typing import TypeVar

from nilm_etl.batch.blocks import Share
from nilm_etl.sources import Recording

Item = TypeVar("Item")

# Work is counted in samples, of which a core gets through some 80 million a second.
_MILLION = 10**6
_OPENING = 50_000  # what it costs to open and survey a recording
_BRIEF = 100 * _MILLION
_FIRST_ROUND = _ROUND_PER_WORKER = 5000 * _MILLION  # about a minute of one core
_MOST_IN_ROUND = 15_000  # recordings
_SMALLEST_TASK, _LARGEST_TASK = _MILLION, 128 * _MILLION
_SMALLEST_SHARE = 16 * _MILLION
_MOST_SHARES = 64
_TAPER = 5  # a task takes this part of what remains
_FINEST_SPLIT = 40  # of a round: still smaller tasks would cost more in files than they save in waiting
_BYTES_PER_SAMPLE = {".flac": 1, ".csv": 12, ".tsv": 12, ".txt": 12}


def cost(recording: Recording) -> int:
    """A guess from the file's size, since listing opens nothing."""
    return recording.size_bytes // _BYTES_PER_SAMPLE.get(recording.file.suffix, 4) + _OPENING


def is_brief(recordings: Sequence[Recording]) -> bool:
    """As `Session.map` means it."""
    return len(recordings) * _OPENING < _BRIEF and sum(map(cost, recordings)) < _BRIEF


def is_small(recordings: Sequence[Recording]) -> bool:
    """As `Session.map` means it: they leave room in a first round, which is then the whole job."""
    return len(recordings) < _MOST_IN_ROUND and sum(map(cost, recordings)) < _FIRST_ROUND


def rounds(
    recordings: Iterable[Recording], slots: Callable[[], int]
) -> Iterator[tuple[list[Recording], bool]]:
    """Each round's recordings, and whether it is the last.

    Rounds bound the client's memory and the work that a kill can lose. They start small, then double.
    """
    batch, filled, limit = list[Recording](), 0, _FIRST_ROUND
    for recording in recordings:
        if filled >= limit or len(batch) == _MOST_IN_ROUND:
            yield batch, False
            batch, filled, limit = [], 0, min(2 * limit, slots() * _ROUND_PER_WORKER)
        batch.append(recording)
        filled += cost(recording)
    if batch:
        yield batch, True


def one_ahead(started: Iterable[Item]) -> Iterator[Item]:
    """Yield each round only once the next has started, so that workers never wait between rounds."""
    waiting: deque[Item] = deque()
    for item in started:
        waiting.append(item)
        if len(waiting) > 1:
            yield waiting.popleft()
    yield from waiting


def tasks(
    recordings: Sequence[Recording], most_shares: int = _MOST_SHARES, *, taper: bool = True
) -> list[list[Share]]:
    """Large tasks make large files. With `taper` the last ones shrink, so that workers finish together."""
    costs = list(map(cost, recordings))
    remaining = sum(costs)
    smallest = (
        min(max(remaining / _FINEST_SPLIT, _SMALLEST_TASK), _SMALLEST_SHARE) if taper else _LARGEST_TASK
    )
    planned: list[list[Share]] = []
    room = 0.0
    for recording, work in zip(recordings, costs, strict=True):
        size = min(max(remaining / _TAPER, smallest), _LARGEST_TASK)
        count = min(ceil(work / max(size, _SMALLEST_SHARE)), most_shares)
        for index in range(count):
            if room < work / count / 2 or index > 0:
                planned.append([])
                room = size
            planned[-1].append(Share(recording, index, count))
            room -= work / count
        remaining -= work
    return planned
