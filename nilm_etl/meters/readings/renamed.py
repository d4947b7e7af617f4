"""A column that a later export gives under another name."""

from dataclasses import replace

import numpy as np

from nilm_etl.meters.readings.readings import Readings, shared_columns
from nilm_etl.meters.vocabulary.names import unit_of

_LEAST_READINGS = 6  # other than zero; fewer may agree by chance
_ROUNDING = 0.01


def under_earlier_names(earlier: Readings, later: Readings) -> Readings:
    """The later readings, with a new column named as the missing one whose readings it repeats."""
    shared = shared_columns(earlier, later)
    gone = [at for at in range(len(earlier.names)) if at not in shared[0]]
    new = [at for at in range(len(later.names)) if at not in shared[1]]
    are_circuits = not shared[0] and np.array_equal(earlier.moments, later.moments)
    if not gone or not new or are_circuits or later.absent_is_zero:
        return later
    _, ours, theirs = np.intersect1d(earlier.moments, later.moments, assume_unique=True, return_indices=True)
    renamed = {}
    for at in new:
        for old in gone:
            if _repeats(_measured(earlier, old, ours), _measured(later, at, theirs)):
                renamed[later.names[at]] = earlier.names[old]
                gone.remove(old)
                break
    return replace(
        later,
        names=tuple(renamed.get(name, name) for name in later.names),
        units={renamed.get(name, name): unit for name, unit in later.units.items()},
        labels={renamed.get(name, name): texts for name, texts in later.labels.items()},
    )


def _measured(readings: Readings, at: int, rows: np.ndarray) -> tuple[object, np.ndarray]:
    """What a column measures, and its values in watts or watt-hours if it has such a unit."""
    name = readings.names[at]
    unit = unit_of(f"({readings.units.get(name)})")
    kind = readings.why_no_load(name), unit and unit.quantity
    return kind, readings.values[rows, at] * (unit.factor if unit else 1)


def _repeats(first: tuple[object, np.ndarray], second: tuple[object, np.ndarray]) -> bool:
    if first[0] != second[0]:
        return False
    pair = np.array([first[1], second[1]])
    one, other = pair[:, pair.any(axis=0) & ~np.isnan(pair).any(axis=0)]
    # An export's last intervals are often revised in the next, so most must agree and not all.
    return len(one) >= _LEAST_READINGS and np.isclose(one, other, rtol=_ROUNDING, atol=0).mean() > 0.9
