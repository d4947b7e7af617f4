"""Energy that a meter's columns or files give more than once."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.meters import vocabulary as known
from nilm_etl.meters.columns import Columns
from nilm_etl.meters.intervals import Timeline, Trace, common_phase, usual_step
from nilm_etl.meters.names import is_import, is_plain, without_unit
from nilm_etl.meters.readings import Readings, combine, shared_columns
from nilm_etl.meters.vocabulary import says, words

DERIVED = "derived total"

_SAMPLE_ROWS = 2000
_ROUNDING = 0.02  # two figures for the same energy differ by less
_SAMPLING = 0.3  # and by less than this, if one is a power that was only sampled
_ALIKE = 0.7  # the correlation of two figures for one load
_METERING = 0.05  # a main meter may read this much below its sub-meters
_NEARLY_AS_LONG = 0.8  # of two figures, the finer is kept if it covers this share of the other's time


def restated(traces: dict[str, Trace], factors: dict[str, float]) -> dict[str, str]:
    """One load given twice: as energy and as power, as use and as a register, or at two intervals."""
    kinds = {name: (it.spacing.step, it.is_register, it.is_power) for name, it in traces.items()}
    if len(set(kinds.values())) == 1 and sum(map(is_plain, traces)) < 2:
        return {}
    longest = max(trace.span for trace in traces.values())

    def preference(name: str) -> tuple:
        step, is_register, is_power = kinds[name]
        return traces[name].span < _NEARLY_AS_LONG * longest, is_power, step, is_register, is_import(name)

    names, found = sorted(traces, key=preference), dict[str, str]()
    rates = {name: traces[name].mean_rate * factors[name] for name in names}
    plain = [name for name in names if is_plain(name) and rates[name]]
    for first, second in combinations(names, 2):
        is_namesake = kinds[first] != kinds[second] and without_unit(first) == without_unit(second)
        are_plain = first in plain and second in plain
        if first in found or second in found or (kinds[first] == kinds[second] and not are_plain):
            continue
        # Beside a site's energy, its power is the same load, whether it is a mean, a sample or a peak.
        is_its_power = (
            kinds[second][2] and not kinds[first][2] and (are_plain or (is_namesake and rates[first]))
        )
        if kinds[first] == kinds[second] and says(first, known.PART) and says(second, known.PART):
            continue  # balanced phases
        might_be = (
            abs(rates[first] - rates[second]) <= _SAMPLING * abs(rates[first])
            or kinds[first][0] != kinds[second][0]
            or not rates[first]
        )
        if is_its_power or (
            might_be and _agree(traces[first], traces[second], factors[first] / factors[second], is_namesake)
        ):
            found[second] = f"the same load as {first}"
    return found


def _agree(first: Trace, second: Trace, ratio: float, is_namesake: bool) -> bool:
    """Whether they give the same energy in the intervals of the coarser, with the first times `ratio`."""
    step = max(first.spacing.step, second.spacing.step)
    phase = common_phase(first.timeline, step)
    one, other = first.binned(step, phase), second.binned(step, phase)
    _, ours, theirs = np.intersect1d(one.numbers, other.numbers, assume_unique=True, return_indices=True)
    hours = [step / 3600 if trace.is_power else 1 for trace in (first, second)]
    pair = np.array([one.values[ours] * hours[0] * ratio, other.values[theirs] * hours[1]])
    if not pair.any():
        return is_namesake and bool(pair.size)
    mismatch = abs(pair[0].sum() - pair[1].sum()) / np.abs(pair).sum(axis=1).max()
    used = pair[:, pair.any(axis=0)]
    if np.median(np.abs(used[0] - used[1]) / np.abs(used).max(axis=0)) <= _ROUNDING / 2:
        return first.spacing.step != second.spacing.step or (
            mismatch <= _ROUNDING / 2 and (is_namesake or np.ptp(pair[0]) > 0)
        )
    is_same_kind = (first.is_power, first.is_register, first.spacing.step) == (
        second.is_power,
        second.is_register,
        second.spacing.step,
    )
    if is_same_kind or pair.shape[1] < 3 or not np.ptp(pair, axis=1).all():
        return False
    # A register's use may lie an interval apart from the other figure.
    likeness = max(np.corrcoef(pair[0], np.roll(pair[1], lag))[0, 1] for lag in (-1, 0, 1))
    return likeness > _ALIKE and mismatch <= _ROUNDING / 2


def once_at_each_interval(parts: list[Readings], unused: Counter[str]) -> list[Readings]:
    """The parts, less the rows that another sheet or file gives at another interval."""
    groups: dict[tuple[str | None, np.timedelta64], list[int]] = {}
    for at, part in enumerate(parts):
        groups.setdefault((part.meter, usual_step(part.moments).astype("m8[s]")), []).append(at)
    parts = parts.copy()
    for fine, coarse in combinations(sorted(groups, key=lambda key: key[1]), 2):
        sides = [[parts[at] for at in groups[key] if len(parts[at].moments)] for key in (fine, coarse)]
        if fine[0] != coarse[0] or not all(sides) or not (traces := _same_energy(*sides)):
            continue
        is_fine_kept = traces[0].span >= _NEARLY_AS_LONG * traces[1].span
        kept, step = traces[not is_fine_kept].timeline.clock, (fine if is_fine_kept else coarse)[1]
        for at in groups[coarse if is_fine_kept else fine]:
            part = parts[at]
            # What lies outside the finer readings would make all of them be summed.
            rest = (part.clock >= kept[-1] + step) & (not is_fine_kept)
            unused["given at another interval too"] += int((~rest).sum())
            parts[at] = replace(
                part, moments=part.moments[rest], clock=part.clock[rest], values=part.values[rest]
            )
    return parts


def _same_energy(fine: list[Readings], coarse: list[Readings]) -> list[Trace]:
    """A column of each, if they hold the same energy. It may be a sum, a mean or a register's count."""
    try:
        sides = combine(fine), combine(coarse)
    except InputError:
        return []
    ours, theirs = shared_columns(*sides)
    loads = [[at for at, name in enumerate(side.names) if not side.why_no_load(name)] for side in sides]
    pairs = [pair for pair in zip(ours, theirs, strict=True) if pair[0] in loads[0]] or list(
        zip(*loads, strict=False)
    )
    timelines = [Timeline(side) for side in sides]
    for pair in pairs[:3]:
        for is_power, is_register in ((False, False), (True, False)):
            traces = [
                Trace(line, side.values[line.order, at], is_power, is_register, side.ends)
                for side, line, at in zip(sides, timelines, pair, strict=True)
            ]
            if all(it.span for it in traces) and any(
                _agree(traces[0], traces[1], ratio, False) for ratio in (1, 1e-3, 1e3)
            ):
                return traces
    return []


