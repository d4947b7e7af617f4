"""`verify`: read the whole lake, and hold every file against the ledger and against the others."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from nilm_etl.batch.problems import list_problems
from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake import meter_readings
from nilm_etl.lake.site_tables import mend_kept
from nilm_etl.lake.store import entries, ledger, migration
from nilm_etl.lake.store.ledger import Ledger, LostLedgerError
from nilm_etl.lake.store.parts import FEATURES, RECORDINGS
from nilm_etl.lake.store.publishing import UNCLAIMED
from nilm_etl.lake.upkeep.inspection import inspect_all
from nilm_etl.lake.upkeep.repair import Repair
from nilm_etl.lake.upkeep.site_files import unreadable_site_files


@dataclass(frozen=True)
class Verification:
    """What a check found. It is true when the lake is whole.

    Attributes
    ----------
    lake : str
        The lake's folder or URL.
    recordings, cycles, files : int
        The recordings that have rows, their rows of features, and the files that hold those.
    problems : list of str
        What is wrong, a sentence each.
    incomplete : int
        Recordings that have lost rows to damage. Ingest reads them again if their files are still there.
    repairs : list of str
        What a repair did, a sentence each.
    meters : int
        The sites of a whole lake that have a meter's readings.
    """

    lake: str
    recordings: int
    cycles: int
    files: int
    problems: list[str]
    incomplete: int = 0
    repairs: list[str] = field(default_factory=list)
    meters: int = 0

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = ["Repaired:", list_problems(self.repairs)] if self.repairs else []
        if self.problems:
            fix = (
                "`nilm verify --repair` mends what it can and deletes nothing. Move other files out yourself"
            )
            return "\n".join([*lines, f"{self.lake} is not whole:", list_problems(self.problems), fix])
        held = [
            counted(self.recordings, "recording"),
            counted(self.cycles, "cycle"),
            counted(self.files, "file"),
        ]
        held += [f"and the readings of {counted(self.meters, 'meter')}"] * bool(self.meters)
        lines.append(f"{self.lake} is whole: {', '.join(held)}")
        if self.incomplete:
            lost = counted(self.incomplete, "recording")
            lines.append(f"Rows of {lost} are lost: ingest the files again, or restore a backup")
        return "\n".join(lines)


def verify(lake: Location, *, repair: bool = False, compute: Compute | None = None) -> Verification:
    """Check that a lake is whole, by reading all of it.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    repair : bool
        Also mend it: draw images again, rebuild a lost ledger, take in files that have come back, and move
        what cannot be mended to the lake's folder `damaged`. Without it, nothing is changed.
    compute : Compute, optional
        Where the work runs. By default, on a worker for each core.

    Returns
    -------
    Verification

    Raises
    ------
    InputError
        If there is no lake there, or it is empty.
    """
    storage, repairs = Storage.at(lake), []
    if not ledger.versions(storage) and not storage.exists(ledger.MARKER):
        ledger.read_settings(storage)
    with (compute or Compute()).session() as session:
        if repair:
            with exclusive(storage):
                repairs = Repair(storage, session).run()
        before = ledger.versions(storage)
        result = _check(storage, session)
        # Checking takes no lock, so that readers may do it; what looks wrong may be a commit under way.
        if result.problems and (len(before) != 1 or before != ledger.versions(storage)):
            with exclusive(storage):
                result = _check(storage, session)
    if result.ok and not (result.files or result.recordings or result.incomplete or repairs or before):
        raise InputError(f"the lake at {storage} holds no cycles: fill it with `nilm ingest`")
    return replace(result, repairs=repairs, meters=len(meter_readings.read_index(storage)) if result else 0)


def _check(storage: Storage, session: Session) -> Verification:
    try:
        ledger.read_settings(storage)
        state = ledger.read_ledger(storage)
    except LostLedgerError as error:
        return Verification(str(storage), 0, 0, 0, [error.finding])
    known = list(state.parts.values())
    findings = dict(zip(state.parts, inspect_all(storage, known, session), strict=True))
    problems = [finding.problem for finding in findings.values() if finding.problem]
    entry_parts = [part for part in known if part.table == RECORDINGS]
    sound = [part for part in entry_parts if not findings[part.name].problem]
    old = state.format_1_entries
    claimed: dict[str, Counter[str]] = defaultdict(Counter)
    recordings = incomplete = 0
    for entry in entries.read_entries(storage, sound) if old is None else migration.bare_entries(old):
        for name, rows in entry.parts:
            claimed[name][entry.recording_key] += rows
        recordings += entry.held_at is None and any(name in state.parts for name, _ in entry.parts)
        incomplete += entry.held_at is None and entry.lacks_rows(state.parts)
    problems += [
        f"{part.published} does not hold the rows that the recordings claim of it"
        for part in (known if sound == entry_parts else ())
        if part.table != RECORDINGS
        and not findings[part.name].problem
        and findings[part.name].rows != claimed[part.name]
    ]
    damaged = list(unreadable_site_files(storage))
    problems += _misplaced(storage, state) + [f"{name} is damaged" for name in damaged]
    problems += [f"{name} is missing" for name in mend_kept(storage, only_look=True) if name not in damaged]
    problems += [f"{name} is missing" for name in meter_readings.all_lost_months(storage)]
    features = state.of(FEATURES)
    return Verification(
        str(storage), recordings, sum(it.rows for it in features), len(features), problems, incomplete
    )


def _misplaced(storage: Storage, state: Ledger) -> list[str]:
    """How what DuckDB would read differs from the ledger."""
    present = {name for folder in ledger.PUBLISHED_FOLDERS for name in storage.files(folder)} - {RECORDINGS}
    present = {name for name in present if name.endswith(".parquet") and not name.startswith(UNCLAIMED)}
    wanted = {part.published for part in state.parts.values()}
    return [
        *(f"{name} is not in place" for name in sorted(wanted - present)),
        *(f"{name} is not one of the lake's files" for name in sorted(present - wanted)),
    ]
