"""What a caller can say about meter files that the files do not."""

from dataclasses import dataclass

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import zone_named
from nilm_etl.parsing.text import check_encoding
from nilm_etl.parsing.units import read_unit


def check_choice(option: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"{option} is one of {', '.join(choices)}; not {value!r}")


@dataclass(frozen=True)
class MeterOptions:
    """What meter files may leave open. Each is the option of `nilm patterns` of the same name.

    Parameters
    ----------
    timezone : str, optional
        Times with no offset are read in this zone, and the others are converted to it.
    date_order : {"dmy", "mdy", "ymd"}, optional
        For dates such as 01/02/2024.
    decimal : {"point", "comma"}, optional
        For numbers such as 1,234.
    time_column, meter_column : str, optional
        The columns that hold each row's time and name its meter.
    meter_per : {"file", "folder", "column"}, optional
        What names the meters, where no column does.
    meter : str, optional
        The name of the one meter that the files are of.
    unit : str, optional
        Such as "W" or "kWh", of the columns that name none.
        By default kWh an interval, or kW for one named as power.
    encoding : str, optional
        Of text files, such as "cp1252". By default UTF-8.

    Raises
    ------
    InputError
        If a value is not one of these, or both `meter` and `meter_per` are given.
    """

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
        if self.unit is not None:
            unit = read_unit(self.unit)
            if unit is None or unit.quantity not in ("power", "energy"):
                raise InputError(f"--unit is a unit such as W, kW, Wh or kWh; not {self.unit!r}")
        check_encoding(self.encoding)
        if self.timezone is not None:
            zone_named(self.timezone)
