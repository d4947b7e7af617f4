"""What a clamp would have shown beside its own phase's voltage, from what it showed beside another's."""

import numpy as np

from nilm_etl.mains.steps import set_side_waves, side_waves
from nilm_etl.signal.legs import delayed

_TINY = 1e-9


def own_power_va(power_va: np.ndarray, thirds: np.ndarray | int) -> np.ndarray:
    """Active plus j times reactive power, if the clamp's phase lags by so many thirds of a period."""
    return power_va * np.exp(-2j * np.pi * thirds / 3)


def on_own_phase(steps: np.ndarray, thirds: int) -> np.ndarray:
    """The waves and levels are exact. The transient is only turned as far as the settled change is."""
    steps, lag = steps.copy(), thirds / 3
    before, after = side_waves(steps)
    transient = steps["transient"][:, 0] + 1j * steps["transient"][:, 1].astype(float)
    measured = steps["after_va"] - steps["before_va"]
    # Non-active power has no sign, so the measured plane is folded over where the current leads.
    leads = np.mean(delayed(after[:, 0], 1 / 4) * (before[:, 1] + after[:, 1]), axis=1) < 0
    transient[leads], measured[leads] = transient[leads].conj(), measured[leads].conj()
    for name, waves in (("before_va", before), ("after_va", after)):
        waves[:, 1] = delayed(waves[:, 1], -lag)
        active = np.mean(waves[:, 0] * waves[:, 1], axis=1)
        steps[name] = active + 1j * np.sqrt(np.maximum(np.mean(waves**2, axis=2).prod(axis=1) - active**2, 0))
    set_side_waves(steps, before, after)
    own = steps["after_va"] - steps["before_va"]
    transient *= (own * measured.conj() / (np.abs(own * measured) + _TINY))[:, None]
    steps["transient"] = np.stack([transient.real, transient.imag], axis=1)
    steps["peak"] = delayed(steps["peak"].astype(float), -lag)
    for name in ("ramp_w", "steepest_change_w_per_s"):  # as for a load that is in phase with its voltage
        steps[name] /= np.cos(2 * np.pi * lag)
    steps["offset_s"] += lag / steps["frequency_hz"].astype(float)
    return steps