def beside_consumption(watts: Columns) -> dict[str, str]:
    """What came from the grid is a part of what the site consumed."""
    imports = [name for name in watts if is_import(name)]
    uses = [name for name in watts if says(name, known.USE) and is_plain(name) and name not in imports]
    if imports and uses and _mean(watts, uses) >= 0.5 * _mean(watts, imports):
        return dict.fromkeys(imports, f"a part of {uses[0]}")
    return {}


def _mean(watts: Columns, names: list[str]) -> float:
    return sum(float(np.nan_to_num(watts[name]).mean()) for name in names)


def _is_total(name: str) -> bool:
    """ "Total building (kW)" is a total, and "Total lighting (kW)" a load."""
    return says(name, known.TOTAL) and is_plain(name) and not says(name, known.PART)


def sums(watts: Columns) -> dict[str, list[str]]:
    """The columns that are the sum of two or more others, each with those others."""
    found = _exact_sums(watts)
    others = [name for name in watts if name not in found and not _is_total(name)]
    # A total well above the sum of the other columns is a meter of its own.
    for name in watts if len(others) >= 2 else ():
        if (
            _is_total(name)
            and name not in found
            and abs(_mean(watts, [name]) / (_mean(watts, others) or np.inf) - 1) <= _METERING
        ):
            found[name] = others
    return found


