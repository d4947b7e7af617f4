"""Plain sentences on what changed, when, and which loads drove it, each drawn from the figures."""

import numpy as np
import pandas as pd

from nilm_models.patterns.meter.analysis import MeterResult
from nilm_models.patterns.meter.history import Period
from nilm_models.patterns.meter.shifts import SEASON, Shift, has_enough_days
from nilm_models.patterns.online.learner import Transition
from nilm_models.patterns.report.tables import dated_transitions

_MOST_DRIVERS = 3
_MOST_TRANSITIONS = 6


def number(value: float) -> str:
    """Three figures, with no exponent."""
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return np.format_float_positional(round(value, 4) + 0.0, 3, fractional=False, trim="-")


def amount(value: float, unit: str | None) -> str:
    return f"{number(value)} {unit or ''}".strip()


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def load_findings(result: MeterResult) -> list[str]:
    if not result.shifts and not has_enough_days(result.series):
        return ["Dating a lasting step in the load takes readings on 28 days or more."]
    shifts = [_shift(result, shift) for shift in result.shifts]
    return (
        (shifts or ["No lasting step of 10% or more was found in the whole load."])
        + _years(result)
        + _gaps(result)
    )


def meter_finding(result: MeterResult) -> str:
    """One line on a meter, among many."""
    shift = result.largest_shift
    detail = pattern_findings(result, most=1)[0] if shift is None else _shift(result, shift)
    return f"{result.meter} changed by {result.change:.0%}. {detail}"


def pattern_findings(result: MeterResult, most: int = _MOST_TRANSITIONS) -> list[str]:
    """The transitions that moved the most load, in order of time."""
    transitions = list(dated_transitions(result))
    sizes = [
        share * np.abs(np.subtract(transition.after, transition.before) * result.importance).sum()
        for _, transition, share in transitions
    ]
    largest = sorted(np.argsort(sizes, kind="stable")[-most:])
    sentences = [transition_sentence(result, *transitions[index]) for index in largest]
    if len(result.history.periods) == 1:
        return ["There is only one period, so no pattern can be followed yet. A shorter --period gives more."]
    return sentences or ["No pattern emerged, merged, split, drifted or faded."]


def _shift(result: MeterResult, shift: Shift) -> str:
    loads = result.loads
    each = " a reading" if loads.unit in ("mWh", "Wh", "kWh", "MWh") else ""
    by = f" by {abs(shift.share):.0%}" if 0 <= 0.1 * shift.after < shift.before else ""
    sentence = (
        f"The load {'fell' if shift.after < shift.before else 'rose'}{by} around {_day(shift.day)}, "
        f"from a mean of {number(shift.before)} to {amount(shift.after, loads.unit)}{each}"
    )
    sentence += f", allowing for {listed(list(shift.allows_for))}." if shift.allows_for else "."
    if shift.plain_day is not None:
        sentence += f" With no allowance for the weather, it dates from {_day(shift.plain_day)}."
    if len(loads.names) > 1:
        sentence += _causes(result, shift)
    if SEASON not in shift.allows_for:
        sentence += " With under 18 months of readings, this may be the season."
    return sentence


def _causes(result: MeterResult, shift: Shift) -> str:
    """The loads behind a step. A meter on the whole site is no answer, so its sub-meters are named."""
    loads, sizes = result.loads, result.loads.weights
    if not sizes.all():
        sizes = np.array([unit is not None and unit == loads.unit for unit in loads.units]) * (sizes == 0)
        if not sizes.any():
            return ""
        if (shift.by_load @ sizes) / (shift.after - shift.before) < 0.25:
            return " The sub-metered loads explain little of it."
    return f" Largest changes: {_drivers(shift.by_load, sizes, loads.names, loads.units)}."


