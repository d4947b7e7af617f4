"""The commit protocol.

Workers write parts where no reader looks. A new version of the ledger makes them the lake's, in one step,
and they are then moved into place. Whatever a killed run left undone, the next one finishes.
"""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import cast
from uuid import uuid4

from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.storage import Storage
from nilm_etl.lake import pending, site_tables
from nilm_etl.lake.store import entries, ledger, migration, parts, publishing, rewriting
from nilm_etl.lake.store.entries import Entry
from nilm_etl.lake.store.ledger import FORMAT_VERSION, MARKER, LakeSettings, Ledger
from nilm_etl.lake.store.parts import MEASUREMENTS, RECORDINGS, Part
from nilm_etl.signal.columns import CycleCount

BACKUP_MARKER = "backup.json"

_OWN_NAMES = {*ledger.PUBLISHED_FOLDERS, parts.ARRAYS, parts.STAGED, ledger.FOLDER, "rejected.parquet"}
_OWN_NAMES |= {*site_tables.TIME_COLUMNS, site_tables.SITES, pending.FOLDER, publishing.DAMAGED}


class LakeWriter:
    """Gathers changes to the entries, and makes them the lake's with `commit`. Rows follow their entries."""

    def __init__(self, storage: Storage, session: Session, state: Ledger) -> None:
        self.storage, self.session, self.ledger = storage, session, state
        self.published = publishing.published_files(storage)
        self.renames: dict[str, str] = {}  # applied to the sites of all that is rewritten
        self.stays_backup = False
        self.wholly_new: set[str] = set()  # parts of recordings that hold only entries added by this run
        self._run, self._names_given = uuid4().hex[:8], 0
        self._fresh: dict[str, Part] = {}
        self._changes: dict[tuple[str, datetime | None], Entry | None] = {}
        self._to_merge: set[str] = set()
        self._to_rewrite: set[str] = set()

    def new_name(self) -> str:
        """Names sort in the order of writing, and no two runs share one."""
        self._names_given += 1
        return f"{self.ledger.version + 1:06d}-{self._names_given - 1:04d}-{self._run}"

    def add_parts(self, staged: Iterable[Part]) -> None:
        """Offer staged parts. Rows that no entry claims by the commit are dropped from them."""
        self._fresh |= {part.name: part for part in staged}

    def put(self, entry: Entry) -> None:
        """Add an entry, or change one that was read since the last commit."""
        self._changes[entry.identity] = entry
        self._to_rewrite |= {entry.read_from} if entry.read_from else set()

    def drop(self, entry: Entry) -> None:
        """Remove an entry, and its rows unless another entry takes over its claims."""
        self.put(entry)
        self._changes[entry.identity] = None

    def hold(self, entry: Entry, note: str, replaced_by: str | None = None) -> None:
        """Put an entry's rows in the holding folder. The caller drops or changes the entry itself."""
        if claims := tuple(claim for claim in entry.parts if self.part(claim[0])):
            held = entry._replace(held_at=datetime.now(UTC), note=note, replaced_by=replaced_by)
            self.put(held._replace(parts=claims, read_from=None))

    def part(self, name: str) -> Part | None:
        """One of the lake's parts, or of those on offer."""
        return self.ledger.parts.get(name) or self._fresh.get(name)

    def merge(self, small: Iterable[Part]) -> None:
        self._to_merge |= {part.name for part in small}

    def rewrite(self, chosen: Iterable[Part]) -> None:
        self._to_rewrite |= {part.name for part in chosen}

    def commit(self) -> None:
        """A commit that only adds entries neither reads nor replaces any part that the lake has."""
        known = self.ledger.parts | self._fresh
        self._check_staged()
        before, after, changed = self._affected(known)
        pieces = rewriting.pieces_of(
            {name: known[name] for name in changed if known[name].table != RECORDINGS}, after
        )
        groups = list(rewriting.plan(pieces, self._fresh.keys() | self._to_merge, self._to_rewrite))
        work = partial(rewriting.rewrite, self.storage, self.renames)
        tasks = [(self.new_name(), group) for group in groups]
        written = list(self.session.map(work, tasks, "Merging, files", brief=True))
        successors = {
            (piece.part.name, part.is_held): part.name
            for group, part in zip(groups, written, strict=True)
            for piece in group
        }
        kept = {piece.part.name for piece in pieces} - {name for name, _ in successors}
        self._note_mains(before, after, known)
        listings = self._stage_entries(
            [self._renamed(rewriting.with_new_parts(it, successors)) for it in after]
        )
        self.wholly_new.update(() if before else (part.name for part in listings))
        written += [self._fresh[name] for name in kept & self._fresh.keys()] + listings
        self._replace_parts((changed - kept) & self.ledger.parts.keys(), written)

    def _affected(self, known: dict[str, Part]) -> tuple[list[Entry], list[Entry], set[str]]:
        """The entries to write again, before and after their changes, and every part that may change."""
        changed = self._to_rewrite | self._to_merge | self._fresh.keys()
        before = list(entries.read_entries(self.storage, self._entry_parts(changed)))
        after = {entry.identity: entry for entry in before} | self._changes
        released = _claims(before) - _claims(filter(None, after.values()))
        changed |= {name for name, *_ in released} & known.keys()
        # Whoever else has rows in a part that changes must be told its new name.
        others = [
            part
            for part in self.ledger.parts.values()
            if part.name not in changed and not changed.isdisjoint(part.claims)
        ]
        unchanged = list(entries.read_entries(self.storage, others))
        changed |= {part.name for part in others}
        return before + unchanged, [*filter(None, after.values()), *unchanged], changed

    def _entry_parts(self, names: set[str]) -> list[Part]:
        chosen = (self.ledger.parts[name] for name in sorted(names & self.ledger.parts.keys()))
        return [part for part in chosen if part.table == RECORDINGS]

    def _renamed(self, entry: Entry) -> Entry:
        if entry.site not in self.renames:
            return entry
        site = self.renames[entry.site]
        return entry._replace(site=site, options=json.dumps(json.loads(entry.options) | {"site": site}))

    def _note_mains(self, before: list[Entry], after: list[Entry], known: dict[str, Part]) -> None:
        """Before the commit, so that a kill can leave a span too many but none too few."""
        measured = {name for name, part in known.items() if part.table == MEASUREMENTS}
        old, new = (
            {
                (
                    it.site,
                    it.start_time,
                    it.seconds,
                    it.recording_key,
                    it.content,
                    entries.stated_in(it.options),
                )
                for it in side
                if it.held_at is None and any(name in measured for name, _ in it.parts)
            }
            for side in (before, after)
        )
        spans = {
            (site, start, start and start + timedelta(seconds=seconds or 0))
            for site, start, seconds, *_ in old ^ new
        }
        pending.note(self.storage, spans)

    def _stage_entries(self, written: list[Entry]) -> list[Part]:
        staged = []
        for held in (False, True):
            chosen = [entry for entry in written if (entry.held_at is not None) == held]
            chosen.sort(key=lambda entry: entry.ingested_at)
            for first in range(0, len(chosen), entries.MOST_ENTRIES):
                table = entries.as_table(chosen[first : first + entries.MOST_ENTRIES])
                name = parts.unique_name(self.new_name())
                staged.append(parts.stage(self.storage, name, parts.in_holding(RECORDINGS, held), table))
        return staged

    def _replace_parts(self, retired: set[str], written: list[Part]) -> None:
        state = self.ledger
        state.parts = {name: part for name, part in state.parts.items() if name not in retired}
        state.parts |= {part.name: part for part in written}
        state.retired |= retired
        merged = self._fresh.keys() - state.parts.keys()
        self._fresh, self._changes, self._to_merge, self._to_rewrite = {}, {}, set(), set()
        self.storage.flush(file for part in written for file in publishing.files_of(self.storage, part))
        if not self.stays_backup:  # one that is written to is a lake of its own
            self.storage.remove(BACKUP_MARKER)
            state.changed_s = max(time.time(), state.changed_s)
        ledger.commit(self.storage, state, state.version + 1)
        publishing.publish(self.storage, state, self.published)
        publishing.delete(self.storage, merged)

    def _check_staged(self) -> None:
        if self._fresh.keys() - publishing.names_in(self.storage, parts.STAGED):
            raise InputError(
                f"what the workers wrote is not in {self.storage}: they must see the same lake as this "
                "process, on a shared disk or in object storage"
            )

    def delete_own_leftovers(self, committed: Ledger) -> None:
        """This run's drafts were never the lake's: a worker was lost, or the run failed before its commit."""
        if self._names_given:
            names = publishing.unpublished_names(self.storage) - committed.parts.keys() - committed.retired
            publishing.delete(self.storage, (name for name in names if self._run in name))

    def recover(self) -> None:
        """Finish the last commit, and put what it does not name in the holding folder."""
        storage, state = self.storage, self.ledger
        if state.format_1_entries is not None:
            self._migrate()
        publishing.check_files(storage, state, self.published)
        publishing.publish(storage, state, self.published)
        self.delete_retired()
        if unclaimed := publishing.unpublished_names(storage) - state.parts.keys():
            if not storage.is_local:
                self.commit()  # a run that only stalled can now never commit them
            publishing.hold_unclaimed(storage, unclaimed)
        publishing.delete_drafts(storage)

    def _migrate(self) -> None:
        """From format 1. No file of features or arrays changes."""
        storage, state = self.storage, self.ledger
        state.retired = migration.retired_names(state, self.published)
        publishing.check_files(storage, state, self.published)
        state.parts, found = migration.read_format_1(storage, state)
        self.upgrade_settings()
        for entry in found:
            self.put(entry)
        self.commit()
        self.wholly_new.clear()  # the entries are newly written, but their recordings are old

    def upgrade_settings(self) -> None:
        settings = cast(LakeSettings, self.ledger.settings)
        self.ledger.settings = settings._replace(
            format_version=FORMAT_VERSION, lake_id=settings.lake_id or uuid4().hex
        )
        self.ledger.format_1_entries = None
        ledger.write_settings(self.storage, self.ledger.settings)

    def delete_retired(self) -> None:
        publishing.delete(self.storage, self.ledger.retired & publishing.unpublished_names(self.storage))
        self.ledger.retired.clear()


