"""The lake as models see it: one averaged wave for each steady stretch. Needs neither Dask nor pandas."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.storage import Storage
from nilm_etl.lake.columns import FLAG_COLUMNS
from nilm_etl.lake.store.parts import Part, read_rows, read_waves
from nilm_etl.signal.stretches import average_stretches

BUNDLE_COLUMNS = ["recording_key", "fingerprint", "site", "parts"]
_TEXTS = ("recording", "channel", "label", "site", "kind", "source", "recording_key")
_COLUMNS = (*_TEXTS, "offset_s", "stretch_start_s", "frequency_hz", *FLAG_COLUMNS)


@dataclass(frozen=True)
class Stretches:
    """Arrays of one length. A channel's stretches are next to each other, in time order.

    Attributes
    ----------
    recording, channel, label, site, kind, source : ndarray
        As in the lake's columns of those names.
    recording_key : ndarray
        Unlike `recording`, unique across sources.
    start_s : ndarray
        Seconds from the recording's start.
    flags : ndarray
        Every `Flag` that any of the averaged cycles has.
    frequency_hz : ndarray
        That of the mains.
    waves : ndarray
        The averaged cycle, in volts and amps.
    """

    recording: np.ndarray
    channel: np.ndarray
    label: np.ndarray
    site: np.ndarray
    kind: np.ndarray
    source: np.ndarray
    recording_key: np.ndarray
    start_s: np.ndarray
    flags: np.ndarray
    frequency_hz: np.ndarray
    waves: np.ndarray

    def __len__(self) -> int:
        return len(self.waves)

    def __getitem__(self, rows: Any) -> "Stretches":
        return Stretches(*(getattr(self, field.name)[rows] for field in fields(self)))

    def channels(self) -> list[slice]:
        """The rows of each channel of each recording."""
        firsts = _firsts(self.recording_key, self.channel)
        return list(map(slice, firsts, [*firsts[1:], len(self)]))

    def strongest(self) -> "Stretches":
        """For each channel, the stretch that draws most current, with the flags of all its stretches."""
        firsts = _firsts(self.recording_key, self.channel)
        squares = np.square(self.waves[:, 1], dtype=np.float64).sum(axis=1)
        order = np.lexsort((-squares, _run_numbers(firsts, len(self))))
        return replace(self[order[firsts]], flags=np.bitwise_or.reduceat(self.flags, firsts))


@dataclass(frozen=True)
class Bundle:
    """Recordings whose rows lie in the same parts, so that reading those gives each of them whole."""

    parts: tuple[Part, ...]
    fingerprints: dict[str, str]  # by recording key
    sites: dict[str, str | None]

    def subset(self, keys: Iterable[str]) -> "Bundle":
        fingerprints = {key: self.fingerprints[key] for key in keys}
        return Bundle(self.parts, fingerprints, {key: self.sites[key] for key in fingerprints})


def bundles(parts: Sequence[Part], entries: pa.Table) -> list[Bundle]:
    """Each recording that has rows in these parts is in one bundle."""
    by_name = {part.name: part for part in parts}
    found: dict[tuple[str, ...], Bundle] = {}
    for batch in entries.select(BUNDLE_COLUMNS).to_batches(2**14):
        for key, fingerprint, site, claims in zip(*(column.to_pylist() for column in batch), strict=True):
            if names := tuple(sorted(name for name, _ in claims if name in by_name)):
                if names not in found:
                    found[names] = Bundle(tuple(by_name[name] for name in names), {}, {})
                found[names].fingerprints[key], found[names].sites[key] = fingerprint, site
    return [found[names] for names in sorted(found)]


def read_bundles(storage: Storage, wanted: Iterable[Bundle]) -> Iterator[Stretches]:
    for bundle in wanted:
        keys = pa.array(list(bundle.fingerprints), pa.string())
        tables, waves = zip(*(_members(storage, part, keys) for part in bundle.parts), strict=True)
        if (table := pa.concat_tables(tables)).num_rows:
            yield _average(table, waves[0] if len(waves) == 1 else np.concatenate(waves))


def _members(storage: Storage, part: Part, keys: pa.Array) -> tuple[pa.Table, np.ndarray]:
    """The cycles in a part that represent a stretch of these recordings."""
    table = read_rows(storage, part, _COLUMNS)
    chosen = pc.and_(table["stretch_start_s"].is_valid(), pc.is_in(table["recording_key"], keys))
    rows = np.flatnonzero(_numpy(chosen))
    return table.filter(chosen), read_waves(storage, part, rows)


def _average(table: pa.Table, waves: np.ndarray) -> Stretches:
    keys = ("source", "recording", "recording_key", "channel", "offset_s")
    indices = pc.sort_indices(table, [(name, "ascending") for name in keys])
    table, order = table.take(indices), _numpy(indices)
    start_s, frequency_hz = _numpy(table["stretch_start_s"]), _numpy(table["frequency_hz"])
    firsts = _firsts(*(_codes(table[name]) for name in ("recording_key", "channel")), start_s)
    numbers = _run_numbers(firsts, len(order))
    means = [
        average_stretches(numbers[rows], waves[order[rows]], frequency_hz[rows])
        for rows in map(slice, firsts[::256], [*firsts[256::256], None])
    ]
    flags = sum(_numpy(table[name]) * np.uint8(flag) for name, flag in FLAG_COLUMNS.items())
    return Stretches(
        **{name: _numpy(table[name].take(firsts)) for name in _TEXTS},
        start_s=start_s[firsts],
        flags=np.bitwise_or.reduceat(flags, firsts),
        frequency_hz=np.concatenate([frequencies for _, frequencies in means]),
        waves=np.concatenate([mean_waves for mean_waves, _ in means]),
    )


def _numpy(column: Any) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def _codes(texts: pa.ChunkedArray) -> np.ndarray:
    """Numbers that are equal where the texts are, and much quicker to compare."""
    return _numpy(pc.index_in(texts, texts.unique()))


def _firsts(*columns: np.ndarray) -> np.ndarray:
    """The first row of each run over which every column keeps its value."""
    changes = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(np.r_[True, changes])


def _run_numbers(firsts: np.ndarray, rows: int) -> np.ndarray:
    return np.repeat(np.arange(len(firsts), dtype=float), np.diff(firsts, append=rows))
