"""From cycles to steps: the waves on both sides of each, and its transient.

A step keeps the sensor's own sign, and does not say whether something came on or went off. That is decided
when it is named, by which time the clamp may be known to be reversed.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nilm_etl.mains.detector import find_steps
from nilm_etl.mains.seconds import SoundCycles
from nilm_etl.mains.windows import HISTORY, LONGEST_TRANSIENT, WINDOW
from nilm_etl.signal import POINTS

MIN_STEP_W = 20.0  # by default; non-active power counts too

# Counted from the onset: every cycle at first, then ever fewer, up to the longest transient.
TRANSIENT_CYCLES = np.append(np.arange(-1, 11), np.geomspace(11, LONGEST_TRANSIENT, 20).round()).astype(int)

# This is a stored format: a change needs a new version in `rows`.
STEP = np.dtype(
    [
        ("offset_s", "<f8"),  # a rising zero of the voltage, so it also tells the phases apart
        ("steady_s", "<f8"),  # when the cycles that show the new state begin
        ("before_va", "<c8"),  # active power, plus j times non-active
        ("after_va", "<c8"),
        ("ramp_w", "<f4"),  # what a ramp that runs on through the step has added to it
        ("frequency_hz", "<f4"),
        ("peak_a", "<f4"),  # the highest RMS of a cycle's current less the current before
        ("settled_a", "<f4"),  # the same, in the new state
        ("settling_time_s", "<f4"),
        ("steepest_change_w_per_s", "<f4"),
        ("units", "<f4", 2),  # the volts and the amps of one count in `before`
        ("change_units", "<f4", 2),
        # Half-precision floats are too coarse: heaters differ only in harmonics that they would blur.
        ("before", "<i2", (2, POINTS)),
        ("change", "<i2", (2, POINTS)),  # kept apart, as it may be tiny beside the wave before
        ("peak", "<f2", POINTS),  # the current of `peak_a`, over `peak_a`
        ("transient", "<f2", (2, len(TRANSIENT_CYCLES))),  # active and non-active kW, less those before
        ("before_cycles", "u1"),
        ("after_cycles", "u1"),
        ("settled", "?"),
        ("spare", "V5"),  # keeps the numbers aligned
    ]
)
NO_STEPS = np.zeros(0, STEP)

_KEPT_CYCLES = max(HISTORY, 3 * LONGEST_TRANSIENT)
_SETTLED_WITHIN = 0.05  # of the step
_STEADY_SHARE = 0.1  # by which the power of a state's cycles may differ
_LARGEST_HALF = float(np.finfo(np.float16).max)
_MOST_COUNTS = np.iinfo(np.int16).max

Waves = Callable[[int, int], np.ndarray]  # the aligned waves from one cycle until another


class PowerSeries(NamedTuple):
    """What the detector sees of each cycle."""

    time_s: np.ndarray
    power: np.ndarray  # active, plus j times non-active
    volts: np.ndarray
    switching: np.ndarray  # whether it lies in the transient of a step

    def cut(self, start: int, stop: int | None = None) -> "PowerSeries":
        return PowerSeries(*(values[start:stop] for values in self))

    def joined(self, *later: "PowerSeries") -> "PowerSeries":
        return PowerSeries(*map(np.concatenate, zip(self, *later, strict=True)))


class StepFinder:
    """Holds the last few seconds of one channel's unbroken cycles, of which it has let go of `forgotten`."""

    def __init__(self, min_step_w: float) -> None:
        self.series = PowerSeries(np.empty(0), np.empty(0, complex), np.empty(0), np.empty(0, bool))
        self.cursor = self.forgotten = 0
        self._min_step_w = min_step_w
        self._sources: list[tuple[int, Callable[[np.ndarray], np.ndarray], np.ndarray]] = []

    def resume(self, series: PowerSeries, cursor: int, waves: np.ndarray) -> None:
        """Go on where another finder left off. `waves` are those of the series' last cycles."""
        self.series, self.cursor = series, cursor
        self._sources = [(len(series.power) - len(waves), waves.__getitem__, np.arange(len(waves)))]

    @property
    def decided_s(self) -> float:
        """Every step before this time has been given."""
        return float(self.series.time_s[min(self.cursor, len(self.series.time_s) - 1)])

    def add(self, cycles: SoundCycles) -> np.ndarray:
        self._forget()
        frame, rows = cycles.frame, cycles.rows
        self._sources.append((len(self.series.power), frame.waves, rows))
        volts, power = frame.v_rms[rows], frame.active_power_w[rows].astype(complex)
        power.imag = np.sqrt(np.maximum((volts * frame.i_rms[rows]) ** 2 - power.real**2, 0))
        self.series = self.series.joined(PowerSeries(cycles.start_s, power, volts, np.zeros(len(rows), bool)))
        return self.find(final=False)

    def find(self, *, final: bool) -> np.ndarray:
        steps, self.cursor = steps_in(self.series, self.waves, self.cursor, self._min_step_w, final=final)
        return steps

    def waves(self, start: int, stop: int) -> np.ndarray:
        parts = [(waves, rows[max(start - at, 0) : max(stop - at, 0)]) for at, waves, rows in self._sources]
        return np.concatenate([waves(rows) for waves, rows in parts if len(rows)])

    def _forget(self) -> None:
        count = max(self.cursor - _KEPT_CYCLES, 0)
        self.series, self.cursor = self.series.cut(count), self.cursor - count
        self.forgotten += count
        self._sources = [
            (at - count, waves, rows) for at, waves, rows in self._sources if at + len(rows) > count
        ]


