"""A simulated site: its supply, its sensor, and the samples that the sensor records of some loads."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nilm_etl.core.errors import InputError
from nilm_etl.core.jit import kernel
from nilm_etl.simulation.appliances import appliance_named
from nilm_etl.simulation.devices import Device

_TABLE_POINTS = 1024
_CIRCUIT_POINTS = 512
_ENVELOPE_RATE = 200.0  # Hz: fine enough for the shortest inrush
_PHASE_WANDER, _VOLTAGE_WANDER = 0.25, 0.004  # standard deviations: in periods, and as a share
_PASSBAND = 0.45  # of the sample rate, as in an audio converter
_INRUSH_LENGTH = 12  # time constants, after which nothing is left of it
_NEUTRAL_SHARE = 0.4  # of the wiring's resistance
# By how many periods each leg lags the first. "two" is two legs of three, as in 120/208 V service.
_LAGS = {"single": (0.0,), "split": (0.0, 1 / 2), "two": (0.0, 1 / 3), "three": (0.0, 1 / 3, 2 / 3)}

NOISE_VOLTS = 0.12

Legs = tuple[int, ...]  # one, against neutral; two, with the load between them; or three


@dataclass(frozen=True)
class Grid:
    """What the caller chooses about the supply and its sampling."""

    sample_rate: float
    mains_frequency: float
    mains_voltage: float
    supply: str = "single"

    @classmethod
    def usual(cls, sample_rate: float, hertz: float | None, volts: float | None, supply: str) -> "Grid":
        """Two legs are usual in North America, and one or three elsewhere."""
        usual_hz, usual_v = (60, 120) if len(_LAGS.get(supply, ())) == 2 else (50, 230)
        return cls(
            sample_rate, usual_hz if hertz is None else hertz, usual_v if volts is None else volts, supply
        )

    @property
    def lags(self) -> tuple[float, ...]:
        return _LAGS[self.supply]

    def __post_init__(self) -> None:
        if self.supply not in _LAGS:
            raise InputError(f"There is no supply {self.supply!r}. Choose from: {', '.join(_LAGS)}.")
        if not 2000 <= self.sample_rate <= 500_000:
            raise InputError(f"The sample rate must be 2,000 to 500,000 Hz, not {self.sample_rate:g}.")
        if not 45 <= self.mains_frequency <= 65:
            raise InputError(f"The mains frequency must be 45 to 65 Hz, not {self.mains_frequency:g}.")
        if not 90 <= self.mains_voltage <= 280:
            raise InputError(f"The mains voltage must be 90 to 280 V, not {self.mains_voltage:g}.")


@dataclass(frozen=True)
class Load:
    """A shape of current that flows from `start_s` to `stop_s`, times an envelope over time."""

    label: str
    shape: np.ndarray
    start_s: float
    stop_s: float
    envelope: Callable[[np.ndarray], np.ndarray]
    legs: Legs = (0,)


class _Voltage(NamedTuple):
    shape: np.ndarray  # per unit, from its own rising zero
    gain: float  # over a leg's voltage
    lag: float  # in periods


@dataclass(frozen=True)
class Samples:
    voltage: np.ndarray  # (legs, samples), as is the current
    current: np.ndarray
    energy_wh: dict[str, float]


def generator(*keys: float | str) -> Generator:
    """The same keys give the same numbers, whatever else has been drawn."""
    return np.random.default_rng([zlib.crc32(str(key).encode()) for key in keys])


def wander(random: Generator, fastest_s: float, slowest_s: float) -> Callable[[np.ndarray], np.ndarray]:
    """A smooth random function of time, with a standard deviation of 1."""
    periods = np.geomspace(fastest_s, slowest_s, 6) * random.uniform(0.8, 1.25, 6)
    phases = random.uniform(0, 2 * np.pi, (6, 1))
    return lambda time_s: np.sin(np.outer(2 * np.pi / periods, time_s) + phases).sum(axis=0) / np.sqrt(3)


def site_name(number: int) -> str:
    return f"site-{number:02d}"


class Site:
    def __init__(self, number: int, seed: int, grid: Grid) -> None:
        random = generator(seed, "site", number)
        self.name = site_name(number)
        self.seed, self.grid = seed, grid
        self.voltage_shape = _distorted_sine(random)
        self._voltage = grid.mains_voltage * random.uniform(0.96, 1.05)
        self._frequency = grid.mains_frequency + random.uniform(-0.04, 0.04)
        self._wiring_ohms = random.uniform(0.1, 0.35) * (grid.mains_voltage / 230) ** 2
        self._voltage_wander, self._phase_wander = wander(random, 20, 20_000), wander(random, 120, 1200)
        self._sensor_lag = random.normal(0, 0.006)  # radians of the fundamental
        self._noise_amps, self._offset_amps = random.uniform(0.002, 0.008), random.normal(0, 0.01)
        self._voltage_table = self._table(self.voltage_shape * self._voltage, 0.0)
        self._units: dict[tuple[str, int, Legs], Device] = {}

    def unit(self, label: str, number: int = 0, legs: Legs = (0,)) -> Device:
        if (label, number, legs) not in self._units:
            random = generator(self.seed, self.name, label, number)
            self._units[label, number, legs] = appliance_named(label).build(self._across(legs).shape, random)
        return self._units[label, number, legs]

    def legs_of(self, label: str, number: int = 0) -> Legs:
        """Where the house's electrician has wired a unit."""
        appliance, count = appliance_named(label), len(self.grid.lags)
        taken = min(appliance.phases if count == 3 else 1 + appliance.spans_legs, count)
        first = generator(self.seed, self.name, label, number, "leg").integers(count) if count > 1 else 0
        return tuple((int(first) + leg) % count for leg in range(taken))

    def watts(self, shape: np.ndarray, legs: Legs = (0,)) -> float:
        return float(np.mean(self._across(legs).shape * shape))

    def record(
        self, loads: Sequence[Load], first_sample: int, count: int, noise: Generator, lag_periods: float = 0
    ) -> Samples:
        """Samples from `first_sample`, counted from time zero, and the energy that each label drew."""
        rate, lags = self.grid.sample_rate, self.grid.lags
        knots_s = first_sample / rate + np.arange(int(count / rate * _ENVELOPE_RATE) + 2) / _ENVELOPE_RATE
        phase = self._frequency * knots_s + _PHASE_WANDER * _slowly(self._phase_wander, knots_s) - lag_periods
        level, pace = 1 + _VOLTAGE_WANDER * _slowly(self._voltage_wander, knots_s), _ENVELOPE_RATE / rate
        voltage = np.array([_play(self._voltage_table, phase - lag, level, pace, 0, count) for lag in lags])
        current = np.zeros_like(voltage)
        drawn = []
        for load in loads:
            start, stop = np.clip(np.array([load.start_s, load.stop_s]) * rate - first_sample, 0, count)
            if int(start) < int(stop):
                span, table = slice(int(start), int(stop)), self._table(load.shape, self._sensor_lag)
                branches = [(leg,) for leg in load.legs] if len(load.legs) == 3 else [load.legs]
                envelope = load.envelope(knots_s) * level / self._voltage / len(branches)
                for legs in branches:
                    _, gain, lag = self._across(legs)
                    amps = _play(table, phase - lag, envelope / gain, pace, span.start, span.stop)
                    for leg, flowing in zip(legs, (amps, -amps) if legs[1:] else (amps,), strict=True):
                        current[leg, span] += flowing
                        drawn.append((load.label, leg, span, flowing))
        voltage -= np.float32(self._wiring_ohms) * current
        if len(lags) > 1:  # the neutral carries only what the legs do not return to each other
            voltage += np.float32(_NEUTRAL_SHARE * self._wiring_ohms) * (current - current.sum(axis=0))
        energy_wh: dict[str, float] = {}
        for label, leg, span, amps in drawn:
            joules = np.sum(voltage[leg, span] * amps, dtype=np.float64) / rate
            energy_wh[label] = energy_wh.get(label, 0.0) + float(joules) / 3600
        voltage += NOISE_VOLTS * noise.standard_normal(voltage.shape, np.float32)
        current += self._noise_amps * noise.standard_normal(current.shape, np.float32) + self._offset_amps
        return Samples(voltage, current, energy_wh)

    def _across(self, legs: Legs) -> _Voltage:
        """What a load sees. One on three phases has a branch from each to neutral."""
        lags = [self.grid.lags[leg] for leg in legs]
        if len(legs) != 2:
            return _Voltage(self.voltage_shape, 1.0, lags[0])
        spectrum = np.fft.rfft(self.voltage_shape)
        turns = -2j * np.pi * np.arange(len(spectrum))
        between = np.exp(turns * lags[0]) - np.exp(turns * lags[1])
        gain, lag = abs(between[1]), -np.angle(between[1]) / (2 * np.pi)
        return _Voltage(np.fft.irfft(spectrum * between * np.exp(-turns * lag)) / gain, gain, lag)

    def _table(self, shape: np.ndarray, lag: float) -> np.ndarray:
        """One period as it is after the sensor's anti-alias filter, closed with its first point."""
        spectrum = np.fft.rfft(shape)[: int(_PASSBAND * self.grid.sample_rate / self._frequency) + 1]
        spectrum *= np.exp(-1j * lag * np.arange(len(spectrum))) * _TABLE_POINTS / len(shape)
        period = np.fft.irfft(spectrum, _TABLE_POINTS)
        return np.append(period, period[0])


