"""The options that describe recordings or meter exports, shared by every command that reads them."""

import inspect
from collections.abc import Callable
from functools import wraps
from pkgutil import resolve_name
from typing import Annotated, Any

import typer

_COLUMNS = "a name or an index from 0. Join several, for phases or circuits, with commas."
_OPTIONS: dict[str, tuple[Any, str]] = {
    "sample_rate": (float, "Samples a second, where the files do not say."),
    "time_column": (str, "The column of times: a name or an index from 0."),
    "voltage_column": (str, f"The voltage: {_COLUMNS}"),
    "current_column": (str, f"The current: {_COLUMNS}"),
    "voltage_scale": (float, "Volts are the sample times this. Audio samples lie in [-1, 1]."),
    "current_scale": (float, "Amps are the sample times this."),
    "label": (str, "The appliance type of recordings that have none."),
    "site": (str, "The site of recordings that have none."),
    "kind": (str, "'appliance' or 'mains'."),
    "start_time": (str, "When the recording starts, such as 2024-03-01T12:00:00+01:00."),
    "mains_frequency": (float, "In Hz. Default: measured from the voltage."),
    "timezone": (str, "The zone of times without an offset, such as Europe/Berlin. Default: UTC."),
    "channel": (str, "The name of a file's only channel, or of each of its channels, joined by commas."),
    "supply": (str, "How many phases feed the site: 'single', 'split', 'two' or 'three'."),
    "encoding": (str, "The encoding of text files, such as cp1252 or utf-16. Default: UTF-8."),
    "path_pattern": (str, "Site, channel and start from the path: {site}/{time:%Y/%m/%d/%H%M%S}.flac."),
}
_METER_OPTIONS: dict[str, tuple[Any, str]] = {
    "timezone": (str, "The meters' zone, such as Europe/Madrid."),
    "date_order": (str, "dmy, mdy or ymd, for dates such as 01/02/2024."),
    "decimal": (str, "point or comma, for numbers such as 1,234."),
    "time_column": (str, "The column of times."),
    "meter_column": (str, "The column that names each row's meter."),
    "meter_per": (str, "file, folder or column: each of these is a meter."),
    "meter": (str, "The meter of all files that name none."),
    "unit": (str, "W, kW, MW, Wh, kWh or MWh: the unit of columns that name none."),
    "encoding": (str, "For text that is not UTF-8, such as cp1252."),
}

Command = Callable[..., None]


def with_source_options(command: Command) -> Command:
    """Show `--sample-rate` and the rest in place of the command's parameter `options: SourceOptions`."""
    return _with_options(command, _OPTIONS, "nilm_etl.sources:SourceOptions")


def with_meter_options(command: Command) -> Command:
    """Show `--unit` and the rest in place of the command's parameter `options: MeterOptions`."""
    return _with_options(command, _METER_OPTIONS, "nilm_etl.meters:MeterOptions")


def _with_options(command: Command, table: dict[str, tuple[Any, str]], class_name: str) -> Command:
    @wraps(command)
    def run(**arguments: Any) -> None:
        options = resolve_name(class_name)(**{name: arguments.pop(name) for name in table})
        command(**arguments, options=options)

    own = [it for it in inspect.signature(command).parameters.values() if it.name != "options"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=description)],
        )
        for name, (kind, description) in table.items()
    ]
    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return run
