"""The period and phase of a short piece of mains voltage, down to a single cycle."""

from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import kernel, scanning_helper, scanning_kernel

# Odd harmonics only: with even ones, one cycle could be fitted equally well at any period.
_ORDERS = 4
_SLOPE, _VALUES = 1 + 2 * _ORDERS, 2 + 2 * _ORDERS  # the rows after the constant, cosines and sines
_RIDGE = 1e-9  # keeps a flat or hopeless signal from making the equations singular
_POINTS_PER_CYCLE = 64  # ample for the seventh harmonic; more would only cost time
_MOST_STEPS = 12
_LARGEST_MOVE, _SETTLED_MOVE = 0.1, 1e-6  # shares of the frequency; a larger move could reach another minimum


class MainsFit(NamedTuple):
    period: float  # samples
    crossing: float  # samples from the start to one of the fundamental's rising zeros
    purity: float  # the fundamental's share of the variance
    distortion: float  # the third, fifth and seventh harmonics together, over the fundamental


@kernel
def level(voltage: np.ndarray) -> tuple[float, float]:
    """The mean, and the RMS about it."""
    mean = squares = 0.0
    for index in range(voltage.size):
        mean += voltage[index]
    mean /= voltage.size
    for index in range(voltage.size):
        squares += (voltage[index] - mean) * (voltage[index] - mean)
    return mean, np.sqrt(squares / voltage.size)


@scanning_kernel
def rough_period(voltage: np.ndarray, mean: float, rms: float) -> float:
    """From swings across half of the RMS; NaN without three swings."""
    high, low = mean + rms / 2, mean - rms / 2
    swings, first, last = -1, 0, 0  # reaching either side for the first time is no swing
    above, below = high, low
    for index in range(voltage.size):
        if voltage[index] > above or voltage[index] < below:
            above, below = (np.inf, low) if voltage[index] > above else (high, -np.inf)
            swings += 1
            first = index if swings == 1 else first
            last = index if swings & 1 else last
    return (last - first) / ((swings - 1) // 2) if swings >= 3 else np.nan


def fit_mains(voltage: np.ndarray, period: float, *, refine: bool) -> MainsFit:
    """Least-squares fit at `period`; with `refine`, Gauss-Newton steps move the period from there."""
    size = max(1, int(period / _POINTS_PER_CYCLE))
    series, system = np.empty((_VALUES + 1, voltage.size // size)), np.zeros((_VALUES + 1, _VALUES + 1))
    return MainsFit(*_fit(voltage, float(period), size, _MOST_STEPS if refine else 0, series, system))


@scanning_helper
def _fill_terms(series: np.ndarray, angle_step: float, weights: np.ndarray) -> None:
    """Rows: a constant, each order's cosine and sine, and the fit's derivative by `angle_step`."""
    count = series.shape[1]
    middle, advance = (count - 1) / 2, complex(np.cos(angle_step), np.sin(angle_step))
    turn = complex(np.cos(angle_step * middle), -np.sin(angle_step * middle))
    for index in range(count):
        phasor, slope = turn, 0.0
        for k in range(_ORDERS):
            series[1 + 2 * k, index], series[2 + 2 * k, index] = phasor.real, phasor.imag
            slope += (2 * k + 1) * (weights[2 + 2 * k] * phasor.real - weights[1 + 2 * k] * phasor.imag)
            phasor *= turn * turn
        series[0, index], series[_SLOPE, index] = 1.0, (index - middle) * slope
        turn *= advance


@scanning_helper
def _solve(system: np.ndarray, terms: int) -> None:
    """Solve normal equations, given by their upper triangle and last column, into their last row."""
    for pivot in range(terms):
        system[pivot, pivot] += _RIDGE
        for row in range(pivot + 1, terms):
            factor = system[pivot, row] / system[pivot, pivot]
            for column in range(row, _VALUES + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(terms - 1, -1, -1):
        rest = system[row, _VALUES]
        for column in range(row + 1, terms):
            rest -= system[row, column] * system[_VALUES, column]
        system[_VALUES, row] = rest / system[row, row]


@kernel
def _fit(
    voltage: np.ndarray, period: float, size: int, most_steps: int, series: np.ndarray, system: np.ndarray
) -> tuple[float, float, float, float]:
    """Fit the means of `size` samples each. `series` and `system` are room to work in."""
    count, values, weights = series.shape[1], series[_VALUES], system[_VALUES]
    mean = squares = 0.0
    for index in range(count):
        values[index] = _mean(voltage, index * size, size)
        mean += values[index] / count
    for index in range(count):
        squares += (values[index] - mean) * (values[index] - mean)
    step = 2 * np.pi * size / period
    for attempt in range(1 + most_steps):
        terms = _SLOPE + (attempt > 0)  # the derivative needs a first fit
        _fill_terms(series, step, weights)
        for row in range(terms):
            for column in range(row, _VALUES + 1):
                one, other, product = series[row], series[column], 0.0
                for index in range(count):
                    product += one[index] * other[index]
                system[row, column] = product
        _solve(system, terms)
        if attempt:
            step += min(max(weights[_SLOPE], -_LARGEST_MOVE * step), _LARGEST_MOVE * step)
            if abs(weights[_SLOPE]) < _SETTLED_MOVE * step:
                break
    fundamental, harmonics = weights[1] * weights[1] + weights[2] * weights[2], 0.0
    for term in range(3, _SLOPE):
        harmonics += weights[term] * weights[term]
    if not fundamental + harmonics + step < np.inf:
        return period, 0.0, 0.0, 0.0
    period = 2 * np.pi * size / step
    crossing = (count * size - 1) / 2 - np.arctan2(weights[1], weights[2]) / (2 * np.pi) * period
    purity = fundamental / 2 / max(squares / count, 1e-30)
    return period, crossing, purity, np.sqrt(harmonics / max(fundamental, 1e-30))


@scanning_helper
def _mean(voltage: np.ndarray, first: int, size: int) -> float:
    total = 0.0
    for index in range(first, first + size):
        total += voltage[np.uint64(index)]
    return total / size
