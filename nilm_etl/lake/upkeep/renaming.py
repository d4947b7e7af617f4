"""`rename`: keep a home in one piece when its id changes."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake import meter_readings, pending, rejections, site_tables
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.site_tables import read_table, site_folder, site_key, write_table
from nilm_etl.lake.store.parts import MEASUREMENTS, RECORDINGS
from nilm_etl.lake.store.rewriting import renamed
from nilm_etl.lake.store.writing import LakeWriter, write_lake

_FORMER_NAMES = "former-names.parquet"  # models and results made earlier know the site by these
_PARTS_AT_ONCE = 16  # in one commit, which holds all their entries in memory


def rename(lake: Location, site: str, to: str, *, compute: Compute | None = None) -> str:
    """Give a site's history, and its later deliveries, another name. After a kill, call it again.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    site : str
        The site's name in the lake.
    to : str
        Its new name. If the lake has a site of that name, the two become one.
    compute : Compute, optional
        Where the lake's files are rewritten.

    Returns
    -------
    str
        A sentence that says what was done.

    Raises
    ------
    InputError
        If the lake has no such site, or `to` was erased or leads to another site.
    """
    if not to or to != to.strip() or to == site:
        raise InputError(f"the new name is {to!r}: it must differ from the old, with no space around it")
    storage = Storage.at(lake)
    with write_lake(storage, compute) as writer:
        redirects, joins = Redirects(storage), to in sites_of(writer)
        if redirects.name_for(site) != to:
            check_site(writer, redirects, site)
        if redirects.is_erased(to) or redirects.name_for(to) not in (to, site):
            fate = "erased" if redirects.is_erased(to) else f"renamed to {redirects.name_for(to)}"
            raise InputError(f"{to} is the name of a site that was {fate}: choose another")
        redirects.redirect(site, to)
        writer.renames = {site: to}
        while due := [part for part in writer.ledger.parts.values() if site in part.sites]:
            writer.rewrite(sorted(due, key=lambda part: part.table == RECORDINGS)[:_PARTS_AT_ONCE])
            writer.commit()
        _rename_other_files(writer, site, to)
    return f"{site} {'has joined' if joins else 'is now'} {to}. Its later deliveries go under that name."


def sites_of(writer: LakeWriter) -> set[str]:
    named = {site for part in writer.ledger.parts.values() for site in part.sites}
    named |= {rejection.site for rejection in rejections.read(writer.storage).values()}
    named |= meter_readings.read_index(writer.storage).keys()
    return {site for site in named if site is not None}


def check_site(writer: LakeWriter, redirects: Redirects, site: str) -> None:
    if redirects.name_for(site) != site:
        raise InputError(f"{site} was renamed to {redirects.name_for(site)}: give that name")
    if site not in (sites := sites_of(writer)) and not writer.storage.files(site_folder(site)):
        raise site_tables.unknown_site(writer.storage, site, sites)


def former_names(storage: Storage, site: str) -> list[str]:
    with suppress(FileNotFoundError):
        return read_table(storage, f"{site_folder(site)}/{_FORMER_NAMES}")["name"].to_pylist()
    return []


def _rename_other_files(writer: LakeWriter, site: str, to: str) -> None:
    storage, renames = writer.storage, {site: to}
    measured = [part for part in writer.ledger.of(MEASUREMENTS) if to in part.sites]
    waiting = pending.read(storage)
    spans = [span._replace(site=renames.get(str(span.site), span.site)) for span in waiting.spans]
    spans += [pending.Span(to, part.first, part.last) for part in measured]
    pending.note(
        storage, dict.fromkeys(spans + [pending.Span(to, None, None) for it in measured if it.has_undated])
    )
    pending.clear(storage, waiting.names)
    for name in (site, to):
        site_tables.forget_state(storage, name)
        site_tables.mend_kept(storage, site_folder(name))
    meter_readings.move_site(storage, site, to)
    names = list(dict.fromkeys([*former_names(storage, site), site]))
    write_table(
        storage,
        f"{site_folder(site)}/{_FORMER_NAMES}",
        pa.table({"site": [site] * len(names), "name": names}),
    )
    for table in (*site_tables.TIME_COLUMNS, site_tables.SITES):
        for old in sorted(storage.files(f"{table}/{site_key(site)}")):
            if old.endswith(".parquet"):
                new = old.replace(site_key(site), site_key(to))
                _join(
                    storage,
                    new,
                    renamed(read_table(storage, old), renames),
                    site_tables.TIME_COLUMNS.get(table),
                )
                storage.remove(old)
        storage.remove_folder(f"{table}/{site_key(site)}")
    rejected = rejections.read(storage)
    rejections.write(
        storage, {key: it._replace(site=to) if it.site == site else it for key, it in rejected.items()}
    )


def _join(storage: Storage, name: str, rows: pa.Table, time_column: str | None) -> None:
    """Where both sites have rows of one time, the new name's stand until the next run works them out."""
    with suppress(FileNotFoundError):
        there = read_table(storage, name)
        if time_column is None:
            known = there.to_pylist()
            rows = pa.concat_tables([there, rows.filter([row not in known for row in rows.to_pylist()])])
        else:
            rows = rows.filter(pc.invert(pc.is_in(rows[time_column], there[time_column].combine_chunks())))
            rows = pa.concat_tables([there, rows]).sort_by(time_column)
    write_table(storage, name, rows)
