"""From samples to the rows that the lake stores and the models see."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.signal.columns import FEATURE_NAMES, NO_SOUND_CYCLE, CycleCount
from nilm_etl.signal.features import features_from
from nilm_etl.signal.frame import FRAME_MARGIN_CYCLES, Frame, frame_cycles
from nilm_etl.signal.steadiness import RESTLESS_CYCLES, WINDOW, find_stretches
from nilm_etl.signal.stretches import signature
from nilm_etl.signal.supply import Supply, as_samples, survey

MOST_CYCLES = 1000


@dataclass(frozen=True)
class Cycles:
    """A row a cycle, in time order. `cycles["i_rms"]` is a column of `features`.

    Attributes
    ----------
    offset_s : ndarray
        Each cycle's start, in seconds from the recording's.
    features : ndarray of shape (cycles, features)
        In the order and the units of `FEATURES`.
    waves : ndarray of shape (cycles, 2, POINTS)
        Volts and amps over the cycle, from the voltage's rising zero.
    flags : ndarray
        The bits of `Flag`.
    steady : ndarray of bool
        Whether the cycle lies in a steady stretch.
    stretch_start_s : ndarray
        The start of the stretch that the cycle represents, in seconds, or NaN.
    """

    offset_s: np.ndarray
    features: np.ndarray
    waves: np.ndarray
    flags: np.ndarray
    steady: np.ndarray
    stretch_start_s: np.ndarray

    def __len__(self) -> int:
        return len(self.offset_s)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.features[:, FEATURE_NAMES.index(name)]

    def signature(self) -> tuple[np.ndarray, float]:
        """The averaged wave that a model is shown for this recording, and its frequency."""
        return signature(self.stretch_start_s, self.waves, self["frequency_hz"])


def analyse(
    voltage: ArrayLike,
    current: ArrayLike,
    sample_rate: float,
    *,
    mains_frequency: float | None = None,
    kind: str = "appliance",
    cycles: CycleCount = WINDOW,
) -> Cycles:
    """Find and measure the cycles of a whole recording.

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
    cycles : int or "all"
        How many cycles to keep of each steady stretch.

    Returns
    -------
    Cycles

    Raises
    ------
    InputError
        If the samples hold no whole cycle of mains. The message gives the cause.
    """
    volts, amps = as_samples(voltage, current)
    supply = survey(volts, amps, sample_rate, mains_frequency=mains_frequency, kind=kind)
    found = analyse_block(volts, amps, supply, cycles=cycles)
    if not len(found):
        raise InputError(NO_SOUND_CYCLE)
    return found


def margin_samples(supply: Supply, cycles: CycleCount = WINDOW) -> int:
    """How far a block's samples must reach beyond the part that it keeps.

    Parameters
    ----------
    supply : Supply
        From `survey`.
    cycles : int or "all"
        How many cycles to keep of each steady stretch.

    Returns
    -------
    int
        Samples, on each side.
    """
    reach = FRAME_MARGIN_CYCLES + RESTLESS_CYCLES + 2 * WINDOW + _per_stretch(cycles)
    return int(1.1 * reach * supply.period)


def analyse_block(
    voltage: ArrayLike,
    current: ArrayLike,
    supply: Supply,
    *,
    first_sample: int = 0,
    keep: tuple[int, int] | None = None,
    cycles: CycleCount = WINDOW,
    is_reversed: Callable[[int], bool] = lambda energy: energy < 0,
) -> Cycles:
    """The rows of `analyse` for one block of a long recording.

    Parameters
    ----------
    voltage, current : array_like
        Volts and amps: flat, and of one length.
    supply : Supply
        From `survey`, and the same for all blocks of the channel.
    first_sample : int
        Where the block begins, in samples from the recording's start.
    keep : (int, int), optional
        Keep the cycles that start between these samples of the recording. The block must reach
        `margin_samples` beyond them. Default: all.
    cycles : int or "all"
        How many cycles to keep of each steady stretch.
    is_reversed : callable
        For an appliance, it is shown the block's `Frame.clear_energy`, and says whether the probe of
        the whole recording is reversed. By default the block decides alone.

    Returns
    -------
    Cycles
    """
    frame = frame_cycles(voltage, current, supply, first_sample=first_sample)
    if supply.kind == "appliance" and is_reversed(frame.clear_energy(frame.starting_within(keep))):
        frame.reverse_probe()
    return choose_cycles(frame, keep=keep, cycles=cycles)


def choose_cycles(frame: Frame, *, keep: tuple[int, int] | None, cycles: CycleCount) -> Cycles:
    """The second half of `analyse_block`, for a caller that has other uses for the frame."""
    kept = frame.starting_within(keep)
    steady, place = find_stretches(frame.starts, frame.stops, frame.levels, frame.flags, _per_stretch(cycles))
    rows = (kept if cycles == "all" else kept & (place >= 0)).nonzero()[0]
    waves, offset_s, place = frame.waves(rows), frame.offset_s, place[rows]
    return Cycles(
        offset_s=offset_s[rows],
        features=features_from(waves, frame.levels.take(rows, axis=0), frame.frequency_hz[rows]),
        waves=waves,
        flags=frame.flags[rows],
        steady=steady[rows],
        stretch_start_s=np.where(place >= 0, offset_s[rows - np.maximum(place, 0)], np.nan),
    )


def _per_stretch(cycles: CycleCount) -> int:
    if cycles == "all":
        return WINDOW
    if not isinstance(cycles, int) or not 1 <= cycles <= MOST_CYCLES:
        raise InputError(f"cycles must be 'all' or a number from 1 to {MOST_CYCLES}, not {cycles!r}")
    return cycles
