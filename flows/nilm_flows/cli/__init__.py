"""The `nilm` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import logging
import sys

import typer

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log
from nilm_flows.cli import (
    answers,
    archives,
    disaggregation,
    fleet,
    health,
    lake,
    models,
    patterns,
    pipeline,
    readings,
    registry,
    scoring,
    serving,
    simulation,
    upkeep,
)
from nilm_flows.cli.options import UNUSABLE_INPUT

app = typer.Typer(
    help="Non-intrusive load monitoring: waveforms in; appliance names, energy and patterns out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (
    pipeline,
    simulation,
    archives,
    lake,
    upkeep,
    models,
    registry,
    scoring,
    disaggregation,
    answers,
    fleet,
    health,
    readings,
    patterns,
    serving,
):
    app.add_typer(group.commands)


def main() -> None:
    # Imports and listings make many objects and little garbage, so frequent collections only cost time.
    gc.set_threshold(50_000)
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app()
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(UNUSABLE_INPUT)
    finally:
        gc.freeze()  # spares the exit a last walk over all of them
