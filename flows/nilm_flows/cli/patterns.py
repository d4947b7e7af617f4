"""Consumption patterns."""

import typer

commands = typer.Typer()
