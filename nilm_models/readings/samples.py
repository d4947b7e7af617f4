"""What training keeps of the labelled homes: a bounded sample, with their gaps closed up."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from nilm_etl.homes import Home
from nilm_models.disaggregation.results import is_named
from nilm_models.model.readings import COARSER_BY

HOME_WEIGHT = 0.5  # the power of its length: a year counts for more than a day, but not 365 times
STEADY_SHARE = 0.2  # what is on for more of the time runs by itself, as a fridge does

_MOST_HOMES = 256
_MOST_READINGS = 2**23  # over all homes: 16 years of minutes, which is more than a network is ever shown
_STRETCH = 4096  # readings that are kept or dropped together
_STANDBY_SHARE = 0.1  # even a fridge is off for this share of the time
_LONGEST_SOURCE_S = 60  # coarser windows are averaged from minutes, so that they can start at any of them


@dataclass(frozen=True)
class HomeSample:
    site: str
    interval_s: float
    appliances: list[str]
    watts: np.ndarray  # a row for the mains and then each appliance, less its standby; NaN where unmetered
    labelled_s: float = 0.0  # before any thinning

    @classmethod
    def of(cls, home: Home, interval_s: float) -> "HomeSample":
        home = home.in_whole_readings(interval_s)
        read = ~np.isnan(home.mains_w)
        metered = {name: watts[read] for name, watts in home.appliances_w.items() if is_named(name)}
        rows = {
            name: (watts - max(np.nanquantile(watts, _STANDBY_SHARE), 0)).clip(0)
            for name, watts in metered.items()
            if not np.isnan(watts).all()
        }
        watts = np.array([home.mains_w[read], *rows.values()], np.float32)
        return cls(home.site, interval_s, list(rows), watts, float(home.duration_s.sum()))

    def __len__(self) -> int:
        return self.watts.shape[1]

    @property
    def seconds(self) -> float:
        return len(self) * self.interval_s

    def thinned(self, most: int) -> "HomeSample":
        """Stretches from all through the year."""
        if len(self) <= most:
            return self
        starts = np.linspace(0, len(self) - _STRETCH, most // _STRETCH).astype(int)
        return replace(self, watts=self.watts.take((starts[:, None] + np.arange(_STRETCH)).ravel(), axis=1))


def sample_homes(homes: Iterable[Home], intervals_s: list[int], seed: int) -> dict[int, list[HomeSample]]:
    """For each interval, the homes that have a sub-meter and are read often enough. Reads `homes` once."""
    kept: list[dict[int, HomeSample]] = []
    random, seen = np.random.default_rng(seed), 0
    for home in homes:
        if samples := _samples_of(home, intervals_s):
            seen += 1
            if len(kept) < _MOST_HOMES:
                kept.append(samples)
            elif (place := random.integers(seen)) < _MOST_HOMES:
                kept[place] = samples
            most = _MOST_READINGS >> (len(kept) - 1).bit_length()
            kept = [{grid_s: it.thinned(most) for grid_s, it in each.items()} for each in kept]
    kept.sort(key=lambda samples: next(iter(samples.values())).site)  # the order of the files does not matter
    return {
        interval_s: [
            it
            for each in kept
            if (it := each.get(min(interval_s, _LONGEST_SOURCE_S)))
            and it.interval_s <= COARSER_BY * interval_s
        ]
        for interval_s in intervals_s
    }


def _samples_of(home: Home, intervals_s: list[int]) -> dict[int, HomeSample]:
    usable = [interval_s for interval_s in intervals_s if home.interval_s <= COARSER_BY * interval_s]
    samples = {}
    for grid_s in {min(interval_s, _LONGEST_SOURCE_S) for interval_s in usable}:
        sample = HomeSample.of(home, grid_s if home.interval_s <= COARSER_BY * grid_s else home.interval_s)
        if sample.appliances:
            samples[grid_s] = sample
    return samples
