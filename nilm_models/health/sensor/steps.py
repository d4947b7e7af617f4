"""What a switching shows of the clamp that measured it."""

import numpy as np

from nilm_etl.mains import side_waves
from nilm_etl.signal.legs import FUNDAMENTAL

TRAITS = np.dtype(
    [
        ("place", np.int64),  # in its track's seconds
        ("change_w", float),
        ("change_va", complex),  # of the fundamental; inductive is positive
        ("change_v", float),  # RMS
        ("distortion", float),  # the change's other harmonics, over its fundamental
        ("overshoot", float),  # its highest current, over the settled one
        ("residue_likeness", float),  # 1 if the current that does no work stays, and -1 if it is inverted
        ("partners", np.int64),  # the other channels that have a step of its size at that moment
    ]
)

_TINY = 1e-12


def step_traits(steps: np.ndarray, places: np.ndarray) -> np.ndarray:
    traits = np.zeros(len(steps), TRAITS)
    before, after = side_waves(steps)
    change = after[:, 1] - before[:, 1]
    # A product this small costs BLAS more in waking its threads than in work.
    volts, amps = (np.einsum("sp,p", it, FUNDAMENTAL) for it in (after[:, 0], change))
    traits["place"] = places
    traits["change_w"] = (steps["after_va"] - steps["before_va"]).real
    traits["change_va"] = volts * amps.conjugate()
    traits["change_v"] = _rms(after[:, 0]) - _rms(before[:, 0])
    traits["distortion"] = np.sqrt(np.maximum((_rms(change) / (np.abs(amps) + _TINY)) ** 2 - 1, 0))
    traits["overshoot"] = steps["peak_a"] / (steps["settled_a"] + _TINY)
    first, second = _residue(before), _residue(after)
    traits["residue_likeness"] = np.mean(first * second, axis=1) / (_rms(first) * _rms(second) + _TINY)
    return traits


def _rms(waves: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.square(waves, dtype=float), axis=1))


def _residue(waves: np.ndarray) -> np.ndarray:
    """The current, less that of a resistor which draws the same power."""
    volts, amps = waves[:, 0], waves[:, 1]
    return amps - volts * (np.mean(volts * amps, axis=1) / (_rms(volts) ** 2 + _TINY))[:, None]
