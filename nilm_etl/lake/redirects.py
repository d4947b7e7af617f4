"""`sites/redirects.json`: where deliveries go for a site that was renamed or erased.

A former name is stored only as its digest, so that an erased home is not named.
"""

import json
import re

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake.site_tables import SITES, site_key
from nilm_etl.lake.store import ledger

FILE = f"{SITES}/redirects.json"
_MOST_WORDS = 32  # and signs, in a site's name: more than a postal address has


class Redirects:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        try:
            self._targets: dict[str, str | None] = json.loads(storage.read(FILE))
        except (FileNotFoundError, NotADirectoryError, ValueError) as error:
            if isinstance(error, ValueError) or ledger.read_settings(storage).has_redirects:
                raise InputError(
                    f"{FILE} in {storage} is missing or damaged, so erased and renamed sites are not known. "
                    "Put it back. If it is gone for good, write {} in its place, and repeat each "
                    "`nilm erase` and `nilm rename` after the next ingest"
                ) from error
            self._targets = {}

    def is_erased(self, site: str | None) -> bool:
        return bool(self._targets) and site is not None and self._targets.get(site_key(site), site) is None

    def names_erased_site(self, text: str) -> bool:
        """Whether any run of the words and signs in a path or a line is an erased site's name."""
        words = list(re.finditer(r"[^\W_]+|\S", text)) if None in self._targets.values() else []
        return any(
            self.is_erased(text[first.start() : last.end()])
            for place, first in enumerate(words)
            for last in words[place : place + _MOST_WORDS]
        )

    def erased_keys(self) -> set[str]:
        return {key for key, target in self._targets.items() if target is None}

    def name_for(self, site: str | None) -> str | None:
        """The name under which a site's deliveries are stored."""
        return self._targets.get(site_key(site)) or site if self._targets and site is not None else site

    def is_former_key(self, key: str) -> bool:
        """Whether the site of this `site_key` was renamed or erased."""
        return key in self._targets

    def former_keys(self, site: str) -> set[str]:
        return {key for key, target in self._targets.items() if target == site}

    def redirect(self, site: str, target: str | None) -> None:
        """Send the site, under all its former names too, to `target`. None skips it."""
        self._targets |= dict.fromkeys({site_key(site), *self.former_keys(site)}, target)
        if target is not None:
            self._targets.pop(site_key(target), None)
        self._save()

    def copy_erasures(self, other: "Redirects") -> None:
        self._targets |= dict.fromkeys(other.erased_keys())
        self._save()

    def _save(self) -> None:
        self._storage.write(FILE, json.dumps(self._targets, indent=2, sort_keys=True).encode())
        ledger.write_settings(self._storage, ledger.read_settings(self._storage)._replace(has_redirects=True))
