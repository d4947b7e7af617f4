import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nilm_models.ensemble.calibration import fit_temperature, fit_vote
from nilm_models.ensemble.combination import combine
from nilm_models.ensemble.diversity import Diversity, measure_diversity
from nilm_models.ensemble.elimination import eliminate_features
from nilm_models.ensemble.folds import InnerFolds, balanced_weights, grouped_folds
from nilm_models.ensemble.fusion import WEIGHTINGS, Vote, softmax
from nilm_models.ensemble.learners import make_learner
from nilm_models.ensemble.novelty import Neighbours
from nilm_models.ensemble.selection import HeldOut, select_members


def even(count):
    return np.full(count, 1 / count)


def test_entropy_fusion_gives_the_worked_values():
    fused = Vote().fuse(np.array([[[1, 0], [0.5, 0.5]]]))
    np.testing.assert_allclose(fused.entropies, [[0, 1]])
    np.testing.assert_allclose(fused.weights, [[0.7311, 0.2689]], atol=1e-4)
    np.testing.assert_allclose(fused.probabilities, [[0.8655, 0.1345]], atol=1e-4)


def test_table_3_selects_the_papers_five():
    names = np.array(["LR", "DT", "SVM", "NB", "KNN", "RF", "AdaBoost", "GBDT", "XGBoost"])
    table = Diversity(
        np.array([0.0247, 0.5617, 0.5965, 0.1150, 0.1893, 0.4136, 0.5214, 0.3806, 0.5416]),
        np.array([0.0258, 0.0430, 0.0324, 0.0252, 0.0194, 0.0485, 0.0356, 0.0369, 0.0350]),
    )
    five = ["LR", "NB", "KNN", "AdaBoost", "GBDT"]
    assert names[table.screen(0.46, 0.4)].tolist() == five
    assert five in [names[table.screen(*pair)].tolist() for pair in table.thresholds()]


def test_diversity_follows_the_contingency_table():
    pairs = [(1, 1)] * 5 + [(1, 0)] * 2 + [(0, 1)] * 1 + [(0, 0)] * 2
    diversity = measure_diversity(np.array(pairs, dtype=bool))
    np.testing.assert_allclose(diversity.q_statistic, (5 * 2 - 2 * 1) / (5 * 2 + 2 * 1))
    np.testing.assert_allclose(diversity.double_fault, 0.2)
    assert measure_diversity(np.ones((4, 2), bool)).q_statistic.tolist() == [1, 1]