def use(
    label: str, unit: Device, states: Sequence[int], times_s: Sequence[float], random: Generator, legs: Legs
) -> list[Load]:
    """The loads of one use, which enters `states[k]` at `times_s[k]` and ends at the last time."""
    on_s, restless = times_s[0], wander(random, 0.7, 90)

    def running(time_s: np.ndarray) -> np.ndarray:
        elapsed_s = np.maximum(time_s - on_s, 0)
        warming = unit.warm_up * np.exp(-elapsed_s / unit.warm_up_s)
        share = 1 + warming + unit.restlessness * _slowly(restless, time_s, every=10)
        return share if unit.profile is None else share * unit.profile(elapsed_s, times_s[-1] - on_s)

    def starting(time_s: np.ndarray) -> np.ndarray:
        return np.exp(-np.maximum(time_s - on_s, 0) / unit.inrush_s)

    spans = zip(states, times_s, times_s[1:], strict=False)
    loads = [Load(label, unit.states[state], start, stop, running, legs) for state, start, stop in spans]
    if unit.inrush is not None:
        over_s = min(on_s + _INRUSH_LENGTH * unit.inrush_s, times_s[-1])
        loads.append(Load(label, unit.inrush, on_s, over_s, starting, legs))
    if unit.motor is not None:
        loads += use(label, unit.motor, [0], [on_s, times_s[-1]], random, legs[:1])
    return loads


