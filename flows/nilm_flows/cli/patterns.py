"""Consumption patterns."""

from typing import Annotated, Any

import typer

import nilm_etl
import nilm_models
from nilm_flows.cli.options import Scheduler, Workers, finish, parse_columns
from nilm_flows.steps import run_step

commands = typer.Typer()


def _text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@commands.command()
def patterns(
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
    timezone: Annotated[str | None, _text("ZONE", "The meters' zone, such as Europe/Madrid.")] = None,
    state: Annotated[
        str | None, _text("DIR", "Keep what was learnt here, and add later files to it.")
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Score every method side by side.")] = False,
    date_order: Annotated[str | None, _text("dmy|mdy|ymd", "For dates such as 01/02/2024.")] = None,
    decimal: Annotated[str | None, _text("point|comma", "For numbers such as 1,234.")] = None,
    time_column: Annotated[str | None, _text("NAME", "The column of times.")] = None,
    meter_column: Annotated[str | None, _text("NAME", "The column that names each row's meter.")] = None,
    meter_per: Annotated[str | None, _text("file|folder|column", "Each of these is a meter.")] = None,
    meter: Annotated[str | None, _text("NAME", "The meter of all files that name none.")] = None,
    unit: Annotated[str | None, _text("W|kW|MW|Wh|kWh|MWh", "The unit of columns that name none.")] = None,
    encoding: Annotated[str | None, _text("NAME", "For text that is not UTF-8, such as cp1252.")] = None,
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
        timezone=timezone,
        state=state,
        compare=compare,
        date_order=date_order,
        decimal=decimal,
        time_column=time_column,
        meter_column=meter_column,
        meter_per=meter_per,
        meter=meter,
        unit=unit,
        encoding=encoding,
        reports=reports,
        compute=nilm_etl.Compute(workers, scheduler),
    )
    finish(summary, summary.set_aside)
