"""What goes on in a simulated house: when each appliance runs, the base load and the sun."""

from bisect import bisect, insort
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.simulation import circuits
from nilm_etl.simulation.appliances import appliance_named
from nilm_etl.simulation.devices import Appliance, Device, rated
from nilm_etl.simulation.site import Legs, Load, Site, generator, use, wander

FIRST_HOUSE = 100  # beyond the sites of a usual archive, so that a model has not met these units

_LEAST_GAP_S = 1.0  # between switchings, so that each has its own step
_STARTED_S = 2.0  # a soft start is over by then
_TRIES = 50  # to find room for a use
_SHARE_OF_SLOT = (0.12, 0.5)  # what a use may take of its slot, so that short simulations have idle time
_OCCUPANCY_BY_HOUR = np.repeat([0.1, 1.6, 0.8, 2.0, 0.5], [6, 3, 8, 5, 2])


@dataclass(frozen=True)
class Use:
    """One use of an appliance in simulated mains.

    Attributes
    ----------
    label : str
        A key of `APPLIANCES` or `LARGE_APPLIANCES`.
    times_s : tuple of float
        Seconds from the start. The unit enters `states[k]` at `times_s[k]`, and goes off at the last time.
    states : tuple of int
        Such as 0 for a hair dryer on low, and 1 on high.
    unit : int
        Which of the house's units of that type.
    legs : tuple of int, optional
        The legs or phases that it is wired to, from 0: one, two with the load between them, or three.
        By default, those that are usual for its type.
    """

    label: str
    times_s: tuple[float, ...]
    states: tuple[int, ...] = (0,)
    unit: int = 0
    legs: Legs | None = None


@dataclass(frozen=True)
class Switching:
    """The truth about one switching.

    Attributes
    ----------
    offset_s : float
        Seconds from the start.
    switch : {"on", "off"}
        Whether the appliance started or stopped.
    label : str
        The appliance type.
    delta_power_w : float
        The change between settled states, in watts at the site's usual voltage.
    """

    offset_s: float
    switch: str
    label: str
    delta_power_w: float


class Household:
    """The loads of a house over a span that starts `day_s` after its midnight."""

    def __init__(self, site: Site, base_w: float, day_s: float, random: Generator) -> None:
        self.site, self._day_s, self._random = site, day_s, random
        count = len(site.grid.lags)
        self.loads = [replace(_base_load(site, base_w / count, random), legs=(leg,)) for leg in range(count)]
        self.events: list[Switching] = []

    def plan(self, appliances: Sequence[str], seconds: float, activity: float = 1.0) -> None:
        """Add uses at each appliance's usual rate times `activity`, and at least one if there is room."""
        taken, units, random = [0.0, seconds], Counter[str](), self._random
        for label in appliances:
            appliance, state_count = appliance_named(label), len(self.site.unit(label, units[label]).states)
            for start_s, stop_s in _slots(appliance, seconds, activity, self._day_s):
                states, shares = _stages(appliance, state_count, random)
                usual_s = 60 * appliance.minutes_per_use
                if times_s := _free_times(taken, start_s, stop_s, usual_s, shares, random):
                    self.add(Use(label, times_s, states, units[label]))
            units[label] += 1

    def add(self, one: Use) -> None:
        legs = one.legs or self.site.legs_of(one.label, one.unit)
        if len(set(legs) & set(range(len(self.site.grid.lags)))) < len(legs):
            raise InputError(f"The supply {self.site.grid.supply!r} has no legs {legs}. They count from 0.")
        unit = self.site.unit(one.label, one.unit, legs)
        random = generator(self.site.seed, self.site.name, one.label, one.times_s[0])
        self.loads += use(one.label, unit, one.states, one.times_s, random, legs)
        steps = self._steps_w(unit, one.states, one.times_s, legs).tolist()
        for time_s, step in zip(one.times_s, steps, strict=True):
            self.events.append(Switching(time_s, "on" if step > 0 else "off", one.label, step))

    def add_solar(self, peak_w: float) -> None:
        if peak_w:
            inverter = _solar_inverter(self.site, peak_w, self._day_s, self._random)
            self.loads.append(replace(inverter, legs=tuple(range(len(self.site.grid.lags)))))

    def _steps_w(
        self, unit: Device, states: Sequence[int], times_s: Sequence[float], legs: Legs
    ) -> np.ndarray:
        steps = np.diff([0, *(self.site.watts(unit.states[state], legs) for state in states), 0])
        if unit.profile is not None:
            steps *= unit.profile(
                np.maximum(np.subtract(times_s, times_s[0]), _STARTED_S), times_s[-1] - times_s[0]
            )
        if unit.motor is not None:
            steps[[0, -1]] += self._steps_w(unit.motor, [0], [times_s[0], times_s[-1]], legs[:1])
        return steps


