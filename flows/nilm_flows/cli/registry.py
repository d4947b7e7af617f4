"""Promoting and restoring model versions."""

from typing import Annotated

import typer

commands = typer.Typer()

Registry = Annotated[str, typer.Option(help="The registry's folder or URL. Every --model option accepts it.")]


@commands.command()
def promote(
    model: Annotated[
        str, typer.Option(help="A model's folder or URL, or a version that the registry holds.")
    ],
    registry: Registry,
) -> None:
    """Make a model the registry's current one."""
    from nilm_models import registry as registries

    typer.echo(registries.promote(model, registry))


@commands.command()
def rollback(registry: Registry) -> None:
    """Restore the model that was current before."""
    from nilm_models import registry as registries

    typer.echo(registries.rollback(registry))
