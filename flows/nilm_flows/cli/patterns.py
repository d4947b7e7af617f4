"""Consumption patterns."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import nilm_etl
import nilm_models
from nilm_flows.cli.options import Scheduler, Workers, finish, parse_columns
from nilm_flows.cli.source_options import with_meter_options
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl.meters import MeterOptions

commands = typer.Typer()


def _text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@commands.command()
@with_meter_options
def patterns(
    options: "MeterOptions",
    out: Annotated[str, _text("DIR", "The folder or URL for the tables and report.html.")],
    files: Annotated[
        list[str] | None,
        typer.Argument(help="Meter exports (CSV, Excel, Parquet, NEM12, Green Button), folders or URLs."),
    ] = None,
    lake: Annotated[
        str | None, typer.Option("--lake", metavar="LAKE", help="Read this lake's energy, a site a meter.")
    ] = None,
    method: Annotated[str | None, _text("lamda|xmeans|lamda-published", "Default: lamda.")] = None,
    period: Annotated[str | None, _text("month|quarter|week", "Default: month.")] = None,
    by: Annotated[
        str | None, _text("reading|day", "Cluster each reading (default), or each day's profile.")
    ] = None,
    columns: Annotated[
        str | None, _text("A,B", "The loads to use. Default: every column that is one.")
    ] = None,
    state: Annotated[
        str | None, _text("DIR", "Keep what was learnt here, and add later files to it.")
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Score every method side by side.")] = False,
    reports: Annotated[
        int, typer.Option(min=0, help="Of many meters, how many get a page of their own.")
    ] = 5,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find what changed in meter readings, when, and which loads caused it."""

    summary = run_step(
        nilm_models.track_patterns,
        files,
        out,
        lake=lake,
        method=method,
        period=period,
        by=by,
        columns=parse_columns(columns),
        state=state,
        compare=compare,
        reports=reports,
        **vars(options),
        compute=nilm_etl.Compute(workers, scheduler),
    )
    finish(summary, summary.set_aside)
