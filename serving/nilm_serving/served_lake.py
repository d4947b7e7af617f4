"""The lake that is served: its sites as they are now, and who may see which. Every call here may block."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial

import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake import Lake, meter_readings, pending, redirects, site_tables
from nilm_etl.lake.site_tables import site_key
from nilm_etl.lake.store import ledger
from nilm_models.answers import SiteAnswers, read_answers
from nilm_serving import keys
from nilm_serving.cached import Cached, Value
from nilm_serving.limits import Refusal

_SITES_WITH_CACHED_ANSWERS = 1024  # more live feeds than one worker carries
# At a URL each look is a request that takes time and is paid for. On a disk every call looks.
_TRUST_S, _TRUST_ANSWERS_S = 1.0, 30.0

Span = tuple[datetime | None, datetime | None]


@dataclass(frozen=True)
class Caller:
    """One who has a key. `site_keys` is None if it opens every site."""

    site_keys: frozenset[str] | None = None


class ServedLake:
    def __init__(self, location: Location) -> None:
        self.storage = storage = Storage.at(location)
        self._known: set[str] = set()
        self._keys = self._cached([keys.FILE], partial(keys.read_keys, storage))
        self._redirects = self._cached([redirects.FILE], partial(redirects.Redirects, storage))
        self._spans = self._cached([ledger.FOLDER, meter_readings.INDEX], self._read_spans)
        self._answers = lru_cache(_SITES_WITH_CACHED_ANSWERS)(self._cached_answers)
        self.pending = Cached(partial(pending.file_names, storage), self._read_pending, 0)

    def caller(self, key: bytes) -> Caller | None:
        with reading_lake():
            stored = self._keys().keys.get(keys.key_digest(key))
        return Caller(stored.sites) if stored else None

    def sites(self, caller: Caller) -> dict[str, Span]:
        """The caller's sites that have mains, in order, each with its first and last sample."""
        moved, spans = self._redirects(), self._spans()
        return {site: span for site, span in spans.items() if span and _is_open(site, caller, moved)}

    def check(self, site: str, caller: Caller) -> None:
        """Nothing of a site is read for a caller who may not see it, so even the delay tells nothing."""
        moved = self._redirects()
        if not _is_open(site, caller, moved) or not (
            site in self._known
            or site_tables.month_files(self.storage, "health", site)  # spares reading the ledger
            or moved.former_keys(site)
            or site in self._spans()
        ):
            raise Refusal(404, "There is no such site. /sites lists those that this key opens.")
        self._known.add(site)

    def check_not_moving(self, site: str) -> None:
        """A rename moves a site's files one by one."""
        former = self._redirects().former_keys(site)
        if any(self.storage.files(f"{table}/{key}") for key in former for table in site_tables.TIME_COLUMNS):
            raise Refusal(503, "The site is being renamed. Try again shortly.")

    def answers(self, site: str, caller: Caller) -> SiteAnswers:
        """A device may still send the name that its site had before a rename, as its files may."""
        with reading_lake():
            site = str(self._redirects().name_for(site))
            self.check(site, caller)
            return self._answers(site)()

    def _cached(
        self, places: list[str], read: Callable[[], Value], trust_s: float = _TRUST_S
    ) -> Cached[Value]:
        return Cached(
            lambda: list(map(self.storage.stamps, places)), read, 0 if self.storage.is_local else trust_s
        )

    def _cached_answers(self, site: str) -> Cached[SiteAnswers]:
        read = partial(read_answers, self.storage, site)
        return self._cached([site_tables.site_folder(site)], read, _TRUST_ANSWERS_S)

    def _read_spans(self) -> dict[str, Span | None]:
        lake = Lake(self.storage)
        spans = lake.history_spans()
        return {site: spans.get(site) for site in lake.sites()}

    def _read_pending(self) -> pa.Table:
        return pending.read_rows(self.storage, pending.file_names(self.storage))


def _is_open(site: str, caller: Caller, moved: redirects.Redirects) -> bool:
    """A key follows its site through a rename."""
    if moved.is_erased(site) or moved.name_for(site) != site:
        return False
    allowed = caller.site_keys
    return allowed is None or not allowed.isdisjoint({site_key(site), *moved.former_keys(site)})


@contextmanager
def reading_lake() -> Iterator[None]:
    """The lake's errors are not the caller's, and their text shows where the lake lies."""
    try:
        yield
    except Refusal:
        raise
    except (InputError, OSError) as error:
        logging.getLogger("nilm").error("The lake cannot be read: %s", error)
        raise Refusal(503, "The lake cannot be read. The service's log has the cause.") from None
