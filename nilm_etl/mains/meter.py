"""Measure one channel of an hour of a recording, a block at a time."""

import math

import numpy as np

from nilm_etl.mains.compression import rounded
from nilm_etl.mains.edges import head_of, tail_of
from nilm_etl.mains.rows import HARMONIC_ORDERS, Measurement
from nilm_etl.mains.seconds import LONGEST_BRIDGED_GAP_S, RECORDED, SUM_COUNT, SoundCycles
from nilm_etl.mains.steps import NO_STEPS, StepFinder, joined, resumption
from nilm_etl.mains.windows import WINDOW
from nilm_etl.signal import FEATURE_NAMES, Frame
from nilm_etl.signal.features import features_from
from nilm_etl.signal.legs import FUNDAMENTAL

_HEAD_KNOWN_CYCLES = 500  # the head is decided by then, and the finder still holds it
_REACTIVE = FEATURE_NAMES.index("reactive_power_var")
_HARMONIC_RMS = np.array([FEATURE_NAMES.index(f"i_h{order}_rms") for order in HARMONIC_ORDERS])
_STEADY_SHARE, _NOISE_A = 0.05, 0.02  # within these, one cycle stands for its second
# Each is far below a sensor's error, and halves the bytes stored.
_SECONDS_GRAIN, _WATTS_GRAIN, _VAR_GRAIN, _VOLTS_GRAIN, _AMPS_GRAIN = (
    2.0**-bits for bits in (16, 6, 2, 3, 10)
)


