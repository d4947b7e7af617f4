"""Packaging and serving."""

from typing import Annotated

import typer

from nilm_flows.cli.options import Model
from nilm_flows.steps import run_step

commands = typer.Typer()


@commands.command()
def package(
    model: Model,
    out: Annotated[str | None, typer.Option(help="Also write a .bento file into this folder or URL.")] = None,
) -> None:
    """Build a Bento, tagged with the model's version."""
    from nilm_serving import package

    typer.echo(run_step(package, model, out=out))


@commands.command()
def serve(
    model: Model,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 3000,
    host: Annotated[str, typer.Option(help="Any address but loopback needs NILM_API_KEY.")] = "127.0.0.1",
    workers: Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: 1.")] = None,
) -> None:
    """Answer over HTTP, and show a page for trying the model."""
    from nilm_serving import serve

    serve(model, host=host, port=port, workers=workers)
