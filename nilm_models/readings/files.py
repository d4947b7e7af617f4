"""`nilm readings disaggregate`: from homes' mains to a folder of results."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from nilm_etl.batch.problems import Problem, list_problems
from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_folder, page_titled, parquet_with
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import track
from nilm_etl.core.wording import counted
from nilm_etl.homes import Home, Homes
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.parsing.intervals import interval_seconds
from nilm_models.model import ReadingsModel, load_readings_model
from nilm_models.readings.energy_rows import ENERGY_SCHEMA, energy_writer, write_energy
from nilm_models.readings.notes import NOTES_SHOWN, with_sites
from nilm_models.readings.pages import ENERGY_TITLE, SiteView, site_view, write_energy_page
from nilm_models.readings.rows import split_by

OUTPUTS = {"energy.parquet": parquet_with(*ENERGY_SCHEMA.names), "report.html": page_titled(ENERGY_TITLE)}

_SITES_CHARTED = 12
_READINGS_A_WORKER = 2**19  # in one round: a year of minutes


@dataclass
class ReadingsSummary:
    """What `disaggregate_readings` did. As a string, it is what the command prints.

    Attributes
    ----------
    out : str
        The folder of results.
    sites : int
        How many have results.
    seconds : float
        Of mains, over all sites.
    energy_wh : dict
        Each appliance's watt-hours, over all sites.
    sites_by_note : dict
        For each sentence on what was assumed or could not be seen, the sites of which it is said.
    set_aside : list of Problem
        Files and sites that could not be read, and why.
    """

    out: str
    sites: int = 0
    seconds: float = 0.0
    energy_wh: dict[str, float] = field(default_factory=dict)
    sites_by_note: dict[str, list[str]] = field(default_factory=dict)
    set_aside: list[Problem] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return with_sites(self.sites_by_note)

    def __str__(self) -> str:
        lines = [
            f"{self.seconds / DAY_S:,.1f} days of mains from {counted(self.sites, 'site')}.",
            *(f"  {energy_wh / 1000:14,.2f} kWh  {name}" for name, energy_wh in self.energy_wh.items()),
            *self.notes[:NOTES_SHOWN],
            f"Report{' and more notes' * (len(self.sites_by_note) > NOTES_SHOWN)}: {self.out}/report.html",
        ]
        if self.set_aside:
            lines += [f"{len(self.set_aside):,} set aside:", list_problems(self.set_aside)]
        return "\n".join(lines)


class _HomeResult(NamedTuple):
    rows: Home
    view: SiteView
    notes: list[str]


def disaggregate_readings(
    homes: Iterable[Home],
    model: Location | ReadingsModel,
    out: Location,
    *,
    interval: str | None = None,
    compute: Compute | None = None,
) -> ReadingsSummary:
    """Split each home's mains by appliance, and write `energy.parquet` and `report.html`.

    Parameters
    ----------
    homes : iterable of Home
        As from `nilm_etl.homes.read_homes`. Only a few are in memory at a time.
    model : path, URL or ReadingsModel
        A folder from `train_readings`, or a registry.
    out : path or URL
        The folder for the results.
    interval : str, optional
        Of the rows: a part of an hour, such as "10s" or "15min", or "1d" for the days of each home's clock.
        By default a minute, or a home's own interval if that is longer.
    compute : Compute, optional
        Where the homes are split. Default: a worker for each core, if there is enough to do.

    Returns
    -------
    ReadingsSummary

    Raises
    ------
    InputError
        If the model is not one for readings, no home can be read, or `out` holds another's files.
    """
    interval_s = None if interval is None else interval_seconds(interval)
    folder, loaded = check_folder(out, OUTPUTS), load_readings_model(model)
    summary, totals_wh, views = ReadingsSummary(str(folder)), Counter[str](), list[SiteView]()
    with (
        folder.writing("energy.parquet") as file,
        energy_writer(file, loaded.version) as writer,
        (compute or Compute()).session() as session,
    ):
        for result in _results(
            session, partial(_split, loaded, interval_s), _readable(homes, summary.set_aside)
        ):
            if isinstance(result, Problem):
                summary.set_aside.append(result)
                continue
            write_energy(writer, result.rows)
            views.append(result.view)
            totals_wh.update(views[-1].energy_wh)
            summary.sites += 1
            summary.seconds += views[-1].seconds
            for note in result.notes:
                summary.sites_by_note.setdefault(note, []).append(result.view.site)
        if not summary.sites:
            raise InputError(f"no home can be used:\n{list_problems(summary.set_aside)}".removesuffix(":\n"))
    summary.energy_wh = dict(totals_wh.most_common())
    write_energy_page(folder.folder("report.html").url, summary, views, loaded.version)
    return summary


def _readable(homes: Iterable[Home], set_aside: list[Problem]) -> Iterator[Home]:
    """One home that cannot be read does not hold up a fleet."""
    if not isinstance(homes, Homes):
        for home in homes:
            if not isinstance(home, Home):
                raise InputError("give homes, not files: `nilm_etl.homes.read_homes` reads those")
            yield home
        return
    set_aside += homes.set_aside
    for site, read in track(homes.readers.items(), "Homes", len(homes)):
        try:
            yield read()
        except InputError as error:
            set_aside.append(Problem(site, str(error)))


def _results(
    session: Session, split: Callable[[tuple[int, Home]], _HomeResult | Problem], homes: Iterable[Home]
) -> Iterator[_HomeResult | Problem]:
    """In rounds, so that memory does not grow with the fleet. Workers have one while the last is written."""
    tasks, readings = list[tuple[int, Home]](), 0
    under_way: Iterator[_HomeResult | Problem] = iter(())
    for number, home in enumerate(homes):
        tasks.append((number, replace(home, appliances_w={})))
        readings += min(len(home.time), _READINGS_A_WORKER)
        if readings >= _READINGS_A_WORKER * session.slots():
            earlier, under_way = under_way, session.map(split, tasks, "Sites", small=True)
            yield from earlier
            tasks, readings = [], 0
    yield from chain(under_way, session.map(split, tasks, "Sites", brief=True))


def _split(model: ReadingsModel, interval_s: int | None, task: tuple[int, Home]) -> _HomeResult | Problem:
    number, home = task
    try:
        split, rows = split_by(model, home, interval_s)
    except InputError as error:
        return Problem(home.site, str(error))
    return _HomeResult(rows, site_view(split, home.interval_s, charted=number < _SITES_CHARTED), split.notes)
