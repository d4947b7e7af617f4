"""Finding the site, and the recording or event, that each label means in a lake."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from nilm_etl.batch.identity import digest
from nilm_etl.core.errors import InputError
from nilm_etl.lake import Lake
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.site_tables import site_key, unknown_site
from nilm_etl.parsing.dates import MINUTE_S
from nilm_models.answers import Answer
from nilm_models.answers.recordings import recording_answers
from nilm_models.disaggregation.answered import SAME_EVENT_S
from nilm_models.disaggregation.engine.days import days_touched
from nilm_models.disaggregation.labelling.diaries import CLOCK_ERROR_S
from nilm_models.disaggregation.labelling.events import (
    Placed,
    event_answer,
    exported_answer,
    match_events,
    short_names,
)
from nilm_models.disaggregation.labelling.labels import Label
from nilm_models.disaggregation.lake_days import joined, site_events, site_timezone
from nilm_models.disaggregation.results import Event
from nilm_models.disaggregation.unknown_events import as_text, look_alikes
from nilm_models.health import checked_measurements
from nilm_models.model.card import name_key

_ID_DIGITS = 10  # of each of an id's first two digests
_ENTRY_COLUMNS = ["recording_key", "recording", "site", "kind", "label", "status", "start_time"]
_NEEDS_TIME = "it is a mains, so give the `time` or the `offset_s` of the switching as well"


def question_id(site: str | None, subject: str, channel: str | None) -> str:
    """Finds a row's site and recording again, whatever a spreadsheet makes of names such as 007 or 3-1."""
    return f"q{_short(site_key(site))}-{_short(digest(subject))}-{digest(channel or '')[:4]}"


def recording_timezone(options: str) -> str | None:
    return json.loads(options).get("timezone") if options else None


