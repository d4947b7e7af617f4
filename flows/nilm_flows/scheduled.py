"""The flows that `nilm deploy` schedules. Each takes the settings as its one parameter."""

from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TypeVar
from uuid import UUID

from prefect import flow
from prefect.runtime import deployment
from prefect.states import Cancelled, Failed, State

import nilm_etl
import nilm_models
from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.storage import Storage
from nilm_flows import erased_sites
from nilm_flows.alerts import send_alerts
from nilm_flows.deliveries import stalled_deliveries
from nilm_flows.monitoring import is_overdue
from nilm_flows.runtime import Steps, run_steps
from nilm_flows.settings import Job, MeterReadings, Settings
from nilm_models.registry import read_registry
from nilm_models.training.sampling import NoLabelsError

Section = TypeVar("Section", bound=Job)


@flow(name="nilm-nightly")
def nightly(settings: Settings) -> State | None:
    """Ingest what is new, bring health and energy up to date, tell of new problems, and score appliances."""
    job, lake, compute = settings.nightly, settings.lake, settings.compute
    as_of = None if job.overdue_hours is None else datetime.now(UTC) - timedelta(hours=job.overdue_hours)

    def ingest(source: str) -> object:
        options = settings.source_options
        return nilm_etl.ingest(source, lake, options=options, cycles=job.cycles, compute=compute)

    def energy() -> object:
        return nilm_models.disaggregate_lake(lake, _current_model(settings), as_of=as_of, compute=compute)

    def readings(meters: MeterReadings) -> object:
        return nilm_models.disaggregate_lake_readings(
            lake, meters.model, meters.source, options=meters.options, as_of=as_of, compute=compute
        )

    def score() -> object:
        if (model := _current_model(settings)) is None:
            return "Nothing was scored, as no model has been promoted yet."
        return nilm_models.score_lake(lake, model, job.scores, compute=compute)

    def alerts() -> object:
        return send_alerts(lake, stalled_deliveries(lake, notes) if as_of is None else ())

    notes = _folder_of("nightly", settings)
    steps = {
        "erased sites": erased_sites.catch_up(lake, notes),
        "ingest": partial(ingest, settings.source) if settings.source else None,
        "energy": energy if settings.source else None,
        "readings": partial(readings, settings.readings) if settings.readings else None,
        "alerts": alerts,
        "score": score if settings.source else None,
    }
    due: Steps = {name: step for name, step in steps.items() if step}
    return _run_job("nightly", settings, job, due, headline="alerts")


@flow(name="nilm-weekly")
def weekly(settings: Settings) -> State | None:
    """Merge the lake's small files, retrain, and promote the new model if it is no worse."""
    job, lake, compute = settings.weekly, settings.lake, settings.compute

    def retrain() -> object:
        try:
            return nilm_models.retrain(
                lake, settings.registry, recipe=job.recipe, held_out_share=job.held_out_share, compute=compute
            )
        except NoLabelsError:  # a fleet may run on mains alone, with a few answers or none
            return "Nothing was trained, as the lake holds too few labelled recordings and answers."

    steps: Steps = {"compact": partial(nilm_etl.compact, lake, compute=compute), "retrain": retrain}
    return _run_job("weekly", settings, job, steps)


@flow(name="nilm-disaggregation")
def disaggregation(settings: Settings) -> State | None:
    """Turn a source of mains outside the lake into events and energy."""
    job = _section(settings.disaggregation, "disaggregation")

    def disaggregate() -> object:
        return nilm_models.disaggregate(
            job.source,
            _current_model(settings),
            job.out,
            options=job.source_options,
            interval=job.interval,
            compute=settings.compute,
        )

    return _run_job("disaggregation", settings, job, {"disaggregate": disaggregate})


@flow(name="nilm-patterns")
def patterns(settings: Settings) -> State | None:
    """Follow the consumption patterns in the lake's energy, or in meter exports."""
    job = _section(settings.patterns, "patterns")
    track = partial(
        nilm_models.track_patterns,
        job.files,
        job.out,
        lake=None if job.files else settings.lake,
        state=job.state,
        compute=settings.compute,
        **job.options,
    )
    return _run_job("patterns", settings, job, {"patterns": track})


@flow(name="nilm-report")
def report(settings: Settings) -> State | None:
    """Write the fleet's page and a page for each site."""
    job = _section(settings.report, "report")
    start = None if job.days is None else datetime.now(UTC).date() - timedelta(days=job.days)
    write = partial(
        nilm_models.report_fleet,
        settings.lake,
        job.out,
        tariff=job.tariff,
        start=start,
        compute=settings.compute,
    )
    return _run_job("report", settings, job, {"report": write})


def _section(job: Section | None, name: str) -> Section:
    if job is None:
        raise InputError(f"the settings have no [{name}] section: add it, and run `nilm deploy` again")
    return job


def _current_model(settings: Settings) -> str | None:
    """A registry stands for its current model."""
    return settings.registry if read_registry(settings.registry).current else None


def _folder_of(name: str, settings: Settings) -> Storage:
    """For a flow's lock and notes. It lies in the lake, which every worker can reach."""
    return Storage.at(settings.lake).folder(f".flows/nilm-{name}-{settings.name}")


def _run_job(
    name: str, settings: Settings, job: Job, steps: Steps, headline: str | None = None
) -> State | None:
    """Run the steps, unless the flow's last run is still going.

    The lock is ours, and ends with its holder. A slot of Prefect's stays taken if its server restarts.
    """
    with ExitStack() as held:
        try:
            held.enter_context(exclusive(_folder_of(name, settings), wait=False))
        except InputError:
            return _give_way(job)
        run_steps(
            steps,
            summary_key=f"nilm-{name}-{settings.name}",
            headline=headline,
            keep_going=True,
            retries=settings.retries,
            retry_delay_seconds=settings.retry_delay_seconds,
            timeout_seconds=job.timeout_hours * 3600,
        )
    return None


def _give_way(job: Job) -> State:
    if deployment.id and is_overdue(UUID(deployment.id), job.cron):
        return Failed(message="No run has succeeded for two periods, and one is still going: see its log.")
    return Cancelled(message="An earlier run is still going, and covers what this one would do.")
