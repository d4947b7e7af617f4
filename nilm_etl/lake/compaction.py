"""Rewriting parts: to drop rows that no recording owns any more, and to merge small files."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.storage import Storage
from nilm_etl.lake.ledger import Ledger
from nilm_etl.lake.parts import MOST_ROWS, Part, PartWriter, read_array, read_features
from nilm_etl.signal.columns import POINTS

SMALL_ROWS = MOST_ROWS // 8
# Published files are replaced only now and then, since a query that is running may have listed them.
MOST_SMALL_FILES = 4

_ORDER = [(name, "ascending") for name in ("site", "source", "recording", "channel", "offset_s")]


class Piece(NamedTuple):
    """A part, and how many rows each recording still owns in it."""

    part: Part
    owned: dict[str, int]

    @property
    def rows(self) -> int:
        return sum(self.owned.values())


def plan(ledger: Ledger, unpublished: set[str]) -> list[list[Piece]]:
    """Groups of parts, each to become one. Parts that no recording owns rows in leave the ledger."""
    folders = defaultdict(list)
    for name, owned in sorted(ledger.rows_by_part().items()):
        if owned:
            folders[ledger.parts[name].folder].append(Piece(ledger.parts[name], owned))
        else:
            del ledger.parts[name]
    return [group for pieces in folders.values() for group in _groups(pieces, unpublished)]


def _groups(pieces: list[Piece], unpublished: set[str]) -> Iterator[list[Piece]]:
    yield from ([piece] for piece in pieces if SMALL_ROWS <= piece.rows < piece.part.rows)
    small = [piece for piece in pieces if piece.rows < SMALL_ROWS]
    due = [piece for piece in small if piece.part.name in unpublished or piece.rows < piece.part.rows]
    if due and len(small) - len(due) >= MOST_SMALL_FILES:
        due = small
    for group in _packed(due):
        if len(group) > 1 or group[0].rows < group[0].part.rows:
            yield group


def _packed(pieces: list[Piece]) -> list[list[Piece]]:
    groups: list[list[Piece]] = []
    room = 0
    for piece in pieces:
        if piece.rows > room:
            groups.append([])
            room = MOST_ROWS // 2
        groups[-1].append(piece)
        room -= piece.rows
    return groups


def rewrite(storage: Storage, task: tuple[str, list[Piece]]) -> Part:
    """Write the group's owned rows as one new part, sorted so that filters on the site skip row groups."""
    name, group = task
    tables, waves = [], np.empty((sum(piece.rows for piece in group), 2, POINTS), np.float32)
    filled = 0
    for piece in group:
        table = read_features(storage, piece.part)
        rows = np.flatnonzero(pc.is_in(table["recording_key"], pa.array(list(piece.owned))).to_numpy())
        tables.append(table.take(rows))
        waves[filled : filled + len(rows)] = read_array(storage, piece.part, "cycles")[rows]
        filled += len(rows)
    features = pa.concat_tables(tables)
    order = pc.sort_indices(features, _ORDER).to_numpy()
    writer = PartWriter(storage, name, group[0].part.folder)
    for rows in np.array_split(order, 16):
        writer.add(waves[rows])
    return writer.close(features.take(order))


def replace(ledger: Ledger, group: list[Piece], part: Part) -> None:
    """Record that `part` now holds the group's rows."""
    old_names = {piece.part.name for piece in group}
    owned: Counter[str] = Counter()
    for piece in group:
        owned.update(piece.owned)
        del ledger.parts[piece.part.name]
    ledger.parts[part.name] = part
    for key, rows in owned.items():
        entry = ledger.entries[key]
        elsewhere = [held for held in entry.parts if held[0] not in old_names]
        ledger.entries[key] = entry._replace(parts=(*elsewhere, (part.name, rows)))
