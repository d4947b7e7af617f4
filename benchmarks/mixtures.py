"""Several appliances at once: real mixtures, a real building's mains, and single appliances of unseen houses.

python -m benchmarks.mixtures [oscilloscope] [lab] [plaid]
"""

import sys
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import SHARED_DATA, print_table, scratch, time_call
from nilm_etl.lake import ingest
from nilm_etl.signal import analyse
from nilm_models.model import Identification, Model, load_model
from nilm_models.model.inputs import Harmonics
from nilm_models.training import Examples, read_examples, train, train_waves

WAVEFORMS = SHARED_DATA / "waveforms"
Names = Sequence[set[str]]
_LEAST_LOAD_W = 100  # on a phase of the lab: its background strays by less, and its smallest load draws more
_PLAID_FOLDS = 5


def measures(truth: Names, listed: Names) -> dict[str, str]:
    pairs = list(zip(truth, listed, strict=True))
    f1 = 2 * sum(len(true & named) for true, named in pairs) / sum(map(len, [*truth, *listed]))
    return {
        "Micro-F1": f"{f1:.3f}",
        "Exact set": f"{np.mean([true == named for true, named in pairs]):.1%}",
        "Lists an absent name": f"{sum(bool(named - true) for true, named in pairs)} of {len(pairs)}",
    }


def _show(title: str, rows: list[dict[str, str]]) -> None:
    print_table(title, list(rows[0]), [list(row.values()) for row in rows])


def _listed(found: Identification) -> Names:
    return [set(names) for names in found.appliances]


def _both_ways(model: Model, waves: np.ndarray, hertz: np.ndarray, kind: str) -> dict[str, Names]:
    return {
        "The list": _listed(model.identify(waves, hertz, kind)),
        "One trusted name": _listed(model.identify(waves, hertz, "switching")),
    }


def _trained(examples: Examples, folder: Path) -> Model:
    names = (examples.labels, examples.sites, examples.recordings)
    train_waves(examples.waves, examples.frequency_hz, *names, folder, recipe="quick")
    return load_model(folder)


def _signatures(name: str, folder: Path) -> Examples:
    ingest(WAVEFORMS / name, folder / name)
    examples = read_examples(folder / name)
    return examples[examples.signature]


def oscilloscope(folder: Path) -> list[dict[str, str]]:
    """The default recipe, trained on the single appliances alone."""
    ingest(WAVEFORMS / "oscilloscope", folder / "lake")
    train(folder / "lake", folder / "model")
    mixed = _signatures("oscilloscope-mixtures", folder)
    truth = [set(label.split(" + ")) for label in mixed.labels]
    answers = _both_ways(load_model(folder / "model"), mixed.waves, mixed.frequency_hz, "appliance")
    return [{"Method": method} | measures(truth, listed) for method, listed in answers.items()]


def lab(folder: Path) -> list[dict[str, str]]:
    """Each visit is held out. A load is learned from its snapshots alone, less their visit's background."""
    table = pd.read_parquet(SHARED_DATA / "tables" / "lab-mains-snapshots.parquet")
    waves = np.array(
        [
            analyse(row[f"v{phase}"], row[f"i{phase}"], row["sample_rate"], kind="mains").signature()[0]
            for row, phase in product(table.to_dict("records"), "123")
        ]
    ).reshape(len(table), 3, 2, -1)
    visits, running = table["visit"].to_numpy(), table["running"].to_numpy(object)
    loads = waves.copy()
    for visit in set(visits):
        loads[visits == visit, :, 1] -= waves[(visits == visit) & (running == ""), :, 1].mean(axis=0)
    single = np.array([bool(names) and " + " not in names for names in running])
    truth, met, answers = [], [], dict[str, list[set[str]]]()
    for visit in sorted(set(visits)):
        test, learned = visits == visit, single & (visits != visit)
        rows, phases = np.nonzero(learned[:, None] & (_powers(loads).real > _LEAST_LOAD_W))
        model = _trained(Examples.of(loads[rows, phases], 50, running[rows]), folder / f"visit-{visit}")
        by_phase = [_both_ways(model, waves[test, phase], np.array(50), "mains") for phase in range(3)]
        for method in by_phase[0]:
            names = zip(*(found[method] for found in by_phase), strict=True)
            answers.setdefault(method, []).extend(set().union(*three) for three in names)
        means = {name: _powers(loads[learned & (running == name)]).mean(axis=0) for name in model.classes}
        background = _powers(waves[~test & (running == "")]).mean(axis=0)
        answers.setdefault("Nearest powers", []).extend(_nearest(_powers(waves[test]) - background, means))
        truth += [set(names.split(" + ")) - {""} for names in running[test]]
        met += [set(model.classes)] * test.sum()
    learnable = [names & known for names, known in zip(truth, met, strict=True)]
    return [
        {"Method": method}
        | measures(truth, listed)
        | {"Micro-F1 of the loads met in training": measures(learnable, listed)["Micro-F1"]}
        for method, listed in answers.items()
    ]


