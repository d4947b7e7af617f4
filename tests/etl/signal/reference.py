"""Slow, obvious NumPy versions of the kernels, and signals whose answers are known."""

import numpy as np

POINTS = 128
CURRENT = {1: (5.0, -0.5), 2: (0.3, 1.0), 3: (2.0, 2.0), 5: (1.0, -2.5), 7: (0.4, 0.3), 10: (0.2, 1.5)}
VOLTAGE = {1: (230.0, 0.0), 3: (5.0, 0.7), 5: (7.0, -1.9)}


def synthesise(harmonics, angle):
    """A wave from RMS and phase by order."""
    return sum(rms * np.sqrt(2) * np.cos(order * angle + phase) for order, (rms, phase) in harmonics.items())


def mains(sample_rate=6400, frequency=50.0, cycles=30.0, start=0.4, current=CURRENT, voltage=VOLTAGE):
    angle = start + 2 * np.pi * frequency * np.arange(round(cycles * sample_rate / frequency)) / sample_rate
    return synthesise(voltage, angle), synthesise(current, angle)


def crossings(voltage, period):
    """Filter the whole signal with one period of a cosine, and interpolate at each rising zero."""
    reach = round(period / 2)
    taps = np.cos(2 * np.pi * np.arange(-reach, reach + 1) / period)
    taps[[0, -1]] /= 2
    smooth = np.convolve(voltage, taps, "valid")
    before = np.flatnonzero((smooth[:-1] < 0) & (smooth[1:] >= 0))
    return reach + before + smooth[before] / (smooth[before] - smooth[before + 1])


def read_between_samples(signal, positions, decimation=1.0):
    distance = (positions[:, None] - np.arange(signal.size)) / decimation
    window = np.i0(7 * np.sqrt(np.clip(1 - (distance / 8) ** 2, 0, None))) * (np.abs(distance) < 8)
    weights = np.sinc(distance) * window
    return weights @ signal / weights.sum(axis=1)


def wave(voltage, current, start, stop, decimation):
    positions = np.linspace(start, stop, POINTS, endpoint=False)
    points = np.array([read_between_samples(signal, positions, decimation) for signal in (voltage, current)])
    return points - points.mean(axis=1, keepdims=True)


def levels(voltage, current, start, stop):
    """Each sample counts by the share of its interval that lies within the cycle."""
    index = np.arange(voltage.size)
    share = np.clip(np.minimum(index + 0.5, stop) - np.maximum(index - 0.5, start), 0, 1)
    volts, amps = (signal - np.average(signal, weights=share) for signal in (voltage, current))
    inside = amps[(index > start) & (index <= stop)]
    v_rms, i_rms = (np.sqrt(np.average(signal**2, weights=share)) for signal in (volts, amps))
    return powers(v_rms, i_rms, np.average(volts * amps, weights=share), inside)


def powers(v_rms, i_rms, active, amps):
    return {
        "v_rms": v_rms,
        "i_rms": i_rms,
        "i_peak_to_peak": np.ptp(amps),
        "crest_factor": np.abs(amps).max() / i_rms,
        "active_power_w": active,
        "apparent_power_va": v_rms * i_rms,
        "nonactive_power_var": np.sqrt((v_rms * i_rms) ** 2 - active**2),
        "power_factor": active / (v_rms * i_rms),
    }


def spectrum(points):
    volts, amps = np.fft.rfft(points) * np.sqrt(2) / POINTS
    found = {
        "reactive_power_var": (volts[1] * np.conj(amps[1])).imag,
        "i_thd": np.sqrt(np.sum(np.abs(amps[2:-1]) ** 2) + np.abs(amps[-1]) ** 2 / 2) / np.abs(amps[1]),
    }
    for order in range(1, 12):
        found[f"i_h{order}_rms"] = np.abs(amps[order])
        found[f"i_h{order}_phase"] = np.angle(amps[order] * np.exp(-1j * order * np.angle(volts[1])))
    return found


def image(points, size, joined):
    low, span = points.min(axis=1, keepdims=True), np.ptp(points, axis=1, keepdims=True)
    pixels = np.minimum(np.floor((points - low) * (np.float32(size) / span)), size - 1).astype(int).T
    drawn = np.zeros((size, size), np.uint8)
    for here, there in zip(pixels, np.roll(pixels, -1, axis=0), strict=True):
        steps = max(1, np.abs(there - here).max()) if joined else 1
        for step in range(steps):
            column, row = np.floor(here + (there - here) * step / steps + 0.5).astype(int)
            drawn[row, column] = 1
    return drawn


def steady(v_rms, i_rms, active):
    found = np.zeros(len(i_rms), bool)
    for first in range(len(i_rms) - 9):
        amps, watts = (series[first : first + 10].reshape(5, 2).mean(axis=1) for series in (i_rms, active))
        tolerance = 0.05 * amps.min() + 0.015
        if np.ptp(amps) <= tolerance and np.ptp(watts) <= tolerance * v_rms[first]:
            found[first : first + 10] = True
    return found
