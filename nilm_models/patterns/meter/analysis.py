"""All the work for one meter, which is what a Dask worker does."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.meters import (
    DUPLICATE,
    Loads,
    Readings,
    are_different_meters,
    choose_loads,
    combine,
    without_restated,
)
from nilm_etl.meters.loads.export import below_zero_kwh, export_beside
from nilm_models.patterns.meter import state
from nilm_models.patterns.meter.changes import LoadChange, find_changes
from nilm_models.patterns.meter.days import Days
from nilm_models.patterns.meter.history import Follower, History, Period
from nilm_models.patterns.meter.lake import LakeSite
from nilm_models.patterns.meter.overall import ThenAndNow, main_step, then_and_now
from nilm_models.patterns.meter.series import Series, by_day, by_reading, split_periods
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.meter.steps import LastingStep, find_steps, share_of_change
from nilm_models.patterns.methods import METHODS


@dataclass(frozen=True)
class MeterJob:
    meter: str
    source: Readings | LakeSite | None  # None for a meter that only the state has
    settings: PatternSettings
    state: Storage | None = None
    in_state: bool = False
    name_assumed: bool = False
    compare: bool = False


@dataclass(frozen=True)
class MeterResult:
    meter: str
    zone: str | None
    loads: Loads  # without their rows, which `readings` has
    energy_kwh: float
    exported_kwh: float  # in columns of its own, and so not in `energy_kwh`
    netted_kwh: float  # in rows below zero, and so taken off `energy_kwh`
    readings: Series
    series: Series  # what was clustered: the same, or a row a day
    days: Days
    day_spans: dict[str, slice]  # by period
    changes: dict[str, list[LoadChange]]  # by period
    history: History
    compared: dict[str, list[Period]]  # by method, the chosen one first
    steps: list[LastingStep]
    then_and_now: ThenAndNow | None
    unused: Counter[str]

    @cached_property
    def main_step(self) -> LastingStep | None:
        return main_step(self.steps, self.loads.weights)

    @cached_property
    def transitions(self) -> int:
        return sum(len(period.transitions) for period in self.history.periods)

    @property
    def change(self) -> float | None:
        """The whole load's, with its sign: 0 if nothing stood out from the noise, None if it is unknown."""
        if self.main_step and self.main_step.load is None:
            return share_of_change(*self.main_step.levels(self.loads.weights))
        if not self.steps and not self.transitions:
            return 0.0 if self.days.readings_a_day >= 1 else None
        recent = self.then_and_now
        return share_of_change(recent.before, recent.after) if recent else None


@dataclass(frozen=True)
class SetAside:
    meter: str
    reason: str


def analyse_meter(job: MeterJob) -> MeterResult | SetAside:
    settings = job.settings
    readings, saved, duplicates = _with_state(job)
    try:
        if isinstance(readings, LakeSite):
            readings = readings.read(settings.timezone, settings.columns or ())
        loads = choose_loads(readings, settings.columns)
        if isinstance(job.source, LakeSite):  # a few minutes do not show their interval
            loads = replace(loads, interval=np.timedelta64(60, "s"))
        rows = by_reading(loads)
        series = by_day(rows, loads.unit) if settings.by == "day" else rows
    except InputError as error:
        # Later readings may make a new meter usable, but these must not spoil one that already is.
        if job.state and isinstance(readings, Readings) and not (saved and saved.digest):
            state.save_meter(job.state, job.meter, readings, History.empty(1))
        return SetAside(job.meter, str(error))
    days = Days.of(loads, rows.clock, rows.believed)
    day_spans = split_periods(days.dates, settings.period)
    follower = Follower(series, days, find_changes(days, day_spans), settings)
    if job.state:
        history, checkpoint = follower.resume(saved)
        if job.source is not None:
            state.save_meter(job.state, job.meter, readings, checkpoint)
    else:
        history = follower.follow()
    compared = {settings.method: history.periods}
    for method in METHODS if job.compare else ():
        if method not in compared:
            compared[method] = replace(follower, settings=replace(settings, method=method)).follow().periods
    none = np.empty(0)
    return MeterResult(
        job.meter,
        readings.zone,
        replace(loads, moments=none, clock=none, values=none, temperature=None),
        loads.energy_kwh,
        _exported_kwh(readings, loads),
        below_zero_kwh(loads),
        rows,
        series,
        days,
        day_spans,
        follower.changes,
        history,
        compared,
        find_steps(days),
        then_and_now(days),
        series.unused + Counter({DUPLICATE: duplicates}),
    )


def _exported_kwh(readings: Readings, loads: Loads) -> float:
    try:
        sent = export_beside(readings, loads)
    except InputError:  # export that cannot be read must not cost the meter its loads
        return np.nan
    return sent.energy_kwh if sent else 0.0


def _with_state(job: MeterJob) -> tuple[Readings | LakeSite, History | None, int]:
    """All of the meter's readings, its checkpoint, and how many of the new rows it already had."""
    if job.state is None or not job.in_state:
        assert job.source is not None
        return job.source, None, 0
    known, saved = state.load_meter(job.state, job.meter)
    if not isinstance(new := job.source, Readings):
        return known, saved, 0
    rows = len(known.moments) + len(new.moments)
    if not new.absent_is_zero:
        known, new = without_restated(known, new)
        if not len(known.moments) or not len(new.moments):
            readings = new if len(new.moments) else known
            return readings, saved, rows - len(readings.moments)
    if job.name_assumed and are_different_meters(known, new):
        raise InputError(
            "these files do not look like the meter in the state: they have other columns, or other "
            "readings for the same times. Give --meter NAME for another meter, or "
            f"--meter {job.meter} to correct this one"
        )
    readings = combine([_without_renamed(known, new) if new.absent_is_zero else known, new])
    return readings, saved, rows - len(readings.moments)


def _without_renamed(known: Readings, new: Readings) -> Readings:
    """A table of appliances replaces each moment whole, as a new model gives the same energy other names."""
    values = np.where(np.isin(known.moments, new.moments)[:, None], np.nan, known.values)
    left = np.nan_to_num(values).any(axis=0) | np.isin(known.names, new.names)
    left |= not left.any()  # an empty table cannot be combined
    names = tuple(name for name, stays in zip(known.names, left, strict=True) if stays)
    units = {name: unit for name, unit in known.units.items() if name in names}
    return replace(known, names=names, values=values[:, left], units=units)
