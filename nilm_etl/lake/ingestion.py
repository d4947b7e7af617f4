"""`ingest`: add what is new or changed in a source to a lake."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import chain, islice
from time import sleep

from nilm_etl.batch import plan
from nilm_etl.batch.blocks import NO_CYCLES, RETRY_PAUSES_S, Failure, Share
from nilm_etl.batch.identity import digest, recording_key
from nilm_etl.batch.problems import Problem, list_problems, nothing_usable
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, as_text
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.lake import ledger, moves
from nilm_etl.lake.extraction import Outcome, crashed, extract
from nilm_etl.lake.ledger import FORMAT_VERSION, Entry, Settings
from nilm_etl.lake.writing import LakeWriter, write_lake
from nilm_etl.signal.columns import FEATURE_VERSION
from nilm_etl.signal.cycles import MOST_CYCLES, CycleCount
from nilm_etl.signal.steadiness import WINDOW
from nilm_etl.sources import Recording, SourceOptions, list_recordings, source_location


@dataclass
class IngestSummary:
    """Counts of recordings, but for `cycles`, the rows written. `set_aside` lists this run's problems."""

    lake: str
    added: int = 0
    changed: int = 0
    moved: int = 0
    unchanged: int = 0
    cycles: int = 0
    set_aside: list[Problem] = field(default_factory=list)
    set_aside_earlier: list[Problem] = field(default_factory=list)

    def __str__(self) -> str:
        counts = {
            "added": self.added,
            "changed": self.changed,
            "moved": self.moved,
            "unchanged": self.unchanged,
        }
        shown = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "added")
        lines = [f"Recordings: {shown}. {self.cycles:,} cycles written to {self.lake}"]
        if self.set_aside:
            lines += [f"{len(self.set_aside):,} set aside:", list_problems(self.set_aside)]
        if self.set_aside_earlier:
            lines.append(f"{len(self.set_aside_earlier):,} set aside by earlier runs have not changed.")
        if self.set_aside or self.set_aside_earlier:
            lines.append(f"All reasons are in {self.lake}/rejected.parquet")
        return "\n".join(lines)


def ingest(
    source: Location,
    lake: Location,
    *,
    options: SourceOptions | None = None,
    cycles: CycleCount | None = None,
    compute: Compute | None = None,
) -> IngestSummary:
    """Add the source's new and changed recordings to the lake, making the lake if need be.

    `cycles` is how many cycles to keep of each steady stretch, or "all". It is fixed when the lake is made:
    the default is the lake's own setting, or ten. Raises InputError if the source has no usable recording.
    """
    if cycles not in (None, "all", *range(1, MOST_CYCLES + 1)):
        raise InputError(f"cycles must be 'all' or a number from 1 to {MOST_CYCLES}, not {cycles!r}")
    storage = Storage.at(lake)
    recordings = list_recordings(source, options)
    first = list(islice(recordings, 1))  # a source that cannot be listed leaves no empty lake behind
    wanted = Settings(FORMAT_VERSION, FEATURE_VERSION, cycles or WINDOW)
    with write_lake(storage, compute or Compute(), wanted) as writer:
        run = _Run(writer, as_text(source_location(source)), _settled_cycles(writer, cycles))
        return run.ingest(chain(first, recordings))


def _settled_cycles(writer: LakeWriter, cycles: CycleCount | None) -> CycleCount:
    storage, stored = writer.storage, ledger.read_settings(writer.storage)
    wanted = Settings(FORMAT_VERSION, FEATURE_VERSION, cycles or stored.cycles)
    if wanted != stored and not writer.ledger.parts:
        ledger.write_settings(storage, wanted)
    elif stored.feature_version != FEATURE_VERSION:
        raise InputError(
            f"{storage} holds features of version {stored.feature_version}, and this release computes "
            f"version {FEATURE_VERSION}: ingest into a new lake"
        )
    elif wanted != stored:
        raise InputError(
            f"{storage} was made with --cycles {stored.cycles}, and a lake does not mix settings: "
            f"leave out --cycles {cycles}, or ingest into another lake"
        )
    return wanted.cycles


@lru_cache(1024)
def _as_json(options: SourceOptions) -> str:
    given = {name: value for name, value in vars(options).items() if value is not None}
    return json.dumps(given, default=str, ensure_ascii=False)


def _to_try_again(entry: Entry, reason: str) -> Entry:
    """Its rows stay, and the mark keeps its fingerprint from matching on the next run."""
    return entry._replace(fingerprint=entry.fingerprint.removesuffix("?") + "?", reason=reason)


