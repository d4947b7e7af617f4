import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.storage import Storage
from nilm_etl.lake import ingest
from nilm_etl.simulation import simulate
from nilm_models.evaluation import assess
from nilm_models.model import load_model
from nilm_models.model.inputs import FEATURE_SETS
from nilm_models.training import RECIPES, Augmentation, Examples, read_examples, train, trainer
from nilm_models.training.augmentation import augment
from nilm_models.training.sampling import NoLabelsError

TINY = replace(RECIPES["quick"], learners=("knn", "logistic"), augmentation=Augmentation(draws=200))


@pytest.fixture(scope="module")
def examples(simulated_examples):
    return simulated_examples(appliances=["Kettle", "Fan", "Laptop"], sites=4)


def test_the_command_trains_numeric_and_image_members(nilm, four_types_lake, tmp_path):
    done = nilm(
        *("train", "--lake", four_types_lake, "--model", tmp_path / "model", "--recipe", "light"),
        *("--exclude-site", "SITE-05", "--workers", 1),
    )
    card = load_model(tmp_path / "model").card
    assert {member["library"] for member in card["members"]} == {
        "scikit-learn",
        "lightgbm",
        "xgboost",
        "transformers",
    }
    assert "Warning" not in done.stderr and card["version"] in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    held_out = assess(tmp_path / "model", four_types_lake, sites=["site-05"])
    assert (held_out.recordings, held_out.macro_f1, held_out.trained_sites) == (8, 1, [])
    assert len(assess(tmp_path / "model", four_types_lake).trained_sites) == 5


def test_the_papers_recipe_eliminates_and_selects_among_nine_learners(four_types_lake, tmp_path):
    recipe = replace(RECIPES["paper"], backbone=None, inner_folds=2)
    train(four_types_lake, tmp_path / "model", recipe=recipe, compute=Compute(1))
    model = load_model(tmp_path / "model")
    assert all(len(member["features"]) < len(recipe.features_of()) for member in model.card["members"])
    assert model.description.decider.vote.member_temperatures is None
    assert assess(tmp_path / "model", four_types_lake).accuracy > 0.95


def test_the_version_follows_the_seed_and_not_the_workers(examples, train_on, tmp_path):
    here = train_on(examples, tmp_path / "a").version
    assert train_on(examples, tmp_path / "b", compute=Compute(2)).version == here
    assert train_on(examples, tmp_path / "a", seed=1).version == load_model(tmp_path / "a").version != here


def test_an_interrupted_training_keeps_the_old_model_and_resumes(
    examples, train_on, tmp_path, monkeypatch, caplog
):
    old = train_on(examples, tmp_path / "model", TINY).version
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(trainer, "save_model", lambda *_: 1 / 0)
        train_on(examples, tmp_path / "model", TINY, seed=1)
    assert load_model(tmp_path / "model").version == old
    shutil.copytree(tmp_path / ".model.fits", tmp_path / ".other.fits")
    with caplog.at_level("INFO", "nilm"):
        train_on(examples, tmp_path / "model", TINY, seed=1)
        assert "Reusing 6 fits" in caplog.text and "Fitting" not in caplog.text
        train_on(replace(examples, waves=1.01 * examples.waves), tmp_path / "other", TINY, seed=1)
    assert caplog.text.count("Reusing") == 1  # fits to other waves are no use


def test_two_runs_cannot_write_one_model(examples, train_on, tmp_path):
    with exclusive(Storage.at(tmp_path / ".model.fits")), pytest.raises(InputError, match="another run"):
        train_on(examples, tmp_path / "model", TINY)


@pytest.mark.parametrize("beside_a_model", [False, True])
def test_a_users_files_are_never_replaced(examples, train_on, tmp_path, beside_a_model):
    if beside_a_model:
        train_on(examples, tmp_path, TINY)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="notes.txt" if beside_a_model else "is not a model"):
        train_on(examples, tmp_path, TINY)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_destination_is_checked_before_the_lake_is_read(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="exists and is not a model"):
        train(tmp_path / "no lake", tmp_path)


