"""Whether a meter's readings hold those of other columns, told from the numbers alone.

A large load may stay above all the others, and keep the same hours. Only a main meter also takes part, one
for one, in each chance rise and fall of every other column.
"""

import numpy as np

_MOST_ROWS = 20_000  # the first so many show it
_ROWS_A_SLOT = 3  # fewer do not show what is usual at a time of the week, or of the day
_SLOTS_US = (7 * 86_400 * 10**6, 86_400 * 10**6, 1)
_LEAST_FREEDOM = 20
_CLIPPED = 0.9  # a quantile of the changes. A holiday moves all loads at once, and must not count for more
_CLEAR_ERROR = 0.2  # the standard error up to which a slope of one can be told from none
# Loads that no sub-meter has tend to go on with those that one has, so a slope is more often high than low.
_SLOPES, _SLOPES_OF_ONE = (0.7, 1.6), (0.85, 1.2)  # one sub-meter alone may pass by chance more easily


def moves_with(whole: np.ndarray, parts: list[np.ndarray], clock: np.ndarray) -> bool:
    """Whether `whole` changes as the parts do, beyond what the time of day and the weekday explain."""
    changes = np.diff(np.column_stack([it[:_MOST_ROWS] for it in (whole, *parts)]), axis=0)
    changes = changes[:, np.append(True, np.isnan(changes[:, 1:]).mean(axis=0) < 0.5)]
    known = ~np.isnan(changes).any(axis=1)
    if known.sum() < _LEAST_FREEDOM:
        return False
    chance, slots = _beyond_the_usual(changes[known], clock[1:_MOST_ROWS][known])
    slopes, errors = _slopes(chance[:, 0], chance[:, 1:], len(chance) - slots)
    is_clear = errors <= _CLEAR_ERROR
    low, high = _SLOPES if is_clear.sum() > 1 else _SLOPES_OF_ONE
    fits = (slopes + errors >= low) & (slopes - errors <= high)
    return bool(is_clear.any() and fits[is_clear].mean() > 0.75)


def _beyond_the_usual(changes: np.ndarray, clock: np.ndarray) -> tuple[np.ndarray, int]:
    """Less the mean at each time of the week, or of the day if the rows are few; and the number of those."""
    for length in _SLOTS_US:
        _, slot, counts = np.unique(clock.view(np.int64) % length, return_inverse=True, return_counts=True)
        if len(clock) >= _ROWS_A_SLOT * len(counts):
            break
    usual = np.column_stack([np.bincount(slot, column) / counts for column in changes.T])
    return changes - usual[slot], len(counts)


def _slopes(whole: np.ndarray, parts: np.ndarray, freedom: int) -> tuple[np.ndarray, np.ndarray]:
    """Of a regression on the parts that vary, in which large changes weigh little; and their errors."""
    limits = np.quantile(np.abs(parts), _CLIPPED, axis=0)
    limits = np.where(limits > 0, limits, np.abs(parts).max(axis=0))
    varies = limits > 1e-9 * np.abs(whole).max()
    parts, clipped = parts[:, varies], parts.clip(-limits, limits)[:, varies]
    if (freedom := freedom - parts.shape[1]) < _LEAST_FREEDOM:
        return np.empty(0), np.empty(0)
    weights = np.linalg.pinv(clipped.T @ parts) @ clipped.T
    slopes = weights @ whole
    return slopes, np.sqrt(weights**2 @ (whole - parts @ slopes) ** 2 * len(whole) / freedom)
