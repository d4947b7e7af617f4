import json
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import entropy

from nilm_etl.core.errors import InputError
from nilm_etl.simulation import APPLIANCES
from nilm_models.model import load_model
from nilm_models.model.card import Description
from nilm_models.model.inputs import FEATURE_SETS, Harmonics

KNOWN = [label for label in APPLIANCES if label not in ("Microwave", "Dimmed lamp")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, simulated_examples, train_on):
    folder = tmp_path_factory.mktemp("model") / "model"
    train_on(simulated_examples(appliances=KNOWN, sites=12), folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder)


@pytest.fixture(scope="module")
def unseen(simulated_examples):
    return simulated_examples(appliances=KNOWN, seed=1, takes=1)


def test_appliances_at_new_sites_are_named(model, unseen):
    answers = model.identify(unseen.waves, unseen.frequency_hz)
    assert (answers.predicted == unseen.labels).mean() > 0.9
    assert answers.unknown.mean() < 0.2


def test_weights_and_probabilities_follow_from_the_folders_own_graphs_and_temperatures(folder, model, unseen):
    def tempered(probabilities, temperature):
        powers = (probabilities.astype(float) + 1e-3 / len(KNOWN)) ** (1 / temperature)
        return powers / powers.sum(axis=1, keepdims=True)

    card = json.loads((folder / "model.json").read_text())
    vote, members = card["decider"]["vote"], []
    for member, temperature in zip(card["members"], vote["member_temperatures"], strict=True):
        graph = onnxruntime.InferenceSession(folder / f"{member['name']}.onnx")
        [raw] = graph.run(["probabilities"], {"features": unseen.harmonics.features(member["features"])})
        members.append(tempered(raw, temperature))
    odds = np.exp(-entropy(members, base=2, axis=2))
    weights = odds / odds.sum(axis=0)
    answers = model.identify(unseen.waves, unseen.frequency_hz)
    np.testing.assert_allclose(answers.weights, weights.T, atol=1e-6)
    fused = tempered(np.einsum("mr,mrc->rc", weights, members), vote["temperature"])
    np.testing.assert_allclose(answers.probabilities, fused, atol=1e-6)


def test_a_familiar_load_on_which_the_members_are_torn_is_unknown_for_that_reason(model, unseen):
    answers = model.identify(unseen.waves, unseen.frequency_hz)
    rows = unseen[~answers.unknown]
    torn = 1 + 0.01 * answers.member_probabilities[~answers.unknown]
    again = model.description.decider.decide(
        rows.waves, rows.frequency_hz, rows.harmonics, torn / torn.sum(axis=2, keepdims=True)
    )
    assert (
        Counter(again.unknown_reason).most_common(1)[0][0] == "no one type fits clearly"
        and again.unknown.all()
    )


def test_an_answer_depends_on_neither_neighbours_nor_threads(model, unseen):
    together = model.identify(unseen.waves, 50).probabilities
    with ThreadPoolExecutor(4) as pool:
        apart = list(pool.map(lambda wave: model.identify(wave[None], 50).probabilities[0], unseen.waves))
    np.testing.assert_allclose(apart, together, atol=1e-5)
    assert model.identify(unseen.waves[:0], []).probabilities.shape == (0, len(KNOWN))


@pytest.mark.parametrize("rate", [2100, 25_000])
def test_a_load_gets_the_same_name_at_another_sample_rate(model, unseen, simulated_examples, rate):
    resampled = simulated_examples(appliances=KNOWN, seed=1, takes=1, sample_rate=rate)
    same = model.identify(resampled.waves, 50).predicted == model.identify(unseen.waves, 50).predicted
    assert same.mean() > 0.95


def test_types_that_it_never_saw_are_unknown(model, simulated_examples):
    strangers = simulated_examples(appliances=["Microwave", "Dimmed lamp"], takes=1)
    assert model.identify(strangers.waves, 50).unknown.mean() > 0.9


@pytest.mark.parametrize(("volts", "hertz"), [(120, 60), (120, 50), (230, 60), (400, 50)])
def test_another_supply_is_unknown(model, unseen, volts, hertz):
    answers = model.identify(unseen.waves * [[volts / 230], [230 / volts]], hertz)
    assert all("supply" in reason for reason in answers.unknown_reason)


