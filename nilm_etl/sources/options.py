"""What a manifest row, or the options of the same names, can say about a recording."""

import math
import re
from dataclasses import dataclass, fields
from datetime import datetime

from nilm_etl.core.errors import InputError, MissingOptions
from nilm_etl.parsing.dates import zone_named
from nilm_etl.parsing.text import check_encoding
from nilm_etl.sources.path_pattern import path_pattern

KINDS = ("appliance", "mains")
SUPPLIES = ("single", "split", "two", "three")
NUMERIC_OPTIONS = ("sample_rate", "voltage_scale", "current_scale", "mains_frequency")


@dataclass(frozen=True)
class SourceOptions:
    """What the files do not say themselves. A manifest's cell or an archive's metadata comes first.

    Parameters
    ----------
    sample_rate : float, optional
        Samples a second.
    time_column, voltage_column, current_column : str or int, optional
        A name or an index from 0. Several, for phases or circuits, are joined by commas.
    voltage_scale, current_scale : float, optional
        Volts and amps are the sample times the scale. Audio samples lie in [-1, 1].
    label : str, optional
        The appliance type.
    site : str, optional
        The home or lab.
    kind : {"appliance", "mains"}, optional
        Whether a recording is of one appliance, or of a whole building's supply.
    start_time : str or datetime, optional
        When the recording starts.
    mains_frequency : float, optional
        In Hz. By default it is measured.
    timezone : str, optional
        The site's zone, such as "Europe/Berlin": that of times without an offset, by default UTC.
    channel : str, optional
        The name of a file's only channel. For a file of several, their names in order, joined by
        commas; or one name, which goes before each of the file's own, as in "garage/A".
    supply : {"single", "split", "two", "three"}, optional
        How many phases feed the site. "split" is the two opposite legs of a North American home, and "two"
        is two phases of three, as in 120/208 V service.
    encoding : str, optional
        That of text files and manifests, such as "cp1252" or "utf-16". By default UTF-8.
    path_pattern : str, optional
        Takes the site, channel and start from each path, as in "{site}/{time:%Y/%m/%d/%H%M%S}.flac".

    Raises
    ------
    InputError
        If a value is impossible, such as a scale of zero or an unknown zone.
    """

    sample_rate: float | None = None
    time_column: str | int | None = None
    voltage_column: str | int | None = None
    current_column: str | int | None = None
    voltage_scale: float | None = None
    current_scale: float | None = None
    label: str | None = None
    site: str | None = None
    kind: str | None = None
    start_time: str | datetime | None = None
    mains_frequency: float | None = None
    timezone: str | None = None
    channel: str | None = None
    supply: str | None = None
    encoding: str | None = None
    path_pattern: str | None = None

    def __post_init__(self) -> None:
        for name in NUMERIC_OPTIONS:
            value = getattr(self, name)
            if value is not None:
                _check_number(name, value)
                object.__setattr__(self, name, float(value))  # 2000 and 2000.0 are one setting
        if self.kind is not None and self.kind not in KINDS:
            raise InputError(f"kind is {self.kind!r}; it must be 'appliance' or 'mains'")
        if self.timezone is not None:
            zone_named(self.timezone)
        check_encoding(self.encoding)
        if self.channel is not None:
            object.__setattr__(self, "channel", _tidy_channel(str(self.channel)))
        if self.supply is not None:
            object.__setattr__(self, "supply", _tidy_supply(str(self.supply)))
        if self.path_pattern is not None:
            path_pattern(self.path_pattern)

    def name_channels(self, found: tuple[str, ...]) -> tuple[str, ...]:
        """The names of a file's channels, given those that its columns suggest."""
        if self.channel is None:
            return found
        given = tuple(self.channel.split(","))
        if len(given) == len(found):
            return given
        if len(given) == 1:
            return tuple(f"{self.channel}/{name}" for name in found)
        raise InputError(
            f"channel is {self.channel!r}, but the file has {len(found)} channel(s); give one name for each"
        )

    def overridden(self, **values: object) -> "SourceOptions":
        """A copy with each value that is not None in place of the option of its name."""
        given = {name: value for name, value in values.items() if value is not None}
        return SourceOptions(**(vars(self) | given)) if given else self  # type: ignore[arg-type]


# Those that a manifest's row or a site's can give.
RECORDING_OPTIONS = tuple(field.name for field in fields(SourceOptions) if field.name != "path_pattern")


def _check_number(name: str, value: float) -> None:
    may_be_negative = name.endswith("_scale")  # for a probe that is known to be reversed
    if not math.isfinite(value) or value == 0 or (value < 0 and not may_be_negative):
        wanted = "other than zero" if may_be_negative else "above zero"
        raise InputError(f"{name} is {value:g}; it must be a number {wanted}")


def _tidy_channel(text: str) -> str:
    names = [name.strip() for name in text.split(",")]
    if not all(names) or len(set(names)) < len(names):
        raise InputError(f"channel is {text!r}; it must be a name, or different names joined by commas")
    return ",".join(names)


def _tidy_supply(text: str) -> str:
    word = re.sub(r"[\W_]*(phase|ph)$", "", text.strip().lower())
    word = {"1": "single", "2": "two", "3": "three"}.get(word, word)
    if word not in SUPPLIES:
        raise InputError(f"supply is {text!r}; it must be 'single', 'split', 'two' or 'three'")
    return word


def how_to_give(*names: str) -> str:
    """The end of a message that asks for options."""
    flags = " and ".join("--" + name.replace("_", "-") for name in names)
    return f"give {flags}, or {' and '.join(names)} in the manifest"


def ask_for(*names: str, cause: str, then: str = "; ") -> MissingOptions:
    """`then` leads from the cause to the options."""
    return MissingOptions(cause + then + how_to_give(*names), cause, names)
