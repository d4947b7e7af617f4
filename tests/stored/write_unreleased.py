"""Write the stored examples of the formats that are not yet released, from simulated data.

python -m tests.stored.write_unreleased [FOLDER_NAME ...]

A lake records where its sources and outputs lie, so all of them lie in memory, which names no machine.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from nilm_etl import backup, ingest, simulate
from nilm_etl.homes import read_homes
from nilm_etl.simulation import simulate_homes
from nilm_etl.simulation.meters import simulate_readings
from nilm_models import (
    correct,
    disaggregate_lake,
    disaggregate_lake_readings,
    score_lake,
    set_owned,
    store_answers,
    track_patterns,
    write_questions,
)
from nilm_models.model import save_model
from nilm_models.readings.assembly import assemble
from nilm_models.readings.fitting import fit_network
from nilm_models.readings.layout import NetworkLayout
from nilm_models.readings.members import training_samples
from nilm_models.readings.windows import Windows, learnable
from nilm_serving import add_keys
from tests.stored import contents
from tests.stored.examples import HERE, KEY, LAKE, MODEL, PATTERNS, PILOT, READINGS

MEMORY = fsspec.filesystem("memory")
_STEPS = 120


def write_readings_model(work: Path) -> None:
    """As `train_readings` does, but with narrow networks, since the usual ones take 1.8 MB."""
    simulate_homes(work, sites=3, seconds=2 * 86_400, appliances=["Kettle", "Fridge"])
    samples, _ = training_samples(read_homes(work), ["1min"], seed=0)
    layout = NetworkLayout.at(60)
    narrow = layout._replace(levels=tuple((10, dilations) for _, dilations in layout.levels))
    names = learnable(samples[60])
    networks = [fit_network(Windows(samples[60], names, narrow, seed), _STEPS, seed) for seed in range(2)]
    save_model(assemble({60: networks}, {60: samples[60]}, _STEPS, 0), READINGS / "model")
    _write_json(READINGS / "contents.json", contents.of_readings_model(READINGS / "model"))


def write_lake(work: Path) -> None:
    lake = "memory://lake"
    simulate(work / "archive", sites=1, appliances=["Kettle", "Laptop"], seconds=1.5, sample_rate=2000)
    (work / "archive/site-00/laptop-0.flac").write_bytes(b"cut short")
    ingest(_in_memory(work / "archive"), lake, cycles=1)
    backup(lake, "memory://backup")
    manifest = (work / "archive/manifest.csv").read_bytes()
    MEMORY.pipe("/archive/manifest.csv", manifest.replace(b"256.0", b"250.0", 1))  # so that rows are held
    ingest("memory://archive", lake)
    for night in range(2):
        PILOT.deliver(work / "deliveries", night)
        ingest(_in_memory(work / "deliveries"), lake, options=PILOT.options)
    correct(lake, "site-100", scale=2, note="The clamp is a 200 A one")
    disaggregate_lake(lake, MODEL)
    _answer(lake, "site-100", "Urn")
    set_owned(lake, "site-101", ["Kettle", "Laptop"])
    disaggregate_lake(lake, MODEL)
    simulate_homes(work / "homes", sites=1, seconds=86_400, appliances=["Kettle", "Fridge"])
    readings = pd.read_csv(work / "homes/site-100.csv", usecols=["time", "mains"])
    MEMORY.pipe("/exports/flat.csv", readings[:240].to_csv(index=False).encode())
    disaggregate_lake_readings(lake, READINGS / "model", "memory://exports")
    score_lake(lake, MODEL, "memory://out/scores.parquet")
    with patch("nilm_serving.keys.new_key", return_value=KEY):
        add_keys(lake, ["site-100"])
    LAKE.mkdir()
    for name in ("lake", "backup", "out/scores.parquet"):
        MEMORY.get(f"/{name}", str(LAKE / Path(name).name), recursive=True)
    readings[240:300].to_csv(LAKE / "flat.csv", index=False)
    _write_json(LAKE / "contents.json", {it: contents.of_lake(LAKE / it) for it in ("lake", "backup")})


def _answer(lake: str, site: str, label: str) -> None:
    write_questions(lake, MODEL, "memory://asked/questions.csv", per_site=9, sites=[site])
    questions = pd.read_csv("memory://asked/questions.csv")
    answers = questions[questions.best_guess == "Kettle"].head(1).assign(label=label)
    answers.to_csv("memory://asked/answers.csv", index=False)
    store_answers("memory://asked/answers.csv", lake)


def write_pattern_state(work: Path) -> None:
    readings = simulate_readings(months=5, minutes=180).drop(columns="state")
    is_later = readings["Time"] >= "2023-04-15"
    MEMORY.pipe("/office.csv", readings[~is_later].to_csv(index=False).encode())
    track_patterns("memory://office.csv", work / "patterns", state=PATTERNS / "state", meter="office")
    readings[is_later].to_csv(PATTERNS / "later-readings.csv", index=False)
    shutil.copy(work / "patterns/assignments.parquet", PATTERNS)


def _in_memory(folder: Path) -> str:
    """Copies only the new files, so that the others are unchanged to the lake."""
    for path in folder.rglob("*.*"):
        if not MEMORY.exists(name := f"/{path.relative_to(folder.parent)}"):
            MEMORY.pipe(name, path.read_bytes())
    return f"memory://{folder.name}"


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def _check_names_no_machine(folder: Path, work: str) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        if content.startswith(b"PAR1"):
            table = pq.read_table(path, partitioning=None)
            content = str([table.schema.metadata, table.to_pydict()]).encode()
        elif content.startswith(b"PK"):
            with np.load(path) as arrays:
                content = b"".join(array.tobytes() for array in arrays.values())
        for place in (work, HERE.parents[1], sys.prefix):
            assert str(place).encode() not in content, f"{path} names {place}"


WRITERS = {READINGS: write_readings_model, LAKE: write_lake, PATTERNS: write_pattern_state}

if __name__ == "__main__":
    for folder in [HERE / name for name in sys.argv[1:]] or WRITERS:
        write = WRITERS[folder]
        shutil.rmtree(folder, ignore_errors=True)
        with tempfile.TemporaryDirectory() as work:
            write(Path(work))
            _check_names_no_machine(folder, work)
