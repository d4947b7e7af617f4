"""Options and exit statuses that several commands share."""

import csv
from typing import Annotated, Any

import typer

UNUSABLE_INPUT = 2
SOME_SET_ASIDE = 3

_SOURCE = "A file, folder, zip or fsspec URL of recordings."

Source = Annotated[str, typer.Argument(help=_SOURCE)]
OptionalSource = Annotated[str | None, typer.Argument(help=_SOURCE)]
Lake = Annotated[str, typer.Option(help="The lake's folder or fsspec URL.")]
Model = Annotated[str, typer.Option(help="A model's folder or a registry, or the URL of either.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Local Dask workers. Default: one for each core.")]
Scheduler = Annotated[
    str | None, typer.Option(envvar="NILM_SCHEDULER", help="Address of an existing Dask scheduler.")
]


def parse_columns(columns: str | None) -> list[str] | None:
    """Names between commas. One that holds a comma is quoted."""
    return next(csv.reader([columns], skipinitialspace=True)) if columns else None


def finish(summary: Any, set_aside: object) -> None:
    """Print a summary, and let the exit status say whether anything was set aside."""
    typer.echo(summary)
    if set_aside:
        raise typer.Exit(SOME_SET_ASIDE)
