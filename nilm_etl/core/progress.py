"""Progress as log lines, which read the same in a terminal, a log file and Prefect's UI."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

log = logging.getLogger("nilm")

_SECONDS_BETWEEN_LINES = 5.0


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield the items, and every few seconds log how many are done."""
    last_line = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if done < total and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            log.info("%s: %d of %d", description, done, total)
            last_line = time.monotonic()
