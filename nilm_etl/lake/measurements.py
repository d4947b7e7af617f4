"""Reading what ingest measured of the mains. A site has its own row groups, so the others stay unread."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nilm_etl.core.storage import Storage
from nilm_etl.lake.store.parts import Part, is_site, open_parquet

_ADDED_COLUMNS = ("site", "recording", "source", "recording_key")


def read_measurements(
    storage: Storage,
    parts: Sequence[Part],
    site: str | None,
    start: datetime | None,
    stop: datetime | None,
    columns: Sequence[str] | None,
    *,
    undated: bool,
) -> pa.Table:
    schema = _schema()
    wanted = list(columns or schema.names)
    tables = [schema.empty_table().select(wanted)]
    for part in parts:
        in_span = part.has_undated if undated else not (start or stop) or part.overlaps(start, stop)
        if in_span and site in part.sites:
            with open_parquet(storage, part) as file:
                # A column that a later release adds is null in the older files.
                present = [
                    it
                    for it in dict.fromkeys([*wanted, "site", "start", "stop"])
                    if it in file.schema_arrow.names
                ]
                rows = file.read_row_groups(_row_groups_of(file, part, site), present, use_threads=False)
            chosen = _chosen(rows, site, start, stop, undated)
            rows = rows if pc.all(chosen, skip_nulls=False).as_py() else rows.filter(chosen)  # which copies
            tables.append(rows.select([name for name in wanted if name in present]))
    return pa.concat_tables(tables, promote_options="default")


def spans_by_site(parts: Sequence[Part]) -> dict[str | None, tuple[datetime | None, datetime | None]]:
    """From the ledger alone, so that it costs a night nothing to ask."""
    times_us = defaultdict[str | None, list[int]](list)
    for part in parts:
        for index, site in enumerate(part.sites):
            known = [
                *times_us[site],
                *(it for it in part.site_spans_us[2 * index : 2 * index + 2] if it is not None),
            ]
            times_us[site] = [min(known), max(known)] if known else []
    return {
        site: (_time(span[0]), _time(span[1])) if span else (None, None) for site, span in times_us.items()
    }


def _time(unix_us: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=unix_us)


def _schema() -> pa.Schema:
    from nilm_etl.mains import SCHEMA

    return pa.schema([*SCHEMA, *((name, pa.string()) for name in _ADDED_COLUMNS)])


def _row_groups_of(file: pq.ParquetFile, part: Part, site: str | None) -> list[int]:
    """They lie in the order of the part's sites, unless one site fills several."""
    if file.num_row_groups == len(part.sites):
        return [list(part.sites).index(site)]
    return list(range(file.num_row_groups))


def _chosen(
    rows: pa.Table, site: str | None, start: datetime | None, stop: datetime | None, undated: bool
) -> pa.ChunkedArray:
    chosen = is_site(rows["site"], site)
    if undated:
        return pc.and_(chosen, rows["start"].is_null())
    if start:
        chosen = pc.and_(chosen, pc.greater(rows["stop"], pa.scalar(start, rows["stop"].type)))
    if stop:
        chosen = pc.and_(chosen, pc.less(rows["start"], pa.scalar(stop, rows["start"].type)))
    return chosen
