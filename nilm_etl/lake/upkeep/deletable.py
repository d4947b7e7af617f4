"""`deletable`: the files of a source that are safely in the lake."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from nilm_etl.batch.identity import source_name
from nilm_etl.batch.problems import Problem, list_problems
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, as_location
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.lake import rejections
from nilm_etl.lake.delivered_files import kept_files
from nilm_etl.lake.ingestion.corrections import moment
from nilm_etl.lake.ingestion.deliveries import Delivery, head_of, look_up, options_as_json
from nilm_etl.lake.meter_readings import FILES_READ
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.store import entries, ledger
from nilm_etl.lake.store.entries import Entry
from nilm_etl.lake.store.parts import RECORDINGS
from nilm_etl.lake.upkeep.inspection import inspect_all
from nilm_etl.sources import Recording, SourceOptions, list_recordings
from nilm_etl.sources.files import File, ZippedFile, open_zip
from nilm_etl.sources.tree import files_at

_PAPERWORK = (".", "manifest.", "sites.", "readme", "licen")


def deletable(
    source: Location, lake: Location, *, options: SourceOptions | None = None, compute: Compute | None = None
) -> list[str]:
    """List the files of a source that the lake no longer needs. Nothing is deleted or changed.

    A file is listed if it is as it was when ingested, each of its recordings is in the lake or has been
    corrected, and the lake's files that hold them pass their checksums now.

    Parameters
    ----------
    source : path or URL
        A file, folder or zip of recordings, or of meters' readings.
    lake : path or URL
        The lake's folder.
    options : SourceOptions, optional
        A file that was ingested with other values for these is not listed.
    compute : Compute, optional
        Where the checksums are read.

    Returns
    -------
    list of str
        Full paths or URLs, in order. A zip is listed in place of its members, if all of them are safe.
    """
    storage = Storage.at(lake)
    ledger.read_settings(storage)
    state, rejected = ledger.read_ledger(storage), rejections.read(storage)
    if state.format_1_entries is not None:
        raise InputError(f"{storage} was last written by release 0.1.0: run `nilm ingest` on it first")
    if storage.exists(FILES_READ) and (exports := kept_files(storage, files_at(as_location(source)))):
        return sorted(file.origin for file in _outermost(exports))
    recordings = [recording for recording in list_recordings(source, options) if not recording.is_missing]
    found, unfit = list[Entry | None](), []
    for delivery in look_up(storage, state, Redirects(storage), source_name(source), recordings):
        found.append(None if delivery.recording.origin in rejected else _entry_of(delivery))
        if delivery.recording.problem and delivery.of_same_file:
            unfit.append(Problem(delivery.recording.id, delivery.recording.problem))
    if unfit:
        log.warning("These are not listed. Give the options that ingest had:\n%s", list_problems(unfit))
    copied = {entry.content for entry in found if entry and entry.status == "copy"}
    corrected = {entry.start_time for entry in found if entry and entry.status == "replaced"} - {None}
    holders = [
        *filter(None, found),
        *entries.find(storage, state.of(RECORDINGS), content=copied, start_time=corrected),
    ]
    claimed = [
        state.parts[name] for name in {name for it in holders for name, _ in it.parts} & state.parts.keys()
    ]
    with (compute or Compute()).session() as session:
        findings = inspect_all(storage, claimed, session)
        sound = {
            part.name: part for part, finding in zip(claimed, findings, strict=True) if not finding.problem
        }
        sampled = {
            it.file: (it, entry) for it, entry in zip(recordings, found, strict=True) if entry and entry.head
        }
        alike = session.map(_begins_as_stored, list(sampled.values()), "Checking, files", brief=True)
        overwritten = {file for file, is_alike in zip(sampled, alike, strict=True) if not is_alike}
    whole = [
        entry for entry in holders if entry.parts and not entry.lacks_rows(sound) and not entry.lacks_history
    ]
    keys, contents = {entry.recording_key for entry in whole}, {entry.content for entry in whole}
    # An original is needed for as long as what corrected it is not sound.
    moments = set(map(moment, whole)) - {
        moment(it) for it in holders if it.parts and it.recording_key not in keys
    }
    files: dict[File, bool] = defaultdict(lambda: True)
    for recording, entry in zip(recordings, found, strict=True):
        is_safe = entry is not None and (
            (entry.status == "replaced" and moment(entry) in moments)
            or entry.recording_key in keys
            or (entry.status == "copy" and entry.content in contents)
        )
        for file in filter(None, (recording.file, recording.companion)):
            files[file] &= is_safe and file not in overwritten
    return sorted(file.origin for file in _outermost(files))


def _entry_of(delivery: Delivery) -> Entry | None:
    """The entry of this very file, unless it is due to be read again. Options left out do not matter."""
    entry = delivery.of_same_file
    if (
        entry is None
        or delivery.recording.problem
        or entry.fingerprint.endswith("?")
        or entry.passed_over == entry.fingerprint
    ):
        return None
    given, stored = json.loads(options_as_json(delivery.recording.options)), json.loads(entry.options)
    if given.get("kind") == "appliance":  # which is also the default
        del given["kind"]
    return entry if given.items() <= stored.items() else None


def _begins_as_stored(task: tuple[Recording, Entry]) -> bool:
    """A logger with no clock can write another recording of the same name, size and date."""
    recording, entry = task
    return head_of(replace(recording, options=SourceOptions(**json.loads(entry.options)))) == entry.head


def _outermost(files: dict[File, bool]) -> Iterator[File]:
    while members := [file for file in files if isinstance(file, ZippedFile)]:
        deepest = max(map(_depth, members))
        zips: dict[File, dict[str, bool]] = defaultdict(dict)
        for member in (member for member in members if _depth(member) == deepest):
            zips[member.container][member.member] = files.pop(member)
        for container, verdicts in zips.items():
            files[container] = all(verdicts.values()) and _may_hold_samples(container) <= verdicts.keys()
    return (file for file, is_safe in files.items() if is_safe)


def _depth(file: File) -> int:
    return 1 + _depth(file.container) if isinstance(file, ZippedFile) else 0


def _may_hold_samples(container: File) -> set[str]:
    """Members that were not read would be lost with their zip."""
    with open_zip(container) as archive:
        members = [File(name, 0, "") for name in archive.namelist()]
    return {it.path for it in members if it.name and not it.name.lower().startswith(_PAPERWORK)}
