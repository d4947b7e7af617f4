"""A source's recordings, each beside what the lake has from the same path."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple, cast

from nilm_etl.batch.blocks import Opened
from nilm_etl.batch.identity import digest
from nilm_etl.batch.samples import head_digest
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake.ingestion.circuits import option
from nilm_etl.lake.ingestion.extraction import Hints, Outcome
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.store import entries
from nilm_etl.lake.store.entries import Entry, file_version
from nilm_etl.lake.store.ledger import Ledger
from nilm_etl.lake.store.parts import RECORDINGS, Part
from nilm_etl.signal.columns import FEATURE_VERSION
from nilm_etl.sources import Recording, SourceOptions, open_recording
from nilm_etl.sources.files import LocalFile

_AT_ONCE = 2**16  # recordings looked up in one scan of the entries, which bounds the memory
_SIGNAL_OPTIONS = ("voltage_column", "current_column", "time_column", "voltage_scale", "current_scale")
_HISTORY_OPTIONS = ("site", "start_time", "timezone", "voltage_scale", "current_scale")


class Delivery(NamedTuple):
    recording: Recording  # under the site's name in the lake
    fingerprint: str  # this and the site are as delivered, so that a rename makes no file look new
    site: str | None
    earlier: Sequence[Entry]  # from its path, or from other circuits of its file
    current: Entry | None  # the entry that makes reading the file needless
    is_erased: bool

    @property
    def at_same_path(self) -> list[Entry]:
        """In a capture table, a capture's id stands for the path."""
        recording = self.recording
        return [it for it in self.earlier if it.origin == recording.origin or recording.row is not None]

    @property
    def of_same_file(self) -> Entry | None:
        """The entry of this very file, if only its manifest row or the options have changed."""
        origin, version = self.recording.origin, file_version(self.fingerprint)
        return next(
            (it for it in self.earlier if (it.origin, file_version(it.fingerprint)) == (origin, version)),
            None,
        )

    @property
    def hints(self) -> Hints:
        earlier, recording, edited = self.at_same_path, self.recording, self.of_same_file
        options, channel = json.loads(options_as_json(recording.options)), recording.options.channel
        keys = {
            entry.start_time: entry.recording_key
            for entry in earlier
            if entry.site == recording.site
            and (channel is None or option(entry, "channel") in (None, channel))
        }
        same_signals = edited and all(option(edited, name) == options.get(name) for name in _SIGNAL_OPTIONS)
        return Hints(
            any(entry.origin == recording.origin for entry in earlier),
            edited.recording_key if edited else None,
            edited.head if edited and same_signals else None,
            keys,
        )

    @property
    def forgotten_options(self) -> list[str]:
        """What an unchanged mains was read with before, and would lose its place in the history without.

        An option that is left out corrects nothing, unless the file is now said to be of an appliance.
        """
        edited, options = self.of_same_file if self.earlier else None, self.recording.options
        if edited is None or edited.kind != "mains" or edited.status != "stored":
            return []
        if self.recording.problem:  # such as a path that does not fit the pattern, which is then the cause
            return []
        lost = [
            name
            for name in _HISTORY_OPTIONS
            if option(edited, name) is not None and getattr(options, name) is None
        ]
        if self.recording.kind == "mains":
            return lost
        return [] if self.recording.states_kind else [*lost, "kind"]

    def was_touched(self, since: datetime) -> bool:
        """Whether its file was written, or only its owner or rights changed, whatever its own date says."""
        files = (self.recording.file, self.recording.companion)
        return any(isinstance(it, LocalFile) and it.touched_s > since.timestamp() for it in files)

    def checked_for_overwriting(self) -> "Delivery":
        """A logger with no clock can write another recording of the same name, size and date.

        Its first samples tell it apart, and join its fingerprint so that results made before are not reused.
        """
        known = self.current
        if not known or not known.head or known.passed_over == self.fingerprint:
            return self
        if not self.was_touched(known.ingested_at) or not (head := head_of(self.recording)):
            return self
        fingerprint = _with_head(self.fingerprint, head)
        if any(it.head == head or it.passed_over == fingerprint for it in self.at_same_path):
            return self
        return self._replace(current=None, fingerprint=fingerprint)

    def entry(self, source: str, ingested_at: datetime, outcome: Outcome) -> Entry:
        """The entry for the recording as it was just read."""
        recording, opened = self.recording, cast(Opened, outcome.opened)
        file, label, kind = recording.file, recording.label, recording.kind
        described = (label, self.site, kind, str(opened.start_time), outcome.cycles, outcome.checksum)
        return Entry(
            recording_key=outcome.key,
            source=source,
            recording=recording.id,
            origin=recording.origin,
            file=file.origin,
            fingerprint=self.fingerprint,
            options=options_as_json(recording.options),
            ingested_at=ingested_at,
            site=recording.site,
            kind=kind,
            label=label,
            channels=",".join(sorted(opened.channels)),
            dead_channels=",".join(sorted({*opened.channels} - outcome.channels)) or None,
            start_time=opened.start_time,
            seconds=opened.seconds,
            modified_at=datetime.fromtimestamp(int(file.stamp) / 1e9, UTC)
            if isinstance(file, LocalFile)
            else None,
            feature_version=FEATURE_VERSION,
            content=digest(repr(described)),
            head=opened.head,
            opening=outcome.opening,
            parts=tuple(outcome.rows.items()),
        )