def test_a_model_is_replaced_through_a_link_or_from_within(examples, train_on, tmp_path, monkeypatch):
    train_on(examples, tmp_path / "model", TINY)
    (tmp_path / "link").symlink_to("model")
    with exclusive(Storage.at(tmp_path / ".model.fits")), pytest.raises(InputError, match="another run"):
        train_on(examples, tmp_path / "link", TINY)
    monkeypatch.chdir(tmp_path / "link")
    assert train_on(examples, ".", TINY, seed=1).version == load_model(tmp_path / "link").version
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "model"]


def test_labels_and_sites_that_differ_in_case_or_spaces_are_one(examples, train_on, tmp_path):
    labels, sites = examples.labels.copy(), examples.sites.copy()
    labels[np.flatnonzero(labels == "Kettle")[:4]] = ["kettle", " Kettle\u00a0", "KET TLE", None]
    sites[0] = sites[0].upper()
    summary = train_on(replace(examples, labels=labels, sites=sites), tmp_path / "model", TINY)
    assert (summary.types, summary.sites, summary.recordings) == (["Fan", "Kettle", "Laptop"], 4, 23)


def test_a_type_seen_once_is_learned_and_named_as_untested(examples, train_on, tmp_path, caplog):
    few = examples[(examples.labels != "Fan") | (examples.recordings == examples.recordings[2])]
    train_on(few, tmp_path / "model", replace(TINY, learners=("svm", "xgboost", "knn")))
    assert "Recorded only once, so learned but never tested: Fan" in caplog.text
    assert load_model(tmp_path / "model").identify(examples.waves[2:3], 50).predicted == ["Fan"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[rows.labels == "Fan"], "at least two types, and found only 'Fan'"),
        (lambda rows: rows[:6:2], "two recordings each"),
        (lambda rows: replace(rows, labels=[None] * len(rows)), "no appliance recording has a label"),
        (lambda rows: replace(rows, labels=["Fan"]), "need as many labels"),
        (lambda rows: replace(rows, waves=rows.waves * [[1], [0]]), "switched off"),
    ],
)
def test_examples_that_cannot_teach_are_refused(examples, train_on, tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        train_on(change(examples), tmp_path / "model", TINY)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "wrong",
    [("--recipe", "best"), ("--learners", "svm,oak"), ("--learners", "svm-oak"), ("--exclude-site", "oak")],
)
def test_the_command_names_a_wrong_option(nilm, four_types_lake, tmp_path, wrong):
    done = nilm("train", "--lake", four_types_lake, "--model", tmp_path / "model", *wrong, status=2)
    assert repr(wrong[1].removeprefix("svm").strip(",-")) in done.stderr


def test_standby_flawed_and_off_stretches_are_not_learned(examples):
    waves = examples.waves[0] * np.array([[[1], [amps]] for amps in (0, 0.05, 1, 0.5, 0.6)])
    rows = Examples.of(waves, 50, ["Kettle"] * 5, None, ["one"] * 5, flawed=np.arange(5) == 4)
    assert rows.sound.tolist() == [False, False, True, True, False]
    assert rows.signature.tolist() == [False, False, True, False, False]


def test_a_recording_that_the_lake_flags_as_clipped_is_not_learned(tmp_path):
    angle = 2 * np.pi * 50.02 * np.arange(4000) / 8000
    voltage, current = 325 * np.sin(angle), 4 * np.sin(angle)
    captures = {
        "recording": ["clipped", "sound"],
        "label": "Heater",
        "sample_rate": 8000,
        "voltage": [voltage] * 2,
    }
    pd.DataFrame(captures | {"current": [current.clip(-3, 3), current]}).to_parquet(tmp_path / "a.parquet")
    ingest(tmp_path / "a.parquet", tmp_path / "lake")
    assert read_examples(tmp_path / "lake").sound.tolist() == [False, True]


