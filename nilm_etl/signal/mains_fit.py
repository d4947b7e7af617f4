"""The period and phase of a short piece of mains voltage, down to a single cycle."""

from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import kernel

# Odd harmonics only: with even ones, one cycle could be fitted equally well at any period.
_ORDERS = 4
_TERMS = 1 + 2 * _ORDERS
_POINTS_PER_CYCLE = 64  # ample for the seventh harmonic; more would only cost time
_MOST_STEPS = 12
_LARGEST_MOVE, _SETTLED_MOVE = 0.1, 1e-6  # shares of the frequency; a larger move could reach another minimum


class MainsFit(NamedTuple):
    period: float  # samples
    crossing: float  # samples from the start to one of the fundamental's rising zeros
    purity: float  # the fundamental's share of the variance
    distortion: float  # the third, fifth and seventh harmonics together, over the fundamental


@kernel
def level_and_period(voltage: np.ndarray) -> tuple[float, float]:
    """RMS about the mean, and the period from swings across half of it; NaN without three swings."""
    mean = 0.0
    for value in voltage:
        mean += value
    mean /= voltage.size
    squares = 0.0
    for value in voltage:
        squares += (value - mean) ** 2
    rms = np.sqrt(squares / voltage.size)
    side = 0
    swings = 0
    first = last = 0
    for index in range(voltage.size):
        value = voltage[index] - mean
        if abs(value) > rms / 2 and value * side <= 0:
            if side != 0:
                swings += 1
                first = index if swings == 1 else first
                last = index if swings % 2 == 1 else last
            side = 1 if value > 0 else -1
    return rms, (last - first) / ((swings - 1) // 2) if swings >= 3 else np.nan


@kernel
def _block_means(voltage: np.ndarray, size: int) -> np.ndarray:
    means = np.zeros(voltage.size // size)
    for block in range(means.size):
        for value in voltage[block * size : (block + 1) * size]:
            means[block] += value / size
    return means


@kernel
def _design(count: int, angle_step: float, weights: np.ndarray) -> np.ndarray:
    """Columns: a constant, each order's cosine and sine, and the fit's derivative by `angle_step`."""
    design = np.zeros((count, _TERMS + 1))
    for index in range(count):
        time = index - (count - 1) / 2
        turn = complex(np.cos(angle_step * time), np.sin(angle_step * time))
        phasor = turn
        design[index, 0] = 1.0
        for k in range(_ORDERS):
            design[index, 1 + 2 * k] = phasor.real
            design[index, 2 + 2 * k] = phasor.imag
            slope = weights[2 + 2 * k] * phasor.real - weights[1 + 2 * k] * phasor.imag
            design[index, _TERMS] += (2 * k + 1) * time * slope
            phasor *= turn * turn
    return design


def _solve(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    # The ridge keeps a flat or hopeless signal from making the system singular.
    normal = design.T @ design
    normal.flat[:: len(normal) + 1] += 1e-9
    return np.linalg.solve(normal, design.T @ values)


def fit_mains(voltage: np.ndarray, period: float, *, refine: bool) -> MainsFit:
    """Least-squares fit at `period`; with `refine`, Gauss-Newton steps move the period from there."""
    size = max(1, int(period / _POINTS_PER_CYCLE))
    values = _block_means(voltage, size)
    step = 2 * np.pi * size / period
    weights = _solve(_design(values.size, step, np.zeros(_TERMS))[:, :_TERMS], values)
    for _ in range(_MOST_STEPS if refine else 0):
        weights = _solve(_design(values.size, step, weights), values)
        step += min(max(weights[_TERMS], -_LARGEST_MOVE * step), _LARGEST_MOVE * step)
        if abs(weights[_TERMS]) < _SETTLED_MOVE * step:
            break
    period = 2 * np.pi * size / step
    middle = (values.size * size - 1) / 2
    crossing = middle - np.arctan2(weights[1], weights[2]) / (2 * np.pi) * period
    fundamental, harmonics = weights[1:3] @ weights[1:3], weights[3:_TERMS] @ weights[3:_TERMS]
    purity = fundamental / 2 / max(values.var(), 1e-30)
    distortion = np.sqrt(harmonics / max(fundamental, 1e-30))
    return MainsFit(float(period), float(crossing), float(purity), float(distortion))
