"""Fetching public archives."""

from typing import TYPE_CHECKING, Annotated

import typer

from nilm_flows.cli.commands import Commands
from nilm_flows.cli.output import call, finish

if TYPE_CHECKING:
    pass

commands = Commands()


@commands.command()
def fetch(
    archive: Annotated[str, typer.Argument(help="The archive to download: plaid (695 MB).")],
    folder: Annotated[str, typer.Argument(help="The folder to put it in.")],
    url: Annotated[str | None, typer.Option(help="A mirror to download from.")] = None,
    md5: Annotated[
        str | None, typer.Option(metavar="CHECKSUM", help="The checksum to expect. Default: the publisher's.")
    ] = None,
) -> None:
    """Download a public archive of labelled recordings.

    Examples:
        nilm fetch plaid archives
    """
    from nilm_etl.sources import fetch

    summary = fetch(archive, folder, url=url, md5=md5)
    finish(summary, call("run", summary.path, out="results"))
