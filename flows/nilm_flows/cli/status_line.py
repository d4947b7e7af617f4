"""What a command is doing: one line that a terminal redraws, or a few plain lines in a log."""

import logging
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nilm_etl.core import progress
from nilm_etl.core.processes import FORK_SAFE_THREAD

_REDRAW_S = 0.2
_QUICK_S = 1.0  # a command that is done sooner shows nothing
_FIRST_SILENCE_S = 30.0  # a log then hears that the work goes on; the wait doubles each time
_BAR_WIDTH = 20


class StatusLine(logging.StreamHandler):
    """Prints the log on standard error, and under it the work that `progress.track` has under way."""

    def __init__(self) -> None:
        super().__init__()
        self.is_wanted = True
        self._drawn = 0
        self._on_terminal = False
        self._started = self._last_said = time.monotonic()
        self._silence_s = _FIRST_SILENCE_S

    @contextmanager
    def shown(self) -> Iterator[None]:
        self._on_terminal = self.stream.isatty() and os.environ.get("TERM") != "dumb"
        if sys.platform != "win32":  # `logging` gives the child a new lock
            os.register_at_fork(before=self.acquire, after_in_parent=self.release)
        done, flag = threading.Event(), _new_flag()
        watcher = threading.Thread(name=FORK_SAFE_THREAD, target=self._watch, args=(done, flag), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
            self._draw("")
            with suppress(OSError):
                os.remove(flag)

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """Leave the terminal to the caller meanwhile."""
        assert self.lock is not None
        with self.lock:
            self._draw("")
            yield
            self._last_said = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if not (self._on_terminal and hasattr(record, "is_count")):
            with self.cleared():
                super().emit(record)

    def _watch(self, done: threading.Event, flag: str) -> None:
        has_told = False
        while not done.wait(_REDRAW_S):
            if not has_told and os.path.exists(flag):
                has_told = True
                progress.log.info(progress.COMPILING)
            now = time.monotonic()
            if not self.is_wanted:
                continue
            if self._on_terminal and now - self._started > _QUICK_S:
                self._draw(_describe(now - self._started, with_bar=True))
            elif now - self._last_said > self._silence_s:
                self._silence_s *= 2
                progress.log.info("%s", _describe(now - self._started, with_bar=False))

    def _draw(self, text: str) -> None:
        """Spaces wipe the last line, since not every terminal knows the code for that."""
        assert self.lock is not None
        with self.lock:
            if text or self._drawn:
                width = (os.get_terminal_size(self.stream.fileno()).columns or 80) - 1
                text = "".join(filter(str.isprintable, text))[:width]
                self.stream.write(f"\r{text:{min(self._drawn, width)}}\r")
                self.stream.flush()
                self._drawn = len(text)


def _new_flag() -> str:
    """The name of a file that this process, or a worker that it starts, makes if it has to compile."""
    with suppress(FileNotFoundError):  # with no folder for it, the log is told directly
        name = f"nilm-compiling-{os.urandom(12).hex()}"
        os.environ[progress.COMPILING_FLAG] = os.path.join(tempfile.gettempdir(), name)
    return os.environ.get(progress.COMPILING_FLAG, "")


def _describe(seconds: float, *, with_bar: bool) -> str:
    clock = "{}:{:02}".format(*divmod(int(seconds), 60))
    for work in progress.under_way[-1:]:
        filled = _BAR_WIDTH * work.done // max(work.total, work.done, 1)
        bar = f"[{'#' * filled:-<{_BAR_WIDTH}}] " if with_bar else ""
        return f"{clock} {bar}{work}"
    return f"{clock} Working"


status_line = StatusLine()
