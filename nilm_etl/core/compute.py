"""Where tasks run: in this process, on a few plain processes, or on a Dask cluster."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from nilm_etl.core import cluster
from nilm_etl.core.cluster import Result, Task
from nilm_etl.core.errors import InputError
from nilm_etl.core.processes import WorkerPool, is_our_process
from nilm_etl.core.progress import track


@dataclass(frozen=True)
class Compute:
    """Where work runs. Every function that can work in parallel takes one as `compute`.

    Parameters
    ----------
    workers : int, optional
        How many processes start on this machine. Default: one for each core.
    scheduler : str, optional
        The address of an existing Dask cluster, such as "tcp://host:8786". No process then starts here.

    Raises
    ------
    InputError
        If `workers` is not a whole number of at least 1.
    """

    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not (isinstance(self.workers, Integral) and self.workers >= 1):
            raise InputError(
                f"workers must be at least 1, or None for one on each core, not {self.workers!r}"
            )

    def map(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], description: str
    ) -> Iterator[Result]:
        """Yield each task's result, in the order of the tasks."""
        with self.session(most_workers=len(tasks)) as session:
            yield from session.map(function, tasks, description)

    @contextmanager
    def session(self, most_workers: int | None = None) -> Iterator["Session"]:
        """Keep one cluster for several maps. It starts with the first map that needs it."""
        with ExitStack() as resources:
            yield Session(self, most_workers, resources)


class Session:
    """Maps that share their workers."""

    def __init__(self, compute: Compute, most_workers: int | None, resources: ExitStack) -> None:
        self._compute = compute
        self._most_workers = most_workers or sys.maxsize
        self._resources = resources
        self._client: Any = None
        self._pool: WorkerPool | None = None
        self._queued = 0  # tasks sent to the cluster so far

    def map(
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        description: str,
        *,
        brief: bool = False,
        small: bool = False,
        apart: bool = False,
        if_killed: Callable[[Task], Result] | None = None,
    ) -> Iterator[Result]:
        """Hand the tasks to the workers at once, and yield their results in order.

        To keep workers busy between two maps, call the second before reading the first one's results. Its
        tasks wait for those of the first, unless they are `brief`.

        Work goes to Dask, unless no scheduler was given, no cluster has started yet, and the work is:

        - `brief`, of a second or two. It runs in this process, unless workers were asked for.
        - `small`, of up to about a minute. It runs on plain processes, which start much sooner.

        Work set `apart` never runs in this process. `function` is unpickled once by each worker, so it may
        be a partial that holds something large. `if_killed` answers for a task that keeps killing workers.
        The `nilm` command and flows set such work apart however brief it is, so that a crash cannot end them.
        """
        if not tasks:
            return iter(())
        is_local = self._client is None and self._compute.scheduler is None
        apart |= self._pool is not None or (if_killed is not None and is_our_process())
        if is_local and not apart and (len(tasks) == 1 or (brief and self._compute.workers is None)):
            results: Iterator[Result] = map(function, tasks)
        elif is_local and (small or (brief and self._pool)):
            results = self._on_pool(function, tasks, if_killed)
        else:
            results = self._on_cluster(function, tasks, if_killed, first=brief)
        return track(results, description, len(tasks))

    def close(self) -> None:
        """Stop the local workers, or leave the cluster."""
        self._resources.close()

    def slots(self) -> int:
        """How many tasks can run at once."""
        if self._compute.scheduler is not None:
            return max(1, sum(self._connect().nthreads().values()))
        if self._compute.workers is not None:
            return self._compute.workers
        from joblib import cpu_count  # unlike os.cpu_count, it respects a container's share

        return cpu_count()

    def _on_pool(
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        if_killed: Callable[[Task], Result] | None,
    ) -> Iterator[Result]:
        """If a worker dies, Dask takes over what is left, since it can tell which task is to blame."""
        if self._pool is None:
            self._pool = WorkerPool(min(self.slots(), self._most_workers, len(tasks)))
            self._resources.callback(self._pool.shutdown, cancel_futures=True)
        futures = deque[Future[Result]]()
        with suppress(BrokenExecutor):
            futures += self._pool.start(function, tasks)

        def results() -> Iterator[Result]:
            done = 0
            with suppress(BrokenExecutor):
                while futures:
                    yield futures.popleft().result()
                    done += 1
            if done < len(tasks):
                yield from self._on_cluster(function, tasks[done:], if_killed, first=True)

        return results()

    def _on_cluster(
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        if_killed: Callable[[Task], Result] | None,
        *,
        first: bool,
    ) -> Iterator[Result]:
        futures = cluster.submit(self._connect(), function, tasks, 0 if first else self._queued)
        self._queued += len(tasks)
        return cluster.results(futures, tasks, if_killed)

    def _connect(self) -> Any:
        if self._client is None:
            if self._compute.scheduler is None:
                client = cluster.local_client(min(self.slots(), self._most_workers))
            else:
                client = cluster.remote_client(self._compute.scheduler)
            self._client = self._resources.enter_context(client)
        return self._client
