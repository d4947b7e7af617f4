"""Asking each home a few questions, and keeping its answers."""

from typing import Annotated

import typer

import nilm_etl
from nilm_etl.core.errors import InputError
from nilm_flows.cli.options import Lake, Scheduler, Workers, finish, parse_columns
from nilm_flows.steps import run_step

commands = typer.Typer()


@commands.command()
def questions(
    lake: Lake,
    out: Annotated[str, typer.Option(metavar="FILE.csv", help="The table to write.")],
    model: Annotated[
        str | None, typer.Option(help="A model's folder or a registry. Without one, loads are numbered.")
    ] = None,
    per_site: Annotated[int, typer.Option(min=1, help="The most questions for each site.")] = 3,
    site: Annotated[list[str] | None, typer.Option(help="Only this site. Repeatable.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """List the recordings and events whose names would help each site most."""
    from nilm_models import write_questions

    compute = nilm_etl.Compute(workers, scheduler)
    typer.echo(
        run_step(write_questions, lake, model, out, per_site=per_site, sites=site or (), compute=compute)
    )


@commands.command()
def label(
    tables: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Answered questions, a diary, or another table of labels."),
    ],
    lake: Lake,
    timezone: Annotated[
        str | None, typer.Option(help="Of a diary's times. Default: each site's own.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of files that are not UTF-8.")] = None,
    within_s: Annotated[
        float, typer.Option(min=0, help="How far a time with seconds may be from its event.")
    ] = 2.0,
) -> None:
    """Store a table's answers. They correct their own sites' names, with no training."""
    from nilm_models import store_answers

    summary = run_step(store_answers, tables, lake, timezone=timezone, encoding=encoding, within_s=within_s)
    finish(summary, summary.unused)


@commands.command()
def answers(
    lake: Lake,
    site: Annotated[str | None, typer.Option(help="List only this site's, or say what it owns.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List withdrawn and replaced ones too.")] = False,
    withdraw: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Take it back. Repeatable.")
    ] = None,
    change: Annotated[str | None, typer.Option(metavar="ID", help="Give it the name in --to.")] = None,
    to: Annotated[str | None, typer.Option(metavar="TYPE", help="The right name.")] = None,
    owns: Annotated[str | None, typer.Option(metavar="A,B", help="All the types that --site has.")] = None,
) -> None:
    """List, correct or withdraw a lake's answers, or say what a site owns."""
    import nilm_models

    if sum(it is not None for it in (withdraw, change, owns)) > 1:
        raise InputError("give only one of --withdraw, --change and --owns")
    if (change is None) != (to is None) or (owns is not None and site is None):
        raise InputError("--change goes with --to, and --owns with --site")
    if change is not None and to is not None:
        typer.echo(nilm_models.change_answer(lake, change, to))
    elif owns is not None and site is not None:
        typer.echo(nilm_models.set_owned(lake, site, parse_columns(owns) or []))
    elif withdraw:
        typer.echo("\n".join(map(str, nilm_models.withdraw_answers(lake, withdraw))))
    else:
        listed = nilm_models.list_answers(lake, site, withdrawn=everything)
        typer.echo("\n".join(map(str, listed)) or "There are no answers.")
