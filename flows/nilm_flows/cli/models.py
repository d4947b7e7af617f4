"""Training and evaluation."""

from typing import Annotated, Literal

import typer

import nilm_etl
import nilm_models
from nilm_flows.cli.options import Scheduler, Workers
from nilm_flows.steps import run_step

commands = typer.Typer()

Lakes = Annotated[list[str], typer.Option(help="The lake's folder or fsspec URL. Repeat it for several.")]
Recipe = Annotated[
    str,
    typer.Option(
        help="default (the most accurate), paper (as published), light, or quick (no image member)."
    ),
]
Backbone = Annotated[
    str | None,
    typer.Option(
        help="The image member: cnn (the default), compact (a small Swin), swin-t, or the hub name or folder "
        "of any image classifier of transformers."
    ),
]
Weighting = Annotated[
    Literal["entropy", "average", "equal", "accuracy", "ranking", "bayesian"] | None,
    typer.Option(help="How members' votes are weighed. Default: entropy."),
]
Learners = Annotated[
    str | None, typer.Option(help="Numeric candidates in place of the recipe's, as in svm,knn.")
]
Epochs = Annotated[int | None, typer.Option(min=1, help="The image member's epochs. Default: the recipe's.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same seed and data give the same result.")]
MaxExamples = Annotated[
    int, typer.Option(min=10, help="A larger lake is sampled down to this, evenly across types and sites.")
]


@commands.command()
def train(
    lake: Lakes,
    model: Annotated[str, typer.Option(help="The folder or URL to write. A model there is replaced.")],
    recipe: Recipe = "default",
    backbone: Backbone = None,
    weighting: Weighting = None,
    learners: Learners = None,
    epochs: Epochs = None,
    exclude_site: Annotated[list[str] | None, typer.Option(help="A site to leave out. Repeatable.")] = None,
    max_examples: MaxExamples = 20_000,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Train a model on a lake's labelled recordings."""

    summary = run_step(
        nilm_models.train,
        lake,
        model,
        recipe=recipe,
        backbone=backbone,
        weighting=weighting,
        learners=_names(learners),
        epochs=epochs,
        exclude_sites=exclude_site or (),
        max_examples=max_examples,
        seed=seed,
        compute=nilm_etl.Compute(workers, scheduler),
    )
    typer.echo(summary)


@commands.command()
def evaluate(
    lake: Lakes,
    out: Annotated[str, typer.Option(help="The folder or URL for metrics.json and report.html.")],
    protocol: Annotated[
        Literal["site", "recording", "random"] | None,
        typer.Option(help="What is held out. Default: sites, or recordings where sites are too few."),
    ] = None,
    folds: Annotated[int, typer.Option(min=2)] = 10,
    left_out_types: Annotated[
        int, typer.Option(min=0, help="Test `unknown` by training without each of up to this many types.")
    ] = 12,
    recipe: Recipe = "default",
    backbone: Backbone = None,
    weighting: Weighting = None,
    learners: Learners = None,
    epochs: Epochs = None,
    max_examples: MaxExamples = 20_000,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Cross-validate the whole training recipe, on sites that it has not seen."""

    summary = run_step(
        nilm_models.evaluate,
        lake,
        out,
        protocol=protocol,
        folds=folds,
        left_out_types=left_out_types,
        recipe=recipe,
        backbone=backbone,
        weighting=weighting,
        learners=_names(learners),
        epochs=epochs,
        max_examples=max_examples,
        seed=seed,
        compute=nilm_etl.Compute(workers, scheduler),
    )
    typer.echo(summary)


def _names(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(text.replace(",", " ").split())
