"""The `nilm` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import logging
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from nilm_etl.core.errors import InputError
from nilm_etl.core.processes import own_this_process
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

JOBS = {
    "Start here": ("demo", "run", "simulate", "fetch"),
    "Bring waveforms in": ("ingest", "deletable", "deploy"),
    "Name appliances": ("train", "evaluate", "score", "promote", "rollback"),
    "Follow each home's energy": ("disaggregate", "status", "report", "compare", "correct"),
    "Ask residents": ("questions", "label", "answers", "learn"),
    "Use meters that give only power or energy": ("readings", "patterns"),
    "Serve apps": ("serve", "keys", "package"),
    "Keep the lake": ("verify", "backup", "restore", "compact", "rename", "erase"),
}


class _CommandsByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(f"{name:12}", self.commands[name].get_short_help_str(sys.maxsize)) for name in names]
                )


app = typer.Typer(
    cls=_CommandsByJob,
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
    own_this_process()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app()
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(UNUSABLE_INPUT)
    finally:
        gc.freeze()  # spares the exit a last walk over all objects
