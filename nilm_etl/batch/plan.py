"""Recordings into rounds, and rounds into tasks. A round's tasks do not depend on the number of workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil

from nilm_etl.batch.blocks import Share
from nilm_etl.sources import Recording

# Work is counted in samples, of which a core gets through some 50 million a second.
_MILLION = 10**6
_OPENING = 50_000  # what it costs to open and survey a recording
_BRIEF = 100 * _MILLION
_FIRST_ROUND = _ROUND_PER_WORKER = 2000 * _MILLION
_MOST_IN_ROUND = 15_000  # recordings
_SMALLEST_TASK, _LARGEST_TASK = _MILLION, 128 * _MILLION
_SMALLEST_SHARE = 16 * _MILLION
_MOST_SHARES = 64
_TAPER = 5
_BYTES_PER_SAMPLE = {".flac": 1, ".csv": 12, ".tsv": 12, ".txt": 12}


def cost(recording: Recording) -> int:
    """A guess from the file's size, since listing opens nothing."""
    return recording.size_bytes // _BYTES_PER_SAMPLE.get(recording.file.suffix, 4) + _OPENING


def is_brief(recordings: Sequence[Recording]) -> bool:
    return sum(map(cost, recordings)) < _BRIEF


def is_small(recordings: Sequence[Recording]) -> bool:
    """Whether they leave room in a first round, which is then the whole job."""
    return len(recordings) < _MOST_IN_ROUND and sum(map(cost, recordings)) < _FIRST_ROUND


def rounds(recordings: Iterable[Recording], slots: Callable[[], int]) -> Iterator[list[Recording]]:
    """Rounds bound the client's memory and the work that a kill can lose. They start small, then double."""
    batch, filled, limit = [], 0, _FIRST_ROUND
    for recording in recordings:
        batch.append(recording)
        filled += cost(recording)
        if filled >= limit or len(batch) == _MOST_IN_ROUND:
            yield batch
            batch, filled, limit = [], 0, min(2 * limit, slots() * _ROUND_PER_WORKER)
    if batch:
        yield batch


def tasks(recordings: Sequence[Recording], most_shares: int = _MOST_SHARES) -> list[list[Share]]:
    """Large tasks come first, for large files; small ones last, so that workers finish together."""
    remaining = sum(map(cost, recordings))
    planned: list[list[Share]] = []
    room = 0.0
    for recording in recordings:
        size = min(max(remaining / _TAPER, _SMALLEST_TASK), _LARGEST_TASK)
        count = min(ceil(cost(recording) / max(size, _SMALLEST_SHARE)), most_shares)
        for index in range(count):
            if room < cost(recording) / count / 2 or index > 0:
                planned.append([])
                room = size
            planned[-1].append(Share(recording, index, count))
            room -= cost(recording) / count
        remaining -= cost(recording)
    return planned
