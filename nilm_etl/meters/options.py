"""What a caller can say about meter files that the files do not."""

from dataclasses import dataclass

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import zone_named
from nilm_etl.parsing.text import check_encoding


def check_choice(option: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"{option} is one of {', '.join(choices)}; not {value!r}")


@dataclass(frozen=True)
class MeterOptions:
    timezone: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    time_column: str | None = None
    meter_column: str | None = None
    meter_per: str | None = None
    meter: str | None = None
    unit: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        check_choice("--date-order", self.date_order, ("dmy", "mdy", "ymd"))
        check_choice("--decimal", self.decimal, ("point", "comma"))
        check_choice("--meter-per", self.meter_per, ("file", "folder", "column"))
        if self.meter is not None and self.meter_per is not None:
            raise InputError("--meter and --meter-per both name the meters; give one of them")
        check_encoding(self.encoding)
        if self.timezone is not None:
            zone_named(self.timezone)
