"""Rows of text as samples. A long file is parsed in blocks, whose index lets reading start anywhere."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import IO, NamedTuple, NoReturn

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.sources import limits
from nilm_etl.sources.caching import per_thread_cache
from nilm_etl.sources.files import File
from nilm_etl.sources.formats import text_rows
from nilm_etl.sources.formats.text_rows import NO_LINE, Dialect
from nilm_etl.sources.formats.text_words import count_line_ends, room_for_fields

BLOCK_BYTES = 4 * limits.MB
_BLOCKS_KEPT = 16  # so that a file of ordinary length is parsed once
_FOOTER_BYTES = 1 << 11
_LONGEST_LINE_BYTES = 1 << 15


class Text(NamedTuple):
    file: File
    stream: IO[bytes]  # in UTF-8
    size: int

    def lines_at(self, offset: int, size: int) -> np.ndarray:
        """The whole lines within `size` bytes. The file's last gets a line feed, as the kernel needs one."""
        size = min(size, self.size - offset)
        text = np.empty(size + 1, np.uint8)
        self.stream.seek(offset)
        if self.stream.readinto(text[:size].data) < size:  # type: ignore[attr-defined]
            raise InputError("the file became shorter while it was read: try again once it is complete")
        text[size] = ord("\n")
        if offset + size == self.size:
            return text
        tail = text[max(size - _LONGEST_LINE_BYTES, 0) : size].tobytes()
        line_end = max(tail.rfind(b"\n"), tail.rfind(b"\r"))
        return text[: size - len(tail) + line_end + 1 if line_end >= 0 else 0]


class _ParsedRows(NamedTuple):
    signals: np.ndarray
    times: np.ndarray
    end: int


class _Index:
    """Block k starts at byte `offsets[k]` with row `rows[k]`. It grows as the file is read."""

    def __init__(self, data_offset: int) -> None:
        self.offsets, self.rows = [data_offset], [0]


@per_thread_cache(16)
def _kept_index(file: File, uses: tuple[int, ...], data_offset: int) -> _Index:
    """A long recording is opened again for each of its parts."""
    return _Index(data_offset)


class TextBlocks:
    """`uses` says what each field is for, as in `text_rows`.

    Other lines among the samples are refused, unless `may_interrupt(lines, rows before them)`.
    """

    def __init__(
        self,
        text: Text,
        data_offset: int,
        dialect: Dialect,
        uses: Sequence[int],
        may_interrupt: Callable[[bytes, int], bool] = lambda lines, rows: False,
    ) -> None:
        self._text, self._dialect, self._may_interrupt = text, dialect, may_interrupt
        self._uses = np.array(uses)
        self._blocks: dict[int, _ParsedRows] = {}
        is_short = text.size <= BLOCK_BYTES
        self._index = _Index(data_offset) if is_short else _kept_index(text.file, tuple(uses), data_offset)

    def count_rows(self) -> int:
        self._index_up_to(limits.SAMPLES)
        return self._index.rows[-1]

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        pieces = [[np.empty(0, np.float32)] * len(columns), *self.read_pieces(columns, start, stop)]
        return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]

    def read_pieces(self, columns: Sequence[int], start: int, stop: int) -> list[list[np.ndarray]]:
        """As `read`, with a piece from each block."""
        parts = self._parts(start, stop)
        return [[block.signals[self._uses[column], rows] for column in columns] for block, rows in parts]

    def read_times(self, start: int, stop: int) -> np.ndarray:
        return np.concatenate([np.empty(0), *(block.times[rows] for block, rows in self._parts(start, stop))])

    def forget(self) -> None:
        """Let go of the samples that were kept."""
        self._blocks.clear()

    def _parts(self, start: int, stop: int) -> list[tuple[_ParsedRows, slice]]:
        self._index_up_to(stop)
        rows = self._index.rows
        numbers = range(bisect_right(rows, start) - 1, min(bisect_right(rows, stop - 1), len(rows) - 1))
        return [(self._block(it), slice(max(start - rows[it], 0), stop - rows[it])) for it in numbers]

    def _index_up_to(self, row: int) -> None:
        index = self._index
        while index.rows[-1] < row and index.offsets[-1] < self._text.size:
            block = self._block(len(index.offsets) - 1)
            index.offsets.append(block.end)
            index.rows.append(index.rows[-1] + block.signals.shape[1])

    def _block(self, number: int) -> _ParsedRows:
        if number not in self._blocks:
            if len(self._blocks) == _BLOCKS_KEPT:
                del self._blocks[next(iter(self._blocks))]
            self._blocks[number] = self._parse(self._index.offsets[number], self._index.rows[number])
        return self._blocks[number]

    def _parse(self, offset: int, first_row: int) -> _ParsedRows:
        text = self._text.lines_at(offset, BLOCK_BYTES)
        if not len(text):
            self._refuse_line(offset)
        capacity, end = count_line_ends(text) + 1, offset + len(text)
        is_last = end >= self._text.size
        signals = np.empty((self._uses.max() + 1, capacity), np.float32)
        times = np.empty(capacity if text_rows.TIME in self._uses else 0)
        rows, position, room = 0, 0, room_for_fields(len(self._uses))
        while position != NO_LINE:
            rows, odd_line, position = text_rows.parse_rows(
                text, position, rows, self._uses, self._dialect, is_last, signals, times, room
            )
            if position != NO_LINE and not self._may_interrupt(
                text[odd_line:position].tobytes(), first_row + rows
            ):
                self._refuse_line(offset + odd_line)
        if odd_line > 0 and not is_last:
            end = offset + odd_line  # the next block shows whether samples follow
        elif odd_line != NO_LINE and not self._may_start_footer(offset + odd_line):
            self._refuse_line(offset + odd_line)
        return _ParsedRows(signals[:, :rows], times[:rows], end)

    def _may_start_footer(self, offset: int) -> bool:
        """A longer rest is likely to be samples in a form that was not understood."""
        return self._text.size - offset <= min(_FOOTER_BYTES, BLOCK_BYTES, offset - self._index.offsets[0])

    def _refuse_line(self, offset: int) -> NoReturn:
        stream = self._text.stream
        stream.seek(0)
        before = (stream.read(min(BLOCK_BYTES, offset - it)) for it in range(0, offset, BLOCK_BYTES))
        number = 1 + sum(part.count(b"\n") or part.count(b"\r") for part in before)
        line = first_line(stream.read(200))
        raise InputError(
            f"line {number:,} is not a row of numbers like those before it: {line!r}. "
            "Mend or delete that line. Numbers must have no units or thousands separators"
        )


def first_line(text: bytes) -> str:
    return re.split("[\r\n]", text[:200].decode("utf-8-sig", errors="replace"))[0][:80]
