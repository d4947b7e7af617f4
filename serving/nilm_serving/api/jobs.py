"""Long jobs take turns on threads, while the event loop goes on answering small requests."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import anyio.from_thread
import anyio.to_thread
from fastapi import Request

from nilm_serving import limits

_CLIENT_HAS_GONE = 499  # nginx's status for it, which only the metrics and the log see

Result = TypeVar("Result")

stop_if_abandoned = anyio.from_thread.check_cancelled


class JobQueue:
    def __init__(self, *, threads: int, most_waiting: int) -> None:
        self._threads = anyio.CapacityLimiter(threads)
        self._most_jobs = threads + most_waiting
        self.jobs = 0

    async def run(self, request: Request, job: Callable[[], Result]) -> Result:
        """The request's body must have been read.

        If its client goes, a waiting job is dropped, and a running one stops when it next calls
        `stop_if_abandoned`.
        """
        if self.jobs >= self._most_jobs:
            raise limits.busy()
        self.jobs += 1
        with anyio.CancelScope() as scope:
            watcher = asyncio.create_task(_cancel_when_gone(request, scope))
            try:
                return await anyio.to_thread.run_sync(job, limiter=self._threads)
            finally:
                watcher.cancel()
                self.jobs -= 1
        raise limits.Refusal(_CLIENT_HAS_GONE, "The client has gone.")


async def _cancel_when_gone(request: Request, scope: anyio.CancelScope) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
