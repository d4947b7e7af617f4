"""Deleting the flow runs whose logs or summaries name a site that has been erased.

Prefect deletes a log only with its run. It has no call that deletes an event, but drops each after a week.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import count
from typing import Any, TypeVar
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, LogFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import ArtifactSort

from nilm_etl.batch.identity import digest
from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake.redirects import Redirects
from nilm_flows.prefect_server import running_server

Item = TypeVar("Item")

_PAGE = 200  # the most that a server gives at once
_DELETION_SECONDS = 60  # the server deletes a run's log in the background, usually within a second
_LONGEST_RUN = timedelta(days=2)


@dataclass(frozen=True)
class DeletedRuns:
    """`going` counts the runs that were left, as they are still going."""

    deleted: int
    going: int

    def __str__(self) -> str:
        text = f"Deleted from Prefect: {counted(self.deleted, 'flow run')} that named an erased site."
        if self.going:
            text += f" The next nightly flow deletes {counted(self.going, 'run')} now under way."
        return f"{text} Prefect drops its events by itself, by default after 7 days."


def catch_up(lake: str, notes: Storage) -> Callable[[], DeletedRuns] | None:
    """The step that is due if a site was erased since the last, as `notes` remembers."""
    storage = Storage.at(lake)
    try:
        erased = Redirects(storage).erased_keys()
    except (InputError, OSError):  # the other steps say what is wrong with the lake
        return None
    done = f"erased-{digest(repr(sorted(erased)))}"

    def step() -> DeletedRuns:
        if not (result := delete_runs(storage)).going:
            notes.write(done, b"")
        return result

    return step if erased and not notes.exists(done) else None


def delete_runs(lake: Storage) -> DeletedRuns:
    """The lake keeps only digests of erased names, so each log is searched for whatever has one of them."""
    names_erased_site = cache(Redirects(lake).names_erased_site)
    deleted, going = [], 0
    with running_server(), get_client(sync_client=True) as client:
        ours = FlowFilter.model_validate({"name": {"like_": "nilm-"}})
        runs = list(_all(partial(client.read_flow_runs, flow_filter=ours)))
        runs = [run for run in runs if run.start_time and _may_be_on(lake, run)]
        summaries = defaultdict(list)
        tables = ArtifactFilter.model_validate({"key": {"like_": "nilm-"}})
        for table in _all(partial(client.read_artifacts, artifact_filter=tables, sort=ArtifactSort.ID_DESC)):
            summaries[table.flow_run_id].append(table)
        for run in track(runs, "Searching Prefect's runs", len(runs)):
            texts = [entry.message for entry in _log_of(client, run.id)]
            texts += [row["result"] for table in summaries[run.id] for row in json.loads(str(table.data))]
            if not any(names_erased_site(line) for text in texts for line in text.splitlines()):
                continue
            if _is_going(run):
                going += 1
                continue
            for table in summaries[run.id]:
                client.delete_artifact(table.id)
            client.delete_flow_run(run.id)
            deleted.append(run.id)
        _await_deletion(client, deleted)
    return DeletedRuns(len(deleted), going)


def _may_be_on(lake: Storage, run: FlowRun) -> bool:
    """Another fleet may have a site of the same name. A single command's run does not say its lake."""
    place = run.parameters.get("settings", {}).get("lake")
    return place is None or place.rstrip("/") == (os.path.realpath(lake.url) if lake.is_local else lake.url)


def _is_going(run: FlowRun) -> bool:
    """A command that was killed shows as running for ever."""
    return not run.end_time and datetime.now(UTC) - (run.start_time or datetime.now(UTC)) < _LONGEST_RUN


def _log_of(client: Any, run_id: UUID) -> Iterator[Any]:
    return _all(partial(client.read_logs, LogFilter.model_validate({"flow_run_id": {"any_": [run_id]}})))


def _all(read_page: Callable[..., list[Item]]) -> Iterator[Item]:
    for offset in count(0, _PAGE):
        yield from (page := read_page(limit=_PAGE, offset=offset))
        if len(page) < _PAGE:
            return


def _await_deletion(client: Any, run_ids: list[UUID]) -> None:
    """An embedded server stops as soon as this returns."""
    deadline = time.monotonic() + _DELETION_SECONDS
    for run_id in run_ids:
        while any(_log_of(client, run_id)):
            if time.monotonic() > deadline:
                raise OSError(
                    f"Prefect has not deleted the log of the run {run_id}: see the server's own log"
                )
            time.sleep(0.2)
