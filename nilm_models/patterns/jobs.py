"""A job for each meter, and the workers that do them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.meters import Meters
from nilm_models.patterns.meter.analysis import MeterJob, SetAside
from nilm_models.patterns.meter.lake import LakeSite
from nilm_models.patterns.report.results import Analysed, Results, run_jobs
from nilm_models.patterns.report.summary import Intake

_METERS_A_TASK = 10
_TASKS_A_SLOT = 2  # in one round; only two rounds' readings are in memory
_FORKED_METERS, _FEW_METERS = 30, 250  # about as much work as forking workers, and as starting them afresh
_SMALL_FLEET = 10_000  # meters: about a minute's work, beside which a Dask cluster starts in no time
_METERS_A_SITE = 20  # a site's minutes are at least as much work as so many meters' hours


class Jobs:
    """`usual` has what all jobs share, and `known` are the meters of its state."""

    def __init__(self, usual: MeterJob, sites: dict[str, LakeSite], known: Collection[str]) -> None:
        self._usual, self._sites, self._known = usual, sites, set(known)
        self.delivered = set[str]()  # the meters in the files
        self.intake = Intake()  # what the reader left out of the files

    def of(self, batches: Iterable[Meters]) -> Iterator[MeterJob]:
        for meters in batches:
            if both := sorted(self._sites.keys() & meters.readings.keys()):
                raise InputError(
                    f"{both[0]!r} is both a site of the lake and a meter in the files: run them apart"
                )
            self.delivered.update(meters.readings)
            self.intake.left_out |= dict.fromkeys(meters.text_columns, "not a measurement")
            self.intake.unused_rows += meters.unused
            self.intake.notes += meters.notes
            for name, readings in meters.readings.items():
                in_state, name_assumed = name in self._known, name == meters.assumed
                yield replace(
                    self._usual, meter=name, source=readings, in_state=in_state, name_assumed=name_assumed
                )
        for name in sorted(self._known - self.delivered - self._sites.keys()):
            yield replace(self._usual, meter=name, in_state=True)
        # The lake has all of a site's past, and may have renamed or erased it since, so no state is kept.
        for name, site in sorted(self._sites.items()):
            yield replace(self._usual, meter=name, source=site, state=None)


def run_all(
    jobs: Iterator[MeterJob], count: int, sites: int, results: Results, compute: Compute
) -> Iterator[Analysed | SetAside]:
    """The outcomes of about `count` jobs, `sites` of which read a lake. The caller adds them to `results`."""
    work = count + _METERS_A_SITE * sites
    brief, small = work <= _FEW_METERS, _FORKED_METERS < work <= _SMALL_FLEET
    with compute.session(most_workers=count) as session:
        slots = 1 if brief and not small and compute == Compute() else session.slots()
        size = 1 if sites else min(_METERS_A_TASK, -(-count // slots))
        if small and not sites and compute.scheduler is None:  # workers forked after it have its kernels
            yield from run_jobs(list(islice(jobs, 1)), most_pages=results.most_pages, leaders=[])
        batches = iter(lambda: list(islice(jobs, size)), [])
        under_way: Iterable[list[Analysed | SetAside]] = []
        # The last round is empty. Each is handed out before the one before it is collected.
        while (tasks := list(islice(batches, _TASKS_A_SLOT * slots))) or under_way:
            run = partial(run_jobs, most_pages=results.most_pages, leaders=list(results.leaders))
            following = (
                session.map(run, tasks, "Batches in this round", brief=brief, small=small) if tasks else []
            )
            for outcomes in under_way:
                yield from outcomes
            under_way = following
