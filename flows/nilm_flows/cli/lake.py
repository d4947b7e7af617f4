"""Filling and checking the lake."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import nilm_etl
from nilm_etl.core.errors import InputError
from nilm_flows.cli.options import Lake, Scheduler, Source, Workers, finish
from nilm_flows.cli.source_options import with_source_options
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl.sources import SourceOptions

commands = typer.Typer()

Cycles = Annotated[
    str | None,
    typer.Option(
        metavar="N|all", help="Cycles to keep of each steady stretch. Default: the lake's own setting, or 10."
    ),
]
Repair = Annotated[
    bool,
    typer.Option("--repair", help="Mend what can be mended, and set the rest aside. Nothing is deleted."),
]


def parse_cycles(text: str | None) -> Any:
    """A number becomes one; `ingest` judges the rest."""
    return text if text is None else int(text) if text.isdecimal() else text.lower()


@commands.command()
@with_source_options
def ingest(
    source: Source,
    lake: Lake,
    options: "SourceOptions",
    cycles: Cycles = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Add a source's new and changed recordings to a lake."""

    compute = nilm_etl.Compute(workers, scheduler)
    summary = run_step(
        nilm_etl.ingest, source, lake, options=options, cycles=parse_cycles(cycles), compute=compute
    )
    finish(summary, summary.set_aside)


@commands.command()
def verify(lake: Lake, repair: Repair = False, workers: Workers = None, scheduler: Scheduler = None) -> None:
    """Check that a lake is whole."""

    result = run_step(nilm_etl.verify, lake, repair=repair, compute=nilm_etl.Compute(workers, scheduler))
    if not result.ok:
        raise InputError(str(result))
    typer.echo(result)
