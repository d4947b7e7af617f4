"""How a load starts, in a few numbers that depend neither on its size nor on what else is running."""

from itertools import pairwise

import numpy as np

from nilm_etl.mains.steps import TRANSIENT_CYCLES

# In cycles from the onset. The first is left out, since the switch closes at any point of it.
_WINDOWS = [
    (first <= TRANSIENT_CYCLES) & (stop > TRANSIENT_CYCLES) for first, stop in pairwise((1, 3, 7, 11, 30))
]
START_UP_SIZE = len(_WINDOWS) + 2

_LEAST_POWER_FACTOR = 0.3  # a mostly reactive load's excess is measured against this share of its size
_TINY = 1e-6


def start_ups(steps: np.ndarray) -> np.ndarray:
    """(steps, START_UP_SIZE): all zero for a clean cut, and NaN where the power fell.

    They are the log of the inrush ratio, how unlike the settled current the highest cycle's is, and the
    excess over the settled power in four windows. Stored models hold them, so their meaning is fixed.
    """
    power_w = (steps["after_va"] - steps["before_va"]).real
    volts = steps["before"][:, 0].std(axis=1) * steps["units"][:, 0]
    settled_a = np.maximum(steps["settled_a"], _TINY)
    size_w = np.maximum(power_w, _LEAST_POWER_FACTOR * volts * settled_a + _TINY)
    transient_w = 1000 * steps["transient"][:, 0].astype(np.float32)
    excesses = [np.arcsinh((transient_w[:, cycles].mean(axis=1) - power_w) / size_w) for cycles in _WINDOWS]
    change = steps["change"][:, 1].astype(np.float32)
    cosine = (steps["peak"] * change).mean(axis=1) / np.maximum(np.sqrt((change**2).mean(axis=1)), _TINY)
    found = np.column_stack([np.log(np.maximum(steps["peak_a"] / settled_a, 1)), 1 - cosine, *excesses])
    return np.where(power_w[:, None] > 0, found, np.nan)
