"""Training and evaluation."""

import typer

commands = typer.Typer()