def test_a_mains_is_not_learned_even_when_labelled(tmp_path):
    simulate(tmp_path / "archive", sites=1, takes=1, appliances=["Kettle", "Fan"], seconds=0.5)
    manifest = tmp_path / "archive" / "manifest.csv"
    pd.read_csv(manifest).assign(kind="mains").to_csv(manifest, index=False)
    ingest(tmp_path / "archive", tmp_path / "lake")
    with pytest.raises(NoLabelsError, match="no labelled recording of a single appliance"):
        read_examples(tmp_path / "lake")


def test_extra_examples_and_several_lakes_are_learned(four_types_lake, simulated_examples, tmp_path):
    simulate(tmp_path / "archive", sites=2, appliances=["Fridge"], seconds=0.5)
    ingest(tmp_path / "archive", tmp_path / "lake")
    extra = simulated_examples(appliances=["Vacuum cleaner"], sites=2)
    lakes, options = [four_types_lake, tmp_path / "lake"], {"recipe": TINY, "extra": extra}
    summary = train(lakes, tmp_path / "model", exclude_sites=["site-01"], **options)
    assert summary.sites == 5
    assert {"Kettle", "Fridge", "Vacuum cleaner"} <= set(summary.types)


def test_draws_are_even_across_types_and_leave_the_recorded_rows_alone(examples):
    lopsided = examples[(examples.labels != "Fan") | (examples.sites == "site-00")]
    truth = np.unique(lopsided.labels, return_inverse=True)[1]
    rows, classes = augment(lopsided.harmonics, truth, lopsided.groups("site"), Augmentation(draws=300), 0)
    assert np.bincount(classes[len(truth) :]).tolist() == [100, 100, 100]
    np.testing.assert_array_equal(rows.current[: len(truth)], lopsided.harmonics.current)


def test_an_unvaried_member_sees_only_recorded_currents_and_each_type_alike(examples):
    lopsided = examples[(examples.labels != "Fan") | (examples.sites == "site-00")]
    truth = np.unique(lopsided.labels, return_inverse=True)[1]
    recipe = replace(TINY, augmentation=Augmentation(draws=150, rough_share=0))
    for member, unvaried in (("knn-levels-unvaried", True), ("knn-levels", False)):
        how = recipe.augmentation_of(member)
        rows, classes = augment(lopsided.harmonics, truth, lopsided.groups("site"), how, 0)
        assert np.isin(rows.amps, lopsided.harmonics.amps).all() == unvaried
        assert (np.bincount(classes).tolist() == [100, 100, 100]) == unvaried
        assert recipe.features_of(member) == FEATURE_SETS["levels"]


def test_a_large_lake_is_sampled_evenly_across_types_and_sites(shared_data, tmp_path):
    ingest(shared_data / "waveforms" / "plaid-cycles", tmp_path / "lake")
    sample = read_examples(tmp_path / "lake", max_examples=220)
    assert set(Counter(sample.labels).values()) == {20}
    assert max(Counter(sample.sites[sample.labels == "Air Conditioner"]).values()) == 2


def test_household_loads_are_learned_and_not_their_sockets(shared_data, tmp_path):
    ingest(shared_data / "waveforms" / "household-flac", tmp_path / "lake")
    rows = read_examples(tmp_path / "lake")
    held = rows[rows.signature][::4]
    train(tmp_path / "lake", tmp_path / "model", exclude_recordings=held.recordings)
    model = load_model(tmp_path / "model")
    assert model.card["training"]["recordings"] == 360 and model.card["evaluation"]["protocol"] == "recording"
    swapped = held.waves.copy()
    swapped[:, 0] = np.roll(held.waves[:, 0], len(held) // 2, axis=0)
    for waves in (held.waves, swapped):
        answers = model.identify(waves, held.frequency_hz)
        assert ((answers.predicted == held.labels) & ~answers.unknown).mean() >= 0.97


def test_the_commands_and_code_in_the_docs(nilm, tmp_path, monkeypatch, capsys):
    docs = (Path(__file__).parents[3] / "docs" / "models.md").read_text()
    commands, code = re.findall(r"```\w+\n(.*?)```", docs, re.DOTALL)
    for command in commands.splitlines():
        nilm(*command.split()[1:], cwd=tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out.startswith("Kettle ")
