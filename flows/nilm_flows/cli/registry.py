"""Promoting and restoring model versions."""

from typing import TYPE_CHECKING, Annotated

import typer

from nilm_flows.cli.commands import Commands
from nilm_flows.cli.output import call, finish

if TYPE_CHECKING:
    pass

commands = Commands()

Registry = Annotated[str, typer.Option(help="The registry's folder or URL. Every --model option accepts it.")]


@commands.command()
def promote(
    model: Annotated[
        str, typer.Option(help="A model's folder or URL, or a version that the registry holds.")
    ],
    registry: Registry,
) -> None:
    """Make a model the one that the flows and the service use.

    A registry is a folder that keeps every model that was promoted, and knows which is current.

    Examples:
        nilm promote --model model --registry models
    """
    from nilm_models import registry as registries

    finish(registries.promote(model, registry), _rename_history(registry))


@commands.command()
def rollback(registry: Registry) -> None:
    """Go back to the model that was current before.

    Examples:
        nilm rollback --registry models
    """
    from nilm_models import registry as registries

    finish(registries.rollback(registry), _rename_history(registry))


def _rename_history(registry: str) -> str:
    return f"{call('disaggregate', lake='LAKE', model=registry)}    (the nightly flow does this)"
