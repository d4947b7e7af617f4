"""Pretrained Swin-T and ResNet-50 at 224 pixels on unseen houses, alone and in the default fusion.

    python -m benchmarks.backbones [WORK_FOLDER] [--only swin-t/binary ...] [--tune swin-t/colour ...]

The early stages stay frozen, so each recording passes through them once, and the activations are kept. In
each fold a logistic head learns from every stage's mean activations. For the rows in `--tune`, the last block
is trained too. It takes about 25 minutes of one core. Given a folder, a stopped run resumes.
"""

import argparse
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import SHARED_DATA, print_table, scratch
from nilm_etl.core.compute import Compute
from nilm_etl.core.storage import Storage
from nilm_etl.lake import ingest
from nilm_models.ensemble.calibration import fit_vote
from nilm_models.ensemble.folds import balanced_weights, grouped_folds
from nilm_models.ensemble.measures import confusion, summarise
from nilm_models.members.backbones import find_backbone
from nilm_models.model.inputs import Harmonics
from nilm_models.training import RECIPES, Examples, read_examples
from nilm_models.training.ensembles import Ensemble, TrainingSet, fit_ensembles
from nilm_models.training.fit_cache import open_fit_cache

BACKBONES = {"swin-t": "swin-t", "resnet-50": "microsoft/resnet-50"}
ROWS = [f"{backbone}/{image}" for image in ("binary", "colour") for backbone in BACKBONES]
SEED = 0
BATCH = 8
COMPONENTS = 128  # of the activations' thousands: about half as many as there are appliances
TUNING_STEPS, TUNING_BATCH, BLOCK_RATE, HEAD_RATE = 100, 32, 3e-4, 3e-3


@cache
def pretrained(name: str) -> tuple[Any, Any]:
    """The network, and its last block."""
    from transformers import AutoModel

    network = AutoModel.from_pretrained(find_backbone(BACKBONES[name]).source).eval()
    is_swin = name == "swin-t"
    return network, network.encoder.layers[-1].blocks[-1] if is_swin else network.encoder.stages[-1].layers[
        -1
    ]


def activations(row: str, harmonics: Harmonics, work: Path) -> dict[str, np.ndarray]:
    """`means` has each stage's means over the image's quarters, and `last` the last block's input."""
    import torch

    name, image = row.split("/")
    folder, file_name = Storage.at(work), f"{name}-{image}.npz"
    if not folder.exists(file_name):
        (network, block), means, last = pretrained(name), [], []
        hook = block.register_forward_pre_hook(lambda _, given: last.append(given[0].half().numpy()))
        for start in range(0, len(harmonics), BATCH):
            part = harmonics[start : start + BATCH]
            images = part.colour_images(224) if image == "colour" else part.images(224)[:, None].repeat(3, 1)
            with torch.no_grad(), torch.autocast("cpu", dtype=torch.bfloat16):
                output = network(torch.from_numpy(images).float(), output_hidden_states=True)
            stages = getattr(output, "reshaped_hidden_states", output.hidden_states)[1:]
            pooled = [
                torch.nn.functional.adaptive_avg_pool2d(stage.float(), 2).flatten(1) for stage in stages
            ]
            means.append(torch.cat(pooled, dim=1).numpy())
        hook.remove()
        with folder.writing(file_name) as file:
            np.savez(file, means=np.vstack(means), last=np.concatenate(last))
    return dict(np.load(work / file_name))


def tuned_answers(name: str, last: np.ndarray, training_set: TrainingSet) -> np.ndarray:
    """Train the last block and a head on balanced draws, and name the test rows."""
    import torch

    torch.manual_seed(SEED)
    folds, block, is_swin = training_set.folds, deepcopy(pretrained(name)[1]), name == "swin-t"
    width = last.shape[2 if is_swin else 1]
    head = torch.nn.Sequential(torch.nn.BatchNorm1d(width), torch.nn.Linear(width, folds.class_count))

    def scores(rows: np.ndarray) -> torch.Tensor:
        given = torch.from_numpy(last[rows]).float()
        with torch.autocast("cpu", dtype=torch.bfloat16):
            output = block(given, (7, 7)) if is_swin else block(given)
        output = output[0] if isinstance(output, tuple) else output
        return head(output.float().mean(dim=1 if is_swin else (2, 3)))

    groups = [{"params": block.parameters()}, {"params": head.parameters()}]
    optimiser = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [BLOCK_RATE, HEAD_RATE], TUNING_STEPS)
    weights = balanced_weights(folds.truth, folds.groups)
    for rows in np.random.default_rng(SEED).choice(len(weights), (TUNING_STEPS, TUNING_BATCH), p=weights):
        truth = torch.from_numpy(folds.truth[rows])
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores(training_set.train_rows[rows]), truth).backward()
        optimiser.step()
        schedule.step()
    head.eval()
    with torch.no_grad():
        return scores(training_set.test_rows).argmax(dim=1).numpy()