def steps_in(
    series: PowerSeries, waves: Waves, cursor: int, min_step_w: float, *, final: bool
) -> tuple[np.ndarray, int]:
    """The steps from the cycle `cursor` on, and the cursor to go on from unless these cycles are `final`."""
    found, cursor = find_steps(series.power, series.volts, series.switching, cursor, min_step_w, final)
    steps = np.zeros(len(found), STEP)
    for index, cycles in enumerate(found):
        _measure(steps[index], cycles, series.cut(cycles[0], cycles[4]), waves(cycles[0], cycles[4]))
        steps[index]["ramp_w"] = _ramp_w(series, cycles)
    return steps, cursor


def resumption(finder: StepFinder) -> np.ndarray:
    """The mean wave of a finder's first cycles as a step with none before it, unless their power moves."""
    waves = finder.waves(0, WINDOW)
    if not is_steady(waves):
        return NO_STEPS
    step, wave = np.zeros(1, STEP), waves.mean(axis=0)[None]
    set_side_waves(step, wave, wave)
    times_s = finder.series.time_s[:WINDOW]
    step["offset_s"], step["frequency_hz"] = times_s[0], 1 / np.median(np.diff(times_s))
    return step


def is_steady(waves: np.ndarray) -> bool:
    """Whether these cycles, taken in pairs, draw about the same power."""
    power_w = (waves[:, 0] * waves[:, 1]).mean(axis=1)
    return bool(np.ptp(power_w + np.roll(power_w, 1)) / 2 <= _STEADY_SHARE * abs(power_w.mean()))


