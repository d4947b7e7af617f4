"""A stream's samples: their clock, and a framer for each channel that turns them into cycles."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.signal.legs import leg_signs
from nilm_models.disaggregation.engine.channel import Channel
from nilm_models.disaggregation.engine.framer import Framer

_MOST_CHANNELS = 64  # more rows are surely samples, the wrong way round


class Sampling:
    """`count` unbroken samples have come since `start_s`. There are framers only while that is any."""

    def __init__(
        self, rate: float, start_s: float, mains_frequency: float | None, kind: str, supply: str | None
    ) -> None:
        self.rate, self.start_s, self.count = checked_rate(rate), start_s, 0
        self.framers: list[Framer] = []
        self.signs = np.zeros(0)  # of one voltage, for each of several currents
        self.no_mains: str | None = None  # the latest reason why a channel had none
        self.holds_back = True  # a few new samples, until framing them is worth the calls
        self._mains_frequency, self._kind, self._supply = mains_frequency, kind, supply

    @property
    def now_s(self) -> float:
        return self.start_s + self.count / self.rate

    def start_framing(self, channel_count: int) -> None:
        arguments = self.rate, self._mains_frequency, self._kind, self.start_s, self.holds_back
        self.framers = self.framers or [Framer(*arguments) for _ in range(channel_count)]

    def voltage_of_each(self, voltage: np.ndarray, amps: np.ndarray) -> np.ndarray:
        """From one voltage that serves all channels."""
        if self._supply in ("two", "three"):
            raise InputError("One voltage cannot serve several phases in a stream. Give each its own.")
        if not len(self.signs) and self._supply != "single":
            self.signs = _voltage_signs(self.framers, voltage, amps, self._supply)
        return np.outer(self.signs if len(self.signs) else np.ones(len(amps)), voltage).astype(np.float32)

    def feed(
        self, channels: Sequence[Channel], volts: np.ndarray, amps: np.ndarray, *, final: bool = False
    ) -> None:
        """Give each channel the cycles that its samples complete."""
        self.count += volts.shape[1]
        for framer, channel, *samples in zip(self.framers, channels, volts, amps, strict=True):
            channel.add(framer.feed(*samples, final=final), framer.framed_s)
            self.no_mains = framer.problem or self.no_mains

    def flush(self, channels: Sequence[Channel]) -> None:
        """No sample follows on from the last."""
        if self.framers:
            nothing = np.empty((len(self.framers), 0), np.float32)
            self.feed(channels, nothing, nothing, final=True)
            self.framers = []


def checked_samples(voltage: ArrayLike, current: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """As (channels, samples). The voltage may have one row for all."""
    try:
        with np.errstate(over="ignore"):
            volts, amps = (np.atleast_2d(np.asarray(signal, np.float32)) for signal in (voltage, current))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Voltage and current must be arrays of numbers: {error}") from error
    if amps.ndim != 2 or volts.shape not in (amps.shape, (1, amps.shape[1])) or len(amps) > _MOST_CHANNELS:
        raise InputError(
            "Voltage and current must both be flat, or both (channels, samples), "
            f"but have shapes {volts.shape} and {amps.shape}."
        )
    return volts, amps


def checked_rate(sample_rate: float) -> float:
    if not 1 <= sample_rate < np.inf:
        raise InputError(f"The sample rate must be a positive number of hertz, not {sample_rate:g}.")
    return float(sample_rate)


def _voltage_signs(
    framers: Sequence[Framer], voltage: np.ndarray, amps: np.ndarray, supply: str | None
) -> np.ndarray:
    """Which way one voltage lies for each channel, from its first mains; empty if that is yet to come.

    These samples are the framers' next. The voltage that they already hold is given its signs.
    """
    held = [np.concatenate(framer.chunks, axis=1) for framer in framers]
    if any(framer.supply for framer in framers):  # from chunks that had a voltage for each
        raise InputError("Give every chunk one voltage, or every chunk a voltage for each channel.")
    voltage, length = np.append(held[0][0], voltage), framers[0].surveyed
    amps = np.hstack([[samples[1] for samples in held], amps])
    for first in range(0, len(voltage) - length + 1, length):
        piece, has_mains = slice(first, first + length), False
        for framer, current in zip(framers, amps, strict=True):
            with suppress(InputError):
                has_mains |= bool(framer.survey(voltage[piece], current[piece]))
        if has_mains:
            signs = leg_signs(voltage[piece], amps[:, piece], supply)
            for framer, samples, sign in zip(framers, held, signs, strict=True):
                samples[0] *= sign
                framer.chunks = [samples]
            return signs
    return np.zeros(0)