@given(arrays(float, (6, 3, 4), elements=st.floats(-30, 30)), st.sampled_from(WEIGHTINGS), st.booleans())
def test_every_weighting_gives_probabilities_row_by_row(scores, weighting, calibrate):
    members = softmax(scores)
    vote = fit_vote(members, np.arange(6) % 4, even(6), weighting, calibrate)
    fused = vote.fuse(members)
    np.testing.assert_allclose(fused.probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(fused.weights.sum(axis=1), 1)
    np.testing.assert_allclose(vote.fuse(members[2:3]).probabilities[0], fused.probabilities[2])


def test_the_fixed_weightings_follow_their_definitions():
    right, wrong = [0.6, 0.4], [0.0, 1.0]
    members = np.array(
        [[right, right, wrong], [right, wrong, wrong], [right, right, right], [right, right, wrong]]
    )

    def fused(weighting):
        return fit_vote(members, np.zeros(4, int), even(4), weighting, False).fuse(members)

    np.testing.assert_allclose(fused("accuracy").weights[0], [4 / 8, 3 / 8, 1 / 8])
    np.testing.assert_allclose(fused("ranking").weights[0], [3 / 6, 2 / 6, 1 / 6])
    np.testing.assert_allclose(fused("bayesian").weights[0], [1, 0, 0], atol=1e-5)
    np.testing.assert_allclose(fused("equal").probabilities[0], [2 / 3, 1 / 3], atol=1e-5)
    np.testing.assert_allclose(fused("average").probabilities[0], [0.4, 0.6])


def test_calibration_finds_how_overconfident_a_member_is():
    random = np.random.default_rng(0)
    scores = random.normal(0, 0.8, (6000, 3))
    truth = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_temperature(softmax(2.5 * scores), truth, even(6000)) == pytest.approx(2.5, rel=0.12)


def test_a_flawless_member_is_not_sharpened_into_certainty():
    assert fit_temperature(np.tile([0.98, 0.02], (50, 1)), np.zeros(50, int), even(50)) > 0.8


def test_only_a_member_far_behind_the_others_is_discounted():
    sure, nearly, backwards = [0.7, 0.3], [0.69, 0.31], [0.3, 0.7]  # the first and last have one entropy
    members = np.tile([sure, sure, sure, nearly, backwards], (20, 1, 1))
    vote = fit_vote(members, np.zeros(20, int), even(20), "entropy", calibrate=False, discount=True)
    assert vote.discounts[:4] == [0] * 4
    weights = vote.fuse(members).weights[0]
    np.testing.assert_allclose(weights[:4], Vote().fuse(members[:, :4]).weights[0], atol=1e-6)


@pytest.mark.parametrize(("metric", "apart"), [("euclidean", 5), ("summed", 7)])
def test_the_distance_limit_comes_from_other_groups_of_the_likeliest_class(metric, apart):
    points, truth = np.array([[0.0, 0], [0, 0], [3, 4], [-6, -8], [-9, -12]]), np.array([0, 0, 0, 1, 1])
    options = {"least": 1, "marked_share": 0.9, "metric": metric}
    neighbours = Neighbours.fit(points, truth, np.array([0, 0, 1, 0, 1]), np.eye(2)[truth], **options)
    assert neighbours.distance_limit == apart
    assert neighbours.distance(points[[3, 3]], np.eye(2)).tolist() == [2, 0]


def test_selection_drops_a_member_that_hurts_unless_it_is_fixed():
    random = np.random.default_rng(0)
    truth = random.integers(3, size=900)
    good = [softmax(2 * np.eye(3)[truth] + random.normal(size=(900, 3))) for _ in range(2)]
    loud_guesser = np.eye(3)[random.integers(3, size=900)]
    held = HeldOut(np.stack([*good, loud_guesser], axis=1), truth, np.arange(900) // 30, even(900))
    assert select_members(held, calibrate=False, caution=1).members == (0, 1)
    assert 2 in select_members(held, fixed=(2,), calibrate=False, caution=1).members


def test_a_gain_at_one_site_alone_drops_a_member_only_without_caution():
    steady, fickle = np.tile([0.7, 0.3], (100, 1)), np.tile([0.9, 0.1], (100, 1))
    fickle[:30] = [0, 1]  # wrong at three sites of ten
    steady[30:50] = [0.45, 0.55]  # and it rescues the other member at two
    held = HeldOut(np.stack([steady, fickle], axis=1), np.zeros(100, int), np.arange(100) // 10, even(100))
    assert select_members(held, calibrate=False, caution=0).members == (0,)
    assert select_members(held, calibrate=False, caution=1).members == (0, 1)


def test_a_recording_counts_once_and_rows_of_a_class_that_no_fit_saw_not_at_all():
    first, second = np.arange(4), np.arange(4, 7)
    folds = InnerFolds(np.array([0, 0, 0, 1, 0, 1, 2]), np.arange(7) // 4, [(second, first), (first, second)])
    predictions = [[np.eye(3)[[0, 0, 0, 1]], np.eye(3)[[1, 1, 0]]]]
    options = {"weighting": "entropy", "calibrate": False, "select": True}
    combination = combine(folds, predictions, units=np.array(list("aaabcde")), **options)
    np.testing.assert_allclose(combination.held.weights, [1 / 12] * 3 + [1 / 4] * 3)
    np.testing.assert_allclose(combination.probabilities[:, 1], [0, 0, 0, 1, 1, 1, np.nan])


@pytest.mark.parametrize("name", ["logistic", "knn", "tree"])
def test_elimination_keeps_the_columns_that_matter(name):
    table = np.random.default_rng(0).normal(size=(500, 12))
    labels = (table[:, 3] > 0) + 2 * (table[:, 8] > 0)
    kept = eliminate_features(
        make_learner(name, 0), (table[:350], labels[:350]), (table[350:], labels[350:]), 0
    )
    assert {3, 8} <= set(kept) and len(kept) < 12


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 7)), min_size=2, max_size=60), st.integers(2, 10))
def test_no_group_falls_on_both_sides(rows, count):
    labels, groups = np.array([*rows, (0, 8)]).T
    splits = grouped_folds(labels, groups, count, seed=0)
    assert all(not set(groups[fit]) & set(groups[held]) for fit, held in splits)
    assert sorted(np.concatenate([held for _, held in splits])) == list(range(len(labels)))


def test_an_appliance_recorded_often_weighs_no_more():
    weights = balanced_weights(np.array([0, 0, 0, 0, 1]), np.array([0, 0, 0, 1, 0]))
    np.testing.assert_allclose(weights, [1 / 12, 1 / 12, 1 / 12, 1 / 4, 1 / 2])
