"""CSV and its kin. A long file is parsed in blocks, and an index of them lets reading start anywhere."""

import os
import re
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO, NamedTuple, NoReturn

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.text import codec_for, copy_as_utf8
from nilm_etl.sources import limits
from nilm_etl.sources.caching import per_thread_cache
from nilm_etl.sources.columns import Selection
from nilm_etl.sources.files import File
from nilm_etl.sources.formats import text_rows
from nilm_etl.sources.formats.table import Table
from nilm_etl.sources.formats.text_layout import Layout, find_layout
from nilm_etl.sources.recording import Recording

BLOCK_BYTES = 4 * limits.MB
_BLOCKS_KEPT = 16  # so that a file of ordinary length is parsed once
_FOOTER_BYTES = 1 << 11
_HEAD_BYTES = (1 << 11, 1 << 15, 1 << 19)


class _Block(NamedTuple):
    signals: np.ndarray
    times: np.ndarray
    end: int
    odd_line: int | None  # where text that is no row of samples starts, and runs to the block's end


class _Index:
    """Block k starts at byte `offsets[k]` with row `rows[k]`. It grows as the file is read."""

    def __init__(self, data_offset: int) -> None:
        self.offsets, self.rows = [data_offset], [0]
        self.footer: int | None = None


@per_thread_cache(16)
def _kept_index(file: File, selection: Selection, data_offset: int) -> _Index:
    """A long recording is opened again for each of its parts."""
    return _Index(data_offset)


@per_thread_cache(1)
def _recoded(file: File, encoding: str) -> IO[bytes]:
    """The kernel reads UTF-8."""
    copy = tempfile.SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115
    with file.open() as stream:
        copy_as_utf8(stream, copy, encoding)
    return copy


class TextTable(Table):
    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        self._file = recording.file
        self._stream, self._size = resources.enter_context(recording.file.open()), recording.file.size
        encoding = recording.options.encoding
        if encoding and not codec_for(self._stream.read(_HEAD_BYTES[0]), encoding).startswith("utf-8"):
            self._stream = _recoded(self._file, encoding)
            self._size = self._stream.seek(0, os.SEEK_END)
        self._layout = self._find_layout()
        self._blocks: dict[int, _Block] = {}
        self.columns = self._layout.columns

    def select(self, selection: Selection) -> None:
        super().select(selection)
        self._uses = np.full(len(self.columns), text_rows.UNUSED)
        self._uses[list(selection.signals)] = range(len(selection.signals))
        if selection.time is not None:
            self._uses[selection.time] = text_rows.TIME
        self.start_time = self._layout.first_moment
        offset = self._layout.data_offset
        is_one_block = self._size <= BLOCK_BYTES
        self._index = _Index(offset) if is_one_block else _kept_index(self._file, selection, offset)

    @property
    def row_count(self) -> int:  # type: ignore[override]
        self._index_up_to(limits.SAMPLES)
        return self._index.rows[-1]

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        parts = [block.signals[:, rows] for block, rows in self._parts(start, stop)]
        signals = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return [signals[self._uses[column]] for column in columns]

    def read_times(self, start: int, stop: int) -> np.ndarray:
        return np.concatenate([np.empty(0), *(block.times[rows] for block, rows in self._parts(start, stop))])

    def _find_layout(self) -> Layout:
        """Look further only if the first lines were mostly titles."""
        layout = None
        for size in _HEAD_BYTES:
            head = self._lines_at(0, size).tobytes()
            is_last_look = size >= min(self._size, _HEAD_BYTES[-1])
            layout = find_layout(head, least_numbers=1 if is_last_look else 2)
            if is_last_look or (layout and layout.data_offset < len(head) // 4):
                break
        if layout is None:
            raise InputError(f"the file holds no rows of numbers; it starts with {_first_line(head)!r}")
        return layout

    def _lines_at(self, offset: int, size: int) -> np.ndarray:
        """The whole lines within `size` bytes. The file's last gets a line feed, as the kernel needs one."""
        size = min(size, self._size - offset)
        text = np.empty(size + 1, np.uint8)
        self._stream.seek(offset)
        if self._stream.readinto(text[:size].data) < size:  # type: ignore[attr-defined]
            raise InputError("the file became shorter while it was read")
        text[size] = ord("\n")
        if offset + size == self._size:
            return text
        tail = text[max(size - _HEAD_BYTES[1], 0) : size].tobytes()
        line_end = max(tail.rfind(b"\n"), tail.rfind(b"\r"))
        return text[: size - len(tail) + line_end + 1 if line_end >= 0 else 0]

    def _parts(self, start: int, stop: int) -> list[tuple[_Block, slice]]:
        self._index_up_to(stop)
        rows = self._index.rows
        numbers = range(bisect_right(rows, start) - 1, min(bisect_right(rows, stop - 1), len(rows) - 1))
        return [(self._block(it), slice(max(start - rows[it], 0), stop - rows[it])) for it in numbers]

    def _index_up_to(self, row: int) -> None:
        index = self._index
        while index.rows[-1] < row and index.offsets[-1] < self._size:
            block = self._block(len(index.offsets) - 1)
            if index.footer is None:
                index.footer = block.odd_line
            elif block.signals.size:
                self._refuse_line(index.footer)
            index.offsets.append(block.end)
            index.rows.append(index.rows[-1] + block.signals.shape[1])

    def _block(self, number: int) -> _Block:
        if number not in self._blocks:
            if len(self._blocks) == _BLOCKS_KEPT:
                del self._blocks[next(iter(self._blocks))]
            self._blocks[number] = self._parse(self._index.offsets[number])
        return self._blocks[number]

    def _parse(self, offset: int) -> _Block:
        text = self._lines_at(offset, BLOCK_BYTES)
        if not len(text):
            self._refuse_line(offset)
        capacity, end = text_rows.count_line_ends(text) + 1, offset + len(text)
        signals = np.empty((len(self.selection.signals), capacity), np.float32)
        times = np.empty(0 if self.selection.time is None else capacity)
        rows, odd_line, samples_follow = text_rows.parse_rows(
            text, self._uses, self._layout.dialect, end >= self._size, signals, times
        )
        footer = None if odd_line == text_rows.NO_LINE else offset + odd_line
        if footer is not None and (samples_follow or not self._may_start_footer(footer)):
            self._refuse_line(footer)
        return _Block(signals[:, :rows], times[:rows], end, footer)

    def _may_start_footer(self, offset: int) -> bool:
        """A longer rest is likely to be samples in a form that was not understood."""
        return self._size - offset <= min(_FOOTER_BYTES, offset - self._layout.data_offset)

    def _refuse_line(self, offset: int) -> NoReturn:
        self._stream.seek(0)
        before = (self._stream.read(min(BLOCK_BYTES, offset - it)) for it in range(0, offset, BLOCK_BYTES))
        number = 1 + sum(part.count(b"\n") or part.count(b"\r") for part in before)
        line = _first_line(self._stream.read(200))
        raise InputError(f"line {number:,} is not a row of numbers like those before it: {line!r}")


def _first_line(text: bytes) -> str:
    return re.split("[\r\n]", text[:200].decode("utf-8-sig", errors="replace"))[0][:80]
