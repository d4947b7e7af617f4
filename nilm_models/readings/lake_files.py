"""Workers leave each delivered file's readings in its sites' folders, and one task a site joins them."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pyarrow as pa

from nilm_etl.batch.problems import Problem
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted, in_words
from nilm_etl.homes import Home
from nilm_etl.homes.deliveries import HomesFile
from nilm_etl.lake.delivered_files import FileRead
from nilm_etl.lake.meter_readings import (
    LONGEST_S,
    SCHEMA,
    ReadingsSpan,
    add_readings,
    contradicted,
    overlaid,
    spells_us,
)
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.site_tables import read_table, site_folder, write_table
from nilm_etl.meters.readings.losses import is_too_many
from nilm_etl.parsing.dates import DAY_S
from nilm_models.health.moments import named_zone

_MOST_JOINED = 2**21  # readings in memory at once, beyond those of one file
_EARLIEST_S = 631_152_000  # 1990. A clock that has lost its battery starts before that
_DATE = re.compile(r"[\s_.-]*(?<!\d)20\d\d([-_.])[01]\d\1[0-3]\d(?!\d)")
_UNDATED = "The date in a file's name is no part of its site's name."


@dataclass
class StagedFile:
    spans: dict[str, ReadingsSpan] = field(default_factory=dict)
    erased: int = 0
    has_sub_meters: bool = False  # which the lake does not keep
    unused: Counter[str] = field(default_factory=Counter)
    notes: list[tuple[str, str]] = field(default_factory=list)  # each with the site or file that it is about
    set_aside: list[Problem] = field(default_factory=list)

    def as_read(self, file: HomesFile, source: str) -> FileRead:
        is_whole = self.spans and not (self.set_aside or self.erased or self.has_sub_meters)
        kept = (file.digest, *reduce(ReadingsSpan.joined, self.spans.values())) if is_whole else ()
        return FileRead(file.fingerprint, source, *kept)


def stage_file(storage: Storage, redirects: Redirects, task: tuple[str, HomesFile]) -> StagedFile:
    """`task` is a name that sorts in the order of delivery, and the file."""
    (order, file), staged = task, StagedFile()
    try:
        homes = file.read()
    except (InputError, OSError) as error:
        return StagedFile(set_aside=[Problem(file.name, str(error))])
    staged.unused, staged.notes = homes.unused, [(file.name, note) for note in homes.notes]
    for number, (given, read) in enumerate(homes.readers.items()):
        name = _DATE.sub("", given).strip(" _.-") if _DATE.search(given) and given in file.name else given
        if not name:
            staged.set_aside.append(
                Problem(file.name, "its name is a date, and no site's: give --meter-per folder")
            )
            continue
        if redirects.is_erased(name):
            staged.erased += 1
            continue
        try:
            rows, notes = _without_stray_dates(_as_rows(home := read()))
        except InputError as error:
            staged.set_aside.append(Problem(file.name, str(error)))
            continue
        staged.has_sub_meters |= bool(home.appliances_w)
        site = str(redirects.name_for(name))
        write_table(storage, f"{_incoming(site)}/{order}-{number}.parquet", rows)
        staged.spans[site] = ReadingsSpan.of(rows).joined(staged.spans.get(site))
        staged.notes += [(site, note) for note in home.notes + notes + [_UNDATED] * (name != given)]
    return staged


def join_staged(storage: Storage, site: str) -> list[ReadingsSpan]:
    """Add to a site's readings what was left for it, also by a killed run. Returns the spans that changed."""
    changed = [span for rows in _staged_rows(storage, site) for span in add_readings(storage, site, rows)]
    storage.remove_folder(_incoming(site))
    return changed


def _staged_rows(storage: Storage, site: str) -> Iterator[pa.Table]:
    rows = SCHEMA.empty_table()
    for name in sorted(it for it in storage.files(_incoming(site)) if it.endswith(".parquet")):
        new = read_table(storage, name)
        if len(rows) > _MOST_JOINED or len(contradicted(rows, new)):  # what is stored first is then held
            yield rows
            rows = SCHEMA.empty_table()
        rows = overlaid(rows, new)
    if len(rows):
        yield rows


def _as_rows(home: Home) -> pa.Table:
    if home.zone is None:
        raise InputError(f"the times of {home.site} name no zone, and a lake needs one: give --timezone")
    if home.interval_s > 1.1 * LONGEST_S:
        raise InputError(
            f"{home.site} has a reading every {in_words(home.interval_s)}, and a lake needs one each hour: "
            "export shorter intervals, or give --out"
        )
    if len(home.time) == 1 and not home.register_wh:
        raise InputError(
            f"{home.site} has one reading, which does not show how long it lasts: send two or more"
        )
    starts_us = home.time.astype("M8[us]").astype(np.int64)
    stops_us = starts_us + np.rint(home.duration_s.clip(max=2 * LONGEST_S) * 1e6).astype(np.int64)
    stops_us[:-1] = np.minimum(stops_us[:-1], starts_us[1:])
    if not (read := (stops_us > starts_us) & ~np.isnan(home.mains_w)).any():
        raise InputError(f"{home.site} has no reading of its mains: fill that column, or leave the file out")
    interval_s, zone = (
        np.full(len(read), home.interval_s, np.float32),
        pa.scalar(named_zone(home.zone), pa.string()),
    )
    counts_wh = np.full((2, len(read)), np.nan)
    counts_wh[0, 0], counts_wh[1, -1] = home.register_wh or (np.nan, np.nan)
    columns = [starts_us, stops_us, home.mains_w, interval_s, pa.repeat(zone, len(read))]
    return pa.table([*columns, *(pa.array(it, mask=np.isnan(it)) for it in counts_wh)], schema=SCHEMA).filter(
        read
    )


def _without_stray_dates(rows: pa.Table) -> tuple[pa.Table, list[str]]:
    """One date in the future would make every other site of the fleet look silent."""
    start_s = spells_us(rows)[0] / 1e6
    is_stray = (start_s < _EARLIEST_S) | (start_s > time.time() + DAY_S)
    if not is_stray.any():
        return rows, []
    count, day = int(is_stray.sum()), np.datetime64(int(start_s[is_stray][0]), "s").astype("M8[D]")
    found = f"{counted(count, 'reading')} dated in the future or before 1990, as {day} is"
    if is_stray.all() or is_too_many(count, len(rows)):
        raise InputError(f"it has {found}: mend the meter's clock, or give --date-order")
    return rows.filter(~is_stray), [f"Left out: {found}."]


def _incoming(site: str) -> str:
    return f"{site_folder(site)}/state-incoming"