class _Run:
    def __init__(self, writer: LakeWriter, source: str, cycles: CycleCount) -> None:
        self._writer, self._source, self._cycles = writer, source, cycles
        self._summary = IngestSummary(str(writer.storage))
        self._started = datetime.now(UTC)
        self._listed: dict[str, str | None] = {}  # each key's file, unless that is a capture table

    def ingest(self, recordings: Iterable[Recording]) -> IngestSummary:
        summary = self._summary
        for number, batch in enumerate(plan.rounds(self._pending(recordings), self._writer.session.slots)):
            if number:
                log.info("%s recordings done", f"{summary.added + summary.changed + summary.moved:,}")
            unread = self._round(batch, attempt=0)
            for attempt, pause in enumerate(RETRY_PAUSES_S, start=1):
                if unread:
                    sleep(pause)
                    unread = self._round(unread, attempt)
        self._forget_superseded()
        if not summary.added + summary.changed + summary.moved + summary.unchanged:
            raise nothing_usable(self._source, summary.set_aside + summary.set_aside_earlier)
        return summary

    def _pending(self, recordings: Iterable[Recording]) -> Iterator[Recording]:
        held = set(moves.holders(self._writer.ledger))
        for recording in recordings:
            key = recording_key(recording)
            self._listed[key] = recording.file.origin if recording.row is None else None
            entry = self._writer.ledger.entries.get(key)
            if entry and entry.content and recording.is_missing:  # rotated out, and still in the manifest
                self._summary.unchanged += 1
            elif entry is None or entry.fingerprint != recording.fingerprint:
                yield recording
            elif entry.reason is not None:
                self._summary.set_aside_earlier.append(Problem(entry.recording, entry.reason))
            elif (entry.recording, entry.content) in held:
                self._summary.unchanged += 1
            else:
                yield recording

    def _round(self, recordings: list[Recording], attempt: int) -> list[Recording]:
        """Extract and commit. Returns the recordings that could not be read, for another try."""
        outcomes = self._extract(recordings, singly=attempt > 0)
        entries, unread = [], []
        for recording in recordings:
            outcome = outcomes[recording.id]
            failure = outcome.failure or (None if outcome.rows else NO_CYCLES)
            if failure is None:
                entries.append(self._entry(recording, outcome))
            elif failure.lasting or attempt == len(RETRY_PAUSES_S):
                entries.append(self._rejection(recording, failure))
            else:
                unread.append(recording)
        self._enter(entries)
        self._writer.commit()
        return unread

    def _extract(self, recordings: list[Recording], *, singly: bool) -> dict[str, Outcome]:
        """Second tries go `singly`, so that a recording that crashes its worker takes no other with it."""
        by_site = sorted(recordings, key=lambda recording: recording.site or "")
        planned = [[Share(recording)] for recording in by_site] if singly else plan.tasks(by_site)
        tasks = [(self._writer.new_name(), shares) for shares in planned]
        work = partial(extract, self._writer.storage, self._source, self._cycles)
        receipts = self._writer.session.map(
            work, tasks, "Ingesting, tasks", brief=plan.is_brief(recordings), if_killed=crashed
        )
        outcomes: dict[str, Outcome] = defaultdict(Outcome)
        for (parts, results), (_, shares) in zip(receipts, tasks, strict=True):
            self._writer.ledger.parts.update({part.name: part for part in parts})
            for share, outcome in zip(shares, results, strict=True):
                outcomes[share.recording.id].include(outcome)
        return outcomes

    def _entry(self, recording: Recording, outcome: Outcome) -> Entry:
        self._summary.cycles += outcome.rows.total()
        described = (recording.label, recording.site, recording.kind, str(outcome.start_time))
        content = digest(repr((*described, outcome.rows.total(), outcome.checksum)))
        return self._blank_entry(recording)._replace(content=content, parts=tuple(outcome.rows.items()))

    def _rejection(self, recording: Recording, failure: Failure) -> Entry:
        """Earlier rows go only if the file itself has changed for the worse."""
        blank = self._blank_entry(recording)
        earlier = self._writer.ledger.entries.get(blank.recording_key, blank)
        if not failure.lasting:
            entry = _to_try_again(earlier, f"not read, will be tried again: {failure.reason}")
        elif earlier.parts and (recording.problem or earlier.fingerprint.startswith(recording.file_version)):
            entry = _to_try_again(earlier, f"{failure.reason} (its earlier rows are kept)")
        else:
            entry = blank._replace(reason=failure.reason)
        self._summary.set_aside.append(Problem(entry.recording, str(entry.reason)))
        return entry

    def _blank_entry(self, recording: Recording) -> Entry:
        return Entry(
            recording_key=recording_key(recording),
            source=self._source,
            recording=recording.id,
            origin=recording.origin,
            fingerprint=recording.fingerprint,
            options=_as_json(recording.options),
            ingested_at=self._started,
            content=None,
            reason=None,
            parts=(),
        )

    def _enter(self, entries: list[Entry]) -> None:
        known = self._writer.ledger.entries
        usable = [entry for entry in entries if entry.reason is None]
        changed = sum(bool(known[e.recording_key].parts) for e in usable if e.recording_key in known)
        moved = moves.take_over(self._writer.ledger, usable)
        known.update(ledger.by_key(entries))
        self._summary.changed += changed
        self._summary.moved += moved
        self._summary.added += max(0, len(usable) - changed - moved)

    def _forget_superseded(self) -> None:
        """Rows outlive their file, unless the source holds the same samples under another name."""
        entries, summary = self._writer.ledger.entries, self._summary
        gone = [it for key, it in entries.items() if it.source == self._source and key not in self._listed]
        if not gone:
            return
        present = [it for key, it in entries.items() if key in self._listed and it.reason is None]
        files = {self._listed[entry.recording_key] for entry in present}
        renamed = moves.renamed(gone, present)
        # A manifest may now divide a file into other circuits than before.
        divided = [it for it in gone if it.origin in files or it.origin.rpartition("#")[0] in files]
        settled = [entry for entry in gone if entry.reason and not entry.parts]
        moved = min(len(renamed), summary.added)
        summary.added, summary.moved = summary.added - moved, summary.moved + moved
        if superseded := ledger.by_key(renamed + divided + settled):
            for key in superseded:
                del entries[key]
            self._writer.commit()
