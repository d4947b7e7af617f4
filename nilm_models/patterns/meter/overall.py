"""The one figure for how much a meter changed, by which a fleet is ranked."""

from dataclasses import dataclass

import numpy as np

from nilm_models.patterns.meter.days import Days, ratio, whole_load
from nilm_models.patterns.meter.steps import LastingStep, share_of_change

_WEEKS = 4  # whole ones, so that each side has as many weekends
_YEAR = np.timedelta64(52 * 7, "D")


@dataclass(frozen=True)
class ThenAndNow:
    """The whole load's mean in the last `weeks`, and in those a year before, or else in the first."""

    weeks: int
    first_days: tuple[np.datetime64, np.datetime64]
    before: float
    after: float
    moved_share: float  # of the load: what moved between loads or parts of the day, or came or went


def then_and_now(days: Days) -> ThenAndNow | None:
    """None if there are not two weeks in which the whole load is known."""
    dates = days.dates[~np.isnan(whole_load(days.means, days.weights))]
    if not (weeks := min(_WEEKS, len(dates) // 14)):
        return None
    length = np.timedelta64(7 * weeks, "D")
    last = dates[-1] + 1 - length
    for first in (last - _YEAR, dates[0]):
        before, after = (days.mean_of_weeks(start, weeks) for start in (first, last))
        levels = whole_load(np.column_stack([before, after]), days.weights)
        if first >= dates[0] and not np.isnan(levels).any():
            spans = [days.between(start, start + length) for start in (first, last)]
            return ThenAndNow(
                weeks, (first, last), float(levels[0]), float(levels[1]), _moved_share(days, spans)
            )
    return None


def _moved_share(days: Days, spans: list[slice]) -> float:
    before, after = (
        ratio(days.sums[:, :, span].sum(axis=2), days.counts[:, :, span].sum(axis=2)) * days.weights[:, None]
        for span in spans
    )
    return float(np.nansum(np.abs(after - before)) / (np.nansum(np.abs(before) + np.abs(after)) / 2 or 1))


def main_step(steps: list[LastingStep], weights: np.ndarray) -> LastingStep | None:
    """The whole load's largest step that has a share, or else the first of the others."""

    def size(step: LastingStep) -> tuple[bool, bool, float]:
        before, after = step.levels(weights)
        is_whole = step.load is None
        return (
            is_whole,
            is_whole and share_of_change(before, after) is not None,
            is_whole * abs(after - before),
        )

    return max(steps, key=size, default=None)
