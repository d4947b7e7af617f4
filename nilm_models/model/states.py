"""The steady states of the appliances that a model has met."""

import numpy as np
from pydantic import BaseModel

from nilm_models.model.inputs import Harmonics


class SteadyState(BaseModel, frozen=True):
    """One steady state of one site's appliance. Currents are in amps, as `current_parts` gives them."""

    type: int
    site: int
    volts: float
    mean: list[float]
    size_spread: float  # a share of the mean
    spread: list[float]  # what is left in each part


def current_parts(harmonics: Harmonics) -> np.ndarray:
    """The fundamental and the load's own odd harmonics, as real numbers that add when loads run together."""
    phasors = harmonics.own_current[:, 1::2].copy()
    phasors[:, 0] = harmonics.current[:, 1]
    return phasors.view(np.float64)


def noise_amps(harmonics: Harmonics) -> np.ndarray:
    """The sensor's error in each part, judged by the even harmonics from the 4th, which few loads draw.

    A coarse converter's uneven steps put as much into the odd ones, and averaging does not remove it.
    """
    return np.sqrt(np.square(np.abs(harmonics.own_current[:, 4::2])).mean(axis=1) / 2)
