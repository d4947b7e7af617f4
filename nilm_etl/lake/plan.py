"""Recordings into rounds, and rounds into tasks. A round's tasks do not depend on the number of workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil

from nilm_etl.lake.blocks import Share
from nilm_etl.sources import Recording

_MB = 2**20
# Work is counted in bytes of source. Opening and surveying a recording costs about as much as decoding this.
_OPENING = 64 * 2**10
_BRIEF = 64 * _MB
_FIRST_ROUND = 512 * _MB
_ROUND_PER_WORKER = 1024 * _MB
_SMALLEST_TASK, _LARGEST_TASK = 4 * _MB, 128 * _MB
_SMALLEST_SHARE = 16 * _MB
_MOST_SHARES = 64
_TAPER = 8


def cost(recording: Recording) -> int:
    return recording.size_bytes + _OPENING


def is_brief(recordings: Sequence[Recording]) -> bool:
    return sum(map(cost, recordings)) < _BRIEF


def rounds(recordings: Iterable[Recording], slots: Callable[[], int]) -> Iterator[list[Recording]]:
    """Rounds bound the client's memory and the work that a kill can lose. They start small, then double."""
    batch, filled, limit = [], 0, _FIRST_ROUND
    for recording in recordings:
        batch.append(recording)
        filled += cost(recording)
        if filled >= limit:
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
