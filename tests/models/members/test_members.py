import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nilm_etl.core.errors import InputError
from nilm_models.ensemble.learners import LEARNERS, fit_learner, make_learner
from nilm_models.members.backbones import Backbone, find_backbone
from nilm_models.members.export import export_learner
from nilm_models.model import load_model
from nilm_models.training import RECIPES


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_exports_to_a_graph_that_agrees_with_it(name, classes):
    import onnxruntime

    table = np.random.default_rng(0).normal(size=(260, 5)).astype(np.float32)
    truth = ((table[:200, 0] > 0) + 2 * (table[:200, 1] > table[:200, 2])) % classes
    fitted, _ = fit_learner(make_learner(name, 0), table[:200], truth)
    session = onnxruntime.InferenceSession(export_learner(fitted, table[:200], truth))
    [exported] = session.run(["probabilities"], {"features": table[200:]})
    np.testing.assert_allclose(exported, fitted.predict_proba(table[200:]), atol=1e-4)


@pytest.fixture(scope="module")
def torch_checks(tmp_path_factory):
    """torch gets a process of its own, as it does in training."""
    folder = tmp_path_factory.mktemp("torch")
    script = Path(__file__).with_name("torch_checks.py")
    done = subprocess.run([sys.executable, script, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def test_a_resumed_network_equals_one_trained_at_a_stretch(torch_checks):
    results = np.load(torch_checks / "results.npz")
    np.testing.assert_array_equal(results["resumed"], results["whole"])
    assert 0 < results["steps_after_resuming"] < results["steps"]


def test_a_worker_that_cannot_see_the_runs_folder_writes_no_checkpoint(torch_checks):
    assert (torch_checks / "whole").exists() and not (torch_checks / "elsewhere").exists()


@pytest.mark.parametrize("run", ["whole", "bfloat16", "float16"])
def test_a_network_learns_in_every_precision(torch_checks, run):
    results = np.load(torch_checks / "results.npz")
    assert (results[run].argmax(axis=1) == results["truth"]).mean() > 0.95


def test_a_pretrained_backbone_is_trained_by_workers_that_see_neither_its_folder_nor_the_models(
    torch_checks, simulated_examples, train_on, tmp_path, caplog, monkeypatch
):
    def read_and_remove(backbone, read=Backbone.files):
        files = read(backbone)
        shutil.rmtree(backbone.source)
        return files

    monkeypatch.setattr(Backbone, "files", read_and_remove)
    model = f"memory://{tmp_path.name}/model"
    examples = simulated_examples(appliances=["Kettle", "Laptop"], sites=4)
    recipe = replace(
        RECIPES["quick"], learners=("knn",), augmentation=None, backbone=str(torch_checks / "resnet")
    )
    with caplog.at_level("INFO", "nilm"):
        summary = train_on(examples, model, replace(recipe, join_features=True))
    assert summary.members == ["knn", "resnet_joined"]
    assert "The image member needs about" in caplog.text
    assert (load_model(model).identify(examples.waves, 50).predicted == examples.labels).all()


def test_a_folder_that_is_no_backbone_is_refused(tmp_path):
    with pytest.raises(InputError, match="could not be read as a folder or hub name"):
        find_backbone(str(tmp_path))
    with pytest.raises(InputError, match="must be a local path"):
        find_backbone("memory://backbones/swin")
