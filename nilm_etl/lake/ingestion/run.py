"""`ingest`: add what is new or changed in a source to a lake."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache, partial
from importlib.metadata import version
from time import sleep
from typing import cast

from nilm_etl.batch import plan
from nilm_etl.batch.blocks import NO_CYCLES, RETRY_PAUSES_S, Failure, Opened, Share
from nilm_etl.batch.identity import digest, recording_key, source_name
from nilm_etl.batch.problems import Problem, list_problems, nothing_usable
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.lake import rejections
from nilm_etl.lake.ingestion.corrections import Arrival, Corrections
from nilm_etl.lake.ingestion.deliveries import Delivery, look_up, options_as_json
from nilm_etl.lake.ingestion.extraction import Hints, Outcome, Task, crashed, extract
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.rejections import Rejection
from nilm_etl.lake.store import entries, expiry, ledger
from nilm_etl.lake.store.entries import Entry
from nilm_etl.lake.store.expiry import HOLDING_DAYS
from nilm_etl.lake.store.parts import RECORDINGS
from nilm_etl.lake.store.writing import LakeWriter, write_lake
from nilm_etl.signal.columns import FEATURE_VERSION, CycleCount
from nilm_etl.signal.cycles import MOST_CYCLES
from nilm_etl.signal.steadiness import WINDOW
from nilm_etl.sources import Recording, SourceOptions, list_recordings
from nilm_etl.sources.files import LocalFile

_CLOCK_ERROR = timedelta(hours=15)  # the most by which a wrong time zone moves a start
_CUT_SHORT = Failure("it is cut short, or has lost a channel: the lake has more of it", lasting=True)


@dataclass
class IngestSummary:
    """What a run did.

    Attributes
    ----------
    lake : str
        The lake's folder or URL.
    added, changed, moved, unchanged : int
        Recordings that were new; that replaced earlier rows; that were found under another path; and that
        the lake already had, copies included.
    erased : int
        Recordings that were skipped because their site has been erased.
    cycles : int
        Rows of features written.
    set_aside, set_aside_earlier : list of Problem
        The recordings that this run could not use, and the unchanged ones that earlier runs could not.
    in_doubt : list of Problem
        Recordings that were added beside another of the same site, kind and start, which they may correct.
    """

    lake: str
    added: int = 0
    changed: int = 0
    moved: int = 0
    unchanged: int = 0
    erased: int = 0
    cycles: int = 0
    set_aside: list[Problem] = field(default_factory=list)
    set_aside_earlier: list[Problem] = field(default_factory=list)
    in_doubt: list[Problem] = field(default_factory=list)

    def __str__(self) -> str:
        counts = {name: getattr(self, name) for name in ("added", "changed", "moved", "unchanged")}
        counts["of erased sites skipped"] = self.erased
        shown = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "added")
        lines = [f"Recordings: {shown}. {self.cycles:,} cycles written to {self.lake}"]
        if self.changed:
            lines.append(
                f"For {HOLDING_DAYS} days, `nilm restore` can bring back the rows that were replaced."
            )
        if self.in_doubt:
            lines += [
                f"{len(self.in_doubt):,} may be other circuits or corrections, so both files are kept. "
                "For files of one start, giving each its `channel` settles it:",
                list_problems(self.in_doubt),
            ]
        if self.set_aside:
            lines += [f"{len(self.set_aside):,} set aside:", list_problems(self.set_aside)]
        if self.set_aside_earlier:
            lines.append(f"{len(self.set_aside_earlier):,} set aside by earlier runs have not changed.")
        if self.set_aside or self.set_aside_earlier:
            lines.append(f"All reasons are in {self.lake}/{rejections.FILE}")
        return "\n".join(lines)


def ingest(
    source: Location,
    lake: Location,
    *,
    options: SourceOptions | None = None,
    cycles: CycleCount | None = None,
    compute: Compute | None = None,
) -> IngestSummary:
    """Add a source's new and corrected recordings to a lake, making the lake if need be.

    Parameters
    ----------
    source : path or URL
        A file, folder or zip of recordings.
    lake : path or URL
        The lake's folder.
    options : SourceOptions, optional
        What the files and manifests do not say themselves.
    cycles : int or "all", optional
        How many cycles to keep of each steady stretch. It is fixed when the lake is made: the default is
        the lake's own setting, or ten.
    compute : Compute, optional
        Where the work runs. By default, on a worker for each core.

    Returns
    -------
    IngestSummary

    Raises
    ------
    InputError
        If the source has no usable recording, or files of the lake are missing. Nothing is then removed.
    """
    if cycles not in (None, "all", *range(1, MOST_CYCLES + 1)):
        raise InputError(f"cycles must be 'all' or a number from 1 to {MOST_CYCLES}, not {cycles!r}")
    storage = Storage.at(lake)
    recordings = list(list_recordings(source, options))  # a source that cannot be listed leaves no empty lake

    @cache
    def stated_appliances() -> set[str]:
        listed = list_recordings(source, options, default_kind="mains")
        return {recording.origin for recording in listed if recording.kind == "appliance"}

    with write_lake(storage, compute, cycles or WINDOW) as writer:
        summary = _Ingestion(
            writer, source_name(source), _settled_cycles(writer, cycles), recordings, stated_appliances
        ).ingest()
        expiry.delete_expired(writer)
    return summary


def _settled_cycles(writer: LakeWriter, cycles: CycleCount | None) -> CycleCount:
    stored = cast(ledger.LakeSettings, writer.ledger.settings)
    if cycles not in (None, stored.cycles):
        if writer.ledger.parts:
            raise InputError(
                f"{writer.storage} was made with --cycles {stored.cycles}, and a lake does not mix settings: "
                f"leave out --cycles {cycles}, or ingest into another lake"
            )
        writer.ledger.settings = stored._replace(cycles=cast(CycleCount, cycles))
        ledger.write_settings(writer.storage, writer.ledger.settings)
    return cycles or stored.cycles


class _Ingestion:
    def __init__(
        self,
        writer: LakeWriter,
        source: str,
        cycles: CycleCount,
        recordings: list[Recording],
        stated_appliances: Callable[[], set[str]],
    ) -> None:
        self._stated_appliances = stated_appliances
        self._writer, self._source, self._cycles, self._recordings = writer, source, cycles, recordings
        self._summary = IngestSummary(str(writer.storage))
        self._started = datetime.now(UTC)
        self._listed = {recording.origin for recording in recordings if not recording.is_missing}
        self._waiting: dict[str, Delivery] = {}  # by recording id
        self._redirects = Redirects(writer.storage)
        self._rejected_before = rejections.read(writer.storage)
        self._rejected = {
            origin: rejection
            for origin, rejection in self._rejected_before.items()
            if rejection.source != source and origin not in self._listed
        }

    def ingest(self) -> IngestSummary:
        summary = self._summary
        for number, batch in enumerate(plan.rounds(self._to_read(), self._writer.session.slots)):
            if number:
                log.info("%s recordings done", f"{summary.added + summary.changed + summary.moved:,}")
            deliveries = [self._waiting.pop(recording.id) for recording in batch]
            self._enter(deliveries, self._read(deliveries))
        rejections.write(self._writer.storage, self._rejected)
        if not summary.added + summary.changed + summary.moved + summary.unchanged + summary.erased:
            raise nothing_usable(self._source, summary.set_aside + summary.set_aside_earlier)
        return summary

    def _to_read(self) -> Iterator[Recording]:
        writer, summary = self._writer, self._summary
        for delivery in look_up(writer.storage, writer.ledger, self._source, self._recordings):
            recording, rejection = delivery.recording, self._rejected_before.get(delivery.recording.origin)
            if delivery.is_erased:
                summary.erased += 1
            elif (recording.is_missing and delivery.earlier) or delivery.current:
                summary.unchanged += 1
            elif rejection and rejection.skip_while == _state_of(delivery):
                self._rejected[recording.origin] = rejection
                summary.set_aside_earlier.append(Problem(rejection.recording, rejection.reason))
            elif forgotten := self._forgotten(delivery):
                reason = (
                    f"it is in the lake as mains, and this run does not give its {' and '.join(forgotten)}"
                )
                self._reject(delivery, Failure(f"{reason}: give what you gave before, or a new value", True))
            else:
                self._waiting[recording.id] = delivery
                yield recording

    def _forgotten(self, delivery: Delivery) -> list[str]:
        """An option that is left out corrects nothing, unless the file is said to be of an appliance."""
        forgotten = delivery.forgotten_options
        return (
            []
            if "kind" in forgotten and delivery.recording.origin in self._stated_appliances()
            else forgotten
        )

    def _read(self, deliveries: list[Delivery]) -> dict[str, Outcome]:
        """Extract, and again where the storage failed or where a probe's polarity was guessed wrong."""
        recordings = [delivery.recording for delivery in deliveries]
        hints = {delivery.recording.id: delivery.hints for delivery in deliveries if delivery.earlier}
        outcomes, pauses_s = self._extract(recordings, hints, singly=False), list(RETRY_PAUSES_S)
        while True:
            unread = [it for it in recordings if (failure := outcomes[it.id].failure) and not failure.lasting]
            misread = [it for it in recordings if _is_misread(outcomes[it.id], hints.get(it.id, Hints()))]
            for recording in misread:
                known = outcomes[recording.id].polarity.reversed_channels
                hints[recording.id] = hints.get(recording.id, Hints())._replace(reversed_channels=known)
            if misread:
                outcomes |= self._extract(misread, hints, singly=False)
            elif unread and pauses_s:
                sleep(pauses_s.pop(0))
                outcomes |= self._extract(unread, hints, singly=True)
            else:
                return outcomes

    def _extract(
        self, recordings: list[Recording], hints: dict[str, Hints], *, singly: bool
    ) -> dict[str, Outcome]:
        """Second tries go `singly`, so that a recording that crashes its worker takes no other with it."""
        by_site = sorted(recordings, key=lambda recording: recording.site or "")
        planned = [[Share(recording)] for recording in by_site] if singly else plan.tasks(by_site)
        tasks = [
            Task(
                self._writer.new_name(),
                shares,
                {it: hints[it] for share in shares if (it := share.recording.id) in hints},
            )
            for shares in planned
        ]
        work = partial(extract, self._writer.storage, self._source, self._cycles)
        receipts = self._writer.session.map(
            work,
            tasks,
            "Ingesting, tasks",
            brief=plan.is_brief(recordings),
            small=plan.is_small(recordings),
            if_killed=crashed,
        )
        outcomes: dict[str, Outcome] = {}
        for (parts, results), task in zip(receipts, tasks, strict=True):
            self._writer.add_parts(parts)
            for share, outcome in zip(task.shares, results, strict=True):
                if outcomes.setdefault(share.recording.id, outcome) is not outcome:
                    outcomes[share.recording.id].include(outcome)
        return outcomes

    def _enter(self, deliveries: list[Delivery], outcomes: dict[str, Outcome]) -> None:
        arrivals, by_file, failed_files = [], defaultdict(list), set()
        for delivery in deliveries:
            outcome = outcomes[delivery.recording.id]
            if failure := outcome.failure or (None if outcome.rows else NO_CYCLES):
                self._reject(delivery, failure)
                failed_files.add(delivery.recording.file.origin)
            else:
                arrivals.append((delivery, self._entry(delivery, outcome)))
        corrections = Corrections(self._writer, self._related(arrivals), self._source, self._listed)
        for delivery, entry in arrivals:
            arrival = corrections.enter(entry)
            if arrival is Arrival.CUT_SHORT:
                self._reject(delivery, _CUT_SHORT)
                failed_files.add(entry.file)
                continue
            setattr(self._summary, arrival.value, getattr(self._summary, arrival.value) + 1)
            self._summary.cycles += outcomes[entry.recording].cycles * (arrival is not Arrival.UNCHANGED)
            if delivery.recording.row is None and delivery.earlier:
                by_file[entry.file].append(entry)
        for file in by_file.keys() - failed_files:
            corrections.redivide(file, by_file[file])
        self._summary.in_doubt += [Problem(entry.recording, str(entry.note)) for entry in corrections.doubts]
        self._writer.commit()

    def _related(self, arrivals: list[tuple[Delivery, Entry]]) -> list[Entry]:
        """Only the parts that hold recordings of the same start, or of none, are searched.

        A recording with no start bears on none that this run has added, so those parts are passed over too.
        """
        returning = [delivery for delivery, _ in arrivals if delivery.earlier]
        known = [entry for _, entry in arrivals] + [it for delivery in returning for it in delivery.earlier]
        starts = {entry.start_time for entry in known}
        dated = sorted(start for start in starts if start)
        parts = [
            part
            for part in self._writer.ledger.of(RECORDINGS)
            if (
                None in starts
                and part.has_undated
                and (self._writer.ledger.retired or self._writer.run not in part.name)
            )
            or (dated and part.overlaps(dated[0] - _CLOCK_ERROR, dated[-1] + _CLOCK_ERROR))
        ]
        wanted = {
            "start_time": dated,
            "content": {it.content for it in known if it.start_time is None and it.content},
        }
        wanted["recording_key"] = {it.recording_key for delivery in returning for it in delivery.earlier}
        wanted["head"] = {it.head for _, it in arrivals if it.kind == "mains" and it.start_time}
        return entries.find(self._writer.storage, parts, **wanted)

    def _entry(self, delivery: Delivery, outcome: Outcome) -> Entry:
        recording, opened = delivery.recording, cast(Opened, outcome.opened)
        described = (recording.label, delivery.site, recording.kind, str(opened.start_time))
        return Entry(
            recording_key=outcome.key,
            source=self._source,
            recording=recording.id,
            origin=recording.origin,
            file=recording.file.origin,
            fingerprint=delivery.fingerprint,
            options=options_as_json(recording.options),
            ingested_at=self._started,
            site=recording.site,
            kind=recording.kind,
            label=recording.label,
            channels=",".join(sorted(opened.channels)),
            dead_channels=",".join(sorted({*opened.channels} - outcome.channels)) or None,
            start_time=opened.start_time,
            seconds=opened.seconds,
            modified_at=_modified_at(recording),
            feature_version=FEATURE_VERSION,
            content=digest(repr((*described, outcome.cycles, outcome.checksum))),
            head=opened.head,
            opening=outcome.opening,
            parts=tuple(outcome.rows.items()),
        )

    def _reject(self, delivery: Delivery, failure: Failure) -> None:
        """Earlier rows always stay. A slip in a manifest is reported on every run, until it is mended."""
        recording, reason = delivery.recording, failure.reason
        if recording.site is None and self._redirects.names_erased_site(recording.id):
            self._summary.erased += 1
            return
        has_rows = any(entry.parts for entry in delivery.at_same_path)
        if not failure.lasting:
            reason = f"not read, will be tried again: {reason}"
        if has_rows:
            reason += " (its earlier rows are kept)"
        is_slip = has_rows and (recording.problem or delivery.of_same_file)
        skip_while = _state_of(delivery) if failure.lasting and not is_slip else None
        self._rejected[recording.origin] = Rejection(
            self._source,
            recording.id,
            reason,
            recording.origin,
            self._started,
            recording_key(recording),
            recording.site,
            skip_while,
        )
        self._summary.set_aside.append(Problem(recording.id, reason))


def _is_misread(outcome: Outcome, hints: Hints) -> bool:
    return outcome.failure is None and hints.reversed_channels is None and not outcome.polarity.was_right


def _state_of(delivery: Delivery) -> str:
    """A later release may read what this one could not."""
    return f"{delivery.fingerprint} {_release()}"


_release = lru_cache(1)(partial(version, "nilm-platform"))


def _modified_at(recording: Recording) -> datetime | None:
    file = recording.file
    return datetime.fromtimestamp(int(file.stamp) / 1e9, UTC) if isinstance(file, LocalFile) else None
