"""Whole flows and their schedules."""

from typing import TYPE_CHECKING, Annotated

import typer

import nilm_etl
import nilm_flows
from nilm_flows.cli.lake import Cycles, parse_cycles
from nilm_flows.cli.models import Recipe
from nilm_flows.cli.options import Scheduler, Source, Workers, finish
from nilm_flows.cli.source_options import with_source_options

if TYPE_CHECKING:
    from nilm_etl.sources import SourceOptions

commands = typer.Typer()


@commands.command()
def demo(
    out: Annotated[str, typer.Option(help="The folder for everything that is made.")] = "nilm-demo",
) -> None:
    """Run the whole product on simulated data."""
    typer.echo(nilm_flows.demo(out))


@commands.command()
@with_source_options
def run(
    source: Source,
    out: Annotated[str, typer.Option(help="The folder or fsspec URL for everything that is made.")],
    options: "SourceOptions",
    add: Annotated[
        bool,
        typer.Option("--add", help="Add the source to the other sources in --out, and train on them all."),
    ] = False,
    cycles: Cycles = None,
    recipe: Recipe = "default",
    folds: Annotated[int, typer.Option(min=2, help="Folds of the evaluation.")] = 10,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Ingest, train, evaluate and package, as one Prefect flow."""

    summary = nilm_flows.run(
        source,
        out,
        add=add,
        options=options,
        cycles=parse_cycles(cycles),
        recipe=recipe,
        folds=folds,
        compute=nilm_etl.Compute(workers, scheduler),
    )
    finish(summary, summary.steps["ingest"].set_aside)


@commands.command()
def deploy(
    settings: Annotated[str, typer.Option(help="The TOML file of settings.")] = "nilm.toml",
) -> None:
    """Schedule the nightly and weekly flows in Prefect."""
    typer.echo(nilm_flows.deploy(settings))
