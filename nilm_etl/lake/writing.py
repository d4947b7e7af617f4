"""The commit protocol.

Workers write parts where no reader looks. A new version of the ledger makes them the lake's, in one step.
`features/` is then made to match the ledger: old files leave before new ones arrive, so no row shows twice.
Whatever a killed run left undone, the next one finishes or deletes, by comparing the files with the ledger.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from uuid import uuid4

import pyarrow as pa

from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.lake import compaction, ledger, parts
from nilm_etl.lake.ledger import MARKER, Settings

_PART_NAME = re.compile(r"\d{6,}-\d{4,}-[0-9a-f]{8}(-\d+)?-[0-9a-f]{6}")
_OWN_NAMES = {"features", "arrays", "staged", "ledger", "recordings.parquet", "rejected.parquet"}


class LakeWriter:
    """Changes `ledger` in memory, and makes the changes the lake's with `commit`."""

    def __init__(self, storage: Storage, session: Session, run: str) -> None:
        self.storage = storage
        self.ledger = ledger.read_ledger(storage)
        self.session = session
        self._committed = set(self.ledger.parts)
        self._run, self._numbers = run, count()

    def new_name(self) -> str:
        """Names sort in the order of writing, and no two runs share one."""
        return f"{self.ledger.version + 1:06d}-{next(self._numbers):04d}-{self._run}"

    def commit(self) -> None:
        groups = compaction.plan(self.ledger, self.ledger.parts.keys() - self._committed)
        tasks = [(self.new_name(), group) for group in groups]
        merged = self.session.map(partial(compaction.rewrite, self.storage), tasks, "Merging", brief=True)
        for part, group in zip(merged, groups, strict=True):
            compaction.replace(self.ledger, group, part)
        self._check_staged()
        table = self.ledger.table()
        ledger.commit(self.storage, self.ledger, table)
        self._committed.update(self.ledger.parts)
        self._publish_features()
        self._publish_tables(table)
        # Parts that were published stay until the next run, for readers that have the lake open.
        _delete_uncommitted(self.storage, self._run, self._committed)

    def recover(self) -> None:
        """Finish the last commit, and delete what the ledger does not name."""
        lost = self._publish_features()
        if lost:
            log.info("%d files are missing from the lake; their recordings count as new", len(lost))
            self.ledger.forget(lost)
        leftovers = stored_names(self.storage) - set(self.ledger.parts)
        if lost or (leftovers and not self.storage.is_local):
            self.commit()  # a run that only stalled can now never commit the parts deleted below
        _delete(self.storage, leftovers)
        _delete_drafts(self.storage)
        if self.ledger.version and not _tables_are_current(self.storage):
            self._publish_tables(self.ledger.table())

    def _check_staged(self) -> None:
        if self.ledger.parts.keys() - self._committed - set(self.storage.children("staged")):
            raise InputError(
                f"what the workers wrote is not in {self.storage}: they must see the same lake as this "
                "process, on a shared disk or in object storage"
            )

    def _publish_features(self) -> set[str]:
        """Make `features/` match the ledger. Returns the parts whose file is nowhere."""
        present = self.storage.files("features")
        wanted = {part.published: part.name for part in self.ledger.parts.values()}
        for path in present - wanted.keys():
            name = path.rpartition("/")[2].removesuffix(".parquet")
            if _PART_NAME.fullmatch(name):
                self.storage.move(path, parts.staged(name))
        lost = set()
        # Newest first: those hold the rows that have just been withdrawn.
        for path in sorted(wanted.keys() - present, key=wanted.__getitem__, reverse=True):
            try:
                self.storage.move(parts.staged(wanted[path]), path)
            except FileNotFoundError:
                lost.add(wanted[path])
        return lost

    def _publish_tables(self, table: pa.Table) -> None:
        self.storage.write("recordings.parquet", ledger.encode(table))
        self.storage.write("rejected.parquet", ledger.encode(ledger.rejected(table)))
        for version in ledger.versions(self.storage)[:-1]:
            self.storage.remove(ledger.version_name(version))


@contextmanager
def write_lake(storage: Storage, compute: Compute, settings: Settings | None = None) -> Iterator[LakeWriter]:
    """Take the lock and recover. With `settings`, a lake is made if there is none."""
    if settings is not None:
        _check_room(storage)
    with exclusive(storage):
        if settings is not None and not storage.exists(MARKER):
            ledger.write_settings(storage, settings)
        ledger.read_settings(storage)
        run = uuid4().hex[:8]
        try:
            with compute.session() as session:
                writer = LakeWriter(storage, session, run)
                writer.recover()
                yield writer
        except (OSError, KeyboardInterrupt):
            if storage.is_local:  # on an object store, a commit that seemed to fail may yet arrive
                _delete_uncommitted(storage, run, {part.name for part in ledger.read_latest(storage)[1]})
            raise


def _delete_uncommitted(storage: Storage, run: str, committed: set[str]) -> None:
    _delete(storage, (name for name in stored_names(storage) - committed if run in name))


def stored_names(storage: Storage) -> set[str]:
    """Every part that has files outside `features/`, whether or not the ledger names it."""
    names = [name.removesuffix(".zarr") for name in storage.children("arrays")] + storage.children("staged")
    return set(filter(_PART_NAME.fullmatch, names))


def _check_room(storage: Storage) -> None:
    if storage.type_of("") == "file":
        raise InputError(f"{storage} is a file, and a lake is a folder")
    names = set(storage.children(""))
    if MARKER not in names and (taken := sorted(names & _OWN_NAMES)):
        raise InputError(f"{storage} is not a lake, yet it already holds {taken[0]}: choose another folder")


def _tables_are_current(storage: Storage) -> bool:
    """Older versions of the ledger are deleted last, so one that remains marks an unfinished commit."""
    tables = {"recordings.parquet", "rejected.parquet"}
    return len(ledger.versions(storage)) == 1 and tables <= set(storage.children(""))


def _delete(storage: Storage, names: Iterable[str]) -> None:
    for name in names:
        with suppress(OSError):  # a killed run's worker may still be writing there; the next run tries again
            storage.remove_folder(parts.arrays(name))
            storage.remove(parts.staged(name))


def _delete_drafts(storage: Storage) -> None:
    for folder in ("", "ledger/"):
        for name in storage.children(folder):
            if name.startswith(".") and name.endswith(".draft"):
                storage.remove(folder + name)
