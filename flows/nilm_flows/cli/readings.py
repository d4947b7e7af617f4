"""Meters that give only watts."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import nilm_etl
from nilm_etl.core.errors import InputError
from nilm_flows.cli.models import Seed
from nilm_flows.cli.options import Model, Scheduler, Workers, finish
from nilm_flows.cli.source_options import with_meter_options
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    from nilm_etl.homes import Homes
    from nilm_etl.meters import MeterOptions

commands = typer.Typer()
readings = typer.Typer(help="Energy by appliance from meters that give only watts.", no_args_is_help=True)
commands.add_typer(readings, name="readings")

_STEPS = 1200  # the functions' default, which would be slow to import

Files = Annotated[
    list[str] | None,
    typer.Argument(help="Meter exports, folders of REDD, UK-DALE or REFIT, NILMTK's HDF5 files, or URLs."),
]
Intervals = Annotated[
    list[str] | None,
    typer.Option(
        help="Train for this interval. Repeatable. Default: 6s, 1min, 5min and 15min, as the files allow."
    ),
]
LabelledLake = Annotated[
    str | None, typer.Option(help="A lake whose homes with waveform sensors are labelled houses too.")
]
Steps = Annotated[int, typer.Option(min=1, help="The training steps of each network.")]


@readings.command()
@with_meter_options
def train(
    model: Annotated[str, typer.Option(help="The folder or URL to write. A model there is replaced.")],
    options: "MeterOptions",
    files: Files = None,
    lake: LabelledLake = None,
    interval: Intervals = None,
    steps: Steps = _STEPS,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Train a model on homes that have a mains and sub-meters, or a waveform sensor."""
    from nilm_models.readings import train_readings

    compute = nilm_etl.Compute(workers, scheduler)
    homes = _labelled(files, lake, options, compute)
    typer.echo(
        run_step(
            train_readings, homes, model, intervals=interval or (), steps=steps, seed=seed, compute=compute
        )
    )


@readings.command()
@with_meter_options
def evaluate(
    out: Annotated[str, typer.Option(help="The folder or URL for metrics.json and report.html.")],
    options: "MeterOptions",
    files: Files = None,
    lake: LabelledLake = None,
    test_site: Annotated[
        list[str] | None, typer.Option(help="Hold out this site alone, in place of folds. Repeatable.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, help="Groups of sites. Each costs a training.")] = 3,
    interval: Intervals = None,
    steps: Steps = _STEPS,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Train without some homes and score on them, beside always answering zero."""
    from nilm_models.readings import evaluate_readings

    compute = nilm_etl.Compute(workers, scheduler)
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
    typer.echo(summary)


@readings.command()
@with_meter_options
def disaggregate(
    model: Model,
    options: "MeterOptions",
    files: Files = None,
    out: Annotated[
        str | None, typer.Option(help="The folder or URL for energy.parquet and report.html.")
    ] = None,
    lake: Annotated[
        str | None, typer.Option(help="In place of --out: a lake that keeps the readings and their energy.")
    ] = None,
    interval: Annotated[
        str | None,
        typer.Option(
            help="Of energy.parquet, such as 10s, 15min or 1d. Default: 1min, or a meter's own if longer."
        ),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Split each home's mains into the energy of its appliances."""
    from nilm_models.disaggregation.sources import interval_seconds
    from nilm_models.model import load_readings_model
    from nilm_models.readings import disaggregate_lake_readings, disaggregate_readings

    compute = nilm_etl.Compute(workers, scheduler)
    if lake is not None and out is None:
        if interval is not None and interval_seconds(interval) != 60:
            raise InputError("a lake has a row a minute, so --interval goes only with --out")
        stored = run_step(
            disaggregate_lake_readings, lake, model, files or (), options=options, compute=compute
        )
        finish(stored, stored.set_aside)
        return
    if out is None or lake is not None or not files:
        raise InputError("give files and --out, or --lake with any files that are new")
    loaded = load_readings_model(model)  # before a fleet's files are read
    homes = _read(files, options, compute=compute, results=[f"{out}/energy.parquet"], keep_going=True)
    summary = run_step(disaggregate_readings, homes, loaded, out, interval=interval, compute=compute)
    finish(summary, summary.set_aside)


def _labelled(
    files: list[str] | None, lake: str | None, options: "MeterOptions", compute: "nilm_etl.Compute"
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
        typer.echo(line)
    return homes
