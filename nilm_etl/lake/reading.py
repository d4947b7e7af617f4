"""`open_lake`: the lake as it was when opened, whatever a run does to it meanwhile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake import ledger
from nilm_etl.lake.columns import SCHEMA
from nilm_etl.lake.parts import Part, read_array, read_features
from nilm_etl.lake.stretches import Bundle, Stretches, bundles, read_bundles
from nilm_etl.signal.columns import FEATURE_VERSION, POINTS

if TYPE_CHECKING:
    import pandas as pd

_ARRAY_BLOCK_ROWS = 2**15


class Lake:
    """`features`, `images` and `cycles` have the same rows in the same order."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.settings = ledger.read_settings(storage)
        self.version, self.parts, self._entries = ledger.read_latest(storage)

    def __len__(self) -> int:
        return sum(part.rows for part in self.parts)

    def __repr__(self) -> str:
        return f"<Lake at {self.storage}: {len(self):,} cycles in {len(self.parts):,} files>"

    def features(self) -> Any:
        """A Dask frame, a row a cycle. Its index is the row's number in `images` and `cycles`."""
        import dask.dataframe as dd

        empty = SCHEMA.empty_table().to_pandas()
        if not self.parts:
            return dd.from_pandas(empty)
        firsts = np.cumsum([0, *(part.rows for part in self.parts)]).tolist()
        return dd.from_map(
            _read_frame,
            [_Slot(self.storage, part, first) for part, first in zip(self.parts, firsts, strict=False)],
            meta=empty,
            divisions=(*firsts[:-1], firsts[-1] - 1),
        )

    def images(self) -> Any:
        """A Dask array of binary V-I images, of shape (rows, 32, 32)."""
        from nilm_etl.signal.images import IMAGE_SIZE

        return self._array("images", (IMAGE_SIZE, IMAGE_SIZE), np.uint8)

    def cycles(self) -> Any:
        """A Dask array of aligned waves in volts and amps, of shape (rows, 2, 128)."""
        return self._array("cycles", (2, POINTS), np.float32)

    def recordings(self) -> "pd.DataFrame":
        """A row for each recording seen: where it came from, when, and with what options."""
        return self._entries.to_pandas()

    def rejected(self) -> "pd.DataFrame":
        """The recordings that were set aside, with their reasons."""
        return ledger.rejected(self._entries).to_pandas()

    def stretches(self) -> Iterator[Stretches]:
        """Batches of one averaged wave for each steady stretch. No recording is split between batches."""
        return read_bundles(self.storage, self.bundles())

    def bundles(self) -> list[Bundle]:
        """The batches of `stretches`, unread, for workers to read."""
        if self.settings.feature_version != FEATURE_VERSION:
            raise InputError(
                f"{self.storage} holds features of version {self.settings.feature_version}, and this "
                f"release's models need version {FEATURE_VERSION}: ingest into a new lake"
            )
        return bundles(self.parts, self._entries)

    def _array(self, name: str, shape: tuple[int, int], dtype: type) -> Any:
        import dask.array as da
        from dask.base import tokenize

        blocks = [
            (part, slice(first, min(first + _ARRAY_BLOCK_ROWS, part.rows)))
            for part in self.parts
            for first in range(0, part.rows, _ARRAY_BLOCK_ROWS)
        ]
        if not blocks:
            return da.zeros((0, *shape), dtype=dtype)
        key = f"{name}-{tokenize(self.storage.url, self.parts)}"
        graph = {
            (key, index, 0, 0): (partial(read_array, self.storage, part, name, rows),)
            for index, (part, rows) in enumerate(blocks)
        }
        lengths = tuple(rows.stop - rows.start for _, rows in blocks)
        return da.Array(graph, key, chunks=(lengths, *((size,) for size in shape)), dtype=dtype)


def open_lake(lake: Location) -> Lake:
    """Open the lake in a folder or at an fsspec URL. It stays readable through the next ingest."""
    return Lake(Storage.at(lake))


@dataclass(frozen=True)
class _Slot:
    storage: Storage
    part: Part
    first_row: int


def _read_frame(slot: _Slot, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """Dask passes the columns that a query needs."""
    frame = read_features(slot.storage, slot.part, columns).to_pandas()
    return frame.set_axis(range(slot.first_row, slot.first_row + slot.part.rows))
