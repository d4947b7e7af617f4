"""How far a live feed, written down after every chunk, strays from a stream that keeps everything.

    python -m benchmarks.live_agreement [--model MODEL] [--hours 2] [--longest-chunk-s 20]

The homes are simulated at 2 kHz, five times as busy as usual, from 23:00. Chunks have random lengths.
"""

import argparse
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

from benchmarks.harness import print_table, scratch
from benchmarks.http_load import trained_model
from nilm_etl.simulation import APPLIANCES, LARGE_APPLIANCES, simulate_mains
from nilm_models.disaggregation import Disaggregator, Event
from nilm_models.disaggregation.live.stream import LiveStream
from nilm_models.model import Model, load_model

RATE, START = 2000, datetime(2024, 6, 1, 23, tzinfo=UTC)
HOMES: dict[str, dict[str, Any]] = {
    "One phase": {},
    "Large loads": {"appliances": [*APPLIANCES, *LARGE_APPLIANCES]},
    "Three phases": {"supply": "three"},
}
_LEAST_SHARE = 0.001  # of all energy, for a name's own error to count


def chunks_of(folder: Path, longest_s: float) -> Iterator[list[np.ndarray]]:
    generator = np.random.default_rng(0)
    for row in pd.read_csv(folder / "manifest.csv").itertuples():
        with soundfile.SoundFile(folder / row.path) as file:
            while len(block := file.read(int(generator.integers(1, longest_s * RATE)), "float32")):
                volts, amps = np.split(block.T, 2)
                yield [volts * row.voltage_scale, amps * row.current_scale]


def compare(model: Model, folder: Path, longest_s: float) -> list[object]:
    whole, state, largest = Disaggregator(model, RATE, start_time=START), None, 0
    expected, found = list[Event](), list[Event]()
    for volts, amps in chunks_of(folder, longest_s):
        expected += whole.feed(volts, amps)
        live = LiveStream(model, RATE, "123"[: len(amps)], state=state, start_time=START)
        found += live.take(volts, amps, None)
        early, state = live.write()
        found, largest = found + early, max(largest, len(state))
    expected, found = expected + whole.finish(), found + live.stop()

    def key(event: Event) -> tuple[object, ...]:
        return round(event.offset_s, 2), event.channel, event.switch, event.predicted, event.unknown

    watts = {key(event): event.delta_power_w for event in found}
    errors_w = [abs(watts[key(event)] - event.delta_power_w) for event in expected if key(event) in watts]
    true_wh = pd.Series(whole.energy_wh())
    errors_wh = true_wh.sub(pd.Series(live.standing().energy_wh), fill_value=0)
    own = (errors_wh / true_wh)[true_wh.abs() > _LEAST_SHARE * true_wh.abs().sum()].abs()
    shares = 100 * np.abs([own.max(), errors_wh.abs().max() / true_wh.sum(), errors_wh.sum() / true_wh.sum()])
    counts = len(expected), len(found), len(errors_w)
    return [*counts, max(errors_w), own.idxmax(), *(f"{share:.4f}" for share in shares), largest / 1000]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="Default: train the default recipe on simulated data.")
    parser.add_argument("--hours", type=float, default=2)
    parser.add_argument("--longest-chunk-s", type=float, default=20)
    parser.add_argument("--homes", nargs="+", choices=HOMES, default=list(HOMES))
    arguments = parser.parse_args()
    usual: dict[str, Any] = {"seconds": 3600 * arguments.hours, "sample_rate": RATE, "start_time": START}
    with scratch() as folder:
        model, rows = load_model(arguments.model or trained_model(folder)), []
        for name in arguments.homes:
            simulate_mains(folder / "mains", activity=5, **usual, **HOMES[name])
            rows.append([name, *compare(model, folder / "mains", arguments.longest_chunk_s)])
    counts, shares = ["Events", "Live", "The same"], ["% of its own", "Most, % of all", "Sum, %"]
    print_table(
        f"A live feed of {arguments.hours:g} h against the whole",
        ["Home", *counts, "Worst step, W", "Worst name", *shares, "Largest state, kB"],
        rows,
    )


if __name__ == "__main__":
    main()
