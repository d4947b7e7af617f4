"""Measurements as health would have them: with the right clock, sign and scale, less what is unsound."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nilm_etl.mains import Measurement, decode
from nilm_etl.mains.phases import own_power_va
from nilm_etl.mains.steps import with_gain

_COLUMNS = (
    *("version", "site", "recording", "recording_key", "channel", "start", "stop", "offset_s", "duration_s"),
    *(
        "supply",
        "current_scale",
        "crossing_s",
        "frequency_hz",
        "unbroken_s",
        "recorded_s",
        "power_w",
        "steps",
        "head",
        "tail",
    ),
)

_TURNING_S = 1.0  # a step this near to a change of gain is the clamp being handled
_EDGE_S = 15.0  # about the longest that an edge is

Span = tuple[float, float]


class GainSpan(NamedTuple):
    """Health's verdict on a span, in seconds of the recording. With a gain of NaN nothing may be booked."""

    start_s: float
    stop_s: float
    gain: float
    suspect: bool
    thirds: int  # of a period, by which the clamp's own voltage lags the recorded one
    lacks_leg: bool


@dataclass(eq=False)
class Hour:
    """One channel of an hour of a recording, or less. Its times are Unix seconds."""

    row: Measurement
    verdicts: list[GainSpan]
    origin_s: float  # the recording's start
    # Where it may be another's circuit at another scale, as when a corrected file was not known for one.
    doubled: set[Span] = field(default_factory=set)
    seams: dict[tuple["Hour", ...], np.ndarray] = field(default_factory=dict)  # those that end in this hour

    @cached_property
    def start_s(self) -> float:
        return self.origin_s + self.row.offset_s

    @cached_property
    def stop_s(self) -> float:
        return self.start_s + self.row.duration_s

    @cached_property
    def first_second(self) -> int:
        return self.row.first_second + (0 if self.is_timed else int(self.origin_s))

    @property
    def is_timed(self) -> bool:
        return self.row.start_s is not None

    @cached_property
    def seconds(self) -> tuple[np.ndarray, np.ndarray]:
        """For each second from `first_second`, how much of it may be booked, and its joules."""
        recorded_s, gain = self.row.recorded_s.astype(float), self.verdicts[0].gain
        if len(self.verdicts) == 1 and not math.isnan(gain) and not self.is_turned:
            return recorded_s, recorded_s * self.row.power_w * gain
        middles_s = self.first_second + 0.5 + np.arange(len(recorded_s))
        gains, power_w = self.gains(middles_s - self.origin_s), self.row.power_w
        if self.is_turned:
            thirds = self._at(middles_s - self.origin_s, [one.thirds for one in self.verdicts])
            power_w = own_power_va(power_w + 1j * self.row.reactive_var, thirds).real
        return recorded_s * ~np.isnan(gains), recorded_s * power_w * np.nan_to_num(gains)

    @property
    def is_turned(self) -> bool:
        """Whether it was recorded with the voltage of another phase than its own."""
        return any(one.thirds for one in self.verdicts)

    @cached_property
    def unbroken(self) -> list[Span]:
        """The spans that were recorded and may be booked."""
        return [
            (self.origin_s + low_s, self.origin_s + high_s)
            for start_s, stop_s in self.row.unbroken_s.tolist()
            for verdict in self.verdicts
            if not math.isnan(verdict.gain)
            and (low_s := max(start_s, verdict.start_s)) < (high_s := min(stop_s, verdict.stop_s))
        ]

    @cached_property
    def suspect(self) -> list[Span]:
        return [
            (self.origin_s + one.start_s, self.origin_s + one.stop_s) for one in self.verdicts if one.suspect
        ]

    @cached_property
    def lacks_leg(self) -> list[Span]:
        """The spans for which another of the site's channels has nothing to book."""
        return [
            (self.origin_s + one.start_s, self.origin_s + one.stop_s)
            for one in self.verdicts
            if one.lacks_leg
        ]

    @cached_property
    def steps(self) -> np.ndarray:
        steps = self.row.steps
        if any(one.gain != 1 for one in self.verdicts):
            gains = self.gains(steps["offset_s"])
            sound = (self.gains(steps["offset_s"] - _TURNING_S) == gains) & (
                self.gains(steps["offset_s"] + _TURNING_S) == gains
            )
            steps = with_gain(steps[sound], gains[sound])
        steps = steps.copy()
        steps["offset_s"] += self.origin_s
        steps["steady_s"] += self.origin_s
        return steps

    @cached_property
    def head_gain(self) -> float:
        start_s = self.row.unbroken_s[0, 0]
        return self._gain_over(start_s, start_s + _EDGE_S)

    @cached_property
    def tail_gain(self) -> float:
        stop_s = self.row.unbroken_s[-1, 1]
        return self._gain_over(stop_s - _EDGE_S, stop_s)

    def _gain_over(self, start_s: float, stop_s: float) -> float:
        """The one gain of this span of the recording, or NaN."""
        gains = {one.gain for one in self.verdicts if one.start_s < stop_s and one.stop_s > start_s}
        return gains.pop() if len(gains) == 1 else math.nan

    def gains(self, offsets_s: np.ndarray) -> np.ndarray:
        """At these times of the recording."""
        return self._at(offsets_s, [one.gain for one in self.verdicts])

    def _at(self, offsets_s: np.ndarray, values: Sequence[float]) -> np.ndarray:
        """`values` has one for each verdict."""
        return np.array(values)[
            np.searchsorted([one.stop_s for one in self.verdicts[:-1]], offsets_s, "right")
        ]


def read_hours(read: Callable[[Sequence[str]], pa.Table]) -> list[Hour]:
    """`read` gives these columns of checked measurements. Few sites need their reactive power."""
    hours = hours_of(read(_COLUMNS))
    return hours_of(read((*_COLUMNS, "reactive_var"))) if any(hour.is_turned for hour in hours) else hours


def hours_of(rows: pa.Table) -> list[Hour]:
    """One site's checked measurements, in order of time.

    Recordings with no start time are laid end to end from 1970, each from a whole second.
    """
    hours, origins_s, laid_s = [], dict[str | None, float](), 0.0
    for row, verdicts in zip(decode(rows), rows["verdicts"].to_pylist(), strict=True):
        if row.start_s is None:
            origin_s = origins_s.setdefault(row.recording, math.ceil(laid_s))
            laid_s = max(laid_s, origin_s + row.offset_s + row.duration_s)
        else:
            origin_s = row.start_s - row.offset_s
        hours.append(
            Hour(row, [GainSpan(*(one[name] for name in GainSpan._fields)) for one in verdicts], origin_s)
        )
    return sorted(hours, key=lambda hour: (hour.start_s, -hour.stop_s, hour.row.recording, hour.row.channel))
