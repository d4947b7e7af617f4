"""Open files and read positions, kept from one recording to the next."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def per_thread_cache(size: int) -> Callable[[Function], Function]:
    """Like `lru_cache`, for results with a position, which threads and forked processes must not share."""

    def decorate(function: Function) -> Function:
        local = threading.local()

        @wraps(function)
        def cached(*arguments: Any) -> Any:
            if getattr(local, "process", None) != os.getpid():
                local.process, local.function = os.getpid(), lru_cache(size)(function)
            return local.function(*arguments)

        return cast(Function, cached)

    return decorate
