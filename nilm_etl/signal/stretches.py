"""One averaged wave for each stretch: what models learn from and are shown."""

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.signal.columns import NO_SOUND_CYCLE


def average_stretches(
    stretch_start_s: np.ndarray, waves: np.ndarray, frequency_hz: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Average the cycles that represent each stretch.

    Parameters
    ----------
    stretch_start_s, waves, frequency_hz : ndarray
        One channel's rows in time order, as in `Cycles`: seconds; volts and amps; Hz.

    Returns
    -------
    waves : ndarray of shape (stretches, 2, POINTS)
    frequency_hz : ndarray
    """
    members = np.flatnonzero(~np.isnan(stretch_start_s))
    _, firsts, counts = np.unique(stretch_start_s[members], return_index=True, return_counts=True)
    mean_waves = np.add.reduceat(waves[members], firsts, dtype=np.float64) / counts[:, None, None]
    mean_frequencies = np.add.reduceat(frequency_hz[members], firsts, dtype=np.float64) / counts
    return mean_waves.astype(np.float32), mean_frequencies


def strongest(waves: np.ndarray) -> int:
    """The wave that draws most current: in a recording of a switch-on, the appliance running.

    Parameters
    ----------
    waves : array_like of shape (cycles, 2, POINTS)
        Volts and amps over each cycle.

    Returns
    -------
    int
        Its index.
    """
    return int(np.argmax(np.square(waves[:, 1], dtype=np.float64).sum(axis=1)))


def signature(
    stretch_start_s: np.ndarray, waves: np.ndarray, frequency_hz: np.ndarray
) -> tuple[np.ndarray, float]:
    """The one wave that stands for a recording: the average of its strongest stretch.

    Parameters
    ----------
    stretch_start_s, waves, frequency_hz : ndarray
        One channel's rows in time order, as in `Cycles`: seconds; volts and amps; Hz.

    Returns
    -------
    wave : ndarray of shape (2, POINTS)
    frequency_hz : float

    Raises
    ------
    InputError
        If no cycle represents a stretch.
    """
    mean_waves, mean_frequencies = average_stretches(stretch_start_s, waves, frequency_hz)
    if not len(mean_waves):
        raise InputError(NO_SOUND_CYCLE)
    index = strongest(mean_waves)
    return mean_waves[index], float(mean_frequencies[index])
