"""Removing a site from every file of a lake."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake import made_from, meter_readings, pending, rejections, site_tables
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.site_tables import read_table, site_key, write_table
from nilm_etl.lake.store import entries, publishing
from nilm_etl.lake.store.entries import file_version
from nilm_etl.lake.store.parts import RECORDINGS
from nilm_etl.lake.store.publishing import DAMAGED, UNCLAIMED
from nilm_etl.lake.store.writing import LakeWriter, write_lake
from nilm_etl.lake.upkeep.renaming import check_site, former_names, sites_of
from nilm_etl.lake.upkeep.repair import SITES_FILE

_PARTS_AT_ONCE = 4  # of recordings, in one commit, which holds all their entries in memory


class ErasedSite(NamedTuple):
    names: list[str]  # the last and the former ones
    recordings: int
    outputs: list[str]  # all that are known to have been made from the lake
    months_of_readings: int


def erase_site(lake: Location, site: str, compute: Compute | None, *, only_look: bool) -> ErasedSite:
    """Deliveries are redirected first and the site's folder goes last, so a kill can be made good."""
    storage = Storage.at(lake)
    with write_lake(storage, compute) as writer:
        redirects = Redirects(storage)
        if not redirects.is_erased(site):
            check_site(writer, redirects, site)
        names, outputs = [site, *former_names(storage, site)], made_from.read(storage)
        named = [part for part in writer.ledger.of(RECORDINGS) if site in part.sites]
        count = pc.sum(pc.equal(entries.read_columns(storage, named, ["site"])[0], site)).as_py() or 0
        months = len(meter_readings.months_of(storage, site))
        if not only_look:
            redirects.redirect(site, None)
            origins = _drop_recordings(writer, names)
            _erase_other_files(storage, names, origins)
    return ErasedSite(names, count, sorted(outputs.values()), months)


def erase_from_backup(lake: Storage, backup: Storage, names: list[str], compute: Compute | None) -> None:
    """Remove every site that the lake has erased. The rest of the backup stays as old as it is."""
    with write_lake(backup, compute, stays_backup=True) as writer:
        (redirects := Redirects(backup)).copy_erasures(Redirects(lake))
        erased = list(filter(redirects.is_erased, sites_of(writer)))
        names = [*names, *erased, *(name for site in erased for name in former_names(backup, site))]
        _erase_other_files(backup, names, _drop_recordings(writer, names))


def _drop_recordings(writer: LakeWriter, names: list[str]) -> set[str]:
    """Returns their paths."""
    storage, state, files = writer.storage, writer.ledger, set[tuple[str, str]]()
    while due := [
        it for it in state.parts.values() if it.table == RECORDINGS and not {*names}.isdisjoint(it.sites)
    ]:
        erased = [
            entry for entry in entries.read_entries(storage, due[:_PARTS_AT_ONCE]) if entry.site in names
        ]
        files |= {(entry.origin, file_version(entry.fingerprint)) for entry in erased if not entry.held_at}
        # The same files may be held from when a manifest gave them the wrong site.
        held = entries.find(
            storage, state.of(RECORDINGS, held=True), origin={entry.origin for entry in erased}
        )
        for entry in erased + [it for it in held if (it.origin, file_version(it.fingerprint)) in files]:
            writer.drop(entry)
        writer.commit()
    writer.delete_retired()
    return {origin for origin, _ in files}


def _erase_other_files(storage: Storage, names: list[str], origins: set[str]) -> None:
    keys = set(map(site_key, names))
    meter_readings.unlist(storage, names)
    waiting = pending.read(storage)
    pending.note(storage, [span for span in waiting.spans if span.site not in names])
    pending.clear(storage, waiting.names)
    rejections.write(
        storage,
        {
            origin: it
            for origin, it in rejections.read(storage).items()
            if it.site not in names
            and origin not in origins
            and (it.site or not _mentions(origin + it.reason, names))
        },
    )
    for note, place in made_from.read(storage).items():
        if _mentions(place, names):
            storage.remove(note)
    publishing.delete_drafts(storage, ("", pending.FOLDER, made_from.FOLDER, site_tables.SITES))
    for folder in _unclaimed_folders(storage):
        if _may_hold(storage, folder, names) is not False:
            storage.remove_folder(folder)
    _erase_from_damaged(storage, names, keys)
    for table in (*site_tables.TIME_COLUMNS, site_tables.SITES):
        for key in keys:
            storage.remove_folder(f"{DAMAGED}/{table}/{key}")
            storage.remove_folder(f"{table}/{key}")


def _mentions(text: str, names: list[str]) -> bool:
    return any(whole_word(name).search(text) for name in names)


def whole_word(name: str) -> re.Pattern[str]:
    """So that home-1 is not found in home-12."""
    return re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])")


def _unclaimed_folders(storage: Storage) -> Iterator[str]:
    for day in storage.children(UNCLAIMED):
        yield from (f"{UNCLAIMED}/{day}/{name}" for name in storage.children(f"{UNCLAIMED}/{day}"))


def _may_hold(storage: Storage, folder: str, names: list[str]) -> bool | None:
    """Whether the part in this folder has rows of the site; None if that cannot be read."""
    with suppress(FileNotFoundError, InputError, KeyError):
        sites = read_table(storage, f"{folder}/{folder.rpartition('/')[2]}.parquet")["site"]
        return not {*names}.isdisjoint(sites.unique().to_pylist())
    return None


def _erase_from_damaged(storage: Storage, names: list[str], keys: set[str]) -> None:
    """Other sites' rows stay if they can be read. Waves and unreadable bytes cannot be divided, and go."""
    storage.remove_folder(f"{DAMAGED}/{pending.FOLDER}")
    for name in (meter_readings.INDEX, meter_readings.INDEX.replace(".parquet", site_tables.SPARE_SUFFIX)):
        storage.remove(f"{DAMAGED}/{name}")
    for name in publishing.names_in(storage, DAMAGED):
        folder, sites = f"{DAMAGED}/{name}", None
        with suppress(FileNotFoundError, ValueError):
            sites = json.loads(storage.read(f"{folder}/{SITES_FILE}"))
        holds = _may_hold(storage, folder, names)
        if holds:
            rows = read_table(storage, f"{folder}/{name}.parquet")
            storage.remove_folder(f"{folder}/{name}.zarr")
            write_table(
                storage,
                f"{folder}/{name}.parquet",
                rows.filter(pc.invert(pc.is_in(rows["site"], pa.array(names)))),
            )
        elif holds is None and (sites is None or not keys.isdisjoint(sites)):
            storage.remove_folder(folder)
