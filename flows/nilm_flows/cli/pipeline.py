"""Whole flows and their schedules."""

import typer

commands = typer.Typer()
