"""Readings at uneven or changing intervals, brought to one interval with their energy kept."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nilm_etl.meters.readings.clock_changes import elapsed
from nilm_etl.meters.readings.readings import Readings
from nilm_etl.meters.readings.registers import use_between
from nilm_etl.meters.readings.steps import HELD_STEPS, longest_hold_s, usual_step_s
from nilm_etl.parsing.dates import DAY_S, HOUR_S

_ROUND = np.array([1.0, 2, 5, 10, 15, 20, 30])
_ROUND_STEPS_S = np.concatenate([_ROUND, 60 * _ROUND, HOUR_S * np.array([1, 2, 3, 6, 12, 24])])
_JITTER = 0.2  # of an interval: a stamp this near to its place is taken to be there
_LONG_RUN = 16  # equal steps in a row are an interval; lost readings would hardly fall so evenly
_LATE_S = 90  # a logger may stamp its readings this long after the round time
_MOST = 0.9  # of the steps or stamps, which decide for the rest
_LEAST_COVER = 0.5  # of an interval, for it to have a value


class Spacing(NamedTuple):
    step: float  # seconds; the coarsest, if it changes
    is_even: bool  # all readings lie a whole number of steps apart
    is_regular: bool = True  # as against readings taken whenever something changed
    changes: bool = False  # part way, from one interval to another


class ReadingTimes:
    """The readings' times in seconds, through the clock changes, and back again."""

    def __init__(self, readings: Readings) -> None:
        even = elapsed(readings.moments, readings.clock, readings.zone)
        self.zone = readings.zone
        self.order = even.argsort(kind="stable")
        self.moments, self.clock = readings.moments[self.order], readings.clock[self.order]
        self.local = self.clock.astype(np.int64) / 1e6
        seconds = even[self.order].astype(np.int64) / 1e6
        self.seconds = seconds + np.round(self.local[0] - seconds[0])
        if usual_step_s(seconds) >= 2 * HOUR_S:
            self.seconds = self.local  # a day is a day, though it has 23 hours
        self.spacing = spacing(self.seconds)

    def axis(self, step: float) -> np.ndarray:
        """Intervals of several hours start at midnight all year."""
        return self.local if step >= 2 * HOUR_S else self.seconds

    def of_intervals(self, starts: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        """The moment and the wall-clock time of each start."""
        axis = self.axis(step)
        rising = np.maximum.accumulate(axis)
        after = rising.searchsorted(starts + _JITTER * min(step, HOUR_S), "right")
        # Clocks change on the hour, so a reading in the same hour is on the same clock.
        is_same_hour = np.append(rising, np.inf)[after] < (starts // HOUR_S + 1) * HOUR_S
        near = np.where(is_same_hour, after, after - 1).clip(0)
        clock = ((starts + np.round(self.local - axis)[near]) * 1e6).round().astype("M8[us]")
        return clock + (self.moments - self.clock)[near], clock


def spacing(seconds: np.ndarray) -> Spacing:
    steps = np.diff(seconds).round(3)
    steps = steps[steps > 0]
    if not len(steps) or not np.ptp(steps):
        return Spacing(float(steps[0]) if len(steps) else HOUR_S, True)
    if np.median(steps) > 1.5 * DAY_S:  # bills, or readings by hand
        return Spacing(float(np.median(steps)), True)
    rounded = _without_jitter(steps)
    sizes, counts = np.unique(rounded, return_counts=True)
    usual, lasting = float(sizes[counts.argmax()]), _lasting(rounded)
    is_multiple = np.abs(steps / usual - np.round(steps / usual).clip(1)) <= _JITTER
    is_common = counts.max() > len(steps) / 4 or len(lasting) > 0
    is_regular = bool(is_common and (is_multiple | np.isin(rounded, lasting)).mean() > _MOST)
    if not is_regular:
        longer = (1 - _JITTER) * np.quantile(steps, _MOST) <= _ROUND_STEPS_S
        usual = _ROUND_STEPS_S[longer].min(initial=DAY_S)
    step = float(max([usual, *lasting]))
    return Spacing(step, not (steps % step).any(), is_regular, min([usual, *lasting]) < step)


def _without_jitter(steps: np.ndarray) -> np.ndarray:
    """Each step as the round one that it is near, unless all are multiples of one."""
    sizes, counts = np.unique(steps, return_counts=True)
    if 2 * counts.max() > len(steps) and not (sizes % sizes[counts.argmax()]).any():
        return steps
    nearest = _ROUND_STEPS_S[np.sqrt(_ROUND_STEPS_S[1:] * _ROUND_STEPS_S[:-1]).searchsorted(steps)]
    return np.where(np.abs(steps / nearest - 1) <= _JITTER, nearest, steps)


def _lasting(steps: np.ndarray) -> np.ndarray:
    """The steps that hold for many readings in a row, or for a good part of the time at either end."""
    starts = np.flatnonzero(np.diff(steps, prepend=-1))
    lengths, sizes = np.diff(starts, append=len(steps)), steps[starts]
    at_an_end = (starts == 0) | (starts + lengths == len(steps))
    is_good_part = at_an_end & (lengths >= _LONG_RUN / 4) & (lengths * sizes > steps.sum() / 5)
    return np.unique(sizes[((lengths >= _LONG_RUN) | is_good_part) & (sizes <= DAY_S)])


class Kind(NamedTuple):
    """Sorts the more exact figure for a load first."""

    is_power: bool
    step: float
    is_register: bool


@dataclass(frozen=True)
class LoadColumn:
    """One column's readings. Each is a mean power, the energy of an interval, or a register's count."""

    times: ReadingTimes
    column: np.ndarray  # in the order of `times`
    is_power: bool
    is_register: bool
    ends: bool

    @property
    def kind(self) -> Kind:
        return Kind(self.is_power, self.spacing.step, self.is_register)

    @cached_property
    def span(self) -> float:
        """Seconds from the first reading to the end of the last."""
        seconds = self.times.seconds[~np.isnan(self.column)]
        return float(np.ptp(seconds)) + self.spacing.step if len(seconds) else 0.0

    @cached_property
    def mean_rate(self) -> float:
        """Roughly, in its unit of power, or of energy an hour."""
        values = self.column[~np.isnan(self.column)]
        if self.is_register:
            values = use_between(self.times.seconds[~np.isnan(self.column)], values)[1]
        if self.is_power or not len(values):
            return float(values.mean()) if len(values) else 0.0
        return float(np.nansum(values)) * HOUR_S / min(self.span, len(values) * self.spacing.step)

    @cached_property
    def spacing(self) -> Spacing:
        present = ~np.isnan(self.column)
        whole = self.times.spacing
        if present.mean() > _MOST or present.sum() < 2:
            return whole
        own = spacing(self.times.seconds[present])
        if own.step >= 2 * HOUR_S:
            own = spacing(self.times.local[present])
        # A column that is seldom read keeps the interval of the others.
        return whole if whole.is_even and not own.is_regular else own

    def pieces(self, step: float, phase: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The start, length and energy of each reading. Power gives energy in its unit times seconds."""
        rows = np.flatnonzero(~np.isnan(self.column))
        at, values, own = self.times.axis(step)[rows], self.column[rows], self.spacing
        even = self.times.seconds[rows]
        is_near = _is_near(at - phase, step)
        if own.is_regular and not own.changes and own.step == step and is_near.mean() > _MOST:
            shift = np.where(is_near, np.round((at - phase) / step) * step + phase - at, 0)
            at, even = at + shift, even + shift
        if self.is_register:
            bridged = max(HELD_STEPS * own.step, HOUR_S + own.step)  # the use is spread over such a gap
            kept, use = use_between(even, values)
            lengths = np.diff(even[kept])
            is_known = (lengths <= bridged) | ((use == 0) & (lengths <= DAY_S))
            return at[kept][:-1], np.where(is_known, lengths, np.nan), use
        onwards = slice(None, None, -1 if self.ends else 1)  # from a stamp through its interval
        lengths = np.append(np.diff(even)[onwards], np.nan)
        longest = 0 if own.is_regular else longest_hold_s(lengths[:-1])
        lengths[lengths > max(longest, (1 + _JITTER) * own.step)] = np.nan
        lengths = _filled_from_neighbours(lengths, own.step)[onwards]
        return at - lengths * self.ends, lengths, values * lengths if self.is_power else values

    def binned(self, step: float, phase: float) -> "Binned":
        """Each reading's energy, shared among the intervals that it overlaps."""
        starts, lengths, energy = self.pieces(step, phase)
        usable = ~np.isnan(lengths + energy)
        lost = float(np.nansum(energy[~usable]))
        starts, lengths, energy = starts[usable] - phase, np.maximum(lengths[usable], 1e-3), energy[usable]
        first = np.floor(starts / step + 1e-9).astype(np.int64)
        counts = np.maximum(np.ceil((starts + lengths) / step - 1e-9).astype(np.int64) - first, 1)
        piece = np.arange(len(first)).repeat(counts)
        bins = first[piece] + np.arange(len(piece)) - (counts.cumsum() - counts)[piece]
        cover = np.minimum((starts + lengths)[piece], (bins + 1) * step) - np.maximum(
            starts[piece], bins * step
        )
        numbers, places = np.unique(bins, return_inverse=True)
        covered = np.bincount(places, cover, len(numbers))
        sums = np.bincount(places, energy[piece] * cover / lengths[piece], len(numbers))
        kept = covered >= _LEAST_COVER * step
        return Binned(
            numbers[kept],
            sums[kept] / covered[kept] if self.is_power else sums[kept],
            int((~kept[places[counts.cumsum() - counts]]).sum()),
            float(np.abs(sums[~kept]).sum() / (np.abs(sums).sum() or 1)),
            int(counts[lengths > 1.5 * step].sum()),
            lost,
        )


class Binned(NamedTuple):
    numbers: np.ndarray  # of the intervals since 1970
    values: np.ndarray
    dropped: int  # readings in intervals that are mostly missing
    dropped_share: float  # of the energy
    spread: int  # intervals that share one reading with others
    lost: float  # what a register counted in long gaps


def common_phase(times: ReadingTimes, step: float) -> float:
    """How far past the round times the intervals start. It is zero unless the readings keep another time."""
    if times.spacing.step != step or times.spacing.changes or not times.spacing.is_regular:
        return 0.0
    at = times.axis(step)
    phase = float(np.round(np.angle(np.exp(2j * np.pi * (at % step) / step).mean()) * step / (2 * np.pi)))
    is_late = abs(phase) <= min(_JITTER * step / 2, _LATE_S)
    return phase if not is_late and _is_near(at - phase, step).mean() > _MOST else 0.0


def _is_near(seconds: np.ndarray, step: float) -> np.ndarray:
    return np.abs(seconds / step - np.round(seconds / step)) <= _JITTER


def _filled_from_neighbours(lengths: np.ndarray, usual: float) -> np.ndarray:
    """The last reading before a gap is as long as the one before it."""
    known = np.maximum.accumulate(np.where(np.isnan(lengths), -1, np.arange(len(lengths))))
    return np.append(lengths, usual)[known]