def head_probabilities(table: np.ndarray, training_set: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
    """For the training rows, from the inner folds, and for the test rows."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    folds = training_set.folds
    reduce = make_pipeline(StandardScaler(), PCA(COMPONENTS, iterated_power=1, random_state=SEED))
    known = reduce.fit_transform(table[training_set.train_rows])
    tested, scale = reduce.transform(table[training_set.test_rows]), known.std()

    def answers(rows: np.ndarray, asked: np.ndarray) -> np.ndarray:
        weights = len(rows) * balanced_weights(folds.truth[rows], folds.groups[rows])
        head = LogisticRegression(max_iter=300).fit(known[rows] / scale, folds.truth[rows], weights)
        return head.predict_proba(asked / scale)

    inner = np.zeros((len(known), folds.class_count))
    for train_rows, test_rows in folds.splits:
        inner[test_rows] = answers(train_rows, known[test_rows])
    return inner[folds.judged], answers(np.arange(len(known)), tested)


def numeric_ensembles(examples: Examples, work: Path, compute: Compute) -> list[Ensemble]:
    recipe = replace(RECIPES["default"], backbone=None, select=False)
    splits = grouped_folds(examples.labels, examples.groups("site"), 10, SEED)
    sets = [TrainingSet.of(examples, *split, recipe.inner_folds, SEED) for split in splits]
    with open_fit_cache(examples, compute, Storage.at(work / "fits"), keep=True) as fits:
        return fit_ensembles(examples, sets, recipe, SEED, fits, export=False)


def frozen_answers(means: np.ndarray, ensemble: Ensemble) -> list[np.ndarray]:
    """Those of the head alone, of its fusion with the numeric members, and of these without it."""
    held = ensemble.combination.held
    inner, tested = head_probabilities(means, ensemble.training_set)
    inner = np.hstack([held.probabilities, inner[:, None]])
    vote = fit_vote(inner, held.truth, held.weights, "entropy", calibrate=True, discount=True)
    fused = vote.fuse(np.hstack([ensemble.test_probabilities, tested[:, None]])).probabilities
    return [table.argmax(axis=1) for table in (tested, fused, ensemble.fused("entropy"))]


def macro_f1s(row: str, tune: bool, examples: Examples, ensembles: list[Ensemble], work: Path) -> list[str]:
    kept, truth = (
        activations(row, examples.harmonics, work),
        np.unique(examples.labels, return_inverse=True)[1],
    )
    predicted = np.empty((3 + tune, len(truth)), dtype=int)
    for ensemble in ensembles:
        rows = ensemble.training_set
        tuned = [tuned_answers(row.split("/")[0], kept["last"], rows)] if tune else []
        predicted[:, rows.test_rows] = [*frozen_answers(kept["means"], ensemble), *tuned]
    scores = [summarise(confusion(truth, answers, truth.max() + 1))["macro_f1"] for answers in predicted]
    return [row, *(f"{score:.3f}" for score in scores), *[""] * (not tune)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--tune", nargs="*", choices=ROWS, default=ROWS[2:])
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    with scratch() as temporary:
        work = (options.work or temporary).resolve()
        ingest(SHARED_DATA / "waveforms" / "plaid-cycles", work / "lake")
        examples = read_examples(work / "lake", seed=SEED).tidied()
        ensembles = numeric_ensembles(examples, work, Compute(options.workers))
        rows = [macro_f1s(row, row in options.tune, examples, ensembles, work) for row in options.only]
    header = (
        "Backbone and image",
        "Frozen, alone",
        "Fused",
        "Numeric members only",
        "Last block trained, alone",
    )
    print_table("PLAID, macro-F1 in ten folds of whole houses", header, rows)


if __name__ == "__main__":
    main()
