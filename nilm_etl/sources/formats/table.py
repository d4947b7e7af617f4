"""What every reader offers: named columns of samples."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.sources.columns import Column
from nilm_etl.sources.low_rate import name_only_power
from nilm_etl.sources.options import SourceOptions
from nilm_etl.sources.selection import Selection

ROUNDED_RATE_TOLERANCE = 0.01  # an interval may be written with three digits, or two
_CHOOSE = "choose columns that were recorded together with voltage_column and current_column"


class Table(ABC):
    """A reader takes `(recording, resources)` and puts what it opens on that ExitStack."""

    columns: tuple[Column, ...]
    row_count: int  # read after `select`
    sample_rate: float | None = None
    rounded_sample_rate: float | None = None  # from settings in text; a time column that can tell comes first
    usual_sample_rate: float | None = None  # for when nothing else gives one
    start_time: datetime | str | None = None
    has_wall_clock = False  # whether the time column changes with the clocks
    mains_frequency: float | None = None
    voltage_leads = False  # whether two unnamed columns are by custom voltage, then current

    @abstractmethod
    def read(self, columns: Sequence[int], start: int, stop: int) -> Sequence[np.ndarray]:
        """These rows of each column, unscaled; fewer where the file ends."""

    def read_pieces(self, columns: Sequence[int], start: int, stop: int) -> Iterable[Sequence[np.ndarray]]:
        """The same in consecutive pieces, for a reader that would have to copy them to make one."""
        return [self.read(columns, start, stop)]

    def choices(self, options: SourceOptions) -> SourceOptions:
        """The options that choose among this table's columns."""
        return options

    def select(self, selection: Selection) -> None:
        """Told once, before any read, which columns will be wanted."""
        self.selection = selection

    def read_times(self, start: int, stop: int) -> np.ndarray:
        assert self.selection.time is not None
        return self.read([self.selection.time], start, stop)[0]

    def skew_s(self, voltage: int, current: int) -> float:
        """How long after the voltage's sample in each row the current's was taken."""
        return 0.0

    def holds_readings(self) -> bool:
        """Asked once the file has been refused: does it look like a meter's export?"""
        return name_only_power(self.columns)


def common_length(lengths: Sequence[int], selection: Selection) -> int:
    """For formats in which each column has a length of its own."""
    found = {lengths[column] for column in (*selection.signals, selection.time) if column is not None}
    if len(found) > 1:
        raise InputError(
            f"the columns differ in length, from {min(found):,} to {max(found):,} samples; {_CHOOSE}"
        )
    return found.pop()


def common_rate(rates: Sequence[float | None]) -> float | None:
    """For formats in which each column may state a rate of its own."""
    stated = sorted(filter(None, rates))
    if stated and not math.isclose(stated[0], stated[-1], rel_tol=1e-6):
        raise InputError(
            f"the columns differ in sample rate, from {stated[0]:g} to {stated[-1]:g} Hz; {_CHOOSE}"
        )
    return stated[0] if stated else None
