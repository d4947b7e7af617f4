"""Looking after a lake."""

from typing import TYPE_CHECKING, Annotated

import typer

import nilm_etl
import nilm_models
from nilm_etl.core.errors import InputError
from nilm_flows.cli.options import Lake, Scheduler, Source, Workers
from nilm_flows.cli.source_options import with_source_options
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl.sources import SourceOptions

commands = typer.Typer()

Site = Annotated[str, typer.Option(help="The site's name in the lake.")]


@commands.command()
def compact(lake: Lake, workers: Workers = None, scheduler: Scheduler = None) -> None:
    """Merge a lake's small files."""
    typer.echo(run_step(nilm_etl.compact, lake, compute=nilm_etl.Compute(workers, scheduler)))


@commands.command()
@with_source_options
def deletable(
    source: Source,
    lake: Lake,
    options: "SourceOptions",
    null: Annotated[bool, typer.Option("--null", help="End each name with NUL, for `xargs -0`.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """List the files of a source that are safely in a lake."""
    files = nilm_etl.deletable(source, lake, options=options, compute=nilm_etl.Compute(workers, scheduler))
    # On a line of its own, the rest of such a name could be that of another file.
    shown = [file for file in files if null or "\n" not in file]
    typer.echo("".join(file + ("\0" if null else "\n") for file in shown), nl=False)
    typer.echo(f"{len(shown):,} file(s) are safely in the lake.", err=True)


@commands.command()
def restore(
    lake: Lake,
    recordings: Annotated[
        list[str] | None, typer.Argument(help="Names, paths or keys. With none, lists what is held.")
    ] = None,
    unclaimed: Annotated[bool, typer.Option("--unclaimed", help="Take in what killed runs wrote.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Bring back rows that a correction replaced."""
    if recordings or unclaimed:
        compute = nilm_etl.Compute(workers, scheduler)
        typer.echo("\n".join(nilm_etl.restore(lake, recordings or (), unclaimed=unclaimed, compute=compute)))
    else:
        typer.echo(nilm_etl.list_holding(lake))


@commands.command()
def backup(lake: Lake, to: Annotated[str, typer.Option(help="The copy's folder or fsspec URL.")]) -> None:
    """Make or update a copy of a lake, while runs go on."""
    typer.echo(run_step(nilm_etl.backup, lake, to))


@commands.command()
def rename(
    lake: Lake,
    site: Site,
    to: Annotated[str, typer.Option(help="Its new name. A site of that name is joined.")],
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Give a site's history and later deliveries another name."""
    typer.echo(run_step(nilm_etl.rename, lake, site, to, compute=nilm_etl.Compute(workers, scheduler)))


@commands.command()
def erase(
    lake: Lake,
    site: Site,
    yes: Annotated[bool, typer.Option("--yes", help="Do it. Without this, only says what would go.")] = False,
    look_in: Annotated[
        list[str] | None,
        typer.Option("--look-in", "--model", help="Another model, registry or folder of results to search."),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Remove a site from a lake for good."""
    # Never a flow run, whose log would keep the name.
    compute = nilm_etl.Compute(workers, scheduler)
    typer.echo(nilm_models.erase(lake, site, look_in=look_in or (), only_look=not yes, compute=compute))
    if not yes:
        raise InputError("nothing was erased: add --yes to do it")
