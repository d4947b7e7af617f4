"""From meter exports, or a lake's energy, to what changed, when, and which loads caused it."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.paths import Location, one_or_many
from nilm_etl.core.progress import track
from nilm_etl.core.storage import Storage
from nilm_etl.lake import made_from
from nilm_etl.meters import Files, MeterOptions, Meters, read_meters
from nilm_etl.meters.meters import read_in_turn
from nilm_models.patterns.jobs import Jobs, run_all
from nilm_models.patterns.meter.analysis import MeterJob
from nilm_models.patterns.meter.lake import LakeSite, lake_at, lake_sites
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.meter.state import check_state, read_index, write_index
from nilm_models.patterns.report.results import Results
from nilm_models.patterns.report.summary import PatternsSummary


def track_patterns(
    files: Files | None,
    out: Location,
    *,
    lake: Location | None = None,
    method: str | None = None,
    period: str | None = None,
    by: str | None = None,
    columns: list[str] | None = None,
    timezone: str | None = None,
    state: Location | None = None,
    compare: bool = False,
    date_order: str | None = None,
    decimal: str | None = None,
    time_column: str | None = None,
    meter_column: str | None = None,
    meter_per: str | None = None,
    meter: str | None = None,
    unit: str | None = None,
    encoding: str | None = None,
    reports: int = 5,
    compute: Compute | None = None,
) -> PatternsSummary:
    """Cluster each meter's readings period by period, and write the tables and `report.html`.

    `method`, `period`, `by`, `columns` and `timezone` default to what `state` was learnt with, if anything.

    Parameters
    ----------
    files : path, URL or a sequence of them
        Meter exports, as paths, folders, globs or fsspec URLs; or a lake, or its `energy` folder.
    out : path or URL
        The folder or URL for the results.
    lake : path or URL, optional
        A lake whose energy is read, with each site as a meter.
    method : str, optional
        "lamda" (the default), "xmeans" or "lamda-published".
    period : str, optional
        "month" (the default), "quarter" or "week".
    by : str, optional
        "reading" (the default), or "day" to cluster the whole load's daily profile.
    columns : list of str, optional
        The loads to use; by default every column that is one.
    timezone : str, optional
        The meters' zone, such as "Europe/Madrid".
    state : path or URL, optional
        A folder or URL that keeps the files' readings and what was learnt, for later files to join.
    compare : bool
        Also score the other methods.
    date_order : str, optional
        "dmy", "mdy" or "ymd", where the dates leave it open.
    decimal : str, optional
        "point" or "comma", where the numbers leave it open.
    time_column, meter_column : str, optional
        The columns that give each row's time, and name its meter.
    meter_per : str, optional
        "file", "folder" or "column"; each of these is a meter.
    meter : str, optional
        The meter of all files that name none.
    unit : str, optional
        "W", "kW", "MW", "Wh", "kWh" or "MWh", for columns that name none.
    encoding : str, optional
        That of text files that are not UTF-8, such as "cp1252".
    reports : int
        Of many meters, how many get a page of their own.
    compute : Compute, optional
        Where the meters are worked on; by default here, or on local Dask workers if there are many.

    Returns
    -------
    What was read and found.

    Raises
    ------
    InputError
        If an option or a file cannot be used, no meter has a load, `out` holds someone else's files
        under our names, or `state` is damaged, in use or was learnt with other options.
    """
    compute, results = compute or Compute(), Results(out, reports)
    folder = None if state is None else check_state(state)
    exports, sites = _sources(files, lake)
    asked = {"method": method, "period": period, "by": by, "timezone": timezone}
    with nullcontext() if folder is None else exclusive(folder, wait=False):
        saved, known = ({}, []) if folder is None else read_index(folder)
        settings = _settings(asked | {"columns": tuple(columns) if columns else None}, saved)
        options = MeterOptions(
            timezone=settings.timezone,
            date_order=date_order,
            decimal=decimal,
            time_column=time_column,
            meter_column=meter_column,
            meter_per=meter_per,
            meter=meter,
            unit=unit,
            encoding=encoding,
        )
        count, batches = _read(exports, options, None if folder is None else known, results, compute)
        jobs = Jobs(MeterJob("", None, settings, folder, compare=compare), sites, known)
        count = max(count, len(known)) + len(sites)
        for outcome in track(run_all(jobs.of(batches), count, len(sites), results, compute), "Meters", count):
            results.add(outcome)
        results.check()
        if folder is not None:
            write_index(folder, settings, sorted({*known, *jobs.delivered}))
        for site in list(sites.values())[:1]:
            made_from.note(site.lake.url, out)
        return results.write(jobs.intake, settings)


def _read(
    exports: list[Location],
    options: MeterOptions,
    known: list[str] | None,
    results: Results,
    compute: Compute,
) -> tuple[int, Iterable[Meters]]:
    """About how many meters there are, and the meters. `known` is None unless there is a state."""
    if not exports:
        return 0, []
    if known is None:
        return read_in_turn(exports, options, results.tables, compute)
    # A file that is refused must not have changed the state, so all are read first.
    meters = read_meters(exports, options, known=known, results=results.tables, compute=compute)
    return len(meters.readings), [meters]


def _sources(files: Files | None, lake: Location | None) -> tuple[list[Location], dict[str, LakeSite]]:
    given = [] if files is None else one_or_many(files)
    found = [lake_at(each) for each in given]
    lakes = {each for each in [*found, None if lake is None else Storage.at(lake)] if each}
    if not given and not lakes:
        raise InputError("give meter files, or --lake")
    if len(lakes) > 1:
        raise InputError("give one lake at a time")
    exports = [each for each, its_lake in zip(given, found, strict=True) if not its_lake]
    return exports, lake_sites(lakes.pop()) if lakes else {}


def _settings(asked: dict[str, Any], saved: dict[str, Any]) -> PatternSettings:
    given = {name: value for name, value in asked.items() if value is not None}
    settings = PatternSettings(**saved | given)
    for name in saved.keys() & given.keys():
        if saved[name] != given[name]:
            was = ",".join(saved[name]) if isinstance(saved[name], tuple) else saved[name]
            raise InputError(
                f"the state was learnt with {f'--{name} {was}' if was else f'no --{name}'}. "
                f"Leave --{name} out, or give every file again with a new --state"
            )
    return settings
