import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nilm_etl.core.errors import InputError
from nilm_models import load_model, load_readings_model, models_trained_on, promote, rollback, train_readings
from nilm_models.model import ReadingsModel, save_model
from nilm_models.readings import samples, split_power
from nilm_models.readings.layout import NetworkLayout
from nilm_models.readings.members import training_samples
from nilm_models.readings.samples import HomeSample
from nilm_models.readings.windows import Windows, averaged
from tests.models.readings.made_up import made_up_home, metering

WAVEFORM_MODEL = Path(__file__).parents[2] / "stored/release-0.1.0/registry"


def test_training_says_what_it_learned_and_left_out(readings_training):
    assert readings_training.sites == ["home-0", "home-1", "home-2", "home-3"]
    assert readings_training.appliances[60] == ["Fridge", "Kettle"]
    assert "no column for an appliance: home-4" in str(readings_training)
    assert "run too little: Heater" in str(readings_training)


def test_trees_join_the_networks_except_for_what_is_always_running(readings_model):
    counts = [len(readings_model.members(60, appliance)) for appliance in (None, "Kettle", "Fridge")]
    assert counts == [1, 1, 0]
    assert readings_model.ask_networks(60, np.zeros(512, np.float32))[0].shape == (2, 2, 512)


def test_each_interval_learns_from_the_homes_that_are_read_often_enough():
    homes = [
        made_up_home(0, 1, 10),
        made_up_home(1, 1, 300),
        made_up_home(2, 1, 900),
        made_up_home(3, 1, 3600),
    ]
    found, notes = training_samples(homes, (), 0)
    assert {interval_s: len(each) for interval_s, each in found.items()} == {60: 1, 300: 2, 900: 3}
    assert notes == ["Left out, as read less often than every 15 minutes: home-3."]


def test_a_little_fine_data_gets_no_members_of_its_own_unless_asked():
    homes = [made_up_home(0, 1, 6), made_up_home(1, 20)]
    assert list(training_samples(homes, (), 0)[0]) == [60, 300, 900]
    assert list(training_samples(homes, ["6s"], 0)[0]) == [6]


def test_thinning_does_not_count_against_fine_readings(monkeypatch):
    monkeypatch.setattr(samples, "_MOST_READINGS", 2**13)
    homes = [made_up_home(0, 4, 6), made_up_home(1, 4)]
    assert list(training_samples(homes, (), 0)[0]) == [6, 60, 300, 900]


def test_a_large_fleet_is_sampled_to_a_bound(monkeypatch):
    monkeypatch.setattr(samples, "_MOST_HOMES", 4)
    monkeypatch.setattr(samples, "_MOST_READINGS", 2**15)
    home = made_up_home(0, days=10)
    kept = samples.sample_homes((replace(home, site=f"{number:02}") for number in range(30)), [60], 0)[60]
    assert [len(it) for it in kept] == [2**13] * 4
    assert kept[-1].site > "03"


def test_an_unmetered_appliance_is_never_shown_as_off():
    homes = [made_up_home(0), metering(made_up_home(1), "Fridge")]
    # Only the second home has this floor, so it tells whose mains a window has.
    homes[1] = replace(homes[1], mains_w=homes[1].mains_w + 1e5)
    windows = Windows([HomeSample.of(it, 60) for it in homes], ["Fridge", "Kettle"], NetworkLayout.at(60), 0)
    mains_w, true_w = map(np.concatenate, zip(*(windows.batch() for _ in range(5)), strict=True))
    unmetered = np.median(mains_w, axis=1) > 2e4
    assert 10 < unmetered.sum() < 70
    assert np.array_equal(np.isnan(true_w[:, 1]).all(axis=1), unmetered)
    assert not np.isnan(true_w[:, 0]).any()


def test_averaging_keeps_energy_and_sharp_switchings():
    sample = HomeSample("any", 60, [], np.array([[0, 0, 500, 2000, 2000, 0]], np.float32))
    assert averaged(sample, 120).tolist() == [[0, 1250, 1000]]
    assert averaged(sample, 30)[0, 3:7].tolist() == [0, 0, 1000, 2000]


@pytest.mark.parametrize(
    ("homes", "options", "message"),
    [
        ([], {}, "needs a home with a mains and a sub-meter"),
        ([metering(made_up_home(0, 1))], {}, "no column for an appliance: home-0"),
        ([made_up_home(0, 1, 3600)], {}, "less often than every 15 minutes"),
        ([made_up_home(0, 1, owns=())], {}, "ever runs"),
        ([made_up_home(0, 1)], {"intervals": ["6s", "1min"]}, "as often as every 6 seconds"),
        ([made_up_home(0, 1)], {"intervals": ["soon"]}, "the interval is 'soon'"),
        ([made_up_home(0, 1)], {"steps": 0}, "at least 1"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(tmp_path, homes, options, message):
    with pytest.raises(InputError, match=message):
        train_readings(homes, tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def test_a_model_of_the_wrong_kind_is_refused_both_ways(readings_training, tmp_path):
    with pytest.raises(InputError, match=r"is for power readings.*nilm readings disaggregate"):
        load_model(readings_training.model)
    with pytest.raises(InputError, match=r"is for waveforms.*nilm readings train"):
        load_readings_model(WAVEFORM_MODEL)
    promote(WAVEFORM_MODEL, tmp_path)
    with pytest.raises(InputError, match="a registry each"):
        promote(readings_training.model, tmp_path)


def test_a_registry_holds_readings_models(readings_model, tmp_path):
    changed = readings_model.description.model_copy(update={"evaluation": {}})
    other = ReadingsModel(
        changed.model_copy(update={"version": changed.fingerprint()}), readings_model.graphs
    )
    for model in (readings_model, other):
        promote(model, tmp_path)
    assert load_readings_model(tmp_path).version == other.version != readings_model.version
    rollback(tmp_path)
    assert load_readings_model(tmp_path).version == readings_model.version
    assert (len(models_trained_on("Home-1", tmp_path)), models_trained_on("home-4", tmp_path)) == (2, [])


def test_a_copy_at_a_url_or_in_a_pickle_answers_alike(readings_model):
    for _ in range(2):  # the second replaces the first
        save_model(readings_model, "memory://readings-model")
    home = made_up_home(5, 1)
    for copy in (load_readings_model("memory://readings-model"), pickle.loads(pickle.dumps(readings_model))):
        np.testing.assert_equal(
            split_power(copy, home).appliances_w, split_power(readings_model, home).appliances_w
        )


def test_damage_is_found_at_load(readings_training, readings_model, tmp_path):
    folder = shutil.copytree(readings_training.model, tmp_path / "model")
    assert json.loads((folder / "model.json").read_text())["kind"] == "readings"
    (folder / "networks-60s.onnx").write_bytes(b"")
    with pytest.raises(InputError, match="checksum"):
        load_readings_model(folder)
    swapped = readings_model.graphs | {"networks-60s": readings_model.graphs["networks-900s"]}
    with pytest.raises(InputError, match="no longer gives the answers"):
        ReadingsModel(readings_model.description, swapped).started()


def test_splitting_needs_no_training_library(readings_training):
    script = (
        "import sys, numpy as np, nilm_models.readings as readings; from nilm_etl.homes import Home\n"
        "from nilm_models import load_readings_model, disaggregate_readings\n"
        "home = Home('a', np.arange(9).astype('M8[m]').astype('M8[ns]'), 60, np.ones(9, 'f4'))\n"
        "readings.split_power(load_readings_model(sys.argv[1]), home)\n"
        "assert not {'torch', 'lightgbm', 'onnx', 'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, readings_training.model], check=True)
