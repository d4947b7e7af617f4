"""Concurrent requests share one call of the model, which costs less than a call each."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from nilm_serving.metrics import BATCH_SIZE

Item = TypeVar("Item")
Result = TypeVar("Result")

_ENOUGH_FOR_A_BATCH = 32  # a larger one saves little more, and holds up the event loop for longer


class Batcher(Generic[Item, Result]):
    """Gathers what arrives while the event loop is busy, and never waits on a clock.

    A lone request is answered at once. A batch takes milliseconds, so it runs on the loop itself.
    """

    def __init__(self, process: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        self._process = process
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []

    async def submit(self, item: Item) -> Result:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((item, future))
        if len(self._waiting) == 1:
            loop.call_soon(self._run_once_settled, 0)
        return await future

    def _run_once_settled(self, seen: int) -> None:
        """Give the loop another turn for as long as each turn brings more."""
        if seen < len(self._waiting) < _ENOUGH_FOR_A_BATCH:
            asyncio.get_running_loop().call_soon(self._run_once_settled, len(self._waiting))
            return
        batch = [(item, future) for item, future in self._waiting if not future.cancelled()]
        self._waiting = []
        if batch:
            BATCH_SIZE.observe(len(batch))
            self._run(batch)

    def _run(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = self._process([item for item, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
                return
            for entry in batch:  # only the item at fault may fail
                self._run([entry])
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)
