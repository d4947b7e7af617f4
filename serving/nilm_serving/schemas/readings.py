"""What the endpoints for meters that give only watts take and give."""

from datetime import datetime
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from nilm_serving.limits import MAX_READINGS
from nilm_serving.schemas.common import Name

_MOST_WATTS = 1e9

Interval = Annotated[
    Name | None,
    Field(
        description="Of the rows, such as 10s, 15min or 1d. By default 1min, or the meter's own if longer."
    ),
]


class ReadingsBody(BaseModel):
    """One home's mains. Give `time`, or else `start_time` and `interval_s`."""

    model_config = ConfigDict(strict=True, extra="forbid")

    mains: list[Annotated[float, Field(ge=-_MOST_WATTS, le=_MOST_WATTS)] | None] = Field(
        fail_fast=True, max_length=MAX_READINGS, description="Watts. `null` is a gap."
    )
    time: list[AwareDatetime] | None = Field(
        default=None, fail_fast=True, description="The start of each reading, with its offset."
    )
    start_time: AwareDatetime | None = Field(
        default=None, description="Of the first reading, with its offset."
    )
    interval_s: float | None = Field(
        default=None, ge=0.1, le=86_400, description="From one reading to the next."
    )
    interval: Interval = None
    timezone: Name | None = Field(default=None, description="Whose days `1d` means. By default UTC.")


class ReadingsFileQuery(BaseModel):
    name: Name = Field(
        default="home.csv", description="The file's name, which names its site. It is never opened."
    )
    interval: Interval = None
    timezone: Name | None = Field(default=None, description="Of times that name no zone.")
    unit: Name | None = Field(default=None, description="Of columns that name none, such as W or kWh.")
    date_order: Name | None = Field(default=None, description="dmy, mdy or ymd.")
    decimal: Name | None = Field(default=None, description="point or comma.")
    time_column: Name | None = None
    meter_column: Name | None = None
    encoding: Name | None = Field(default=None, description="Of a text file. By default UTF-8.")


class ReadingsRow(BaseModel):
    site: str
    time: Annotated[
        datetime | str, Field(description="The interval's start. It has no offset if the file has none.")
    ]
    appliance: str
    energy_wh: float
    recorded_s: float = Field(description="The seconds of the interval that were read.")


class ReadingsSite(BaseModel):
    site: str
    interval_s: float = Field(description="Of its readings.")
    energy_wh: dict[str, float] = Field(description="By appliance. They add up to the mains.")
    notes: list[str] = Field(description="What was assumed, and what cannot be seen at that interval.")


class ReadingsAnswer(BaseModel):
    model_version: str
    sites: list[ReadingsSite]
    energy: list[ReadingsRow] = Field(description="A gap has no rows.")
    notes: list[str] = Field(description="What was left out of the file.")
