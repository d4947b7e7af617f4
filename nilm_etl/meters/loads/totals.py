"""Loads that hold other loads: sums of columns, and a main meter beside its sub-meters."""

from collections.abc import Callable

import numpy as np

from nilm_etl.meters.loads.columns import Columns
from nilm_etl.meters.loads.nesting import moves_with
from nilm_etl.meters.vocabulary import terms as known
from nilm_etl.meters.vocabulary.names import are_siblings, is_import, is_numbered, is_plain
from nilm_etl.meters.vocabulary.terms import says, words

_SAMPLE_ROWS = 2000
_MOST_PHASES = 3
_ROUNDING = 0.02  # of a sum, against its rounded parts
_METERING = 0.05  # a main meter may read this much below its sub-meters, and lower in this share of the rows


def imports_beside_use(watts: Columns) -> dict[str, str]:
    """What came from the grid is a part of what the site consumed."""
    imports = [name for name in watts if is_import(name)]
    uses = [name for name in watts if says(name, known.USE) and is_plain(name) and name not in imports]
    if imports and uses and _mean(watts, uses) >= 0.5 * _mean(watts, imports):
        return dict.fromkeys(imports, f"a part of {uses[0]}")
    return {}


def find_sums(watts: Columns) -> dict[str, list[str]]:
    """The columns that add nothing to two or more others, each with those others."""
    found = _exact_sums(watts) if len(watts) > 2 else {}
    others = [name for name in watts if name not in found and not _is_total(name)]
    # A total well above the sum of the other columns is a meter of its own.
    for name in (name for name in watts if _is_total(name) and name not in found and len(others) >= 2):
        if abs(_mean(watts, [name]) - _mean(watts, others)) <= _METERING * _mean(watts, others):
            found[name] = others

    def is_needed(total: str) -> bool:
        """The site's own total stays if it has readings that its parts lack."""
        lacking = np.isnan(sum(watts[part] for part in found[total])) & ~np.isnan(watts[total])
        return is_plain(total) and lacking.mean() > _METERING

    return {total: parts for total, parts in found.items() if not is_needed(total)}


