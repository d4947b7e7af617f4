"""`nilm run`: from an archive to an evaluated, packaged model, as one flow."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import nilm_etl
import nilm_models
import nilm_serving
from nilm_etl.core.compute import Compute
from nilm_etl.sources import SourceOptions, list_recordings
from nilm_flows.runtime import Steps, run_as_flow
from nilm_models.training.recipes import find_recipe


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
    """Ingest, train, evaluate and package, as one Prefect flow.

    Parameters
    ----------
    source : str or Path
        A file, folder, zip or fsspec URL of labelled recordings.
    out : str or Path
        The folder for `lake`, `model`, `metrics.json`, `report.html` and a `.bento` file.
    options : SourceOptions, optional
        What the files do not say themselves, such as the sample rate.
    cycles : int or "all", optional
        Cycles to keep of each steady stretch. Default: the lake's own setting, or 10.
    recipe : str
        "default", "paper", "light" or "quick".
    folds : int
        Folds of the evaluation, each of which trains once more.
    compute : Compute, optional
        Where the work runs. Default: a worker for each core of this machine.

    Returns
    -------
    RunSummary
        `steps` has what each step's function returned, by the step's name.

    Raises
    ------
    InputError
        If the source, the recipe or `out` cannot be used, or the configured Prefect API does not answer.
    """
    # A wrong call should not have to wait for Prefect's server.
    find_recipe(recipe)
    next(iter(list_recordings(source, options)), None)
    steps = model_steps(
        source, Path(out), options=options, cycles=cycles, recipe=recipe, folds=folds, compute=compute
    )
    return RunSummary(Path(out), run_as_flow("nilm-run", steps))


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
