"""What the routes under `/sites` take and give."""

from datetime import date, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from nilm_serving.limits import MAX_PAGE_ROWS, PAGE_ROWS
from nilm_serving.schemas.common import Name, StrictQuery


class PageQuery(StrictQuery):
    limit: int = Field(
        default=PAGE_ROWS,
        ge=1,
        le=MAX_PAGE_ROWS,
        description="The most rows in a page. Rows of one time are never split, so they alone may be more.",
    )
    cursor: str | None = Field(default=None, description="The last page's `next_cursor`.")


class HistoryQuery(PageQuery):
    start: Name | None = Field(default=None, description="A date or a time. Default: the first.")
    end: Name | None = Field(default=None, description="A date or a time, which is left out. Default: none.")
    timezone: Name | None = Field(
        default=None, description="Such as Europe/Berlin. Default: the site's own, or UTC."
    )
    site: Name | None = Field(
        default=None, description="With `-` in the path, for a name that a browser or proxy would alter."
    )


class EnergyQuery(HistoryQuery):
    interval: Name = Field(
        default="day", description="day, week, month, year, or a part of a day such as 15min or 1h."
    )


class Paged(BaseModel):
    next_cursor: str | None = Field(description="Send it as `cursor` for the next page. Null on the last.")


class ListedSite(BaseModel):
    site: str
    first_sample: datetime | None
    last_sample: datetime | None = Field(description="The end of the newest mains that it delivered.")


class SitesPage(Paged):
    sites: list[ListedSite]


class PageOfSite(Paged):
    site: str
    timezone: str


class EnergyRow(BaseModel):
    time: datetime = Field(description="The interval's start.")
    end: datetime
    appliance: str = Field(description="A type, a numbered load, or always_on, unknown or generation.")
    energy_wh: float = Field(description="In the time that was recorded. Negative only for generation.")
    coverage: float = Field(description="The share of the interval that was recorded, from 0 to 1.")
    partial: bool = Field(description="Some of the interval was not recorded, or lies outside the span.")
    trusted: bool = Field(description="False if a channel was clipped or left out at some time in it.")
    pending: bool = Field(description="Its mains is new or corrected, and is not in this figure yet.")


class EnergyPage(PageOfSite):
    energy: list[EnergyRow]


class EventRow(BaseModel):
    """With the other columns of the lake's `events`."""

    model_config = ConfigDict(extra="allow")

    time: datetime
    switch: Literal["on", "off"]
    delta_power_w: float
    predicted: str
    unknown: bool


class EventsPage(PageOfSite):
    events: list[EventRow]


class ChannelHealthRow(BaseModel):
    """With the other columns of the lake's `health`."""

    model_config = ConfigDict(extra="allow")

    channel: str
    day: date
    covered_s: float
    problem: str | None = Field(description="A sentence. Null when all is well.")


class HealthPage(PageOfSite):
    health: list[ChannelHealthRow]
