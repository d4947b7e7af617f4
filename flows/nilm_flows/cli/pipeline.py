"""Whole flows and their schedules."""

from typing import TYPE_CHECKING, Annotated

import typer

import nilm_flows
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import FOLDS, Cycles, Folds, Out, Recipe, Source, parse_cycles
from nilm_flows.cli.output import call, finish, say

if TYPE_CHECKING:
    from nilm_etl import Compute
    from nilm_etl.sources import SourceOptions

commands = Commands()


@commands.command()
def demo(
    out: Annotated[
        str, typer.Option(metavar="FOLDER", help="The folder for everything that is made.")
    ] = "nilm-demo",
) -> None:
    """Run the whole product on simulated data.

    Examples:
        nilm demo
    """
    say(nilm_flows.demo(out))


@commands.command()
def run(
    source: Source,
    out: Out,
    options: "SourceOptions",
    compute: "Compute",
    add: Annotated[
        bool,
        typer.Option("--add", help="Add the source to the other sources in --out, and train on them all."),
    ] = False,
    cycles: Cycles = None,
    recipe: Recipe = "default",
    folds: Folds = FOLDS,
) -> None:
    """Make a model from labelled recordings, in one go.

    This ingests, trains, evaluates and packages, as one Prefect flow. It writes lake, model, report.html
    and a .bento file in --out.

    Examples:
        nilm run appliances --out results
        nilm run appliances --out results --recipe quick --folds 3
    """
    summary = nilm_flows.run(
        source,
        out,
        add=add,
        options=options,
        cycles=parse_cycles(cycles),
        recipe=recipe,
        folds=folds,
        compute=compute,
    )
    finish(summary, call("serve", model=f"{summary.out}/model"), set_aside=summary.steps["ingest"].set_aside)


@commands.command()
def deploy(
    settings: Annotated[str, typer.Option(metavar="FILE", help="The TOML file of settings.")] = "nilm.toml",
) -> None:
    """Schedule the nightly and weekly flows in Prefect.

    It needs a Prefect server, whose address is in PREFECT_API_URL, and a file of settings, in which
    `source = "FOLDER"` is enough. The flows then run on a Prefect worker that you leave running.

    Examples:
        nilm deploy --settings nilm.toml
    """
    say(nilm_flows.deploy(settings))
