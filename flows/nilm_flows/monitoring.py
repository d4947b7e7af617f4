"""A schedule that does not succeed shows as failed, even when no worker is left to say so."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture

HEARTBEAT = timedelta(seconds=60)
LONGEST_SILENCE = 10 * HEARTBEAT  # outlasts a restart of the server, during which no heartbeat is heard
_DATES_SAMPLED = 1000  # as many as Prefect gives: over two years of a daily schedule
_PERIOD_BY_HAND = timedelta(weeks=1)  # as for the slowest of the default schedules

_ENDS = ("Completed", "Failed", "TimedOut", "Crashed", "Cancelling", "Cancelled")


@cache
def period_of(cron: str) -> timedelta:
    """The longest time between two runs, such as a weekend's for a schedule of weekdays."""
    from prefect.server.schemas.schedules import CronSchedule

    try:
        dates = asyncio.run(CronSchedule(cron=cron, timezone="UTC").get_dates(n=_DATES_SAMPLED))
    except ValueError:  # such as 30 February, the usual way to leave a flow to be run by hand
        return _PERIOD_BY_HAND
    return timedelta(
        seconds=max(later.timestamp() - earlier.timestamp() for earlier, later in pairwise(dates))
    )


def watch(deployment_id: UUID, name: str, cron: str) -> None:
    """Have the server itself end the deployment's runs that no worker starts, or whose worker dies."""
    waiting, running = ("Late", "Pending"), ("Running", "heartbeat")
    # A run is due one period after the last success, so one more period makes two.
    not_started = _timer(deployment_id, after=waiting, until=("Running", *_ENDS), within=period_of(cron))
    silent = _timer(deployment_id, after=running, until=(*running, *_ENDS), within=LONGEST_SILENCE)
    why = "No worker started this run before the next was due. Start one with `prefect worker start`."
    _ensure(f"{name}: fail a run that is not started", not_started, StateType.FAILED, why)
    why = "This run's process is no longer heard from. The next run finishes its work."
    _ensure(f"{name}: end a run that has died", silent, StateType.CRASHED, why)


def is_overdue(deployment_id: UUID, cron: str) -> bool:
    """Whether two periods have passed since the deployment last succeeded, or since it was made."""
    succeeded = FlowRunFilter.model_validate(
        {"deployment_id": {"any_": [deployment_id]}, "state": {"type": {"any_": [StateType.COMPLETED]}}}
    )
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(flow_run_filter=succeeded, sort=FlowRunSort.END_TIME_DESC, limit=1)
        since = runs[0].end_time if runs else client.read_deployment(deployment_id).created
    return since is None or datetime.now(UTC) - since > 2 * period_of(cron)


def _timer(
    deployment_id: UUID, after: tuple[str, ...], until: tuple[str, ...], within: timedelta
) -> EventTrigger:
    return EventTrigger(
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.id": f"prefect.deployment.{deployment_id}"},
        for_each={"prefect.resource.id"},
        after={f"prefect.flow-run.{event}" for event in after},
        expect={f"prefect.flow-run.{event}" for event in until},
        posture=Posture.Proactive,
        within=within,
    )


def _ensure(name: str, trigger: EventTrigger, state: StateType, message: str) -> None:
    """An update forgets the timers that are running, and a worker that restarts deploys again."""
    action = ChangeFlowRunState(name=None, state=state, message=message, force=False)
    wanted = AutomationCore(name=name, trigger=trigger, actions=[action])
    with get_client(sync_client=True) as client:
        found = client.read_automations_by_name(name)
        if not found:
            client.create_automation(wanted)
        elif found[0].trigger.model_dump() != trigger.model_dump():
            client.update_automation(found[0].id, wanted)
