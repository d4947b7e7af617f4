"""Packaging and serving."""

import typer

commands = typer.Typer()
