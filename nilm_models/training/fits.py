"""One member fitted to some rows and tested on others: the unit of work that Dask is given."""

import hashlib
import time
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np

from nilm_etl.core.storage import Storage
from nilm_models.members.backbones import Backbone
from nilm_models.model.card import FORMAT_VERSION, MemberCard
from nilm_models.model.inputs import Harmonics
from nilm_models.model.runtime import Graph
from nilm_models.training.augmentation import Augmentation, augment

if TYPE_CHECKING:
    from nilm_models.members.optimisation import NetworkTrainer

# Single precision can tip a row across a tree's threshold or a tie between neighbours, but not many rows.
_AGREEING_SHARE = 0.75
_EXPORT_TOLERANCE = 5e-3


@dataclass(frozen=True)
class Fit:
    member: MemberCard
    backbone: Backbone | None  # None for a numeric learner
    epochs: int
    augmentation: Augmentation | None
    seed: int
    train_rows: np.ndarray
    truth: np.ndarray  # the class of each of `train_rows`
    groups: np.ndarray  # and its group
    class_count: int
    test_rows: np.ndarray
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
            len(self.truth),
        )
        digest = hashlib.sha256(repr((settings, context)).encode())
        for array in (self.train_rows, self.truth, self.groups, self.test_rows):
            digest.update(array.tobytes())
        return digest.hexdigest()[:32]

    def training_data(self, harmonics: Harmonics) -> tuple[Harmonics, np.ndarray]:
        if self.augmentation is None:
            return harmonics[self.train_rows], self.truth
        return augment(harmonics[self.train_rows], self.truth, self.groups, self.augmentation, self.seed)


FitResult = dict[str, np.ndarray]  # plain arrays, so that it can be stored without pickle


def fit_numeric(harmonics: Harmonics, fit: Fit) -> FitResult:
    from threadpoolctl import threadpool_limits

    from nilm_models.ensemble.learners import fit_learner, make_learner, predict_all_classes

    shown, truth = fit.training_data(harmonics)
    table = shown.features(fit.member.features)
    with threadpool_limits(1):
        fitted, classes = fit_learner(make_learner(fit.learner, fit.seed), table, truth)
        tested = harmonics[fit.test_rows].features(fit.member.features)
        probabilities = predict_all_classes(fitted, classes, tested, fit.class_count)
    if not fit.export:
        return {"probabilities": probabilities}
    from nilm_models.members.export import export_learner

    return _with_graph(probabilities, export_learner(fitted, table, truth), harmonics, fit)


def choose_features(harmonics: Harmonics, task: tuple[Fit, np.ndarray]) -> FitResult:
    """Recursive elimination, judged on the test rows, whose classes come with the fit."""
    from nilm_models.ensemble.elimination import eliminate_features
    from nilm_models.ensemble.learners import make_learner

    fit, test_truth = task
    shown, truth = fit.training_data(harmonics)
    table, test_table = (rows.features(fit.member.features) for rows in (shown, harmonics[fit.test_rows]))
    learner = make_learner(fit.learner, fit.seed)
    return {"columns": eliminate_features(learner, (table, truth), (test_table, test_truth), fit.seed)}


def fit_network(
    backbone_files: dict[str, bytes], harmonics: Harmonics, task: tuple[Fit, Storage, str]
) -> FitResult:
    """Images are drawn a batch at a time, so that memory does not grow with their number."""
    from nilm_models.members.networks import export_network

    fit, folder, checkpoint = task
    shown, truth = fit.training_data(harmonics)
    tested = harmonics[fit.test_rows]
    trainer = _network_trainer(fit, shown, backbone_files)
    trainer.run(lambda rows: fit.member.inputs(shown[rows]), truth, fit.seed, (folder, checkpoint))
    probabilities = trainer.probabilities(lambda rows: fit.member.inputs(tested[rows]), len(tested))
    if not fit.export:
        return {"probabilities": probabilities}
    graph = export_network(trainer.network, fit.member.inputs(shown[:2]))
    return _with_graph(probabilities, graph, harmonics, fit)


def time_network(backbone_files: dict[str, bytes], harmonics: Harmonics, fit: Fit) -> tuple[str, float]:
    """The device that will train, and the seconds that it takes for the whole of `fit`."""
    shown, truth = fit.training_data(harmonics)
    trainer = _network_trainer(fit, shown, backbone_files)
    batch = slice(trainer.schedule.batch)
    for _ in range(2):  # the first step also allocates
        started = time.perf_counter()
        trainer.step(fit.member.inputs(shown[batch]), truth[batch])
    return trainer.device, (time.perf_counter() - started) * trainer.schedule.steps


def _network_trainer(fit: Fit, shown: Harmonics, backbone_files: dict[str, bytes]) -> "NetworkTrainer":
    import torch
    from dask.system import CPU_COUNT

    from nilm_models.members.networks import Network
    from nilm_models.members.optimisation import LearningSchedule, NetworkTrainer, best_device

    assert fit.backbone is not None
    # Small networks run side by side on a core each; a large one has the machine to itself.
    torch.set_num_threads(CPU_COUNT if fit.backbone.pretrained else 1)
    torch.manual_seed(fit.seed)
    features = shown.features(fit.member.features) if fit.member.features else None
    schedule = LearningSchedule.plan(len(shown), fit.epochs, fit.backbone.pretrained)
    with fit.backbone.unpacked(backbone_files) as backbone:
        network = Network(backbone, fit.class_count, features, fit.member.colour)
    return NetworkTrainer(network, schedule, *best_device())


def _with_graph(probabilities: np.ndarray, graph: bytes, harmonics: Harmonics, fit: Fit) -> FitResult:
    """Add the graph to the result, having checked it against the learner that it came from."""
    exported = Graph(fit.member, graph).probabilities(harmonics[fit.test_rows])
    errors = np.abs(exported - probabilities).max(axis=1)
    if not np.quantile(errors, _AGREEING_SHARE) < _EXPORT_TOLERANCE:
        raise RuntimeError(f"the ONNX graph of {fit.member.name} differs from it by up to {errors.max():.3f}")
    return {"probabilities": probabilities, "graph": np.frombuffer(graph, dtype=np.uint8)}
