"""Packaging and serving."""

import csv
import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import Lake, Model
from nilm_flows.cli.output import say
from nilm_flows.cli.status_line import status_line
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_serving import SiteKey

commands = Commands()
keys = Commands(help="Add, list or revoke API keys that open only certain homes.")
commands.add_typer(keys, name="keys")

ReadingsBeside = Annotated[
    str | None, typer.Option(help="A model for power readings, beside a --model for waveforms.")
]


@commands.command()
def package(
    model: Model,
    readings_model: ReadingsBeside = None,
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Also write a .bento file into this folder or URL.")
    ] = None,
) -> None:
    """Pack a model and the service into a Bento, for BentoML.

    Examples:
        nilm package --model model --out bentos
    """
    from nilm_serving import package

    say(run_step(package, model, readings_model=readings_model, out=out))


@commands.command()
def serve(
    model: Annotated[
        str | None, typer.Option(help="A model's folder or a registry. Without one, only history is served.")
    ] = None,
    readings_model: ReadingsBeside = None,
    lake: Annotated[
        str | None, typer.Option(help="Also serve this lake's history, and use its answers.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on, or 0 for any free one.")
    ] = 3000,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs NILM_API_KEY.")
    ] = "127.0.0.1",
    workers: Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: 1.")] = None,
) -> None:
    """Answer over HTTP, and show a page for trying the model.

    It runs until you press Ctrl-C. A lake's history needs a key: NILM_API_KEY, or one from `nilm keys add`.

    Examples:
        nilm serve --model model
        nilm serve --model models --lake lake --port 8000
    """
    from nilm_serving import serve

    status_line.is_wanted = False
    serve(model, readings_model=readings_model, lake=lake, host=host, port=port, workers=workers)


@keys.command()
def add(
    lake: Lake,
    site: Annotated[list[str] | None, typer.Option(help="A site that the key opens.")] = None,
    each: Annotated[
        bool, typer.Option("--each", help="A key for each --site, or for each site that has none of its own.")
    ] = False,
) -> None:
    """Make keys, and print them as CSV.

    Examples:
        nilm keys add --lake lake --site home-12
        nilm keys add --lake lake --each
    """
    from nilm_serving import add_keys

    _print_keys(made := add_keys(lake, site or (), each=each), "key")
    advice = "Keep each key now: it cannot be shown again. An app sends it as `Authorization: Bearer KEY`."
    say(advice if made else "Every site has a key of its own already.", err=True)


@keys.command("list")
def list_(lake: Lake) -> None:
    """Print each key's id, date and sites as CSV.

    Examples:
        nilm keys list --lake lake
    """
    from nilm_serving import list_keys

    _print_keys(list_keys(lake), "created")


@keys.command()
def revoke(
    lake: Lake,
    key: Annotated[list[str] | None, typer.Argument(help="A key's id, or the key itself.")] = None,
    site: Annotated[list[str] | None, typer.Option(help="Revoke every key that opens this site.")] = None,
) -> None:
    """Revoke keys, and print those that went.

    A running service needs no restart.

    Examples:
        nilm keys revoke key-3f9a0c1b22de --lake lake
        nilm keys revoke --lake lake --site home-12
    """
    from nilm_serving import revoke_keys

    _print_keys(revoke_keys(lake, key or (), sites=site or ()), "created")


def _print_keys(found: "list[SiteKey]", detail: str) -> None:
    """The sites are a JSON list, which holds any name, and which no spreadsheet takes for a formula."""
    rows = [(it.id, getattr(it, detail), json.dumps(it.sites, ensure_ascii=False)) for it in found]
    with status_line.cleared():
        csv.writer(sys.stdout, lineterminator="\n").writerows([("id", detail, "sites"), *rows])
