"""Asking each home a few questions, and keeping its answers."""

from typing import TYPE_CHECKING, Annotated

import typer

from nilm_etl.core.errors import InputError
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import WITHIN_S, Encoding, Lake, OnlySites, OptionalModel, Within, parse_names
from nilm_flows.cli.output import call, finish, say, update_energy
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl import Compute

commands = Commands()


@commands.command()
def questions(
    compute: "Compute",
    lake: Lake,
    out: Annotated[str, typer.Option(metavar="FILE.csv", help="The table to write.")],
    model: OptionalModel = None,
    per_site: Annotated[int, typer.Option(min=1, help="The most questions for each site.")] = 3,
    site: OnlySites = None,
) -> None:
    """Write a few questions for each home about its appliances.

    Each row is a load whose name would help that home most. Someone fills in the column `label`, and
    `nilm label` stores the answers.

    Examples:
        nilm questions --lake lake --model model --out questions.csv
    """
    from nilm_models import write_questions

    summary = run_step(
        write_questions, lake, model, out, per_site=per_site, sites=site or (), compute=compute
    )
    finish(summary, call("label", out, lake=lake))


@commands.command()
def label(
    tables: Annotated[
        list[str],
        typer.Argument(metavar="FILE", help="Answered questions, a diary, or another table of labels."),
    ],
    lake: Lake,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="The zone of a diary's times. Default: each site's own."),
    ] = None,
    encoding: Encoding = None,
    within_s: Within = WITHIN_S,
) -> None:
    """Store the answers in a table, to correct their homes' names.

    An answer corrects its own home's past and future, with no training.

    Examples:
        nilm label questions.csv --lake lake
    """
    from nilm_models import store_answers

    summary = run_step(store_answers, tables, lake, timezone=timezone, encoding=encoding, within_s=within_s)
    finish(summary, update_energy(lake), set_aside=summary.unused)


@commands.command()
def answers(
    lake: Lake,
    site: Annotated[str | None, typer.Option(help="Only this site's answers. --owns needs it.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List withdrawn and replaced answers too.")
    ] = False,
    withdraw: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Take back the answer with this id.")
    ] = None,
    change: Annotated[
        str | None, typer.Option(metavar="ID", help="Correct the answer with this id, with --to.")
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="TYPE", help="The right type for --change.")] = None,
    owns: Annotated[
        str | None, typer.Option(metavar="A,B", help="All the types of appliance that --site has.")
    ] = None,
) -> None:
    """List, correct or withdraw answers, or say what a home owns.

    Examples:
        nilm answers --lake lake --site home-12
        nilm answers --lake lake --change a3f09c21de --to Toaster
        nilm answers --lake lake --site home-12 --owns "Kettle, Fridge, Laptop"
    """
    import nilm_models

    if sum(it is not None for it in (withdraw, change, owns)) > 1:
        raise InputError("give only one of --withdraw, --change and --owns")
    if (change is None) != (to is None) or (owns is not None and site is None):
        raise InputError("--change goes with --to, and --owns with --site")
    if change is not None and to is not None:
        finish(nilm_models.change_answer(lake, change, to), update_energy(lake))
    elif owns is not None and site is not None:
        finish(nilm_models.set_owned(lake, site, parse_names(owns) or []), update_energy(lake))
    elif withdraw:
        finish("\n".join(map(str, nilm_models.withdraw_answers(lake, withdraw))), update_energy(lake))
    else:
        listed = nilm_models.list_answers(lake, site, withdrawn=everything)
        say(
            "\n".join(map(str, listed)) or "There are no answers. `nilm questions` writes a table to fill in."
        )
