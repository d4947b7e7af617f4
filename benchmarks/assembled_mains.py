"""Mains assembled by adding real recordings of single appliances, and the scores of a disaggregation."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import soundfile

from nilm_etl.signal import POINTS, Cycles, analyse
from nilm_etl.signal.cycles import CycleCount
from nilm_etl.sources import Recording, list_recordings, open_recording

MAINS_HZ = 50
SAMPLE_RATE = MAINS_HZ * POINTS
LEAST_STEP_W = 30
TOLERANCE_S = 0.5
START = pd.Timestamp("2024-01-01", tz="UTC")


@dataclass(frozen=True)
class Truth:
    events: pd.DataFrame  # time, switch, label, delta_power_w
    energy: pd.DataFrame  # time, appliance, energy_wh

    @classmethod
    def read(cls, folder: Path) -> "Truth":
        return cls(
            *(
                pd.read_csv(folder / "truth" / name, parse_dates=["time"])
                for name in ("events.csv", "energy.csv")
            )
        )


class Run(NamedTuple):
    label: str
    first: int  # the sample of the mains at which `amps` begins
    amps: np.ndarray
    steps: list[tuple[float, float]]  # the second of the mains, and the change in watts


def split(archive: Path) -> tuple[list[Recording], list[Recording]]:
    """Of each appliance's recordings, the first three quarters to train on and the rest to assemble."""
    by_label = defaultdict(list)
    for recording in list_recordings(archive):
        by_label[recording.label].append(recording)
    parts = [np.split(np.array(found, object), [len(found) * 3 // 4]) for found in by_label.values()]
    return [one for part in parts for one in part[0]], [one for part in parts for one in part[1]]


def cycles_of(recording: Recording, cycles: CycleCount = "all") -> Cycles:
    with open_recording(recording) as opened:
        volts, amps = opened.read()
        return analyse(volts[0], amps[0], opened.sample_rate, cycles=cycles)


def _switchings(
    labels: list[str], seconds: float, random: np.random.Generator
) -> Iterator[tuple[str, float, float]]:
    """A switching every one to ten seconds, with up to six appliances on. Yields label, on and off."""
    running, time_s = {}, 3.0
    while time_s < seconds - 60 or running:
        if time_s < seconds - 60 and random.random() < 1 - (len(running) / 6) ** 2:
            running[str(random.choice([label for label in labels if label not in running]))] = time_s
        else:
            label = str(random.choice(list(running)))
            yield label, running.pop(label), time_s
        time_s += random.uniform(1, 10) if time_s < seconds - 60 else random.uniform(1, 8)


def assemble(recordings: list[Recording], folder: Path, *, seconds: int, seed: int) -> Truth:
    """A run repeats one recording's aligned cycles, and switches at any sample. One voltage serves all."""
    random, waves = np.random.default_rng(seed), defaultdict(list)
    for recording in recordings:
        found = cycles_of(recording).waves
        waves[recording.label].append(found[: len(found) // 2 * 2])  # the cooker fires on every other cycle
    takes = waves[random.choice(sorted(waves))]
    voltage = np.resize(takes[random.integers(len(takes))][:, 0], seconds * SAMPLE_RATE)
    runs = []
    for label, on_s, off_s in _switchings(sorted(waves), seconds, random):
        first, stop = int(on_s * SAMPLE_RATE), int(off_s * SAMPLE_RATE)
        take = waves[label][random.integers(len(waves[label]))][:, 1]
        amps = np.resize(take, stop - first + POINTS)[first % POINTS :][: stop - first]
        power_w = (voltage[first:stop] * amps).mean(dtype=float)
        runs.append(Run(label, first, amps, [(on_s, power_w), (off_s, -power_w)]))
    return add_up(runs, voltage, np.zeros_like(voltage), folder)


def add_up(runs: list[Run], voltage: np.ndarray, base: np.ndarray, folder: Path) -> Truth:
    """Write the mains on which these runs lie on the current `base`."""
    current, events, energy = base.copy(), [], []
    for label, first, amps, steps in runs:
        stop = first + len(amps)
        current[first:stop] += amps
        watts = (voltage[first:stop] * amps).astype(float)
        events += [(time_s, "on" if step_w > 0 else "off", label, step_w) for time_s, step_w in steps]
        minutes = np.bincount(np.arange(first, stop) // (60 * SAMPLE_RATE), watts) / SAMPLE_RATE / 3600
        energy += [(60 * minute, label, energy_wh) for minute, energy_wh in enumerate(minutes) if energy_wh]
    _write(folder, voltage, current)
    tables = (
        pd.DataFrame(sorted(events), columns=["time", "switch", "label", "delta_power_w"]),
        pd.DataFrame(energy, columns=["time", "appliance", "energy_wh"]),
    )
    return Truth(*(table.assign(time=START + pd.to_timedelta(table.time, "s")) for table in tables))


def _write(folder: Path, voltage: np.ndarray, current: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    samples = np.column_stack([voltage / 512, current / 128])
    soundfile.write(folder / "mains.flac", samples, SAMPLE_RATE, "PCM_24", compression_level=0)
    with (folder / "manifest.csv").open("w", newline="") as file:
        columns = ["path", "start_time", "voltage_column", "current_column", "voltage_scale", "current_scale"]
        csv.writer(file).writerows([columns, ["mains.flac", START.isoformat(), 0, 1, 512, 128]])


def pair_events(truth: pd.DataFrame, found: pd.DataFrame) -> dict[int, int]:
    """For each true event that was found, the nearest unclaimed event that switches the same way."""
    pairs, found_s = {}, (found.time - START).dt.total_seconds().to_numpy()
    free = np.ones(len(found), bool)
    for row, event in enumerate(truth.itertuples()):
        apart = np.abs(found_s - (event.time - START).total_seconds())
        candidates = np.flatnonzero((apart <= TOLERANCE_S) & (found.switch == event.switch) & free)
        if len(candidates):
            pairs[row] = int(candidates[np.argmin(apart[candidates])])
            free[pairs[row]] = False
    return pairs


def scores(truth: Truth, out: Path) -> dict[str, float]:
    """Smaller true steps count neither way. An event with no true one beside it is false, however small."""
    found = pd.read_parquet(out / "events.parquet")
    pairs = pair_events(truth.events, found)
    large = np.flatnonzero(truth.events.delta_power_w.abs() >= LEAST_STEP_W)
    hits = [row for row in large if row in pairs]
    guesses = found.iloc[[pairs[row] for row in hits]]
    right = guesses.predicted.to_numpy() == truth.events.label.to_numpy()[hits]
    false = len(found) - len(pairs)
    energy = pd.read_parquet(out / "energy.parquet")
    return {
        "true events": len(large),
        "missed": len(large) - len(hits),
        "false": false,
        "event F1": 2 * len(hits) / (len(hits) + len(large) + false),
        "named right": float(right.mean()),
        "right and not unknown": float((right & ~guesses.unknown.to_numpy()).mean()),
        "energy error": energy_error(truth.energy, energy, ["appliance"]),
        "by minute": energy_error(truth.energy, energy, ["appliance", "time"]),
    }


def energy_error(truth: pd.DataFrame, found: pd.DataFrame, keys: list[str]) -> float:
    """The appliances' summed absolute error, over their true energy. Energy left as unknown is an error."""
    errors = Counter()
    appliances = truth[~truth.appliance.isin(["always_on", "solar"])]
    errors.update(appliances.groupby(keys).energy_wh.sum().to_dict())
    named = found[~found.appliance.isin(["always_on", "unknown", "generation"])]
    errors.subtract(named.groupby(keys).energy_wh.sum().to_dict())
    return sum(map(abs, errors.values())) / appliances.energy_wh.sum()
