"""Meters that give only watts."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import nilm_models
from nilm_etl.core.errors import InputError
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import Folds, NewModel, OptionalOut, Out, Seed
from nilm_flows.cli.output import call, finish, say
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl import Compute
    from nilm_etl.homes import Homes
    from nilm_etl.meters import MeterOptions

commands = Commands()
readings = Commands(help="Find energy by appliance from meters that give only watts.")
commands.add_typer(readings, name="readings")

_STEPS = 1200  # the functions' default, which would be slow to import

Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILE",
        help="Meter exports, one for each site, or folders or URLs of them. REDD, UK-DALE, REFIT and "
        "NILMTK's HDF5 are read as they are.",
    ),
]
Intervals = Annotated[
    list[str] | None,
    typer.Option(
        help="The time between readings to train for. Default: 6s, 1min, 5min and 15min, as the files allow."
    ),
]
LabelledLake = Annotated[
    str | None, typer.Option(help="Also learn from the homes in this lake that have a waveform sensor.")
]
Steps = Annotated[int, typer.Option(min=1, help="The training steps of each network.")]


@readings.command()
def train(
    model: NewModel,
    options: "MeterOptions",
    compute: "Compute",
    files: Files = None,
    lake: LabelledLake = None,
    interval: Intervals = None,
    steps: Steps = _STEPS,
    seed: Seed = 0,
) -> None:
    """Train a model on homes whose appliances were measured too.

    Each file has a column of times, `mains` in watts, and a column of watts for each appliance.

    Examples:
        nilm readings train homes --model readings-model
        nilm readings train --lake lake --model readings-model
    """
    from nilm_models.readings import train_readings

    homes = _labelled(files, lake, options, compute)
    summary = run_step(
        train_readings, homes, model, intervals=interval or (), steps=steps, seed=seed, compute=compute
    )
    finish(summary, call("readings", "disaggregate", "EXPORTS", model=model, out="energy"))


@readings.command()
def evaluate(
    out: Out,
    options: "MeterOptions",
    compute: "Compute",
    files: Files = None,
    lake: LabelledLake = None,
    test_site: Annotated[
        list[str] | None, typer.Option(help="Hold out this site alone, in place of folds.")
    ] = None,
    folds: Folds = 3,
    interval: Intervals = None,
    steps: Steps = _STEPS,
    seed: Seed = 0,
) -> None:
    """Measure how well such a model does on unseen homes.

    Examples:
        nilm readings evaluate homes --out evaluation
    """
    from nilm_models.readings import evaluate_readings

    summary = run_step(
        evaluate_readings,
        _labelled(files, lake, options, compute),
        out,
        test_sites=test_site or (),
        folds=folds,
        intervals=interval or (),
        steps=steps,
        seed=seed,
        compute=compute,
    )
    say(summary)


@readings.command()
def disaggregate(
    options: "MeterOptions",
    compute: "Compute",
    files: Files = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="A model from `nilm readings train`, or a registry. With --lake it may be left out."
        ),
    ] = None,
    out: OptionalOut = None,
    lake: Annotated[
        str | None, typer.Option(help="In place of --out: a lake that keeps the readings and their energy.")
    ] = None,
    interval: Annotated[
        str | None,
        typer.Option(
            help="The time of each row of energy in --out, such as 10s, 15min, 1h or 1d. "
            "Default: 1min, or a meter's own if longer."
        ),
    ] = None,
) -> None:
    """Split each meter's readings into the energy of appliances.

    With --lake the readings join that lake's history. Without a model they are kept whole, with no names.

    Examples:
        nilm readings disaggregate exports --lake lake --model readings-model --timezone Europe/London
        nilm readings disaggregate home-12.csv --model readings-model --out energy
    """
    from nilm_etl.parsing.intervals import interval_seconds
    from nilm_models.model import load_readings_model

    if lake is not None and out is None:
        if interval is not None and interval_seconds(interval) != 60:
            raise InputError("a lake has a row a minute, so --interval goes only with --out")
        stored = run_step(
            nilm_models.disaggregate_lake_readings, lake, model, files or (), options=options, compute=compute
        )
        finish(stored, call("status", lake=lake), set_aside=stored.set_aside)
        return
    if out is None or lake is not None or not files:
        raise InputError("give files and --out, or --lake with any files that are new")
    if model is None:
        raise InputError("give --model, which `nilm readings train` makes")
    loaded = load_readings_model(model)  # before a fleet's files are read
    homes = _read(files, options, compute=compute, results=[f"{out}/energy.parquet"], keep_going=True)
    summary = run_step(
        nilm_models.disaggregate_readings, homes, loaded, out, interval=interval, compute=compute
    )
    finish(summary, set_aside=summary.set_aside)


def _labelled(
    files: list[str] | None, lake: str | None, options: "MeterOptions", compute: "Compute"
) -> "Homes":
    from nilm_models.readings import lake_homes

    homes = _read(files, options, compute=compute) if files else None
    if lake is not None:
        return lake_homes(lake, homes)
    if homes is None:
        raise InputError("give files with sub-meters, or --lake, or both")
    return homes


def _read(files: list[str], options: "MeterOptions", **details: Any) -> "Homes":
    from nilm_etl.homes import read_homes

    homes = read_homes(files, options, **details)
    for line in (
        *homes.notes,
        *(f"Rows left out, {reason}: {count:,}" for reason, count in homes.unused.items()),
    ):
        say(line)
    return homes
