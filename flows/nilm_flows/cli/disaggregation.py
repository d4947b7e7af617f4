"""Events and energy from a building's mains."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nilm_etl.core.errors import InputError
from nilm_etl.core.processes import spare_pandas
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import (
    MIN_STEP_W,
    RECIPES,
    WITHIN_S,
    MinStep,
    NewModel,
    OptionalModel,
    OptionalOut,
    OptionalSource,
    Seed,
    Within,
)
from nilm_flows.cli.output import call, finish
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl import Compute
    from nilm_etl.sources import SourceOptions

commands = Commands()

_INTERVAL = "1min"  # the function's default, which would be slow to import


@commands.command()
def disaggregate(
    options: "SourceOptions",
    compute: "Compute",
    source: OptionalSource = None,
    lake: Annotated[
        str | None,
        typer.Option(help="A lake whose health and energy to bring up to date, in place of SOURCE."),
    ] = None,
    model: OptionalModel = None,
    out: OptionalOut = None,
    interval: Annotated[
        str, typer.Option(help="The time of each row of energy in --out, such as 10s, 15min, 1h or 1d.")
    ] = _INTERVAL,
    min_step_w: MinStep = MIN_STEP_W,
    as_of: Annotated[
        str | None,
        typer.Option(
            metavar="DATE",
            help="With --lake: silent meters count as missing up to this day. Default: the newest sample.",
        ),
    ] = None,
) -> None:
    """Split each home's mains into the energy of its appliances.

    With --lake it checks each sensor, and adds what is new to the lake's history. Give the same --model
    every time: with another, or none, the whole history is named again. With SOURCE it reads those
    files alone, and writes events.parquet, energy.parquet and report.html in --out.

    Examples:
        nilm disaggregate --lake lake --model model
        nilm disaggregate mains.flac --model model --out energy
    """
    from nilm_models import disaggregation

    spare_pandas()
    summary: disaggregation.DisaggregationSummary | disaggregation.LakeEnergySummary
    if (source is None) == (lake is None):
        raise InputError(
            "give either a SOURCE or --lake: the first for files alone, the second for a history"
        )
    if lake is not None:
        if (out, interval, min_step_w, options) != (None, _INTERVAL, MIN_STEP_W, type(options)()):
            raise InputError(
                "--out, --interval, --min-step-w and the options that describe a source have no effect on a "
                "lake, which holds its own tables by the minute: leave them out"
            )
        summary = run_step(disaggregation.disaggregate_lake, lake, model, as_of=as_of, compute=compute)
    elif out is None or as_of is not None:
        raise InputError(
            "give --out, a folder for the results" if out is None else "--as-of goes with --lake only"
        )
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
    next_steps = [] if lake is None else [call("status", lake=lake)]
    finish(summary, *next_steps, set_aside=summary.set_aside)


@commands.command()
def learn(
    model: NewModel,
    options: "SourceOptions",
    compute: "Compute",
    tables: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE", help="unknown-events.csv with its labels filled in, or a CSV of times and labels."
        ),
    ] = None,
    source: Annotated[
        str | None, typer.Option(help="The mains that the times refer to, or PLAID's aggregated edition.")
    ] = None,
    lake: Annotated[
        list[str] | None, typer.Option(help="A lake to learn from as well. The first one keeps the labels.")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(help=f"What to train: {RECIPES} Default: that of the model it replaces."),
    ] = None,
    within_s: Within = WITHIN_S,
    min_step_w: MinStep = MIN_STEP_W,
    seed: Seed = 0,
) -> None:
    """Train a model on switchings in the mains that you have named.

    Examples:
        nilm learn energy/unknown-events.csv --lake lake --model model
        nilm learn diary.csv --source mains --model model
    """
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
        compute=compute,
    )
    finish(
        summary,
        call("disaggregate", source or "SOURCE", model=model, out="energy"),
        set_aside=summary.set_aside,
    )