def side_waves(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean aligned cycle of the whole mains on each side of some steps.

    Parameters
    ----------
    steps : numpy.ndarray
        Records, as in `Measurement.steps`.

    Returns
    -------
    before, after : numpy.ndarray
        Each of shape (steps, 2, 128), in volts and amps.
    """
    before = steps["before"] * steps["units"][:, :, None]
    return before, before + steps["change"] * steps["change_units"][:, :, None]


def set_side_waves(steps: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
    """The reverse of `side_waves`, for one record or many."""
    units = np.maximum(np.abs(before).max(axis=-1), 1e-6) / _MOST_COUNTS
    change = after - before
    # Finer counts than these would only store noise.
    change_units = np.maximum(np.abs(change).max(axis=-1) / _MOST_COUNTS, units / 4)
    steps["units"], steps["change_units"] = units, change_units
    steps["before"], steps["change"] = (
        np.rint(before / units[..., None]),
        np.rint(change / change_units[..., None]),
    )


def with_gain(steps: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The steps as they would be if each one's current were multiplied by its gain."""
    steps = steps.copy()
    for name in ("units", "change_units"):
        steps[name][:, 1] *= gain
    steps["peak"] *= np.sign(gain)[:, None]
    for name in ("before_va", "after_va"):
        steps[name] = steps[name].real * gain + 1j * steps[name].imag * np.abs(gain)
    for name in ("ramp_w", "steepest_change_w_per_s"):
        steps[name] *= gain
    for name in ("peak_a", "settled_a"):
        steps[name] *= np.abs(gain)
    steps["transient"] *= np.column_stack([gain, np.abs(gain)])[:, :, None]
    return steps


def joined(steps: Sequence[np.ndarray]) -> np.ndarray:
    """As `numpy.concatenate`, which compares the fields of records for longer than it copies them."""
    return np.frombuffer(bytearray().join(part.tobytes() for part in steps), STEP)


def _measure(step: np.ndarray, cycles: np.ndarray, series: PowerSeries, waves: np.ndarray) -> None:
    """`series` and `waves` run from the first cycle before the step to the last one after it."""
    _, before_stop, onset, after_start, after_stop = (cycles[:5] - cycles[0]).tolist()
    before, after = slice(0, before_stop), slice(after_start, after_stop)
    power, time_s, waves = series.power, series.time_s, waves.astype(float)
    own_power, own_amps = _less_base(power, before), _less_base(waves[:, 1], before)
    own_rms = np.sqrt(np.mean(own_amps**2, axis=1))
    # The detector looks at pairs of cycles, and the switching may lie in the second.
    onset += int(abs(own_power[onset]) < 0.25 * abs(own_power[onset + 1]))
    changes, peak = np.diff(own_power.real[onset - 1 : after_start + 1]), onset + own_rms[onset:].argmax()
    frequency_hz = 1 / np.median(np.diff(time_s))
    transient = own_power[np.clip(onset + TRANSIENT_CYCLES, 0, after_stop - 1)] / 1000

    set_side_waves(step, waves[before].mean(axis=0), waves[after].mean(axis=0))
    step["offset_s"], step["steady_s"], step["frequency_hz"] = (
        time_s[onset],
        time_s[after_start],
        frequency_hz,
    )
    step["before_va"], step["after_va"] = power[before].mean(), power[after].mean()
    step["peak_a"], step["settled_a"] = own_rms[peak], own_rms[after].max()
    step["settling_time_s"] = time_s[_settled_from(power, before, onset, after)] - time_s[onset]
    step["steepest_change_w_per_s"] = changes[np.argmax(np.abs(changes))] * frequency_hz
    step["peak"] = own_amps[peak] / max(own_rms[peak], 1e-9)
    step["transient"] = np.clip([transient.real, transient.imag], -_LARGEST_HALF, _LARGEST_HALF)
    step["before_cycles"], step["after_cycles"] = before_stop, after_stop - after_start
    step["settled"] = cycles[5]


def _ramp_w(series: PowerSeries, cycles: np.ndarray) -> float:
    """What a ramp that runs on through the step, as under a passing cloud, has added to it."""
    before_start, before_stop, _, after_start, after_stop = cycles[:5].tolist()
    first = before_start - 2 * WINDOW
    if first < 0 or after_stop - after_start != 2 * WINDOW or series.switching[first:before_stop].any():
        return 0.0
    sides = series.power[first:before_stop], series.power[after_start:after_stop]
    rises = np.concatenate([np.diff(side.real.reshape(-1, WINDOW).mean(axis=1)) for side in sides])
    gentlest = np.clip(0, rises.min(), rises.max())  # nothing, unless all go one way
    slope = gentlest / WINDOW if np.abs(rises).max() < 5 * abs(gentlest) else 0.0  # unlike a dying inrush
    return float(slope * (after_start + after_stop - before_start - before_stop) / 2)


def _less_base(values: np.ndarray, base: slice) -> np.ndarray:
    """The values less their mean over `base`, with odd and even cycles kept apart."""
    means = np.stack([values[base][0::2].mean(axis=0), values[base][1::2].mean(axis=0)])
    return values - means[(np.arange(len(values)) - base.start) % 2]


def _settled_from(power: np.ndarray, before: slice, onset: int, after: slice) -> int:
    distance = np.abs(_less_base(power, after))
    band = max(_SETTLED_WITHIN * abs(power[after].mean() - power[before].mean()), 1.5 * distance[after].max())
    outside = np.flatnonzero(distance[onset : after.start] > band)
    return onset + (int(outside[-1]) + 1 if len(outside) else 0)
