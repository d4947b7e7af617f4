"""Training windows: real mains, with other homes' appliances pasted on, each stretched and scaled.

A few homes show a few dishwashers. Varied like this they stand for many, and the same mains is seen both
with and without one, so a network cannot learn a home in place of its appliances.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import exact_kernel
from nilm_models.readings.layout import NetworkLayout
from nilm_models.readings.samples import HOME_WEIGHT, STEADY_SHARE, HomeSample
from nilm_models.readings.scores import on_w

_MOST_APPLIANCES = 16  # beyond these, a network of this size learns none well
_LEAST_USE_S = 60  # in a home, to learn from its appliance
_CLEARLY_ON_W = 50.0
_DONOR_WEIGHT = 0.3  # the power of its hours of use

# The chances, for a window, of a second home's mains on top, and for an appliance, of each change.
_SECOND_HOME, _REMOVED, _PASTED = 0.3, 0.3, 0.5
_MOST_PASTED = 2.5  # appliances in a window, on average
_UNLABELLED = 0.3  # times those chances, where the change gives no label or loses some

# Spreads, as standard deviations of the logarithm. Heaters of one kind differ less than motors do.
_HOME_GAIN, _HOME_PACE = 0.08, 0.1
_HEATER_GAIN, _MOTOR_GAIN, _PASTED_PACE = 0.11, 0.35, 0.2
_METER_GAIN = 0.04  # a sub-meter and the mains disagree
_MOTOR_W = 250.0  # an appliance's power up to here is scaled as a motor's
_STEADY_GAIN = 0.22  # fridges' motors differ less
_PACE_HOLDS_S = 600

# Made-up loads that are no appliance: single pulses and thermostats.
_OTHER_LOADS, _OTHER_W, _OTHER_S = 1.5, (40, 5000), (20, 7200)


class _Donor(NamedTuple):
    home: HomeSample
    watts: np.ndarray  # one row
    on_rows: np.ndarray


def learnable(homes: list[HomeSample]) -> list[str]:
    """The appliances that run enough to be learned. Of too many, those that most homes meter."""
    counts = Counter(name for home in homes for name in home.appliances if _donor(home, name))
    return sorted(name for name, _ in counts.most_common(_MOST_APPLIANCES))


def _donor(home: HomeSample, name: str) -> _Donor | None:
    watts = np.nan_to_num(home.watts[1 + home.appliances.index(name)])
    on_rows = np.flatnonzero(watts > max(on_w(name, home.interval_s), _CLEARLY_ON_W))
    return _Donor(home, watts[None], on_rows) if len(on_rows) * home.interval_s >= _LEAST_USE_S else None


def averaged(home: HomeSample, interval_s: float) -> np.ndarray:
    """The home's rows, as a meter of that interval would read them."""
    step = interval_s / home.interval_s
    return _means_between(home.watts, step * np.arange(max(len(home) // step, 1) + 1))


class Windows:
    """An endless supply. NaN marks where an appliance is not metered, which is not the same as off."""

    def __init__(
        self, homes: list[HomeSample], appliances: list[str], layout: NetworkLayout, seed: int
    ) -> None:
        self.layout, self._homes, self._appliances = layout, homes, appliances
        self._random = np.random.default_rng(seed)
        self._home_weights = np.array([home.seconds**HOME_WEIGHT for home in homes])
        self._donors = [
            [donor for home in homes if name in home.appliances and (donor := _donor(home, name))]
            for name in appliances
        ]
        self._donor_weights = [
            np.array([_hours_used(it) ** _DONOR_WEIGHT for it in each]) for each in self._donors
        ]
        self.on_w = np.array([on_w(name, layout.interval_s) for name in appliances], np.float32)
        self.on_shares, self.usual_w = np.array(
            list(map(self._use, appliances, self.on_w)), np.float32
        ).T.copy()

    def _use(self, name: str, threshold_w: float) -> tuple[float, float]:
        """The share of the time for which real homes have it on, and its mean power then."""
        sums = np.full(3, 1e-6)
        for home, weight in zip(self._homes, self._home_weights, strict=True):
            if name in home.appliances:
                watts = averaged(home, self.layout.interval_s)[1 + home.appliances.index(name)]
                on = watts > threshold_w
                sums += weight * np.array([(~np.isnan(watts)).sum(), on.sum(), watts[on].sum()]) / len(watts)
        return sums[1] / sums[0], max(sums[2] / sums[1], threshold_w)

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        """The mains, as (windows, readings), and the appliances, as (windows, appliances, readings)."""
        mains_w, true_w = zip(*(self._window() for _ in range(self.layout.batch)), strict=True)
        return np.array(mains_w, np.float32), np.array(true_w)

    def _window(self) -> tuple[np.ndarray, np.ndarray]:
        mains_w, true_w = self._real()
        if self._happens(_SECOND_HOME):
            more_w, more_true_w = self._real()
            if (np.isnan(more_true_w) <= np.isnan(true_w)).all() or self._happens(_UNLABELLED):
                mains_w, true_w = mains_w + more_w, true_w + more_true_w
        pasted = min(_PASTED, _MOST_PASTED / len(true_w))
        for index, own_w in enumerate(true_w):
            if self._happens(pasted * (_UNLABELLED if np.isnan(own_w[0]) else 1)):
                new_w = self._borrowed(index)
                mains_w = _without(mains_w, own_w) + new_w * self._factor(_METER_GAIN)
                own_w[:] = new_w + 0 * own_w
        for _ in range(self._random.poisson(_OTHER_LOADS)):
            mains_w += self._other_load()
        return mains_w, true_w

    def _real(self) -> tuple[np.ndarray, np.ndarray]:
        home = self._homes[self._pick(self._home_weights)]
        edges = self._edges(home, int(self._random.integers(len(home))), _HOME_PACE, _HOME_PACE / 2)
        mains_w, *metered_w = _means_between(home.watts, edges) * self._factor(_HOME_GAIN)
        true_w = np.full((len(self._appliances), len(mains_w)), np.nan, np.float32)
        for name, watts in zip(home.appliances, metered_w, strict=True):
            if name in self._appliances:
                if self._happens(_REMOVED):
                    mains_w, watts = _without(mains_w, watts), 0 * watts
                true_w[self._appliances.index(name)] = watts
        return mains_w, true_w

    def _borrowed(self, index: int) -> np.ndarray:
        """A stretch of some home's appliance in which it runs, with its repeats and pauses."""
        donor = self._donors[index][self._pick(self._donor_weights[index])]
        row = donor.on_rows[self._random.integers(len(donor.on_rows))]
        [watts] = _means_between(donor.watts, self._edges(donor.home, row, _PASTED_PACE, _PASTED_PACE))
        motor_w = np.minimum(watts, _MOTOR_W)
        motor_gain = _STEADY_GAIN if self.on_shares[index] > STEADY_SHARE else _MOTOR_GAIN
        return motor_w * self._factor(motor_gain) + (watts - motor_w) * self._factor(_HEATER_GAIN)

    def _other_load(self) -> np.ndarray:
        random, window = self._random, self.layout.window
        watts, first_s = np.exp(random.uniform(*np.log([_OTHER_W, _OTHER_S]).T))
        pulses = 1 if self._happens(0.5) else random.integers(2, 15)
        # A thermostat heats for long at first, and then cycles.
        spells = np.array([1, self._factor(1)]) * np.exp(random.normal(0, [0, 0.2], (pulses, 2)))
        spells[1:] *= random.uniform(0.1, 0.6)
        switchings = (
            random.uniform(0, window) + np.append(0, spells.cumsum()) * first_s / self.layout.interval_s
        )
        on_so_far = np.append(0, (np.diff(switchings) * np.tile([1, 0], pulses)).cumsum())
        return watts * np.diff(np.interp(np.arange(window + 1), switchings, on_so_far))

    def _edges(self, home: HomeSample, row: int, pace: float, wander: float) -> np.ndarray:
        """Where each reading of a window around `row` begins in the home's rows, on a clock that wanders."""
        window, held = self.layout.window, max(_PACE_HOLDS_S // self.layout.interval_s, 1)
        paces = np.exp(self._random.normal(self._random.normal(0, pace), wander, window // held + 1))
        edges = np.append(0, paces.repeat(held)[:window].cumsum()) * self.layout.interval_s / home.interval_s
        return edges - edges[self._random.integers(window)] + row + self._random.random()

    def _pick(self, weights: np.ndarray) -> int:
        bounds = weights.cumsum()
        return int(bounds.searchsorted(self._random.random() * bounds[-1]))

    def _happens(self, chance: float) -> bool:
        return self._random.random() < chance

    def _factor(self, spread: float) -> float:
        return float(np.exp(self._random.normal(0, spread)))


def _hours_used(donor: _Donor) -> int:
    return len(np.unique(donor.on_rows * donor.home.interval_s // 3600))


def _without(mains_w: np.ndarray, appliance_w: np.ndarray) -> np.ndarray:
    """Two meters do not switch at the same instant, so their difference is kept from dipping."""
    lowest_w = mains_w.min()
    return np.maximum(mains_w - np.fmax(appliance_w, 0), lowest_w - 0.3 * abs(lowest_w))


@exact_kernel
def _means_between(watts: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each row's mean from one edge to the next. Edges are fractional columns, and wrap around.

    A reading that lies between its neighbours is taken for a switching within it. Taken as level, every
    switching would come out blurred over two readings, as no meter shows it.
    """
    count = watts.shape[1]
    means = np.empty((len(watts), len(edges) - 1), np.float32)
    for row in range(len(watts)):
        for reading in range(len(edges) - 1):
            start, stop, total = edges[reading], edges[reading + 1], 0.0
            for column in range(int(np.floor(start)), int(np.ceil(stop))):
                low, high, at = max(start - column, 0.0), min(stop - column, 1.0), column % count
                before, value, after = watts[row, at - 1], watts[row, at], watts[row, at + 1 - count]
                if (value - before) * (after - value) > 0:
                    switch = min(max((value - after) / (before - after), low), high)
                    total += before * (switch - low) + after * (high - switch)
                else:
                    total += value * (high - low)
            means[row, reading] = total / (stop - start)
    return means
