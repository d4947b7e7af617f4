import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake import ingest
from nilm_etl.simulation import simulate
from nilm_models.ensemble import measures
from nilm_models.evaluation import evaluate
from nilm_models.evaluation.outcomes import identify_test_rows
from nilm_models.model import load_model
from nilm_models.model.decision import SEVERAL
from nilm_models.training import RECIPES, Augmentation, read_examples, train
from nilm_models.training.ensembles import TrainingSet, fit_ensembles
from nilm_models.training.examples import Examples
from nilm_models.training.fit_cache import open_fit_cache

TINY = replace(RECIPES["quick"], learners=("knn", "logistic"), augmentation=Augmentation(draws=200))
HOSTILE = "<script>document.title='run'</script> $x^$"


def relabelled_lake(folder, change, **options):
    simulate(folder / "archive", **{"appliances": ["Kettle", "Fan", "Laptop"], "seconds": 0.3, **options})
    manifest = folder / "archive" / "manifest.csv"
    change(pd.read_csv(manifest)).to_csv(manifest, index=False)
    ingest(folder / "archive", folder / "lake")
    return folder / "lake"


def test_the_command_holds_out_sites_and_its_figures_follow_from_its_predictions(
    nilm, four_types_lake, tmp_path
):
    nilm(
        "evaluate",
        "--lake",
        four_types_lake,
        "--out",
        tmp_path,
        "--recipe",
        "quick",
        "--folds",
        2,
        "--left-out-types",
        1,
    )
    assert {file.name for file in tmp_path.iterdir()} == {
        "metrics.json",
        "predictions.parquet",
        "report.html",
    }
    metrics, rows = (
        json.loads((tmp_path / "metrics.json").read_text()),
        pd.read_parquet(tmp_path / "predictions.parquet"),
    )
    assert metrics["protocol"] == "site" and len(rows) == rows.recording.nunique() == 48
    assert (rows.groupby("site").fold.nunique() == 1).all()
    assert metrics["accuracy"] == (rows.label == rows.predicted).mean() > 0.9
    assert metrics["weightings"]["entropy"]["macro_f1"] == metrics["macro_f1"]
    assert metrics["unknown"]["left_out"]["Fan"]["auroc"] > 0.9
    after_two, rest = metrics["answers"]["chosen"][2], rows[~rows.question.isin([1, 2])]
    assert (after_two["answers"], after_two["recordings"]) == (12, 36) == (48 - len(rest), len(rest))
    assert after_two["accuracy"] == (rest.label == rest.predicted_after_answers.str[2]).mean()
    assert 'id="answers"' in (tmp_path / "report.html").read_text()


def test_a_fold_answers_as_a_model_trained_without_its_sites_does(four_types_lake, tmp_path):
    evaluate(four_types_lake, tmp_path, recipe=TINY, folds=2, left_out_types=0)
    fold = pd.read_parquet(tmp_path / "predictions.parquet").query("fold == 0")
    train(four_types_lake, tmp_path / "model", recipe=TINY, exclude_sites=set(fold.site))
    rows = read_examples(four_types_lake)
    rows = rows[rows.signature & np.isin(rows.sites, fold.site)]
    answers = load_model(tmp_path / "model").identify(rows.waves, rows.frequency_hz)
    np.testing.assert_allclose(answers.confidence, fold.confidence, atol=1e-4)
    assert answers.unknown.tolist() == fold.unknown.tolist()


def test_a_fold_finds_mixtures_as_a_saved_model_does(simulated_examples, tmp_path):
    examples = simulated_examples(sites=4, takes=3, appliances=["Kettle", "Fan", "Laptop"])
    last = np.flatnonzero(examples.sites == examples.sites[-1])
    fan, laptop = (last[examples.labels[last] == name][0] for name in ("Fan", "Laptop"))
    waves = examples.waves.copy()
    waves[fan, 1] += waves[laptop, 1]
    examples = Examples.of(waves, examples.frequency_hz, examples.labels, examples.sites, examples.recordings)
    rows = np.setdiff1d(np.arange(len(examples)), fan)
    training_set = TrainingSet.of(examples, rows, np.array([fan, laptop]), TINY.inner_folds, 0)
    with open_fit_cache(examples, None, Storage.at(tmp_path)) as cache:
        [ensemble] = fit_ensembles(examples, [training_set], TINY, 0, cache, export=False)
    assert identify_test_rows(examples, ensemble).unknown_reason.tolist() == [SEVERAL, None]


def test_labels_that_only_a_site_explains_score_well_at_random_and_badly_by_site(tmp_path):
    def shuffle_by_site(manifest):
        random = np.random.default_rng(0)
        names = manifest.groupby("site").label.transform(
            lambda site: random.permutation(3)[site.factorize()[0]]
        )
        return manifest.assign(label=names)

    lake = relabelled_lake(tmp_path, shuffle_by_site, sites=8, takes=5)
    options = {
        "recipe": replace(TINY, learners=("tree",), augmentation=None),
        "folds": 4,
        "left_out_types": 0,
    }
    at_random = evaluate(lake, tmp_path / "random", protocol="random", **options)
    assert at_random.accuracy > 0.7 and "paper's kind of figure" in str(at_random)
    assert evaluate(lake, tmp_path / "site", **options).accuracy < 0.5


