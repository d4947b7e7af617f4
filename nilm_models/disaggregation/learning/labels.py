"""Users' labels for events: rows of an exported table, or times to look up in the mains."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import to_utc
from nilm_etl.parsing.numbers import number
from nilm_etl.parsing.sheets import read_sheet
from nilm_etl.sources import Recording
from nilm_etl.sources.tree import single_file
from nilm_models.disaggregation.results import RESERVED_NAMES, Event
from nilm_models.disaggregation.unknown_events import decode_wave

_COLUMNS = ("label", "site", "time", "recording", "channel", "offset_s", "switch", "wave")


@dataclass(frozen=True)
class Label:
    """`place` says where it was written. It holds its event's wave, or says when the event happened."""

    place: str
    appliance: str
    site: str | None = None
    recording: str | None = None
    channel: str | None = None
    switch: str | None = None
    unix_s: float | None = None
    offset_s: float | None = None
    wave: tuple[np.ndarray, float] | None = None


def read_labels(table: str | Path, timezone: str | None, encoding: str | None = None) -> list[Label]:
    """The rows that name an appliance."""
    rows, decimal_mark = read_sheet(single_file(table), _COLUMNS, "label", encoding)
    if any("wave" in row for _, row in rows):  # an exported table, perhaps with totals or notes added
        rows = [(line, row) for line, row in rows if "wave" in row or "switch" in row]
    labels = []
    for line, row in rows:
        if row.get("label", "unknown").lower() not in RESERVED_NAMES:
            try:
                labels.append(_label(f"{table}, line {line}", row, decimal_mark, timezone))
            except InputError as error:
                raise InputError(f"{table}, line {line}: {error}") from None
    if not labels:
        raise InputError(f"{table} names no event: write the appliances in the column `label`, and save it")
    return labels


def archive_labels(recordings: Sequence[Recording]) -> Iterator[Label]:
    """The switchings that an archive's authors marked."""
    for recording in recordings:
        for offset_s, switch, appliance in recording.events:
            place = f"{recording.id} at {offset_s:.2f} s"
            yield Label(place, appliance, recording=recording.id, switch=switch, offset_s=offset_s)


def _label(place: str, row: dict[str, str], decimal_mark: str, timezone: str | None) -> Label:
    if "wave" in row:
        return Label(
            place, row["label"], row.get("site", "").removeprefix("'"), wave=decode_wave(row["wave"])
        )
    switch = row.get("switch", "").lower() or None
    if switch not in (None, "on", "off"):
        raise InputError(f"switch is {row['switch']!r}; it must be on, off or blank")
    recording = row.get("recording", "").replace("\\", "/") or None
    known = place, row["label"], row.get("site"), recording, row.get("channel"), switch
    if "offset_s" in row and (recording or "time" not in row):
        offset_s = number("offset_s", row["offset_s"], decimal_mark)
        if not 0 <= offset_s < np.inf:
            raise InputError(
                f"offset_s is {row['offset_s']!r}; it must be seconds from the recording's start"
            )
        return Label(*known, offset_s=offset_s)
    if "time" in row:
        return Label(*known, unix_s=to_utc(row["time"], timezone).timestamp())
    raise InputError("a label needs a `time`, or an `offset_s` from the start of its `recording`")


class EventIndex:
    """Finds the events that labels mean."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._by_time = sorted((event for event in events if event.time), key=_unix_s)
        self._by_recording: dict[str | None, list[Event]] = {}
        for event in sorted(events, key=_offset_s):
            path = PurePosixPath(event.recording or "")
            for name in {None, event.recording, path.name, path.stem}:
                self._by_recording.setdefault(name, []).append(event)

    def nearest(self, label: Label, within_s: float) -> Event | None:
        if label.unix_s is not None:
            events, clock, at_s = self._by_time, _unix_s, label.unix_s
        else:
            events, clock, at_s = (
                self._by_recording.get(label.recording, []),
                _offset_s,
                label.offset_s or 0.0,
            )
        near = events[
            bisect_left(events, at_s - within_s, key=clock) : bisect_right(events, at_s + within_s, key=clock)
        ]
        fitting = [event for event in near if _fits(label, event)]
        if len({(event.site, label.unix_s or event.recording) for event in fitting}) > 1:
            raise InputError(f"{label.place} fits events in several places: give its `site` or `recording`")
        return min(fitting, key=lambda event: abs(clock(event) - at_s), default=None)


def _fits(label: Label, event: Event) -> bool:
    channel = event.channel if label.channel in event.channel.split("+") else label.channel
    stated = (label.site, event.site), (channel, event.channel), (label.switch, event.switch)
    return all(not given or not found or given.casefold() == found.casefold() for given, found in stated)


def _unix_s(event: Event) -> float:
    return event.unix_s


def _offset_s(event: Event) -> float:
    return event.offset_s
