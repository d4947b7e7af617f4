"""Fetching public archives."""

import typer

commands = typer.Typer()
