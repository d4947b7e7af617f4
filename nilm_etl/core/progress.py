"""Progress as log lines, which read the same in a log file and in Prefect's UI. A terminal shows more."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")

log = logging.getLogger("nilm")

COMPILING = "Compiling kernels for this machine. This can take a minute, and is needed only on first use."
COMPILING_FLAG = "NILM_COMPILING_FLAG"  # names a file, by which a command's workers tell it the above

_FIRST_LINE_S, _MOST_S_BETWEEN_LINES = 5.0, 300.0  # the wait doubles, so that long work leaves few lines


@dataclass(eq=False)
class Work:
    description: str
    total: int
    done: int = 0

    def __str__(self) -> str:
        return f"{self.description}: {self.done:,} of {self.total:,}"


under_way: list[Work] = []  # in the order in which it began


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield the items, and now and then log how many are done."""
    work, wait_s = Work(description, total), _FIRST_LINE_S
    last_line = time.monotonic()
    under_way.append(work)
    try:
        for item in items:
            yield item
            work.done += 1
            if work.done < total and time.monotonic() - last_line >= wait_s:
                log.info("%s", str(work), extra={"is_count": True})
                last_line, wait_s = time.monotonic(), min(2 * wait_s, _MOST_S_BETWEEN_LINES)
    finally:
        under_way.remove(work)


@cache
def tell_of_compiling() -> None:
    """Say once why nothing seems to happen."""
    if flag := os.environ.get(COMPILING_FLAG):
        with suppress(OSError):  # the command has ended
            Path(flag).touch()
    else:
        log.info(COMPILING)
