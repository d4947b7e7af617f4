"""What is already running when a recording begins, or goes on after a gap."""

from typing import TYPE_CHECKING

import numpy as np

from nilm_etl.mains.detector import WINDOW
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.engine.switchings import SWITCHING

if TYPE_CHECKING:
    from nilm_models.disaggregation.engine.hours import Hour

_LEAST_W = 300.0  # a smaller load may be part of the always-on floor, so only its off step names it
_STEADY_SHARE = 0.1  # by which the first cycles' power may differ
_CONFIDENCE = 0.9  # so that a sure off step has the last word
_SAME_TIME_S = 0.1


def already_running(namer: Namer, waves: np.ndarray, frequency_hz: float, time_s: float) -> np.ndarray:
    """A made-up on switching for each large appliance that the model is sure of in these first cycles."""
    if not len(waves):
        return np.zeros(0, SWITCHING)
    power_w = (waves[:, 0] * waves[:, 1]).mean(axis=1)
    pairs_w = (power_w + np.roll(power_w, 1)) / 2
    if not power_w.mean() >= _LEAST_W or np.ptp(pairs_w) > _STEADY_SHARE * power_w.mean():
        return np.zeros(0, SWITCHING)
    wave = waves.mean(axis=0)
    loads = [load for load in namer.appliances_in(wave, frequency_hz) if load[1] >= _LEAST_W]
    found = np.zeros(len(loads), SWITCHING)
    found["predicted"], found["power_w"] = np.reshape(loads, (-1, 2)).T
    found["wave"], found["time_s"], found["steady_s"], found["confidence"] = wave, time_s, time_s, _CONFIDENCE
    found["wave"][:, 1] *= (found["power_w"] / power_w.mean())[:, None]
    found["mains_after_w"] = power_w.mean() - found["power_w"].sum() + np.cumsum(found["power_w"])
    found["on"] = found["is_inferred"] = True
    return found


def stored_opening(hours: "list[Hour]", switchings: np.ndarray, namer: Namer, time_s: float) -> np.ndarray:
    """The same from measurements. Within a file, only the first of the next `switchings` has a wave."""
    hour = next(hour for hour in hours if hour.unbroken and hour.unbroken[-1][1] > time_s)
    head, second = hour.row.head, int(time_s) + 1 - hour.first_second
    if head is not None and hour.origin_s + hour.row.unbroken_s[0, 0] > time_s - _SAME_TIME_S:
        waves = head.waves()[:WINDOW] * [[1], [hour.head_gain]]
        return already_running(
            namer, waves[: WINDOW * (len(waves) == WINDOW)], hour.row.frequency_hz or 0, time_s
        )
    recorded_s, joules = (values[second : second + 1].sum() for values in hour.seconds)
    for first in switchings[:1]:
        volts, amps = first["wave"][0], first["base"] + first["wave"][1] * (not first["on"])
        if abs(np.mean(volts * amps) * recorded_s - joules) < _STEADY_SHARE * joules:
            return already_running(namer, np.array([[volts, amps]]), first["frequency_hz"], time_s)
    return switchings[:0]
