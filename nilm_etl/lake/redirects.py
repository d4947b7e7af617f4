"""`sites/redirects.json`: where deliveries go for a site that was renamed or erased.

A former name is stored only as its digest, so that an erased home is not named.
"""

import json
import re
from itertools import combinations_with_replacement

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake.site_tables import SITES, site_key
from nilm_etl.lake.store import ledger

FILE = f"{SITES}/redirects.json"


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

    def names_erased_site(self, path: str) -> bool:
        """Whether any run of a path's words is an erased site's name."""
        words = list(re.finditer(r"[^\W_]+", path)) if self._targets else []
        return any(
            self.is_erased(path[first.start() : last.end()])
            for first, last in combinations_with_replacement(words, 2)
        )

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
        self._storage.write(FILE, json.dumps(self._targets, indent=2, sort_keys=True).encode())
        ledger.write_settings(self._storage, ledger.read_settings(self._storage)._replace(has_redirects=True))
