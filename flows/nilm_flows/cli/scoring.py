"""Bulk scoring."""

from typing import TYPE_CHECKING, Annotated

import typer

import nilm_etl
import nilm_models
from nilm_etl.core.errors import InputError
from nilm_flows.cli.options import Model, OptionalSource, Scheduler, Workers, finish
from nilm_flows.cli.source_options import with_source_options
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl.sources import SourceOptions

commands = typer.Typer()


@commands.command()
@with_source_options
def score(
    model: Model,
    out: Annotated[str, typer.Option(help="The Parquet file or fsspec URL to write.")],
    options: "SourceOptions",
    source: OptionalSource = None,
    lake: Annotated[
        str | None, typer.Option(help="Score this lake's appliance recordings in place of a source.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Name the appliance in each recording."""

    if (source is None) == (lake is None):
        raise InputError("give either a SOURCE or --lake")
    compute = nilm_etl.Compute(workers, scheduler)
    if lake is None:
        summary = run_step(nilm_models.score, str(source), model, out, options=options, compute=compute)
    elif options != type(options)():
        raise InputError("options that describe a source have no effect on a lake: leave them out")
    else:
        summary = run_step(nilm_models.score_lake, lake, model, out, compute=compute)
    finish(summary, summary.set_aside)
