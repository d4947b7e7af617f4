"""Simulated data."""

import typer

commands = typer.Typer()