def _gaps(result: MeterResult) -> list[str]:
    series = result.series
    if series.names != result.loads.names:
        return []
    days, gaps = series.clock.astype("M8[D]"), ~series.measured.T
    return [
        f"{series.names[at]} lacks {gaps[at].sum():,} readings between {days[gaps[at]][0]} and "
        f"{days[gaps[at]][-1]}. That is not counted as a step in the load."
        for at in np.argsort(-gaps.sum(axis=1), kind="stable")[:_MOST_DRIVERS]
        if gaps[at].any()
    ]


def _day(day: np.datetime64) -> str:
    date = pd.Timestamp(day)
    return f"{date.day} {date:%B %Y} ({day})"


def _years(result: MeterResult) -> list[str]:
    series = result.series
    years, totals = series.clock.astype("M8[Y]"), series.values @ series.weights
    whole = [
        year for year in np.unique(years) if len(np.unique(series.clock[years == year].astype("M8[D]"))) > 330
    ]
    medians = [f"{amount(np.median(totals[years == year]), result.loads.unit)} in {year}" for year in whole]
    return [f"The median load was {listed(medians)}."] if len(whole) > 1 else []


def _drivers(
    change: np.ndarray, importance: np.ndarray, names: tuple[str, ...], units: tuple[str | None, ...]
) -> str:
    sizes = np.abs(change * importance)
    largest = [load for load in np.argsort(-sizes)[:_MOST_DRIVERS] if sizes[load] >= sizes.max() / 4]
    return listed(
        [
            f"{names[at]} {'up' if change[at] > 0 else 'down'} {amount(abs(change[at]), units[at])}"
            for at in largest
        ]
    )


def transition_sentence(result: MeterResult, period: Period, transition: Transition, share: float) -> str:
    change, names = np.subtract(transition.after, transition.before), result.series.names
    if names != result.loads.names:
        names = tuple(f"the load at {time}" for time in names)
    loads = _drivers(change, result.importance, names, result.series.units)
    other, held = (
        f"pattern {transition.other}",
        f"{share:.0%} of the time" if share >= 0.01 else "under 1% of the time",
    )
    again = " again" if transition.returned else ""
    endings = {
        "emerge": f"emerged{again} and held {held}. Against the nearest earlier pattern, it has {loads}.",
        "split": f"split{again} from {other} and held {held}, with {loads}.",
        "merge": f"merged into {other}, with {loads}. It had held {held}.",
        "drift": f"drifted, with {loads}. It held {held}.",
        "fade": f"faded. It had held {held}, and the nearest pattern left has {loads}.",
    }
    sentence = f"In {period.name}, pattern {transition.pattern} {endings[transition.kind]}"
    driver = int(np.abs(change * result.importance).argmax())
    if result.filled and names == result.loads.names and _has_gap(result, period, driver):
        sentence += f" {names[driver]} lacks readings then, so its use may not have changed."
    return sentence


def _has_gap(result: MeterResult, period: Period, load: int) -> bool:
    """In this period or the one before."""
    periods = result.history.periods
    at = [each.name for each in periods].index(period.name)
    edges = np.cumsum([0, *(sum(each.sizes) for each in periods)])
    return not result.series.measured[edges[at - 1] : edges[at + 1], load].all()


def when_it_holds(clock: np.ndarray, members: np.ndarray) -> str:
    """Such as "weekdays, 08:00 to 18:00": the days and the fewest hours that hold 80% of the members."""
    weekend = np.mean(~np.is_busday(clock[members].astype("M8[D]")))
    days = "weekdays" if weekend < 0.12 else "weekends" if weekend > 0.7 else "any day"
    hours = clock.astype("M8[h]").astype(int) % 24
    if not np.ptp(hours):
        return days
    running = np.append(0, np.tile(np.bincount(hours[members], minlength=24), 2).cumsum())
    for length in range(1, 18):
        held = running[length : length + 24] - running[:24]
        if held.max() >= 0.8 * members.sum():
            return f"{days}, {held.argmax():02d}:00 to {(held.argmax() + length) % 24:02d}:00"
    return f"{days}, any hour"