def _slowly(function: Callable[[np.ndarray], np.ndarray], time_s: np.ndarray, every: int = 100) -> np.ndarray:
    """A slow function, computed at only some of the times."""
    sparse = np.append(time_s[:-1:every], time_s[-1])
    return np.interp(time_s, sparse, function(sparse))


def _distorted_sine(random: Generator) -> np.ndarray:
    """The flat-topped voltage of a street full of rectifiers."""
    angle = np.linspace(0, 2 * np.pi, _CIRCUIT_POINTS, endpoint=False)
    shape = np.sin(angle)
    for order, largest in {3: 0.015, 5: -0.025, 7: 0.012, 9: -0.004, 11: 0.003}.items():
        shape += largest * random.uniform(0.15, 1) * np.sin(order * angle + random.normal(0, 0.35))
    return np.sqrt(2) * shape


@kernel
def _play(
    table: np.ndarray, phase: np.ndarray, envelope: np.ndarray, knots_per_sample: float, start: int, stop: int
) -> np.ndarray:
    """Samples of a periodic table, given its phase (in periods) and its envelope at evenly spaced knots."""
    samples = np.empty(stop - start, np.float32)
    for sample in range(start, stop):
        knot = int(sample * knots_per_sample)
        between = sample * knots_per_sample - knot
        periods = phase[knot] + between * (phase[knot + 1] - phase[knot])
        position = (periods - np.floor(periods)) * _TABLE_POINTS
        point = min(int(position), _TABLE_POINTS - 1)
        value = table[point] + (position - point) * (table[point + 1] - table[point])
        samples[sample - start] = value * (envelope[knot] + between * (envelope[knot + 1] - envelope[knot]))
    return samples
