"""What a few answers from each held-out site are worth. A recording's label stands in for its resident."""

from typing import Any, NamedTuple, Self

import numpy as np

from nilm_models.answers import Answer, SiteAnswers
from nilm_models.answers.choosing import choose, recording_weight_wh
from nilm_models.answers.site import rows_of
from nilm_models.ensemble.measures import confusion, summarise
from nilm_models.evaluation.outcomes import Outcomes

MOST_ANSWERS = 5
_RANDOM_DRAWS = 5


class Interviews(NamedTuple):
    """For each recording: its question's turn from 1, or 0, and its class after each count of answers."""

    turn: np.ndarray
    predicted: np.ndarray

    @classmethod
    def of(cls, outcomes: Outcomes, at_random: np.random.Generator | None = None) -> Self:
        """A site's questions are all chosen before any is answered, as `nilm questions` chooses them."""
        tested, turn = outcomes.tested, np.zeros(len(outcomes.truth), int)
        predicted = outcomes.predicted[:, None].repeat(MOST_ANSWERS + 1, axis=1)
        for fold, (ensemble, whole) in enumerate(zip(outcomes.ensembles, outcomes.identified, strict=True)):
            in_fold = np.flatnonzero(outcomes.fold == fold)
            for site in np.unique(tested.sites[in_fold]):
                own = np.flatnonzero(tested.sites[in_fold] == site)
                rows, found, waves = in_fold[own], rows_of(whole, own), tested.waves[in_fold[own]]
                if at_random is None:
                    weights = recording_weight_wh(0, found.appliances)
                    chosen = choose(waves, found.confidence, found.unknown, weights, MOST_ANSWERS)
                    asked = rows[[choice.row for choice in chosen]]
                else:
                    asked = at_random.permutation(rows)[:MOST_ANSWERS]
                turn[asked] = 1 + np.arange(len(asked))
                given = [Answer(site, "recording", tested.labels[it], wave=tested.waves[it]) for it in asked]
                for count in range(1, MOST_ANSWERS + 1):
                    names = SiteAnswers(given[:count]).apply(found, waves, ensemble.decider.types).predicted
                    predicted[rows, count] = np.searchsorted(outcomes.types, names)
        return cls(turn, predicted)

    def curve(self, truth: np.ndarray) -> list[dict[str, float]]:
        """The figures count the recordings that were not asked about, but for those named `with_asked`."""
        points, class_count = list[dict[str, float]](), 1 + max(truth.max(), self.predicted.max())
        for count, predicted in enumerate(self.predicted.T):
            rest = (self.turn == 0) | (self.turn > count)
            point: dict[str, float] = {
                "per_site": count,
                "answers": int((~rest).sum()),
                "recordings": int(rest.sum()),
                "wrong": int((predicted != truth)[rest].sum()),
                "wrong_without_answers": int((self.predicted[:, 0] != truth)[rest].sum()),
            }
            for ending, rows in (("", rest), ("_with_asked", np.ones_like(rest))):
                if not rows.any():  # so few recordings that all were asked about
                    return points
                scores = summarise(confusion(truth[rows], predicted[rows], class_count))
                point |= {name + ending: float(scores[name]) for name in ("accuracy", "macro_f1")}
            points.append(point)
        return points

    def columns(self, types: np.ndarray) -> dict[str, Any]:
        """For `predictions.parquet`."""
        return {"question": self.turn, "predicted_after_answers": types[self.predicted].tolist()}


def answer_curves(outcomes: Outcomes, chosen: Interviews, seed: int) -> dict[str, Any]:
    """The curve for chosen questions, and the mean curve for questions at random."""
    generator = np.random.default_rng(seed)
    draws = [Interviews.of(outcomes, generator).curve(outcomes.truth) for _ in range(_RANDOM_DRAWS)]
    random = [
        {name: float(np.mean([point[name] for point in points])) for name in points[0]}
        for points in zip(*draws, strict=True)
    ]
    return {"chosen": chosen.curve(outcomes.truth), "random": random, "random_draws": _RANDOM_DRAWS}