def _claims(chosen: Iterable[Entry]) -> set[tuple[str, int, str, bool]]:
    return {(*claim, it.recording_key, it.held_at is None) for it in chosen for claim in it.parts}


@contextmanager
def write_lake(
    storage: Storage, compute: Compute | None, cycles: CycleCount | None = None, *, stays_backup: bool = False
) -> Iterator[LakeWriter]:
    """Take the lock and recover. With `cycles`, a lake of that setting is made if there is none."""
    if cycles is None or storage.exists(MARKER) or ledger.versions(storage):
        ledger.read_settings(storage)
    else:
        _check_room(storage)
    with exclusive(storage), (compute or Compute()).session() as session:
        if cycles and not storage.exists(MARKER):
            ledger.write_settings(storage, LakeSettings(FORMAT_VERSION, cycles, uuid4().hex))
        writer = LakeWriter(storage, session, ledger.read_ledger(storage))
        writer.ledger.settings, writer.stays_backup = ledger.read_settings(storage), stays_backup
        try:
            writer.recover()
            yield writer
        except (OSError, KeyboardInterrupt):
            session.close()  # so that no worker is still writing
            if storage.is_local:  # on an object store, a commit that seemed to fail may yet arrive
                writer.delete_own_leftovers(ledger.read_ledger(storage))
            raise
        writer.delete_own_leftovers(writer.ledger)


def _check_room(storage: Storage) -> None:
    if storage.type_of("") == "file":
        raise InputError(f"{storage} is a file, and a lake is a folder: choose another path")
    if taken := sorted(set(storage.children("")) & _OWN_NAMES):
        raise InputError(f"{storage} is not a lake, yet it already holds {taken[0]}: choose another folder")
