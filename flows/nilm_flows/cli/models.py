"""Training and evaluation."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

import nilm_models
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import FOLDS, MAX_EXAMPLES, Folds, Lakes, NewModel, Out, Recipe, Seed
from nilm_flows.cli.output import call, finish, say
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl import Compute

commands = Commands()

Backbone = Annotated[
    str | None,
    typer.Option(
        help="The image member: cnn (the default), compact (a small Swin), swin-t, or the hub name or folder "
        "of any image classifier of transformers."
    ),
]
Weighting = Annotated[
    Literal["entropy", "average", "equal", "accuracy", "ranking", "bayesian"] | None,
    typer.Option(help="How the members' votes are weighed. Default: entropy."),
]
Learners = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="The numeric members to try, such as svm,knn. Default: the recipe's."),
]
Epochs = Annotated[int | None, typer.Option(min=1, help="The image member's epochs. Default: the recipe's.")]
MaxExamples = Annotated[
    int, typer.Option(min=10, help="A larger lake is sampled down to this, evenly across types and sites.")
]


@commands.command()
def train(
    compute: "Compute",
    lake: Lakes,
    model: NewModel,
    recipe: Recipe = "default",
    backbone: Backbone = None,
    weighting: Weighting = None,
    learners: Learners = None,
    epochs: Epochs = None,
    exclude_site: Annotated[list[str] | None, typer.Option(help="A site to leave out.")] = None,
    max_examples: MaxExamples = MAX_EXAMPLES,
    seed: Seed = 0,
) -> None:
    """Train a model on a lake's labelled recordings and answers.

    A model is a vote of members: some read numeric features, and one reads an image of the current
    against the voltage. Training takes a few minutes, or seconds with --recipe quick.

    Examples:
        nilm train --lake lake --model model
        nilm train --lake lake --model model --recipe quick
    """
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
        compute=compute,
    )
    finish(summary, call("disaggregate", lake="LAKE", model=model), call("serve", model=model))


@commands.command()
def evaluate(
    compute: "Compute",
    lake: Lakes,
    out: Out,
    protocol: Annotated[
        Literal["site", "recording", "random"] | None,
        typer.Option(help="What is held out. Default: sites, or recordings where sites are too few."),
    ] = None,
    folds: Folds = FOLDS,
    left_out_types: Annotated[
        int, typer.Option(min=0, help="Test `unknown` by training without each of up to this many types.")
    ] = 12,
    recipe: Recipe = "default",
    backbone: Backbone = None,
    weighting: Weighting = None,
    learners: Learners = None,
    epochs: Epochs = None,
    max_examples: MaxExamples = MAX_EXAMPLES,
    seed: Seed = 0,
) -> None:
    """Measure how well a recipe names appliances at unseen sites.

    It trains once for each fold, and writes metrics.json and report.html.

    Examples:
        nilm evaluate --lake lake --out evaluation
        nilm evaluate --lake lake --out evaluation --recipe quick --folds 3 --left-out-types 0
    """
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
        compute=compute,
    )
    say(summary)


def _names(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(text.replace(",", " ").split())
