"""What a manifest row, or the options of the same names, can say about a recording."""

import math
from dataclasses import dataclass
from datetime import datetime

from nilm_etl.core.errors import InputError
from nilm_etl.sources.times import zone_named

KINDS = ("appliance", "mains")
NUMERIC_OPTIONS = ("sample_rate", "voltage_scale", "current_scale", "mains_frequency")


@dataclass(frozen=True)
class SourceOptions:
    """What the files do not say themselves. A manifest's cell or an archive's metadata comes first.

    A column is a name or an index from 0; several, for phases or circuits, are joined by commas.
    Volts and amps are the sample times the scale. Times without an offset are in `timezone`, by default UTC.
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

    def overridden(self, **values: object) -> "SourceOptions":
        """A copy with each value that is not None in place of the option of its name."""
        given = {name: value for name, value in values.items() if value is not None}
        return SourceOptions(**(vars(self) | given)) if given else self  # type: ignore[arg-type]


def _check_number(name: str, value: float) -> None:
    may_be_negative = name.endswith("_scale")  # for a probe that is known to be reversed
    if not math.isfinite(value) or value == 0 or (value < 0 and not may_be_negative):
        wanted = "other than zero" if may_be_negative else "above zero"
        raise InputError(f"{name} is {value:g}; it must be a number {wanted}")


def how_to_give(*names: str) -> str:
    """The end of a message that asks for options."""
    flags = " and ".join("--" + name.replace("_", "-") for name in names)
    return f"give {flags}, or {' and '.join(names)} in the manifest"
