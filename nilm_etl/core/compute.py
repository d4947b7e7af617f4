"""Where tasks run: in this process, on a local Dask cluster, or on an existing one."""

import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec
from numbers import Integral
from typing import Any, NoReturn, TypeVar
from uuid import uuid4

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log, track

Task = TypeVar("Task")
Result = TypeVar("Result")

_LOCAL_SETTINGS = {
    # Dask's watch on itself would take its time from the workers' cores.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.large-graph-warning-threshold": "1GB",
    # Dask's own setting hands every freed array back to the system, to be faulted in again page by page.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 128 * 2**20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 * 2**20,
}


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
    """Maps that share a cluster."""

    def __init__(self, compute: Compute, most_workers: int | None, resources: ExitStack) -> None:
        self._compute = compute
        self._most_workers = most_workers
        self._resources = resources
        self._client: Any = None

    def map(
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        description: str,
        *,
        brief: bool = False,
        apart: bool = False,
        if_killed: Callable[[Task], Result] | None = None,
    ) -> Iterator[Result]:
        """Yield each task's result, in the order of the tasks.

        `brief` work takes less time than a cluster takes to start, so it runs here unless workers were
        asked for. Work set `apart` never runs in this process. `function` travels once, so it may be a
        partial that holds something large. `if_killed` answers for a task that keeps killing its workers.
        """
        if not apart and self._runs_here(len(tasks), brief):
            return track(map(function, tasks), description, len(tasks))
        return track(
            _gather(self._connect(), function, tasks, if_killed or _give_up), description, len(tasks)
        )

    def slots(self) -> int:
        """How many tasks can run at once."""
        if self._compute.scheduler is not None:
            return max(1, sum(self._connect().nthreads().values()))
        if self._compute.workers is not None:
            return self._compute.workers
        from dask.system import CPU_COUNT  # unlike os.cpu_count, it respects a container's share

        return CPU_COUNT

    def _runs_here(self, task_count: int, brief: bool) -> bool:
        if self._client is not None or self._compute.scheduler is not None:
            return task_count == 0
        return task_count <= 1 or (brief and self._compute.workers is None)

    def _connect(self) -> Any:
        if self._client is None:
            if self._compute.scheduler is None:
                client = _local_client(min(self.slots(), self._most_workers or sys.maxsize))
            else:
                client = _remote_client(self._compute.scheduler)
            self._client = self._resources.enter_context(client)
        return self._client


def _gather(
    client: Any,
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    if_killed: Callable[[Task], Result],
) -> Iterator[Result]:
    import dask
    from distributed import KilledWorker

    name, shared = f"nilm-{uuid4().hex}", function
    if len(tasks) > 2 * sum(client.nthreads().values()):
        # With fewer, Dask would queue them all on the worker that holds the function.
        # A task's result, unlike scattered data, is computed again if that worker dies.
        shared = client.submit(partial(_identity, function), key=f"function-{name}")
    wrapped = [partial(_identity, task) for task in tasks]  # so that Dask does not search them for graphs
    keys = [(name, index) for index in range(len(tasks))]
    with dask.annotate(priority=lambda key: -key[1] if isinstance(key, tuple) else 0):
        futures = deque(client.map(_run, wrapped, [shared] * len(tasks), key=keys))
    for task in tasks:
        try:
            yield futures.popleft().result()
        except KilledWorker:
            yield if_killed(task)


def _give_up(task: object) -> NoReturn:
    raise OSError("one task killed every worker that ran it; the usual cause is lack of memory")


def _identity(value: Any) -> Any:
    return value


def _run(task: Callable[[], Task], function: Callable[[Task], Result]) -> Result:
    return function(task())


def _remote_client(address: str) -> Any:
    from distributed import Client
    from distributed.comm import get_address_host_port

    try:
        get_address_host_port(address, strict=False)  # Client would wait a minute before saying so
    except ValueError as error:
        raise InputError(
            f"{address} is not a scheduler's address, such as tcp://host:8786: {error}"
        ) from error
    client = Client(address, set_as_default=False)
    if not client.nthreads():
        log.info("Waiting for workers to join %s", address)
    return client


@contextmanager
def _local_client(workers: int) -> Iterator[Any]:
    import multiprocessing.util

    import dask
    from distributed import Client, LocalCluster, WorkerPlugin

    class ExitAtOnce(WorkerPlugin):
        """An orderly exit waits for abandoned tasks, and takes seconds more once torch is imported."""

        def teardown(self, worker: Any) -> None:
            # Nothing public frees libraries' semaphores. A test fails if this private name changes.
            multiprocessing.util._run_finalizers(0)  # type: ignore[attr-defined]
            os._exit(0)

    with (
        dask.config.set(_LOCAL_SETTINGS),
        _dask_silenced(),
        _main_not_rerun(),
        _environment_restored(),
        _closing(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=0,  # tasks bound their own memory, and a paused worker would only hang the run
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.register_plugin(ExitAtOnce())
        yield client


@contextmanager
def _closing(cluster: Any) -> Iterator[Any]:
    """Dask fails an assertion if it closes just as it restarts a dead worker, and so hides the outcome."""
    try:
        yield cluster
    finally:
        with suppress(AssertionError):
            cluster.close()


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """`silence_logs` mutes only Dask's own handlers, not the caller's. Failures arrive as exceptions."""
    logger = logging.getLogger("distributed")
    handlers, propagate = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate


@contextmanager
def _main_not_rerun() -> Iterator[None]:
    """Spawned workers run the caller's script again, unless its spec names it `__main__`."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = main.__spec__, ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


@contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask sets its workers' variables in this process, where they would hold later work to one thread."""
    import dask

    names = [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"]
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)
