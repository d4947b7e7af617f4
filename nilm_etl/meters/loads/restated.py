"""One load that is given twice: as energy and as power, as use and as a register, or at two intervals."""

from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.meters.readings.intervals import LoadColumn, ReadingTimes, common_phase
from nilm_etl.meters.readings.losses import is_too_many
from nilm_etl.meters.readings.readings import Readings, combine, shared_columns
from nilm_etl.meters.readings.renamed import under_earlier_names
from nilm_etl.meters.readings.steps import usual_step
from nilm_etl.meters.vocabulary.names import is_import, is_numbered, is_plain, without_unit
from nilm_etl.meters.vocabulary.terms import DEMAND, PART, says
from nilm_etl.parsing.dates import HOUR_S

_ROUNDING = 0.01  # two figures for the same energy differ by less
_ROUGHLY = 0.3  # mean rates further apart than this are not worth comparing in detail
_ALIKE = 0.7  # the least correlation of two figures for one load
_LONGER = 1.5  # times an interval is a gap or a coarser interval, and not just a long month
_LEAST_SUMS = 4  # fewer rows do not show an interval
_NEARLY_AS_LONG = 0.95  # of two figures, the finer is kept if it covers this share of the other's time


def restated(loads: dict[str, LoadColumn], factors: dict[str, float]) -> dict[str, str]:
    """The columns that repeat another, each with a reason. `factors` bring each to watts or watt-hours."""
    plain = [name for name in loads if is_plain(name) and not is_numbered(name)]
    if len({load.kind for load in loads.values()}) == 1 and len(plain) < 2:
        return {}
    longest = max(load.span for load in loads.values())
    names = sorted(
        loads, key=lambda it: (loads[it].span < _NEARLY_AS_LONG * longest, loads[it].kind, is_import(it))
    )
    rates = {name: loads[name].mean_rate * factors[name] for name in names}
    plain = [name for name in names if name in plain and rates[name]]

    def repeats(first: str, second: str) -> bool:
        one, other, are_plain = loads[first], loads[second], first in plain and second in plain
        if one.kind == other.kind:
            may_be_balanced = says(first, PART) and says(second, PART)
            # An instrument's demand is its power, averaged over a sliding window.
            if are_plain and one.is_power and _is_demand_of(first, second):
                return abs(rates[second] / rates[first] - 1) <= 5 * _ROUNDING
            return are_plain and not may_be_balanced and _agree(one, other, factors[first] / factors[second])
        is_namesake = without_unit(first) == without_unit(second)
        # Beside a load's energy, its power is the same load, whether it is a mean, a sample or a peak.
        if other.is_power and not one.is_power and (are_plain or (is_namesake and rates[first])):
            return True
        if not rates[first] or not rates[second]:
            return is_namesake and rates[first] == rates[second]
        is_near = abs(rates[second] / rates[first] - 1) <= _ROUGHLY or one.kind.step != other.kind.step
        return is_near and _agree(one, other, factors[first] / factors[second])

    found: dict[str, str] = {}
    for first, second in combinations(names, 2):
        if first not in found and second not in found and repeats(first, second):
            found[second] = first
    # A site's use may stand beside the registers of its tariffs.
    by_kind: dict[tuple, list[str]] = {}
    for name in (name for name in plain if name not in found):
        by_kind.setdefault(loads[name].kind, []).append(name)
    for kept, others in combinations(by_kind.values(), 2):
        ours, theirs = (sum(rates[name] for name in group) for group in (kept, others))
        if abs(theirs - ours) <= 5 * _ROUNDING * abs(ours):
            found |= dict.fromkeys(others, " plus ".join(kept))
    return {name: f"the same load as {first}" for name, first in found.items()}


def _is_demand_of(first: str, second: str) -> bool:
    return says(first, DEMAND) != says(second, DEMAND) and without_unit(first) == without_unit(second)


def _agree(first: LoadColumn, second: LoadColumn, ratio: float) -> bool:
    """Whether they give the same energy in the intervals of the coarser, with the first times `ratio`."""
    step = max(first.kind.step, second.kind.step)
    phase = common_phase(first.times, step)
    one, other = first.binned(step, phase), second.binned(step, phase)
    _, ours, theirs = np.intersect1d(one.numbers, other.numbers, assume_unique=True, return_indices=True)
    hours = [step / HOUR_S if load.is_power else 1 for load in (first, second)]
    pair = np.array([one.values[ours] * hours[0] * ratio, other.values[theirs] * hours[1]])
    used = pair[:, pair.any(axis=0)]
    if not used.size:
        return False
    are_equal = np.median(np.abs(used[0] - used[1]) / np.abs(used).max(axis=0)) <= _ROUNDING
    if are_equal and first.kind.step != second.kind.step:
        return True  # the sums may differ, by the intervals in which the finer has gaps
    if (
        abs(pair[0].sum() - pair[1].sum()) > _ROUNDING * np.abs(pair[0]).sum()
        or not np.ptp(pair, axis=1).all()
    ):
        return False
    if are_equal or first.kind == second.kind or len(ours) < 3:
        return are_equal
    # A register's use may lie an interval apart from the other figure.
    return max(np.corrcoef(pair[0], np.roll(pair[1], lag))[0, 1] for lag in (-1, 0, 1)) > _ALIKE


