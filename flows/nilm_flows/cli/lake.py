"""Filling and checking the lake."""

import typer

commands = typer.Typer()
