"""The flows that `nilm deploy` schedules. Each takes the settings as its one parameter."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from uuid import UUID

from prefect import flow
from prefect.runtime import deployment
from prefect.states import Cancelled, Failed, State

import nilm_etl
import nilm_models
from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.storage import Storage
from nilm_flows.monitoring import is_overdue
from nilm_flows.runtime import Steps, run_steps
from nilm_flows.settings import Job, Settings
from nilm_models.registry import read_registry

LOCKS = ".flows"  # in the lake, which every worker can reach


@flow(name="nilm-nightly")
def nightly(settings: Settings) -> State | None:
    """Ingest what is new, and score it with the current model."""
    job, compute = settings.nightly, settings.compute
    steps: dict[str, Callable[[], object]] = {
        "ingest": partial(
            nilm_etl.ingest,
            settings.source,
            settings.lake,
            options=settings.source_options,
            cycles=job.cycles,
            compute=compute,
        ),
        "score": partial(
            nilm_models.score_lake, settings.lake, settings.registry, job.scores, compute=compute
        ),
    }
    if read_registry(settings.registry).current is None:
        steps["score"] = lambda: "Nothing was scored, as no model has been promoted yet."
    return _run_job("nightly", settings, job, steps)


@flow(name="nilm-weekly")
def weekly(settings: Settings) -> State | None:
    """Retrain, and promote the new model if it is no worse on held-out sites."""
    job = settings.weekly
    retrain = partial(
        nilm_models.retrain,
        settings.lake,
        settings.registry,
        recipe=job.recipe,
        held_out_share=job.held_out_share,
        compute=settings.compute,
    )
    return _run_job("weekly", settings, job, {"retrain": retrain})


@flow(name="nilm-disaggregation")
def disaggregation(settings: Settings) -> State | None:
    """Turn mains recordings into events and energy with the current model."""
    if (job := settings.disaggregation) is None:
        raise InputError("the settings have no [disaggregation] section")
    disaggregate = partial(
        nilm_models.disaggregate,
        job.source,
        settings.registry,
        job.out,
        options=job.source_options,
        interval=job.interval,
        compute=settings.compute,
    )
    return _run_job("disaggregation", settings, job, {"disaggregate": disaggregate})


@flow(name="nilm-patterns")
def patterns(settings: Settings) -> State | None:
    """Add new meter readings to the consumption patterns."""
    if (job := settings.patterns) is None:
        raise InputError("the settings have no [patterns] section")
    track = partial(
        nilm_models.track_patterns,
        job.files,
        job.out,
        state=job.state,
        compute=settings.compute,
        **job.options,
    )
    return _run_job("patterns", settings, job, {"patterns": track})


def _run_job(name: str, settings: Settings, job: Job, steps: Steps) -> State | None:
    """Run the steps, unless the flow's last run is still going.

    The lock is ours, and ends with its holder. A slot of Prefect's stays taken if its server restarts.
    """
    key = f"nilm-{name}-{settings.name}"
    with ExitStack() as held:
        try:
            held.enter_context(exclusive(Storage.at(settings.lake).folder(f"{LOCKS}/{key}"), wait=False))
        except InputError:
            return _give_way(job)
        run_steps(
            steps,
            summary_key=key,
            keep_going=True,
            retries=settings.retries,
            retry_delay_seconds=settings.retry_delay_seconds,
            timeout_seconds=job.timeout_hours * 3600,
        )
    return None


def _give_way(job: Job) -> State:
    if deployment.id and is_overdue(UUID(deployment.id), job.cron):
        return Failed(message="An earlier run is still going, and none has succeeded for two periods.")
    return Cancelled(message="An earlier run is still going, and covers what this one would do.")
