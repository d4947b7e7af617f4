"""More appliances than were recorded: blends of neighbours, in other sizes and on other sockets."""

from dataclasses import dataclass

import numpy as np

from nilm_models.ensemble.folds import balanced_weights
from nilm_models.model.inputs import ORDERS, Harmonics

# Blending. A type may have several modes, so a row moves only towards the nearest of a few others.
_PARTNERS_TRIED = 4
_SIZE_WEIGHT = 0.3  # of log current, beside the distance between shapes
_SAME_GROUP_PENALTY = 10  # more than any real distance, so that a partner comes from elsewhere if it can
_BLEND_SHARES = (-0.1, 0.5)  # from just beyond the row itself to halfway

# Standard deviations between units of one make.
_DISTORTION_SPREAD = 0.05  # log gain of all the load's own harmonics
_HARMONIC_SPREAD = 0.025  # log gain and radians of each one
_SIZE_SPREAD = 0.1  # log current
_PHASE_SPREAD = 0.005  # radians of the fundamental, as between clamps
_SENSOR_NOISE_A = 0.00025

# Other sockets, and the noise of a difference taken from a busy mains.
_VOLTAGE_SPREAD = 0.03  # log volts
_MAINS_NOISE_A = (1e-3, 3e-2)
_MOST_NOISE_SHARE = 0.03  # of the load's current, so that a small load is not drowned


@dataclass(frozen=True)
class Augmentation:
    """How training adds to the recorded examples.

    Parameters
    ----------
    draws : int
        Rows to add, evenly across types and sites. At least half as many as were recorded are added.
    vary : bool
        Whether draws vary in size, phase and distortion, as units of one make do.
    blend : bool
        Whether draws move towards a similar appliance of their type at another site.
    rough_share : float
        The share of the draws that get another socket's voltage, and the share that get a mains' noise.
    keep_recorded : bool
        Whether the recorded rows are learned beside the draws. Without them, types and sites weigh alike.
    """

    draws: int = 8000
    vary: bool = True
    blend: bool = True
    rough_share: float = 0.08
    keep_recorded: bool = True


def augment(
    harmonics: Harmonics, truth: np.ndarray, groups: np.ndarray, how: Augmentation, seed: int
) -> tuple[Harmonics, np.ndarray]:
    """The recorded rows, if kept, followed by the drawn ones, with the class of each."""
    random = np.random.default_rng(seed)
    count = max(how.draws, len(truth) // 2)
    rows = np.searchsorted(balanced_weights(truth, groups).cumsum(), (np.arange(count) + 0.5) / count)
    drawn = harmonics[rows]
    if how.blend:
        drawn = _blend(drawn, truth[rows], groups[rows], random)
    if how.vary:
        drawn = _vary(drawn, random)
    drawn = disturb(drawn, how.rough_share, random)
    if not how.keep_recorded:
        return drawn, truth[rows]
    voltage, current = (
        np.vstack([harmonics.voltage, drawn.voltage]),
        np.vstack([harmonics.current, drawn.current]),
    )
    return Harmonics(voltage, current), np.concatenate([truth, truth[rows]])


def _blend(drawn: Harmonics, truth: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> Harmonics:
    shapes, sizes = drawn.current / drawn.amps[:, None], np.log(drawn.amps)
    others = np.empty((len(truth), _PARTNERS_TRIED), dtype=int)
    for label in np.unique(truth):
        rows = np.flatnonzero(truth == label)
        others[rows] = random.choice(rows, (len(rows), _PARTNERS_TRIED))
    apart = np.linalg.norm(shapes[others] - shapes[:, None], axis=2)
    apart += _SIZE_WEIGHT * np.abs(sizes[others] - sizes[:, None])
    nearest = (apart + _SAME_GROUP_PENALTY * (groups[others] == groups[:, None])).argmin(axis=1)
    partners = others[np.arange(len(truth)), nearest]
    share = random.uniform(*_BLEND_SHARES, (len(truth), 1))

    def between(values: np.ndarray) -> np.ndarray:
        return (1 - share) * values + share * values[partners]

    return Harmonics(between(drawn.voltage), between(shapes) * np.exp(between(sizes[:, None])))


def _vary(drawn: Harmonics, random: np.random.Generator) -> Harmonics:
    column, table = (len(drawn), 1), drawn.current.shape
    gains = np.exp(
        random.normal(0, _DISTORTION_SPREAD, column) + _HARMONIC_SPREAD * _complex_noise(random, table)
    )
    current = drawn.current + drawn.own_current * (gains - 1)
    current *= np.exp(
        random.normal(0, _SIZE_SPREAD, column) + 1j * random.normal(0, _PHASE_SPREAD, column) * ORDERS
    )
    current += _SENSOR_NOISE_A * _complex_noise(random, table)
    plug = random.choice([1, -1], column) ** (ORDERS + 1)  # turned round, it negates the even harmonics
    return Harmonics(drawn.voltage * plug, current * plug)


def disturb(drawn: Harmonics, share: float, random: np.random.Generator) -> Harmonics:
    """Give a share of the rows another row's voltage, and a share noise."""
    count = len(drawn)
    swapped, noisy = random.random((2, count, 1)) < share
    sockets = drawn[random.permutation(count)]
    level = drawn.volts * np.exp(random.normal(0, _VOLTAGE_SPREAD, count)) / sockets.volts
    least, most = np.log(_MAINS_NOISE_A)
    noise_a = np.minimum(np.exp(random.uniform(least, most, count)), _MOST_NOISE_SHARE * drawn.amps)
    return Harmonics(
        np.where(swapped, sockets.voltage * level[:, None], drawn.voltage),
        drawn.current + noisy * noise_a[:, None] * _complex_noise(random, drawn.current.shape),
    )


def _complex_noise(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return (random.standard_normal(shape) + 1j * random.standard_normal(shape)) * (ORDERS > 0)
