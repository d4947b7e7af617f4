"""Work in NumPy and Arrow, which release the GIL, on a few threads of this process."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 2  # each holds an item and its result in memory, and more would only wait for the GIL


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, but the next results are worked out while the caller uses this one."""
    with ThreadPoolExecutor(_THREADS) as threads:
        pending = deque[Future[Result]]()
        for item in items:
            pending.append(threads.submit(function, item))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
