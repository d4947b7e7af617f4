"""Fetching public archives."""

from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def fetch(
    archive: Annotated[str, typer.Argument(help="The archive to download: plaid (695 MB).")],
    folder: Annotated[str, typer.Argument(help="Where to put it.")],
    url: Annotated[str | None, typer.Option(help="A mirror to download from.")] = None,
    md5: Annotated[str | None, typer.Option(help="The checksum to expect. Default: the publisher's.")] = None,
) -> None:
    """Download a public archive and check its checksum."""
    from nilm_etl.sources import fetch

    typer.echo(fetch(archive, folder, url=url, md5=md5))
