import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import adjusted_rand_score, davies_bouldin_score, silhouette_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from nilm_etl.core.errors import InputError
from nilm_models.patterns import Lamda, PublishedLamda, XMeans
from nilm_models.patterns.meter.quality import davies_bouldin, silhouette
from nilm_models.patterns.methods import PublishedLamdaMethod
from nilm_models.patterns.methods.lamda import global_adequacy
from nilm_models.patterns.methods.xmeans import bic, pham

A, B, C, D = np.array([[1, 1, 1, 1], [9, 2, 1, 5], [9, 8, 3, 5], [2, 3, 9, 9]], float)
UP = np.array([0, 1, 0, 0])
ADAPTIVE = pytest.mark.parametrize("estimator", [Lamda, XMeans])


def blobs(centres, seed=0, count=600, noise=0.3, shares=None):
    random = np.random.default_rng(seed)
    labels = random.choice(len(centres), count, p=shares)
    return np.array(centres)[labels] + random.normal(0, noise, (count, len(centres[0]))), labels


def changes(model):
    return [(change.kind, change.pattern, change.other) for change in model.transitions_]


def pattern_at(model, centre):
    return model.pattern_ids_[model.predict([centre])[0]]


def test_dombi_operators_give_the_worked_values():
    pair = np.array([0.8, 0.6])
    assert global_adequacy(pair, 1.0, 1.0) == pytest.approx(12 / 23)
    assert global_adequacy(pair, 0.0, 1.0) == pytest.approx(11 / 13)
    assert global_adequacy(pair, 0.25, 1.0) == pytest.approx(12 / 23 / 4 + 11 / 13 * 3 / 4)


@given(arrays(float, 5, elements=st.floats(0, 1)))
def test_the_t_norm_of_distance_adequacies_is_euclidean(gaps):
    assert global_adequacy(1 / (1 + gaps), 1.0, 2.0) == pytest.approx(1 / (1 + np.linalg.norm(gaps)))


@pytest.mark.parametrize(("alpha", "p"), [(1, 1), (0.7, 1), (0.9, 2)])
def test_published_lamda_matches_its_equations(alpha, p):
    def adequacy(marginals):
        t_norm = 1 / (1 + sum(((1 - a) / a) ** p for a in marginals) ** (1 / p))
        conorm = 1 - 1 / (1 + sum((a / (1 - a)) ** p for a in marginals) ** (1 / p))
        return alpha * t_norm + (1 - alpha) * conorm

    rows = np.random.default_rng(0).random((150, 3), np.float32)
    classes = []
    for row in rows:
        means = [np.mean(members, axis=0) for members in classes]
        scores = [adequacy(mean**row * (1 - mean) ** (1 - row)) for mean in means] + [adequacy([0.5] * 3)]
        if np.argmax(scores) == len(classes):
            classes.append([np.full(3, 0.5)])
        classes[np.argmax(scores)].append(row)
    found = PublishedLamdaMethod(alpha, p).cluster(rows.T.copy(), np.empty((0, 3)), np.empty(0))
    assert len(classes) > 1
    np.testing.assert_allclose(found.centres, [np.mean(members, axis=0) for members in classes], rtol=1e-6)


def test_bic_and_pham_match_their_equations():
    variance = 12 / (3 * 98)
    likelihood = 60 * math.log(60) + 40 * math.log(40) - 100 * math.log(100)
    likelihood -= 150 * math.log(2 * math.pi * variance) + 3 * 98 / 2
    assert bic(np.array([60, 40]), 12, 3) == pytest.approx(likelihood - (1 + 6 + 1) / 2 * math.log(100))
    assert pham([100, 50, 0, 0], 3) == pytest.approx([1, 50 / 75, 0, 1])
    assert pham([100, 50, 40], 3)[2] == pytest.approx(40 / (50 * (0.75 + 0.25 / 6)))


@pytest.mark.parametrize(("count", "tolerance"), [(300, 1e-5), (3000, 0.02)])
def test_quality_matches_scikit_learn(count, tolerance):
    rows, labels = blobs([A, B, C], count=count, noise=2)
    columns = np.ascontiguousarray(rows.T)
    assert silhouette(columns, labels) == pytest.approx(silhouette_score(rows, labels), abs=tolerance)
    assert davies_bouldin(columns, labels) == pytest.approx(davies_bouldin_score(rows, labels))
    assert np.isnan([silhouette(columns, 0 * labels), davies_bouldin(columns, 0 * labels)]).all()


@pytest.mark.parametrize("estimator", [Lamda, XMeans, PublishedLamda])
def test_scikit_learn_conventions(estimator):
    check_estimator(estimator(), on_skip=None)
    rows, labels = blobs([A, C, D])
    assert adjusted_rand_score(labels, make_pipeline(StandardScaler(), estimator()).fit_predict(rows)) > 0.95


@ADAPTIVE
@pytest.mark.parametrize("loads", [2, 4, 12, 40])
@pytest.mark.parametrize("count", [2, 3, 5, 8])
def test_planted_patterns_and_their_number(estimator, loads, count):
    for seed in range(3):
        random = np.random.default_rng(seed)
        grid = np.stack(np.divmod(random.permutation(9)[:count], 3), axis=1) * 4.0
        centres = np.hstack([grid, random.uniform(0, 8, (count, loads - 2))])
        rows, labels = blobs(centres, seed)
        model = estimator().fit(rows * random.uniform(1, 50, loads))
        assert model.n_clusters_ == count
        assert adjusted_rand_score(labels, model.labels_) > 0.99


