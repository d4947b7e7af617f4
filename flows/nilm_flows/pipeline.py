"""`nilm run`: from an archive to an evaluated, packaged model, as one flow."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import nilm_etl
import nilm_models
import nilm_serving
from nilm_etl.core.compute import Compute
from nilm_etl.core.progress import log
from nilm_etl.sources import SourceOptions, list_recordings
from nilm_flows.runtime import publish_summary, run_as_flow, run_task
from nilm_models.training.recipes import find_recipe

Steps = dict[str, Callable[[], Any]]


@dataclass(frozen=True)
class RunSummary:
    """`steps` has what each step's function returned, by the step's name."""

    out: Path
    steps: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return f"Done. The report is {self.out / 'report.html'}, and the model {self.out / 'model'}"


def run(
    source: str | Path,
    out: str | Path,
    *,
    options: SourceOptions | None = None,
    cycles: int | Literal["all"] | None = None,
    recipe: str = "default",
    folds: int = 10,
    compute: Compute | None = None,
) -> RunSummary:
    """Ingest, train, evaluate and package. `out` gets `lake`, `model`, the evaluation and a `.bento` file."""
    # A wrong call should not have to wait for Prefect's server.
    find_recipe(recipe)
    next(iter(list_recordings(source, options)), None)
    steps = model_steps(
        source, Path(out), options=options, cycles=cycles, recipe=recipe, folds=folds, compute=compute
    )
    return RunSummary(Path(out), run_steps("nilm-run", steps))


def model_steps(
    source: str | Path,
    out: Path,
    *,
    recipe: str,
    folds: int,
    compute: Compute | None,
    options: SourceOptions | None = None,
    cycles: int | Literal["all"] | None = None,
) -> Steps:
    lake, model = out / "lake", out / "model"
    return {
        "ingest": partial(nilm_etl.ingest, source, lake, options=options, cycles=cycles, compute=compute),
        "train": partial(nilm_models.train, lake, model, recipe=recipe, compute=compute),
        # Training once more without each type would double the time; `nilm evaluate` does that.
        "evaluate": partial(
            nilm_models.evaluate, lake, out, recipe=recipe, folds=folds, left_out_types=0, compute=compute
        ),
        "package": partial(nilm_serving.package, model, out=out),
    }


def run_steps(flow_name: str, steps: Steps) -> dict[str, Any]:
    """Run the steps in order as the tasks of one flow."""

    def body() -> dict[str, Any]:
        results = {}
        for number, (name, work) in enumerate(steps.items(), start=1):
            log.info("\n[%d/%d] %s", number, len(steps), name.capitalize())
            results[name] = run_task(name, work)
        publish_summary(flow_name, results)
        return results

    return run_as_flow(flow_name, body)
