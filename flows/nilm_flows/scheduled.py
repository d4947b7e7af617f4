"""The flows that `nilm deploy` schedules. Each takes the settings as its one parameter."""

from collections.abc import Callable
from functools import partial

from prefect import flow

import nilm_etl
import nilm_models
from nilm_flows.runtime import Steps, run_steps
from nilm_flows.settings import Job, Settings
from nilm_models.registry import read_registry


@flow(name="nilm-nightly")
def nightly(settings: Settings) -> None:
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
    _run_job("nightly", settings, job, steps)


@flow(name="nilm-weekly")
def weekly(settings: Settings) -> None:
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
    _run_job("weekly", settings, job, {"retrain": retrain})


@flow(name="nilm-disaggregation")
def disaggregation(settings: Settings) -> None:
    """Turn mains recordings into events and energy with the current model."""
    if (job := settings.disaggregation) is None:
        raise nilm_etl.InputError("the settings have no [disaggregation] section")
    disaggregate = partial(
        nilm_models.disaggregate,
        job.source,
        settings.registry,
        job.out,
        options=job.source_options,
        interval=job.interval,
        compute=settings.compute,
    )
    _run_job("disaggregation", settings, job, {"disaggregate": disaggregate})


@flow(name="nilm-patterns")
def patterns(settings: Settings) -> None:
    """Add new meter readings to the consumption patterns."""
    if (job := settings.patterns) is None:
        raise nilm_etl.InputError("the settings have no [patterns] section")
    track = partial(
        nilm_models.track_patterns,
        job.files,
        job.out,
        state=job.state,
        compute=settings.compute,
        **job.options,
    )
    _run_job("patterns", settings, job, {"patterns": track})


def _run_job(name: str, settings: Settings, job: Job, steps: Steps) -> None:
    run_steps(
        steps,
        summary_key=f"nilm-{name}-{settings.name}",
        retries=settings.retries,
        retry_delay_seconds=settings.retry_delay_seconds,
        timeout_seconds=job.timeout_hours * 3600,
    )
