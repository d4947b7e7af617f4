"""Filling and checking the lake."""

from typing import TYPE_CHECKING, Annotated

import typer

import nilm_etl
from nilm_etl.core.errors import InputError
from nilm_etl.core.processes import spare_pandas
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import Cycles, Lake, Source, parse_cycles
from nilm_flows.cli.output import call, finish, say, update_energy
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl import Compute
    from nilm_etl.sources import SourceOptions

commands = Commands()

Repair = Annotated[
    bool,
    typer.Option("--repair", help="Mend what can be mended, and set the rest aside. Nothing is deleted."),
]


@commands.command()
def ingest(
    source: Source,
    lake: Lake,
    options: "SourceOptions",
    compute: "Compute",
    cycles: Cycles = None,
) -> None:
    """Add new and changed recordings to a lake.

    The lake is a folder of Parquet and Zarr that the other commands work from. It is made if there is
    none. Files that it already has are skipped, so the same command can run every night.

    Examples:
        nilm ingest appliances --lake lake
        nilm ingest deliveries --lake lake --kind mains --path-pattern '{site}/{time:%Y%m%d-%H%M%S}.flac'
        nilm ingest kettle.csv --lake lake --label Kettle --sample-rate 6400
    """
    spare_pandas()
    summary = run_step(
        nilm_etl.ingest, source, lake, options=options, cycles=parse_cycles(cycles), compute=compute
    )
    finish(summary, *_after_ingest(lake), set_aside=summary.set_aside)


def _after_ingest(lake: str) -> list[str]:
    from nilm_etl.core.storage import Storage
    from nilm_etl.lake import pending

    storage = Storage.at(lake)
    if pending.file_names(storage):
        return [update_energy(lake)]
    if storage.exists("features/mains"):
        return [call("status", lake=lake)]
    return [
        call("train", lake=lake, model="model"),
        call("score", lake=lake, model="MODEL", out="scores.parquet"),
    ]


@commands.command()
def verify(compute: "Compute", lake: Lake, repair: Repair = False) -> None:
    """Check every file of a lake, and mend it if asked.

    Examples:
        nilm verify --lake lake
        nilm verify --lake lake --repair
    """
    result = run_step(nilm_etl.verify, lake, repair=repair, compute=compute)
    if not result.ok:
        raise InputError(str(result))
    say(result)
