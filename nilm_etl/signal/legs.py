"""How the legs or phases of a supply lie to each other. A lag is in periods, from 0 to 1."""

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.signal.columns import POINTS

OPPOSITE, THIRDS = 1 / 2, (1 / 3, 2 / 3)
LEG_COUNTS: dict[str | None, int] = {None: 1, "single": 1, "split": 2, "two": 2, "three": 3}
HIGHEST_LEG_V = 150.0  # homes with less, to neutral, nearly always have two legs
MOST_LEG_A = 17.0  # at that voltage a plug is good for 16 A, so a larger load lies across both
# A wave times this, summed, is the complex RMS value of its fundamental.
FUNDAMENTAL = np.sqrt(2) / POINTS * np.exp(-2j * np.pi * np.arange(POINTS) / POINTS)

_SAME_LAG = 0.025  # 9 degrees: an unbalanced grid and two sensors' errors stay within it
_CLEAR_W = 10.0  # an offset or a phase error cannot give this much
_MOST_LEAD = 1.5  # reactive over active power: 56 degrees
_ORDERS = np.arange(POINTS // 2 + 1)


def nominal_lag(periods: float) -> float | None:
    """The lag of a real supply that this is, give or take whole periods; None if it is no such lag."""
    return next(
        (lag for lag in (0.0, OPPOSITE, *THIRDS) if abs((periods - lag + 0.5) % 1 - 0.5) < _SAME_LAG), None
    )


def delayed(waves: np.ndarray, lag: float | np.ndarray) -> np.ndarray:
    """Aligned waves, later by this share of a period."""
    return np.fft.irfft(np.fft.rfft(waves) * np.exp(-2j * np.pi * _ORDERS * lag), POINTS)


def leg_signs(voltage: np.ndarray, currents: np.ndarray, supply: str | None = None) -> np.ndarray:
    """For one voltage and several clamps: 1 where a clamp goes with the voltage, and -1 with its opposite.

    It needs a few cycles, and judges no sensor: the first clamp must be right, and the others are taken to
    flow the same way as it does.

    Parameters
    ----------
    voltage : numpy.ndarray
        Volts, flat.
    currents : numpy.ndarray
        Amps, of shape (clamps, samples).
    supply : {"split"}, optional
        If that is stated, the clamps are on its legs whatever they seem.

    Returns
    -------
    numpy.ndarray
        A factor for each clamp's voltage.

    Raises
    ------
    InputError
        If the clamps seem to be on different phases, for which no sign makes up.
    """
    volts = np.nan_to_num(voltage - np.nanmean(voltage))
    power_w = np.mean(volts * np.nan_to_num(currents), axis=1)
    flows = np.sign(power_w) * (np.abs(power_w) > _CLEAR_W)
    slope = np.gradient(volts)
    leading_var = np.mean(slope * np.nan_to_num(currents), axis=1) * volts.std() / slope.std()
    # Whichever way a clamp faces, no home's current leads so far, unless solar has cancelled its power.
    leads = leading_var * np.sign(power_w) > _MOST_LEAD * np.abs(power_w) + _CLEAR_W
    leads &= np.abs(leading_var[0]) < power_w[0]
    is_spread = len(currents) == 3 and flows.min() < 0 < flows.max()
    if supply is None and (is_spread or leads.any()):
        raise InputError(
            "the clamps seem to be on different phases: send each phase's own voltage, or else state the "
            "supply as single or split"
        )
    if volts.std() > HIGHEST_LEG_V and supply != "split":
        return np.ones(len(currents))
    signs = np.where(flows != 0, flows * (flows[0] or 1), -1.0 if len(currents) == 2 else 1.0)
    return np.append(1.0, signs[1:])
