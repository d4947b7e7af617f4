"""Registering the scheduled flows with a Prefect server."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from nilm_flows import monitoring, scheduled
from nilm_flows.prefect_server import check_server
from nilm_flows.settings import Job, Settings, read_settings


@dataclass(frozen=True)
class Deployments:
    schedules: dict[str, str]
    work_pool: str

    def __str__(self) -> str:
        lines = [f"Deployed {name} at {schedule}" for name, schedule in self.schedules.items()]
        return "\n".join([*lines, f"They run on a worker: prefect worker start --pool {self.work_pool}"])


def deploy(settings: str | Path = "nilm.toml") -> Deployments:
    """Make the Prefect server's deployments those of a settings file. Running it again updates them.

    Parameters
    ----------
    settings : str or Path
        The TOML file, as docs/operations.md describes it.

    Returns
    -------
    Deployments
        The schedule of each deployment, by its name, and the work pool that runs them.

    Raises
    ------
    InputError
        If a setting is wrong, or no Prefect API is configured or answers.
    """
    chosen = read_settings(settings)
    check_server()
    _ensure_pool(chosen.work_pool)
    schedules = {}
    for flow, job in (
        (scheduled.nightly, chosen.nightly),
        (scheduled.weekly, chosen.weekly),
        (scheduled.disaggregation, chosen.disaggregation),
        (scheduled.patterns, chosen.patterns),
        (scheduled.report, chosen.report),
    ):
        name = f"{flow.name}/{chosen.name}"
        if job is None:
            _withdraw(name)
        else:
            _register(flow, job, chosen)
            schedules[name] = f"{job.cron} ({chosen.timezone})"
    return Deployments(schedules, chosen.work_pool)


def _ensure_pool(name: str) -> None:
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=name, type="process", base_job_template=template))


def _register(flow: Any, job: Job, settings: Settings) -> None:
    deployment = RunnerDeployment.from_flow(
        flow,
        name=settings.name,
        schedule=Cron(job.cron, timezone=settings.timezone),
        parameters={"settings": settings.model_dump(mode="json")},
        job_variables={"env": {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(monitoring.HEARTBEAT.seconds)}},
        work_pool_name=settings.work_pool,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    deployment_id = cast(UUID, deployment.apply())
    with get_client(sync_client=True) as client:
        client.resume_deployment(deployment_id)
    monitoring.watch(deployment_id, deployment.full_name, job.cron)


def _withdraw(name: str) -> None:
    """A section taken out of the file stops running. Its deployment stays, with its history."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        client.pause_deployment(client.read_deployment_by_name(name).id)
