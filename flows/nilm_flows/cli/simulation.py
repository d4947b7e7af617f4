"""Simulated data."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from nilm_etl.core.errors import InputError
from nilm_flows.cli.commands import Commands
from nilm_flows.cli.options import Seed
from nilm_flows.cli.output import call, finish
from nilm_flows.steps import run_step

if TYPE_CHECKING:
    pass

commands = Commands()

_TIME_FORMATS = ["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d"]


@commands.command()
def simulate(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    mains: Annotated[
        bool, typer.Option("--mains", help="Write a house's mains, with the truth beside it.")
    ] = False,
    readings: Annotated[
        bool, typer.Option("--readings", help="Write homes' meter readings, with each appliance's.")
    ] = False,
    interval: Annotated[
        str | None, typer.Option(help="With --readings: the time between them. Default: 1min.")
    ] = None,
    nights: Annotated[
        int | None, typer.Option(help="Write a pilot of this many nights, with broken sensors.")
    ] = None,
    sites: Annotated[
        int | None,
        typer.Option(min=1, help="How many. Default: 12, or 1 of mains, 6 of readings, 20 in a pilot."),
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(help="The length of a recording (by default 2), a mains (600) or a pilot's day (120)."),
    ] = None,
    days: Annotated[
        float | None,
        typer.Option(help="The length of a mains or of readings, in days. Default: 7 of readings."),
    ] = None,
    takes: Annotated[
        int | None, typer.Option(min=1, help="Recordings of each appliance at a site. Default: 2.")
    ] = None,
    appliances: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Types, such as Kettle,Fridge. Default: all that suit the supply."),
    ] = None,
    activity: Annotated[
        float | None, typer.Option(help="A home has this many times the usual uses. Default: 1.")
    ] = None,
    base_w: Annotated[
        float | None, typer.Option(metavar="WATTS", help="A home's load that is always on. Default: 60.")
    ] = None,
    solar_w: Annotated[
        float | None, typer.Option(metavar="WATTS", help="A home's peak solar generation. Default: 0.")
    ] = None,
    start_time: Annotated[
        datetime | None,
        typer.Option(
            formats=_TIME_FORMATS, metavar="TIME", help="When a home's data starts, such as 2024-03-01T12:00."
        ),
    ] = None,
    sample_rate: Annotated[float, typer.Option(metavar="HZ", help="Samples a second.")] = 6400,
    mains_frequency: Annotated[
        float | None, typer.Option(metavar="HZ", help="Default: 50, or 60 with two legs.")
    ] = None,
    mains_voltage: Annotated[
        float | None, typer.Option(metavar="VOLTS", help="To neutral. Default: 230, or 120 with two legs.")
    ] = None,
    supply: Annotated[
        Literal["single", "split", "two", "three"],
        typer.Option(help="The phases that feed a site. Any but single adds large loads."),
    ] = "single",
    one_voltage: Annotated[
        bool, typer.Option("--one-voltage", help="With --mains: record only the first leg's voltage.")
    ] = False,
    file_format: Annotated[
        Literal["flac", "csv"], typer.Option("--format", help="The files' format.")
    ] = "flac",
    seed: Seed = 0,
) -> None:
    """Write simulated recordings, meter readings or a pilot's deliveries.

    By default it writes labelled recordings of single appliances, to train on.

    Examples:
        nilm simulate appliances
        nilm simulate house --mains --seconds 120
        nilm simulate homes --readings
        nilm simulate pilot --nights 3 --sites 4
    """
    from nilm_etl import simulation

    if days is not None and seconds is not None:
        raise InputError("Give --days or --seconds, not both.")
    if interval is not None and not readings:
        raise InputError("--interval needs --readings.")
    house = _given(
        activity=activity,
        base_w=base_w,
        solar_w=solar_w,
        start_time=start_time,
        one_voltage=one_voltage or None,
    )
    labels = None if appliances is None else [label.strip() for label in appliances.split(",")]
    amounts = _given(
        sites=sites, takes=takes, seconds=seconds if days is None else days * 86_400, appliances=labels
    )
    if readings:
        from nilm_etl.parsing.intervals import interval_seconds

        if mains or nights or takes or one_voltage or mains_frequency or mains_voltage:
            raise InputError("--readings writes no waveforms, so it takes none of their options.")
        amounts |= {"interval_s": interval_seconds(interval or "1min"), "supply": supply, "seed": seed}
        homes = run_step(simulation.simulate_homes, folder, **amounts, **house)
        finish(homes, call("readings", "train", folder, model="readings-model"))
        return
    mains = mains or days is not None
    if nights is not None:
        fixed = (mains_frequency or 50, mains_voltage or 230, supply, file_format) == (
            50,
            230,
            "single",
            "flac",
        )
        if house or takes or days or not fixed:
            raise InputError(
                "--nights goes only with --sites, --seconds, --appliances, --sample-rate and --seed."
            )
        sizes = _given(homes=sites, seconds=seconds and int(seconds), appliances=labels)
        pilot = simulation.Pilot(nights=nights, sample_rate=int(sample_rate), seed=seed, **sizes)
        ingest = call("ingest", folder / "deliveries", lake="lake", path_pattern=pilot.options.path_pattern)
        finish(run_step(pilot.simulate, folder), ingest)
        return
    if misplaced := list(_given(takes=takes) if mains else house):
        option = "--" + misplaced[0].replace("_", "-")
        raise InputError(f"{option} {'does not go with' if mains else 'needs'} --mains.")
    write: Callable[..., object] = simulation.simulate_mains if mains else simulation.simulate
    summary = run_step(
        write,
        folder,
        sample_rate=sample_rate,
        mains_frequency=mains_frequency,
        mains_voltage=mains_voltage,
        supply=supply,
        file_format=file_format,
        seed=seed,
        **amounts,
        **house,
    )
    finish(
        summary, call("disaggregate", folder, out="energy") if mains else call("run", folder, out="results")
    )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