@ADAPTIVE
def test_noise_is_one_pattern(estimator):
    for loads in (1, 3, 8):
        model, random = estimator(), np.random.default_rng(0)
        for _ in range(4):
            model.partial_fit(random.normal(20, 2, (700, loads)))
            assert (model.n_clusters_, model.transitions_) == (1, [])


@ADAPTIVE
@pytest.mark.parametrize("seed", range(3))
def test_each_kind_of_transition(estimator, seed):
    def learn(*centres):
        return changes(model.partial_fit(blobs(centres, next(seeds))[0]))

    model, seeds = estimator(), iter(range(20 * seed, 99))
    assert learn(A, B, C) == learn(A, B, C) == []
    a, b, c = (pattern_at(model, centre) for centre in (A, B, C))
    assert learn(A, B, C, D) == [("emerge", 4, None)]
    ((kind, gone, heir),) = learn(A, (B + C) / 2, (B + C) / 2, D)
    assert (kind, {gone, heir}) == ("merge", {b, c})
    assert learn(A + 2 * UP, (B + C) / 2, D) == [("drift", a, None)]
    assert learn(A + 2 * UP, (B + C) / 2) == [("fade", 4, None)]
    ((kind, _, parent),) = learn(A + 2 * UP, B, C)
    assert (kind, parent) == ("split", heir)
    assert learn(A + 2 * UP, B, C, D) == [("emerge", 4, None)]
    assert model.transitions_[0].returned


@ADAPTIVE
def test_one_pattern_fades_as_another_emerges_far_from_it(estimator):
    model = estimator().fit(blobs([A, B, C])[0])
    assert [kind for kind, _, _ in changes(model.partial_fit(blobs([D, B, C], 1)[0]))] == ["emerge", "fade"]


def test_slow_drift_adds_up():
    model = Lamda()
    seen = [changes(model.partial_fit(blobs([A + 0.12 * step * UP, C, D], step)[0])) for step in range(7)]
    assert seen[:3] == [[], [], []]
    assert {change for step in seen for change in step} == {("drift", 1, None)}


@ADAPTIVE
def test_values_outside_the_range_seen(estimator):
    model = estimator().fit(blobs([A, C, D])[0])
    assert pattern_at(model, C * [3, 3, 1, 1]) == pattern_at(model, C)
    assert changes(model.partial_fit(blobs([A, C, D, [20, -9, 20, 1]], 1)[0])) == [("emerge", 4, None)]
    np.testing.assert_allclose(model.cluster_centers_[model.pattern_ids_ == 4], [[20, -9, 20, 1]], atol=0.2)


@pytest.mark.parametrize("batch", [0, 1])
def test_neither_a_glitch_nor_an_idle_circuit_makes_a_pattern(batch):
    model = Lamda()
    for step in range(2):
        rows, labels = blobs([[1, 1], [9, 1], [1, 9]], step)
        rows = np.column_stack([1000 * rows, np.arange(600) % 2])
        rows[5, 0] = 1e9 if step == batch else rows[5, 0]
        assert adjusted_rand_score(labels, model.partial_fit(rows).labels_) > 0.99


def test_a_reading_at_a_time():
    rows, labels = blobs([A, C, D], count=300)
    model = Lamda()
    for row in rows:
        model.partial_fit(row[None])
    assert adjusted_rand_score(labels, model.predict(rows)) == 1


@pytest.mark.parametrize("estimator", [Lamda, XMeans, PublishedLamda])
def test_memory_does_not_grow(estimator):
    model, sizes = estimator(), []
    for step, count in enumerate([2000] * 5 + [20000]):
        sizes.append(len(pickle.dumps(model.partial_fit(blobs([A, C, D], step, count)[0]).memory_)))
    assert max(sizes) < 1.05 * sizes[0]


def test_x_means_criteria_and_cap():
    stretched = np.random.default_rng(0).exponential(size=(900, 1)) ** 1.5 * [1, 2, 3]
    assert XMeans(criterion="bic", max_clusters=6).fit(stretched).n_clusters_ == 6
    assert XMeans(criterion="pham").fit(blobs([A, C])[0]).n_clusters_ == 2


@pytest.mark.parametrize("estimator", [Lamda, XMeans, PublishedLamda])
@given(arrays(float, st.tuples(st.integers(1, 40), st.just(2)), elements=st.floats(-1e9, 1e9)))
def test_any_finite_batch_gets_labels_that_predict_repeats(estimator, rows):
    model = estimator().partial_fit(rows[::-1] / 3).partial_fit(rows)
    assert np.isfinite(model.cluster_centers_).all()
    assert len(set(model.pattern_ids_)) == model.n_clusters_ > model.labels_.max()
    assert (model.predict(rows) == model.labels_).all()


@pytest.mark.parametrize(
    "model", [Lamda(min_share=2), Lamda(window=-1), XMeans(criterion="aic"), PublishedLamda(alpha=2)]
)
def test_a_wrong_parameter_is_refused(model):
    with pytest.raises(InputError):
        model.fit(blobs([A, B])[0])


def test_a_later_batch_is_checked_like_the_first():
    model = Lamda().fit(blobs([A, B])[0])
    for rows in (np.full((3, 4), np.nan), np.ones((3, 5)), np.ones((0, 4))):
        with pytest.raises(ValueError, match=r"NaN|features|sample"):
            model.partial_fit(rows)
