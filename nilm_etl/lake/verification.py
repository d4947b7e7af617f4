"""`verify`: read the whole lake, and hold every file against the ledger and against the others."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from nilm_etl.batch.problems import list_problems
from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake import ledger
from nilm_etl.lake.compaction import Piece
from nilm_etl.lake.parts import CHUNK_ROWS, MOST_ROWS, DamagedPartError, read_array, read_features
from nilm_etl.lake.writing import write_lake

_BLOCK_ROWS = 8 * CHUNK_ROWS


@dataclass(frozen=True)
class Verification:
    """True when the lake is whole. `dropped` counts the recordings that a repair took out."""

    lake: str
    recordings: int
    cycles: int
    files: int
    problems: list[str]
    dropped: int = 0

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.problems:
            fix = "`nilm verify --repair` and then `nilm ingest` mend the lake's own files"
            return f"{self.lake} is not whole:\n{list_problems(self.problems)}\n{fix}"
        counts = f"{self.recordings:,} recordings, {self.cycles:,} cycles, {self.files:,} files"
        dropped = f"\n{self.dropped:,} recordings in damaged files were dropped: ingest their source again"
        return f"{self.lake} is whole: {counts}{dropped if self.dropped else ''}"


def verify(lake: Location, *, repair: bool = False, compute: Compute | None = None) -> Verification:
    """Check that the lake is whole. It changes nothing unless asked to `repair`.

    A repair finishes what a killed run left undone and drops damaged files, whose recordings the next
    ingest then adds again.
    """
    storage = Storage.at(lake)
    ledger.read_settings(storage)
    compute = compute or Compute()
    dropped = _repair(storage, compute) if repair else 0
    with compute.session() as session:
        state = ledger.read_ledger(storage)
        problems = [*_damage(storage, state, session).values(), *_unpublished(storage, state)]
        if problems and _may_be_a_run(storage, state):
            with exclusive(storage):
                state = ledger.read_ledger(storage)
                problems = [*_damage(storage, state, session).values(), *_unpublished(storage, state)]
    if not state.parts and not dropped and not problems:
        raise InputError(f"the lake at {storage} holds no cycles")
    recordings = sum(bool(entry.parts) for entry in state.entries.values())
    cycles = sum(part.rows for part in state.parts.values())
    return Verification(str(storage), recordings, cycles, len(state.parts), problems, dropped)


def _may_be_a_run(storage: Storage, state: ledger.Ledger) -> bool:
    """Checking takes no lock, so that readers may do it; what looks wrong may be a commit under way."""
    return ledger.versions(storage) != [state.version]


def _repair(storage: Storage, compute: Compute) -> int:
    before = ledger.read_ledger(storage).entries.keys()
    with write_lake(storage, compute) as writer:
        if damaged := _damage(storage, writer.ledger, writer.session):
            writer.ledger.forget(set(damaged))
            writer.commit()
        return len(before - writer.ledger.entries.keys())


def _damage(storage: Storage, state: ledger.Ledger, session: Session) -> dict[str, str]:
    """What is wrong with each damaged part."""
    pieces = [Piece(state.parts[name], owned) for name, owned in state.rows_by_part().items()]
    brief = sum(piece.rows for piece in pieces) < 4 * MOST_ROWS
    found = session.map(partial(_check, storage), pieces, "Verifying, files", brief=brief)
    return {piece.part.name: problem for problem, piece in zip(found, pieces, strict=True) if problem}


def _check(storage: Storage, piece: Piece) -> str | None:
    from nilm_etl.signal.images import draw

    part = piece.part
    try:
        if Counter(read_features(storage, part, ["recording_key"])[0].to_pylist()) != piece.owned:
            return f"{part.published} does not hold the rows that the ledger gives it"
        for first in range(0, part.rows, _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            waves, images = (read_array(storage, part, name, rows) for name in ("cycles", "images"))
            if len(waves) != min(_BLOCK_ROWS, part.rows - first) or not np.array_equal(draw(waves), images):
                return f"the images or cycles of {part.published} are out of step with it"
    except DamagedPartError as error:
        return error.finding
    return None


def _unpublished(storage: Storage, state: ledger.Ledger) -> list[str]:
    """How what DuckDB would read differs from the ledger."""
    present = {name for name in storage.files("features") if name.endswith(".parquet")}
    wanted = {part.published for part in state.parts.values()}
    return [
        *(f"{name} is not in place" for name in sorted(wanted - present)),
        *(f"{name} is not one of the lake's files" for name in sorted(present - wanted)),
    ]
