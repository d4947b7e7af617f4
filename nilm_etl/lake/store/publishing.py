"""Making the lake's folders match its ledger. Only files that the ledger itself has retired are deleted."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain

from nilm_etl.batch.problems import list_problems
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import DRAFT_SUFFIX, Storage
from nilm_etl.lake.store import ledger
from nilm_etl.lake.store.ledger import PUBLISHED_FOLDERS, Ledger
from nilm_etl.lake.store.parts import ARRAYS, FEATURES, HOLDING, RECORDINGS, STAGED, Part, arrays_of, name_in

DAMAGED = "damaged"
UNCLAIMED = f"{HOLDING}/unclaimed"


def published_files(storage: Storage) -> dict[str, str]:
    """Each Parquet file that is named as a part, and its name."""
    paths = chain.from_iterable(storage.each(storage.files, PUBLISHED_FOLDERS))
    return {
        path: name
        for path in paths
        if path.endswith(".parquet") and not path.startswith(UNCLAIMED) and (name := name_in(path))
    }


def names_in(storage: Storage, folder: str) -> set[str]:
    return {name for child in storage.children(folder) if (name := name_in(child))}


def check_files(storage: Storage, state: Ledger, published: dict[str, str]) -> None:
    """Stop unless the files are those of the ledger, since a run could otherwise take data for leftovers."""
    staged, arrays = names_in(storage, STAGED), names_in(storage, ARRAYS)
    parts = state.parts.values()
    missing = [
        part.published for part in parts if part.published not in published and part.name not in staged
    ]
    missing += [part.arrays for part in parts if part.table == FEATURES and part.name not in arrays]
    if missing:
        raise InputError(
            f"{len(missing):,} of the files of {storage} are missing, so nothing was changed:\n"
            f"{list_problems(sorted(missing))}\n"
            "Put them back. If they are gone for good, `nilm verify --repair` goes on without them"
        )
    known = {part.published for part in parts}
    unknown = [path for path, name in published.items() if path not in known and name not in state.retired]
    unknown += map(arrays_of, (arrays - state.parts.keys()) & names_in(storage, DAMAGED) - state.retired)
    if unknown:
        raise InputError(
            f"the ledger of {storage} does not know {len(unknown):,} of its files, so nothing was changed:\n"
            f"{list_problems(sorted(unknown))}\n"
            "The ledger may be older than they are. `nilm verify --repair` takes them in"
        )


def publish(storage: Storage, state: Ledger, published: dict[str, str]) -> None:
    """Old files leave before new ones arrive, so that no row shows twice. `published` is kept up to date."""
    leaving = [path for path, name in published.items() if name in state.retired]
    arriving = [part for part in state.parts.values() if part.published not in published]
    if arriving and storage.type_of(RECORDINGS) == "file":  # format 1 had one file of this name
        storage.remove(RECORDINGS)

    def take_away(path: str) -> None:
        storage.move(path, f"{STAGED}/{published.pop(path)}")

    def bring_in(part: Part) -> None:
        storage.move(part.staged, part.published)
        published[part.published] = part.name

    for table in sorted({path.partition("/")[0] for path in [*leaving, *(it.folder for it in arriving)]}):
        storage.each(take_away, [path for path in leaving if path.partition("/")[0] == table])
        # Newest first: those hold the rows that have just left.
        storage.each(
            bring_in, sorted((it for it in arriving if it.folder.partition("/")[0] == table), reverse=True)
        )
    storage.flush({path.rpartition("/")[0] for path in [*leaving, *(part.published for part in arriving)]})
    for version in ledger.versions(storage):
        if version < state.version:
            storage.remove(ledger.version_name(version))


def files_of(storage: Storage, part: Part) -> list[str]:
    return [part.staged, *(storage.files(part.arrays) if part.table == FEATURES else ())]


def unpublished_names(storage: Storage) -> set[str]:
    return names_in(storage, ARRAYS) | names_in(storage, STAGED)


def delete(storage: Storage, names: Iterable[str]) -> None:
    def delete_part(name: str) -> None:
        storage.remove_folder(arrays_of(name))
        storage.remove(f"{STAGED}/{name}")

    storage.each(delete_part, names)


def hold_unclaimed(storage: Storage, names: Iterable[str]) -> None:
    """What a run wrote and never committed waits under today's date."""
    for name in names:
        with suppress(OSError):  # a killed run's worker may still be writing there; the next run tries again
            move_part(storage, name, f"{STAGED}/{name}", unclaimed_folder(name))


def unclaimed_folder(name: str) -> str:
    return f"{UNCLAIMED}/{datetime.now(UTC):%Y-%m-%d}/{name}"


def move_part(storage: Storage, name: str, parquet: str, folder: str) -> None:
    """Move what there is of a part into a folder of its own."""
    storage.move_folder(arrays_of(name), f"{folder}/{name}.zarr")
    with suppress(FileNotFoundError):
        storage.move(parquet, f"{folder}/{name}.parquet")


def delete_drafts(storage: Storage, folders: Iterable[str] = ("", ledger.FOLDER)) -> None:
    for folder in folders:
        for name in storage.children(folder):
            if name.startswith(".") and name.endswith(DRAFT_SUFFIX):
                storage.remove(f"{folder}/{name}".lstrip("/"))