class ChannelMeter:
    """Fills in `row`, whose place and times are given. The cycles may reach beyond it on both sides.

    A clamp that `shares_voltage` may be on another phase. Its energy then comes from its reactive power too.
    """

    def __init__(self, row: Measurement, min_step_w: float, *, shares_voltage: bool = False) -> None:
        self._shares_voltage = shares_voltage
        self._row, self._min_step_w = row, min_step_w
        self._span_s = row.offset_s, row.offset_s + row.duration_s
        self._first_s = row.offset_s - (row.offset_s if row.start_s is None else row.start_s) % 1
        count = max(math.ceil(self._span_s[1] - self._first_s - 1e-6), 1)
        self._sums, self._reactive_var = np.zeros((SUM_COUNT, count)), np.zeros(count)
        self._weights = np.zeros(count)  # the cycles that a second's reactive power stands for
        self._raw_rms = np.full((2, count), np.nan)
        self._harmonics = np.zeros((count, len(HARMONIC_ORDERS)), complex)
        self._sampled = np.zeros(count, bool)
        self._steps, self._unbroken_s = [NO_STEPS], list[list[float]]()
        self._finder, self._resumptions = StepFinder(min_step_w), [NO_STEPS]
        self._wants_head = row.offset_s == 0

    def add(self, cycles: SoundCycles) -> None:
        cycles.with_flat_tops_clipped().add_to(self._sums, self._first_s, self._span_s)
        self._sample_waves(cycles)
        for part in cycles.unbroken_parts(-np.inf):
            if not self._unbroken_s or part.start_s[0] - self._unbroken_s[-1][1] > LONGEST_BRIDGED_GAP_S:
                self._end_steps()
                self._unbroken_s.append([part.start_s[0], part.start_s[0]])
            self._unbroken_s[-1][1] = part.stop_s[-1]
            follows_gap = not self._wants_head and len(self._finder.series.time_s) < WINDOW
            self._steps.append(self._finder.add(part))
            if follows_gap and len(self._finder.series.time_s) >= WINDOW:
                self._resumptions.append(resumption(self._finder))
            if self._finder.cursor >= _HEAD_KNOWN_CYCLES:
                self._keep_head()

    def add_samples(self, volts: np.ndarray, amps: np.ndarray, start_s: float, sample_rate: float) -> None:
        """Where there are no cycles, the raw levels tell a power cut from a dead voltage input."""
        first_s = start_s - self._first_s
        first, stop = max(int(first_s), 0), max(math.ceil(first_s + len(volts) / sample_rate), 0)
        for second in first + np.flatnonzero(self._sums[RECORDED, first:stop] == 0):
            low, high = (max(round((at - first_s) * sample_rate), 0) for at in (second, second + 1))
            if min(high, len(volts)) - low > 1:
                with np.errstate(all="ignore"):
                    self._raw_rms[:, second] = volts[low:high].std(), amps[low:high].std()

    def finish(self, *, is_last: bool) -> Measurement:
        """`is_last` says that the recording ends with this row."""
        row = self._row
        self._keep_head()
        if is_last and self._unbroken_s:
            is_all_head = len(self._unbroken_s) == 1 and row.head and row.head.boundary_s == np.inf
            row.tail = None if is_all_head else tail_of(self._finder)
        self._end_steps()
        row.steps, row.resumptions = (
            steps[(steps["offset_s"] >= self._span_s[0]) & (steps["offset_s"] < self._span_s[1])]
            for steps in map(joined, (self._steps, self._resumptions))
        )
        unbroken_s = np.clip(np.reshape(self._unbroken_s, (-1, 2)), *self._span_s)
        row.unbroken_s = unbroken_s[unbroken_s[:, 0] < unbroken_s[:, 1]]
        self._fill_in_series()
        return row

    def _keep_head(self) -> None:
        if self._wants_head and self._unbroken_s:
            self._row.head, self._wants_head = head_of(self._finder, joined(self._steps)), False

    def _end_steps(self) -> None:
        if self._unbroken_s:
            self._keep_head()
            self._steps.append(self._finder.find(final=True))
            self._finder = StepFinder(self._min_step_w)

    def _sample_waves(self, cycles: SoundCycles) -> None:
        """Phases need a wave, which costs too much for every cycle, so each second's first stands for it."""
        first, stop = np.searchsorted(cycles.start_s, self._span_s)
        if first == stop:
            return
        seconds = np.minimum((cycles.start_s[first:stop] - self._first_s).astype(int), len(self._sampled) - 1)
        firsts = np.flatnonzero(np.diff(seconds, prepend=-1))
        frame, rows, seconds = cycles.frame, cycles.rows[first + firsts], seconds[firsts]
        frequency_hz = frame.sample_rate / (frame.stops[rows] - frame.starts[rows])
        features = features_from(frame.waves(rows), frame.levels[rows], frequency_hz)
        reactive_var, self._sampled[seconds] = features[:, _REACTIVE].astype(float), True
        if self._shares_voltage:
            counts = np.diff(firsts, append=stop - first)
            _average_where_unsteady(reactive_var, frame, cycles.rows[first:stop], counts)
            self._weights[seconds] += counts
            reactive_var += (self._reactive_var[seconds] - reactive_var) * (
                1 - counts / self._weights[seconds]
            )
        self._reactive_var[seconds] = reactive_var
        self._harmonics[seconds] = features[:, _HARMONIC_RMS] * np.exp(1j * features[:, _HARMONIC_RMS + 1])
        if self._row.crossing_s is None:
            self._row.crossing_s = float(frame.stops[rows[0]] / frame.sample_rate)
            self._row.frequency_hz = float(frequency_hz[0])

    def _fill_in_series(self) -> None:
        row, (recorded_s, joules, clipped_s, *squares) = self._row, self._sums
        length_s = np.maximum(recorded_s, 1e-12)
        v_rms, i_rms = np.where(recorded_s > 0, np.sqrt(np.array(squares) / length_s), self._raw_rms)
        row.recorded_s, row.clipped_s = (
            _stored(recorded_s, _SECONDS_GRAIN),
            _stored(clipped_s, _SECONDS_GRAIN),
        )
        row.power_w = _stored(joules / length_s, _WATTS_GRAIN)
        row.reactive_var = _stored(self._reactive_var, _VAR_GRAIN)
        row.v_rms, row.i_rms = _stored(v_rms, _VOLTS_GRAIN), _stored(i_rms, _AMPS_GRAIN)
        minutes = np.arange(0, len(recorded_s), 60)
        counts = np.add.reduceat(self._sampled.astype(float), minutes)
        row.harmonics = (
            np.add.reduceat(self._harmonics, minutes) * (1 / np.where(counts, counts, np.nan))[:, None]
        )


def _average_where_unsteady(
    reactive_var: np.ndarray, frame: Frame, rows: np.ndarray, counts: np.ndarray
) -> None:
    """`rows` are the cycles of some seconds, which have `counts` of them each."""
    firsts, amps = np.cumsum(counts) - counts, frame.i_rms[rows]
    highest_a = np.maximum.reduceat(amps, firsts)
    moves = highest_a - np.minimum.reduceat(amps, firsts) > _STEADY_SHARE * highest_a + _NOISE_A
    if moves.any():
        volts, amps = np.einsum("csp,p->sc", frame.waves(rows[np.repeat(moves, counts)]), FUNDAMENTAL)
        kept = counts[moves]
        reactive_var[moves] = np.add.reduceat((volts * amps.conj()).imag, np.cumsum(kept) - kept) / kept


def _stored(values: np.ndarray, grain: float) -> np.ndarray:
    return rounded(values, grain).astype(np.float32)