@pytest.mark.parametrize("noise_a", [0, 0.002, 0.05, 1.0])
def test_a_load_that_is_off_is_unknown(model, unseen, noise_a):
    waves = unseen.waves.copy()
    waves[:, 1] = np.random.default_rng(0).normal(0, noise_a, waves[:, 1].shape)
    assert model.identify(waves, 50).unknown.all()


@given(arrays(np.float32, (2, 2, 128), elements=st.floats(-1e6, 1e6, width=32)))
def test_any_finite_wave_gets_finite_probabilities(model, waves):
    np.testing.assert_allclose(model.identify(waves, 50).probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("waves", [np.zeros((2, 128)), np.zeros((1, 2, 64)), np.full((1, 2, 128), np.nan)])
def test_malformed_waves_are_refused(model, waves):
    with pytest.raises(InputError):
        model.identify(waves, 50)


def test_a_resistor_shows_nothing_of_its_sockets_distortion():
    angle = np.arange(128) * 2 * np.pi / 128
    volts = np.stack([325 * np.sin(angle), 325 * np.sin(angle) + 12 * np.sin(5 * angle + 1)])
    clean, distorted = Harmonics.of(np.stack([volts, volts / 50], axis=1)).features(FEATURE_SETS["shape"])
    np.testing.assert_allclose(distorted, clean, atol=2e-3)


def test_a_colour_image_shows_the_size_that_a_binary_one_loses(unseen):
    small, large = (Harmonics.of(unseen.waves[:4] * [[1], [gain]]) for gain in (1, 4))
    change = large.colour_images(32) - small.colour_images(32)
    np.testing.assert_allclose(change[:, 0], np.log(4) / 4, atol=1e-3)
    np.testing.assert_allclose(change[:, 1:], 0, atol=1e-3)
    red = small.colour_images(32)[:, 0]
    np.testing.assert_allclose(red - red.min(axis=(1, 2), keepdims=True), large.images(32), atol=1e-6)


def test_the_folder_holds_only_graphs_and_json_and_needs_no_training_library(folder):
    assert {file.suffix for file in folder.iterdir()} == {".onnx", ".json"}
    heavy = {"sklearn", "torch", "pandas", "dask", "lightgbm", "xgboost", "scipy.optimize"}
    code = f"import sys, nilm_models.model as m; m.load_model({str(folder)!r}); "
    code += f"print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_card_is_json_and_says_what_the_model_knows(model):
    card = json.loads(json.dumps(model.card))
    assert card["types"] == sorted(KNOWN) and len(card["training"]["sites"]) == 12
    assert card["evaluation"]["protocol"] == "site" and card["supplies"][0]["frequency_hz"] == 50


def edit(change):
    def damage(folder):
        content = json.loads((folder / "model.json").read_text())
        change(content)
        (folder / "model.json").write_text(json.dumps(content))

    return damage


def drift(content):
    """As if the runtime now computed something else."""
    for member in content["known_answers"][0]["member_probabilities"]:
        member.reverse()
    content["version"] = Description.model_validate(content).fingerprint()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "knn.onnx").unlink(), "knn.onnx is missing"),
        (lambda folder: (folder / "knn.onnx").write_bytes(b"cut"), "knn.onnx does not match its checksum"),
        (lambda folder: (folder / "model.json").write_text("{"), "model.json cannot be read"),
        (lambda folder: (folder / "model.json").write_text("[]"), "model.json cannot be read"),
        (lambda folder: (folder / "model.json").unlink(), "it has no model.json"),
        (shutil.rmtree, "there is no such folder"),
        (edit(lambda content: content["decider"]["types"].reverse()), "changed after training"),
        (edit(lambda content: content["members"][0].update(name="../other")), "cannot be read"),
        (edit(lambda content: content.update(format_version=99)), "has format 99"),
        (edit(drift), "no longer gives the answers"),
    ],
)
def test_a_damaged_folder_is_refused_with_its_cause(folder, tmp_path, damage, cause):
    damage(shutil.copytree(folder, tmp_path / "copy"))
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path / "copy")
