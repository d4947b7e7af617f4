"""The signal kernels on one core, every cycle processed, beside NumPy and pqopen-lib."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import numpy_peer, pqopen_peer
from benchmarks.harness import print_table, time_call
from nilm_etl.signal import analyse, draw


def rectifier_and_motor(
    sample_rate: float, frequency_hz: float, seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    angle = 2 * np.pi * frequency_hz * np.arange(int(sample_rate * seconds)) / sample_rate + 1
    voltage = 170 * np.sin(angle) + 4 * np.sin(3 * angle) + random.normal(0, 0.2, angle.size)
    current = 2 * np.sin(angle - 0.6) + 3 * np.sin(angle + 0.2) ** 15 + random.normal(0, 0.02, angle.size)
    return voltage.astype(np.float32), current.astype(np.float32)


def kernels(voltage: np.ndarray, current: np.ndarray, sample_rate: float) -> None:
    draw(analyse(voltage, current, sample_rate, cycles="all").waves)


def main() -> None:
    rows = []
    for sample_rate, nominal_hz in ((6_400, 50), (16_000, 50), (30_000, 60)):
        for seconds in (6, 60):
            signals = (*rectifier_and_motor(sample_rate, nominal_hz + 0.03, seconds), sample_rate)
            ours = time_call(partial(kernels, *signals), repeats=20).seconds
            same = time_call(partial(numpy_peer.analyse, *signals), repeats=20).seconds
            shortcut = time_call(partial(numpy_peer.analyse, *signals, shortcut=True), repeats=20).seconds
            pqopen = time_call(partial(pqopen_peer.analyse, *signals, nominal_hz), repeats=3).seconds
            rate = sample_rate * seconds / ours / 1e6
            rows.append(
                [
                    f"{seconds} s at {sample_rate / 1000:g} kHz",
                    rate,
                    same / ours,
                    shortcut / ours,
                    pqopen / ours,
                ]
            )
    header = [
        "Input",
        "Million sample pairs a second",
        "× NumPy",
        "× NumPy with no anti-alias filter",
        "× pqopen-lib",
    ]
    print_table("Kernels", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
