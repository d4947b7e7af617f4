"""Which sites' history has yet to be named by their answers."""

from collections.abc import Iterable
from contextlib import suppress

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake.site_tables import read_table, site_folder, site_key
from nilm_models.answers.store import answered_keys


def energy_state_file(site: str | None) -> str:
    """Says what a site's energy, events and runs were worked out with."""
    return f"{site_folder(site)}/state-energy.parquet"


def sites_with_new_answers(storage: Storage, sites: Iterable[str | None]) -> set[str | None]:
    """Those whose tables were worked out before their answers last changed."""
    keys, found = answered_keys(storage), set()
    for site in (site for site in sites if site_key(site) in keys):
        from nilm_models.answers.site import read_answers  # Numba is slow to import

        with suppress(FileNotFoundError, InputError):  # it has no tables yet, or `nilm verify` must tell
            [state] = read_table(storage, energy_state_file(site)).to_pylist()
            if state.get("answers_version") != read_answers(storage, site).version:
                found.add(site)
    return found
