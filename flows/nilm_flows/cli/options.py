"""Options and exit statuses that several commands share."""

from typing import Annotated

import typer

UNUSABLE_INPUT = 2
SOME_SET_ASIDE = 3

Source = Annotated[str, typer.Argument(help="A file, folder, zip or fsspec URL of recordings.")]
Lake = Annotated[str, typer.Option(help="The lake's folder or fsspec URL.")]
Model = Annotated[str, typer.Option(help="A model's folder or a registry, or the URL of either.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Local Dask workers. Default: one for each core.")]
Scheduler = Annotated[
    str | None, typer.Option(envvar="NILM_SCHEDULER", help="Address of an existing Dask scheduler.")
]
