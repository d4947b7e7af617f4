"""`open_lake`: the lake as it was when opened, whatever a run does to it meanwhile."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake import meter_readings, rejections
from nilm_etl.lake.columns import SCHEMA
from nilm_etl.lake.measurements import read_measurements, spans_by_site
from nilm_etl.lake.store import entries, ledger, migration
from nilm_etl.lake.store.arrays import LAYOUTS
from nilm_etl.lake.store.parts import FEATURES, MEASUREMENTS, RECORDINGS, STEPS, Part, read_array, read_rows
from nilm_etl.lake.stretches import BUNDLE_COLUMNS, Bundle, Stretches, bundles, read_bundles

if TYPE_CHECKING:
    import pandas as pd

    from nilm_etl.mains.appliances import Changes

_ARRAY_BLOCK_ROWS = 2**15  # 32 MB of waves, a size that suits a Dask task


class Lake:
    """A lake as it was when opened. `features`, `images` and `cycles` have the same rows, in one order.

    Parameters
    ----------
    storage : Storage
        Its folder. `open_lake` takes a path or URL.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.settings = ledger.read_settings(storage)
        self._ledger = ledger.read_ledger(storage)
        self.version, self.parts = self._ledger.version, self._ledger.of(FEATURES)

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
        return self._array("images")

    def cycles(self) -> Any:
        """A Dask array of aligned waves in volts and amps, of shape (rows, 2, 128)."""
        return self._array("cycles")

    def recordings(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """A row for each recording: where it came from, when, and with what options. Default: all columns."""
        return self._entries(columns).to_pandas()

    def rejected(self) -> "pd.DataFrame":
        """The recordings that were set aside, with their reasons."""
        return rejections.as_table(rejections.read(self.storage).values()).to_pandas()

    def sources(self) -> set[str]:
        """The files, folders and URLs that the lake's recordings came from."""
        return set(self._entries(["source"])[0].unique().to_pylist())

    def stretches(self, kind: str | None = None) -> Iterator[Stretches]:
        """Batches of one averaged wave for each steady stretch. No recording is split between batches.

        Parameters
        ----------
        kind : {"appliance", "mains"}, optional
            Only recordings of this kind.
        """
        return read_bundles(self.storage, self.bundles(kind))

    def bundles(self, kind: str | None = None) -> list[Bundle]:
        """The batches of `stretches`, unread, for workers to read."""
        parts = [part for part in self.parts if kind is None or kind in part.folder.split("/")]
        return bundles(parts, self._entries(BUNDLE_COLUMNS, {part.name for part in parts}))

    def steps(self, recording_keys: Collection[str]) -> Iterator[tuple[str, "Changes"]]:
        """The steps and states within recordings of single appliances, each with its recording's key.

        A long recording gives several, and one with no step, or that release 0.1.0 ingested, gives none.

        Parameters
        ----------
        recording_keys : collection of str
            The recordings, as in the column `recording_key`.
        """
        from nilm_etl.lake.steps import read_steps

        return read_steps(self.storage, self._ledger.of(STEPS), recording_keys)

    def measurements(
        self,
        site: str | None,
        start: datetime | None = None,
        stop: datetime | None = None,
        columns: Sequence[str] | None = None,
        *,
        undated: bool = False,
    ) -> pa.Table:
        """What ingest measured of a site's mains: a row for each channel and hour of each recording.

        Parameters
        ----------
        site : str or None
            None is the mains that has no site.
        start, stop : datetime, optional
            Only rows that overlap this span. With neither, rows that have no time are given too.
        columns : list of str, optional
            Of `nilm_etl.mains.SCHEMA`, or `site`, `recording`, `source` or `recording_key`.
        undated : bool
            Only the rows that have no time.
        """
        return read_measurements(self.storage, self._measured, site, start, stop, columns, undated=undated)

    def sites(self) -> list[str]:
        """The names of the sites that have recordings of any kind or a meter's readings, in order."""
        parts = (part for part in self._ledger.parts.values() if not part.is_held)
        named = set[str | None]().union(
            meter_readings.read_index(self.storage), *(part.sites for part in parts)
        )
        return sorted(site for site in named if site is not None)

    def mains_sites(self) -> list[str | None]:
        """The sites that have measurements, in order. None is the mains that has no site."""
        return sorted({site for part in self._measured for site in part.sites}, key=lambda site: site or "")

    def mains_span(self) -> tuple[datetime | None, datetime | None]:
        """The times of the lake's first and last sample of mains, in UTC, or None if it has none."""
        dated = [(part.first, part.last) for part in self._measured if part.first and part.last]
        return min((first for first, _ in dated), default=None), max(
            (last for _, last in dated), default=None
        )

    def mains_spans(self) -> dict[str | None, tuple[datetime | None, datetime | None]]:
        """As `mains_span`, for each site."""
        return spans_by_site(self._measured)

    def history_spans(self) -> dict[str | None, tuple[datetime | None, datetime | None]]:
        """As `mains_spans`, with the readings of meters that give only watts."""
        spans = dict(self.mains_spans())
        for site, span in meter_readings.read_index(self.storage).items():
            first, last = spans.get(site, span)
            spans[site] = min(first or span.first, span.first), max(last or span.last, span.last)
        return spans

    def without_history(self) -> list[tuple[str | None, str]]:
        """The site and name of each mains recording that release 0.1.0 ingested, and so did not measure."""
        if not self.settings.began_in_format_1:
            return []
        mains = {part.name for part in self.parts if "mains" in part.folder.split("/")}
        found = self._entries(["site", "recording", "kind", "feature_version", "status"], mains)
        old = (
            (pc.field("kind") == "mains")
            & (pc.field("feature_version") == 1)
            & (pc.field("status") == "stored")
        )
        return [(row["site"], row["recording"]) for row in found.filter(old).to_pylist()]

    @cached_property
    def incomplete_mains(self) -> list[entries.Entry]:
        """The entries of the mains for which a repair found rows lost."""
        parts = self._ledger.parts
        lacking = [it for it in self._ledger.of(RECORDINGS) if not parts.keys() >= set(it.claims)]
        found = entries.read_entries(self.storage, lacking)
        return [it for it in found if it.kind == "mains" and not it.held_at and it.lacks_rows(parts)]

    @cached_property
    def _measured(self) -> list[Part]:
        return self._ledger.of(MEASUREMENTS)

    def _entries(self, columns: Sequence[str] | None = None, claiming: set[str] | None = None) -> pa.Table:
        """All entries, or at least those that have rows in the parts that are named."""
        if self._ledger.format_1_entries is not None:
            return self._format_1_entries.select(columns or entries.SCHEMA.names)
        parts = [
            it for it in self._ledger.of(RECORDINGS) if claiming is None or not claiming.isdisjoint(it.claims)
        ]
        return entries.read_columns(self.storage, parts, columns)

    @cached_property
    def _format_1_entries(self) -> pa.Table:
        return entries.as_table(migration.read_format_1(self.storage, self._ledger)[1])

    def _array(self, name: str) -> Any:
        import dask.array as da
        from dask.base import tokenize

        shape, dtype = LAYOUTS[name].row_shape, LAYOUTS[name].dtype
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
    """Open a lake for reading. It stays readable through the next run that changes it.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.

    Returns
    -------
    Lake

    Raises
    ------
    InputError
        If there is no lake there, or its ledger is lost.
    """
    return Lake(Storage.at(lake))


@dataclass(frozen=True)
class _Slot:
    storage: Storage
    part: Part
    first_row: int


def _read_frame(slot: _Slot, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """Dask passes the columns that a query needs."""
    frame = read_rows(slot.storage, slot.part, columns).to_pandas()
    return frame.set_axis(range(slot.first_row, slot.first_row + slot.part.rows))
