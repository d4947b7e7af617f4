"""Running registers: telling one from a load, and the use between its readings."""

import numpy as np

_LEAST_RISES = 20
_HIGH = 200  # a register stands, or rolls over, this many usual rises above zero; no load is so steady
_MOST_FALLS = 0.25  # as a share of the rises, in number and in size. A load falls as much as it rises
_GLITCH_READINGS = 100  # a false value may last this long
_PLAUSIBLE = 5  # times a large usual rise, for the use across a roll-over or a reset


def is_register(column: np.ndarray) -> bool:
    if (np.diff(column[:_GLITCH_READINGS]) < 0).sum() > _MOST_FALLS * _GLITCH_READINGS:
        return False  # most loads show themselves at once
    counts = column[(column != 0) & ~np.isnan(column)]
    steps = np.diff(counts)
    rises, falls = steps[steps > 0], -steps[steps < 0]
    if len(rises) < 2 or len(falls) > _MOST_FALLS * len(rises):
        return False
    usual = np.quantile(rises, 0.9, method="lower")
    if len(rises) < _LEAST_RISES:
        return len(falls) == 0 and counts[0] * len(rises) > _HIGH * usual and len(rises) >= len(steps) / 20
    # A sawtooth that rises evenly is no count of use.
    restarts = (counts[1:][steps < 0] <= _PLAUSIBLE * usual) & (np.ptp(rises) > 0.01 * usual)
    explained = (restarts & (falls > 2 * usual)) | (falls > _HIGH * usual) | _are_undone(steps)
    return falls[~explained].sum() <= _MOST_FALLS * rises.clip(max=_PLAUSIBLE * usual).sum()


def _are_undone(steps: np.ndarray) -> np.ndarray:
    """For each fall, whether the step before or after it is a rise at least as large."""
    at = np.flatnonzero(steps < 0)
    padded = np.concatenate([[0], steps, [0]])
    return np.maximum(padded[at], padded[at + 2]) >= -steps[at]


def stands_high(column: np.ndarray) -> bool:
    """Whether it may be a register that also runs backwards, as a net meter's does."""
    counts = column[~np.isnan(column)]
    return len(counts) > 2 and np.abs(np.median(counts)) > _HIGH * np.abs(np.diff(counts)).mean() > 0


def never_falls(column: np.ndarray) -> bool:
    counts = column[(column != 0) & ~np.isnan(column)]
    return len(counts) > len(column) / 2 and bool((np.diff(counts) >= 0).all())


def use_between(seconds: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the readings that can be believed, and the use from each to the next.

    The use is NaN where the meter was changed.
    """
    if len(counts) < 2 or (not is_register(counts) and stands_high(counts)):
        return np.arange(len(counts)), np.diff(counts)
    kept = np.flatnonzero(counts != 0)
    steps, spans = np.diff(counts[kept]), np.diff(seconds[kept])
    if not (steps > 0).any():
        return kept, np.zeros(len(steps))
    usual = np.quantile(steps[steps > 0], 0.9, method="lower")
    kept = np.flatnonzero(~_false_zeros(counts, usual))
    kept = kept[~_glitches(counts[kept], usual)]
    counts, spans = counts[kept], np.diff(seconds[kept])
    steps = np.diff(counts)
    most = _PLAUSIBLE * usual * np.maximum(spans / np.median(spans), 1)
    is_jump = steps > _HIGH / _PLAUSIBLE * most
    breaks = np.flatnonzero(
        is_jump | (steps < -_PLAUSIBLE * most) | ((steps < 0) & (counts[1:] < counts[:-1] / 2))
    )
    # After a small dip, nothing is used until the register passes its old mark.
    highest = np.concatenate([np.maximum.accumulate(part) for part in np.split(counts, breaks + 1)])
    use = np.diff(highest)
    before, after = highest[breaks], counts[breaks + 1]
    rolled = 10 ** np.ceil(np.log10(np.maximum(before, 1))) - before + after
    is_roll_over = (rolled <= most[breaks]) & (before > _HIGH * usual)
    use[breaks] = np.where(is_roll_over, rolled, np.where(np.abs(after) <= most[breaks], after, np.nan))
    return kept, use


def _false_zeros(counts: np.ndarray, usual: float) -> np.ndarray:
    """A zero is true only where the count goes on from there."""
    others = np.flatnonzero(counts)
    following = others.searchsorted(np.arange(len(counts)))
    padded = np.concatenate([[np.inf], counts[others], [np.inf]])
    before, after = padded[following], padded[following + 1]
    return (counts == 0) & ~((after < before) & (after <= _PLAUSIBLE**2 * usual))


def _glitches(counts: np.ndarray, usual: float) -> np.ndarray:
    """The readings from a leap to the leap that takes the register back to where it was."""
    steps, wrong = np.diff(counts), np.zeros(len(counts), bool)
    for at in np.flatnonzero(steps < -usual).tolist():
        fall, start = -steps[at], max(at - _GLITCH_READINGS, 0)
        later = steps[at + 1 : at + _GLITCH_READINGS]
        back = np.flatnonzero((later >= 0.8 * fall) & (counts[at + 2 : at + 2 + len(later)] >= counts[at]))
        up = np.flatnonzero(
            (steps[start:at] >= 0.8 * fall) & (counts[start:at] <= counts[at + 1]) & ~wrong[start:at]
        )
        if (
            len(up)
            and (not len(back) or at - start - up[-1] <= back[0] + 1)
            and counts[at + 1] > _PLAUSIBLE * usual
        ):
            wrong[start + up[-1] + 1 : at + 1] = True
        elif len(back):
            wrong[at + 1 : at + back[0] + 2] = True
    return wrong
