"""A first look at a recording: is there mains in it, at what frequency, and at what voltage?"""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.core.jit import kernel_floats, scanning_kernel
from nilm_etl.signal.columns import LARGEST_READING
from nilm_etl.signal.mains_fit import MainsFit, fit_mains, level, rough_period

SURVEY_SECONDS = 10.0
SHORT_CYCLES = 4  # below this, a fit finds the cycles better than crossings do

_PROBE_SECONDS = 0.2  # ten cycles or more
_RATES_HZ = (1_990, 20_000_000)  # from 2 kHz, with room for a rate taken from rounded time stamps
_FREQUENCY_TOLERANCE = 0.06  # wide for any grid, yet mistaking 44.1 kHz for 48 kHz falls outside
_LEAST_PURITY = 0.9  # the fundamental's share of the variance; a square wave has 0.81
_PURE = 0.97  # over a broken number of periods, even a sine's purity is a little off
LEAST_VOLTS = 50.0  # the lowest instrument transformers give 57.7 V
_MOST_DISTORTION = 0.12  # half as much again as EN 50160 allows a supply
_LEVEL_PROBES = 12
_LEAST_PERIOD_SAMPLES = 16  # half of a period at the lowest rate; anything faster is noise
_MAINS_VOLTS = (90, 300)  # every grid's low voltage, with its tolerance
_SUSPECT_VOLTS = 85  # below any grid's, so that the "voltage" may be a large current
_NOMINAL_CUT = (0.97, 1.06)  # how far one cycle's fitted period strays from a capture cut to one period
_EXACT_CUT = (0.002, 0.005)  # and from any other capture that is taken for one period, below and above


@dataclass(frozen=True)
class Supply:
    """What all blocks of one channel of a recording share.

    Attributes
    ----------
    sample_rate : float
        Samples a second.
    nominal_hz : float
        50 or 60.
    period : float
        As measured, in samples.
    first_crossing : float
        The first rising zero, in samples. Only recordings of a few cycles use it.
    v_rms : float
        The usual voltage, in volts.
    kind : {"appliance", "mains"}
        Whether the recording is of one appliance, or of a whole building's supply.
    """

    sample_rate: float
    nominal_hz: float
    period: float
    first_crossing: float
    v_rms: float
    kind: str

    @property
    def nominal_period(self) -> float:
        return self.sample_rate / self.nominal_hz


