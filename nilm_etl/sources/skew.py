"""Brings a voltage to the instants at which its current was sampled.

The voltage is the one to move: four samples give so smooth a wave closely, and the current keeps its edges.
"""

import math

import numpy as np

from nilm_etl.core.errors import InputError

_LONGEST_S, _LONGEST_SAMPLES = 1.0, 1 << 20  # channels that lie further apart were not recorded together
_CONTINUED_S = 1e-3  # so far past the recording's ends a voltage is continued; beyond, it is missing
_NODES = (-1, 0, 1, 2)


def reach(skew_s: float, sample_rate: float) -> int:
    """How many samples on each side of a span `moved` needs."""
    if not abs(skew_s) <= _LONGEST_S or abs(skew_s) * sample_rate > _LONGEST_SAMPLES:
        raise InputError(f"the voltage and the current start {abs(skew_s):g} s apart; record them together")
    return math.ceil(abs(skew_s) * sample_rate) + max(_NODES)


def moved(volts: np.ndarray, start: int, stop: int, skew_s: float, sample_rate: float) -> np.ndarray:
    """The voltage `skew_s` after each of these samples."""
    margin = reach(skew_s, sample_rate)
    lacking = np.maximum([margin - start, stop + margin - len(volts)], 0)
    if lacking.any():
        continued = np.minimum(lacking, reach(_CONTINUED_S, sample_rate))
        volts = np.pad(volts, tuple(continued), "reflect", reflect_type="odd")
        volts = np.pad(volts, tuple(lacking - continued), constant_values=np.nan)
    whole, fraction = divmod(skew_s * sample_rate, 1)
    weights = [math.prod((fraction - it) / (node - it) for it in _NODES if it != node) for node in _NODES]
    first = start + lacking[0] + int(whole) + _NODES[0]
    return np.correlate(volts[first : first + stop - start + len(_NODES) - 1], np.array(weights, np.float32))
