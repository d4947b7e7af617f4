"""Real switchings: train on two folders of `bench-switch-ons`, assemble mains from the third, and turn about.

python -m benchmarks.switch_ons [--keep FOLDER] [--retrain] [--tuning] [--steady] [--seeds N]
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.assembled_mains import MAINS_HZ, SAMPLE_RATE, Run, Truth, add_up, cycles_of, energy_error
from benchmarks.harness import SHARED_DATA, print_table, scratch
from nilm_etl.lake import ingest
from nilm_etl.mains.steps import MIN_STEP_W
from nilm_etl.signal import POINTS
from nilm_etl.sources import list_recordings
from nilm_models.disaggregation import disaggregate
from nilm_models.model import Model, load_model
from nilm_models.training import train

ARCHIVE = SHARED_DATA / "waveforms" / "bench-switch-ons"
FOLDERS = ("0312_1000", "0312_1300", "0312_1500")
# The folders to train on, by the folder to assemble from. Tuning never sees the last folder.
TURNS = {held_out: tuple(folder for folder in FOLDERS if folder != held_out) for held_out in FOLDERS}
TUNING_TURNS = {FOLDERS[0]: FOLDERS[1:2], FOLDERS[1]: FOLDERS[:1]}
MEAN_GAPS_S = {"usual": 8.0, "crowded": 3.0}  # between starts, which fall at random and so may coincide
SECONDS = 300

_FIRST_TUNING_SEED = 100
_LEAD_CYCLES = 25  # of a recording, kept before its first switching
_SHORTEST_CYCLES, _MOST_ADDED_CYCLES = 200, 1000
_REPEATED_CYCLES = 80  # a recording's last, which make a run longer


@dataclass(frozen=True)
class Take:
    """A recording's aligned cycles from just before it switches on, and those at which it changes state."""

    label: str
    waves: np.ndarray
    changes: list[int]

    @property
    def power_w(self) -> np.ndarray:
        return (self.waves[:, 0] * self.waves[:, 1]).mean(axis=1)


@cache
def takes_in(folder: str) -> tuple[list[Take], np.ndarray]:
    """The folder's appliances, and the cycles of its empty bench."""
    with (ARCHIVE / "manifest.csv").open() as file:
        changes_s = {row["path"]: np.array(row["changes_s"].split(), float) for row in csv.DictReader(file)}
    takes, empty = [], np.zeros(0)
    for recording in list_recordings(ARCHIVE):
        if recording.id.startswith(folder):
            cycles = cycles_of(recording)
            if recording.label is None:
                empty = cycles.waves
                continue
            changes = np.searchsorted(cycles.offset_s, changes_s[recording.id])
            first = changes[0] - _LEAD_CYCLES
            takes.append(Take(recording.label, cycles.waves[first:], (changes - first).tolist()))
    return takes, empty


def _run(take: Take, first_cycle: int, random: np.random.Generator) -> Run:
    """Cut short, played to its end or kept on, each as likely. It goes off at any sample."""
    whole = len(take.waves)
    shorter, longer = random.integers(_SHORTEST_CYCLES, whole), whole + random.integers(_MOST_ADDED_CYCLES)
    count = random.choice([shorter, whole, longer])
    cycles = np.append(np.arange(whole), whole - _REPEATED_CYCLES + np.arange(count) % _REPEATED_CYCLES)[
        :count
    ]
    amps = take.waves[cycles, 1].ravel()[: count * POINTS - random.integers(POINTS)]
    changes = [cycle for cycle in take.changes if cycle < count]
    levels_w = [0, *(np.median(part) for part in np.split(take.power_w[cycles], changes)[1:]), 0]
    times_s = (first_cycle + np.array([*changes, len(amps) / POINTS])) / MAINS_HZ
    return Run(take.label, first_cycle * POINTS, amps, list(zip(times_s, np.diff(levels_w), strict=True)))


def _runs(takes: list[Take], seconds: int, mean_gap_s: float, random: np.random.Generator) -> Iterator[Run]:
    """Every recording has a turn before any has another, unless its appliance is still running."""
    free_from, waiting, cycle = defaultdict[str, int](int), list[int](), 5 * MAINS_HZ
    while cycle < (seconds - 40) * MAINS_HZ:
        waiting = waiting or random.permutation(len(takes)).tolist()
        if ready := [index for index in waiting if free_from[takes[index].label] <= cycle]:
            waiting.remove(ready[0])
            run = _run(takes[ready[0]], cycle, random)
            free_from[run.label] = cycle + len(run.amps) // POINTS + MAINS_HZ
            yield run
        cycle += round(random.exponential(mean_gap_s) * MAINS_HZ)


