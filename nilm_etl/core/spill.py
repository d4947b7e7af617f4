"""A mapping that keeps its values on disk, so that a fleet of meters need not fit in memory."""

import os
import pickle
import weakref
from collections.abc import Iterator, Mapping
from tempfile import SpooledTemporaryFile
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

_IN_MEMORY_BYTES = 2**25


class Spill(Mapping[Key, Value]):
    """Its file has no name: nothing else can alter it, and a kill leaves no copy."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._starts: dict[Key, int] = {}
        weakref.finalize(self, self._file.close)

    def __setitem__(self, key: Key, value: Value) -> None:
        self._starts[key] = self._file.seek(0, os.SEEK_END)
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, key: Key) -> Value:
        self._file.seek(self._starts[key])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self._starts)
