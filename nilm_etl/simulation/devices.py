"""What describes a simulated appliance type, and one unit of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

# The share of its rating that a unit draws, given the seconds since it came on and the length of the use.
Profile = Callable[[np.ndarray, float], np.ndarray]


@dataclass(frozen=True)
class Device:
    """One physical appliance. Its currents are watts per unit of voltage, over one period."""

    states: tuple[np.ndarray, ...]
    inrush: np.ndarray | None = None  # drawn on top of the state at switch-on
    inrush_s: float = 0.05
    warm_up: float = 0.0  # the share by which it starts above its final power
    warm_up_s: float = 20.0
    restlessness: float = 0.002  # the standard deviation of its power, as a share
    profile: Profile | None = None
    motor: "Device | None" = None  # runs throughout a use, between the first leg and neutral


@dataclass(frozen=True)
class Appliance:
    build: Callable[[np.ndarray, Generator], Device]
    uses_per_day: float
    minutes_per_use: float
    needs_occupant: bool = True
    programme: tuple[tuple[int, float], ...] = ()  # each stage's state, and its share of the time
    spans_legs: bool = False  # on a supply of two legs, it is wired across them
    phases: int = 1  # how many it takes of a three-phase supply


def rated(voltage: np.ndarray, current: np.ndarray, watts: float) -> np.ndarray:
    """The current, scaled to draw this much active power."""
    return current * watts / np.mean(voltage * current)