def _exact_sums(columns: Columns) -> dict[str, list[str]]:
    if len(columns) < 3:
        return {}
    names, table = list(columns), np.column_stack(list(columns.values()))
    complete = ~np.isnan(table).any(axis=1)
    table = table[complete] if complete.sum() >= 3 else np.nan_to_num(table)
    if len(table) < 3:
        return {}
    table = table[:: len(table) // _SAMPLE_ROWS + 1]
    peaks = np.abs(table).max(axis=1)
    table = table[peaks <= 10 * np.quantile(peaks, 0.95)]  # one glitch would outweigh all the rest
    products, sizes = table.T @ table, np.abs(table).mean(axis=0)
    parts: list[int] = []
    found = {}
    for index in np.argsort(sizes, kind="stable")[np.sort(sizes) > 0]:
        among = products[np.ix_(parts, parts)]
        fitted = np.linalg.solve(among + np.diag(1e-9 * among.diagonal()), products[parts, index]).round()
        tolerance = min(_ROUNDING * sizes[index], 0.25 * table[:, index].std())
        for signs in (fitted, np.ones(len(parts))):
            is_sum = (signs != 0).sum() >= 2 and np.abs(signs).max() == 1
            if is_sum and np.abs(table[:, index] - table[:, parts] @ signs).mean() <= tolerance:
                found[names[index]] = [names[at] for at, sign in zip(parts, signs, strict=True) if sign]
                break
        else:
            parts.append(index)
    return found


def whole_site(
    watts: Columns, totals: dict[str, list[str]], labels: dict[str, list[str]], *, is_comparable: bool
) -> list[str]:
    """The loads that hold all of the others, if some do.

    `totals` are the sums that were left out. `is_comparable` is false where units are guessed, or where
    generation may keep a main meter below its sub-meters.
    """

    def named(pattern: object) -> list[str]:
        texts = ((name, text) for name in watts for text in (name, *labels.get(name, ())))
        return list(dict.fromkeys(name for name, text in texts if pattern(text)))  # type: ignore[operator]

    def holds(whole: list[str], among: list[str]) -> bool:
        """Whether they are above the sum of the rest in nearly every row."""
        rest = [np.nan_to_num(watts[name]) for name in among if name not in whole]
        excess = sum(watts[name] for name in whole) - (1 - _METERING) * sum(rest, np.zeros(1))
        return bool((excess[~np.isnan(excess)] >= 0).sum() >= (1 - _METERING) * (~np.isnan(excess)).sum())

    everything = list(watts)
    parts = [it for name, it in totals.items() if is_plain(name) and set(it) <= set(watts)]
    mains = named(lambda text: is_plain(text) and says(text, known.WHOLE_SITE))
    imports = named(lambda text: is_plain(text) and is_import(text))
    for group in filter(None, (mains, imports)):
        if not is_comparable or _mean(watts, group) >= 0.5 * max(_mean(watts, [name]) for name in watts):
            largest = max(group, key=lambda name: _mean(watts, [name]))
            return (
                [largest]
                if not says(largest, known.PART) and not _is_numbered(largest) and holds([largest], group)
                else group
            )
    largest = max(watts, key=lambda name: _mean(watts, [name]))
    if _is_total(largest):
        return [largest]
    loosely = named(
        lambda it: (
            (says(it, known.WHOLE_SITE) or is_import(it) or says(it, known.TOTAL))
            and not says(it, known.EQUIPMENT)
            and not (says(it, known.TOTAL) and not is_plain(it))
        )
    )
    plain = named(lambda it: is_plain(it) and bool(words(it)) and not _is_numbered(it))
    alone = [largest] if largest in plain and not says(largest, known.PART) else []
    return next(
        (group for group in (*parts, loosely, alone, plain) if group and holds(group, everything)), []
    )


def _is_numbered(name: str) -> bool:
    """As "Meter 2" is, which is one among others. A long number is a code."""
    return (
        not says(name, known.PART)
        and any(it.isdecimal() and len(it) < 3 for it in words(name).split()[1:])
        and "." not in name
    )
