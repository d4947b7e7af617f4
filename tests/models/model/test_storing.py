"""Models and registries on a disk and on S3: replaced whole, and never over other people's files."""

import json
import pickle
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_models import load_model, models_trained_on, promote, rollback
from nilm_models.model import folder as model_folder
from nilm_models.model import save_model
from nilm_models.model.promotions import read_registry
from nilm_models.training import RECIPES


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def models(tmp_path_factory, simulated_examples, train_on):
    """Two models that have one member's name in common. Only the first knows site-03."""
    examples, made = simulated_examples(appliances=["Kettle", "Laptop"], sites=4), []
    for other, rows in (("tree", slice(None)), ("naive_bayes", examples.sites != "site-03")):
        folder = tmp_path_factory.mktemp(other) / "model"
        recipe = replace(RECIPES["quick"], learners=("knn", other), augmentation=None)
        train_on(examples[rows], folder, recipe)
        made.append(load_model(folder))
    return made


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    return Storage.at(tmp_path if request.param == "disk" else request.getfixturevalue("bucket"))


def killed_at(step, action):
    """Whether `action` was stopped, as a kill would stop it, before its change to storage of this number."""
    changes = count()

    def dying(change):
        def call(*arguments):
            if next(changes) >= step:
                raise Killed
            return change(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write", "remove", "remove_folder"):
            patch.setattr(Storage, name, dying(getattr(Storage, name)))
        try:
            action()
        except Killed:
            return True
    return False


def test_a_kill_at_any_step_leaves_the_old_model_or_the_new_and_the_next_save_tidies_up(models, root):
    (old, new), folder = models, root.folder("model")
    expected = [old] * 4 + [new] * 6
    save_model(old, folder.url)
    for step in range(len(expected)) if root.is_local else (3, 6):
        assert killed_at(step, lambda: save_model(new, folder.url))
        assert load_model(folder.url).version == expected[step].version
        save_model(old, folder.url)
        assert folder.files("") == {"model.json", "knn.onnx", "tree.onnx"}
    # At a URL, each file of a removed folder is a step of its own.
    assert not killed_at(len(expected) * (1 if root.is_local else 2), lambda: save_model(new, folder.url))
    assert folder.files("") == {"model.json", "knn.onnx", "naive_bayes.onnx"}


def test_a_kill_at_any_step_of_a_promotion_leaves_the_registry_serving(models, tmp_path):
    old, new = models
    for step in count():
        registry = tmp_path / str(step)
        promote(old, registry)
        if not killed_at(step, lambda: promote(new, registry)):  # noqa: B023
            break
        assert load_model(registry).version == old.version
        assert promote(new, registry).current == load_model(registry).version == new.version
    assert step > 5


def test_a_model_that_is_replaced_while_it_loads_is_read_again(models, tmp_path, monkeypatch):
    old, new = models
    save_model(old, tmp_path)
    parse = model_folder._parse

    def parse_while_someone_saves(*arguments):
        monkeypatch.undo()
        save_model(new, tmp_path)
        return parse(*arguments)

    monkeypatch.setattr(model_folder, "_parse", parse_while_someone_saves)
    assert load_model(tmp_path).version == new.version


def test_a_registry_promotes_rolls_back_and_says_which_versions_learned_from_a_site(models, root):
    (old, new), registry = models, f"{root.url}/registry"
    save_model(new, f"{root.url}/model")
    promote(old, registry)
    assert promote(f"{root.url}/model", registry).current == load_model(registry).version == new.version
    [found] = models_trained_on(" SITE-03", registry)
    assert (found.version, found.current) == (old.version, False) and found.folder.endswith(old.version)
    assert rollback(registry).current == load_model(registry).version == old.version
    assert {(found.version, found.current) for found in models_trained_on(["x", "site-00"], registry)} == {
        (old.version, True),
        (new.version, False),
    }
    assert promote(new.version, registry).current == new.version
    assert models_trained_on("site-03", f"{root.url}/model") == models_trained_on("site-0", registry) == []
    root.write("model/model.json", b"{")
    assert [found.version for found in models_trained_on("site-03", f"{root.url}/model")] == [None]
    with pytest.raises(InputError, match="neither a model folder nor a registry"):
        models_trained_on("site-03", f"{root.url}/nowhere")


@pytest.mark.parametrize("name", ["notes.txt", "model.json", "registry.json", "knn.onnx"])
def test_other_programs_files_are_left_alone(models, root, name):
    theirs = json.dumps({"checksums": {"knn": "0"}}).encode()
    root.write(f"theirs/{name}", theirs)
    for store in (save_model, promote):
        for location in (f"{root.url}/theirs", f"{root.url}/theirs/{name}"):
            with pytest.raises(InputError):
                store(models[0], location)
    assert root.files("") == {f"theirs/{name}"} and root.read(f"theirs/{name}") == theirs


def test_a_model_is_not_saved_over_a_registry_or_one_of_its_versions(models, tmp_path):
    old, new = models
    promote(old, tmp_path)
    for location in (tmp_path, tmp_path / "versions" / old.version):
        with pytest.raises(InputError, match="belongs to a registry"):
            save_model(new, location)
    assert load_model(tmp_path).version == read_registry(tmp_path).current


def test_a_pickled_model_needs_no_folder(models):
    waves = [answer.wave for answer in models[0].description.known_answers]
    here, there = (model.identify(waves, 50) for model in (models[0], pickle.loads(pickle.dumps(models[0]))))
    np.testing.assert_array_equal(there.probabilities, here.probabilities)
