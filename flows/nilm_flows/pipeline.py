"""`nilm run`: from an archive to an evaluated, packaged model, as one flow."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import nilm_etl
import nilm_models
import nilm_serving
from nilm_etl.batch.identity import source_name
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, without_credentials
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.sources import SourceOptions, list_recordings
from nilm_flows.runtime import Steps, run_as_flow
from nilm_models.evaluation.cross_validation import check_results
from nilm_models.model.folder import check_destination
from nilm_models.training.recipes import find_recipe


@dataclass(frozen=True)
class RunSummary:
    """`steps` has what each step's function returned, by the step's name."""

    out: Path | str
    steps: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return without_credentials(
            f"Done. The report is {self.out}/report.html, and the model {self.out}/model"
        )


def run(
    source: Location,
    out: Location,
    *,
    add: bool = False,
    options: SourceOptions | None = None,
    cycles: int | Literal["all"] | None = None,
    recipe: str = "default",
    folds: int = 10,
    compute: Compute | None = None,
) -> RunSummary:
    """Ingest, train, evaluate and package, as one Prefect flow.

    Parameters
    ----------
    source : path or URL
        A file, folder or zip of labelled recordings.
    out : path or URL
        The folder for `lake`, `model`, `metrics.json`, `report.html` and a `.bento` file.
    add : bool
        Add the source to a lake in `out` that holds other sources, and train on them all.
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
    folder = Storage.at(out)
    check_outputs(folder)
    held = sources_in(folder)
    if others := ", ".join(sorted(held - {source_name(source)})):
        if source_name(source) not in held and not add:
            raise InputError(
                f"the lake in {folder} holds recordings from {others}. "
                "Give --add to train on those as well, or name another --out"
            )
        log.info("The model also learns from what the lake holds from %s", others)
    steps = model_steps(
        source, folder, options=options, cycles=cycles, recipe=recipe, folds=folds, compute=compute
    )
    return RunSummary(Path(out) if folder.is_local else folder.url, run_as_flow("nilm-run", steps))


def check_outputs(out: Storage) -> None:
    """Refuse, before any work, a folder in which a later step would meet someone else's file."""
    check_results(out.url)
    check_destination(out.folder("model").url)


def sources_in(out: Storage) -> set[str]:
    try:
        lake = nilm_etl.open_lake(out.folder("lake").url)
    except InputError:  # there is none yet, or ingest will say what is wrong with it
        return set()
    return set(lake.sources())


def model_steps(
    source: Location,
    out: Storage,
    *,
    recipe: str,
    folds: int,
    compute: Compute | None,
    options: SourceOptions | None = None,
    cycles: int | Literal["all"] | None = None,
) -> Steps:
    lake, model = out.folder("lake").url, out.folder("model").url
    return {
        "ingest": partial(nilm_etl.ingest, source, lake, options=options, cycles=cycles, compute=compute),
        "train": partial(nilm_models.train, lake, model, recipe=recipe, compute=compute),
        # Training once more without each type would double the time; `nilm evaluate` does that.
        "evaluate": partial(
            nilm_models.evaluate, lake, out.url, recipe=recipe, folds=folds, left_out_types=0, compute=compute
        ),
        "package": partial(nilm_serving.package, model, out=out.url),
    }
