"""The table in docs/accuracy.md: the paper's recipe, ours, and what each idea adds, on unseen houses.

    python -m benchmarks.accuracy [WORK_FOLDER]

It takes about half an hour of one core. Rows share their fits, and given a folder a stopped run resumes.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.harness import SHARED_DATA, print_table, scratch
from nilm_etl.core.compute import Compute
from nilm_etl.lake import ingest
from nilm_models.evaluation import evaluate
from nilm_models.training import RECIPES, Augmentation, Recipe

PAPER, OURS = RECIPES["paper"], RECIPES["default"]
_UNAUGMENTED = replace(OURS, augmentation=None, epochs=PAPER.epochs)

ROWS = {
    "The paper's recipe": PAPER,
    "+ calibrated members, cautious selection": replace(PAPER, calibrate=True, caution=OURS.caution),
    "+ our learners, no elimination": replace(
        _UNAUGMENTED, features="paper", learners=("extra_trees", "lightgbm", "xgboost")
    ),
    "+ features of the load, less the socket": _UNAUGMENTED,
    "+ balanced, varied and roughened draws": replace(OURS, augmentation=Augmentation(blend=False)),
    "+ blending: the default recipe": OURS,
    "Default, uncalibrated": replace(OURS, calibrate=False),
    "Default, no image member": replace(OURS, backbone=None),
    "Default, small CNN in place of Swin": replace(OURS, backbone="cnn"),
    "Feature-level fusion: features joined to Swin's embedding": replace(
        OURS, learners=(), join_features=True
    ),
}


def row(title: str, recipe: Recipe, work: Path, compute: Compute, **options: Any) -> list[object]:
    metrics = evaluate(
        work / "lake",
        work / "report",
        recipe=recipe,
        left_out_types=0,
        keep_fits=work / "fits",
        compute=compute,
        **options,
    ).metrics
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
    parser.add_argument("--seeds", nargs="*", type=int, default=[1, 2], help="further seeds for the default")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    with scratch() as temporary:
        work, compute = options.work or temporary, Compute(options.workers)
        ingest(SHARED_DATA / "waveforms" / "plaid-cycles", work / "lake")
        rows = [row(title, recipe, work, compute) for title, recipe in ROWS.items()]
        rows += [row(f"Default, seed {seed}", OURS, work, compute, seed=seed) for seed in options.seeds]
        rows.append(
            row("Default, random protocol (the paper's kind)", OURS, work, compute, protocol="random")
        )
    header = ("Recipe", "Macro-F1", "Accuracy", "Calibration error", "Best member's macro-F1")
    print_table("PLAID, one cycle a recording, ten folds of whole houses", header, rows)


if __name__ == "__main__":
    main()
