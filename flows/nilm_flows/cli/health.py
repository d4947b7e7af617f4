"""Correcting a site's history, and comparing it with the billing meter."""

from typing import Annotated, Literal

import typer

from nilm_etl.core.errors import InputError
from nilm_flows.cli.options import Lake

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
