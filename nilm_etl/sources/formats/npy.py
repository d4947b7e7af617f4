"""NumPy arrays: samples by channels, channels by samples, or named fields. Nothing is unpickled."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
from numpy.lib import format as npy

from nilm_etl.core.errors import InputError
from nilm_etl.sources import limits
from nilm_etl.sources.columns import Column
from nilm_etl.sources.formats.table import Table
from nilm_etl.sources.recording import Recording


class NpyTable(Table):
    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        self._stream = resources.enter_context(recording.file.open())
        is_first_version = npy.read_magic(self._stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, self._dtype = read_header(self._stream)
        self._offset = self._stream.tell()
        self._fields = self._dtype.names
        _check(shape, self._dtype)
        self.row_count, self._width = max(shape), 1 if self._fields else min(shape)
        self._is_interleaved = bool(self._fields) or (shape[0] == self.row_count) != is_fortran
        self.columns = tuple(map(Column, self._fields or [""] * self._width))
        self.voltage_leads = not self._fields
        if self._offset + self.row_count * self._width * self._dtype.itemsize > recording.file.size:
            raise InputError(
                f"the file is cut short: it ends before its {self.row_count:,} samples; "
                "copy or export it again"
            )

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        count = max(min(stop, self.row_count) - start, 0)
        if not self._is_interleaved:
            return [self._items(column * self.row_count + start, count) for column in columns]
        rows = self._items(start * self._width, count * self._width)
        return [rows[self._fields[it]] if self._fields else rows[it :: self._width] for it in columns]

    def _items(self, first: int, count: int) -> np.ndarray:
        self._stream.seek(self._offset + first * self._dtype.itemsize)
        return np.frombuffer(self._stream.read(count * self._dtype.itemsize), self._dtype)


def _check(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise InputError("the array holds Python objects, which are never loaded; save an array of numbers")
    if not dtype.names and dtype.kind not in "iuf":
        raise InputError(f"the array holds {dtype}, not real numbers; save floats or integers")
    if len(shape) != (1 if dtype.names else 2) or (not dtype.names and min(shape) > 2 * limits.CHANNELS):
        raise InputError(
            f"the array has shape {shape}; it needs a column, or a row, for voltage and for current"
        )
