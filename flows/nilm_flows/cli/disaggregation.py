"""Events and energy from a building's mains."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import nilm_etl
from nilm_etl.core.errors import InputError
from nilm_flows.cli.models import Seed
from nilm_flows.cli.options import OptionalSource, Scheduler, Workers, finish
from nilm_flows.cli.source_options import with_source_options
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl.sources import SourceOptions

commands = typer.Typer()

_INTERVAL, _MIN_STEP_W = "1min", 20.0  # the functions' defaults, which would be slow to import

MinStep = Annotated[float, typer.Option(help="The least change in power, active or not, that is an event.")]


@commands.command()
@with_source_options
def disaggregate(
    options: "SourceOptions",
    source: OptionalSource = None,
    lake: Annotated[
        str | None, typer.Option(help="Bring this lake's health and energy up to date, in place of a source.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A model's folder or a registry. Without one, loads are numbered.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(help="The folder or fsspec URL for a source's tables and report.")
    ] = None,
    interval: Annotated[
        str, typer.Option(help="Of energy.parquet: a part of an hour, such as 10s, 15min or 1h, or 1d.")
    ] = _INTERVAL,
    min_step_w: MinStep = _MIN_STEP_W,
    as_of: Annotated[
        str | None,
        typer.Option(help="A meter's days are missing up to this date. Default: the lake's newest sample."),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Turn a building's mains into appliance events and energy."""
    from nilm_models import disaggregation

    summary: disaggregation.DisaggregationSummary | disaggregation.LakeEnergySummary
    compute = nilm_etl.Compute(workers, scheduler)
    if (source is None) == (lake is None):
        raise InputError("give either a SOURCE or --lake")
    if lake is not None:
        if (out, interval, min_step_w, options) != (None, _INTERVAL, _MIN_STEP_W, type(options)()):
            raise InputError(
                "--out, --interval, --min-step-w and the options that describe a source have no effect on a "
                "lake, which holds its own tables by the minute: leave them out"
            )
        summary = run_step(disaggregation.disaggregate_lake, lake, model, as_of=as_of, compute=compute)
    elif out is None or as_of is not None:
        raise InputError("give --out for the results" if out is None else "--as-of goes with --lake only")
    else:
        summary = run_step(
            disaggregation.disaggregate,
            str(source),
            model,
            out,
            options=options,
            interval=interval,
            min_step_w=min_step_w,
            compute=compute,
        )
    finish(summary, summary.set_aside)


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
        list[str] | None, typer.Option(help="To learn from as well. Repeatable; the first keeps the labels.")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(help="As for nilm train. Default: that of the model it replaces, or default."),
    ] = None,
    within_s: Annotated[
        float, typer.Option(min=0, help="How far a time with seconds may be from its event.")
    ] = 2.0,
    min_step_w: MinStep = _MIN_STEP_W,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Train a model on labelled events in the mains, such as the unknown ones that you have named."""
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
        compute=nilm_etl.Compute(workers, scheduler),
    )
    finish(summary, summary.set_aside)
