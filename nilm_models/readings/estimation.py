"""From a regular series of mains readings to each appliance's watts."""

from collections.abc import Iterator

import numpy as np

from nilm_etl.parsing.dates import DAY_S
from nilm_models.ensemble.fusion import Vote
from nilm_models.model.readings import ReadingsModel, Resolution
from nilm_models.readings.cycling import lacks_cycles
from nilm_models.readings.habits import POSSIBLE, with_habits
from nilm_models.readings.trees import tree_inputs

_BLOCK = 2**14  # readings at a time, so that a network's layers stay in the cache

# An appliance counts as on from the first chance, and gets its whole power from the second. F1 is best
# when doubtful cases count as on, and the absolute error is least when they get little power.
_ON_FROM, _WHOLE_FROM = 0.27, 0.7
_JUST_ON = 1.05  # times the threshold


def estimate(
    model: ReadingsModel, resolution: Resolution, mains_w: np.ndarray, first: int = 0
) -> dict[str, np.ndarray]:
    """The watts of each appliance of `resolution`, seen or not, with NaN where the mains has it.

    `first` is the number of the first reading since 1970. A network treats readings by their place in its
    stride, so this makes the result the same wherever a file begins.
    """
    estimates = {name: 0 * mains_w.astype(np.float32) for name in resolution.on_w}
    if not (blocks := list(_possible(model, resolution, mains_w, first))):
        return estimates
    appliances, rows, chances, powers_w = map(np.concatenate, zip(*blocks, strict=True))
    days = (first + rows) * resolution.interval_s // DAY_S
    for index, (name, on_w) in enumerate(resolution.on_w.items()):
        own = np.flatnonzero(appliances == index)
        chance = with_habits(rows[own], days[own], chances[own], powers_w[own])
        share = ((chance - _ON_FROM) / (_WHOLE_FROM - _ON_FROM)).clip(0, 1)
        estimates[name][rows[own]] = np.maximum(share * powers_w[own], _JUST_ON * on_w) * (chance > _ON_FROM)
    if resolution.cycling:
        has_cycles = ~lacks_cycles(mains_w, first, resolution.interval_s)
        estimates |= {name: estimates[name] * has_cycles for name in resolution.cycling}
    return estimates


def _possible(
    model: ReadingsModel, resolution: Resolution, mains_w: np.ndarray, first: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """For each block, the appliance, row, chance and power of whatever some member thinks may be on."""
    gaps, stride = np.isnan(mains_w), resolution.stride
    if gaps.all():
        return
    margin, lead = resolution.reach + -resolution.reach % stride, first % stride
    padded = np.pad(_filled(mains_w, gaps), (margin + lead, margin + -(lead + len(gaps)) % stride), "edge")
    for start in range(-lead, len(gaps), _BLOCK):
        low, high = max(start, 0), min(start + _BLOCK, len(gaps))
        if not gaps[low:high].all():
            block = padded[start + lead :][: _BLOCK + 2 * margin]
            asked = low + np.flatnonzero(~gaps[low:high])
            appliances, rows, *answers = _block_answers(model, resolution, block, asked - start + margin)
            yield appliances, rows + start - margin, *answers


def _block_answers(
    model: ReadingsModel, resolution: Resolution, mains_w: np.ndarray, asked: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Members vote on each reading by entropy. The power is that of the networks that take it to be on."""
    on, power_w = model.ask_networks(resolution.interval_s, mains_w)
    appliances, places = np.nonzero(on.max(axis=0)[:, asked] > POSSIBLE)
    rows, trees = asked[places], [model.members(resolution.interval_s, name) for name in resolution.on_w]
    chances, powers_w = on[:, appliances, rows], power_w[:, appliances, rows]
    judged = np.array([bool(it) for it in trees])[appliances]
    features, owners = tree_inputs(mains_w, resolution, rows[judged]), appliances[judged]
    fused = np.empty(len(rows))
    for index in np.unique(appliances):
        own = appliances == index
        opinions = [model.ask_trees(member, features[owners == index]) for member in trees[index]]
        votes = np.vstack([chances[:, own], *opinions])
        # With the rows last in memory, sums over the few members and classes are quick.
        fused[own] = Vote().fuse(np.stack([1 - votes, votes]).T).probabilities[:, 1]
    return appliances, rows, fused, np.maximum((chances * powers_w).sum(axis=0) / chances.sum(axis=0), 1)


def _filled(mains_w: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Each gap takes the nearest reading, so that its ends do not look like switchings."""
    read, missing = np.flatnonzero(~gaps), np.flatnonzero(gaps)
    filled = mains_w.astype(np.float32)
    filled[missing] = mains_w[read[((read[1:] + read[:-1]) / 2).searchsorted(missing)]]
    return filled
