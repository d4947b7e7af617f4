"""What each release stored, from simulated data, opens whole in this one.

`release-0.1.0` was written by that release's own `tests/stored/write.py`, and is never written again.
"""

import shutil
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

from nilm_etl import ingest, open_lake, simulate, verify
from nilm_models import score_lake, track_patterns
from nilm_models.model import load_model, save_model
from tests.stored.write_model import answers

RELEASES = sorted(Path(__file__).parent.glob("release-*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_the_lake_is_whole_and_can_grow(stored, tmp_path):
    assert verify(stored / "lake").ok
    lake = open_lake(stored / "lake")
    features = lake.features().compute()
    assert features.label.value_counts().to_dict() == {"Kettle": 6, "Laptop": 6}
    np.testing.assert_allclose(lake.cycles().compute()[:, 0].std(axis=1), features.v_rms, rtol=1e-3)
    assert lake.images().compute().any(axis=(1, 2)).all()
    # It has the name, label and site of a recording in the lake, and other samples.
    simulate(tmp_path / "more", sites=1, takes=1, appliances=["Kettle"], seconds=0.3, seed=1)
    assert ingest(tmp_path / "more", stored / "lake").added == 1
    assert len(pd.read_parquet(stored / "lake" / "features")) == 14


@pytest.mark.parametrize("folder", ["simulated", "moved"])
def test_files_that_were_written_again_or_moved_are_not_kept_twice(stored, tmp_path, folder):
    simulate(tmp_path / "archive", sites=3, takes=1, appliances=["Kettle", "Laptop"], seconds=0.3)
    memory = fsspec.filesystem("memory")
    memory.put(str(tmp_path / "archive"), f"/{folder}", recursive=True)
    summary = ingest(f"memory://{folder}", stored / "lake")
    memory.rm(f"/{folder}", recursive=True)
    assert (summary.added, len(open_lake(stored / "lake"))) == (0, 12)


def test_the_registrys_model_gives_the_answers_that_it_gave(stored, tmp_path):
    score_lake(stored / "lake", stored / "registry", tmp_path / "scores.parquet")
    then, now = (pd.read_parquet(folder / "scores.parquet") for folder in (stored, tmp_path))
    assert (then.predicted == then.label).all()
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-3)


def test_a_copy_of_the_model_keeps_its_version(stored, tmp_path):
    model = load_model(stored / "registry")
    save_model(model, tmp_path / "copy")
    original = stored / "registry" / "versions" / model.version
    assert (tmp_path / "copy" / "model.json").read_bytes() == (original / "model.json").read_bytes()


def test_a_model_of_format_2_gives_the_answers_that_it_gave(tmp_path):
    """It has a colour image, discounts, fine neighbours, appliances' states and known steps."""
    folder = Path(__file__).with_name("model-format-2")
    description = load_model(folder / "model").description
    assert description.steps and description.states
    for name, now in answers(folder / "model", tmp_path).items():
        then = pd.read_parquet(folder / f"{name}.parquet")
        pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-3)
        assert name != "scores" or (then.predicted == then.label).all()


def test_the_pattern_state_takes_later_readings(stored, tmp_path):
    track_patterns(stored / "later-readings.csv", tmp_path, state=stored / "pattern-state", meter="office")
    assignments = pd.read_parquet(tmp_path / "assignments.parquet")
    assert len(assignments) == 90 * 8
    assert assignments.groupby("period").cluster.unique().map(set).tolist() == [{1, 2, 3}] * 3
