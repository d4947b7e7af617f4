"""Disaggregation: accuracy on assembled and on simulated mains, and speed beside decoding alone.

python -m benchmarks.disaggregate [speed] [assembled] [simulated] [plaid] [--recipe NAME]
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import assembled_mains
from benchmarks.assembled_mains import Truth, cycles_of, scores
from benchmarks.harness import NILM, SHARED_DATA, print_table, scratch, time_call, time_command
from nilm_etl.lake import ingest
from nilm_etl.simulation import APPLIANCES, LARGE_APPLIANCES, simulate, simulate_mains
from nilm_etl.sources import Recording, list_recordings
from nilm_models.disaggregation import disaggregate
from nilm_models.evaluation import evaluate
from nilm_models.model import load_model
from nilm_models.training import train, train_waves

WAVEFORMS = SHARED_DATA / "waveforms"
SEEDS = (1, 2, 3)  # tuning used seed 0 here, and seeds 0 to 3 for simulated days
DECODE = "import soundfile, sys\nfor block in soundfile.blocks(sys.argv[1], 1 << 19, dtype='float32'): pass"


def simulated_model(work: Path, recipe: str, types: Sequence[str] = tuple(APPLIANCES)) -> Path:
    model, archive, lake = (work / f"{name}-{len(types)}" for name in ("simulated-model", "archive", "lake"))
    if not model.exists():
        simulate(archive, sites=24, appliances=types)
        ingest(archive, lake)
        train(lake, model, recipe=recipe)
    return model


def signatures(recordings: list[Recording]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    waves, frequencies = zip(*(cycles_of(recording, 10).signature() for recording in recordings), strict=True)
    return np.stack(waves), np.array(frequencies), np.array([recording.label for recording in recordings])


def speed(work: Path, recipe: str) -> None:
    model, rows = simulated_model(work, recipe), []
    for minutes in (6, 60):
        source = simulate_mains(
            work / f"{minutes}", seconds=60 * minutes, activity=10, sample_rate=16_000
        ).folder
        [flac] = source.rglob("*.flac")

        def decode(flac: Path = flac) -> None:
            for _ in soundfile.blocks(flac, 1 << 19, dtype="float32"):
                pass

        def run(source: Path = source) -> None:
            disaggregate(source, model, work / "out")

        calls = time_call(run, repeats=3), time_call(decode, repeats=3)
        commands = (
            min((time_command(*command) for _ in range(3)), key=lambda timing: timing.seconds)
            for command in (
                (NILM, "disaggregate", source, "--model", model, "--out", work / "out"),
                (sys.executable, "-c", DECODE, flac),
            )
        )
        for interface, (ours, limit) in (("Python", calls), ("command line", commands)):
            peak_mb = ours.peak_mb if interface == "command line" else ""
            rows.append(
                [
                    f"{minutes} min",
                    interface,
                    ours.seconds,
                    limit.seconds,
                    ours.seconds / limit.seconds,
                    peak_mb,
                ]
            )
    header = ["Mains", "Through", "Seconds", "Decoding alone", "Ratio (2 or less for an hour)", "Peak MB"]
    print_table("Disaggregating simulated 16 kHz FLAC, report included", header, rows)


def assembled(work: Path, recipe: str) -> None:
    taught, held_out = assembled_mains.split(WAVEFORMS / "household-flac")
    train_waves(*signatures(taught), None, None, work / "household-model", recipe=recipe)
    results = {}
    for seed in SEEDS:
        truth = assembled_mains.assemble(held_out, work / "assembled", seconds=1800, seed=seed)
        disaggregate(work / "assembled", work / "household-model", work / "out")
        results[f"seed {seed}"] = scores(truth, work / "out")
    show("Half-hours assembled from household-flac recordings held out of training", results)


def simulated(work: Path, recipe: str) -> None:
    crowded = [*APPLIANCES, "Fridge", "Incandescent lamp", "Incandescent lamp", "Laptop"]
    days = {
        "usual day": {"seed": 11},
        "busy day, twins, 1 kW base": {"seed": 12, "activity": 5, "base_w": 1000, "appliances": crowded},
        "busy day, 4 kW solar": {"seed": 13, "activity": 5, "solar_w": 4000},
        "usual day, large loads": {"seed": 11, "appliances": [*APPLIANCES, *LARGE_APPLIANCES]},
        "busy day, twins, 1 kW base, large loads": {
            "seed": 12,
            "activity": 5,
            "base_w": 1000,
            "appliances": [*crowded, *LARGE_APPLIANCES],
        },
    }
    results = {}
    for name, settings in days.items():
        midnight = assembled_mains.START.to_pydatetime()
        simulate_mains(work / "day", seconds=86_400, sample_rate=2000, start_time=midnight, **settings)
        types = list(dict.fromkeys(settings.get("appliances", APPLIANCES)))
        disaggregate(work / "day", simulated_model(work, recipe, types), work / "out")
        results[name] = scores(Truth.read(work / "day"), work / "out")
    show("Simulated days of houses that the model has not met, at 2 kHz", results)


def plaid(work: Path, recipe: str) -> None:
    ingest(WAVEFORMS / "plaid-event-cycles", work / "events")
    within = evaluate(work / "events", work / "evaluation", folds=5, recipe=recipe, left_out_types=0)
    ingest(WAVEFORMS / "plaid-cycles", work / "submetered")
    train(work / "submetered", work / "plaid-model", recipe=recipe)
    model = load_model(work / "plaid-model")
    events = list(list_recordings(WAVEFORMS / "plaid-event-cycles"))
    waves, frequencies, labels = signatures([event for event in events if event.label in model.classes])
    found = model.identify(waves, frequencies)
    right = found.predicted == labels
    rows = [
        ["other events of the same lab (5 folds by event)", len(events), within.accuracy, ""],
        [
            "plaid-cycles, on the types that both hold",
            len(labels),
            float(right.mean()),
            float(found.unknown.mean()),
        ],
    ]
    print_table("plaid-event-cycles", ["Trained on", "Events", "Named right", "Unknown"], rows)


def show(title: str, results: dict[str, dict[str, float]]) -> None:
    header = ["Mains", *next(iter(results.values()))]
    print_table(title, header, [[name, *found.values()] for name, found in results.items()])


def main() -> None:
    parts = {part.__name__: part for part in (speed, assembled, simulated, plaid)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(parts)}. Default: speed.")
    parser.add_argument("--recipe", default="default")
    arguments = parser.parse_args()
    with scratch() as work:
        for name in arguments.parts or ["speed"]:
            parts[name](work, arguments.recipe)


if __name__ == "__main__":
    main()