def usual_use(label: str, on_s: float, off_s: float) -> Use:
    """With the whole of its programme, if it has one."""
    states, shares = zip(*(appliance_named(label).programme or [(0, 1.0)]), strict=True)
    return Use(label, (on_s, *(on_s + (off_s - on_s) * np.cumsum(shares[:-1])).tolist(), off_s), states)


def _stages(appliance: Appliance, state_count: int, random: Generator) -> tuple[tuple[int, ...], np.ndarray]:
    """The states of one use, and each one's share of its time."""
    if appliance.programme:
        states, shares = zip(*appliance.programme, strict=True)
        return states, np.array(shares)
    states = tuple(random.permutation(state_count)[: random.integers(state_count) + 1].tolist())
    return states, np.full(len(states), 1 / len(states))


def _base_load(site: Site, watts: float, random: Generator) -> Load:
    """Standby supplies and routers, which never rest."""
    voltage, restless = site.voltage_shape, wander(random, 2, 3000)
    shape = circuits.rectifier(voltage, 0.04, 0.01, 12) + circuits.corrected_supply(voltage, 0.1, 0.4)
    return Load("always_on", rated(voltage, shape, watts), 0, np.inf, lambda t: 1 + 0.015 * restless(t))


def _solar_inverter(site: Site, peak_watts: float, day_s: float, random: Generator) -> Load:
    """Generation from 06:00 to 18:00, under passing clouds."""
    clouds = wander(random, 40, 4000)

    def sunshine(time_s: np.ndarray) -> np.ndarray:
        elevation = np.maximum(-np.cos(2 * np.pi * (day_s + time_s) / DAY_S), 0)
        return elevation * (0.65 + 0.35 * np.tanh(1 + 1.5 * clouds(time_s)))

    shape = circuits.corrected_supply(site.voltage_shape, 0.02, 0.0)
    return Load("solar", rated(site.voltage_shape, shape, -peak_watts), 0, np.inf, sunshine)


def _slots(
    appliance: Appliance, seconds: float, activity: float, day_s: float
) -> Iterator[tuple[float, float]]:
    """Spans that hold one use each: shorter ones at the times of day when people are busy."""
    count = max(round(appliance.uses_per_day * activity * seconds / DAY_S), 1)
    time_s = np.linspace(0, seconds, int(seconds // 600) + 2)
    hours = ((day_s + time_s[:-1]) // 3600).astype(int) % 24
    busy = np.cumsum([0, *(_OCCUPANCY_BY_HOUR[hours] ** appliance.needs_occupant)])
    edges = np.interp(np.linspace(0, busy[-1], count + 1), busy, time_s).tolist()
    return pairwise(edges)


def _free_times(
    taken: list[float], start_s: float, stop_s: float, usual_s: float, shares: np.ndarray, random: Generator
) -> tuple[float, ...]:
    """The switchings of one use, a second or more from those `taken`; none if there is no room."""
    for _ in range(_TRIES):
        length_s = min(
            usual_s * random.lognormal(0, 0.3), (stop_s - start_s) * random.uniform(*_SHARE_OF_SLOT)
        )
        on_s = random.uniform(start_s, stop_s - length_s)
        times_s = (on_s + length_s * np.cumsum([0, *shares])).tolist()
        if length_s * shares.min() >= 2 * _LEAST_GAP_S and all(_is_free(taken, time_s) for time_s in times_s):
            for time_s in times_s:
                insort(taken, time_s)
            return tuple(times_s)
    return ()


def _is_free(taken: list[float], time_s: float) -> bool:
    following = bisect(taken, time_s, hi=len(taken) - 1)
    return min(time_s - taken[following - 1], taken[following] - time_s) >= _LEAST_GAP_S
