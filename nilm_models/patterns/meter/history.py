"""One meter's periods, each learnt from where the last left off.

The patterns are learnt afresh only in a period in which a load changed. In any other they hold.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nilm_models.patterns.meter.changes import LoadChange
from nilm_models.patterns.meter.days import Days
from nilm_models.patterns.meter.noise import keeps_schedule
from nilm_models.patterns.meter.quality import davies_bouldin, pattern_means, silhouette, unusualness
from nilm_models.patterns.meter.series import Series, completed, split_periods
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.methods import METHODS
from nilm_models.patterns.online.learner import LearntBatch, Memory, Transition, hold, learn
from nilm_models.patterns.online.levels import persists
from nilm_models.patterns.online.scaling import as_columns

# The fewest rows to judge at once: nearly a week of hourly readings, or four weeks of days.
_READINGS_WINDOW, _DAYS_WINDOW = 160, 28
_FEW_DAYS = 4  # too few to show a schedule
_SCHEDULE_DAYS = 91  # a season
_DRIVING = 0.5  # of the largest scaled difference between two centres


class ListedTransition(NamedTuple):
    """As `Transition`, with the loads whose readings changed then in place of the centres."""

    kind: str
    pattern: int
    other: int | None
    returned: bool
    loads: list[int]


@dataclass(frozen=True)
class Period:
    name: str
    patterns: list[int]
    sizes: list[int]
    centroids: list[list[float]]  # the mean of each pattern's readings, in real units; NaN if it has none
    transitions: list[ListedTransition]
    opened: int
    silhouette: float
    davies_bouldin: float

    def share(self, pattern: int) -> float:
        return self.sizes[self.patterns.index(pattern)] / sum(self.sizes) if pattern in self.patterns else 0.0


@dataclass(frozen=True)
class History:
    periods: list[Period]
    memory: Memory
    patterns: np.ndarray  # of each row
    unusual: np.ndarray  # how far each row lies from its centroid, where 1 is the limit of the usual
    digest: str = ""  # of the rows learnt, so that a later run can tell whether they still stand

    @classmethod
    def empty(cls, loads: int) -> "History":
        return cls([], Memory.empty(loads), np.empty(0, np.int32), np.empty(0, np.float32))


@dataclass(frozen=True)
class Follower:
    series: Series
    days: Days
    changes: dict[str, list[LoadChange]]  # by period
    settings: PatternSettings

    def follow(self) -> History:
        return self._extend(History.empty(len(self.series.names)), self._periods())

    def resume(self, saved: History | None) -> tuple[History, History]:
        """The whole history, and the history up to the last period, which more readings may yet join.

        `saved` is such a checkpoint. If any row before it has changed, everything is learnt again.
        """
        periods = self._periods()
        stands = saved is not None and saved.digest == self._digest(saved)
        if saved is None or not stands or len(saved.patterns) not in {rows.start for _, rows in periods}:
            saved = History.empty(len(self.series.names))
        *closed, last = [(name, rows) for name, rows in periods if rows.start >= len(saved.patterns)]
        checkpoint = self._extend(saved, closed)
        return self._extend(checkpoint, [last]), replace(checkpoint, digest=self._digest(checkpoint))

    def _periods(self) -> list[tuple[str, slice]]:
        return list(split_periods(self.series.clock, self.settings.period).items())

    def _digest(self, history: History) -> str:
        series, rows = self.series, len(history.patterns)
        changes = [self.changes.get(period.name) for period in history.periods]
        parts = repr((series.names, changes)).encode(), series.clock[:rows], series.believed[:rows]
        return hashlib.sha256(
            b"".join(part if isinstance(part, bytes) else part.tobytes() for part in parts)
        ).hexdigest()

    def _extend(self, history: History, periods: list[tuple[str, slice]]) -> History:
        memory, results = history.memory, list(history.periods)
        patterns, unusual = [history.patterns], [history.unusual]
        for name, rows in periods:
            filled = completed(self.series.believed[rows], memory.recent.T)
            changes = sorted(self.changes[name], key=self._rank)
            batch, listed = self._learn(memory, filled, rows, changes)
            period, scores = self._describe(name, rows, filled, batch)
            if listed is not None:
                period = replace(period, transitions=self._with_drifts(listed, changes, results[-1], period))
            memory = batch.memory
            results.append(period)
            patterns.append(memory.ids[batch.labels].astype(np.int32))
            unusual.append(scores)
        return History(results, memory, np.concatenate(patterns), np.concatenate(unusual))

    def _rank(self, change: LoadChange) -> tuple[bool, float]:
        """The largest first, but a main meter after its sub-meters, which say more."""
        return bool(self.days.weights[change.load]), -change.size

    def _learn(
        self, memory: Memory, filled: np.ndarray, rows: slice, changes: list[LoadChange]
    ) -> tuple[LearntBatch, list[ListedTransition] | None]:
        """The batch, and the patterns that began or ended; None if it is too early to tell."""
        method, shared = METHODS[self.settings.method], self.settings.by == "day"
        window = _DAYS_WINDOW if self.series.interval > np.timedelta64(6, "h") else _READINGS_WINDOW
        days_seen = self.days.dates.searchsorted(self.series.clock[rows.start].astype("M8[D]"))
        # A schedule can take four weeks to show, and until it does there is one pattern.
        early = rows.start < 0.75 * window or days_seen < (7 if changes or len(memory.ids) > 1 else 28)
        if early or changes:
            scheduled = self._scheduled(rows, filled, window)
            batch = learn(method, memory, filled, window=window, shared_scale=shared, scheduled=scheduled)
            if early:
                return batch, None
            found = [self._listed(each, batch, changes) for each in batch.transitions if each.kind != "drift"]
            if 2 * sum(bool(each.loads) for each in found) >= len(found) > 0:
                return batch, found
        return hold(method, memory, filled, window=window, shared_scale=shared), []

    def _scheduled(self, rows: slice, filled: np.ndarray, window: int) -> np.ndarray:
        """The loads that keep a schedule of late, or over all their days, as a home's faint one shows."""
        stop = self.series.clock[rows.stop - 1].astype("M8[D]") + 1
        if self.days.dates.searchsorted(stop) <= _FEW_DAYS:
            return persists(filled) & (len(filled) >= window)
        spans = [self.days.between(first, stop) for first in (stop - _SCHEDULE_DAYS, self.days.dates[0])]
        scheduled = np.array(
            [
                any(
                    keeps_schedule(np.ascontiguousarray(parts[:, it]), self.days.weekdays[it]) for it in spans
                )
                for parts in self.days.part_means
            ]
        )
        return np.full(len(self.series.names), scheduled.any()) if self.settings.by == "day" else scheduled

    def _listed(
        self, transition: Transition, batch: LearntBatch, changes: list[LoadChange]
    ) -> ListedTransition:
        """A changed load is behind a transition if the two centres differ much in it."""
        gaps = np.abs(np.subtract(transition.after, transition.before)) / batch.memory.range.span
        loads = [
            change.load
            for change in changes
            if self.settings.by == "day" or gaps[change.load] >= _DRIVING * gaps.max()
        ]
        return ListedTransition(*transition[:4], loads)

    def _with_drifts(
        self, listed: list[ListedTransition], changes: list[LoadChange], before: Period, now: Period
    ) -> list[ListedTransition]:
        """Each other change goes to the pattern that carries most of it, which has drifted if it went on."""
        by_pattern = {each.pattern: each for each in listed}
        for change in changes:
            if change.begun_earlier or any(change.load in each.loads for each in listed):
                continue
            drawn = [self._drawn(period, change.load) for period in (before, now)]
            pattern = max(
                dict.fromkeys([*now.patterns, *by_pattern]),
                key=lambda id: (drawn[1].get(id, 0) - drawn[0].get(id, 0)) * (change.after - change.before),
            )
            by_pattern.setdefault(pattern, ListedTransition("drift", pattern, None, False, []))
            by_pattern[pattern].loads.append(change.load)
        order = [change.load for change in changes]
        for each in by_pattern.values():
            each.loads.sort(key=order.index)
        return sorted(
            by_pattern.values(), key=lambda each: min(map(order.index, each.loads), default=len(order))
        )

    def _drawn(self, period: Period, load: int) -> dict[int, float]:
        """What each pattern adds to the period's mean of a load, or of the whole load for profiles."""
        centroids = np.nan_to_num(period.centroids)
        levels = centroids.mean(axis=1) if self.settings.by == "day" else centroids[:, load]
        return {id: period.share(id) * level for id, level in zip(period.patterns, levels, strict=True)}

    def _describe(
        self, name: str, rows: slice, filled: np.ndarray, batch: LearntBatch
    ) -> tuple[Period, np.ndarray]:
        ids, seen = batch.memory.ids, batch.memory.range
        sizes = np.bincount(batch.labels, minlength=len(ids))
        in_use = np.array([at for at in ids.argsort() if sizes[at]])
        labels = np.zeros(len(ids), np.int32)
        labels[in_use] = range(len(in_use))
        labels = labels[batch.labels]
        centroids = pattern_means(as_columns(self.series.believed[rows]), labels)
        scaled = seen.scale_columns(as_columns(filled))
        period = Period(
            name,
            ids[in_use].tolist(),
            sizes[in_use].tolist(),
            centroids.tolist(),
            [],
            batch.opened,
            silhouette(scaled, labels),
            davies_bouldin(scaled, labels),
        )
        return period, unusualness(as_columns(self.series.values[rows]), centroids, labels, seen.span)
