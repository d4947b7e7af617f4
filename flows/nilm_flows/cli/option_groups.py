"""Options that come as a group. A command takes each group as one object, such as `compute: "Compute"`."""

import inspect
from collections.abc import Callable
from functools import wraps
from pkgutil import resolve_name
from typing import Annotated, Any, NamedTuple

import typer

from nilm_flows.cli.options import ENCODING, TIME_COLUMN

Function = Callable[..., None]


class _OptionGroup(NamedTuple):
    """Each option sets the field of that name in the module's class, and is None unless given."""

    module: str
    heading: str
    options: dict[str, tuple[type, Any]]


def _option(kind: type, help: str, *names: str, **details: Any) -> tuple[type, Any]:
    return kind, typer.Option(*names, help=help, **details)


_COLUMNS = "by name or by index from 0. Join several phases or circuits with commas."
_TIMEZONE = "The zone of times that have no offset, such as Europe/Berlin."

_GROUPS = {
    "SourceOptions": _OptionGroup(
        "nilm_etl.sources",
        "What the recordings' files and manifests do not say",
        {
            "path_pattern": _option(
                str, "Where the path gives the site, channel and start: '{site}/{time:%Y/%m/%d/%H%M%S}.flac'."
            ),
            "kind": _option(
                str, "One appliance by itself, or a building's whole supply.", metavar="appliance|mains"
            ),
            "site": _option(str, "The home or lab in which they were recorded."),
            "label": _option(str, "The appliance's type, such as Kettle.", metavar="TYPE"),
            "channel": _option(str, "The name of each phase or circuit in a file.", metavar="A,B"),
            "supply": _option(
                str,
                "The phases that feed the site. Default: told from the waveforms.",
                metavar="single|split|two|three",
            ),
            "start_time": _option(str, "When the recording starts, such as 2024-03-01T12:00:00+01:00."),
            "timezone": _option(str, f"{_TIMEZONE} Default: UTC.", metavar="ZONE"),
            "sample_rate": _option(float, "Samples a second.", metavar="HZ"),
            "mains_frequency": _option(float, "Default: measured from the voltage.", metavar="HZ"),
            "time_column": _option(str, TIME_COLUMN),
            "voltage_column": _option(str, f"The column of voltage, {_COLUMNS}"),
            "current_column": _option(str, f"The column of current, {_COLUMNS}"),
            "voltage_scale": _option(float, "Volts are the sample times this. Audio samples lie in [-1, 1]."),
            "current_scale": _option(float, "Amps are the sample times this."),
            "encoding": _option(str, ENCODING),
        },
    ),
    "MeterOptions": _OptionGroup(
        "nilm_etl.meters",
        "What the meters' exports do not say",
        {
            "meter": _option(str, "The site or meter of files that name none.", "--site", "--meter"),
            "meter_per": _option(str, "What makes one site's meter.", metavar="file|folder|column"),
            "meter_column": _option(str, "The column that names each row's site or meter."),
            "timezone": _option(str, _TIMEZONE, metavar="ZONE"),
            "time_column": _option(str, TIME_COLUMN),
            "date_order": _option(str, "How to read a date such as 01/02/2024.", metavar="dmy|mdy|ymd"),
            "decimal": _option(str, "How to read a number such as 1,234.", metavar="point|comma"),
            "unit": _option(str, "The unit of columns that name none: W, kW, MW, Wh, kWh or MWh."),
            "encoding": _option(str, ENCODING),
        },
    ),
    "Compute": _OptionGroup(
        "nilm_etl",
        "Where the work runs",
        {
            "workers": _option(int, "Worker processes on this machine. Default: one for each core.", min=1),
            "scheduler": _option(
                str,
                "An existing Dask cluster, such as tcp://host:8786. Default: $NILM_SCHEDULER, or none.",
                metavar="ADDRESS",
                envvar="NILM_SCHEDULER",
            ),
        },
    ),
}
for _group in _GROUPS.values():
    for _, _details in _group.options.values():
        _details.rich_help_panel = _group.heading


def with_option_groups(command: Function) -> Function:
    """Show each group's options in place of the parameter whose annotation is the group's name, as text."""
    parameters = inspect.signature(command).parameters.values()
    grouped = {it.name: it.annotation for it in parameters if isinstance(it.annotation, str)}

    @wraps(command)
    def run(**arguments: Any) -> None:
        for parameter, name in grouped.items():
            fields = {field: arguments.pop(field) for field in _GROUPS[name].options}
            arguments[parameter] = resolve_name(f"{_GROUPS[name].module}:{name}")(**fields)
        command(**arguments)

    shown = [it for it in parameters if it.name not in grouped] + [
        inspect.Parameter(
            field, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, details]
        )
        for name in grouped.values()
        for field, (kind, details) in _GROUPS[name].options.items()
    ]
    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run
