"""Looking after a lake."""

from typing import TYPE_CHECKING, Annotated

import typer

import nilm_etl
import nilm_models
from nilm_etl.core.errors import InputError
from nilm_etl.core.wording import counted
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import Lake, Site, Source
from nilm_flows.cli.output import say
from nilm_flows.steps import after_erasure, run_step

if TYPE_CHECKING:
    from nilm_etl import Compute
    from nilm_etl.sources import SourceOptions

commands = Commands()


@commands.command()
def compact(compute: "Compute", lake: Lake) -> None:
    """Merge a lake's small files, so that queries stay quick.

    Examples:
        nilm compact --lake lake
    """
    say(run_step(nilm_etl.compact, lake, compute=compute))


@commands.command()
def deletable(
    source: Source,
    lake: Lake,
    options: "SourceOptions",
    compute: "Compute",
    null: Annotated[bool, typer.Option("--null", help="End each name with NUL, for `xargs -0`.")] = False,
) -> None:
    """List the files that are safely in a lake, and may be deleted.

    It deletes nothing itself. Give it the same --path-pattern as `nilm ingest`, if you gave one.

    Examples:
        nilm deletable deliveries --lake lake
        nilm deletable deliveries --lake lake --null | xargs -0 rm -f
    """
    files = nilm_etl.deletable(source, lake, options=options, compute=compute)
    # On a line of its own, the rest of such a name could be that of another file.
    shown = [file for file in files if null or "\n" not in file]
    say("".join(file + ("\0" if null else "\n") for file in shown), nl=False)
    say(f"Safely in the lake: {counted(len(shown), 'file')}.", err=True)


@commands.command()
def restore(
    compute: "Compute",
    lake: Lake,
    recordings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RECORDING", help="A name, path or key. With none, it lists what can be restored."
        ),
    ] = None,
    unclaimed: Annotated[
        bool, typer.Option("--unclaimed", help="Take in what killed runs wrote, if their files are gone.")
    ] = False,
) -> None:
    """Bring back rows that a corrected file replaced.

    Examples:
        nilm restore --lake lake
        nilm restore night-1/home-12.flac --lake lake
    """
    if recordings or unclaimed:
        say("\n".join(nilm_etl.restore(lake, recordings or (), unclaimed=unclaimed, compute=compute)))
    else:
        say(nilm_etl.list_holding(lake))


@commands.command()
def backup(
    lake: Lake, to: Annotated[str, typer.Option(metavar="COPY", help="The copy's folder or URL.")]
) -> None:
    """Make or update a copy of a lake, while other runs go on.

    Examples:
        nilm backup --lake lake --to s3://bucket/backup
    """
    say(run_step(nilm_etl.backup, lake, to))


@commands.command()
def rename(
    compute: "Compute",
    lake: Lake,
    site: Site,
    to: Annotated[
        str, typer.Option(metavar="NAME", help="Its new name. If a site has that name, the two become one.")
    ],
) -> None:
    """Give a home's history and later deliveries another name.

    Examples:
        nilm rename --lake lake --site meter-0417 --to home-12
    """
    say(run_step(nilm_etl.rename, lake, site, to, compute=compute))


@commands.command()
def erase(
    compute: "Compute",
    lake: Lake,
    site: Site,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do it. Without this, it only says what would go.")
    ] = False,
    look_in: Annotated[
        list[str] | None,
        typer.Option(
            "--look-in",
            "--model",
            metavar="FOLDER",
            help="Another model, registry or folder of results to search.",
        ),
    ] = None,
) -> None:
    """Remove a home from a lake for good.

    Its later deliveries are skipped. Models and reports that name it are listed, for you to replace.

    Examples:
        nilm erase --lake lake --site home-12
        nilm erase --lake lake --site home-12 --yes
    """
    # Never a flow run, whose log would keep the name.
    erased = nilm_models.erase(lake, site, look_in=look_in or (), only_look=not yes, compute=compute)
    say(erased)
    if not yes:
        raise InputError("nothing was erased: add --yes to do it")
    say(after_erasure(lake, erased.names))
