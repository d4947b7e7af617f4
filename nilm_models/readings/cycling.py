"""An appliance that runs by itself, as a fridge does, never lets the mains stand still for long.

So where it often does, the home has none, and what looks like one by day is some other load.
"""

import numpy as np

from nilm_etl.parsing.dates import DAY_S
from nilm_models.model.readings import HISTORY_DAYS
from nilm_models.readings.sliding import sliding

_STILL_S = 3 * 3600  # none of 19 real fridges rested for so long
_STILL_W = 15.0  # the range of the means, which is far below any fridge's power
_MEAN_S = 300  # evens out a meter's noise. A longer mean, or reading, may hide a fridge's cycle
_OFTEN = 0.25  # of the days. On fewer, the fridge may have been switched off


def is_cycling(sub_meters_w: list[np.ndarray], interval_s: int) -> bool:
    """Whether an appliance hardly ever stands still, in the homes where it runs at all."""
    running = (_days(it, 0, interval_s) for it in sub_meters_w if np.nanmax(it, initial=0) > _STILL_W)
    shares = [is_still.sum() / is_read.sum() for is_still, is_read in running if is_read.any()]
    return interval_s <= _MEAN_S and bool(shares) and float(np.mean(shares)) < _OFTEN / 2


def lacks_cycles(mains_w: np.ndarray, first: int, interval_s: int) -> np.ndarray:
    """For each reading, whether the mains stood still on many of the days up to its own."""
    # An hour with no change at all is a power cut or a stuck logger, in which no fridge shows either.
    is_changing = np.concatenate([np.ones(3600 // interval_s + 1, bool), np.diff(mains_w) != 0])
    is_live = sliding(is_changing, 3600 // interval_s + 1, np.maximum)
    recent = np.ones(HISTORY_DAYS + 1)
    still, read = (
        np.convolve(it, recent)[: len(it)]
        for it in _days(np.where(is_live, mains_w, np.nan), first, interval_s)
    )
    days = (first + np.arange(len(mains_w))) * interval_s // DAY_S
    return (still > _OFTEN * read)[days - days[0]]


def _days(watts: np.ndarray, first: int, interval_s: int) -> tuple[np.ndarray, np.ndarray]:
    """Which UTC days have a still stretch, and which have one that is long enough to tell."""
    a_day = DAY_S // interval_s
    by_day = np.pad(watts, (first % a_day, -(first + len(watts)) % a_day), constant_values=np.nan)
    together = max(_MEAN_S // interval_s, 1)
    by_day = by_day.reshape(-1, a_day)[:, : a_day // together * together]
    means_w = by_day.reshape(len(by_day), -1, together).mean(axis=2)
    width = max(_STILL_S // (together * interval_s), 1)
    ranges_w = sliding(means_w, width, np.maximum) - sliding(means_w, width, np.minimum)
    return (ranges_w < _STILL_W).any(axis=1), (ranges_w >= 0).any(axis=1)
