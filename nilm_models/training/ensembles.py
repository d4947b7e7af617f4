"""The whole recipe applied to some rows. Training does it once, and evaluation once for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_models.ensemble.folds import Split, grouped_folds, learnable
from nilm_models.ensemble.fusion import Weighting
from nilm_models.ensemble.novelty import Novelty
from nilm_models.ensemble.selection import HeldOut, Selection, select_members
from nilm_models.members.backbones import Backbone, find_backbone
from nilm_models.model.card import MemberCard
from nilm_models.model.decision import Decider, find_supplies
from nilm_models.model.inputs import Harmonics
from nilm_models.training.augmentation import roughen
from nilm_models.training.examples import Examples, Protocol
from nilm_models.training.fits import Fit, Result
from nilm_models.training.recipes import Recipe
from nilm_models.training.workshop import Workshop

# In the space of `Harmonics.places`: a load of twice the power, or of a clearly different shape.
_LEAST_DISTANCE_LIMIT = 1.5


@dataclass(frozen=True)
class Syllabus:
    """The rows to learn from, split again so that members can be judged on groups they have not seen."""

    rows: np.ndarray
    asked: np.ndarray  # rows to be named by the members once fitted to all of `rows`
    types: list[str]
    truth: np.ndarray
    protocol: Protocol
    groups: np.ndarray
    splits: list[Split]

    @classmethod
    def of(
        cls,
        examples: Examples,
        rows: np.ndarray,
        asked: np.ndarray,
        folds: int,
        seed: int,
        by_site: bool = True,
    ) -> "Syllabus":
        rows = rows[examples.sound[rows]]
        part = examples[rows]
        types, truth = np.unique(part.labels, return_inverse=True)
        protocol = part.strictest_protocol() if by_site else "recording"
        groups = part.groups(protocol)
        splits = grouped_folds(truth, groups, folds, seed) if len(types) > 1 and groups.max() else []
        if not learnable(truth, splits).any():
            raise InputError(
                "too few recordings: every training fold needs two types, one of them in two recordings"
            )
        return cls(rows, asked, types.tolist(), truth, protocol, groups, splits)


@dataclass(frozen=True)
class Ensemble:
    syllabus: Syllabus
    candidates: list[MemberCard]
    held: HeldOut  # the candidates' predictions within the syllabus
    selection: Selection
    decider: Decider
    finals: list[Result]  # each candidate, fitted to the whole syllabus

    @property
    def answers(self) -> np.ndarray:
        """Every candidate's probabilities for the rows asked: (rows, candidates, types)."""
        return np.stack([final["probabilities"] for final in self.finals], axis=1)

    def fused(self, members: tuple[int, ...], weighting: Weighting) -> np.ndarray:
        """The probabilities that other members, or another weighting, would give the rows asked."""
        vote = self.held.vote(members, weighting, calibrate=self.decider.vote.temperature is not None)
        return vote.fuse(self.answers[:, members]).probabilities


def fit_ensembles(
    examples: Examples,
    syllabi: Sequence[Syllabus],
    recipe: Recipe,
    seed: int,
    workshop: Workshop,
    export: bool,
) -> list[Ensemble]:
    """All the syllabi's fits go to the workers together, so that none waits for another."""
    backbone = None if recipe.backbone is None else find_backbone(recipe.backbone)
    planner = _Planner(recipe, backbone, seed, export)
    candidates = [_candidates(recipe, backbone) for _ in syllabi]
    if recipe.eliminate:
        candidates = _with_features_eliminated(syllabi, candidates, planner, workshop)
    fits = [
        [planner.fits(syllabus, member) for member in members]
        for syllabus, members in zip(syllabi, candidates, strict=True)
    ]
    results = iter(workshop.fit([fit for members in fits for member in members for fit in member]))
    return [
        _assemble(
            examples, syllabus, members, [[next(results) for _ in member] for member in planned], recipe
        )
        for syllabus, members, planned in zip(syllabi, candidates, fits, strict=True)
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
    )
    return [*members, network]


