"""Where tasks run: on a local Dask cluster, or on an existing one."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from nilm_etl.progress import track

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Compute:
    """`scheduler` is an existing Dask cluster's address; without it `workers` processes start here."""

    workers: int | None = None
    scheduler: str | None = None

    def map(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], description: str
    ) -> Iterator[Result]:
        """Yield each task's result, in the order of the tasks."""
        if self.scheduler is None and len(tasks) <= 1:
            yield from map(function, tasks)  # starting a cluster would cost more than the work
            return
        with self._client(len(tasks)) as client:
            futures = client.map(function, tasks, pure=False)
            yield from track((future.result() for future in futures), description, len(tasks))

    @contextmanager
    def _client(self, task_count: int) -> Iterator[Any]:
        from distributed import Client, LocalCluster

        if self.scheduler is not None:
            with Client(self.scheduler, set_as_default=False) as client:
                yield client
            return
        with (
            LocalCluster(
                n_workers=min(self.workers or os.cpu_count() or 1, task_count),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                silence_logs=logging.CRITICAL,
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client
