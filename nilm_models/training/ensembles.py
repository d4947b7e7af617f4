"""The whole recipe applied to some rows. Training does it once, and evaluation once for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_models.ensemble.combination import Combination, combine
from nilm_models.ensemble.folds import InnerFolds
from nilm_models.ensemble.fusion import Weighting
from nilm_models.ensemble.measures import confusion, summarise
from nilm_models.ensemble.novelty import Neighbours, Novelty
from nilm_models.members.backbones import Backbone, find_backbone
from nilm_models.model.card import MemberCard
from nilm_models.model.decision import Decider, find_supplies
from nilm_models.model.inputs import Harmonics
from nilm_models.training.augmentation import disturb
from nilm_models.training.examples import Examples, Protocol
from nilm_models.training.fit_cache import FitCache
from nilm_models.training.fits import Fit, FitResult
from nilm_models.training.recipes import Recipe

# In `Harmonics.coordinates`: a load of twice the power, or of a clearly different shape.
_LEAST_DISTANCE_LIMIT = 1.5
# In `Harmonics.fine_coordinates`: as far as real appliances of one type lie apart from house to house.
_LEAST_FINE_LIMIT = 9.0
# Shares of held-out known rows that each limit may turn away. They overlap, and come to under a tenth.
_TOO_FAR, _TOO_DOUBTFUL = 0.05, 0.06


@dataclass(frozen=True)
class TrainingSet:
    """The rows to learn from, split again so that members can be judged on groups they have not seen."""

    train_rows: np.ndarray
    test_rows: np.ndarray  # to be named by the members once fitted to all of `train_rows`
    types: list[str]
    protocol: Protocol
    folds: InnerFolds  # of `train_rows`

    @classmethod
    def of(
        cls,
        examples: Examples,
        train_rows: np.ndarray,
        test_rows: np.ndarray,
        fold_count: int,
        seed: int,
        by_site: bool = True,
    ) -> Self:
        train_rows = train_rows[examples.sound[train_rows]]
        part = examples[train_rows]
        types, truth = np.unique(part.labels, return_inverse=True)
        protocol = part.strictest_protocol() if by_site else "recording"
        folds = InnerFolds.of(truth, part.groups(protocol), fold_count, seed)
        if not folds.judged.any():
            raise InputError(
                "too few recordings: every training fold needs two types, one of them in two recordings"
            )
        return cls(train_rows, test_rows, types.tolist(), protocol, folds)


@dataclass(frozen=True)
class Ensemble:
    training_set: TrainingSet
    candidates: list[MemberCard]
    combination: Combination
    decider: Decider
    final_fits: list[FitResult]  # each candidate, fitted to the whole training set

    @property
    def members(self) -> tuple[int, ...]:
        return self.combination.selection.members

    @property
    def test_probabilities(self) -> np.ndarray:
        """Every candidate's, for the test rows: (rows, candidates, types)."""
        return np.stack([fit["probabilities"] for fit in self.final_fits], axis=1)

    def inner_evaluation(self) -> dict[str, Any]:
        combination, folds = self.combination, self.training_set.folds
        predicted = combination.probabilities[folds.judged].argmax(axis=1)
        scores = summarise(
            confusion(combination.held.truth, predicted, folds.class_count, combination.held.weights)
        )
        return {
            "protocol": self.training_set.protocol,
            "folds": len(folds.splits),
            "accuracy": round(float(scores["accuracy"]), 4),
            "macro_f1": round(float(scores["macro_f1"]), 4),
            "theta": combination.selection.theta,
            "sigma": combination.selection.sigma,
            "note": "From the inner folds on which members were also chosen and calibrated",
        }

    def fused(self, weighting: Weighting) -> np.ndarray:
        """The probabilities that another weighting would give the test rows."""
        calibrate, discount = self.decider.vote.temperature is not None, bool(self.decider.vote.discounts)
        vote = self.combination.held.vote(self.members, weighting, calibrate, discount)
        return vote.fuse(self.test_probabilities[:, self.members]).probabilities


def fit_ensembles(
    examples: Examples, sets: Sequence[TrainingSet], recipe: Recipe, seed: int, cache: FitCache, export: bool
) -> list[Ensemble]:
    """The fits of all the sets go to the workers together, so that none waits for another."""
    backbone = None if recipe.backbone is None else find_backbone(recipe.backbone)
    plans = [
        (_final_fit(training_set, member, recipe, backbone, seed), training_set.folds)
        for training_set in sets
        for member in _candidates(recipe, backbone)
    ]
    if recipe.eliminate:
        plans = _with_features_eliminated(plans, cache)
    fits = [[*_inner_fits(final, folds), replace(final, export=export)] for final, folds in plans]
    results = iter(cache.fit([fit for candidate in fits for fit in candidate]))
    fitted = [(candidate[-1].member, [next(results) for _ in candidate]) for candidate in fits]
    count = len(fitted) // len(sets)
    return [
        _assemble(examples, training_set, dict(fitted[number * count : (number + 1) * count]), recipe)
        for number, training_set in enumerate(sets)
    ]


