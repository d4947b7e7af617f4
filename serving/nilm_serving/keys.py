"""API keys that open only certain sites. The lake holds digests of the keys and of their sites' names."""

import hashlib
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from pydantic import BaseModel, ValidationError

from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.lake import open_lake
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.site_tables import SITES, site_key, unknown_site
from nilm_etl.lake.upkeep import known_backups
from nilm_serving.settings import new_key

FILE = f"{SITES}/keys.json"
_LOCK_FOLDER = ".keys"  # not the lake's own lock, so that revoking never waits for a night's run


class StoredKey(BaseModel):
    id: str
    sites: frozenset[str]  # by `site_key`, as they were named when the key was made
    created: datetime


class KeyFile(BaseModel):
    format_version: Literal[1] = 1
    keys: dict[str, StoredKey] = {}  # by `key_digest`


@dataclass(frozen=True)
class SiteKey:
    """A key for certain sites.

    Attributes
    ----------
    id : str
        Names the key in `revoke_keys`. It is no secret.
    sites : list of str
        The sites that it opens, by their present names.
    created : datetime
        In UTC.
    key : str or None
        The secret, which is known only when the key is made.
    """

    id: str
    sites: list[str]
    created: datetime
    key: str | None = None


def add_keys(lake: Location, sites: Sequence[str] = (), *, each: bool = False) -> list[SiteKey]:
    """Make a key for some of a lake's sites, or a key for each. A running service takes them at once.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    sites : list of str
        The sites that the key opens.
    each : bool
        Make a key for each of `sites`, or with none, for each site with mains that has no key of its own.

    Returns
    -------
    list of SiteKey
        With their secrets, which cannot be read again.

    Raises
    ------
    InputError
        If the lake has no such site, or neither `sites` nor `each` is given.
    """
    opened = open_lake(lake)
    if not sites and not each:
        raise InputError("name the key's sites with --site, or give --each for a key a site")
    if absent := set(sites).difference(opened.sites()):
        raise unknown_site(opened.storage, min(absent), opened.sites())
    with _editing(opened.storage) as file:
        if not sites:
            served = {it.sites[0] for it in _described(lake, file.keys.values()) if len(it.sites) == 1}
            sites = [site for site in opened.history_spans() if site is not None and site not in served]
        names, now = sorted(set(sites)), datetime.now(UTC).replace(microsecond=0)
        groups = [[name] for name in names] if each else [names]
        made = [SiteKey(f"key-{secrets.token_hex(6)}", group, now, new_key()) for group in groups]
        for it in made:
            stored = StoredKey(id=it.id, sites=frozenset(map(site_key, it.sites)), created=now)
            file.keys[key_digest(str(it.key).encode())] = stored
    return made


def list_keys(lake: Location) -> list[SiteKey]:
    """List a lake's keys, the oldest first, without their secrets.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.

    Returns
    -------
    list of SiteKey

    Raises
    ------
    InputError
        If there is no lake there, or its keys are damaged.
    """
    return _described(lake, read_keys(Storage.at(lake)).keys.values())


def revoke_keys(lake: Location, keys: Sequence[str] = (), *, sites: Sequence[str] = ()) -> list[SiteKey]:
    """Revoke keys, in the lake and in its backups. A running service refuses them from its next call.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    keys : list of str
        The keys' ids, or the keys themselves.
    sites : list of str
        Revoke every key that opens one of these sites, whatever else it opens.

    Returns
    -------
    list of SiteKey
        Those that were revoked.

    Raises
    ------
    InputError
        If one of `keys` or `sites` matches no key. Nothing is revoked then.
    """
    if not keys and not sites:
        raise InputError("name the keys to revoke, or a site with --site")
    with _editing(open_lake(lake).storage) as file:
        known = dict(zip(file.keys, _described(lake, file.keys.values()), strict=True))
        digests = {it.id: digest for digest, it in known.items()}
        chosen = {digests.get(key) or key_digest(key.encode()) for key in keys}
        if not chosen <= known.keys():
            raise InputError("one of these keys is unknown, so none was revoked: see `nilm keys list`")
        if absent := set(sites).difference(*(it.sites for it in known.values())):
            raise InputError(f"no key opens the site {min(absent)!r}, so none was revoked")
        chosen |= {digest for digest, it in known.items() if not set(sites).isdisjoint(it.sites)}
        file.keys = {digest: it for digest, it in file.keys.items() if digest not in chosen}
    storage = Storage.at(lake)
    for place in known_backups.change_backups(storage, partial(_revoke_in_backup, storage)).missed:
        log.warning("The backup %s may still hold revoked keys: run `nilm backup` on it, or delete it", place)
    return [it for digest, it in known.items() if digest in chosen]


def _revoke_in_backup(lake: Storage, backup: Storage) -> None:
    with exclusive(backup):  # a backup under way may have read the keys before they were revoked
        file, valid = read_keys(backup), read_keys(lake).keys
        if not file.keys.keys() <= valid.keys():
            file.keys = {digest: it for digest, it in file.keys.items() if digest in valid}
            backup.write(FILE, file.model_dump_json().encode())


def key_digest(key: bytes) -> str:
    """Keys are long and random, so a quick hash is enough."""
    return hashlib.sha256(key).hexdigest()


def read_keys(storage: Storage) -> KeyFile:
    try:
        return KeyFile.model_validate_json(storage.read(FILE))
    except FileNotFoundError:
        return KeyFile()
    except ValidationError:
        raise InputError(
            f"{FILE} in {storage} is damaged: put it back, or delete it and make new keys"
        ) from None


def _described(lake: Location, stored: Iterable[StoredKey]) -> list[SiteKey]:
    opened = open_lake(lake)
    redirects = Redirects(opened.storage)
    names = {key: site for site in opened.sites() for key in (site_key(site), *redirects.former_keys(site))}
    return [
        SiteKey(it.id, sorted({names[key] for key in it.sites if key in names}), it.created) for it in stored
    ]


@contextmanager
def _editing(storage: Storage) -> Iterator[KeyFile]:
    with exclusive(storage.folder(_LOCK_FOLDER)):
        file = read_keys(storage)
        yield file
        storage.write(FILE, file.model_dump_json().encode())
