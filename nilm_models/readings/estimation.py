"""From a regular series of mains readings to each appliance's watts."""

import numpy as np

from nilm_models.ensemble.fusion import Vote
from nilm_models.model.readings import ReadingsModel, Resolution

_BLOCK = 2**14  # readings at a time, so that a network's layers stay in the cache

# An appliance counts as on from the first chance, and gets its whole power from the second. F1 is best
# when doubtful cases count as on, and the absolute error is least when they get little power.
_ON_FROM, _WHOLE_FROM = 0.35, 0.75
_JUST_ON = 1.05  # times the threshold


def estimate(
    model: ReadingsModel, resolution: Resolution, mains_w: np.ndarray, first: int = 0
) -> dict[str, np.ndarray]:
    """The watts of each appliance of `resolution`, seen or not, with NaN where the mains has it.

    `first` is the number of the first reading since 1970. A network treats readings by their place in its
    stride, so this makes the result the same wherever a file begins.
    """
    gaps, stride = np.isnan(mains_w), resolution.stride
    watts = np.zeros((len(resolution.on_w), len(mains_w)), np.float32)
    if not gaps.all():
        margin = resolution.reach + -resolution.reach % stride
        lead = first % stride
        padded = np.pad(
            _filled(mains_w, gaps), (margin + lead, margin + -(lead + len(gaps)) % stride), "edge"
        )
        for start in range(-lead, len(gaps), _BLOCK):
            rows = slice(max(start, 0), min(start + _BLOCK, len(gaps)))
            if not gaps[rows].all():
                block = padded[start + lead :][: _BLOCK + 2 * margin]
                kept = slice(margin + rows.start - start, margin + rows.stop - start)
                on, power_w = model.ask(resolution.interval_s, block)
                watts[:, rows] = _fused(on[..., kept], power_w[..., kept], resolution)
    watts[:, gaps] = np.nan
    return dict(zip(resolution.on_w, watts, strict=True))


def _filled(mains_w: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Each gap takes the nearest reading, so that its ends do not look like switchings."""
    read, missing = np.flatnonzero(~gaps), np.flatnonzero(gaps)
    filled = mains_w.astype(np.float32)
    filled[missing] = mains_w[read[((read[1:] + read[:-1]) / 2).searchsorted(missing)]]
    return filled


def _fused(on: np.ndarray, power_w: np.ndarray, resolution: Resolution) -> np.ndarray:
    """Members vote on each reading by entropy. The power is the mean of those that take it to be on."""
    watts = np.zeros(on.shape[1:], np.float32)
    appliance, reading = np.nonzero(on.max(axis=0) > _ON_FROM)
    chances, powers_w = on[:, appliance, reading].T, power_w[:, appliance, reading].T
    vote = Vote().fuse(np.stack([1 - chances, chances], axis=-1))
    chance = vote.probabilities[:, 1]
    if_on_w = (vote.weights * chances * powers_w).sum(axis=1) / chance
    share = ((chance - _ON_FROM) / (_WHOLE_FROM - _ON_FROM)).clip(0, 1)
    least_w = _JUST_ON * np.array(list(resolution.on_w.values()))[appliance]
    watts[appliance, reading] = np.maximum(share * if_on_w, least_w) * (chance > _ON_FROM)
    return watts
