"""Which of a batch's clusters are real levels of the load, and which only cut its noise in pieces."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from nilm_models.patterns.methods.centres import Clustering, join, settle, valley
from nilm_models.patterns.online.scaling import LEAST_OF_LOAD, Range

_LEAST_OF_GAP = 0.3  # of the squared gap between two centres; this much must lie in loads that really differ
# Readings between two centres, over those at the sparser: plainly fewer, or fewer beyond chance.
_DEEP_VALLEY, _SHALLOW_VALLEY, _VALLEY_ERRORS = 0.25, 0.7, 3.0
_PERSISTENT = 0.4  # a correlation of neighbouring readings that chance does not reach in a week of hours
_PERSISTENCE_READINGS = 1024


def persists(rows: np.ndarray) -> np.ndarray:
    """With no days to show a schedule, a load is more than noise if each reading is like the last."""
    offsets = rows[-_PERSISTENCE_READINGS:] - rows[-_PERSISTENCE_READINGS:].mean(axis=0)
    alike = np.einsum("ij,ij->j", offsets[1:], offsets[:-1])
    return alike > _PERSISTENT * np.einsum("ij,ij->j", offsets, offsets)


def merge_noise(found: Clustering, columns: np.ndarray, seen: Range, scheduled: np.ndarray) -> Clustering:
    """Merge the clusters that neither a `scheduled` load nor a lack of readings between them tells apart."""
    while pair := _nearest_noise(found, columns, seen, scheduled):
        centres, labels, counts, _ = settle(
            columns, join(found.centres.copy(), found.counts + 1e-9, *pair), 1
        )
        found = replace(found, centres=centres, labels=labels, counts=counts)
    return found


def _nearest_noise(
    found: Clustering, columns: np.ndarray, seen: Range, scheduled: np.ndarray
) -> tuple[int, int] | None:
    levels = seen.unscale(found.centres)
    least = LEAST_OF_LOAD * np.maximum(np.abs(levels)[:, None], np.abs(levels))
    squares = (found.centres[:, None] - found.centres) ** 2
    gaps, real = squares.sum(axis=2), squares * (np.abs(levels[:, None] - levels) > least)
    apart, on_schedule = real.sum(axis=2) > _LEAST_OF_GAP * gaps, real @ scheduled > _LEAST_OF_GAP * gaps
    doubtful = [pair for pair in combinations(range(len(levels)), 2) if not on_schedule[pair]]
    for pair in sorted(doubtful, key=lambda pair: gaps[pair]):
        if not apart[pair]:
            return pair
        thinnest, sparser = valley(columns, found.centres, found.labels, found.counts, pair, gaps[pair])
        beyond_chance = sparser - thinnest > _VALLEY_ERRORS * np.sqrt(sparser + thinnest)
        if thinnest > (_SHALLOW_VALLEY if beyond_chance else _DEEP_VALLEY) * sparser:
            return pair
    return None
