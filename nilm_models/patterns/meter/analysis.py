"""All the work for one meter, which is what a Dask worker does."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.meters import DUPLICATE
from nilm_etl.meters.loads import Loads, choose_loads
from nilm_etl.meters.meters import are_different_meters
from nilm_etl.meters.readings import Readings, combine
from nilm_models.patterns.meter import state
from nilm_models.patterns.meter.history import History, Period, follow
from nilm_models.patterns.meter.series import Series, by_day, by_reading, split_periods
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.meter.shifts import Shift, find_shifts, moved_share
from nilm_models.patterns.methods import METHODS
from nilm_models.patterns.online.scaling import Range, as_columns


@dataclass(frozen=True)
class MeterJob:
    meter: str
    readings: Readings | None  # None for a meter that only the state has
    settings: PatternSettings
    state_file: Path | None
    in_state: bool
    name_assumed: bool
    compare: bool


@dataclass(frozen=True)
class MeterResult:
    meter: str
    zone: str | None
    loads: Loads  # without their values, which `series` has
    series: Series
    history: History
    compared: dict[str, list[Period]]  # by method, the chosen one first
    shifts: list[Shift]
    moved: float
    unused: Counter[str]
    filled: int  # values

    @property
    def rows(self) -> int:
        return sum(sum(period.sizes) for period in self.history.periods)

    def without_rows(self) -> "MeterResult":
        """What is small enough to keep in memory for each of thousands of meters."""
        none = np.empty(0)
        series = replace(self.series, moments=none, clock=none, values=none, measured=none, temperature=None)
        memory = self.history.memory._replace(recent=none, recent_labels=none)
        return replace(self, series=series, history=History(self.history.periods, memory, none, none))

    @property
    def largest_shift(self) -> Shift | None:
        return max(self.shifts, key=lambda shift: abs(shift.after - shift.before), default=None)

    @property
    def change(self) -> float:
        """What meters are ranked by: the largest lasting step, or the share of the load that moved."""
        return max([self.moved, *(abs(shift.share) for shift in self.shifts)])

    @property
    def importance(self) -> np.ndarray:
        """What makes differences in the loads comparable: a common unit, or else each one's range."""
        return self.series.weights if self.series.weights.all() else 1 / self.history.memory.range.span


@dataclass(frozen=True)
class SetAside:
    meter: str
    reason: str


def run_jobs(jobs: list[MeterJob]) -> list[MeterResult | SetAside]:
    return [_run(job) for job in jobs]


def _run(job: MeterJob) -> MeterResult | SetAside:
    readings, saved, duplicates = _with_state(job)
    settings = job.settings
    try:
        loads = choose_loads(readings, settings.columns)
        complete = by_reading(loads, settings.period)
        series = by_day(complete, loads.unit) if settings.by == "day" else complete
    except InputError as error:
        # Later readings may make a new meter usable, but these must not spoil one that already is.
        if job.state_file is not None and not (saved and saved.digest):
            state.save_meter(job.state_file, readings, History.empty(1))
        return SetAside(job.meter, str(error))
    history, checkpoint = follow(series, settings, saved)
    if job.state_file is not None and job.readings is not None:
        state.save_meter(job.state_file, readings, checkpoint)
    compared = {settings.method: history.periods}
    for method in METHODS if job.compare else ():
        if method not in compared:
            compared[method] = follow(series, replace(settings, method=method))[0].periods
    believed = _believed(complete)
    return MeterResult(
        job.meter,
        readings.zone,
        replace(loads, values=np.empty(0), moments=np.empty(0), clock=np.empty(0), temperature=None),
        series,
        history,
        compared,
        find_shifts(believed),
        moved_share(believed, split_periods(complete.clock, settings.period)),
        series.unused + Counter({DUPLICATE: duplicates}),
        int((~series.measured).sum()),
    )


def _believed(series: Series) -> Series:
    """With no glitches, and with one value in all of a load's gaps, so that a gap is no change in use."""
    seen = Range.empty(len(series.names)).widened(as_columns(series.values), shared=False)
    values = series.values.clip(seen.low, seen.high)
    if not series.measured.all():
        means = values.sum(axis=0, where=series.measured) / np.maximum(series.measured.sum(axis=0), 1)
        values = np.where(series.measured, values, means)
    return replace(series, values=values)


def _with_state(job: MeterJob) -> tuple[Readings, History | None, int]:
    """All of the meter's readings, its checkpoint, and how many of the new rows it already had."""
    if job.state_file is None or not job.in_state:
        assert job.readings is not None
        return job.readings, None, 0
    known, saved = state.load_meter(job.state_file)
    if job.readings is None:
        return known, saved, 0
    if job.name_assumed and are_different_meters(known, job.readings):
        raise InputError(
            "these files do not look like the meter in the state: they have other columns, or other "
            "readings for the same times. Give --meter NAME for another meter, or "
            f"--meter {job.meter} to correct this one"
        )
    readings = combine([known, job.readings])
    return readings, saved, len(known.moments) + len(job.readings.moments) - len(readings.moments)
