"""Dask: starting a local cluster, reaching an existing one, and mapping a function over either."""

import logging
import os
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn, TypeVar
from uuid import uuid4

from nilm_etl.core.errors import InputError
from nilm_etl.core.processes import (
    MALLOC_SETTINGS,
    collect_garbage_rarely,
    ctrl_c_deferred,
    environment,
    main_not_rerun,
    pickle_function,
    unpickle_function,
)
from nilm_etl.core.progress import log

Task = TypeVar("Task")
Result = TypeVar("Result")

_LOCAL_SETTINGS = {
    # Dask's watch on itself would take its time from the workers' cores.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.comm.timeouts.connect": "10 minutes",  # our own processes answer in the end
    "distributed.admin.large-graph-warning-threshold": "1GB",
    **{f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in MALLOC_SETTINGS.items()},
}


def submit(client: Any, function: Callable[[Task], Any], tasks: Sequence[Task], place: int) -> deque[Any]:
    """The tasks' futures. They run in order, the first at this `place` in the queue."""
    import dask
    from distributed.protocol.pickle import dumps

    # As bytes, since Dask would search objects for graphs. Its scheduler would also import their libraries,
    # and answer nobody meanwhile.
    name, shared, pickled = f"nilm-{uuid4().hex}", pickle_function(function), list(map(dumps, tasks))
    if len(tasks) > 2 * sum(client.nthreads().values()):
        # With fewer, Dask would queue them all on the worker that holds the function.
        # A task's result, unlike scattered data, is computed again if that worker dies.
        shared = client.submit(bytes, shared, key=f"function-{name}")
    keys = [(name, place + index) for index in range(len(tasks))]
    with dask.annotate(priority=lambda key: -key[1] if isinstance(key, tuple) else 0):
        return deque(client.map(_run, pickled, [shared] * len(tasks), key=keys))


def results(
    futures: deque[Any], tasks: Sequence[Task], if_killed: Callable[[Task], Result] | None
) -> Iterator[Result]:
    from distributed import KilledWorker

    for task in tasks:
        try:
            yield futures.popleft().result()
        except KilledWorker:
            yield (if_killed or _give_up)(task)


def _give_up(task: object) -> NoReturn:
    raise OSError(
        "one task killed every worker that ran it, probably for lack of memory: try fewer --workers"
    )


def _run(task: bytes, function: bytes) -> Any:
    return unpickle_function(function)(pickle.loads(task))


def remote_client(address: str) -> Any:
    from distributed import Client
    from distributed.comm import get_address_host_port

    try:
        get_address_host_port(address, strict=False)  # Client would wait a minute before saying so
    except ValueError as error:
        raise InputError(
            f"{address} is not a scheduler's address, such as tcp://host:8786: {error}"
        ) from error
    try:
        client = Client(address, set_as_default=False)
    except OSError as error:
        raise OSError(
            f"no Dask scheduler answers at {address}: check that it runs and can be reached. If it is only "
            "slow, set DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=120s"
        ) from error
    if not client.nthreads():
        log.info("Waiting for workers to join %s", address)
    return client


@contextmanager
def local_client(workers: int) -> Iterator[Any]:
    import multiprocessing.resource_tracker
    import multiprocessing.util

    import dask
    from distributed import Client, LocalCluster, WorkerPlugin

    class Tuning(WorkerPlugin):
        def setup(self, worker: Any) -> None:
            collect_garbage_rarely()

        def teardown(self, worker: Any) -> None:
            """An orderly exit waits for abandoned tasks, and takes seconds more once torch is imported."""
            # Nothing public frees libraries' semaphores. A test fails if this private name changes.
            multiprocessing.util._run_finalizers(0)  # type: ignore[attr-defined]
            os._exit(0)

    with (
        dask.config.set(_LOCAL_SETTINGS),
        _dask_silenced(),
        main_not_rerun(),
        # Dask sets its workers' variables in this process, where they would hold later work to one thread.
        environment({}, *dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"),
        ExitStack() as running,
    ):
        if sys.platform != "win32":
            multiprocessing.resource_tracker.ensure_running()  # its start would let Ctrl-C through again
        with ctrl_c_deferred():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=0,  # tasks bound their own memory, and a paused worker would only hang the run
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            running.enter_context(_closing(cluster))
            client = running.enter_context(Client(cluster, set_as_default=False))
            client.register_plugin(Tuning())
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
