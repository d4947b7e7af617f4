"""Consumption patterns."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import nilm_models
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import LakeAsSource, Out, parse_names
from nilm_flows.cli.output import finish
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl import Compute
    from nilm_etl.meters import MeterOptions

commands = Commands()


def _text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@commands.command()
def patterns(
    options: "MeterOptions",
    compute: "Compute",
    out: Out,
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE", help="Meter exports (CSV, Excel, Parquet, NEM12, Green Button), folders or URLs."
        ),
    ] = None,
    lake: LakeAsSource = None,
    method: Annotated[
        str | None, _text("lamda|xmeans|lamda-published", "How to cluster. Default: lamda.")
    ] = None,
    period: Annotated[
        str | None, _text("month|quarter|week", "The spans of time to compare. Default: month.")
    ] = None,
    by: Annotated[
        str | None, _text("reading|day", "Cluster each reading (default), or each day's profile.")
    ] = None,
    columns: Annotated[str | None, _text("A,B", "The columns of loads to use. Default: all of them.")] = None,
    state: Annotated[
        str | None, _text("FOLDER", "Keep what was learnt here, and add later files to it.")
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Score every method side by side.")] = False,
    reports: Annotated[
        int, typer.Option(min=0, help="Of many meters, how many get a page of their own.")
    ] = 5,
) -> None:
    """Find what changed in meter readings, when, and in which loads.

    Examples:
        nilm patterns office.csv --out patterns
        nilm patterns --lake lake --out patterns --period week
    """
    summary = run_step(
        nilm_models.track_patterns,
        files,
        out,
        lake=lake,
        method=method,
        period=period,
        by=by,
        columns=parse_names(columns),
        state=state,
        compare=compare,
        reports=reports,
        **vars(options),
        compute=compute,
    )
    finish(summary, set_aside=summary.set_aside)
