"""What one worker process holds: the model, and the thread on which long jobs take turns."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import anyio.from_thread
import anyio.to_thread
from fastapi import Request

from nilm_etl.core.paths import Location
from nilm_models.model import load_model
from nilm_serving import limits, metrics
from nilm_serving.answers import identify
from nilm_serving.batching import Batcher
from nilm_serving.simulated_bodies import bodies_for

_CLIENT_HAS_GONE = 499  # nginx's status for it, which only the metrics and the log see

Result = TypeVar("Result")


class ServiceWorker:
    def __init__(self, model: Location) -> None:
        self.model = load_model(model)
        self.bodies = bodies_for(self.model)
        self.batcher = Batcher(partial(identify, self.model))
        self._one_thread = anyio.CapacityLimiter(1)
        self._long_jobs = 0
        metrics.start_at_zero(self.model.classes)

    async def in_turn(self, request: Request, job: Callable[[], Result]) -> Result:
        """Run a long job off the event loop, which goes on answering small requests.

        The request's body must have been read. If its client goes, a waiting job is dropped, and a running
        one stops when it next calls `stop_if_abandoned`.
        """
        if self._long_jobs > limits.MAX_LONG_JOBS:  # one runs, and the others wait
            raise limits.busy()
        self._long_jobs += 1
        with anyio.CancelScope() as scope:
            watcher = asyncio.create_task(_cancel_when_gone(request, scope))
            try:
                return await anyio.to_thread.run_sync(job, limiter=self._one_thread)
            finally:
                watcher.cancel()
                self._long_jobs -= 1
        raise limits.Refusal(_CLIENT_HAS_GONE, "The client has gone.")


stop_if_abandoned = anyio.from_thread.check_cancelled


async def _cancel_when_gone(request: Request, scope: anyio.CancelScope) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


def worker_of(request: Request) -> ServiceWorker:
    return request.app.state.worker
