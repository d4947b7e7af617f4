"""Windowed-sinc tables, which let kernels read a signal between its samples.

A table has a row for each fraction of a sample, from 0 to 1 inclusive. With `2 * half` columns,
they stand for the samples from `half - 1` before the whole part of a position to `half` after it.
"""

from functools import cache, lru_cache

import numpy as np

from nilm_etl.signal.simd import aligned_copy

_FRACTIONS = 2048
_KAISER_BETA = 7.0  # ripple of 0.03% up to 0.36 of the output rate, with 16 lobes
LOBES = 16
_EDGE_HALF = 8


def _windowed_sinc(distance: np.ndarray, reach: float, beta: float) -> np.ndarray:
    inside = np.clip(1 - (distance / reach) ** 2, 0, None)
    return np.sinc(distance) * np.i0(beta * np.sqrt(inside)) * (inside > 0)


def _distances(fractions: int, half: int) -> np.ndarray:
    return np.linspace(0, 1, fractions + 1)[:, None] - np.arange(1 - half, half + 1)


@lru_cache(maxsize=32)
def interpolation_table(decimation: float) -> np.ndarray:
    """Weights that interpolate, and filter out what a rate `decimation` times lower cannot hold."""
    half = LOBES // 2 * int(np.ceil(decimation))
    distance = _distances(int(np.ceil(_FRACTIONS / decimation)), half) / decimation
    weights = _windowed_sinc(distance, LOBES / 2, _KAISER_BETA)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@cache
def edge_table() -> np.ndarray:
    """Weights that turn the sum of samples up to a position into the integral up to it."""
    grid = np.linspace(-_EDGE_HALF, _EDGE_HALF, 2 * _EDGE_HALF * _FRACTIONS + 1)
    pulse = _windowed_sinc(grid, _EDGE_HALF, _KAISER_BETA)
    step = (np.cumsum(pulse) - pulse / 2) / pulse.sum()
    already_summed = np.arange(1 - _EDGE_HALF, _EDGE_HALF + 1) <= 0
    return aligned_copy(np.interp(_distances(_FRACTIONS, _EDGE_HALF), grid, step) - already_summed)
