"""One member fitted to some rows and asked about others: the unit of work that Dask is given."""

import hashlib
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nilm_models.members.backbones import Backbone
from nilm_models.model.card import FORMAT_VERSION, MemberCard
from nilm_models.model.inputs import Harmonics
from nilm_models.model.runtime import Graph
from nilm_models.training.augmentation import Augmentation, augment

if TYPE_CHECKING:
    from nilm_models.members.descent import Descent

_ROWS_TO_CHECK = 64


@dataclass(frozen=True)
class Fit:
    member: MemberCard
    backbone: Backbone | None  # None for a numeric learner
    epochs: int
    augmentation: Augmentation | None
    seed: int
    rows: np.ndarray
    truth: np.ndarray  # the class of each of `rows`
    groups: np.ndarray  # and its group
    class_count: int
    asked: np.ndarray
    export: bool = False

    @property
    def learner(self) -> str:
        return self.member.name.partition("-")[0]

    def key(self, data_digest: str, purpose: str) -> str:
        """Equal for fits that give equal results, so that a result can be kept and used again."""
        settings = (self.member, self.backbone, self.epochs, self.augmentation, self.seed, self.class_count)
        context = (
            data_digest,
            purpose,
            self.export,
            version("nilm-platform"),
            FORMAT_VERSION,
            len(self.rows),
        )
        digest = hashlib.sha256(repr((settings, context)).encode())
        for array in (self.rows, self.truth, self.groups, self.asked):
            digest.update(array.tobytes())
        return digest.hexdigest()[:32]

    def lessons(self, harmonics: Harmonics) -> tuple[Harmonics, np.ndarray]:
        if self.augmentation is None:
            return harmonics[self.rows], self.truth
        return augment(harmonics[self.rows], self.truth, self.groups, self.augmentation, self.seed)


Result = dict[str, np.ndarray]  # plain arrays, so that it can be stored without pickle


def fit_numeric(harmonics: Harmonics, fit: Fit) -> Result:
    from threadpoolctl import threadpool_limits

    from nilm_models.ensemble.learners import fit_learner, make_learner, predict_all_classes

    lessons, truth = fit.lessons(harmonics)
    table = lessons.features(fit.member.features)
    with threadpool_limits(1):
        fitted, classes = fit_learner(make_learner(fit.learner, fit.seed), table, truth)
        asked = harmonics[fit.asked].features(fit.member.features)
        probabilities = predict_all_classes(fitted, classes, asked, fit.class_count)
    if not fit.export:
        return {"probabilities": probabilities}
    from nilm_models.members.export import export_learner

    return _with_graph(probabilities, export_learner(fitted, table, truth), harmonics, fit)


def choose_features(harmonics: Harmonics, task: tuple[Fit, np.ndarray]) -> Result:
    """Recursive elimination, judged on the rows asked about, whose classes come with the fit."""
    from nilm_models.ensemble.elimination import eliminate_features
    from nilm_models.ensemble.learners import make_learner

    fit, answers = task
    lessons, truth = fit.lessons(harmonics)
    table, held = (rows.features(fit.member.features) for rows in (lessons, harmonics[fit.asked]))
    learner = make_learner(fit.learner, fit.seed)
    return {"columns": eliminate_features(learner, (table, truth), (held, answers), fit.seed)}


def fit_network(harmonics: Harmonics, task: tuple[Fit, Path]) -> Result:
    """Images are drawn a batch at a time, so that memory does not grow with their number."""
    from nilm_models.members.networks import export_network

    fit, checkpoint = task
    lessons, truth = fit.lessons(harmonics)
    asked = harmonics[fit.asked]
    descent = _descent(fit, lessons)
    descent.run(lambda rows: fit.member.inputs(lessons[rows]), truth, fit.seed, checkpoint)
    probabilities = descent.probabilities(lambda rows: fit.member.inputs(asked[rows]), len(asked))
    result = {"probabilities": probabilities}
    if fit.export:
        graph = export_network(descent.network, fit.member.inputs(lessons[:2]))
        result = _with_graph(probabilities, graph, harmonics, fit)
    checkpoint.unlink(missing_ok=True)
    return result


def time_network(harmonics: Harmonics, fit: Fit) -> tuple[str, float]:
    """The device that will train, and the seconds that it takes for the whole of `fit`."""
    lessons, truth = fit.lessons(harmonics)
    descent = _descent(fit, lessons)
    batch = slice(descent.schedule.batch)
    for _ in range(2):  # the first step also allocates
        started = time.perf_counter()
        descent.step(fit.member.inputs(lessons[batch]), truth[batch])
    return descent.device, (time.perf_counter() - started) * descent.schedule.steps


def _descent(fit: Fit, lessons: Harmonics) -> "Descent":
    import torch
    from dask.system import CPU_COUNT

    from nilm_models.members.descent import Descent, Schedule, best_device
    from nilm_models.members.networks import Network

    assert fit.backbone is not None
    # Small networks run side by side on a core each; a large one has the machine to itself.
    torch.set_num_threads(CPU_COUNT if fit.backbone.pretrained else 1)
    torch.manual_seed(fit.seed)
    features = lessons.features(fit.member.features) if fit.member.features else None
    schedule = Schedule.plan(len(lessons), fit.epochs, fit.backbone.pretrained)
    return Descent(Network(fit.backbone, fit.class_count, features), schedule, *best_device())


def _with_graph(probabilities: np.ndarray, graph: bytes, harmonics: Harmonics, fit: Fit) -> Result:
    """Add the graph to the result, having checked it against the learner that it came from."""
    exported = Graph(fit.member, graph).probabilities(harmonics[fit.asked[:_ROWS_TO_CHECK]])
    errors = np.abs(exported - probabilities[:_ROWS_TO_CHECK]).max(axis=1)
    # Single precision can tip a row across a tree's threshold or a tie between neighbours, but not many rows.
    if not np.quantile(errors, 0.75) < 5e-3:
        raise RuntimeError(f"the ONNX graph of {fit.member.name} differs from it by up to {errors.max():.3f}")
    return {"probabilities": probabilities, "graph": np.frombuffer(graph, dtype=np.uint8)}