def test_one_site_holds_out_recordings_and_says_what_that_means_in_a_browser(view, tmp_path):
    lake = relabelled_lake(tmp_path, lambda manifest: manifest.replace("Fan", HOSTILE), sites=1, takes=6)
    with pytest.raises(InputError, match="sites cannot be held out"):
        evaluate(lake, tmp_path / "out", protocol="site")
    summary = evaluate(
        lake, tmp_path / "out", recipe=replace(TINY, eliminate=True), folds=2, left_out_types=1
    )
    assert summary.protocol == "recording"
    page = view(tmp_path / "out" / "report.html", phone=True)
    assert "does not show how well other units" in page.inner_text(".note")
    assert HOSTILE in page.inner_text("#confusion") and page.title() != "run"
    assert "of 3 types from 1 site." in page.inner_text("body")
    cells = page.locator("#confusion td:not(:first-child)").all_inner_texts()
    assert [int(cell or 0) for cell in cells] == np.ravel(summary.metrics["confusion"]).tolist()
    assert page.get_by_label("V-I trajectory").count() >= 3


@pytest.mark.parametrize("name", ["metrics.json", "predictions.parquet", "report.html"])
def test_only_an_earlier_evaluation_is_replaced(four_types_lake, tmp_path, name):
    options = {"recipe": replace(TINY, augmentation=None), "folds": 2, "left_out_types": 0}
    for seed in range(2):
        evaluate(four_types_lake, tmp_path, seed=seed, **options)
    assert json.loads((tmp_path / "metrics.json").read_text())["seed"] == 1
    (tmp_path / name).write_text('{"accuracy": "<title>Mine</title>"}')
    with pytest.raises(InputError, match=f"{name} is not an earlier output"):
        evaluate(tmp_path / "no lake", tmp_path)


def test_a_type_at_one_site_counts_as_missed(tmp_path):
    lake = relabelled_lake(
        tmp_path, lambda rows: rows[(rows.label != "Fan") | (rows.site == "site-00")], sites=3
    )
    metrics = evaluate(lake, tmp_path / "out", recipe=TINY, left_out_types=0).metrics
    assert metrics["folds"] == 3 and metrics["per_type"]["Fan"]["recall"] == 0


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
def test_scores_agree_with_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    ours = measures.summarise(measures.confusion(truth, predicted, 5))
    theirs = precision_recall_fscore_support(
        truth, predicted, labels=np.unique(truth), average="macro", zero_division=0
    )
    np.testing.assert_allclose([ours[f"macro_{name}"] for name in ("precision", "recall", "f1")], theirs[:3])


def test_intervals_are_wide_when_errors_come_a_site_at_a_time():
    truth, predicted = np.zeros(400, int), (np.arange(400) < 100).astype(int)

    def width(groups):
        return np.ptp(
            measures.interval(
                measures.summarise(measures.resample(truth, predicted, 2, groups, 0))["accuracy"]
            )
        )

    assert width(np.arange(400) // 50) > 4 * width(np.arange(400))


def test_calibration_error_weighs_each_bins_gap():
    bins = measures.reliability(np.array([1, 1, 1, 0.55]), np.array([True, True, False, True]))
    assert measures.calibration_error(bins) == pytest.approx(0.75 / 3 + 0.25 * 0.45)


def test_unseen_plaid_houses_are_named_well_and_with_honest_confidence(shared_data, tmp_path):
    """The default recipe's numeric members. Seeds move macro-F1 by about 0.01."""
    ingest(shared_data / "waveforms" / "plaid-cycles", tmp_path / "lake")
    recipe = replace(RECIPES["default"], backbone=None, inner_folds=2)
    metrics = evaluate(tmp_path / "lake", tmp_path, recipe=recipe, folds=4, left_out_types=0, seed=0).metrics
    assert (metrics["protocol"], metrics["recordings"], metrics["sites"]) == ("site", 1456, 50)
    assert 0.84 < metrics["macro_f1"] < 0.9  # more would mean that the held-out houses were seen
    members = [member["macro_f1"] for member in metrics["members"].values()]
    assert min(members) > 0.75 and np.mean(members) + 0.015 < metrics["macro_f1"]
    assert metrics["expected_calibration_error"] < 0.07 and metrics["unknown"]["known_marked_unknown"] < 0.12
    chosen, random = (metrics["answers"][name][3] for name in ("chosen", "random"))
    # About half are left, and a change in the waves' fifth digit moves that by a few in a hundred.
    assert chosen["wrong"] <= 0.6 * chosen["wrong_without_answers"] and chosen["wrong"] < random["wrong"]
    assert chosen["macro_f1"] > 0.92
