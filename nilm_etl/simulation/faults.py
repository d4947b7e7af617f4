"""What goes wrong with a pilot's sensors."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from nilm_etl.simulation.site import NOISE_VOLTS

# Changes a file's volts and amps, each (phases, samples), in place. It is given the sample rate, and the
# file's place among the home's, counted from that of noon on the fault's first day.
Spoil = Callable[[np.ndarray, np.ndarray, int, int, Generator], None]

_NOISE_AMPS = 0.005
_CLIPPED_SHARE = 0.6  # of the peak of the largest load
_LATE_S = 12  # longer than the head in which a recording's supply is looked for first
_ZERO_S = 2


class Fault(NamedTuple):
    name: str
    reported_as: str | None  # the health table's `fault`
    spoil: Spoil | None  # None when no files come
    lasts: Literal["throughout", "from midway", "one day"] = "from midway"
    phases: int = 1

    def days(self, nights: int) -> range:
        first = 0 if self.lasts == "throughout" else nights // 2
        return range(first, first + 1 if self.lasts == "one day" else nights)


def _reverse(voltage: np.ndarray, current: np.ndarray, rate: int, place: int, random: Generator) -> None:
    current *= -1


def _clip(voltage: np.ndarray, current: np.ndarray, rate: int, place: int, random: Generator) -> None:
    if place % 3 == 0:
        full_scale = _CLIPPED_SHARE * np.quantile(np.abs(current), 0.99)
        np.clip(current, -full_scale, full_scale, out=current)


def _fall_off(voltage: np.ndarray, current: np.ndarray, rate: int, place: int, random: Generator) -> None:
    if place >= 0:
        _silence(current[:, current.shape[1] // 2 * (place == 0) :], _NOISE_AMPS, random)


def _next_phase(voltage: np.ndarray, current: np.ndarray, rate: int, place: int, random: Generator) -> None:
    current[:] = np.roll(current, round(rate / 50 / 3), axis=1)


def _start_voltage_late(
    voltage: np.ndarray, current: np.ndarray, rate: int, place: int, random: Generator
) -> None:
    if place == 0:
        _silence(voltage[1, : voltage.shape[1] // 2], NOISE_VOLTS, random)


def _kill_phase(voltage: np.ndarray, current: np.ndarray, rate: int, place: int, random: Generator) -> None:
    _silence(voltage[2], NOISE_VOLTS, random)
    _silence(current[2], _NOISE_AMPS, random)


def _start_late(voltage: np.ndarray, current: np.ndarray, rate: int, place: int, random: Generator) -> None:
    if place == 0:
        _silence(voltage[:, : _LATE_S * rate], NOISE_VOLTS, random)
        _silence(current[:, : _LATE_S * rate], _NOISE_AMPS, random)


def _drop_current(voltage: np.ndarray, current: np.ndarray, rate: int, place: int, random: Generator) -> None:
    if place == 0:
        current[:, current.shape[1] // 2 :][:, : _ZERO_S * rate] = 0


def _silence(signal: np.ndarray, noise: float, random: Generator) -> None:
    signal[:] = noise * random.standard_normal(signal.shape, np.float32)


FAULTS = (
    Fault("reversed clamp", "reversed", _reverse, "throughout"),
    Fault("meter stops", "missing", None),
    Fault("clamp turned round", "reversed", _reverse),
    Fault("clipped current", "clipped", _clip),
    Fault("clamp falls off", "no_current", _fall_off),
    Fault("clamp on the wrong phase", "wrong_phase", _next_phase),
    Fault("one voltage starts late", "no_voltage", _start_voltage_late, "one day", phases=3),
    Fault("dead phase", "no_voltage", _kill_phase, phases=3),
    Fault("no mains at first", "no_voltage", _start_late, "one day"),
    Fault("two seconds of no current", None, _drop_current, "one day"),
)
