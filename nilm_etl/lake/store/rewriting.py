"""Rewriting parts: to take rows out of them, to move rows to the holding folder, and to merge small files."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.storage import Storage
from nilm_etl.lake.store import parts
from nilm_etl.lake.store.entries import Entry
from nilm_etl.lake.store.parts import FEATURES, FeatureWriter, Part, in_holding, read_rows, read_waves
from nilm_etl.signal.columns import POINTS

SMALL = 1 / 8  # of a full part
_MERGED = 1 / 2  # since a merge holds all its rows in memory
_ORDER = ("site", "source", "recording", "channel", "offset_s")


class Piece(NamedTuple):
    """The rows of a part that go to one folder, counted by recording key."""

    part: Part
    folder: str
    owned: dict[str, int]

    @property
    def rows(self) -> int:
        return sum(self.owned.values())

    @property
    def fullness(self) -> float:
        return fullness(self.part) * self.rows / self.part.rows

    @property
    def is_whole(self) -> bool:
        return self.rows == self.part.rows and self.folder == self.part.folder


def fullness(part: Part) -> float:
    return (
        part.rows / parts.MOST_ROWS if part.table == FEATURES else part.size_bytes / parts.MOST_MEASURED_BYTES
    )


def pieces_of(chosen: Mapping[str, Part], entries: Iterable[Entry]) -> list[Piece]:
    """What the entries claim of the chosen parts."""
    owned: dict[tuple[str, bool], dict[str, int]] = defaultdict(dict)
    for entry in entries:
        for name, rows in entry.parts:
            if name in chosen:
                owned[name, entry.held_at is not None][entry.recording_key] = rows
    return [
        Piece(chosen[name], in_holding(chosen[name].folder, held), rows)
        for (name, held), rows in sorted(owned.items())
    ]


def plan(
    pieces: Iterable[Piece], mergeable: Collection[str], forced: Collection[str]
) -> Iterator[list[Piece]]:
    """Groups of pieces, each to become one part. A whole part stays as it is, unless it is named."""
    small = defaultdict(list)
    for piece in pieces:
        due = not piece.is_whole or piece.part.name in forced
        # Held rows are never merged, as two states of one recording would then be one.
        if (
            piece.fullness < SMALL
            and (due or piece.part.name in mergeable)
            and piece.folder == in_holding(piece.folder, False)
        ):
            small[piece.folder].append(piece)
        elif due:
            yield [piece]
    for group in (group for alike in small.values() for group in _packed(alike)):
        if len(group) > 1 or not group[0].is_whole or group[0].part.name in forced:
            yield group


def _packed(pieces: list[Piece]) -> list[list[Piece]]:
    groups: list[list[Piece]] = []
    room = 0.0
    for piece in pieces:
        if piece.fullness > room:
            groups.append([])
            room = _MERGED
        groups[-1].append(piece)
        room -= piece.fullness
    return groups


def rewrite(storage: Storage, renames: Mapping[str, str], task: tuple[str, list[Piece]]) -> Part:
    """Write the group's rows as one new part, sorted so that filters on the site skip row groups."""
    name, group = task
    folder, has_waves = group[0].folder, group[0].part.table == FEATURES
    firsts = [0, *accumulate(piece.rows for piece in group)]
    waves = np.empty((has_waves * firsts[-1], 2, POINTS), np.float32)

    def read(index: int) -> pa.Table:
        part, owned = group[index].part, pa.array(list(group[index].owned))
        table = read_rows(storage, part)
        rows = np.flatnonzero(pc.is_in(table["recording_key"], owned).to_numpy())
        if has_waves:
            waves[firsts[index] : firsts[index + 1]] = read_waves(storage, part, rows)
        return table.take(rows)

    tables = storage.each(read, range(len(group)))
    merged = renamed(pa.concat_tables(tables, promote_options="default"), renames)
    order = pc.sort_indices(merged, [(key, "ascending") for key in _ORDER]).to_numpy()
    if not has_waves:
        return parts.stage(storage, parts.unique_name(name), folder, merged.take(order))
    writer = FeatureWriter(storage, name, folder)
    for rows in np.array_split(order, 16):  # a sixteenth at a time, to spare a second copy of the waves
        writer.add(waves[rows])
    return writer.close(merged.take(order))


def renamed(rows: pa.Table, renames: Mapping[str, str]) -> pa.Table:
    for old, new in renames.items():
        sites = pc.if_else(parts.is_site(rows["site"], old), new, rows["site"])
        rows = rows.set_column(rows.schema.get_field_index("site"), rows.field("site"), sites)
    return rows


def with_new_parts(entry: Entry, successors: Mapping[tuple[str, bool], str]) -> Entry:
    """The entry, given the part that took the held or the other rows of each rewritten part."""
    claims: dict[str, int] = defaultdict(int)
    for name, rows in entry.parts:
        claims[successors.get((name, entry.held_at is not None), name)] += rows
    now = tuple(claims.items())
    return entry if now == entry.parts else entry._replace(parts=now)
