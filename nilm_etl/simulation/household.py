"""What goes on in a simulated house: when each appliance runs, the base load and the sun."""

from bisect import bisect, insort
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from nilm_etl.simulation import circuits
from nilm_etl.simulation.appliances import Appliance, appliance_named, rated
from nilm_etl.simulation.site import Load, Site, wander

_DAY_S = 86_400
_LEAST_GAP_S = 1.0
_OCCUPANCY_BY_HOUR = np.repeat([0.1, 1.6, 0.8, 2.0, 0.5], [6, 3, 8, 5, 2])


@dataclass(frozen=True)
class Use:
    """A unit enters `states[k]` at `times_s[k]`, and goes off at the last time."""

    label: str
    times_s: tuple[float, ...]
    states: tuple[int, ...] = (0,)
    unit: int = 0


def plan_uses(
    site: Site, appliances: Sequence[str], seconds: float, activity: float, day_s: float, random: Generator
) -> list[Use]:
    """Uses at each appliance's usual rate times `activity`, and at least one, however short the time."""
    uses, taken, units = [], [0.0, seconds], Counter[str]()
    for label in appliances:
        appliance, state_count = appliance_named(label), len(site.unit(label, units[label]).states)
        for start_s, stop_s in _slots(appliance, seconds, activity, day_s):
            states = tuple(random.permutation(state_count)[: random.integers(state_count) + 1].tolist())
            usual_s = 60 * appliance.minutes_per_use
            if times_s := _free_times(taken, start_s, stop_s, usual_s, len(states), random):
                uses.append(Use(label, times_s, states, units[label]))
        units[label] += 1
    return uses


def base_load(site: Site, watts: float, random: Generator) -> Load:
    """Standby supplies and routers, which never rest."""
    voltage, restless = site.voltage_shape, wander(random, 2, 3000)
    shape = circuits.rectifier(voltage, 0.04, 0.01, 12) + circuits.corrected_supply(voltage, 0.1, 0.4)
    return Load("always_on", rated(voltage, shape, watts), 0, np.inf, lambda t: 1 + 0.015 * restless(t))


def solar_inverter(site: Site, peak_watts: float, day_s: float, random: Generator) -> Load:
    """Generation from 06:00 to 18:00, under passing clouds."""
    clouds = wander(random, 40, 4000)

    def sunshine(time_s: np.ndarray) -> np.ndarray:
        elevation = np.maximum(-np.cos(2 * np.pi * (day_s + time_s) / _DAY_S), 0)
        return elevation * (0.65 + 0.35 * np.tanh(1 + 1.5 * clouds(time_s)))

    shape = circuits.corrected_supply(site.voltage_shape, 0.02, 0.0)
    return Load("solar", rated(site.voltage_shape, shape, -peak_watts), 0, np.inf, sunshine)


def _slots(
    appliance: Appliance, seconds: float, activity: float, day_s: float
) -> Iterator[tuple[float, float]]:
    """Spans that hold one use each: shorter ones at the times of day when people are busy."""
    count = max(round(appliance.uses_per_day * activity * seconds / _DAY_S), 1)
    time_s = np.linspace(0, seconds, int(seconds // 600) + 2)
    hours = ((day_s + time_s[:-1]) // 3600).astype(int) % 24
    busy = np.cumsum([0, *(_OCCUPANCY_BY_HOUR[hours] ** appliance.needs_occupant)])
    edges = np.interp(np.linspace(0, busy[-1], count + 1), busy, time_s).tolist()
    return pairwise(edges)


def _free_times(
    taken: list[float], start_s: float, stop_s: float, usual_s: float, states: int, random: Generator
) -> tuple[float, ...]:
    """The switchings of one use, a second or more from those `taken`; none if there is no room."""
    for _ in range(50):
        length_s = min(usual_s * random.lognormal(0, 0.3), (stop_s - start_s) * random.uniform(0.12, 0.5))
        on_s = random.uniform(start_s, stop_s - length_s)
        times_s = np.linspace(on_s, on_s + length_s, states + 1).tolist()
        if length_s >= 2 * _LEAST_GAP_S * states and all(_is_free(taken, time_s) for time_s in times_s):
            for time_s in times_s:
                insort(taken, time_s)
            return tuple(times_s)
    return ()


def _is_free(taken: list[float], time_s: float) -> bool:
    following = bisect(taken, time_s, hi=len(taken) - 1)
    return min(time_s - taken[following - 1], taken[following] - time_s) >= _LEAST_GAP_S