class LakeIndex:
    """The names of a lake's sites and recordings."""

    def __init__(self, lake: Lake, answers: Sequence[Answer] = ()) -> None:
        self._lake, self.redirects, self.answers = lake, Redirects(lake.storage), answers
        entries = lake.recordings(_ENTRY_COLUMNS).query("status == 'stored'").astype(object)
        self._entries = defaultdict[str | None, list[Any]](list, {it.site: [] for it in answers})
        for entry in entries.where(entries.notna(), None).itertuples():
            self._entries[entry.site].append(entry)
        in_force = (answer.label for answer in answers if not answer.withdrawn)
        self.types: list[str] = [*entries["label"].value_counts().index, *in_force]  # the commonest first
        self._named: dict[str | None, dict[str, list[Any]]] = {}

    def site_named(self, name: str) -> str | None:
        """Raises InputError unless the name fits one site."""
        for spelling in (name, name.removeprefix("'")):
            if (site := self.redirects.name_for(spelling)) in self._entries:
                return site
        if not (found := self._sites_by_loose_name.get(_loose(name), [])):
            raise unknown_site(self._lake.storage, name, self._entries)
        if len(found) > 1:
            raise InputError(f"the lake has several sites like {name!r}: write one of {', '.join(found)}")
        return found[0]

    def mains_key(self, answer: Answer) -> str | None:
        """Of the recording that holds an event. A meter may give each night's file the same name."""
        if answer.kind != "event" or answer.site not in self._entries:
            return None
        found = [it for it in self._entries_named(answer.site, answer.recording) if it.kind == "mains"]
        if answer.time:
            begun = (it for it in found if it.start_time and it.start_time <= answer.time)
            found = sorted(begun, key=lambda it: it.start_time)
        return found[-1].recording_key if found else None

    def place(
        self, labels: Sequence[Label], timezone: str | None, within_s: float
    ) -> tuple[list[Placed], list[str]]:
        """The labels that fit, each as an answer, and why the others were left out."""
        placed, unused = list[Placed](), list[str]()
        recordings, timed = list[tuple[Label, str]](), defaultdict[str | None, list[Label]](list)
        for given in labels:
            try:
                label = replace(given, site=self._site_of(given))
                if label.is_owned:
                    placed.append((label, Answer(label.site, "owns", label.appliance)))
                elif label.wave is not None:
                    placed.append((label, exported_answer(label)))
                elif (entry := self._entry_of(label)) is not None and entry.kind != "mains":
                    recordings.append((label, entry.recording_key))
                else:
                    timed[label.site].append(replace(label, recording=entry.recording) if entry else label)
            except InputError as error:
                unused.append(f"{given.place}: {error}")
        for found, missed in (
            self._of_recordings(recordings),
            *(self._of_events(site, own, timezone, within_s) for site, own in timed.items()),
        ):
            placed, unused = placed + found, unused + missed
        return placed, unused

    @cached_property
    def _sites_by_loose_name(self) -> dict[str, list[str]]:
        sites = defaultdict(list)
        for site in filter(None, self._entries):
            sites[_loose(site)].append(site)
        return sites

    @cached_property
    def _sites_by_id(self) -> dict[str, str | None]:
        return {
            f"q{_short(key)}": site
            for site in self._entries
            for key in (site_key(site), *(self.redirects.former_keys(site) if site else ()))
        }

    def _site_of(self, label: Label) -> str | None:
        if label.question and (start := label.question.lower().partition("-")[0]) in self._sites_by_id:
            return self._sites_by_id[start]
        if label.site:
            return self.site_named(label.site)
        sites = list(self._entries)
        if label.recording or label.time:
            mains = self._lake.mains_sites()
            sites = mains if label.time else [it for it in sites if self._entries_named(it, label.recording)]
        if len(sites) != 1 and None not in sites:
            raise InputError("the lake has several sites, so give its `site`")
        return sites[0] if len(sites) == 1 else None

    def _entries_named(self, site: str | None, name: str | None) -> list[Any]:
        """By id, name or short name, in that order."""
        if site not in self._named:
            named = self._named[site] = defaultdict(list)
            for entry in self._entries[site]:
                ids = f"id {_short(digest(entry.recording_key))}", f"exactly {entry.recording}"
                for key in {*ids, *map(_loose, short_names(entry.recording))}:
                    named[key].append(entry)
        return self._named[site].get(f"exactly {name}") or self._named[site].get(_loose(name or ""), [])

    def _entry_of(self, label: Label) -> Any:
        """None for a label that goes by the clock."""
        found = self._entries_named(label.site, label.recording)
        if label.time or label.offset_s is not None:
            return found[0] if len(found) == 1 and (found[0].kind != "mains" or not label.time) else None
        asked = self._named[label.site].get(f"id {[*(label.question or '').lower().split('-'), ''][1]}")
        if asked and asked[0] not in found and any(entry.recording == label.recording for entry in found):
            raise InputError(
                "its `question` is about another recording: empty that cell, or put the name back"
            )
        if len(found := asked or found) != 1:
            count = "several recordings" if found else "no recording"
            raise InputError(
                f"its site has {count} of that name: write it as in the lake's `recording` column"
            )
        return found[0]

    def _of_recordings(self, labels: list[tuple[Label, str]]) -> tuple[list[Placed], list[str]]:
        channels, placed, unused = defaultdict(list), [], []
        for blank in recording_answers(self._lake, {key for _, key in labels}):
            channels[blank.recording_key].append(blank)
        for label, key in labels:
            end = (label.question or "").lower()[-4:]
            found = [it for it in channels[key] if question_id(it.site, key, it.channel)[-4:] == end] or [
                it for it in channels[key] if _loose(label.channel or "") in ("", _loose(it.channel or ""))
            ]
            placed += [(label, blank.named(label.appliance)) for blank in found]
            unused += [] if found else [f"{label.place}: that recording has no steady cycle on that channel"]
        return placed, unused

    def _of_events(
        self, site: str | None, labels: list[Label], timezone: str | None, within_s: float
    ) -> tuple[list[Placed], list[str]]:
        zone = timezone or site_timezone(self._lake, site)
        labels = [label.in_zone(zone) for label in labels]
        events = site_events(self._lake, site, self._days(site, labels, within_s))
        placed, unused = list[Placed](), list[str]()
        for label in labels:
            if label.time is None and label.offset_s is None:
                event = _only_load([it for it in events if it.recording == label.recording])
                placed += [(label, event_answer(event, label.appliance))] if event else []
                unused += [] if event else [f"{label.place}: {_NEEDS_TIME}"]
        timed = [label for label in labels if label.time or label.offset_s is not None]
        for is_exact, reach_s in ((True, SAME_EVENT_S), (False, within_s)):
            found, missed = match_events([it for it in timed if it.is_exact == is_exact], events, reach_s)
            placed, unused = placed + found, unused + missed
        return placed, unused

    def _days(self, site: str | None, labels: list[Label], within_s: float) -> list[range]:
        reach_s = max(within_s, CLOCK_ERROR_S) + MINUTE_S
        spans_s = [(it.unix_s - reach_s, it.unix_s + reach_s) for it in labels if it.unix_s is not None]
        if names := {label.recording for label in labels if label.time is None}:
            rows = checked_measurements(self._lake, site, columns=["recording", "start", "stop"]).to_pylist()
            spans_s += [
                (row["start"].timestamp(), row["stop"].timestamp())
                for row in rows
                if row["start"] and not names.isdisjoint([None, *short_names(row["recording"])])
            ]
        return joined(days_touched(*span_s) for span_s in spans_s)


def _only_load(events: list[Event]) -> Event | None:
    """A mains in which one appliance switches needs no time."""
    return events[0] if len(set(look_alikes(events))) == 1 else None


def _short(key: str) -> str:
    return key[:_ID_DIGITS]


def _loose(name: str) -> str:
    """What is left of a name after a spreadsheet, which makes 007 a number."""
    key = name_key(as_text(name).lstrip("'").replace("\\", "/"))
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", key)