def head_of(recording: Recording) -> str | None:
    """The digest of its first samples, or None if they cannot be read."""
    try:
        with open_recording(recording) as waveform:
            return head_digest(waveform.read)
    except (InputError, OSError):
        return None


def _with_head(fingerprint: str, head: str | None) -> str:
    return f"{fingerprint}+{head}"


def look_up(
    storage: Storage, state: Ledger, redirects: Redirects, source: str, recordings: Sequence[Recording]
) -> Iterator[Delivery]:
    for first in range(0, len(recordings), _AT_ONCE):
        parts = dict(state.parts)  # as they are now: the caller may commit between two deliveries
        batch = recordings[first : first + _AT_ONCE]
        found = defaultdict(list)
        for entry in entries.find(storage, state.of(RECORDINGS), **_paths_of(batch)):
            found["origin", entry.origin].append(entry)
            found["file", entry.file].append(entry)
            if entry.source == source and entry.origin != entry.file:
                found["capture", entry.recording].append(entry)
        for recording in batch:
            other = ("file", recording.file.origin) if recording.row is None else ("capture", recording.id)
            earlier = {
                it.recording_key: it
                for it in found.get(("origin", recording.origin), []) + found.get(other, [])
            }
            site = redirects.name_for(recording.site)
            named = (
                recording
                if site == recording.site
                else replace(recording, options=recording.options.overridden(site=site))
            )
            fingerprint = recording.fingerprint
            current = next((it for it in earlier.values() if _is_current(it, fingerprint, parts)), None)
            yield Delivery(
                named,
                fingerprint,
                recording.site,
                list(earlier.values()),
                current,
                redirects.is_erased(recording.site),
            )


def _is_current(entry: Entry, fingerprint: str, parts: Mapping[str, Part]) -> bool:
    is_whole = not entry.lacks_rows(parts) and not entry.lacks_history
    is_alike = entry.fingerprint in (fingerprint, _with_head(fingerprint, entry.head))
    return (is_alike and is_whole) or entry.passed_over == fingerprint


def _paths_of(recordings: Sequence[Recording]) -> dict[str, set[str]]:
    """By column, the values under which the lake may have these recordings' paths."""
    return {
        "origin": {recording.origin for recording in recordings},
        "file": {recording.file.origin for recording in recordings if recording.row is None},
        "recording": {recording.id for recording in recordings if recording.row is not None},
    }


@lru_cache(1024)
def options_as_json(options: SourceOptions) -> str:
    given = {name: value for name, value in vars(options).items() if value is not None}
    return json.dumps(given, default=str, ensure_ascii=False)
