"""Finding the events that labels mean."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import MINUTE_S
from nilm_models.answers import Answer
from nilm_models.disaggregation.labelling.diaries import CLOCK_ERROR_S, match_minutes
from nilm_models.disaggregation.labelling.labels import Label
from nilm_models.disaggregation.results import Event, is_named
from nilm_models.model.card import name_key

WITHIN_S = 2.0

Placed = tuple[Label, Answer]


def match_events(
    labels: Sequence[Label], events: Sequence[Event], within_s: float
) -> tuple[list[Placed], list[str]]:
    """The labels that fit an event, each as an answer, and why the others were left out."""
    index = _EventIndex(events)
    found = {label: event for label in labels if (event := index.nearest(label, within_s))}
    reasons = dict.fromkeys(labels, f"no event within {within_s:g} s")
    for diary in _minute_diaries(labels):
        if any(entry not in found for entry in diary):  # or else its times are exact, and happen to be round
            found = {label: event for label, event in found.items() if label not in diary}
            found |= _match_diary(diary, index, events, max(within_s, CLOCK_ERROR_S), reasons)
    used = {replace(label, place="") for label in found}  # a row may have been copied by mistake
    unused = [f"{it.place}: {reasons[it]}" for it in labels if replace(it, place="") not in used]
    claims = defaultdict[Event, list[Label]](list)
    for label, event in found.items():
        claims[event].append(label)
    placed = []
    for event, rivals in claims.items():
        if len({name_key(label.appliance) for label in rivals}) > 1:  # two appliances, and one step
            unused += [f"{label.place}: another label fits the same event" for label in rivals]
        else:
            placed.append((rivals[0], event_answer(event, rivals[0].appliance)))
    return placed, unused


def event_answer(event: Event, name: str) -> Answer:
    return Answer(
        *(event.site, "event", name, event.recording, event.channel),
        offset_s=event.offset_s,
        time=event.time,
        wave=event.wave,
        frequency_hz=event.frequency_hz,
    )


def exported_answer(label: Label) -> Answer:
    """Of a label that holds its event's wave."""
    wave, frequency_hz = label.wave or (None, None)
    return Answer(
        *(label.site, "event", label.appliance, label.recording, label.channel),
        offset_s=label.offset_s,
        time=label.time,
        wave=wave,
        frequency_hz=frequency_hz,
    )


def _minute_diaries(labels: Sequence[Label]) -> list[dict[Label, None]]:
    """Each table's entries for each site, if none of them has seconds."""
    diaries = defaultdict[tuple[str, str], dict[Label, None]](dict)
    for label in labels:
        if label.time and not label.is_exact and is_named(label.appliance):
            diaries[label.place.rpartition(", line")[0], name_key(label.site or "")][label] = None
    return [diary for diary in diaries.values() if not any((entry.unix_s or 0) % 60 for entry in diary)]


def _match_diary(
    diary: dict[Label, None],
    index: "_EventIndex",
    events: Sequence[Event],
    error_s: float,
    reasons: dict[Label, str],
) -> dict[Label, Event]:
    nearest = {entry: index.nearest(entry, error_s + MINUTE_S) for entry in diary}
    for entry, event in nearest.items():
        reasons[entry] = (
            "no event near that minute stands out as this appliance; note another use of it"
            if event
            else f"no event within {error_s:g} s of that minute"
        )
    found = dict[Label, Event]()
    for site in {event.site for event in nearest.values() if event}:
        entries = [entry for entry, event in nearest.items() if event and event.site == site]
        found |= match_minutes(entries, [it for it in events if it.site == site and it.time], error_s)
    return found


class _EventIndex:
    def __init__(self, events: Sequence[Event]) -> None:
        self._by_time = sorted((event for event in events if event.time), key=_unix_s)
        self._by_recording: dict[str | None, list[Event]] = {}
        for event in sorted(events, key=_offset_s):
            for name in {None, *short_names(event.recording or "")}:
                self._by_recording.setdefault(name, []).append(event)

    def nearest(self, label: Label, within_s: float) -> Event | None:
        if label.unix_s is not None:
            events, clock, at_s = self._by_time, _unix_s, label.unix_s
        else:
            events, clock = self._by_recording.get(label.recording, []), _offset_s
            at_s = label.offset_s or 0.0
        near = events[
            bisect_left(events, at_s - within_s, key=clock) : bisect_right(events, at_s + within_s, key=clock)
        ]
        fitting = [event for event in near if label.fits(event)]
        if len({(event.site, label.unix_s or event.recording) for event in fitting}) > 1:
            raise InputError(f"{label.place} fits events in several places: give its `site` or `recording`")
        return min(fitting, key=lambda event: abs(clock(event) - at_s), default=None)


def short_names(recording: str) -> tuple[str, ...]:
    """What a user may call a recording."""
    return recording, PurePosixPath(recording).name, PurePosixPath(recording).stem


def _unix_s(event: Event) -> float:
    return event.unix_s


def _offset_s(event: Event) -> float:
    return event.offset_s
