"""The `nilm` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import logging
import sys
from typing import Annotated

import typer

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
from nilm_flows.cli.commands import CommandList, Commands
from nilm_flows.cli.output import INTERRUPTED, report_error, say
from nilm_flows.cli.status_line import status_line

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


class _CommandsByJob(CommandList):
    def headings(self) -> dict[str, tuple[str, ...]]:
        return JOBS


app = Commands(
    cls=_CommandsByJob,
    help="Non-intrusive load monitoring: which appliances a home uses, and how much, from its mains.\n\n"
    "A site is a home or another building. A lake is the folder that keeps what was measured at all sites.",
    epilog="`nilm COMMAND --help` has examples, and docs/pilot.md takes a pilot from start to end.",
    context_settings={"help_option_names": ["--help", "-h"]},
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


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        say(f"nilm {version('nilm-platform')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    own_this_process()
    log.addHandler(status_line)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with status_line.shown():
            app()
    except Exception as error:
        sys.exit(report_error(error))
    except (KeyboardInterrupt, SystemExit) as stop:
        if getattr(stop, "code", INTERRUPTED) != INTERRUPTED:
            raise
        say("\nInterrupted. Run the same command again to finish the work.", err=True)
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # spares the exit a last walk over all objects