def once_at_each_interval(parts: list[Readings], unused: Counter[str]) -> list[Readings]:
    """Sheets or files, less the rows that others give at another interval. Counts those in `unused`."""
    groups: dict[tuple[str | None, np.timedelta64], list[int]] = {}
    for at, part in enumerate(parts):
        groups.setdefault((part.meter, usual_step(part.moments).astype("m8[s]")), []).append(at)
    parts = parts.copy()
    for fine, coarse in combinations(sorted(groups, key=lambda key: key[1]), 2):
        sides = [[parts[at] for at in groups[key] if len(parts[at].moments)] for key in (fine, coarse)]
        if fine[0] != coarse[0] or not all(sides) or not (same := _same_load(*sides)):
            continue
        sums = combine(sides[1])
        within = {at: _interval_of(parts[at], fine[1], sums, coarse[1]) for at in groups[fine]}
        beyond = len(np.setdiff1d(np.arange(len(sums.clock)), np.concatenate(list(within.values()))))
        # One coarse reading would have all the finer summed, so a few are given up.
        if same[0].span >= _NEARLY_AS_LONG * same[1].span and not is_too_many(beyond, len(sums.clock)):
            kept = {at: np.zeros(len(parts[at].clock), bool) for at in groups[coarse]}
        else:
            kept = {at: intervals < 0 for at, intervals in within.items()}
        for at, rows in kept.items():
            unused["given at another interval too"] += int((~rows).sum())
            parts[at] = parts[at].take(rows)
    return parts


def without_restated(earlier: Readings, later: Readings) -> tuple[Readings, Readings]:
    """Prepare a meter's stored readings and a later export to be combined, so that energy counts once.

    Parameters
    ----------
    earlier, later : Readings

    Returns
    -------
    earlier, later : Readings
        Less what the other gives at another interval, so either may be left with no rows. A column that
        was renamed has its earlier name.
    """
    later = under_earlier_names(earlier, later)
    steps = sorted(usual_step(it.moments) for it in (earlier, later))
    if min(len(earlier.moments), len(later.moments)) < 2 or steps[0] * _LONGER > steps[1]:
        return earlier, later
    # Whole rows are dropped, which would lose a column that only one side has.
    if len(shared_columns(earlier, later)[0]) == len(earlier.names) == len(later.names):
        earlier, later = once_at_each_interval([earlier, later], Counter())
    if len(earlier.moments) and len(later.moments) >= _LEAST_SUMS:
        earlier = _without_summed(earlier, later)
    return earlier, later


def _without_summed(fine: Readings, sums: Readings) -> Readings:
    """The finer readings, less those for which corrected sums are given."""
    intervals = _interval_of(fine, usual_step(fine.moments), sums, usual_step(sums.moments))
    values = fine.values.copy()
    for ours, theirs in zip(*shared_columns(fine, sums), strict=True):
        rows = (intervals >= 0) & ~np.isnan(values[:, ours] + sums.values[intervals, theirs])
        if not len(given := np.unique(intervals[rows])):
            continue
        # Scattered corrections, means and registers are nearer to one reading than to a sum of them.
        count = rows.sum() / len(given)
        between = np.abs(values[rows, ours]).mean() * np.sqrt(count)
        if count >= _LONGER and np.abs(sums.values[given, theirs]).mean() > between:
            values[rows, ours] = np.nan
    return replace(fine, values=values).take(~np.isnan(values).all(axis=1) | (intervals < 0))


def _interval_of(
    fine: Readings, fine_step: np.timedelta64, coarse: Readings, step: np.timedelta64
) -> np.ndarray:
    """For each finer row, the coarser row in whose interval it lies, or -1."""
    order = coarse.clock.argsort(kind="stable")
    starts = coarse.clock[order] - step * coarse.ends
    lengths = np.diff(starts, append=starts[-1] + step)
    stops = starts + np.where(lengths < step * _LONGER, lengths, step)
    times = fine.clock - fine_step * fine.ends
    at = starts.searchsorted(times, "right") - 1
    return np.where((at >= 0) & (times < stops[at]), order[at], -1)


def _same_load(fine: list[Readings], coarse: list[Readings]) -> list[LoadColumn]:
    """A column of each side, if the coarser holds the sums or the means of the finer."""
    try:
        sides = combine(fine), combine(coarse)
    except InputError:
        return []
    loads = [[at for at, name in enumerate(side.names) if not side.why_no_load(name)] for side in sides]
    namesakes = [pair for pair in zip(*shared_columns(*sides), strict=True) if pair[0] in loads[0]]
    pairs = namesakes or list(zip(*loads, strict=False))
    times = [ReadingTimes(side) for side in sides]
    for pair, is_power, ratio in product(pairs[:3], (False, True), (1, 1e-3, 1e3)):
        one, other = (
            LoadColumn(own, side.values[own.order, at], is_power, False, side.ends)
            for side, own, at in zip(sides, times, pair, strict=True)
        )
        if one.span and other.span and _agree(one, other, ratio):
            return [one, other]
    return []
