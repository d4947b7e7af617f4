"""New problems wait in the lake until someone has been told, so that no retry or kill loses one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import Any, NamedTuple

import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake.site_tables import read_table, site_folder, write_table
from nilm_models.health.checking import describe
from nilm_models.health.sensor.tracks import UNDATED
from nilm_models.health.table import HealthRow

_NAME = "state-unreported.parquet"
_SCHEMA = pa.schema(
    {
        "site": pa.string(),
        "channel": pa.string(),
        "day": pa.date32(),
        "problem": pa.string(),
        "fault": pa.string(),
    }
)


class NewProblem(NamedTuple):
    """A fault that a channel did not have the day before.

    Attributes
    ----------
    site : str or None
        None is the mains that has no site.
    channel : str
        The sensor's name within the site.
    day : date or None
        Its first day, or None in a recording that has no start time.
    problem : str
        The sentence.
    fault : str
        Its code, such as "reversed".
    """

    site: str | None
    channel: str
    day: date | None
    problem: str
    fault: str

    def __str__(self) -> str:
        return describe(self.site, self.channel, self.day, self.problem)


def unreported(lake: Location) -> list[NewProblem]:
    """The new problems that `mark_reported` has not been given yet.

    Parameters
    ----------
    lake : path or URL
        A lake that `disaggregate_lake` keeps up to date.

    Returns
    -------
    list of NewProblem
        By site and day.
    """
    storage = Storage.at(lake)
    folders = (f"sites/{key}" for key in storage.children("sites") if "." not in key)
    found = (problem for folder in folders for problem in _read(storage, folder))
    return sorted(found, key=lambda it: (it.site or "", it.day or UNDATED))


def mark_reported(lake: Location, problems: Iterable[NewProblem]) -> None:
    """Record that someone has been told of these problems. It waits for the lake's lock.

    Parameters
    ----------
    lake : path or URL
        A lake that `disaggregate_lake` keeps up to date.
    problems : iterable of NewProblem
        From `unreported`.
    """
    storage, by_site = Storage.at(lake), defaultdict[str | None, set[NewProblem]](set)
    for problem in problems:
        by_site[problem.site].add(problem)
    if by_site:
        with exclusive(storage):
            for site, told in by_site.items():
                folder = site_folder(site)
                _write(storage, folder, [it for it in _read(storage, folder) if it not in told])


def new_problems(
    site: str | None, old: Sequence[dict[str, Any]], new: Sequence[HealthRow]
) -> Iterator[NewProblem]:
    """`old` are the stored rows of the same days, and of the day before them."""
    known = {
        (row["channel"], fault, row["day"] or UNDATED)
        for row in old
        for fault in (row["fault"] or "").split(",")
    }
    for row in new:
        near = [row.day + timedelta(days) for days in ((0,) if row.day == UNDATED else (-1, 0, 1))]
        for fault, sentence in row.measured.problems.items():
            if not any((row.channel, fault, day) in known for day in near):
                yield NewProblem(site, row.channel, None if row.day == UNDATED else row.day, sentence, fault)
            known.add((row.channel, fault, row.day))


def keep_unreported(storage: Storage, site: str | None, problems: Sequence[NewProblem]) -> None:
    if problems:
        waiting = _read(storage, site_folder(site))
        _write(storage, site_folder(site), list(dict.fromkeys([*waiting, *problems])))


def _read(storage: Storage, folder: str) -> list[NewProblem]:
    with suppress(FileNotFoundError, InputError):  # if it is damaged, the problems still stand in the table
        return [NewProblem(**row) for row in read_table(storage, f"{folder}/{_NAME}").to_pylist()]
    return []


def _write(storage: Storage, folder: str, problems: Sequence[NewProblem]) -> None:
    if problems:
        write_table(
            storage, f"{folder}/{_NAME}", pa.Table.from_pylist([it._asdict() for it in problems], _SCHEMA)
        )
    else:
        storage.remove(f"{folder}/{_NAME}")
