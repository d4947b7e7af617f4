"""A value that is read again when its files change, so that nothing needs a restart."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Cached(Generic[Value]):
    """`stamp` changes whenever `read` would give another value. It is trusted for `trust_s` seconds."""

    _value: Value

    def __init__(self, stamp: Callable[[], object], read: Callable[[], Value], trust_s: float) -> None:
        self._stamp, self._read, self._trust_s = stamp, read, trust_s
        self._seen, self._asked_s = object(), -math.inf
        self._lock = threading.Lock()

    def __call__(self) -> Value:
        with self._lock:
            if (now_s := time.monotonic()) - self._asked_s >= self._trust_s:
                if (stamp := self._stamp()) != self._seen:
                    self._value, self._seen = self._read(), stamp
                self._asked_s = now_s
            return self._value
