"""Plain sentences on what changed, when, and which loads did it.

Every figure is taken plainly from the readings of a span that its sentence names, so anyone can check it.
"""

import datetime
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nilm_etl.core.wording import counted
from nilm_models.patterns.meter.analysis import MeterResult
from nilm_models.patterns.meter.changes import DEVIATION, MEAN, LoadChange
from nilm_models.patterns.meter.days import ALL_DAYS, PART_HOURS, WEEKDAYS, WEEKENDS, whole_load
from nilm_models.patterns.meter.history import ListedTransition
from nilm_models.patterns.meter.steps import (
    LEAST_DAYS,
    LEAST_SHARE,
    LastingStep,
    has_enough_days,
    share_of_change,
)
from nilm_models.patterns.report.units import amount, listed, mean_unit, number

_MOST_LOADS = 3  # in a sentence, and sentences of one kind on single loads
_MOST_TRANSITIONS = 6
_DAYS_OF_A_YEAR = 330  # a year with fewer lacks part of a season
_MAY_BE_SEASON = " With under 18 months of readings, a step may be the season."
_ON_DAYS = {ALL_DAYS: "", WEEKDAYS: " on weekdays", WEEKENDS: " at weekends"}


class DatedTransition(NamedTuple):
    period: str
    transition: ListedTransition
    share: float  # its pattern's, of the period; or of the last one, if it has ended
    changes: list[LoadChange]


def dated_transitions(result: MeterResult) -> Iterator[DatedTransition]:
    for previous, period in pairwise(result.history.periods):
        changes = {change.load: change for change in result.changes[period.name]}
        for transition in period.transitions:
            holder = previous if transition.kind in ("merge", "fade") else period
            own = [changes[load] for load in transition.loads]
            yield DatedTransition(period.name, transition, holder.share(transition.pattern), own)


def meter_findings(result: MeterResult) -> list[str]:
    return _steps(result) + _years(result) + _gaps(result) + _transitions(result)


def fleet_finding(result: MeterResult) -> str:
    """One line on a meter among many. Its only percentage is the meter's change."""
    step, recent = result.main_step, result.then_and_now
    if step and step.load is None:
        return step_sentence(result, step)
    if not step and not result.transitions:
        return "No change stood out from the noise." if has_enough_days(result.days) else _too_short()
    sentences = []
    if recent:
        weeks, unit = counted(recent.weeks, "week"), mean_unit(result.loads.unit, result.loads.interval)
        sentences.append(
            f"The load {_moved(recent.before, recent.after)}, from a mean of {number(recent.before)} in the "
            f"{weeks} from {recent.first_days[0]} to {amount(recent.after, unit)} in the {weeks} from "
            f"{recent.first_days[1]}."
        )
    if step:
        sentences.append(step_sentence(result, step, share=False))
    elif largest := _largest_transitions(result, 1):
        sentences.append(_change(result, largest[0].period, largest[0].changes[0]))
    return " ".join(sentences)


def _too_short() -> str:
    return f"Dating a lasting step in the load takes a reading a day for {LEAST_DAYS} days or more."


def _steps(result: MeterResult) -> list[str]:
    if not has_enough_days(result.days):
        return [_too_short()]
    whole = [step_sentence(result, step) for step in result.steps if step.load is None]
    own = sorted(
        [step for step in result.steps if step.load is not None][:_MOST_LOADS], key=lambda it: it.day
    )
    none = f"No lasting step of {LEAST_SHARE:.0%} or more was found in the whole load."
    singles = [step_sentence(result, step).removesuffix(_MAY_BE_SEASON) for step in own[:-1]]  # said once
    return (whole or [none]) + singles + [step_sentence(result, step) for step in own[-1:]]


def _moved(before: float, after: float, *, share: bool = True) -> str:
    by = share_of_change(before, after) if share else None
    size = "" if by is None else " by under 1%" if abs(by) <= 0.005 else f" by {abs(by):.0%}"
    return ("fell" if after < before else "rose") + size


def step_sentence(result: MeterResult, step: LastingStep, *, share: bool = True) -> str:
    loads, weeks, date = result.loads, counted(step.weeks, "week"), step.day.astype(datetime.date)
    before, after = step.levels(loads.weights)
    subject = "The load" if step.load is None else loads.names[step.load]
    unit = mean_unit(loads.unit if step.load is None else loads.units[step.load], loads.interval)
    sentence = (
        f"{subject} {_moved(before, after, share=share)} around {date.day} {date:%B %Y} ({date}), "
        f"from a mean of {number(before)} in the {weeks} before to {amount(after, unit)} in the {weeks} "
        "after."
    )
    if other := step.other_year:
        (then, next_), when = other.levels(loads.weights), "earlier" if other.day < step.day else "later"
        sentence += f" A year {when}, it went from {number(then)} to {amount(next_, unit)} over those weeks."
    if step.load is None and len(loads.names) > 1:
        sentence += _causes(result, step)
    if step.weather_known and step.load is None:
        sentence += " A step remains after allowing for the outdoor temperature."
    if not step.seasons_known:
        sentence += _MAY_BE_SEASON
    return sentence


