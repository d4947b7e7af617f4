"""Events and energy from a building's mains."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nilm_flows.cli.models import Seed
from nilm_flows.cli.options import SOME_SET_ASIDE, Model, Scheduler, Source, Workers
from nilm_flows.cli.source_options import with_source_options
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl.sources import SourceOptions

commands = typer.Typer()

MinStep = Annotated[float, typer.Option(help="The least change in power, active or not, that is an event.")]


@commands.command()
@with_source_options
def disaggregate(
    source: Source,
    model: Model,
    out: Annotated[str, typer.Option(help="The folder or fsspec URL for the tables and the report.")],
    options: "SourceOptions",
    interval: Annotated[
        str, typer.Option(help="Of energy.parquet: a part of an hour, such as 10s, 15min or 1h, or 1d.")
    ] = "1min",
    min_step_w: MinStep = 20.0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Turn a building's mains into appliance events and energy."""
    from nilm_etl.core.compute import Compute
    from nilm_models import disaggregation

    summary = run_step(
        disaggregation.disaggregate,
        source,
        model,
        out,
        options=options,
        interval=interval,
        min_step_w=min_step_w,
        compute=Compute(workers, scheduler),
    )
    typer.echo(summary)
    if summary.set_aside:
        raise typer.Exit(SOME_SET_ASIDE)


@commands.command()
@with_source_options
def learn(
    model: Annotated[str, typer.Option(help="The folder to write. A model already there is replaced.")],
    options: "SourceOptions",
    tables: Annotated[
        list[Path] | None,
        typer.Argument(help="unknown-events.csv with its labels filled in, or a CSV of times and labels."),
    ] = None,
    source: Annotated[
        str | None, typer.Option(help="The mains that the times refer to, or PLAID's aggregated edition.")
    ] = None,
    lake: Annotated[
        list[str] | None, typer.Option(help="Submetered recordings to learn from as well. Repeatable.")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(help="As for nilm train. Default: that of the model it replaces, or default."),
    ] = None,
    within_s: Annotated[
        float, typer.Option(min=0, help="How far a label's time may be from its event.")
    ] = 2.0,
    min_step_w: MinStep = 20.0,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Train a model on labelled events in the mains, such as the unknown ones that you have named."""
    from nilm_etl.core.compute import Compute
    from nilm_models import disaggregation

    summary = run_step(
        disaggregation.learn_from_events,
        tables or [],
        model,
        source=source,
        lakes=lake or [],
        options=options,
        recipe=recipe,
        within_s=within_s,
        min_step_w=min_step_w,
        seed=seed,
        compute=Compute(workers, scheduler),
    )
    typer.echo(summary)
    if summary.set_aside:
        raise typer.Exit(SOME_SET_ASIDE)
