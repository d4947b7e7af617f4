"""Files are decoded in a child process with capped memory and time.

A damaged Parquet footer can abort the process that reads it, and a file's headers can understate its
size. Either way only that file's request may fail.
"""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import psutil

from nilm_etl.core.errors import InputError
from nilm_serving import limits
from nilm_serving.limits import Refusal

Result = TypeVar("Result")

# With these the process maps little beyond what it uses, so the cap measures the file alone.
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# What a process gets from its own faults. Any other death came from outside, and says nothing of the file.
_CRASH_SIGNALS = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)
_CRASHED = 400, "The file is damaged: reading it crashed twice."
_KILLED = 503, "The service lost the process that reads files. The file is not at fault: try again."
_SECONDS_TO_WARM_UP = 3600.0
_is_warming_up = ContextVar("is_warming_up", default=False)


@contextlib.contextmanager
def warming_up() -> Iterator[None]:
    """Our own examples get all the time they need, since the child may have kernels to compile."""
    token = _is_warming_up.set(True)
    try:
        yield
    finally:
        _is_warming_up.reset(token)


class _ChildDied(Exception):
    """Holds the child's exit status."""


class Decoder:
    """The pipe carries pickles of our own making. A request's body crosses it only as bytes."""

    def __init__(self) -> None:
        self._child: Any = None
        self._lock = threading.Lock()
        atexit.register(self.close)

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        with self._lock:
            try:
                status, outcome = self._ask(function, arguments)
            except _ChildDied:  # the system may have killed it, or an earlier file may have corrupted it
                try:
                    status, outcome = self._ask(function, arguments)
                except _ChildDied as death:
                    status, outcome = _CRASHED if -death.args[0] in _CRASH_SIGNALS else _KILLED
        if status != 200:
            raise Refusal(status, outcome)
        return outcome

    def close(self) -> None:
        if self._child is not None:
            with contextlib.suppress(BrokenPipeError), self._child:
                self._child.kill()
            self._child = None

    def _start(self) -> None:
        self.close()
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pipesize=limits.MIB,
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )

    def _ask(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[int, Any]:
        if self._child is None or self._child.poll() is not None:
            self._start()
        seconds = _SECONDS_TO_WARM_UP if _is_warming_up.get() else limits.SECONDS_TO_DECODE
        child, deadline = self._child, time.monotonic() + seconds
        timer = threading.Timer(seconds, child.kill)
        timer.start()
        try:
            _write((function, arguments), child.stdin)
            return pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            if time.monotonic() >= deadline:
                return 400, f"Reading the file took too long (over {seconds:g} s). It may be damaged."
            raise _ChildDied(child.returncode) from None
        finally:
            timer.cancel()


def _write(message: Any, pipe: Any) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


def _attempt(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[int, Any]:
    try:
        return 200, function(*arguments)
    except InputError as error:
        return limits.status_of(error), str(error)
    except ImportError:
        traceback.print_exc()
        return 500, "The service failed to read the file, by a fault of its own. Its log has the cause."
    except MemoryError:
        return 413, f"Reading the file takes over {limits.MAX_DECODING_BYTES // limits.MIB} MiB of memory."
    except Exception as error:  # each library has its own ways to say so
        return 400, f"The file is damaged, or not in a format that this endpoint takes: {error}"


def _decode_until_parent_leaves() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # the parent may have requests to finish
        signal.signal(stop, signal.SIG_IGN)
    if psutil.LINUX:
        process = psutil.Process()
        cap = process.memory_info().data + limits.MAX_DECODING_BYTES
        process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        process.rlimit(psutil.RLIMIT_CORE, (0, 0))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing a library prints gets into the pipe
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            _write(_attempt(*pickle.load(sys.stdin.buffer)), answers)


isolated = Decoder().run

if __name__ == "__main__":
    _decode_until_parent_leaves()
