"""What is already running when a recording begins, or goes on after a gap."""

from typing import TYPE_CHECKING

import numpy as np

from nilm_etl.mains.steps import is_steady, side_waves
from nilm_etl.mains.windows import WINDOW
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.engine.switchings import SWITCHING

if TYPE_CHECKING:
    from nilm_models.disaggregation.engine.hours import Hour

_LEAST_W = 300.0  # a smaller load may be part of the always-on floor, so only its off step names it
_CONFIDENCE = 0.9  # so that a sure off step has the last word
_SAME_TIME_S = 0.1


def already_running(namer: Namer, waves: np.ndarray, frequency_hz: float, time_s: float) -> np.ndarray:
    """A made-up on switching for each large appliance that the model is sure of in these first cycles."""
    if not len(waves):
        return np.zeros(0, SWITCHING)
    power_w = (waves[:, 0] * waves[:, 1]).mean(axis=1)
    if not (power_w.mean() >= _LEAST_W and is_steady(waves)):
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


def stored_opening(hours: "list[Hour]", namer: Namer, time_s: float) -> np.ndarray:
    """The same from measurements."""
    hour = next(hour for hour in hours if hour.unbroken and hour.unbroken[-1][1] > time_s)
    head = hour.row.head
    if head is not None and hour.origin_s + hour.row.unbroken_s[0, 0] > time_s - _SAME_TIME_S:
        waves = head.waves()[:WINDOW] * [[1], [hour.head_gain]]
        return already_running(
            namer, waves[: WINDOW * (len(waves) == WINDOW)], hour.row.frequency_hz or 0, time_s
        )
    for step in hour.row.resumptions[
        abs(hour.origin_s + hour.row.resumptions["offset_s"] - time_s) < _SAME_TIME_S
    ]:
        waves = side_waves(step[None])[0] * [[1], hour.gains(step["offset_s"][None])]
        return already_running(namer, waves, step["frequency_hz"], time_s)
    return np.zeros(0, SWITCHING)
