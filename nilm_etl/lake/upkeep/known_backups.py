"""A lake lists its backups, so that what it forgets for good cannot come back with one of them."""

import json
from collections.abc import Callable
from typing import NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake.store import ledger
from nilm_etl.lake.store.writing import BACKUP_MARKER

FILE = "backups.json"


class BackupsReached(NamedTuple):
    changed: list[str]
    missed: list[str]  # unplugged, deleted, written to since, or made when the lake lay elsewhere


def note_backup(lake: Storage, backup: Storage) -> None:
    """Call it under the lake's lock."""
    if (known := _read(lake)).get(str(backup)) != str(lake):
        lake.write(FILE, json.dumps(known | {str(backup): str(lake)}, indent=2).encode())


def share_list(lake: Storage) -> None:
    """A lake that is restored from one backup must know of those that were begun later."""
    listed = lake.read(FILE)
    change_backups(lake, lambda backup: backup.write(FILE, listed))


def change_backups(lake: Storage, change: Callable[[Storage], None]) -> BackupsReached:
    """Call it without the lake's lock, for which a running backup may be waiting.

    A copy of the lake has this list too, but a trial on a copy must not touch the original's backups.
    """
    reached = BackupsReached([], [])
    for place, origin in _read(lake).items():
        if place != str(lake):
            is_changed = origin == str(lake) and _try_change(lake, place, change)
            (reached.changed if is_changed else reached.missed).append(place)
    return reached


def _try_change(lake: Storage, place: str, change: Callable[[Storage], None]) -> bool:
    try:
        backup = Storage.at(place)
        if json.loads(backup.read(BACKUP_MARKER))["lake_id"] != ledger.read_settings(lake).lake_id:
            return False
        change(backup)
    except (OSError, InputError, json.JSONDecodeError):
        return False
    return True


def _read(lake: Storage) -> dict[str, str]:
    """Where the lake lay when each backup was made, by the backup's place."""
    try:
        return json.loads(lake.read(FILE))
    except FileNotFoundError:
        return {}
    except ValueError:
        raise InputError(
            f"{FILE} in {lake} is damaged: delete it, and run `nilm backup` again for each backup"
        ) from None
