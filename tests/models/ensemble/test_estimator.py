import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from nilm_etl.core.errors import InputError
from nilm_models.ensemble import EntropyEnsembleClassifier


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_checks():
    results = check_estimator(EntropyEnsembleClassifier(("logistic", "knn")), on_fail=None)
    others = {
        row["check_name"]: (row["status"], row["exception"]) for row in results if row["status"] != "passed"
    }
    assert set(others) <= {"check_array_api_input"} and len(results) > 50, others  # it needs SCIPY_ARRAY_API
    assert all(status == "skipped" for status, _ in others.values())


@pytest.mark.parametrize(("select", "members"), [(True, ["line"]), (False, ["guess", "line"])])
def test_a_learner_that_guesses_is_dropped_unless_selection_is_off(select, members):
    table, labels = make_blobs(300, centers=3, random_state=1)
    learners = {"guess": DummyClassifier(strategy="stratified", random_state=0), "line": LogisticRegression()}
    ensemble = EntropyEnsembleClassifier(learners, select=select, calibrate=False).fit(table, labels)
    assert ensemble.members_ == members


def test_confidence_is_the_chance_of_being_right_though_the_members_are_always_certain():
    table, labels = make_blobs(3000, centers=[[0, 0], [1.5, 0]], random_state=0)
    trees = {f"tree {seed}": ExtraTreeClassifier(random_state=seed) for seed in range(5)}
    ensemble = EntropyEnsembleClassifier(trees, select=False).fit(table[:1500], labels[:1500])
    confidence = ensemble.predict_proba(table[1500:]).max(axis=1).mean()
    assert confidence == pytest.approx(ensemble.score(table[1500:], labels[1500:]), abs=0.04)


def test_own_learners_work_in_a_pipeline_and_strangers_are_unknown():
    table, labels = make_blobs(300, n_features=6, centers=3, random_state=0)
    ensemble = EntropyEnsembleClassifier(
        {"line": LogisticRegression(), "bayes": GaussianNB()}, eliminate=True
    )
    pipeline = make_pipeline(StandardScaler(), ensemble)
    pipeline.fit(table[:200], labels[:200], entropyensembleclassifier__groups=np.arange(200) // 20)
    assert pipeline.score(table[200:], labels[200:]) > 0.97
    assert ensemble.unknown(pipeline[0].transform(table[200:])).mean() < 0.15
    assert ensemble.unknown(pipeline[0].transform(table[200:] + 30)).all()


def test_groups_that_leave_nothing_to_judge_are_refused():
    table, labels = make_blobs(30, centers=3, random_state=0)
    with pytest.raises(InputError, match="no class occurs in two groups"):
        EntropyEnsembleClassifier().fit(table, labels, groups=labels)


def test_the_example_in_the_docs_on_whited(shared_data, monkeypatch):
    docs = (Path(__file__).parents[3] / "docs" / "accuracy.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", docs, re.DOTALL)
    monkeypatch.chdir(shared_data / "tables")
    names = {}
    exec(example, names)
    assert (names["known"].type.nunique(), names["strangers"].type.nunique()) == (26, 30)
    assert np.mean(names["accuracy"]) == pytest.approx(0.36, abs=0.03)
    assert np.mean(names["auroc"]) == pytest.approx(0.57, abs=0.03)
