"""Taking up a registry's promotions and rollbacks while serving.

The supervisor alone reads the registry, and keeps a private copy of its last version that loaded. Workers
follow the copy, so they agree, and one that starts later never meets a broken version.
"""

import threading
import time
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from nilm_etl.core.progress import log

Version = TypeVar("Version")

_SECONDS_BETWEEN_LOOKS = 0.5
_LOOKS_BETWEEN_TRIES = 60  # a version that failed may have been mended, or its store may be back


def follow(
    current: Callable[[], Version],
    take_up: Callable[[Version], object],
    served: Version,
    goes_on: Callable[[], bool],
) -> threading.Thread:
    """Start a thread that gives `take_up` what is `current()`, whenever that is not what is `served`."""
    thread = threading.Thread(target=_follow, args=(current, take_up, served, goes_on), daemon=True)
    thread.start()
    return thread


def _follow(
    current: Callable[[], Version],
    take_up: Callable[[Version], object],
    served: Version,
    goes_on: Callable[[], bool],
) -> None:
    tried, complaint = served, None
    for look in count(1):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if not goes_on():
            return
        try:
            wanted = current()
            if not wanted or wanted == served:
                tried, complaint = served, None
            elif wanted != tried or look % _LOOKS_BETWEEN_TRIES == 0:
                tried = wanted
                take_up(wanted)
                served = wanted
        except Exception as error:  # whatever is wrong with the new model, the old one must go on
            if complaint != (complaint := str(error)):
                log.error("The model stays as it is: %s", complaint)
