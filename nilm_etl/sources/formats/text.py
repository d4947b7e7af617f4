"""CSV and its kin, as people and instruments write them."""

import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.text import codec_for, copy_as_utf8, wrong_encoding
from nilm_etl.sources import low_rate
from nilm_etl.sources.caching import per_thread_cache
from nilm_etl.sources.files import File
from nilm_etl.sources.formats import text_rows
from nilm_etl.sources.formats.table import ROUNDED_RATE_TOLERANCE, Table
from nilm_etl.sources.formats.text_blocks import BLOCK_BYTES, Text, TextBlocks, first_line
from nilm_etl.sources.formats.text_layout import Layout, find_layout, read_segment
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.selection import Selection

_HEAD_BYTES = (1 << 11, 1 << 15, 1 << 19)
_LOST_PREFIX = re.compile("(?<![^ (\\[_])\ufffd[AVs]\\b")  # µA in another encoding would pass for amps


@per_thread_cache(1)
def _recoded(file: File, encoding: str) -> IO[bytes]:
    """The kernel reads UTF-8."""
    copy = tempfile.SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115
    with file.open() as stream:
        copy_as_utf8(stream, copy, encoding)
    return copy


class TextTable(Table):
    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        file, encoding = recording.file, recording.options.encoding
        self._text = Text(file, resources.enter_context(file.open()), file.size)
        if encoding and not codec_for(self._text.stream.read(_HEAD_BYTES[0]), encoding).startswith("utf-8"):
            stream = _recoded(file, encoding)
            self._text = Text(file, stream, stream.seek(0, os.SEEK_END))
        self.columns, self._resources = (), resources
        with low_rate.pointed_out(self):
            self._layout = self._find_layout()
        self.columns = self._layout.columns
        self.rounded_sample_rate = self._layout.segment.sample_rate
        self.start_time = self._layout.first_moment or self._layout.segment.start
        self._last_segment = (0, self._layout.segment)

    def select(self, selection: Selection) -> None:
        super().select(selection)
        uses = [text_rows.UNUSED] * len(self.columns)
        if self._layout.has_key_column:
            uses[0] = text_rows.KEY
        for place, column in enumerate(selection.signals):
            uses[column] = place
        if selection.time is not None:
            uses[selection.time] = text_rows.TIME
            self.has_wall_clock = self.columns[selection.time].is_clock
        for chosen, use in zip(self.columns, uses, strict=True):
            if use != text_rows.UNUSED and _LOST_PREFIX.search(f"{chosen.name} {chosen.unit}"):
                raise wrong_encoding(None)
        layout = self._layout
        self._blocks = TextBlocks(self._text, layout.data_offset, layout.dialect, uses, self._starts_segment)
        self._resources.callback(
            self._blocks.forget
        )  # the two hold each other, so would wait for the collector

    @property
    def row_count(self) -> int:  # type: ignore[override]
        return self._blocks.count_rows()

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        return self._blocks.read(columns, start, stop)

    def read_pieces(self, columns: Sequence[int], start: int, stop: int) -> Iterable[list[np.ndarray]]:
        return self._blocks.read_pieces(columns, start, stop)

    def read_times(self, start: int, stop: int) -> np.ndarray:
        return self._blocks.read_times(start, stop)

    def holds_readings(self) -> bool:
        head = self._text.lines_at(0, _HEAD_BYTES[1]).tobytes().decode(errors="replace")
        return super().holds_readings() or low_rate.has_slow_stamps(head.splitlines())

    def _find_layout(self) -> Layout:
        """Look further only if the first lines were mostly titles."""
        layout = None
        for size in _HEAD_BYTES:
            head = self._text.lines_at(0, size).tobytes()
            is_last_look = size >= min(self._text.size, _HEAD_BYTES[-1])
            layout = find_layout(head, is_last_look, may_be_settings=size == _HEAD_BYTES[0])
            if is_last_look or (layout and layout.data_offset < len(head) // 4):
                break
        if layout is None:
            raise InputError(f"the file holds no rows of numbers; it starts with {first_line(head)!r}")
        return layout

    def _starts_segment(self, lines: bytes, row: int) -> bool:
        """Whether these lines repeat the settings. With no time column, they must also show no gap."""
        segment, rate = read_segment(lines, self._layout.dialect), self.rounded_sample_rate
        if rate is None or segment.sample_rate != rate or segment.last_row != self._layout.segment.last_row:
            return False
        last_row, last = self._last_segment
        if self.selection.time is None and row > last_row:
            recorded = row - last_row
            if (
                not abs(segment.seconds_after(last) * rate - recorded)
                <= 1 + ROUNDED_RATE_TOLERANCE * recorded
            ):
                raise InputError(
                    f"the segment at sample {row:,} does not start where the one before ends; "
                    "save a file for each segment, or a column of times"
                )
            self._last_segment = (row, segment)
        return True