@dataclass(frozen=True)
class _Planner:
    recipe: Recipe
    backbone: Backbone | None
    seed: int
    export: bool

    def fits(self, syllabus: Syllabus, member: MemberCard) -> list[Fit]:
        """One fit for each inner split, then the final one."""
        image = member.kind == "image"
        final = Fit(
            member=member,
            backbone=self.backbone if image else None,
            epochs=self.recipe.epochs if image else 0,
            augmentation=self.recipe.augmentation,
            seed=self.seed,
            rows=syllabus.rows,
            truth=syllabus.truth,
            groups=syllabus.groups,
            class_count=len(syllabus.types),
            asked=syllabus.asked,
        )
        inner = [
            replace(
                final,
                rows=final.rows[fit],
                truth=final.truth[fit],
                groups=final.groups[fit],
                asked=final.rows[held],
            )
            for fit, held in syllabus.splits
        ]
        return [*inner, replace(final, export=self.export)]


def _with_features_eliminated(
    syllabi: Sequence[Syllabus], candidates: list[list[MemberCard]], planner: _Planner, workshop: Workshop
) -> list[list[MemberCard]]:
    """Each learner's features are chosen on the first inner split."""
    tasks = [
        (planner.fits(syllabus, member)[0], syllabus.truth[syllabus.splits[0][1]])
        for syllabus, members in zip(syllabi, candidates, strict=True)
        for member in members
        if member.kind == "numeric"
    ]
    chosen = iter(workshop.choose_features(tasks))

    def narrowed(member: MemberCard) -> MemberCard:
        return member.model_copy(
            update={"features": tuple(member.features[column] for column in next(chosen))}
        )

    return [
        [narrowed(member) if member.kind == "numeric" else member for member in members]
        for members in candidates
    ]


def _assemble(
    examples: Examples,
    syllabus: Syllabus,
    candidates: list[MemberCard],
    results: list[list[Result]],
    recipe: Recipe,
) -> Ensemble:
    held = _held_out(examples, syllabus, results)
    images = tuple(index for index, member in enumerate(candidates) if member.kind == "image")
    selection = Selection(tuple(range(len(candidates))))
    if recipe.select and len(recipe.learners) > 1:
        selection = select_members(held, fixed=images, calibrate=recipe.calibrate, caution=recipe.caution)
    vote = held.vote(selection.members, recipe.weighting, recipe.calibrate)
    fused = np.full((len(syllabus.rows), len(syllabus.types)), np.nan)
    judged = learnable(syllabus.truth, syllabus.splits)
    fused[judged] = vote.fuse(held.probabilities[:, selection.members]).probabilities
    taught = examples.harmonics[syllabus.rows]
    decider = Decider(
        types=syllabus.types,
        vote=vote,
        supplies=find_supplies(taught.volts, examples.frequency_hz[syllabus.rows]),
        novelty=_novelty(taught, syllabus, fused),
    )
    return Ensemble(syllabus, candidates, held, selection, decider, [member[-1] for member in results])


def _novelty(taught: Harmonics, syllabus: Syllabus, fused: np.ndarray) -> Novelty:
    places = [taught.places()]
    if syllabus.protocol != "site":  # each load was seen at one socket, and is no stranger at another
        places.append(roughen(taught, 1.0, np.random.default_rng(0)).places())
    truth, groups, fused = (
        np.concatenate([array] * len(places)) for array in (syllabus.truth, syllabus.groups, fused)
    )
    return Novelty.fit(np.vstack(places), truth, groups, fused, _LEAST_DISTANCE_LIMIT)


def _held_out(examples: Examples, syllabus: Syllabus, results: list[list[Result]]) -> HeldOut:
    """The inner predictions, with each recording counting alike however many stretches it has."""
    probabilities = np.zeros((len(syllabus.rows), len(results), len(syllabus.types)))
    for member, fits in enumerate(results):
        for (_, held), fit in zip(syllabus.splits, fits, strict=False):
            probabilities[held, member] = fit["probabilities"]
    rows = learnable(syllabus.truth, syllabus.splits)
    _, recording, sizes = np.unique(
        examples.keys[syllabus.rows[rows]], return_inverse=True, return_counts=True
    )
    weights = 1 / sizes[recording] / len(sizes)
    return HeldOut(probabilities[rows], syllabus.truth[rows], syllabus.groups[rows], weights)
