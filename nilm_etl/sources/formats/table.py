"""What every reader offers: named columns of samples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.sources.columns import Column, Selection
from nilm_etl.sources.options import SourceOptions

_RATE_NAMES = ("sample_rate", "samplerate", "sampling_rate", "sampling_frequency", "fs", "frequency")
LOWEST_RATE_HZ = 500  # no waveform is sampled more slowly, so a lower `frequency` is that of the mains


class Table(ABC):
    """A reader takes `(recording, resources)` and puts what it opens on that ExitStack."""

    columns: tuple[Column, ...]
    row_count: int  # read after `select`
    sample_rate: float | None = None
    usual_sample_rate: float | None = None  # for when nothing else gives one
    start_time: datetime | str | None = None
    mains_frequency: float | None = None
    voltage_leads = False  # whether two unnamed columns are by custom voltage, then current

    @abstractmethod
    def read(self, columns: Sequence[int], start: int, stop: int) -> Sequence[np.ndarray]:
        """These rows of each column, unscaled; fewer where the file ends."""

    def choices(self, options: SourceOptions) -> SourceOptions:
        """The options that choose among this table's columns."""
        return options

    def select(self, selection: Selection) -> None:
        """Told once, before any read, which columns will be wanted."""
        self.selection = selection

    def read_times(self, start: int, stop: int) -> np.ndarray:
        assert self.selection.time is not None
        return self.read([self.selection.time], start, stop)[0]


def common_length(lengths: Sequence[int], selection: Selection) -> int:
    """For formats in which each column has a length of its own."""
    found = {lengths[column] for column in (*selection.signals, selection.time) if column is not None}
    if len(found) > 1:
        raise InputError(f"the columns differ in length, from {min(found):,} to {max(found):,} samples")
    return found.pop()


def rate_among(attributes: Mapping[str, Any]) -> float | None:
    """The sample rate in a file's own metadata, under any of its usual names."""
    named = {name.lower().replace(" ", "_"): name for name in attributes}
    for name in (named[name] for name in _RATE_NAMES if name in named):
        try:
            rate = float(np.asarray(attributes[name]).item())
        except (ValueError, TypeError):
            continue
        if rate >= LOWEST_RATE_HZ:
            return rate
    return None
