"""From cycles to steps: the difference that a switching makes to the aligned wave, and its transient."""

from dataclasses import dataclass

import numpy as np

from nilm_etl.signal import Frame
from nilm_models.disaggregation.detector import HISTORY, LONGEST_TRANSIENT, WINDOW, find_steps

_KEPT_CYCLES = max(HISTORY, 3 * LONGEST_TRANSIENT)
_SETTLED_WITHIN = 0.05  # of the step


@dataclass(frozen=True)
class Step:
    """`wave` and `power_w` are the appliance's own, whichever way it switched."""

    cycles: np.ndarray  # the detector's row, counting cycles from the first that the finder saw
    time_s: float
    steady_s: float  # when the cycles that show the new state begin
    on: bool
    wave: np.ndarray
    frequency_hz: float
    power_w: float
    mains_after_w: float
    inrush_ratio: float | None
    settling_time_s: float
    steepest_change_w_per_s: float
    settled: bool
    nameable: bool  # there were enough cycles on both sides


class StepFinder:
    """Holds the last few seconds of one channel's cycles."""

    def __init__(self, least_step: float) -> None:
        self._least_step = least_step
        self._first = self._cursor = 0
        self._time_s, self._volts = np.empty(0), np.empty(0)
        self._power, self._switching = np.empty(0, complex), np.empty(0, bool)
        self._frames: list[tuple[int, Frame, np.ndarray]] = []

    @property
    def decided_s(self) -> float:
        """Every step before this time has been given."""
        return float(self._time_s[min(self._cursor - self._first, len(self._time_s) - 1)])

    def add(self, frame: Frame, rows: np.ndarray, time_s: np.ndarray) -> list[Step]:
        self._forget()
        self._frames.append((self._first + len(self._power), frame, rows))
        volts, active = frame.v_rms[rows], frame.active_power_w[rows]
        nonactive = np.sqrt(np.maximum((volts * frame.i_rms[rows]) ** 2 - active**2, 0))
        self._power = np.append(self._power, active + 1j * nonactive)
        self._volts, self._time_s = np.append(self._volts, volts), np.append(self._time_s, time_s)
        self._switching = np.append(self._switching, np.zeros(len(rows), bool))
        return self.find(final=False)

    def find(self, *, final: bool) -> list[Step]:
        cursor = self._cursor - self._first
        found, cursor = find_steps(self._power, self._volts, self._switching, cursor, self._least_step, final)
        self._cursor = self._first + cursor
        found[:, :-1] += self._first
        return [self._measure(cycles) for cycles in found]

    def as_one(self, first: Step, last: Step) -> Step:
        """The step from before the first to after the last."""
        return self._measure(np.concatenate([first.cycles[:3], last.cycles[3:]]))

    def _forget(self) -> None:
        count = max(self._cursor - _KEPT_CYCLES - self._first, 0)
        self._first += count
        self._time_s, self._volts = self._time_s[count:], self._volts[count:]
        self._power, self._switching = self._power[count:], self._switching[count:]
        self._frames = [kept for kept in self._frames if kept[0] + len(kept[2]) > self._first]

    def _waves(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        parts = [(frame, rows[max(start - at, 0) : max(stop - at, 0)]) for at, frame, rows in self._frames]
        waves = np.concatenate([frame.waves(rows) for frame, rows in parts if len(rows)])
        return waves.astype(float), np.concatenate([frame.frequency_hz[rows] for frame, rows in parts])

    def _ramp_w(self, cycles: np.ndarray) -> float:
        """What a ramp that runs on through the step, as under a passing cloud, has added to it."""
        before_start, before_stop, _, after_start, after_stop = (cycles[:5] - self._first).tolist()
        first = before_start - 2 * WINDOW
        if first < 0 or after_stop - after_start < 2 * WINDOW or self._switching[first:before_stop].any():
            return 0.0
        sides = self._power[first:before_stop], self._power[after_start:after_stop]
        rises = np.concatenate([np.diff(side.real.reshape(-1, WINDOW).mean(axis=1)) for side in sides])
        gentlest = np.clip(0, rises.min(), rises.max())  # nothing, unless all go one way
        slope = gentlest / WINDOW if np.abs(rises).max() < 5 * abs(gentlest) else 0.0  # unlike a dying inrush
        return float(slope * (after_start + after_stop - before_start - before_stop) / 2)

    def _measure(self, cycles: np.ndarray) -> Step:
        waves, frequencies = self._waves(cycles[0], cycles[4])
        _, before_stop, onset, after_start, after_stop = (cycles[:5] - cycles[0]).tolist()
        held = slice(cycles[0] - self._first, cycles[4] - self._first)
        power, time_s = self._power[held], self._time_s[held]
        before, after = slice(0, before_stop), slice(after_start, after_stop)
        on = _is_on(power[before].mean(), power[after].mean())
        running, idle = (after, before) if on else (before, after)
        wave = _difference(waves[running], waves[idle], self._ramp_w(cycles) * (1 if on else -1))
        frequency_hz = float(frequencies[running].mean())

        own_power, own_amps = _less_base(power, idle), _less_base(waves[:, 1], idle)
        own_rms = np.sqrt(np.mean(own_amps**2, axis=1))
        # The detector looks at pairs of cycles, and the switching may lie in the second.
        moved = np.abs(_less_base(power, before)[onset : onset + 2])
        onset += int(moved[0] < 0.25 * moved[1])
        changes = np.diff(own_power.real[onset - 1 : after_start + 1])
        return Step(
            cycles=cycles,
            time_s=float(time_s[onset]),
            steady_s=float(time_s[after_start]),
            on=on,
            wave=wave.astype(np.float32),
            frequency_hz=frequency_hz,
            power_w=float(np.mean(wave[0] * wave[1])),
            mains_after_w=float(power[after].mean().real),
            inrush_ratio=float(own_rms[onset:].max() / max(own_rms[after].max(), 1e-6)) if on else None,
            settling_time_s=float(time_s[_settled_from(power, before, onset, after)] - time_s[onset]),
            steepest_change_w_per_s=float(changes[np.argmax(np.abs(changes))] * frequency_hz),
            settled=bool(cycles[5]),
            nameable=min(before_stop, after_stop - after_start) >= WINDOW // 2,
        )


def _is_on(before: complex, after: complex) -> bool:
    """Active power decides, unless the load is mostly reactive. Export does not turn it round."""
    change = after - before
    from_or_to_idle = min(abs(before), abs(after)) < 0.1 * abs(change)
    if abs(change.real) >= (0.7 if from_or_to_idle else 0.25) * abs(change):
        return bool(change.real > 0)
    return bool(change.imag > 0)


def _difference(running: np.ndarray, idle: np.ndarray, ramp_w: float) -> np.ndarray:
    """The appliance's own wave. It lowers the voltage, and with that the current of the other loads."""
    (volts, amps), (idle_volts, idle_amps) = running.mean(axis=0), idle.mean(axis=0)
    exporting = idle_volts @ idle_amps < 0  # an inverter does not follow the voltage as a load does
    sag = 1.0 if exporting else np.sqrt((volts @ volts) / (idle_volts @ idle_volts))
    return np.stack([volts, amps - sag * idle_amps - ramp_w * volts / np.mean(volts**2)])


def _less_base(series: np.ndarray, base: slice) -> np.ndarray:
    """The series less its mean over `base`, with odd and even cycles kept apart."""
    means = np.stack([series[base][0::2].mean(axis=0), series[base][1::2].mean(axis=0)])
    return series - means[(np.arange(len(series)) - base.start) % 2]


def _settled_from(power: np.ndarray, before: slice, onset: int, after: slice) -> int:
    distance = np.abs(_less_base(power, after))
    band = max(_SETTLED_WITHIN * abs(power[after].mean() - power[before].mean()), 1.5 * distance[after].max())
    outside = np.flatnonzero(distance[onset : after.start] > band)
    return onset + (int(outside[-1]) + 1 if len(outside) else 0)