def as_samples(voltage: ArrayLike, current: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Both signals as contiguous float32 arrays of one length."""
    try:
        with np.errstate(over="ignore"):
            volts, amps = kernel_floats(voltage), kernel_floats(current)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"voltage and current must be sequences of numbers: {error}") from error
    if volts.ndim != 1 or volts.shape != amps.shape:
        raise InputError(
            f"voltage and current must be flat and of one length, not {volts.shape} and {amps.shape}"
        )
    return volts, amps


def survey(
    voltage: ArrayLike,
    current: ArrayLike,
    sample_rate: float,
    *,
    mains_frequency: float | None = None,
    kind: str = "appliance",
) -> Supply:
    """Measure the supply from the first mains within `SURVEY_SECONDS`.

    Parameters
    ----------
    voltage, current : array_like
        Volts and amps: flat, and of one length.
    sample_rate : float
        Samples a second, from 2 kHz to 20 MHz.
    mains_frequency : float, optional
        In Hz. If given, the measured frequency must agree with it.
    kind : {"appliance", "mains"}
        An appliance that seems to export has its current inverted. Mains keeps its sign.

    Returns
    -------
    Supply

    Raises
    ------
    InputError
        If there is no mains in that time. The message gives the cause, such as swapped channels.
    """
    volts, amps = as_samples(voltage, current)
    check_settings(sample_rate, mains_frequency, kind)
    probe = int(_PROBE_SECONDS * sample_rate)
    head = volts[: int(SURVEY_SECONDS * sample_rate)]
    last_start = max(0, head.size - probe)
    reasons = []
    for start in chain(range(0, last_start, probe // 2), [last_start]):
        piece = slice(start, start + probe)
        try:
            supply = _survey_piece(volts[piece], amps[piece], float(sample_rate), mains_frequency, kind)
        except InputError as reason:
            reasons.append(reason)
        else:
            return replace(supply, v_rms=_usual_level(head, supply)) if last_start else supply
    raise reasons[len(reasons) // 2]


def _usual_level(head: np.ndarray, supply: Supply) -> float:
    """The upper quartile of cycles across the head, since a recording may start inside a dip or a swell."""
    found = np.empty(_LEVEL_PROBES)
    _spread_levels(head, round(supply.period), found)
    levels = sorted([rms for rms in found.tolist() if LEAST_VOLTS <= rms < LARGEST_READING])
    return levels[(len(levels) - 1) * 3 // 4] if levels else supply.v_rms


@scanning_kernel
def _spread_levels(head: np.ndarray, length: int, levels: np.ndarray) -> None:
    for number in range(levels.size):
        start = (head.size - length) * number // (levels.size - 1)
        levels[number] = level(head[start : start + length])[1]


def check_settings(sample_rate: float, mains_frequency: float | None, kind: str) -> None:
    if not _RATES_HZ[0] <= sample_rate <= _RATES_HZ[1]:
        raise InputError(
            f"the sample rate is {sample_rate:g} Hz, and must be from 2 kHz to 20 MHz: check its unit"
        )
    if mains_frequency is not None and _nominal(mains_frequency) is None:
        raise InputError(f"the mains frequency is given as {mains_frequency:g} Hz, and must be near 50 or 60")
    if kind not in ("appliance", "mains"):
        raise InputError(f"the kind is {kind!r}, and must be 'appliance' or 'mains'")


def _nominal(frequency_hz: float) -> float | None:
    nominal_hz = 50.0 if frequency_hz < 55 else 60.0
    return nominal_hz if abs(frequency_hz / nominal_hz - 1) <= _FREQUENCY_TOLERANCE else None


def _survey_piece(
    volts: np.ndarray, amps: np.ndarray, sample_rate: float, stated_hz: float | None, kind: str
) -> Supply:
    if volts.size < sample_rate / (60 * (1 + _FREQUENCY_TOLERANCE)):
        raise _too_short(volts.size, sample_rate)
    whole = _longest_unbroken(volts, amps, sample_rate)
    volts, amps = volts[whole], amps[whole]
    v_rms, fit = _measure(volts, sample_rate, stated_hz)
    if fit.purity < _LEAST_PURITY or v_rms < LEAST_VOLTS:
        raise InputError(_why_no_mains(v_rms, fit.purity, amps, sample_rate))
    if fit.period > volts.size:
        raise _too_short(volts.size, sample_rate)
    _check_not_swapped(v_rms, fit.distortion, amps, sample_rate)
    nominal_hz = _checked_nominal(sample_rate / fit.period, sample_rate, stated_hz)
    # Starting half a sample early keeps a crossing at the very first sample from wrapping to the end.
    first_crossing = (whole.start + fit.crossing + 0.5) % fit.period - 0.5
    return Supply(sample_rate, nominal_hz, fit.period, first_crossing, v_rms, kind)


@scanning_kernel
def _has_missing(volts: np.ndarray, amps: np.ndarray) -> bool:
    is_whole, largest = True, np.float32(LARGEST_READING)
    for index in range(volts.size):
        is_whole &= (abs(volts[index]) < largest) & (abs(amps[index]) < largest)
    return not is_whole


def _longest_unbroken(volts: np.ndarray, amps: np.ndarray, sample_rate: float) -> slice:
    if not _has_missing(volts, amps):
        return slice(0, volts.size)
    missing = {"voltage": ~(np.abs(volts) < LARGEST_READING), "current": ~(np.abs(amps) < LARGEST_READING)}
    breaks = np.flatnonzero(missing["voltage"] | missing["current"])
    edges = np.concatenate([[-1], breaks, [volts.size]])
    longest = np.argmax(np.diff(edges))
    if edges[longest + 1] - edges[longest] < sample_rate / 40:
        name = max(missing, key=lambda name: missing[name].sum())
        raise InputError(
            f"the {name} is missing (NaN or infinite) in too many places to find a whole cycle: "
            "check its column, and the logger"
        )
    return slice(int(edges[longest]) + 1, int(edges[longest + 1]))


def _measure(signal: np.ndarray, sample_rate: float, stated_hz: float | None) -> tuple[float, MainsFit]:
    mean, rms = level(signal)
    period = rough_period(signal, mean, rms)
    if rms == 0 or period < _LEAST_PERIOD_SAMPLES:
        return rms, MainsFit(float(signal.size), 0.0, 0.0, 0.0)
    if signal.size >= SHORT_CYCLES * period:
        return rms, fit_mains(signal, period, refine=False)
    start = min(sample_rate / 55, signal.size) if np.isnan(period) else period
    fit = fit_mains(signal, start, refine=True)
    if _is_one_period(signal.size, fit.period, sample_rate, stated_hz):
        fit = fit_mains(signal, signal.size, refine=False)
    return rms, fit


def _is_one_period(count: int, period: float, sample_rate: float, stated_hz: float | None) -> bool:
    """One cycle pins its period down loosely, so a capture cut to a nominal period gets the benefit."""
    cut_to_nominal = any(abs(count - sample_rate / hz) < 0.5 for hz in (stated_hz or 50, 50, 60))
    if cut_to_nominal and _NOMINAL_CUT[0] < period / count < _NOMINAL_CUT[1]:
        return True
    return count - _EXACT_CUT[0] * count < period < count + _EXACT_CUT[1] * count + 0.5


def _checked_nominal(measured_hz: float, sample_rate: float, stated_hz: float | None) -> float:
    nominal_hz = _nominal(measured_hz)
    if nominal_hz is None or (stated_hz is not None and _nominal(stated_hz) != nominal_hz):
        expected = "50 or 60" if stated_hz is None else f"{stated_hz:g}"
        raise InputError(
            f"at a sample rate of {sample_rate:g} Hz the voltage alternates at {measured_hz:.1f} Hz, "
            f"not {expected}: check the sample rate"
        )
    return nominal_hz


_SWAPPED = "the voltage and current channels seem swapped; check which column is which"


def _check_not_swapped(v_rms: float, distortion: float, amps: np.ndarray, sample_rate: float) -> None:
    """Where samples are swapped before they are scaled, both levels look right and only the shapes tell."""
    if v_rms < _SUSPECT_VOLTS and _looks_like_mains(amps, sample_rate):
        raise InputError(f"the voltage is only {v_rms:.3g} V and the current looks like mains: {_SWAPPED}")
    if distortion > _MOST_DISTORTION:
        current = _measure(amps, sample_rate, None)[1]
        if current.purity >= _PURE and current.distortion < distortion / 2:
            raise InputError(
                f"the voltage has {distortion:.0%} distortion and the current is a clean sine: {_SWAPPED}"
            )


def _looks_like_mains(signal: np.ndarray, sample_rate: float) -> bool:
    rms, fit = _measure(signal, sample_rate, None)
    in_range = _MAINS_VOLTS[0] <= rms <= _MAINS_VOLTS[1]
    return in_range and fit.purity >= _PURE and fit.distortion <= _MOST_DISTORTION


def _why_no_mains(v_rms: float, purity: float, amps: np.ndarray, sample_rate: float) -> str:
    if _looks_like_mains(amps, sample_rate):
        return f"there is no mains in the voltage, but the current looks like it: {_SWAPPED}"
    if purity < _LEAST_PURITY:
        return (
            "there is no mains in the voltage: it is not a sine wave (check the column and the sample rate)"
        )
    return (
        f"there is no mains in the voltage: it is only {v_rms:.3g} V RMS "
        "(give the voltage scale, or check whether the channels are swapped)"
    )


def _too_short(count: int, sample_rate: float) -> InputError:
    return InputError(
        f"{count} samples at {sample_rate:g} Hz are shorter than one mains period: record for longer, "
        "or check the sample rate"
    )