def _exact_sums(columns: Columns) -> dict[str, list[str]]:
    names, table = list(columns), np.array(list(columns.values()))
    complete = np.flatnonzero(~np.isnan(table).any(axis=0))
    rows = complete if len(complete) >= 3 else np.arange(table.shape[1])
    if len(rows) < 3:
        return {}
    table = _or_zero(table.take(rows[:: len(rows) // _SAMPLE_ROWS + 1], axis=1))
    peaks = np.abs(table).max(axis=0)
    # One glitch would outweigh all the rest.
    table = table.compress(peaks <= 10 * np.sort(peaks)[int(0.95 * (len(peaks) - 1) + 0.5)], axis=1).T
    products, sizes = table.T @ table, np.abs(table).mean(axis=0)
    means, spreads = table.mean(axis=0), table.std(axis=0)
    parts: list[int] = []
    found = {}
    for index in np.argsort(sizes, kind="stable")[np.sort(sizes) > 0]:
        if len(parts) < 2:
            parts.append(index)
            continue
        among = products[parts][:, parts]
        fitted = np.linalg.solve(among + np.diag(1e-9 * among.diagonal()), products[parts, index]).round()
        tolerance = min(_ROUNDING * sizes[index], 0.25 * spreads[index])
        # One leg of a mains is all the circuits less the other leg, and yet no sum.
        is_phase = is_plain(names[index]) and says(names[index], known.PART)
        least = 0 if is_plain(names[index]) else -1
        for signs in (fitted, np.ones(len(parts))):
            if is_phase or abs(means[index] - means[parts] @ signs) > tolerance:
                continue
            is_sum = (signs != 0).sum() >= 2 and signs.max() == 1 and signs.min() >= least
            if is_sum and np.abs(table[:, index] - table[:, parts] @ signs).mean() <= tolerance:
                found[names[index]] = [names[at] for at, sign in zip(parts, signs, strict=True) if sign]
                break
        else:
            parts.append(index)
    return found


def whole_site(
    watts: Columns,
    sums: dict[str, list[str]],
    labels: dict[str, list[str]],
    clock: np.ndarray,
    *,
    is_comparable: bool,
) -> list[str]:
    """The loads that make up the whole: those that hold all of the others, or else all.

    `sums` were left out, and their parts stand for them. `is_comparable` is false where units are guessed, or
    where generation may keep a main meter below its sub-meters.
    """
    if len(watts) == 1:
        return list(watts)
    means = {name: _mean(watts, [name]) for name in watts}
    largest = max(means, key=means.__getitem__)

    def named(fits: Callable[[str], object]) -> list[str]:
        found = [name for name in (*watts, *sums) if any(map(fits, (name, *labels.get(name, ()))))]
        return [name for name in watts if name in found or any(name in sums.get(it, ()) for it in found)]

    def alone(group: list[str]) -> list[str]:
        """Its largest, if that is no phase or tariff and holds the rest."""
        top = max(group, key=means.__getitem__)
        return (
            [top]
            if not says(top, known.PART) and not is_numbered(top) and _hold(watts, [top], group)
            else group
        )

    # A name that says so and nothing else is believed, unless the load is plainly too small.
    mains = named(lambda text: is_plain(text) and says(text, known.WHOLE_SITE))
    for group in (mains, named(lambda text: is_plain(text) and is_import(text))):
        if group and (not is_comparable or _mean(watts, group) >= 0.5 * means[largest]):
            return alone(group)
    if _is_total(largest):
        return [largest]
    # Any other name must be borne out by the values.
    plain = [name for name in watts if is_plain(name) and words(name) and not is_numbered(name)]
    hinted = named(lambda it: (says(it, known.WHOLE_SITE) or is_import(it)) and not says(it, known.EQUIPMENT))
    groups = (*(parts for name, parts in sums.items() if is_plain(name)), hinted, plain and alone(plain))
    fitting = (it for it in groups if it and set(it) <= set(watts) and _hold(watts, it, list(watts)))
    by_size = sorted(watts, key=means.__getitem__, reverse=True)
    return next(fitting, None) or _unnamed_mains(watts, by_size, clock) or list(watts)


def _unnamed_mains(watts: Columns, by_size: list[str], clock: np.ndarray) -> list[str]:
    """The largest load, or its phases, if the numbers show that all the others are behind it."""
    for count in range(1, min(_MOST_PHASES + 1, len(by_size))):
        mains, parts = by_size[:count], by_size[count:]
        # Two chillers, or two wings of a building, may keep in step and differ only in size.
        is_pair = len(parts) == 1 and (says(mains[0], known.MACHINE) or are_siblings(by_size))
        if is_pair or not are_siblings(mains) or not _hold(watts, mains, by_size):
            continue
        if moves_with(np.sum([watts[it] for it in mains], axis=0), [watts[it] for it in parts], clock):
            return [name for name in watts if name in mains]
    return []


def may_be_main(watts: Columns) -> str | None:
    """A load of unknown meaning that stays above the sum of the others, and may yet be one of them."""
    largest = max(watts, key=lambda name: _mean(watts, [name]))
    is_known = says(largest, known.EQUIPMENT) or says(largest, known.PART) or are_siblings(watts)
    return largest if not is_known and _hold(watts, [largest], list(watts)) else None


def _hold(watts: Columns, whole: list[str], among: list[str]) -> bool:
    """Whether they are above the sum of the rest in nearly every row."""
    rest = sum((_or_zero(watts[name]) for name in among if name not in whole), np.zeros(1))
    excess = sum(watts[name] for name in whole) - (1 - _METERING) * rest
    return bool((excess < 0).sum() <= _METERING * (~np.isnan(excess)).sum())


def _mean(watts: Columns, names: list[str]) -> float:
    return sum(float(_or_zero(watts[name]).mean()) for name in names)


def _or_zero(column: np.ndarray) -> np.ndarray:
    missing = np.isnan(column)
    return np.where(missing, 0, column) if missing.any() else column


def _is_total(name: str) -> bool:
    """As "Total building (kW)" is, where "Total lighting (kW)" is a load."""
    return says(name, known.TOTAL) and is_plain(name) and not says(name, known.PART)
