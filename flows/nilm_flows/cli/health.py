"""Correcting a site's history, and comparing it with the billing meter."""

from typing import Annotated, Literal

import typer

from nilm_etl.core.errors import InputError
from nilm_flows.cli.options import Lake, parse_columns
from nilm_flows.steps import run_step

commands = typer.Typer()


@commands.command()
def correct(
    lake: Lake,
    site: Annotated[str | None, typer.Option(help="The site whose history is wrong.")] = None,
    start: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="A day or time on the site's clock. Default: the first."),
    ] = None,
    end: Annotated[
        str | None, typer.Option(metavar="TIME", help="A time, or a day, which is included. Default: no end.")
    ] = None,
    channel: Annotated[str | None, typer.Option(help="Default: all of the site's.")] = None,
    scale: Annotated[float | None, typer.Option(help="The true current over the recorded one.")] = None,
    polarity: Annotated[
        Literal["normal", "reversed"] | None, typer.Option(help="How the clamp was fitted.")
    ] = None,
    shift: Annotated[
        str | None, typer.Option(help="What to add to the clock, such as -1h or 2d 30min.")
    ] = None,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Book no energy in the span.")] = False,
    trust: Annotated[bool, typer.Option("--trust", help="Book the span as measured: no fault.")] = False,
    note: Annotated[str | None, typer.Option(help="The reason, for the list.")] = None,
    show: Annotated[bool, typer.Option("--list", help="List the corrections, of all sites or one.")] = False,
    undo: Annotated[str | None, typer.Option(metavar="ID", help="Take back a listed correction.")] = None,
) -> None:
    """Correct a span of a site's history for clamp ratio, polarity or clock, or withdraw it."""
    from nilm_models import health

    given = (start, end, channel, scale, polarity, shift, withdraw or None, trust or None, note)
    if (show or undo is not None) and (show == (undo is not None) or any(it is not None for it in given)):
        raise InputError("--list and --undo go only with --lake and --site")
    if show:
        typer.echo("\n".join(map(str, health.list_corrections(lake, site))) or "There are no corrections.")
        return
    if undo is not None:
        typer.echo(health.undo_correction(lake, undo))
    else:
        typer.echo(
            health.correct(
                lake,
                site,
                start=start,
                end=end,
                channel=channel,
                scale=scale,
                polarity=polarity,
                shift=shift,
                withdraw=withdraw,
                trust=trust,
                note=note,
            )
        )
    typer.echo("The next `nilm disaggregate --lake` applies it.")


@commands.command()
def compare(
    files: Annotated[list[str], typer.Argument(help="Billing meters' exports, folders or fsspec URLs.")],
    lake: Lake,
    site: Annotated[str | None, typer.Option(help="The site of files that hold one meter.")] = None,
    tolerance: Annotated[float, typer.Option(help="The share by which a day may differ.")] = 0.05,
    out: Annotated[str | None, typer.Option(metavar="FILE.parquet", help="Keep the table of days.")] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="What was billed. Default: by name.")
    ] = None,
    timezone: Annotated[str | None, typer.Option(help="Of the exports. Default: each site's own.")] = None,
    unit: Annotated[str | None, typer.Option(help="Of columns that name none, such as kWh or W.")] = None,
    date_order: Annotated[str | None, typer.Option(metavar="dmy|mdy|ymd", help="As in 01/02/2024.")] = None,
    decimal: Annotated[str | None, typer.Option(metavar="point|comma", help="As in 1,234.")] = None,
    time_column: Annotated[str | None, typer.Option(help="The column of times.")] = None,
    meter_column: Annotated[str | None, typer.Option(help="The column that names each row's site.")] = None,
    meter_per: Annotated[
        str | None, typer.Option(metavar="file|folder|column", help="Each of these is a site.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of files that are not UTF-8.")] = None,
) -> None:
    """Compare each site's daily energy with its billing meter's, and name the sites that differ."""
    from nilm_etl.meters import MeterOptions
    from nilm_models.health import compare_billing

    options = MeterOptions(
        timezone=timezone,
        unit=unit,
        date_order=date_order,
        decimal=decimal,
        time_column=time_column,
        meter_column=meter_column,
        meter_per=meter_per,
        encoding=encoding,
    )
    typer.echo(
        run_step(
            compare_billing,
            lake,
            files,
            site=site,
            options=options,
            columns=parse_columns(columns),
            tolerance=tolerance,
            out=out,
        )
    )