def _candidates(recipe: Recipe, backbone: Backbone | None) -> list[MemberCard]:
    from nilm_models.ensemble.learners import learner_library

    members = [
        MemberCard(
            name=name,
            kind="numeric",
            library=learner_library(name.partition("-")[0]),
            features=recipe.features_of(name),
        )
        for name in recipe.learners
    ]
    if backbone is None:
        return members
    network = MemberCard(
        name=backbone.member_name + ("_joined" if recipe.join_features else ""),
        kind="image",
        library="torch" if backbone.source == "cnn" else "transformers",
        features=recipe.features_of() if recipe.join_features else (),
        image_size=backbone.image_size,
        colour=recipe.colour,
    )
    return [*members, network]


def _final_fit(
    training_set: TrainingSet, member: MemberCard, recipe: Recipe, backbone: Backbone | None, seed: int
) -> Fit:
    image = member.kind == "image"
    return Fit(
        member=member,
        backbone=backbone if image else None,
        epochs=recipe.epochs if image else 0,
        augmentation=recipe.augmentation_of(member.name),
        seed=seed,
        train_rows=training_set.train_rows,
        truth=training_set.folds.truth,
        groups=training_set.folds.groups,
        class_count=len(training_set.types),
        test_rows=training_set.test_rows,
    )


def _inner_fits(final: Fit, folds: InnerFolds) -> list[Fit]:
    rows = final.train_rows
    return [
        replace(
            final,
            train_rows=rows[train],
            truth=final.truth[train],
            groups=final.groups[train],
            test_rows=rows[test],
        )
        for train, test in folds.splits
    ]


def _with_features_eliminated(
    plans: list[tuple[Fit, InnerFolds]], cache: FitCache
) -> list[tuple[Fit, InnerFolds]]:
    """Each learner's features are chosen on the first inner split."""
    tasks = [
        (_inner_fits(final, folds)[0], folds.truth[folds.splits[0][1]])
        for final, folds in plans
        if final.backbone is None
    ]
    chosen = iter(cache.choose_features(tasks))

    def narrowed(final: Fit) -> Fit:
        features = tuple(final.member.features[column] for column in next(chosen))
        return replace(final, member=final.member.model_copy(update={"features": features}))

    return [(narrowed(final) if final.backbone is None else final, folds) for final, folds in plans]


def _assemble(
    examples: Examples, training_set: TrainingSet, fits: dict[MemberCard, list[FitResult]], recipe: Recipe
) -> Ensemble:
    """`fits` has each candidate's inner fits, and then its final one."""
    rows = training_set.train_rows
    combination = combine(
        training_set.folds,
        [[fit["probabilities"] for fit in results[:-1]] for results in fits.values()],
        weighting=recipe.weighting,
        calibrate=recipe.calibrate,
        select=recipe.select,
        discount=recipe.discount,
        caution=recipe.caution,
        fixed=tuple(index for index, member in enumerate(fits) if member.kind == "image"),
        units=examples.keys[rows],
    )
    harmonics = examples.harmonics[rows]
    novelty, fine_neighbours = _novelty(harmonics, training_set, combination.probabilities)
    decider = Decider(
        types=training_set.types,
        vote=combination.vote,
        supplies=find_supplies(harmonics.volts, examples.frequency_hz[rows]),
        novelty=novelty,
        fine_neighbours=fine_neighbours,
    )
    return Ensemble(
        training_set, list(fits), combination, decider, [results[-1] for results in fits.values()]
    )


def _novelty(
    harmonics: Harmonics, training_set: TrainingSet, fused: np.ndarray
) -> tuple[Novelty, Neighbours]:
    loads = [harmonics]
    if training_set.protocol != "site":  # each load was seen at one socket, and must not look new at another
        loads.append(disturb(harmonics, 1.0, np.random.default_rng(0)))
    folds = training_set.folds
    truth, groups, fused = (
        np.concatenate([array] * len(loads)) for array in (folds.truth, folds.groups, fused)
    )
    fit = partial(Neighbours.fit, truth=truth, groups=groups, held_out=fused, marked_share=_TOO_FAR)
    coarse = fit(np.vstack([rows.coordinates() for rows in loads]), least=_LEAST_DISTANCE_LIMIT)
    fine = fit(
        np.vstack([rows.fine_coordinates() for rows in loads]), least=_LEAST_FINE_LIMIT, metric="summed"
    )
    return Novelty.of(coarse, fused, _TOO_DOUBTFUL), fine
