"""Events and energy from a building's mains."""

import typer

commands = typer.Typer()
