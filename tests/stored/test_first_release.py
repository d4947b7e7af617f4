"""Scripts that were written for release 0.1.0 keep working, on the results that it wrote.

`results-0.1.0` is that release's `nilm disaggregate` of `nilm simulate mains --mains --seconds 120`.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import typer

from nilm_etl import simulate_mains
from nilm_flows.cli import app
from nilm_models import disaggregate, track_patterns
from nilm_models.disaggregation.labelling.labels import read_labels
from tests.stored.examples import MODEL

RESULTS = Path(__file__).with_name("results-0.1.0")
WORKERS = "workers scheduler"
SOURCE = f"""{WORKERS} sample-rate time-column voltage-column current-column voltage-scale current-scale
label site kind start-time mains-frequency timezone"""
RECIPE = f"lake recipe backbone weighting learners epochs max-examples seed {WORKERS}"
OPTIONS = {
    "demo": "out",
    "run": f"out cycles recipe folds {SOURCE}",
    "deploy": "settings",
    "simulate": """mains sites seconds days takes appliances activity base-w solar-w start-time sample-rate
        mains-frequency mains-voltage format seed""",
    "fetch": "url md5",
    "ingest": f"lake cycles {SOURCE}",
    "verify": f"lake repair {WORKERS}",
    "train": f"model exclude-site {RECIPE}",
    "evaluate": f"out protocol folds left-out-types {RECIPE}",
    "promote": "model registry",
    "rollback": "registry",
    "score": f"model out lake {SOURCE}",
    "disaggregate": f"model out interval min-step-w {SOURCE}",
    "learn": f"model source lake recipe within-s min-step-w seed {SOURCE}",
    "patterns": f"""out method period by columns timezone state compare date-order decimal time-column
        meter-column meter-per meter reports {WORKERS}""",
    "package": "model out",
    "serve": "model port host workers",
}


def test_each_command_takes_the_options_that_it_took_and_needs_no_other():
    group = typer.main.get_command(app)
    for name, options in OPTIONS.items():
        parameters = group.get_command(typer.Context(group), name).params
        then = {f"--{option}" for option in options.split()}
        assert then <= {option for it in parameters for option in it.opts}, name
        assert all(then & set(it.opts) for it in parameters if it.required and it.opts[0][0] == "-"), name


def test_its_results_are_replaced_by_tables_with_the_same_columns(tmp_path):
    out = shutil.copytree(RESULTS, tmp_path / "out")
    simulate_mains(tmp_path / "mains", seconds=20, appliances=["Kettle"], sample_rate=2000)
    disaggregate(tmp_path / "mains", MODEL, out)
    assert pd.read_parquet(out / "events.parquet").switch.tolist() == ["on", "off"]
    for path in RESULTS.glob("*.parquet"):
        then, now = pd.read_parquet(path), pd.read_parquet(out / path.name)
        assert now.dtypes[then.columns].to_dict() == then.dtypes.to_dict()


def test_its_unknown_events_can_be_named(tmp_path):
    events = pd.read_csv(RESULTS / "unknown-events.csv")
    events.assign(label="Hair dryer").to_csv(tmp_path / "named.csv", index=False)
    waves = [label.wave[0] for label in read_labels(tmp_path / "named.csv")]
    watts = [(volts * amps).mean() for volts, amps in waves]
    assert watts == pytest.approx(events.delta_power_w.abs().tolist(), rel=0.02)


def test_its_energy_gives_patterns(tmp_path):
    track_patterns(RESULTS / "energy.parquet", tmp_path)
    total_wh = pd.read_parquet(RESULTS / "energy.parquet").energy_wh.sum()
    assert pd.read_parquet(tmp_path / "ranking.parquet").energy_kwh.item() == pytest.approx(total_wh / 1000)