def _powers(waves: np.ndarray) -> np.ndarray:
    """The fundamental's complex power, by snapshot and phase."""
    harmonics = Harmonics.of(waves.reshape(-1, *waves.shape[2:]))
    return (harmonics.current[:, 1] * harmonics.volts).reshape(waves.shape[:2])


def _nearest(powers: np.ndarray, loads: dict[str, np.ndarray]) -> Names:
    """The baseline: the subset whose active and reactive powers on the three phases are nearest."""
    subsets, names = np.array(list(product((False, True), repeat=len(loads)))), np.array(list(loads))
    apart = np.linalg.norm(powers[:, None] - subsets @ np.array(list(loads.values())), axis=2)
    return [set(names[subset]) for subset in subsets[apart.argmin(axis=1)]]


def plaid(folder: Path) -> list[dict[str, str]]:
    """Houses are held out. Each sum is of two types of one house, on the first one's voltage."""
    examples, random = _signatures("plaid-cycles", folder), np.random.default_rng(0)
    folds = examples.groups("site") % _PLAID_FOLDS
    truth, answers = dict[str, list[set[str]]](), dict[tuple[str, str], list[set[str]]]()
    for fold in range(_PLAID_FOLDS):
        model, test = _trained(examples[folds != fold], folder / f"fold-{fold}"), examples[folds == fold]
        on = test[test.sound]
        pairs = np.argwhere((on.sites[:, None] == on.sites) & (on.labels[:, None] != on.labels))
        first, second = random.choice(pairs, len(on)).T
        sums = on.waves[first] + on.waves[second] * np.array([[0], [1]])
        for case, waves, labels in (
            ("One appliance", test.waves, test.labels[:, None]),
            ("Sums of two", sums, np.column_stack([on.labels[first], on.labels[second]])),
        ):
            truth.setdefault(case, []).extend(map(set, labels))
            for method, listed in _both_ways(model, waves, np.array(60), "appliance").items():
                answers.setdefault((case, method), []).extend(listed)
    _show("The search's cost, with the last fold's model", _costs(model, test.waves))
    return [
        {"Waves": case, "Method": method}
        | measures(truth[case], listed)
        | {"No name": f"{np.mean([not names for names in listed]):.1%}"}
        | {"Several names": f"{np.mean([len(names) > 1 for names in listed]):.1%}"}
        for (case, method), listed in answers.items()
    ]


def _costs(model: Model, waves: np.ndarray) -> list[dict[str, str]]:
    def microseconds(calls: Iterable[np.ndarray], kind: str) -> str:
        timing = time_call(lambda: [model.identify(some, 60, kind) for some in calls], repeats=3)
        return f"{timing.seconds / len(waves) * 1e6:.0f}"

    return [
        {"Kind": kind, "One wave a call, µs": microseconds(waves[:, None], kind)}
        | {"In one call, µs a wave": microseconds([waves], kind)}
        for kind in ("switching", "appliance", "mains")
    ]


if __name__ == "__main__":
    for part in (oscilloscope, lab, plaid):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with scratch() as work:
                _show(part.__name__, part(work))
