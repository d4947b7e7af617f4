"""More appliances than were recorded: blends of neighbours, in other sizes and on other sockets."""

from dataclasses import dataclass

import numpy as np

from nilm_models.ensemble.folds import balanced_weights
from nilm_models.model.inputs import ORDERS, Harmonics


@dataclass(frozen=True)
class Augmentation:
    draws: int = 8000  # rows added to the recorded ones, evenly across types and groups
    vary: bool = True  # in size, phase and distortion, as between units of one make
    blend: bool = True  # towards a similar appliance of the same type elsewhere
    rough_share: float = 0.08  # of the draws get another socket's voltage, and the noise of a busy mains


def augment(
    harmonics: Harmonics, truth: np.ndarray, groups: np.ndarray, how: Augmentation, seed: int
) -> tuple[Harmonics, np.ndarray]:
    """The recorded rows followed by the drawn ones, with the class of each."""
    random = np.random.default_rng(seed)
    count = max(how.draws, len(truth) // 2)
    rows = np.searchsorted(balanced_weights(truth, groups).cumsum(), (np.arange(count) + 0.5) / count)
    drawn = harmonics[rows]
    if how.blend:
        drawn = _blend(drawn, truth[rows], groups[rows], random)
    if how.vary:
        drawn = _vary(drawn, random)
    drawn = roughen(drawn, how.rough_share, random)
    voltage, current = (
        np.vstack([harmonics.voltage, drawn.voltage]),
        np.vstack([harmonics.current, drawn.current]),
    )
    return Harmonics(voltage, current), np.concatenate([truth, truth[rows]])


def _blend(drawn: Harmonics, truth: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> Harmonics:
    """Move each row up to halfway to the nearest of four others of its type, which may have many modes."""
    shapes, sizes = drawn.current / drawn.amps[:, None], np.log(drawn.amps)
    others = np.empty((len(truth), 4), dtype=int)
    for label in np.unique(truth):
        rows = np.flatnonzero(truth == label)
        others[rows] = random.choice(rows, (len(rows), 4))
    apart = np.linalg.norm(shapes[others] - shapes[:, None], axis=2) + 0.3 * np.abs(
        sizes[others] - sizes[:, None]
    )
    nearest = (apart + 10 * (groups[others] == groups[:, None])).argmin(axis=1)
    partners = others[np.arange(len(truth)), nearest]
    share = random.uniform(-0.1, 0.5, (len(truth), 1))

    def between(values: np.ndarray) -> np.ndarray:
        return (1 - share) * values + share * values[partners]

    return Harmonics(between(drawn.voltage), between(shapes) * np.exp(between(sizes[:, None])))


def _vary(drawn: Harmonics, random: np.random.Generator) -> Harmonics:
    column, table = (len(drawn), 1), drawn.current.shape
    gains = np.exp(random.normal(0, 0.05, column) + 0.025 * _complex_noise(random, table))
    current = drawn.current + drawn.own_current * (gains - 1)
    current *= np.exp(random.normal(0, 0.1, column) + 1j * random.normal(0, 0.005, column) * ORDERS)
    current += 0.00025 * _complex_noise(random, table)
    plug = random.choice([1, -1], column) ** (ORDERS + 1)  # turned round, it negates the even harmonics
    return Harmonics(drawn.voltage * plug, current * plug)


def roughen(drawn: Harmonics, share: float, random: np.random.Generator) -> Harmonics:
    """Give a share of the rows another row's voltage, and a share noise."""
    count = len(drawn)
    swapped, noisy = random.random((2, count, 1)) < share
    sockets = drawn[random.permutation(count)]
    level = drawn.volts * np.exp(random.normal(0, 0.03, count)) / sockets.volts
    noise_a = np.minimum(np.exp(random.uniform(np.log(1e-3), np.log(3e-2), count)), 0.03 * drawn.amps)
    return Harmonics(
        np.where(swapped, sockets.voltage * level[:, None], drawn.voltage),
        drawn.current + noisy * noise_a[:, None] * _complex_noise(random, drawn.current.shape),
    )


def _complex_noise(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return (random.standard_normal(shape) + 1j * random.standard_normal(shape)) * (ORDERS > 0)