def _causes(result: MeterResult, step: LastingStep) -> str:
    loads = result.loads
    if not step.causes:
        return (
            " No one load stands out in it." if loads.weights.all() else " No sub-meter explains much of it."
        )
    moves = [
        f"{loads.names[at]} went from {number(step.before[at])} to "
        + amount(step.after[at], mean_unit(loads.units[at], loads.interval))
        for at in step.causes
    ]
    return f" Across the step, {listed(moves)}."


def _years(result: MeterResult) -> list[str]:
    readings, dates = result.readings, result.days.dates
    whole_days = dates[~np.isnan(whole_load(result.days.means, readings.weights))]
    years, counts = np.unique(whole_days.astype("M8[Y]"), return_counts=True)
    if len(years := years[counts > _DAYS_OF_A_YEAR]) < 2:
        return []
    year_of, whole = readings.clock.astype("M8[Y]"), whole_load(readings.values.T, readings.weights)
    unit = mean_unit(result.loads.unit, readings.interval)
    medians = [f"{amount(np.nanmedian(whole[year_of == year]), unit)} in {year}" for year in years]
    return [f"The median load was {listed(medians)}."]


def _gaps(result: MeterResult) -> list[str]:
    readings = result.readings
    gaps = np.isnan(readings.values).T
    sentences = []
    for at in np.argsort(-gaps.sum(axis=1), kind="stable")[:_MOST_LOADS]:
        if len(days := readings.clock[gaps[at]].astype("M8[D]")) >= result.days.readings_a_day:
            when = f"on {days[0]}" if days[0] == days[-1] else f"between {days[0]} and {days[-1]}"
            lack = f"{readings.names[at]} lacks {counted(len(days), 'reading')} {when}"
            sentences.append(f"{lack}. That is not counted as a change in the load.")
    return sentences


def _transitions(result: MeterResult) -> list[str]:
    if len(result.history.periods) == 1:
        return ["There is only one period, so no pattern can be followed yet. A shorter --period gives more."]
    largest = sorted(_largest_transitions(result, _MOST_TRANSITIONS), key=lambda dated: dated.period)
    if not largest and result.days.readings_a_day < 1:
        return ["No change in the patterns can be told from noise with so few readings in each period."]
    return [transition_sentence(result, dated) for dated in largest] or [
        "No change in the patterns stood out from the noise."
    ]


def _largest_transitions(result: MeterResult, most: int) -> list[DatedTransition]:
    """Those whose loads changed most, and of those that share a change, the one that held longest."""
    named = [dated for dated in dated_transitions(result) if dated.changes]
    largest: dict[tuple[str, int], DatedTransition] = {}
    for dated in sorted(named, key=lambda dated: (-dated.changes[0].size, -dated.share)):
        largest.setdefault((dated.period, dated.changes[0].load), dated)
    return list(largest.values())[:most]


def transition_sentence(result: MeterResult, dated: DatedTransition) -> str:
    transition = dated.transition
    held = f"{dated.share:.0%} of the time" if dated.share >= 0.01 else "under 1% of the time"
    again = " again" if transition.returned else ""
    event = {
        "emerge": f"emerged{again} and held {held}",
        "split": f"split{again} from pattern {transition.other} and held {held}",
        "merge": f"merged into pattern {transition.other}, having held {held}",
        "drift": f"drifted and held {held}",
        "fade": f"faded, having held {held}",
    }[transition.kind]
    changes = [_change(result, dated.period, change) for change in dated.changes[:_MOST_LOADS]]
    because = " ".join(changes) or "It was regrouped as other patterns changed."
    return f"In {dated.period}, pattern {transition.pattern} {event}. {because}"


def _change(result: MeterResult, period: str, change: LoadChange) -> str:
    loads, when = result.loads, _ON_DAYS[change.days]
    if change.measure not in (MEAN, DEVIATION):
        when += f" from {(change.measure - 1) * PART_HOURS:02d}:00 to {change.measure * PART_HOURS:02d}:00"
    figure = "standard deviation" if change.measure == DEVIATION else "mean"
    unit = mean_unit(loads.units[change.load], loads.interval)
    moved = _moved(change.before, change.after, share=False)
    names = list(result.day_spans)
    since = f", having been {number(change.since[1])} in {change.since[0]}" if change.since else ""
    return (
        f"The {figure} of {loads.names[change.load]}{when} {moved} "
        f"from {number(change.before)} in {names[names.index(period) - 1]} to {amount(change.after, unit)} "
        f"in {period}{since}."
    )
