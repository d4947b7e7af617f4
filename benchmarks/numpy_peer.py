"""The signal work in vectorised float32 NumPy, with no loop over cycles: the peer to beat.

It counts whole samples at a cycle's edges, and looks for neither steady stretches nor sensor faults.
With `shortcut`, it also resamples linearly with no anti-alias filter. That is much less work, but
it aliases at high sample rates and loses a fifth of the tenth harmonic at 40 samples a cycle.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nilm_etl.signal.sinc import interpolation_table

POINTS, HARMONICS, SIZE = 128, 11, 32

_ANGLES = 2 * np.pi * np.outer(np.arange(POINTS), np.arange(1, HARMONICS + 1)) / POINTS
_BASIS = (np.exp(-1j * _ANGLES) * np.sqrt(2) / POINTS).astype(np.complex64).view(np.float32)


def crossings(voltage: np.ndarray, sample_rate: float) -> np.ndarray:
    """Interpolated rising zeros, ignoring the chatter that follows each one and each falling one."""
    negative = voltage < voltage.mean()
    rising = np.flatnonzero(negative[:-1] & ~negative[1:])
    eighth = int(sample_rate / 55 / 8)
    rising = rising[
        voltage[np.minimum(rising + eighth, voltage.size - 1)] > voltage[np.maximum(rising - eighth, 0)]
    ]
    rising = rising[np.diff(rising, prepend=-voltage.size) > 4 * eighth]
    before, after = voltage[rising], voltage[rising + 1]
    return rising + (voltage.mean() - before) / (after - before)


def aligned_waves(voltage: np.ndarray, current: np.ndarray, bounds: np.ndarray, shortcut: bool) -> np.ndarray:
    first, lengths = bounds[:-1].astype(np.intp), np.diff(bounds).astype(np.float32)
    steps = np.arange(POINTS, dtype=np.float32) / POINTS
    positions = (bounds[:-1] - first).astype(np.float32)[:, None] + lengths[:, None] * steps
    whole = np.floor(positions)
    index, fraction = first[:, None] + whole.astype(np.intp), positions - whole
    waves = np.empty((len(first), 2, POINTS), np.float32)
    if shortcut:
        for channel, signal in enumerate((voltage, current)):
            left = signal.take(index)
            waves[:, channel] = left + (signal[1:].take(index) - left) * fraction
    else:
        table = interpolation_table(max(1.0, round(float(np.median(lengths)) / POINTS, 2)))
        rows, taps = (fraction * (len(table) - 1) + 0.5).astype(np.intp), table.shape[1]
        windows = [
            sliding_window_view(np.pad(x, (taps // 2 - 1, taps), "edge"), taps) for x in (voltage, current)
        ]
        batch = max(1, 1024 // taps)  # what is gathered stays in the processor's cache
        for start in range(0, len(first), batch):
            part = slice(start, start + batch)
            weights = table.take(rows[part], axis=0)
            for channel in range(2):
                np.einsum("cpt,cpt->cp", windows[channel][index[part]], weights, out=waves[part, channel])
    waves -= waves.mean(axis=2, keepdims=True)
    return waves


def images(waves: np.ndarray) -> np.ndarray:
    lowest, highest = waves.min(axis=2, keepdims=True), waves.max(axis=2, keepdims=True)
    pixels = np.minimum(((waves - lowest) * (SIZE / (highest - lowest + 1e-20))).astype(np.int16), SIZE - 1)
    moves = np.roll(pixels, -1, axis=2) - pixels
    drawn = np.zeros((len(waves), SIZE, SIZE), np.uint8)
    flat = np.arange(len(waves))[:, None] * SIZE * SIZE + (pixels[:, 1] * SIZE + pixels[:, 0])
    drawn.reshape(-1)[flat] = 1
    steps = np.abs(moves).max(axis=1)
    cycle, point = np.nonzero(steps > 1)
    between = steps[cycle, point] - 1
    step = np.arange(between.sum()) - np.repeat(np.cumsum(between) - between, between) + 1
    cycle, point = np.repeat(cycle, between), np.repeat(point, between)
    share = (step / steps[cycle, point])[:, None]
    column, row = (pixels[cycle, :, point] + moves[cycle, :, point] * share + 0.5).astype(np.intp).T
    drawn[cycle, row, column] = 1
    return drawn


def analyse(
    voltage: np.ndarray, current: np.ndarray, sample_rate: float, *, shortcut: bool = False
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Feature columns, waves and images of every cycle."""
    bounds = crossings(voltage, sample_rate)
    edges = np.ceil(bounds).astype(np.intp)
    counts = np.diff(edges).astype(np.float32)

    def mean(signal: np.ndarray) -> np.ndarray:
        return np.add.reduceat(signal, edges)[:-1] / counts

    v_mean, i_mean = mean(voltage), mean(current)
    v_rms = np.sqrt(mean(voltage * voltage) - v_mean**2)
    i_rms = np.sqrt(np.abs(mean(current * current) - i_mean**2))
    active, apparent = mean(voltage * current) - v_mean * i_mean, v_rms * i_rms
    highest, lowest = np.maximum.reduceat(current, edges)[:-1], np.minimum.reduceat(current, edges)[:-1]
    waves = aligned_waves(voltage, current, bounds, shortcut)
    v1 = (waves[:, 0] @ _BASIS[:, :2]).view(np.complex64)[:, 0]
    phasors = (waves[:, 1] @ _BASIS).view(np.complex64)
    magnitudes = np.abs(phasors)
    phases = np.angle(phasors * np.cumprod(np.tile((v1.conj() / np.abs(v1))[:, None], HARMONICS), axis=1))
    total = np.einsum("cp,cp->c", waves[:, 1], waves[:, 1]) / POINTS
    columns = {
        "offset_s": bounds[:-1] / sample_rate,
        "frequency_hz": (sample_rate / np.diff(bounds)).astype(np.float32),
        "v_rms": v_rms,
        "i_rms": i_rms,
        "i_peak_to_peak": highest - lowest,
        "crest_factor": np.maximum(highest - i_mean, i_mean - lowest) / i_rms,
        "active_power_w": active,
        "apparent_power_va": apparent,
        "nonactive_power_var": np.sqrt(np.abs(apparent**2 - active**2)),
        "reactive_power_var": (v1 * phasors[:, 0].conj()).imag,
        "power_factor": active / apparent,
        "i_thd": np.sqrt(np.abs(total - magnitudes[:, 0] ** 2)) / magnitudes[:, 0],
    }
    for order in range(HARMONICS):
        columns[f"i_h{order + 1}_rms"], columns[f"i_h{order + 1}_phase"] = (
            magnitudes[:, order],
            phases[:, order],
        )
    return columns, waves, images(waves)
