"""`restore`: see what lies in the holding folder, and bring it back."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, cast

from nilm_etl.batch.problems import list_problems
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake import meter_readings
from nilm_etl.lake.held_readings import HeldReadings, held_of
from nilm_etl.lake.ingestion import circuits
from nilm_etl.lake.ingestion.corrections import is_same_file, moment
from nilm_etl.lake.store import entries, ledger, parts
from nilm_etl.lake.store.entries import Entry
from nilm_etl.lake.store.expiry import HOLDING_DAYS
from nilm_etl.lake.store.parts import FEATURES, RECORDINGS
from nilm_etl.lake.store.publishing import DAMAGED, UNCLAIMED
from nilm_etl.lake.store.writing import LakeWriter, write_lake
from nilm_etl.lake.upkeep.repair import Repair


class HeldRecording(NamedTuple):
    """Rows that were replaced. They are deleted by the first ingest after `until`."""

    recording: str
    recording_key: str
    site: str | None
    until: datetime
    reason: str
    label: str | None = None

    def __str__(self) -> str:
        return f"{self.recording}  (key {self.recording_key}, until {self.until:%Y-%m-%d}): {self.reason}"


@dataclass(frozen=True)
class Holding:
    """What lies in a lake's holding folder. `unclaimed` counts the files of runs that never finished."""

    recordings: list[HeldRecording]
    unclaimed: int

    def __str__(self) -> str:
        lines = [str(recording) for recording in self.recordings]
        if self.unclaimed:
            lines.append(
                f"{counted(self.unclaimed, 'file')} of runs that did not finish; `--unclaimed` takes them in"
            )
        return "\n".join(lines) or "The holding folder is empty."


def list_holding(lake: Location) -> Holding:
    """List what can be brought back.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.

    Returns
    -------
    Holding
    """
    storage = Storage.at(lake)
    ledger.read_settings(storage)
    life = timedelta(days=HOLDING_DAYS)
    held = [
        HeldRecording(
            it.recording, it.recording_key, it.site, cast(datetime, it.held_at) + life, str(it.note), it.label
        )
        for it in entries.read_entries(storage, ledger.read_ledger(storage).of(RECORDINGS, held=True))
    ]
    held += [
        HeldRecording(it.site, it.key, it.site, it.until, f"{it.describe(storage)}, replaced by later ones")
        for it in _held_readings(storage)
    ]
    return Holding(sorted(held, key=lambda it: it.until), len(_unclaimed_files(storage)))


def restore(
    lake: Location, recordings: Sequence[str] = (), *, unclaimed: bool = False, compute: Compute | None = None
) -> list[str]:
    """Bring rows back from the holding folder. The rows that replaced them take their place there.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    recordings : list of str
        Each one's name, full path or key. Its most recently held rows come back, and ingest passes over
        the file that replaced them until that file changes again. For readings, the site or the key.
    unclaimed : bool
        Take in what killed runs wrote, for recordings that the lake does not have. It may be only a part.
    compute : Compute, optional
        Where the work runs.

    Returns
    -------
    list of str
        What was done, a sentence each.

    Raises
    ------
    InputError
        If a name fits no held recording, or several. Nothing is then changed.
    """
    with write_lake(Storage.at(lake), compute) as writer:
        names = [recordings] if isinstance(recordings, str) else recordings
        held = list(entries.read_entries(writer.storage, writer.ledger.of(RECORDINGS, held=True)))
        readings = {name: it for it in _held_readings(writer.storage) for name in (it.site, it.key)}
        named = (_named(name, held) for name in names if name not in readings)
        chosen = list({entry.recording_key: entry for entry in named}.values())
        if chosen:
            _bring_back(writer, chosen)
        done = [
            f"{entry.recording} is as it was before {entry.held_at:%Y-%m-%d %H:%M} UTC." for entry in chosen
        ]
        for it in dict.fromkeys(readings[name] for name in names if name in readings):
            done.append(
                f"{it.site} has its earlier {it.describe(writer.storage)} again. "
                "Run `nilm readings disaggregate --lake` to work out their energy."
            )
            it.bring_back(writer.storage)
        return done + (_take_in_unclaimed(writer) if unclaimed else [])


def _held_readings(storage: Storage) -> list[HeldReadings]:
    return [it for site in meter_readings.read_index(storage) for it in held_of(storage, site)]


def _named(name: str, held: list[Entry]) -> Entry:
    found = [entry for entry in held if name in (entry.recording, entry.origin, entry.recording_key)]
    if not found:
        raise InputError(f"nothing of {name} is in the holding folder: `nilm restore` with no name lists it")
    keys = {
        it.recording_key: f"{it.recording_key}: site {it.site}, start {it.start_time}, {it.origin}"
        for it in found
    }
    if len(keys) > 1:
        raise InputError(
            f"{name} names several recordings, so give one's key:\n{list_problems([*keys.values()])}"
        )
    return max(found, key=lambda entry: cast(datetime, entry.held_at))


def _bring_back(writer: LakeWriter, chosen: list[Entry]) -> None:
    columns = {
        name: {getattr(it, name) for it in chosen} - {None}
        for name in ("recording_key", "file", "start_time")
    }
    live = {
        it.recording_key: it for it in entries.find(writer.storage, writer.ledger.of(RECORDINGS), **columns)
    }
    for held in chosen:
        if held.lacks_rows(writer.ledger.parts):
            raise InputError(
                f"the held rows of {held.recording} were damaged, and are in the folder {DAMAGED}: "
                "ingest the earlier file again, or copy them from a backup and run `nilm verify --repair`"
            )
        passed_over = None
        for current in [entry for entry in live.values() if _stands_for(entry, held)]:
            del live[current.recording_key]
            writer.hold(current, f"undone by restoring {held.origin}", held.content)
            writer.put(current._replace(status="replaced", passed_over=current.fingerprint, parts=()))
            if current.recording_key == held.recording_key and current.fingerprint != held.fingerprint:
                passed_over = current.fingerprint
        if held.recording_key in live:
            raise InputError(
                f"another recording has since been ingested from {held.origin}, under the same key: "
                "to have both, ingest the earlier file under another name"
            )
        writer.drop(held)
        writer.put(
            held._replace(held_at=None, note=None, replaced_by=None, status="stored", passed_over=passed_over)
        )
    writer.commit()


def _stands_for(current: Entry, held: Entry) -> bool:
    """Whether the lake would have the same recording twice if it kept both."""
    if current.recording_key == held.recording_key:
        return (
            current.content == held.replaced_by
            or moment(current) == moment(held)
            or is_same_file(current, held)
        )
    if current.status != "stored":
        return False
    if current.file == held.file:
        return "divided" in str(held.note) and current.ingested_at > held.ingested_at
    simultaneous = held.start_time is not None and moment(current) == moment(held)
    return simultaneous and (
        current.content == held.replaced_by or circuits.compare(held, current) is circuits.Circuit.SAME
    )


def _unclaimed_files(storage: Storage) -> list[str]:
    return sorted(name for name in storage.files(UNCLAIMED) if name.endswith(".parquet"))


def _take_in_unclaimed(writer: LakeWriter) -> list[str]:
    storage = writer.storage
    for path in _unclaimed_files(storage):
        part = parts.described_by_file(storage, str(parts.name_in(path)), path)
        arrays = path.removesuffix(".parquet") + ".zarr"
        if part and part.table != RECORDINGS and (part.table != FEATURES or storage.files(arrays)):
            storage.move_folder(arrays, part.arrays)
            storage.move(path, part.published)
    return Repair(storage, writer.session).run() or ["There was nothing to take in."]
