"""The tables in docs/accuracy.md: the fusion beside a plain forest, and what each idea adds.

    python -m benchmarks.accuracy [WORK_FOLDER]

It takes about half an hour of one core. Rows share their fits, and given a folder a stopped run resumes.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from benchmarks.harness import SHARED_DATA, print_table, scratch
from nilm_etl.core.compute import Compute
from nilm_etl.lake import ingest
from nilm_models.ensemble.folds import grouped_folds
from nilm_models.ensemble.measures import confusion, summarise
from nilm_models.evaluation import evaluate
from nilm_models.model.inputs import FEATURE_SETS
from nilm_models.training import RECIPES, Augmentation, Recipe, read_examples

PAPER, DEFAULT = RECIPES["paper"], RECIPES["default"]
_BLENDED = replace(
    DEFAULT,
    learners=("extra_trees-shape", "extra_trees-turned", "extra_trees-load", "lightgbm", "xgboost"),
    backbone="compact",
    colour=False,
    epochs=2,
    augmentation=Augmentation(),
    discount=False,
)
_UNAUGMENTED = replace(_BLENDED, augmentation=None, epochs=PAPER.epochs)

ROWS = {
    "The paper's recipe": PAPER,
    "+ calibrated members, cautious selection": replace(PAPER, calibrate=True, caution=DEFAULT.caution),
    "+ our learners, no elimination": replace(
        _UNAUGMENTED, features="paper", learners=("extra_trees", "lightgbm", "xgboost")
    ),
    "+ features of the load, less the socket": _UNAUGMENTED,
    "+ balanced, varied and roughened draws": replace(_BLENDED, augmentation=Augmentation(blend=False)),
    "+ blending": _BLENDED,
    "+ members that see different things: the default recipe": DEFAULT,
    '"+ blending", uncalibrated': replace(_BLENDED, calibrate=False),
    '"+ blending", no image member': replace(_BLENDED, backbone=None),
    '"+ blending", small CNN in place of Swin': replace(_BLENDED, backbone="cnn"),
    "Feature-level fusion: features joined to Swin's embedding": replace(
        _BLENDED, learners=(), join_features=True
    ),
    '"+ blending", random protocol (the paper\'s kind)': _BLENDED,
}


def plain_forest(lake: Path, seed: int) -> float:
    """The macro-F1 that the fusion must beat: one forest on the same features and folds, and nothing else."""
    examples = read_examples(lake).tidied()
    table = examples.harmonics.features(FEATURE_SETS["load"] + FEATURE_SETS["turned"])
    types, truth = np.unique(examples.labels, return_inverse=True)
    predicted = np.empty_like(truth)
    for train_rows, test_rows in grouped_folds(examples.labels, examples.groups("site"), 10, seed):
        train_rows = train_rows[examples.sound[train_rows]]
        forest = ExtraTreesClassifier(200, class_weight="balanced", random_state=seed)
        predicted[test_rows] = forest.fit(table[train_rows], truth[train_rows]).predict(table[test_rows])
    return float(summarise(confusion(truth, predicted, len(types)))["macro_f1"])


def measure(work: Path, compute: Compute, **options: Any) -> dict[str, Any]:
    return evaluate(
        work / "lake", work / "report", keep_fits=work / "fits", compute=compute, **options
    ).metrics


def by_seed(work: Path, compute: Compute, seeds: list[int]) -> list[list[object]]:
    runs = [measure(work, compute, seed=seed, left_out_types=0) for seed in seeds]
    scores = {
        "The default fusion": [run["macro_f1"] for run in runs],
        "One plain forest": [plain_forest(work / "lake", seed) for seed in seeds],
        **{name: [run["members"][name]["macro_f1"] for run in runs] for name in runs[0]["members"]},
    }
    return [[name, *(f"{score:.3f}" for score in (*row, np.mean(row)))] for name, row in scores.items()]


def row(title: str, recipe: Recipe, work: Path, compute: Compute) -> list[object]:
    protocol = "random" if "random protocol" in title else "site"
    metrics = measure(work, compute, recipe=recipe, protocol=protocol, left_out_types=0)
    best = max(metrics["members"], key=lambda name: metrics["members"][name]["macro_f1"])
    figures = (metrics[name] for name in ("macro_f1", "accuracy", "expected_calibration_error"))
    return [
        title,
        *(f"{figure:.3f}" for figure in figures),
        f"{metrics['members'][best]['macro_f1']:.3f} ({best})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="?", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4], help="for the default")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    with scratch() as temporary:
        work, compute = options.work or temporary, Compute(options.workers)
        ingest(SHARED_DATA / "waveforms" / "plaid-cycles", work / "lake")
        seeds = by_seed(work, compute, options.seeds)
        rows = [row(title, recipe, work, compute) for title, recipe in ROWS.items()]
    print_table(
        "PLAID, macro-F1 in ten folds of whole houses", ("Seed", *map(str, options.seeds), "Mean"), seeds
    )
    header = ("Recipe", "Macro-F1", "Accuracy", "Calibration error", "Best member's macro-F1")
    print_table("What each idea adds, with seed 0", header, rows)


if __name__ == "__main__":
    main()
