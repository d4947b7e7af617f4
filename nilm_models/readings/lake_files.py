"""Workers leave each delivered file's readings in its sites' folders, and one task a site joins them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from nilm_etl.batch.problems import Problem
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import in_words
from nilm_etl.homes import Home
from nilm_etl.homes.deliveries import HomesFile
from nilm_etl.lake.meter_readings import FILES_READ, LONGEST_S, SCHEMA, ReadingsSpan, add_readings, overlaid
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.site_tables import read_table, site_folder, write_table
from nilm_models.health.moments import named_zone

_MOST_JOINED = 2**21  # readings in memory at once, beyond those of one file


@dataclass
class StagedFile:
    spans: dict[str, ReadingsSpan] = field(default_factory=dict)
    erased: int = 0
    unused: Counter[str] = field(default_factory=Counter)
    notes: list[tuple[str, str]] = field(default_factory=list)  # each with the site or file that it is about
    set_aside: list[Problem] = field(default_factory=list)


def stage_file(storage: Storage, redirects: Redirects, task: tuple[str, HomesFile]) -> StagedFile:
    """`task` is a name that sorts in the order of delivery, and the file."""
    (order, file), staged = task, StagedFile()
    try:
        homes = file.read()
    except (InputError, OSError) as error:
        return StagedFile(set_aside=[Problem(file.name, str(error))])
    staged.unused, staged.notes = homes.unused, [(file.name, note) for note in homes.notes]
    for number, (name, read) in enumerate(homes.readers.items()):
        if redirects.is_erased(name):
            staged.erased += 1
            continue
        try:
            rows = _as_rows(home := read())
        except InputError as error:
            staged.set_aside.append(Problem(file.name, str(error)))
            continue
        site = str(redirects.name_for(name))
        write_table(storage, f"{_incoming(site)}/{order}-{number}.parquet", rows)
        staged.spans[site] = ReadingsSpan.of(rows).joined(staged.spans.get(site))
        staged.notes += [(site, note) for note in home.notes]
    return staged


def join_staged(storage: Storage, site: str) -> list[ReadingsSpan]:
    """Add to a site's readings what was left for it, also by a killed run. Returns the spans that changed."""
    changed = [span for rows in _staged_rows(storage, site) for span in add_readings(storage, site, rows)]
    storage.remove_folder(_incoming(site))
    return changed


def read_files_read(storage: Storage) -> dict[str, str]:
    """The fingerprints of the files that the lake has, each with a digest of its source."""
    with suppress(FileNotFoundError, InputError):
        return dict(zip(*read_table(storage, FILES_READ).to_pydict().values(), strict=True))
    return {}


def write_files_read(storage: Storage, sources: dict[str, str]) -> None:
    columns = {"fingerprint": list(sources), "source": list(sources.values())}
    write_table(storage, FILES_READ, pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string()))))


def _staged_rows(storage: Storage, site: str) -> Iterator[pa.Table]:
    rows = SCHEMA.empty_table()
    for name in sorted(it for it in storage.files(_incoming(site)) if it.endswith(".parquet")):
        if len(rows := overlaid(rows, read_table(storage, name))) > _MOST_JOINED:
            yield rows
            rows = SCHEMA.empty_table()
    if len(rows):
        yield rows


def _as_rows(home: Home) -> pa.Table:
    if home.zone is None:
        raise InputError(f"the times of {home.site} name no zone, and a lake needs one: give --timezone")
    if home.interval_s > 1.1 * LONGEST_S:
        raise InputError(
            f"{home.site} has a reading every {in_words(home.interval_s)}, and a lake needs one each hour"
        )
    starts_us = home.time.astype("M8[us]").astype(np.int64)
    stops_us = starts_us + np.rint(home.duration_s.clip(max=2 * LONGEST_S) * 1e6).astype(np.int64)
    stops_us[:-1] = np.minimum(stops_us[:-1], starts_us[1:])
    if not (read := (stops_us > starts_us) & ~np.isnan(home.mains_w)).any():
        raise InputError(f"{home.site} has no reading of its mains")
    interval_s, zone = (
        np.full(len(read), home.interval_s, np.float32),
        pa.scalar(named_zone(home.zone), pa.string()),
    )
    return pa.table(
        [starts_us, stops_us, home.mains_w, interval_s, pa.repeat(zone, len(read))], schema=SCHEMA
    ).filter(read)


def _incoming(site: str) -> str:
    return f"{site_folder(site)}/state-incoming"
