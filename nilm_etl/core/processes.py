"""A pool of plain worker processes, for jobs too small to repay the start of a Dask cluster."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec
from typing import Any, cast
from uuid import uuid4

# By default the C library hands freed arrays back to the system, to be faulted in again page by page.
MALLOC_SETTINGS = {"MALLOC_TRIM_THRESHOLD_": 128 * 2**20, "MALLOC_MMAP_THRESHOLD_": 32 * 2**20}
# Imports and listings make many objects and little garbage, so frequent collections only cost time.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_MOST_WORKERS = 61  # Python's limit on Windows, and more than a small job can use
FORK_SAFE_THREAD = "nilm-fork-safe"  # the name of a thread that sees to holding no lock at a fork

_is_our_process = False


def own_this_process() -> None:
    """Say that this is the `nilm` command or a scheduled flow. A user's own program is never forked."""
    global _is_our_process
    _is_our_process = True
    collect_garbage_rarely()


def collect_garbage_rarely() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def spare_pandas() -> None:
    """For a command that hands Arrow nothing of pandas. Arrow would import it just to look for such things.

    It looks only once, and is told that there is none. `to_pandas` still imports it.
    """
    import pyarrow as pa

    if _is_our_process and "pandas" not in sys.modules:
        sys.meta_path.insert(0, hiding := _NoPandas())
        pa.array([])
        sys.meta_path.remove(hiding)


class _NoPandas:
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def is_our_process() -> bool:
    return _is_our_process


def _can_fork() -> bool:
    """A forked worker has its imports already. But it would inherit the locks that other threads hold."""
    threads = [it for it in threading.enumerate() if it.name != FORK_SAFE_THREAD]
    return _is_our_process and sys.platform == "linux" and len(threads) == 1


class WorkerPool(ProcessPoolExecutor):
    """If one worker dies, every unfinished task raises `BrokenProcessPool`."""

    def __init__(self, workers: int) -> None:
        context = multiprocessing.get_context("fork" if _can_fork() else "spawn")
        super().__init__(min(workers, _MOST_WORKERS), context, _prepare_worker)

    def start(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Future[Any]]:
        """Queue the tasks. Each worker unpickles `function` once."""
        pickled = pickle_function(function)
        with main_not_rerun(), environment(MALLOC_SETTINGS), warnings.catch_warnings():
            # Python counts the idle threads of Arrow and OpenBLAS, which both prepare for a fork.
            warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
            return [self.submit(_call, pickled, task) for task in tasks]


def pickle_function(function: Callable[[Any], Any]) -> bytes:
    """The bytes differ with each call, so that no worker reuses a copy that an earlier map has changed."""
    import cloudpickle

    return cloudpickle.dumps((function, uuid4()))


@lru_cache(1)
def unpickle_function(pickled: bytes) -> Callable[[Any], Any]:
    return pickle.loads(pickled)[0]


def _call(pickled: bytes, task: Any) -> Any:
    function = unpickle_function(pickled)
    _use_one_thread()  # now that its libraries are loaded
    return function(task)


@cache
def _use_one_thread() -> None:
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)


def _prepare_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback
    collect_garbage_rarely()
    # A fork reads no MALLOC_SETTINGS, but the C library raises both limits to fit the largest block freed.
    bytes(MALLOC_SETTINGS["MALLOC_MMAP_THRESHOLD_"] - 2**20)
    gc.freeze()  # a collection would copy every page that is shared with the parent
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    cast(multiprocessing.process.BaseProcess, multiprocessing.parent_process()).join()
    os._exit(1)


@contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Ctrl-C takes effect only afterwards, and never on the processes that start meanwhile.

    A terminal interrupts every process, and one that has half started would print a traceback.
    """
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))  # for other threads
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # which children inherit
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
    if pressed:
        signal.raise_signal(signal.SIGINT)


@contextmanager
def main_not_rerun() -> Iterator[None]:
    """Spawned workers run the caller's script again, unless its spec names it `__main__`."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = main.__spec__, ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


@contextmanager
def environment(values: dict[str, Any], *others: str) -> Iterator[None]:
    """Set variables for the workers that start meanwhile. Afterwards, these and `others` are as before."""
    names = [*values, *others]
    before = {name: os.environ[name] for name in names if name in os.environ}
    os.environ.update({name: str(value) for name, value in values.items()} | before)
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)
