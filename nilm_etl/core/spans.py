"""Spans of time or of indices, each as its start and its stop."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

Bound = TypeVar("Bound", int, float)


def hull(one: tuple[Bound, Bound], other: tuple[Bound, Bound]) -> tuple[Bound, Bound]:
    return min(one[0], other[0]), max(one[1], other[1])


def union(spans: Iterable[tuple[Bound, Bound]], within: float = 0) -> list[tuple[Bound, Bound]]:
    """In order, with those that touch or are at most `within` apart joined."""
    joined: list[tuple[Bound, Bound]] = []
    for span in sorted(spans):
        is_near = joined and span[0] <= joined[-1][1] + within
        joined.append(hull(joined.pop(), span) if is_near else span)
    return joined


def true_spans(mask: np.ndarray) -> np.ndarray:
    """The first index and the stop of each unbroken span of True, as rows."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
