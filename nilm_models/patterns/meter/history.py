"""One meter's periods, each learnt from where the last left off."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from nilm_etl.meters import usual_step
from nilm_models.patterns.meter.quality import davies_bouldin, silhouette
from nilm_models.patterns.meter.series import Series, split_periods
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.methods import METHODS
from nilm_models.patterns.methods.centres import class_means
from nilm_models.patterns.online.learner import LearntBatch, Memory, Transition, learn
from nilm_models.patterns.online.scaling import as_columns

# The fewest rows to judge at once: nearly a week of hourly readings, or four weeks of days.
_READINGS_WINDOW, _DAYS_WINDOW = 160, 28
_LEAST_UNUSUAL = 0.15  # of a load's range


@dataclass(frozen=True)
class Period:
    name: str
    patterns: list[int]
    sizes: list[int]
    centroids: list[list[float]]  # the mean of each pattern's rows, in real units
    transitions: list[Transition]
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


def follow(
    series: Series, settings: PatternSettings, saved: History | None = None
) -> tuple[History, History]:
    """The whole history, and the history up to the last period, which more readings may yet join.

    `saved` is such a checkpoint. If any row before it has changed, everything is learnt again.
    """
    stands = saved is not None and saved.digest == _digest(series, len(saved.patterns))
    periods = split_periods(series.clock, settings.period)
    if saved is None or not stands or len(saved.patterns) not in {rows.start for rows in periods.values()}:
        saved = History.empty(len(series.names))
    *closed, last = [(name, rows) for name, rows in periods.items() if rows.start >= len(saved.patterns)]
    checkpoint = replace(_extend(saved, series, closed, settings), digest=_digest(series, last[1].start))
    return _extend(checkpoint, series, [last], settings), checkpoint


def _digest(series: Series, rows: int) -> str:
    parts = (repr(series.names).encode(), series.clock[:rows].tobytes(), series.values[:rows].tobytes())
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _extend(
    history: History, series: Series, periods: list[tuple[str, slice]], settings: PatternSettings
) -> History:
    memory, results = history.memory, list(history.periods)
    patterns, unusual = [history.patterns], [history.unusual]
    for name, rows in periods:
        daily = usual_step(series.clock[max(rows.stop - 20, 0) : rows.stop]) > np.timedelta64(6, "h")
        window = _DAYS_WINDOW if daily else _READINGS_WINDOW
        step = _step(memory, series.values[rows], results, settings, window)
        memory = step.memory
        period, scores = _describe(name, series.values[rows], step)
        results.append(period)
        patterns.append(memory.ids[step.labels].astype(np.int32))
        unusual.append(scores)
    return History(results, memory, np.concatenate(patterns), np.concatenate(unusual))


def _step(
    memory: Memory, rows: np.ndarray, earlier: list[Period], settings: PatternSettings, window: int
) -> LearntBatch:
    """A few rows, such as the midnight that closes an export, are no evidence of a transition."""
    method, sizes = METHODS[settings.method], [sum(period.sizes) for period in earlier[-window:]]
    if 10 * len(rows) < window and 5 * len(rows) <= max(sizes, default=0):
        return LearntBatch(memory, memory.label(method, rows), [], 0)
    step = learn(method, memory, rows, window=window, shared_scale=settings.by == "day")
    return step if sum(sizes) >= 0.75 * window else replace(step, transitions=[])


def _describe(name: str, rows: np.ndarray, step: LearntBatch) -> tuple[Period, np.ndarray]:
    seen = step.memory.range
    ids, labels, sizes = np.unique(step.memory.ids[step.labels], return_inverse=True, return_counts=True)
    believed = as_columns(rows.clip(seen.low, seen.high))
    centroids, scaled = class_means(believed, labels, len(ids)), seen.scale_columns(believed)
    period = Period(
        name,
        ids.tolist(),
        sizes.tolist(),
        centroids.tolist(),
        step.transitions,
        step.opened,
        silhouette(scaled, labels),
        davies_bouldin(scaled, labels),
    )
    return period, _unusualness(np.linalg.norm((rows - centroids[labels]) / seen.span, axis=1), labels)


def _unusualness(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Distance from the centroid over Tukey's outer fence for the pattern, or for all if that is wider."""
    fences = np.array([_fence(distances[labels == label]) for label in range(labels.max() + 1)])
    scores = distances / np.maximum(fences, max(_fence(distances), _LEAST_UNUSUAL))[labels]
    return np.minimum(scores, 1e30).astype(np.float32)


def _fence(distances: np.ndarray) -> float:
    lower, upper = np.sort(distances)[[len(distances) // 4, 3 * (len(distances) - 1) // 4]]
    return float(upper + 3 * max(upper - lower, 0))
