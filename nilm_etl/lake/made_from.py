"""Where models and results that were made from a lake were written, so that `erase` can point to them."""

from collections.abc import Sequence
from contextlib import suppress

from nilm_etl.batch.identity import digest
from nilm_etl.core.paths import Location, one_or_many
from nilm_etl.core.storage import Storage
from nilm_etl.lake.store import ledger

FOLDER = "made-from"


def note(lakes: Location | Sequence[Location], output: Location) -> None:
    """A lake that cannot be written to, or that is of format 1, stays as it is."""
    place = str(Storage.at(output))
    name = f"{FOLDER}/{digest(place)}"
    for storage in map(Storage.at, one_or_many(lakes)):
        with suppress(OSError):
            if ledger.read_settings(storage).format_version > 1 and not storage.exists(name):
                storage.write(name, place.encode(errors="surrogateescape"))


def read(storage: Storage) -> dict[str, str]:
    """Each output's path or URL, by the name of its note."""
    names = (f"{FOLDER}/{name}" for name in storage.children(FOLDER) if not name.startswith("."))
    return {name: storage.read(name).decode(errors="surrogateescape") for name in names}
