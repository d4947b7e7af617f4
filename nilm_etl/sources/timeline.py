"""What a time column says: the sample rate, the start, and where samples are missing."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import DAY_S, SECOND_FRACTIONS, unix_unit
from nilm_etl.sources.clock_change import SMALLEST_CHANGE_S, WallClock
from nilm_etl.sources.formats.settings import LOWEST_RATE_HZ
from nilm_etl.sources.formats.table import Table
from nilm_etl.sources.options import ask_for
from nilm_etl.sources.selection import Selection

RATE_TOLERANCE = 0.002  # clocks and rounded rates differ by less; 50 against 60 Hz by far more

_TOO_COARSE = 0.3
_ROWS_AT_ONCE = 1 << 20
_MOST_CHANGES = 8  # of the clocks within so many rows; more long steps than these are no waveform's
_GAP_STEPS = 1.5  # a step this many times the usual one has skipped a sample


@dataclass(frozen=True)
class Timeline:
    """Run k holds the rows from `run_rows[k]` on without a gap, starting at sample `run_samples[k]`."""

    sample_rate: float
    uncertainty: float  # of the rate, as a ratio: times are often rounded
    has_unit: bool  # if not, seconds were assumed
    start_time: datetime | None
    run_rows: np.ndarray  # ends with the count of rows
    run_samples: np.ndarray  # ends with the count of samples, the missing included
    start_fold: int | None  # 0 if local times show that they start before the clocks go back, 1 if after

    @property
    def has_gaps(self) -> bool:
        return len(self.run_rows) > 2

    @property
    def tells_rate(self) -> bool:
        return self.uncertainty <= RATE_TOLERANCE and self.sample_rate >= LOWEST_RATE_HZ

    def agrees_with(self, rate: float) -> bool:
        """Without a unit, the column may count milliseconds, microseconds, nanoseconds or samples."""
        if self.uncertainty > _TOO_COARSE or (not self.has_unit and self.sample_rate == 1):
            return True
        units = (1.0,) if self.has_unit else SECOND_FRACTIONS
        tolerance = RATE_TOLERANCE + 2 * self.uncertainty
        return any(abs(self.sample_rate / unit / rate - 1) <= tolerance for unit in units)

    def rows_within(self, start: int, stop: int) -> tuple[int, int, np.ndarray]:
        """The range of rows that lies within these samples, and each row's place after `start`."""
        first, last = self._rows_before(start), self._rows_before(stop)
        rows = np.arange(first, last)
        runs = np.searchsorted(self.run_rows, rows, side="right") - 1
        return first, last, rows + (self.run_samples - self.run_rows)[runs] - start

    def _rows_before(self, sample: int) -> int:
        run = int(np.searchsorted(self.run_samples[:-1], sample, side="right")) - 1
        return int(min(self.run_rows[run] + sample - self.run_samples[run], self.run_rows[run + 1]))


def read_timeline(table: Table, selection: Selection, clock: WallClock | None) -> Timeline | None:
    """None when the column does not advance, as a date repeated on each row does not."""
    rows, span, coarsest = 1, 0.0, 0.0
    gap_rows, gap_steps = [], []
    for steps in _steps(table, selection, clock):
        usual = _usual_step(steps)
        gaps = np.flatnonzero(steps > _GAP_STEPS * usual)
        gap_rows.append(gaps + rows)
        gap_steps.append(steps[gaps])
        rows, span, coarsest = rows + len(steps), span + float(steps.sum()), max(coarsest, usual)
    if span == 0:
        return None
    gap_row, gap_step = np.concatenate(gap_rows), np.concatenate(gap_steps)
    covered = span - float(gap_step.sum())
    period = covered / (rows - 1 - len(gap_row))
    missing = np.maximum(np.rint(gap_step / period) - 1, 0)
    seconds_per_unit, start_time = _unit_and_start(table, selection)
    if missing.sum() > rows:
        raise InputError(
            f"the time column jumps by {gap_step.max() * seconds_per_unit:g} s after sample "
            f"{gap_row[gap_step.argmax()]:,}, and more is missing than recorded; split the file at its jumps"
        )
    run_rows = np.concatenate([[0], gap_row, [rows]])
    skipped = np.concatenate([[0], np.cumsum(missing), [missing.sum()]]).astype(np.int64)
    rate = float(f"{1 / (period * seconds_per_unit):.9g}")  # what lies beyond is rounding in the file
    uncertainty = coarsest / covered if coarsest > _GAP_STEPS * period else 0.0
    has_unit = selection.seconds_per_unit is not None or start_time is not None
    fold = clock.start_fold(span * seconds_per_unit) if clock else None
    return Timeline(rate, uncertainty, has_unit, start_time, run_rows, run_rows + skipped, fold)


def _steps(table: Table, selection: Selection, clock: WallClock | None) -> Iterator[np.ndarray]:
    start, elapsed, unit_s = 0, 0.0, selection.seconds_per_unit or 1.0
    while len(times := table.read_times(start, start + _ROWS_AT_ONCE + 1)) > 1:
        with np.errstate(invalid="ignore", over="ignore"):
            steps = np.diff(times.astype(np.int64) if times.dtype.kind in "ui" else times)
        steps = steps.astype(float, copy=False)
        if selection.time is not None and table.columns[selection.time].is_clock:
            steps[steps < -DAY_S / 2] += DAY_S  # midnight
        if clock and np.isfinite(total := float(steps.sum())):
            jumps = np.flatnonzero(np.abs(steps) > SMALLEST_CHANGE_S / unit_s)[:_MOST_CHANGES]
            before = [elapsed + steps[:jump].sum() for jump in jumps]
            for jump, at in zip(jumps, before, strict=True):
                steps[jump] = clock.true_step(at * unit_s, steps[jump] * unit_s) / unit_s
            elapsed += total
        _check_steps(steps, start + 1, unit_s if table.has_wall_clock else 0.0)
        yield steps
        start += len(steps)


def _check_steps(steps: np.ndarray, first_row: int, wall_clock_unit_s: float) -> None:
    if steps.min() >= 0 and np.isfinite(steps.max()):
        return
    place = int(np.argmin(np.isfinite(steps) & (steps >= 0)))
    fault = "goes backwards" if steps[place] < 0 else "has no value"
    message = f"the time column {fault} at sample {first_row + place:,}, counted from 0"
    if abs(steps[place] * wall_clock_unit_s + 3600) < 1:
        cause = f"{message}, by an hour as at a clock change"
        raise ask_for("timezone", cause=cause, then="; for the zone in which it is one, ")
    raise InputError(f"{message}; mend that row, or split the file there")


def _usual_step(steps: np.ndarray) -> float:
    """Rounded times advance unevenly, so this is the longest step that is still common."""
    longest = float(steps.max())
    if longest <= _GAP_STEPS * steps.min():
        return longest
    return float(np.quantile(steps[steps > 0], 0.95, method="lower"))


def _unit_and_start(table: Table, selection: Selection) -> tuple[float, datetime | None]:
    """Times since 1970 give away their unit by their size."""
    first = float(table.read_times(0, 1)[0])
    stated = selection.seconds_per_unit
    if unit := unix_unit(first, (stated,) if stated else SECOND_FRACTIONS):
        return unit, datetime.fromtimestamp(first * unit, UTC)
    return stated or 1.0, None
