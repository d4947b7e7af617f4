"""Correcting a site's history, and comparing it with the billing meter."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nilm_etl.core.errors import InputError
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import Lake, parse_names
from nilm_flows.cli.output import finish, say, update_energy
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl.meters import MeterOptions

commands = Commands()


@commands.command()
def correct(
    lake: Lake,
    site: Annotated[str | None, typer.Option(help="The site whose history is wrong.")] = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="The first day or time, on the site's clock. Default: the earliest."
        ),
    ] = None,
    end: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The last day, which is included, or a time. Default: no end."),
    ] = None,
    channel: Annotated[
        str | None, typer.Option(help="Only this phase or circuit, or `readings` for the site's meter.")
    ] = None,
    scale: Annotated[
        float | None, typer.Option(help="The true current is this many times the recorded one.")
    ] = None,
    polarity: Annotated[
        Literal["normal", "reversed"] | None,
        typer.Option(help="Which way round the current clamp was fitted."),
    ] = None,
    shift: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="What to add to the clock, such as -1h or 2d 30min."),
    ] = None,
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="Count no energy and no problem, as for a retired meter.")
    ] = False,
    trust: Annotated[
        bool, typer.Option("--trust", help="The sensor was sound: count it as measured.")
    ] = False,
    note: Annotated[str | None, typer.Option(help="The reason, for the list.")] = None,
    show: Annotated[bool, typer.Option("--list", help="List the corrections, of all sites or one.")] = False,
    undo: Annotated[
        str | None, typer.Option(metavar="ID", help="Take back the correction with this id.")
    ] = None,
) -> None:
    """Correct a home's history for a sensor's ratio, polarity or clock.

    The measurements stay as they were, so any correction can be undone.

    Examples:
        nilm correct --lake lake --site home-12 --scale 2 --note "200 A clamp"
        nilm correct --lake lake --site home-12 --start 2024-03-05 --withdraw
        nilm correct --lake lake --list
    """
    from nilm_models import health
    from nilm_models.health.corrections import METER_CHANNEL

    given = (start, end, channel, scale, polarity, shift, withdraw or None, trust or None, note)
    if (show or undo is not None) and (show == (undo is not None) or any(it is not None for it in given)):
        raise InputError("--list and --undo go only with --lake and --site")
    if show:
        say("\n".join(map(str, health.list_corrections(lake, site))) or "There are no corrections.")
        return
    if undo is not None:
        correction = health.undo_correction(lake, undo)
    else:
        correction = health.correct(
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
    finish(correction, update_energy(lake, of_readings=correction.channel == METER_CHANNEL))


@commands.command()
def compare(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE", help="Billing meters' exports: files, folders or URLs.")
    ],
    lake: Lake,
    options: "MeterOptions",
    out: Annotated[
        str | None, typer.Option(metavar="FILE.parquet", help="Also write a row for each site and day.")
    ] = None,
    tolerance: Annotated[float, typer.Option(metavar="SHARE", help="How much a day may differ.")] = 0.05,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="The columns that were billed. Default: found by name.")
    ] = None,
) -> None:
    """Check each home's energy against its billing meter.

    It names the homes that differ, and the `nilm correct` that would mend them. A file is named after its
    site, unless you give --site. Times are on the site's clock, unless you give --timezone.

    Examples:
        nilm compare bills --lake lake
        nilm compare export.csv --lake lake --site home-12
    """
    from dataclasses import replace

    from nilm_models.health import compare_billing

    summary = run_step(
        compare_billing,
        lake,
        files,
        site=options.meter,
        options=replace(options, meter=None),
        columns=parse_names(columns),
        tolerance=tolerance,
        out=out,
    )
    say(summary)
