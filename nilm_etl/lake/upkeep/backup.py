"""`backup`: bring a copy of the lake up to date, as of one moment, while runs go on."""

import json
from contextlib import suppress
from dataclasses import dataclass

from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import track
from nilm_etl.core.storage import DRAFT_SUFFIX, Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake import made_from, pending, rejections, site_tables
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.store import ledger, parts, publishing
from nilm_etl.lake.store.ledger import Ledger
from nilm_etl.lake.store.parts import FEATURES, DamagedPartError, Part
from nilm_etl.lake.store.writing import BACKUP_MARKER, write_lake
from nilm_etl.lake.upkeep import known_backups
from nilm_etl.lake.upkeep.inspection import inspect

# What lies outside the ledger, and is copied whenever it has changed.
_OTHER_FILES = (
    *site_tables.TIME_COLUMNS,
    site_tables.SITES,
    pending.FOLDER,
    made_from.FOLDER,
    rejections.FILE,
    known_backups.FILE,
    publishing.DAMAGED,
    publishing.UNCLAIMED,
)


@dataclass(frozen=True)
class Backup:
    """A copy at `location` of the lake's version `version`, for which `copied` Parquet files were written."""

    location: str
    version: int
    copied: int

    def __str__(self) -> str:
        return (
            f"{self.location} has the lake's version {self.version}, with {counted(self.copied, 'new file')}"
        )


def backup(lake: Location, to: Location) -> Backup:
    """Make or update a copy of a lake. The copy is itself a lake, so restoring is copying it back.

    Most of the copying goes on beside other runs. They wait only while the last of it is done. The lake
    remembers where its backups are, so that erasing a site or revoking a key changes them too.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    to : path or URL
        A new or empty folder, or an earlier backup of this lake.

    Returns
    -------
    Backup

    Raises
    ------
    InputError
        If `to` holds anything else, or a file of the lake is missing or damaged. The copy stays as it was.
    """
    source, target = Storage.at(lake), Storage.at(to)
    if f"{target}/".startswith(f"{source}/") or f"{source}/".startswith(f"{target}/"):
        raise InputError("a lake and its backup must not lie within each other: choose another folder")
    with write_lake(source, None) as writer:
        state = writer.ledger
        _read_marker(target, state)
        known_backups.note_backup(source, target)
    known_backups.share_list(source)
    with exclusive(target):
        copy = _Copy(source, target, state)
        with suppress(DamagedPartError):  # a run may have merged it away; what is still wanted is tried again
            copy.stage(state)
        with write_lake(source, None) as writer:
            copy.stage(writer.ledger)
            copy.commit(writer.ledger)
    return Backup(str(target), writer.ledger.version, copy.count)


def _read_marker(target: Storage, state: Ledger) -> dict[str, str]:
    """The stamps of the other files as they were last copied."""
    if target.type_of("") == "file":
        raise InputError(f"{target} is a file, and a backup is a folder: choose another")
    try:
        marker = json.loads(target.read(BACKUP_MARKER))
    except (FileNotFoundError, ValueError):
        if any(not name.startswith(".") for name in target.children("")):
            raise InputError(
                f"{target} is not empty, and is no backup or was written to since: choose another folder"
            ) from None
        return {}
    if state.settings is None or marker["lake_id"] != state.settings.lake_id:
        raise InputError(f"{target} is the backup of another lake: choose another folder")
    if ledger.read_ledger(target).changed_s > state.changed_s:
        raise InputError(
            f"{target} is newer than the lake, which may come from an older copy: choose another folder"
        )
    return marker["stamps"]


class _Copy:
    """The copy follows the lake's own commit protocol, so a kill leaves it as it was or as it should be."""

    def __init__(self, source: Storage, target: Storage, state: Ledger) -> None:
        self._source, self._target, self.count = source, target, 0
        self._stamps = _read_marker(target, state)
        self._write_marker(state)
        self._held, self._published = ledger.read_ledger(target), publishing.published_files(target)
        arrays = publishing.names_in(target, parts.ARRAYS)
        staged = publishing.names_in(target, parts.STAGED)
        self._present = {
            name
            for name, part in self._held.parts.items()
            if (part.published in self._published or name in staged)
            and (part.table != FEATURES or name in arrays)
        }

    def stage(self, state: Ledger) -> None:
        due = [part for part in state.parts.values() if part.name not in self._present]
        for part in track(due, "Copying, files", len(due)):
            self._copy_part(part)
            self._present.add(part.name)
            self.count += 1

    def _copy_part(self, part: Part) -> None:
        arrays = sorted(self._source.files(part.arrays)) if part.table == FEATURES else []
        with suppress(FileNotFoundError):  # which the inspection then names
            for name in arrays:
                self._target.put(name, self._source.read(name))
        self._target.put(part.staged, parts.read_bytes(self._source, part))
        if problem := inspect(self._target, part).problem:
            finding = problem.replace(str(self._target), str(self._source))
            raise DamagedPartError(finding, "the backup is as it was; run `nilm verify` on the lake")
        self._target.flush([part.staged, *arrays])

    def commit(self, state: Ledger) -> None:
        target = self._target
        retired = (self._held.parts.keys() | self._held.retired) - state.parts.keys()
        copied = Ledger(self._held.version, state.parts, retired, state.settings, state.changed_s)
        self._copy_other_files(state)
        if copied.settings is not None:
            ledger.write_settings(target, copied.settings)
        if state.changed_s != self._held.changed_s or state.parts.keys() != self._held.parts.keys():
            ledger.commit(target, copied, max(state.version, copied.version + 1))
        publishing.publish(target, copied, self._published)
        publishing.delete(target, publishing.unpublished_names(target) - state.parts.keys() | retired)

    def _copy_other_files(self, state: Ledger) -> None:
        stamps = {name: it for place in _OTHER_FILES for name, it in self._source.stamps(place).items()}
        stamps = {name: stamp for name, stamp in stamps.items() if not name.endswith(DRAFT_SUFFIX)}
        present = {name for place in _OTHER_FILES for name in self._target.files(place)}
        if self._target.files(site_tables.SITES) and not self._source.files(site_tables.SITES):
            raise InputError(
                f"{site_tables.SITES}/ is missing from {self._source}, so the backup is as it was: "
                f"copy it back from {self._target}"
            )
        changed = [name for name in stamps if name not in present or self._stamps.get(name) != stamps[name]]
        self._check_what_users_said(changed, present - stamps.keys())
        for name in track(changed, "Copying the sites' tables, files", len(changed)):
            self._target.write(name, self._source.read(name))
            self.count += name.endswith(".parquet")
        for name in present - stamps.keys():
            self._target.remove(name)
        self._stamps = stamps
        self._write_marker(state)

    def _check_what_users_said(self, changed: list[str], gone: set[str]) -> None:
        """It cannot be worked out again, so its last sound copy must not follow the lake into damage."""
        for name in filter(site_tables.is_users_file, changed):
            site_tables.read_table(self._source, name)
        for name in filter(site_tables.is_users_file, sorted(gone)):
            if not Redirects(self._source).is_former_key(name.split("/")[1]):
                raise InputError(
                    f"{name} is missing from {self._source}, so the backup is as it was: "
                    f"copy it back from {self._target}"
                )

    def _write_marker(self, state: Ledger) -> None:
        marker = {"lake_id": state.settings and state.settings.lake_id, "stamps": self._stamps}
        self._target.write(BACKUP_MARKER, json.dumps(marker).encode())
