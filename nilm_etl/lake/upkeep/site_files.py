"""Checking and repairing each site's own files, which the ledger does not list."""

from collections.abc import Iterator

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.core.storage import Storage
from nilm_etl.lake import meter_readings, pending, site_tables
from nilm_etl.lake.store.ledger import Ledger
from nilm_etl.lake.store.parts import MEASUREMENTS
from nilm_etl.lake.store.publishing import DAMAGED

_FROM_BACKUP = "It held what users said of a site: copy it back from a backup, or say that again."
_READINGS_AGAIN = "Copy it back from a backup, or give those files to `nilm readings disaggregate` again."
_WORK_OUT_AGAIN = "Run `nilm disaggregate --lake`, with your --model."
_AND_READINGS = "For a meter's readings, run `nilm readings disaggregate --lake`."


def unreadable_site_files(storage: Storage) -> Iterator[str]:
    folders = (*site_tables.TIME_COLUMNS, site_tables.SITES, pending.FOLDER)
    names = sorted(name for folder in folders for name in storage.files(folder) if name.endswith(".parquet"))
    for name in track(names, "Verifying the sites' tables, files", len(names)):
        try:
            site_tables.read_table(storage, name)
        except InputError:
            yield name
        except FileNotFoundError:
            continue  # a run has just removed it


def repair_site_files(storage: Storage, state: Ledger) -> list[str]:
    """Mend each from its twin, or set it aside and have its site worked out again. Returns what was done."""
    done = [f"{name} was written again from its twin." for name in site_tables.mend_kept(storage)]
    for name in list(unreadable_site_files(storage)):
        everyone = name.startswith(pending.FOLDER)
        spans = [
            (site, part.first, part.last)
            for part in state.of(MEASUREMENTS)
            for site in part.sites
            if everyone or site_tables.site_key(site) in name
        ]
        pending.note(storage, spans)
        for site in {site for site, *_ in spans}:
            site_tables.forget_state(storage, site)
        storage.move(name, f"{DAMAGED}/{name}")
        advice = _FROM_BACKUP if site_tables.is_users_file(name) else _WORK_OUT_AGAIN
        if meter_readings.forget_work(storage, name):
            advice = _READINGS_AGAIN if site_tables.is_users_file(name) else f"{advice} {_AND_READINGS}"
        done.append(f"{name} is damaged, and was moved to {DAMAGED}/. {advice}")
    for name in meter_readings.all_lost_months(storage):
        meter_readings.forget_work(storage, name)
        done.append(f"The lake goes on without {name}, which is missing. {_READINGS_AGAIN}")
    return done
