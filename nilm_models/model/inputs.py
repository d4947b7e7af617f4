"""What members are shown of a wave: numeric features and a V-I image, all from its low harmonics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from nilm_etl.signal.columns import FEATURE_NAMES, POINTS

# The highest order that 2 kHz, the lowest rate accepted, still holds on 60 Hz with room to spare. Showing
# members nothing above it gives one load one answer at every sample rate.
HIGHEST_ORDER = 15
ORDERS = np.arange(HIGHEST_ORDER + 1)

_PAPER_ORDERS = (1, 3, 5, 7, 9, 11)
_PAPER_PLAIN = (
    *("active_power_w", "nonactive_power_var", "reactive_power_var", "apparent_power_va", "power_factor"),
    *("i_rms", "i_peak_to_peak", "crest_factor", "i_thd"),
    *(f"i_h{order}_rms" for order in _PAPER_ORDERS),
)
_PAPER_PHASES = tuple(f"i_h{order}_phase" for order in _PAPER_ORDERS)
_PAPER = (*_PAPER_PLAIN, *(f"{part}_{name}" for part in ("cos", "sin") for name in _PAPER_PHASES))

# "Own" harmonics are the current's, less what a resistor would draw from the supply's distortion. "Turned"
# ones are the same, with phases referred to the current's fundamental and not the voltage's.
_SIZE = ("log_va", "displacement", "log_own_distortion")
_OWN, _TURNED = (
    tuple(f"{name}_h{order}_{part}" for part in ("real", "imag") for order in (3, 5, 7))
    for name in ("own", "turned")
)
_LEVELS = tuple(f"log_own_h{order}" for order in (2, 3, 5, 7))
_HIGH = ("log_high_even_a", "log_high_odd_a")
_LOAD_FEATURES = (*_SIZE, *_OWN, *_LEVELS, *_HIGH, "root_va", "va", *_TURNED)

FEATURE_SETS = {
    "paper": _PAPER,
    "load": (*_SIZE, *_OWN, *_LEVELS, *_HIGH, "root_va", "va"),
    "shape": (*_SIZE, *_OWN, *_LEVELS),
    "turned": (*_SIZE, *_TURNED, "log_own_h2", *_HIGH),
    "levels": (*_SIZE, *_LEVELS, *_HIGH, "root_va", "va"),
    "sizeless": ("displacement", "log_own_distortion", *_OWN, *_LEVELS, *_TURNED),
    "joined": _LOAD_FEATURES,
}

# What a step of one in each feature counts for in `fine_coordinates`. The five levels weigh more than
# the twelve parts of phasors. The high harmonics are left out, as they tell of the sensor's noise too.
_FINE_WEIGHTS = {
    **dict.fromkeys(("log_va", "log_own_distortion", *_LEVELS), 1.25),
    **dict.fromkeys(("displacement", *_OWN), 0.5),
    **dict.fromkeys(_TURNED, 0.25),  # for a load in phase with the voltage, they repeat the own ones
    "root_va": 1 / 6,
}
# A colour image's backgrounds are the `_SIZE` features, moved and scaled to lie about between -1 and 1.
_BACKGROUND_CENTRES, _BACKGROUND_SCALES = np.array([[5, 0, -2.5], [4, 6, 3]], dtype=np.float32)

_TINY = 1e-9
# Each asinh or log is near linear below its knee, so differences smaller than that are not magnified.
# Changing one changes what stored models are shown, and so needs a new FORMAT_VERSION.
_SOCKET_SHARE = 0.02  # of the current: what a socket's distortion adds to a load's shape
_ANGLE_KNEE = 0.02  # radians
_HARMONIC_KNEE = 0.01  # of the current
_LEVEL_KNEE = 1e-3  # of the current
_POWER_KNEE_VA = 1e-3
_NOISE_KNEE_A = 1e-4


@dataclass(frozen=True)
class Harmonics:
    """RMS phasors (rows, orders from 0), turned so that the voltage's fundamental is real."""

    voltage: np.ndarray
    current: np.ndarray

    @classmethod
    def of(cls, waves: np.ndarray) -> Self:
        spectra = np.fft.rfft(waves.astype(np.float64))[:, :, : HIGHEST_ORDER + 1] * (np.sqrt(2) / POINTS)
        spectra *= np.exp(-1j * np.angle(spectra[:, :1, 1:2]) * ORDERS) * (ORDERS > 0)
        return cls(spectra[:, 0], spectra[:, 1])

    def __len__(self) -> int:
        return len(self.voltage)

    def __getitem__(self, rows: Any) -> "Harmonics":
        return Harmonics(self.voltage[rows], self.current[rows])

    @cached_property
    def volts(self) -> np.ndarray:
        return np.maximum(self.voltage[:, 1].real, _TINY)

    @cached_property
    def amps(self) -> np.ndarray:
        return np.maximum(_norm(self.current), _TINY)

    @cached_property
    def conductance(self) -> np.ndarray:
        return self.current[:, 1].real / self.volts

    @cached_property
    def own_current(self) -> np.ndarray:
        """The current less that of a resistor of the same power, which only mirrors the socket."""
        return self.current - self.conductance[:, None] * self.voltage

    @cached_property
    def waves(self) -> np.ndarray:
        spectra = np.stack([self.voltage, self.current], axis=1) * (-1j) ** ORDERS
        return (np.fft.irfft(spectra, POINTS) * (POINTS / np.sqrt(2))).astype(np.float32)

    def features(self, names: Sequence[str]) -> np.ndarray:
        """The named columns, all from one of FEATURE_SETS."""
        known, table = (
            (_LOAD_FEATURES, self._load_features)
            if names[0] in _LOAD_FEATURES
            else (_PAPER, self._paper_features)
        )
        return table.take([known.index(name) for name in names], axis=1)

    def coordinates(self) -> np.ndarray:
        """Where each load lies in the space in which novelty is measured.

        It is coarser than the features, so that the percent or two that a socket adds does not look new.
        """
        own = self.own_current / self.amps[:, None]
        odd = own[:, 3:8:2]
        shape = np.column_stack(
            [
                np.angle(self.current[:, 1]) / 2,
                odd.real,
                odd.imag,
                np.abs(own[:, (2, 3, 5, 7)]),
                _norm(own[:, 2:]),
            ]
        )
        return np.column_stack([2 * np.log(self.amps * self.volts), np.arcsinh(shape / _SOCKET_SHARE)])

    def fine_coordinates(self) -> np.ndarray:
        """A second space for novelty, in which near-resistive loads and small motors lie apart."""
        return self.features(tuple(_FINE_WEIGHTS)) * np.array(list(_FINE_WEIGHTS.values()))

    def images(self, size: int) -> np.ndarray:
        from nilm_etl.signal.images import draw

        return draw(self.waves, size)

    def colour_images(self, size: int) -> np.ndarray:
        """(rows, 3, size, size): the V-I trajectories of the whole current, its own part and its distortion.

        Each fills its frame, which loses its size. So the backgrounds hold power, angle and distortion.
        """
        currents = np.stack([self.current, self.own_current, self.own_current * (ORDERS > 1)], axis=1)
        channels = Harmonics(self.voltage.repeat(3, axis=0), currents.reshape(-1, len(ORDERS)))
        backgrounds = (self.features(_SIZE) - _BACKGROUND_CENTRES) / _BACKGROUND_SCALES
        return channels.images(size).reshape(-1, 3, size, size) + backgrounds[:, :, None, None]

    @cached_property
    def _load_features(self) -> np.ndarray:
        """Logs and asinh spread the small differences between near-resistive loads as wide as the large."""
        own, va = self.own_current / self.amps[:, None], self.amps * self.volts
        odd, displacement = own[:, 3:8:2], np.angle(self.current[:, 1:2])
        # An eighth of a turn more gives trees, which cut along axes, cuts that the own harmonics do not.
        turned = odd * np.exp(1j * (np.pi / 4 - displacement * ORDERS[3:8:2]))
        columns = [
            np.log(va + _POWER_KNEE_VA),
            np.arcsinh(displacement / _ANGLE_KNEE),
            np.log(_norm(own[:, 2:]) + _LEVEL_KNEE),
            np.arcsinh(odd.real / _HARMONIC_KNEE),
            np.arcsinh(odd.imag / _HARMONIC_KNEE),
            # Turning the plug round negates even harmonics, so only their size is shown.
            np.log(np.abs(own[:, (2, 3, 5, 7)]) + _LEVEL_KNEE),
            np.log(_norm(self.own_current[:, 6::2]) + _NOISE_KNEE_A),
            np.log(_norm(self.own_current[:, 9::2]) + _NOISE_KNEE_A),
            np.sqrt(va),
            va,
            np.arcsinh(turned.real / _HARMONIC_KNEE),
            np.arcsinh(turned.imag / _HARMONIC_KNEE),
        ]
        return np.column_stack(columns).astype(np.float32)

    @cached_property
    def _paper_features(self) -> np.ndarray:
        from nilm_etl.signal.features import describe

        described = describe(self.waves, 50.0)  # the frequency's own column is not used
        plain, phases = (
            described[:, [FEATURE_NAMES.index(name) for name in names]]
            for names in (_PAPER_PLAIN, _PAPER_PHASES)
        )
        table = np.column_stack([plain, np.cos(phases), np.sin(phases)])
        return np.nan_to_num(table, posinf=0, neginf=0).astype(np.float32)


def _norm(phasors: np.ndarray) -> np.ndarray:
    return np.sqrt((phasors.real**2 + phasors.imag**2).sum(axis=1))
