"""Simulated data."""

import shlex
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from nilm_etl.core.errors import InputError
from nilm_flows.steps import run_step

commands = typer.Typer()

_TIME_FORMATS = ["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d"]


@commands.command()
def simulate(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    mains: Annotated[
        bool, typer.Option("--mains", help="A house's mains, with the truth beside it.")
    ] = False,
    readings: Annotated[
        bool, typer.Option("--readings", help="Homes whose meters give only watts, with sub-meters.")
    ] = False,
    interval: Annotated[str | None, typer.Option(help="Readings: such as 6s or 15min (1min).")] = None,
    nights: Annotated[
        int | None, typer.Option(help="A pilot of so many nights, with late files and broken sensors.")
    ] = None,
    sites: Annotated[
        int | None, typer.Option(min=1, help="Default: 12, 1 of mains, 6 of readings, 20 in a pilot.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(help="Of each recording (2), the mains (600) or a pilot's day (120).")
    ] = None,
    days: Annotated[
        float | None, typer.Option(help="Days of mains or readings (7), in place of --seconds.")
    ] = None,
    takes: Annotated[
        int | None, typer.Option(min=1, help="Recordings of each appliance at a site (2).")
    ] = None,
    appliances: Annotated[
        str | None, typer.Option(help="Types, such as Kettle,Fridge. Default: all that suit the supply.")
    ] = None,
    activity: Annotated[float | None, typer.Option(help="Mains: times the usual number of uses (1).")] = None,
    base_w: Annotated[float | None, typer.Option(help="Mains: the load that is always on (60).")] = None,
    solar_w: Annotated[float | None, typer.Option(help="Mains: peak solar generation (0).")] = None,
    start_time: Annotated[
        datetime | None, typer.Option(formats=_TIME_FORMATS, metavar="TIME", help="Mains: ISO 8601 start.")
    ] = None,
    sample_rate: Annotated[float, typer.Option(help="Samples a second.")] = 6400,
    mains_frequency: Annotated[float | None, typer.Option(help="In Hz: 50, or 60 with two legs.")] = None,
    mains_voltage: Annotated[
        float | None, typer.Option(help="To neutral: 230, or 120 with two legs.")
    ] = None,
    supply: Annotated[
        Literal["single", "split", "two", "three"],
        typer.Option(help="Any but single adds the large loads, such as a car charger."),
    ] = "single",
    one_voltage: Annotated[
        bool, typer.Option("--one-voltage", help="Mains: record only the first leg's voltage.")
    ] = False,
    file_format: Annotated[Literal["flac", "csv"], typer.Option("--format")] = "flac",
    seed: Annotated[int, typer.Option(help="The same seed gives the same samples.")] = 0,
) -> None:
    """Write a labelled archive of simulated appliances, homes' mains or readings, or a pilot's deliveries."""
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
        from nilm_models.disaggregation.sources import interval_seconds

        if mains or nights or takes or one_voltage or mains_frequency or mains_voltage:
            raise InputError("--readings writes no waveforms, so it takes none of their options.")
        amounts |= {"interval_s": interval_seconds(interval or "1min"), "supply": supply, "seed": seed}
        typer.echo(run_step(simulation.simulate_homes, folder, **amounts, **house))
        typer.echo(f"Next: nilm readings train {shlex.quote(str(folder))} --model readings-model")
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
        typer.echo(run_step(pilot.simulate, folder))
        source = shlex.quote(str(folder / "deliveries"))
        typer.echo(f"Next: nilm ingest {source} --lake lake --path-pattern '{pilot.options.path_pattern}'")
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
    typer.echo(summary)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
