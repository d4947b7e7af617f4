"""Looking at a fleet of sites."""

from typing import Annotated

import typer

import nilm_etl
import nilm_models
from nilm_flows.cli.options import Lake, Scheduler, Workers
from nilm_flows.steps import run_step

commands = typer.Typer()


@commands.command()
def status(
    lake: Lake,
    days: Annotated[int, typer.Option(min=1, help="How many of each site's last days to judge.")] = 30,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for monitoring.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Show each site's coverage, last delivery and problems."""
    import orjson

    result = nilm_models.fleet_status(lake, days=days, compute=nilm_etl.Compute(workers, scheduler))
    typer.echo(orjson.dumps(result, option=orjson.OPT_INDENT_2) if as_json else result)


@commands.command()
def report(
    lake: Lake,
    out: Annotated[str, typer.Option(help="The folder or fsspec URL for the pages.")],
    tariff: Annotated[str | None, typer.Option(help="A CSV file or workbook of prices.")] = None,
    start: Annotated[
        str | None, typer.Option(metavar="DATE", help="The first day, such as 2024-03-01.")
    ] = None,
    end: Annotated[str | None, typer.Option(metavar="DATE", help="The last day, which is included.")] = None,
    timezone: Annotated[
        str | None, typer.Option(help="The clock of days and prices. Default: each site's own, or UTC.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of a tariff that is not UTF-8.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Write a page of energy, coverage and cost for the fleet, and one for each site."""

    summary = run_step(
        nilm_models.report_fleet,
        lake,
        out,
        tariff=tariff,
        start=start,
        end=end,
        timezone=timezone,
        encoding=encoding,
        compute=nilm_etl.Compute(workers, scheduler),
    )
    typer.echo(summary)
