"""The feature row of a cycle: powers from its levels, harmonics from its aligned wave."""

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.core.jit import inline_helper, kernel_floats, scanning_kernel
from nilm_etl.signal.columns import FEATURE_NAMES, HARMONICS, POINTS
from nilm_etl.signal.levels import I_PEAK, I_RMS, I_SPAN, LEVEL_COUNT, POWER, V_RMS, measure_waves
from nilm_etl.signal.simd import SIMD_WIDTH, aligned_copy, load, splat, total

_FEATURE_COUNT = len(FEATURE_NAMES)
_FIRST_HARMONIC = FEATURE_NAMES.index("i_h1_rms")
_ANGLES = 2 * np.pi * np.outer(np.arange(1, HARMONICS + 1), np.arange(POINTS)) / POINTS
# Scaled so that a coefficient's magnitude is the harmonic's RMS.
_BASIS = aligned_copy(np.stack([np.cos(_ANGLES), -np.sin(_ANGLES)], axis=1) * np.sqrt(2) / POINTS)


@inline_helper
def _phasor(waves: np.ndarray, first: int, basis: np.ndarray, order: int) -> complex:
    """Half a period on, an odd order is inverted and an even one is the same."""
    real = imaginary = splat(0)
    sign = splat(-1 if order & 1 else 1)
    for point in range(0, POINTS // 2, SIMD_WIDTH):
        both = load(waves, first + point) + sign * load(waves, first + POINTS // 2 + point)
        real += both * load(basis, (2 * order - 2) * POINTS + point)
        imaginary += both * load(basis, (2 * order - 1) * POINTS + point)
    return complex(np.float64(total(real)), np.float64(total(imaginary)))


@inline_helper
def _harmonic_rms(waves: np.ndarray, first: int, basis: np.ndarray, fundamental: complex) -> float:
    """What a wave holds beyond its fundamental is all its other harmonics together."""
    real, imaginary, squares = splat(fundamental.real * POINTS), splat(fundamental.imag * POINTS), splat(0)
    for point in range(0, POINTS, SIMD_WIDTH):
        rest = (
            load(waves, first + point) - real * load(basis, point) - imaginary * load(basis, POINTS + point)
        )
        squares += rest * rest
    return np.sqrt(total(squares) / POINTS)


@inline_helper
def _magnitude(phasor: complex) -> float:
    return np.sqrt(phasor.real * phasor.real + phasor.imag * phasor.imag)


@inline_helper
def _ratio(numerator: float, denominator: float) -> float:
    """No current has no crest, power factor or distortion."""
    return 0.0 if denominator == 0 else numerator / denominator


@scanning_kernel
def _features(
    waves: np.ndarray,
    levels: np.ndarray,
    frequency_hz: np.ndarray,
    basis: np.ndarray,
    features: np.ndarray,
    referred: np.ndarray,
) -> None:
    """Fill in the rows but for their phases, and the real and imaginary parts that give those."""
    for cycle in range(waves.shape[0]):
        row, amps = features[cycle], (2 * cycle + 1) * POINTS
        v1 = _phasor(waves, amps - POINTS, basis, 1)
        turn_back = v1.conjugate() * _ratio(1.0, _magnitude(v1))
        reference = i1 = complex(1.0)
        for order in range(1, HARMONICS + 1):
            reference *= turn_back
            phasor = _phasor(waves, amps, basis, order)
            i1 = phasor if order == 1 else i1
            row[_FIRST_HARMONIC + 2 * order - 2] = _magnitude(phasor)
            referred[0, cycle, order - 1] = (
                phasor * reference
            ).real + 0.0  # no current has the phase 0, not pi
            referred[1, cycle, order - 1] = (phasor * reference).imag
        apparent = levels[cycle, V_RMS] * levels[cycle, I_RMS]
        active = min(max(levels[cycle, POWER], -apparent), apparent)
        row[0] = frequency_hz[cycle]
        row[1] = levels[cycle, V_RMS]
        row[2] = levels[cycle, I_RMS]
        row[3] = levels[cycle, I_SPAN]
        row[4] = _ratio(levels[cycle, I_PEAK], levels[cycle, I_RMS])
        row[5] = active
        row[6] = apparent
        row[7] = np.sqrt((apparent - active) * (apparent + active))
        row[8] = (v1 * i1.conjugate()).imag
        row[9] = _ratio(active, apparent)
        row[10] = _ratio(_harmonic_rms(waves, amps, basis, i1), _magnitude(i1))


def features_from(waves: np.ndarray, levels: np.ndarray, frequency_hz: np.ndarray) -> np.ndarray:
    """Rows in the order of `FEATURES`."""
    features = np.empty((len(waves), _FEATURE_COUNT), np.float32)
    referred = np.empty((2, len(waves), HARMONICS), np.float32)
    _features(waves, levels, frequency_hz, _BASIS, features, referred)
    # NumPy's arctangent is vectorised and Numba's is not.
    features[:, _FIRST_HARMONIC + 1 :: 2] = np.arctan2(referred[1], referred[0], out=referred[0])
    return features


def as_waves(waves: ArrayLike) -> np.ndarray:
    """Waves in the layout that the kernels take."""
    array = kernel_floats(waves)
    if array.shape[1:] != (2, POINTS):
        raise InputError(f"waves must have shape (cycles, 2, {POINTS}), not {array.shape}")
    return array


def describe(waves: ArrayLike, frequency_hz: ArrayLike) -> np.ndarray:
    """Feature rows for waves that were averaged, subtracted or augmented, and so have no raw samples.

    Parameters
    ----------
    waves : array_like of shape (cycles, 2, POINTS)
        Volts and amps over each cycle.
    frequency_hz : float or array_like
        The mains frequency, of all waves or of each.

    Returns
    -------
    ndarray of shape (cycles, features)
        In the order and the units of `FEATURES`.

    Raises
    ------
    InputError
        If the waves have another shape.
    """
    array = as_waves(waves)
    frequencies = np.broadcast_to(np.asarray(frequency_hz, np.float64), len(array)).copy()
    levels = np.empty((len(array), LEVEL_COUNT))
    measure_waves(array, levels)
    return features_from(array, levels, frequencies)
