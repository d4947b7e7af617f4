"""Looking at a fleet of sites."""

from typing import TYPE_CHECKING, Annotated

import typer

import nilm_models
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import Encoding, Lake, OnlySites, Out
from nilm_flows.cli.output import say
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl import Compute

commands = Commands()


@commands.command()
def status(
    compute: "Compute",
    lake: Lake,
    site: OnlySites = None,
    days: Annotated[int, typer.Option(min=1, help="How many of each site's last days to judge.")] = 30,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for monitoring.")] = False,
) -> None:
    """Show each home's last delivery, coverage and problems.

    Examples:
        nilm status --lake lake
        nilm status --lake lake --site home-12 --days 365
        nilm status --lake lake --days 1 --json
    """
    import orjson

    result = nilm_models.fleet_status(lake, sites=site or (), days=days, compute=compute)
    say(orjson.dumps(result, option=orjson.OPT_INDENT_2) if as_json else result)


@commands.command()
def report(
    compute: "Compute",
    lake: Lake,
    out: Out,
    tariff: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A table of prices. The shortest is `price`, and under it 0.25."),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="The first day, such as 2024-03-01. Default: the earliest."),
    ] = None,
    end: Annotated[
        str | None, typer.Option(metavar="DATE", help="The last day, which is included. Default: the latest.")
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="The zone of days and prices. Default: each site's own, or UTC."),
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Write web pages of energy and cost, for the fleet and each home.

    Examples:
        nilm report --lake lake --out report
        nilm report --lake lake --out march --tariff tariff.csv --start 2024-03-01 --end 2024-03-31
    """
    summary = run_step(
        nilm_models.report_fleet,
        lake,
        out,
        tariff=tariff,
        start=start,
        end=end,
        timezone=timezone,
        encoding=encoding,
        compute=compute,
    )
    say(summary)
