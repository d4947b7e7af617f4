"""`ingest`: add what is new or changed in a source to a lake."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache, partial
from importlib.metadata import version
from typing import cast

from nilm_etl.batch import plan
from nilm_etl.batch.blocks import NO_CYCLES, Failure
from nilm_etl.batch.identity import check_apart, recording_key, source_name
from nilm_etl.batch.problems import Problem, nothing_usable
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.lake import rejections
from nilm_etl.lake.ingestion.corrections import Arrival, Corrections, related_entries
from nilm_etl.lake.ingestion.deliveries import Delivery, look_up
from nilm_etl.lake.ingestion.extraction import Outcome
from nilm_etl.lake.ingestion.rounds import Round
from nilm_etl.lake.ingestion.summary import IngestSummary
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.rejections import Rejection
from nilm_etl.lake.store import expiry, ledger
from nilm_etl.lake.store.writing import LakeWriter, write_lake
from nilm_etl.signal.columns import CycleCount
from nilm_etl.signal.cycles import MOST_CYCLES
from nilm_etl.signal.steadiness import WINDOW
from nilm_etl.sources import Recording, SourceOptions, list_recordings

_CUT_SHORT = Failure("it is cut short, or has lost a channel: the lake has more of it", lasting=True)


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
    check_apart(source, lake)
    storage = Storage.at(lake)
    recordings = list(list_recordings(source, options))  # a source that cannot be listed leaves no empty lake
    with write_lake(storage, compute, cycles or WINDOW) as writer:
        summary = _Ingestion(writer, source_name(source), recordings).ingest(_settled_cycles(writer, cycles))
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
    def __init__(self, writer: LakeWriter, source: str, recordings: list[Recording]) -> None:
        self._writer, self._source, self._recordings = writer, source, recordings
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

    def ingest(self, cycles: CycleCount) -> IngestSummary:
        writer, summary = self._writer, self._summary
        rounds = (
            Round(writer, self._source, cycles, [self._waiting.pop(it.id) for it in batch], is_last)
            for batch, is_last in plan.rounds(self._to_read(), writer.session.slots)
        )
        for number, started in enumerate(plan.one_ahead(rounds)):
            if number:
                log.info("%s recordings done", f"{summary.added + summary.changed + summary.moved:,}")
            self._enter(started.deliveries, started.outcomes())
        if self._rejected != self._rejected_before or not writer.storage.exists(rejections.FILE):
            rejections.write(writer.storage, self._rejected)
        if not summary.added + summary.changed + summary.moved + summary.unchanged + summary.erased:
            raise nothing_usable(self._source, summary.set_aside + summary.set_aside_earlier)
        return summary

    def _to_read(self) -> Iterator[Recording]:
        writer, summary = self._writer, self._summary
        for listed in look_up(writer.storage, writer.ledger, self._redirects, self._source, self._recordings):
            delivery = listed.checked_for_overwriting()
            recording, rejection = delivery.recording, self._rejected_before.get(delivery.recording.origin)
            if delivery.is_erased:
                summary.erased += 1
            elif delivery.current or (delivery.earlier and recording.is_missing):
                summary.unchanged += 1
            elif rejection and _still_holds(rejection, delivery):
                self._rejected[recording.origin] = rejection
                summary.set_aside_earlier.append(Problem(rejection.recording, rejection.reason))
            elif forgotten := delivery.forgotten_options:
                reason = f"it is in the lake as mains, and this run does not give its {', '.join(forgotten)}"
                self._reject(delivery, Failure(f"{reason}: give what you gave before, or a new value", True))
            else:
                self._waiting[recording.id] = delivery
                yield recording

    def _enter(self, deliveries: list[Delivery], outcomes: dict[str, Outcome]) -> None:
        arrivals, by_file, failed_files = [], defaultdict(list), set()
        for delivery in deliveries:
            outcome = outcomes[delivery.recording.id]
            if failure := outcome.failure or (None if outcome.rows else NO_CYCLES):
                self._reject(delivery, failure)
                failed_files.add(delivery.recording.file.origin)
            else:
                arrivals.append((delivery, delivery.entry(self._source, self._started, outcome)))
        earlier = [entry for delivery, _ in arrivals for entry in delivery.earlier]
        related = related_entries(self._writer, [entry for _, entry in arrivals], earlier)
        corrections = Corrections(self._writer, related, self._source, self._listed)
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


def _still_holds(rejection: Rejection, delivery: Delivery) -> bool:
    return rejection.skip_while == _state_of(delivery) and not delivery.was_touched(rejection.ingested_at)


def _state_of(delivery: Delivery) -> str:
    """A later release may read what this one could not."""
    return f"{delivery.fingerprint} {_release()}"


_release = lru_cache(1)(partial(version, "nilm-platform"))
