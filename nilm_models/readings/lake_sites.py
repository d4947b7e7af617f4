"""One site's share of a run on a lake: joining its new readings, then its energy and its health."""

from datetime import UTC, datetime
from typing import NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake import meter_readings, site_tables
from nilm_etl.lake.held_readings import held_of
from nilm_etl.lake.meter_readings import BRIDGED_S
from nilm_models.health.alerts import NewProblem
from nilm_models.health.corrections import SpanS
from nilm_models.health.meter import MeterHistory
from nilm_models.health.table import AsOf
from nilm_models.model import ReadingsModel
from nilm_models.readings.lake_energy import outdated_days, save_state, update_energy
from nilm_models.readings.lake_files import join_staged
from nilm_models.readings.lake_health import update_meter_health

_REPLACED = "Stored readings were replaced by others. `nilm restore` lists them, and brings them back."
_STILL_CORRECTED = "A correction applies to the new readings too. If they need none, undo it."


class SiteTask(NamedTuple):
    site: str
    last: datetime | None  # the end of its readings before this run
    has_sensor: bool


class SiteOutcome(NamedTuple):
    days: int = 0
    notes: tuple[str, ...] = ()
    new_problems: tuple[NewProblem, ...] = ()
    failure: str | None = None


def update_site(storage: Storage, model: ReadingsModel, as_of: AsOf, task: SiteTask) -> SiteOutcome:
    site, problems = task.site, []
    try:
        meter_readings.check_none_lost(storage, site)
        history = MeterHistory.of(storage, site)
        outdated = outdated_days(history, model)
        changed_s, notes = _join(history)
        if outdated is None:  # a kill may have come between a file and its spare
            site_tables.mend_kept(storage, meter_readings.folder_of(site))
        if not meter_readings.months_of(storage, site):
            raise InputError("its readings are missing from the lake: copy its folder back from a backup")
        days, unseen = update_energy(history, model, outdated, changed_s)
        if not task.has_sensor:  # whose own health is the site's
            since_s = None
            if outdated is not None and task.last and site_tables.month_files(storage, "health", site):
                ends_s = history.moved([(task.last.timestamp() - 1, task.last.timestamp())])
                since_s = min(start_s for start_s, _ in [*ends_s, *changed_s]) - BRIDGED_S
            problems = update_meter_health(history, since_s, as_of)
        if outdated != [] or changed_s:
            save_state(history, model)
    except InputError as error:  # one damaged file must not stop the other sites
        return SiteOutcome(failure=str(error))
    return SiteOutcome(days, (*notes, *unseen), tuple(problems))


def _join(history: MeterHistory) -> tuple[list[SpanS], list[str]]:
    """Take in the site's staged files. Returns the spans that changed, on the corrected clock, and notes."""
    storage, site = history.storage, history.site
    held = held_of(storage, site)
    stored_s = [(it.first.timestamp(), it.last.timestamp()) for it in join_staged(storage, site)]
    changed_s, notes = history.moved(stored_s), []
    if changed_s and held_of(storage, site) != held:
        is_corrected = any(
            it.span_s[0] < stop_s and start_s < it.span_s[1]
            for it in history.corrections
            for start_s, stop_s in changed_s
        )
        notes = [_REPLACED, *[_STILL_CORRECTED] * is_corrected]
    for expired in (it for it in held if it.until < datetime.now(UTC)):
        storage.remove(expired.file)
    return changed_s, notes
