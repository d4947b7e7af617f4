"""The sites of a lake that have mains, and what keeps their history from being whole."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

from nilm_etl.core.compute import Compute
from nilm_etl.core.paths import Location
from nilm_etl.core.wording import counted
from nilm_etl.lake import meter_readings, open_lake, pending, rejections
from nilm_etl.lake.site_tables import unknown_site
from nilm_models.answers.awaiting import sites_with_new_answers
from nilm_models.health.meter import has_new_corrections

Result = TypeVar("Result")

_UPDATE = "run `nilm disaggregate --lake`, with your --model."
_NAMES_LISTED = 5
_BRIEF_SITE_DAYS, _SMALL_SITE_DAYS = 5_000, 500_000  # about a second of work, and about a minute
_SITE_OVERHEAD_DAYS = 30  # opening a site's files and writing its page take as long as reading these


class Fleet:
    """`last_samples` has every site, or `only` those named, in the order of their names."""

    def __init__(self, location: Location, only: Collection[str] = ()) -> None:
        lake = open_lake(location)
        self.storage, self._spans = lake.storage, lake.history_spans()
        self.pending = {span.site for span in pending.read(lake.storage).spans}
        self.without_history = Counter(site for site, _ in lake.without_history())
        self.set_aside = Counter(rejection.site for rejection in rejections.read(lake.storage).values())
        self.last_samples: dict[str | None, datetime | None] = {
            site: self._spans.get(site, (None, None))[1]
            for site in sorted(self._spans.keys() | self.without_history.keys(), key=site_name)
        }
        if only:
            self._keep(only)
        self.pending &= self.last_samples.keys()
        self.answered = sites_with_new_answers(lake.storage, self.last_samples)
        meters = meter_readings.read_index(lake.storage).keys() & self.last_samples.keys()
        self.corrected = {site for site in meters if site and has_new_corrections(lake.storage, site)}

    def _keep(self, sites: Collection[str]) -> None:
        known = self.last_samples.keys() | self.set_aside.keys()
        if unknown := sorted(set(sites) - known):
            raise unknown_site(self.storage, unknown[0], known)
        self.last_samples = {site: last for site, last in self.last_samples.items() if site in sites}
        self.set_aside = Counter({site: count for site, count in self.set_aside.items() if site in sites})

    def map(
        self, function: Callable[[str | None], Result], compute: Compute | None, most_days: int
    ) -> Iterator[Result]:
        """Each site's result, in order. `function` reads up to `most_days` of a site."""
        sites = list(self.last_samples)
        spans = (self._spans.get(site, (None, None)) for site in sites)
        days = sum(min((last - first).days + 1, most_days) for first, last in spans if first and last)
        days += _SITE_OVERHEAD_DAYS * len(sites)
        with (compute or Compute()).session(most_workers=len(sites)) as session:
            is_brief = days < _BRIEF_SITE_DAYS
            is_small = not is_brief and days < _SMALL_SITE_DAYS
            yield from session.map(function, sites, "Reading sites", brief=is_brief, small=is_small)

    def span_note(self) -> list[str]:
        """For someone who has asked for days that have no data."""
        if not (times := [time for span in self._spans.values() for time in span if time]):
            return []
        return [f"The lake's data runs from {min(times):%Y-%m-%d} to {max(times):%Y-%m-%d}, in UTC."]

    def notes_by_site(self) -> dict[str | None, list[str]]:
        return {site: notes for site in self.last_samples if (notes := self._notes([site]))}

    def notes(self) -> list[str]:
        """A site all of whose files were set aside is in no table, so this is all that is said of it."""
        return self._notes(sorted(self.last_samples.keys() | self.set_aside.keys(), key=site_name))

    def _notes(self, sites: list[str | None]) -> list[str]:
        """Sentences on what the figures of these sites lack."""
        notes = []
        if waiting := [site for site in sites if site in self.pending]:
            notes.append(
                f"Mains of {_listed(waiting)} is new or has changed, and is not in these figures yet: "
                + _UPDATE
            )
        if answered := [site for site in sites if site in self.answered]:
            notes.append(
                f"The answers of {_listed(answered)} have changed, and are not in these figures yet: "
                + _UPDATE
            )
        if corrected := [site for site in sites if site in self.corrected]:
            notes.append(
                f"The corrections of {_listed(corrected)} have changed, and are not in these figures yet: "
                "run `nilm readings disaggregate --lake`, with your --model."
            )
        if old := [site for site in sites if site in self.without_history]:
            recordings = counted(sum(self.without_history[site] for site in old), "mains recording")
            notes.append(
                f"There is no history for {recordings} of {_listed(old)}, which release 0.1.0 ingested. "
                "Ingest the files again, if they still exist."
            )
        if unread := [site for site in sites if site in self.set_aside]:
            recordings = counted(sum(self.set_aside[site] for site in unread), "recording")
            whose = "with no known site" if unread == [None] else f"of {_listed(unread)}"
            notes.append(
                f"Ingest set aside {recordings} {whose}. The lake's {rejections.FILE} says why: "
                "mend the files or their settings, and ingest again."
            )
        return notes


def site_name(site: str | None) -> str:
    return "(no name)" if site is None else site


def _listed(sites: Sequence[str | None]) -> str:
    names = ", ".join(map(site_name, sites[:_NAMES_LISTED])) + (", ..." if sites[_NAMES_LISTED:] else "")
    return names if len(sites) == 1 else f"{counted(len(sites), 'site')} ({names})"
