"""The rows of many meters as piles of whole meters, each of which fits in memory."""

import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.spill import Spill
from nilm_etl.meters.tables.series import label_text

PILE_CELLS = 2**20  # enough to spread the cost of telling the layout, which each pile pays
_HANDS = 64  # in one deal. With more, a file in order of time would be cut into very many small pieces


def count_if_sorted(batches: Iterable[pa.Table], column: str) -> int | None:
    """The number of meters, if each one's rows stand together."""
    seen, last = set[str](), None
    for batch in batches:
        for name in (label_text(it.as_py()) for it in _runs(batch, column).values):
            if name != last and name in seen:
                return None
            seen.add(last := name)
    return len(seen)


def cut_sorted(batches: Iterable[pa.Table], column: str) -> Iterator[pa.Table]:
    """The piles of such rows, which need no disk."""

    def whole_meters() -> Iterator[pa.Table]:
        held, last = list[pa.Table](), None
        for batch in batches:
            runs = _runs(batch, column)
            names = list(map(label_text, runs.values.to_pylist()))
            if names[-1] != last:
                start = [0, *runs.run_ends.to_pylist()][names.index(last := names[-1])]
                yield pa.concat_tables([*held, batch[:start]])
                held, batch = [], batch[start:]
            held.append(batch)
        yield pa.concat_tables(held)

    return _joined(whole_meters())


def _runs(batch: pa.Table, column: str) -> pa.RunEndEncodedArray:
    return pc.run_end_encode(_names(batch[column]))


def _names(meters: pa.ChunkedArray) -> pa.Array:
    return meters.cast(pa.large_string()).fill_null("").combine_chunks()


class Deal:
    """Rows in any order, dealt on disk. Each meter's go to one hand, and a large hand is dealt again."""

    def __init__(self, batches: Iterable[pa.Table], column: str, depth: int = 0) -> None:
        self._column, self._depth = column, depth
        self._pieces = Spill[tuple[int, int], pa.Table]()
        self._batches: dict[int, list[int]] = {}  # those that each hand has a piece of
        self.meters = set[str]()
        self._cells = np.zeros(_HANDS, np.int64)
        for number, batch in enumerate(batches):
            hands = self._hands(batch[column])
            order = hands.argsort(kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(hands[order])) + 1) if len(order) else ():
                hand = int(hands[rows[0]])
                self._pieces[hand, number] = batch.take(rows)
                self._batches.setdefault(hand, []).append(number)
                self._cells[hand] += len(rows) * batch.num_columns

    def piles(self) -> Iterator[pa.Table]:
        return _joined(self._pieces_by_meter())

    def _hands(self, meters: pa.ChunkedArray) -> np.ndarray:
        coded = pc.dictionary_encode(_names(meters))
        names = list(map(label_text, coded.dictionary.to_pylist()))
        self.meters.update(names)
        hashes = np.array([zlib.crc32(name.encode()) for name in names], np.int64)
        return (hashes // _HANDS**self._depth % _HANDS).astype(np.uint8)[coded.indices.to_numpy()]

    def _pieces_by_meter(self) -> Iterator[pa.Table]:
        for hand, numbers in sorted(self._batches.items()):
            pieces = (self._pieces[hand, number] for number in numbers)
            if self._cells[hand] > 2 * PILE_CELLS and len(self._batches) > 1:
                yield from Deal(_joined(pieces), self._column, self._depth + 1)._pieces_by_meter()
            else:
                yield pa.concat_tables(pieces)


def _joined(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Tables of about a pile's size. None is small, as a few rows may not show their date order."""
    full: list[pa.Table] = []
    rest: list[pa.Table] = []
    for table in tables:
        rest.append(table)
        if 2 * sum(map(len, rest)) * table.num_columns >= PILE_CELLS:
            yield from [pa.concat_tables(full)] if full else ()
            full, rest = rest, []
    yield pa.concat_tables(full + rest)
