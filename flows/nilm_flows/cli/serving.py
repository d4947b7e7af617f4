"""Packaging and serving."""

import csv
import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from nilm_flows.cli.options import Lake, Model
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_serving import SiteKey

commands = typer.Typer()
keys = typer.Typer(help="API keys that open only certain sites.", no_args_is_help=True)
commands.add_typer(keys, name="keys")

ReadingsBeside = Annotated[
    str | None, typer.Option(help="A model for power readings, beside a --model for waveforms.")
]


@commands.command()
def package(
    model: Model,
    readings_model: ReadingsBeside = None,
    out: Annotated[str | None, typer.Option(help="Also write a .bento file into this folder or URL.")] = None,
) -> None:
    """Build a Bento, tagged with the model's version."""
    from nilm_serving import package

    typer.echo(run_step(package, model, readings_model=readings_model, out=out))


@commands.command()
def serve(
    model: Model,
    readings_model: ReadingsBeside = None,
    lake: Annotated[
        str | None, typer.Option(help="Also serve this lake's history, and use its answers.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 3000,
    host: Annotated[str, typer.Option(help="Any address but loopback needs NILM_API_KEY.")] = "127.0.0.1",
    workers: Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: 1.")] = None,
) -> None:
    """Answer over HTTP, and show a page for trying the model."""
    from nilm_serving import serve

    serve(model, readings_model=readings_model, lake=lake, host=host, port=port, workers=workers)


@keys.command()
def add(
    lake: Lake,
    site: Annotated[
        list[str] | None, typer.Option(help="A site that the key opens. Repeat it for more.")
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="A key for each --site, or for each site that has none of its own.")
    ] = False,
) -> None:
    """Make keys, and print them as CSV. They cannot be shown again."""
    from nilm_serving import add_keys

    _print_keys(add_keys(lake, site or (), each=each), "key")


@keys.command("list")
def list_(lake: Lake) -> None:
    """Print each key's id, date and sites as CSV."""
    from nilm_serving import list_keys

    _print_keys(list_keys(lake), "created")


@keys.command()
def revoke(
    lake: Lake,
    key: Annotated[list[str] | None, typer.Argument(help="The keys' ids, or the keys themselves.")] = None,
    site: Annotated[list[str] | None, typer.Option(help="Revoke every key that opens this site.")] = None,
) -> None:
    """Revoke keys, and print those that went. A running service needs no restart."""
    from nilm_serving import revoke_keys

    _print_keys(revoke_keys(lake, key or (), sites=site or ()), "created")


def _print_keys(found: "list[SiteKey]", detail: str) -> None:
    """The sites are a JSON list, which holds any name, and which no spreadsheet takes for a formula."""
    rows = [(it.id, getattr(it, detail), json.dumps(it.sites, ensure_ascii=False)) for it in found]
    csv.writer(sys.stdout, lineterminator="\n").writerows([("id", detail, "sites"), *rows])