def assemble(held_out: str, folder: Path, *, seed: int, mean_gap_s: float, seconds: int = SECONDS) -> Truth:
    """The runs keep their start-ups and stages. The empty bench gives the voltage, and the sensor's noise."""
    takes, empty = takes_in(held_out)
    voltage, base = (np.resize(empty[:, signal], seconds * SAMPLE_RATE) for signal in (0, 1))
    random = np.random.default_rng([seed, FOLDERS.index(held_out), round(mean_gap_s)])
    return add_up(list(_runs(takes, seconds, mean_gap_s, random)), voltage, base, folder)


def trained(work: Path, folders: tuple[str, ...], recipe: str = "default", *, again: bool = False) -> Path:
    """A model from `nilm ingest` and `nilm train`, which is kept in `work`."""
    model = work / "-".join([recipe, *folders])
    if again or not (model / "model.json").exists():
        others = [it.id for it in list_recordings(ARCHIVE) if not it.id.startswith(folders)]
        with scratch() as lake:
            ingest(ARCHIVE, lake)
            train(lake, model, recipe=recipe, exclude_recordings=others)
    return model


def without_steps(model: Model) -> Model:
    """The baseline, which knows steady states alone."""
    return Model(model.description.model_copy(update={"steps": None}), model.graphs)


def errors(truth: Truth, out: Path, held_out: str) -> dict[str, float]:
    """The mean appliance is of those that draw more than the least step once they have started."""
    found = pd.read_parquet(out / "energy.parquet")
    true_wh, found_wh = (table.groupby("appliance").energy_wh.sum() for table in (truth.energy, found))
    each = (found_wh.reindex(true_wh.index, fill_value=0) / true_wh - 1).abs()
    large = {it.label for it in takes_in(held_out)[0] if it.power_w[-_REPEATED_CYCLES:].mean() > MIN_STEP_W}
    return {
        "in all": energy_error(truth.energy, found, ["appliance"]),
        "mean appliance": each[each.index.isin(large)].mean(),
        "by minute": energy_error(truth.energy, found, ["appliance", "time"]),
        **each,
    }


def measure(models: dict[str, Model], seeds: range) -> pd.DataFrame:
    """The errors of each mains. `models` has the model for each folder to assemble from."""
    rows = {}
    with scratch() as work:
        for held_out, crowding, seed in product(models, MEAN_GAPS_S, seeds):
            truth = assemble(held_out, work / "mains", seed=seed, mean_gap_s=MEAN_GAPS_S[crowding])
            disaggregate(work / "mains", models[held_out], work / "out")
            rows[held_out, crowding, seed] = errors(truth, work / "out", held_out)
    return pd.DataFrame.from_dict(rows, orient="index")


def show(title: str, found: pd.DataFrame) -> None:
    means = [found.groupby(level=level).mean() for level in (0, 1)]
    table = 100 * pd.concat([*means, found.agg(["mean", "max"])]).T
    print_table(f"{title}: energy error in %", ["", *table.columns], table.reset_index().to_numpy().tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="A folder in which models are kept from run to run.")
    parser.add_argument("--retrain", action="store_true", help="Replace the kept models.")
    parser.add_argument("--tuning", action="store_true", help="Use the first two folders, and other seeds.")
    parser.add_argument("--steady", action="store_true", help="Also without the known steps.")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--recipe", default="default")
    arguments = parser.parse_args()
    turns, first_seed = (TUNING_TURNS, _FIRST_TUNING_SEED) if arguments.tuning else (TURNS, 0)
    with scratch() as work:
        keep, seeds = arguments.keep or work, range(first_seed, first_seed + arguments.seeds)
        models = {
            held_out: load_model(trained(keep, folders, arguments.recipe, again=arguments.retrain))
            for held_out, folders in turns.items()
        }
    show("Mains assembled from real switch-ons", measure(models, seeds))
    if arguments.steady:
        steady = {held_out: without_steps(model) for held_out, model in models.items()}
        show("The same, named by steady states alone", measure(steady, seeds))


if __name__ == "__main__":
    main()
