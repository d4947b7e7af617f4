"""What `/disaggregate` takes and gives."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag

from nilm_serving.schemas.captures import CaptureQuery
from nilm_serving.schemas.common import FORMS, MainsFrequency, Name, SampleRate, Samples, SiteName, with_plus


def _form_of(samples: object) -> str:
    return FORMS[isinstance(samples, list) and bool(samples) and isinstance(samples[0], list)]


ChannelSamples = Annotated[
    Annotated[Samples, Tag(FORMS[0])] | Annotated[list[Samples], Field(fail_fast=True), Tag(FORMS[1])],
    Discriminator(_form_of),
]
StartTime = Annotated[
    Annotated[AwareDatetime, Field(strict=False), BeforeValidator(with_plus)] | None,
    Field(description="Of this chunk's first sample, with its offset. It tells gaps and repeats."),
]
Supply = Annotated[
    Literal["single", "split", "two", "three"] | None, Field(description="By default the voltages tell.")
]
More = Annotated[bool, Field(description="True for every chunk of a live feed but the last.")]


class MainsBody(BaseModel):
    """A stretch of mains, or one chunk of a live feed. `null` is a lost sample."""

    model_config = ConfigDict(strict=True)

    voltage: ChannelSamples = Field(description="Volts: flat, or a list for each channel.")
    current: ChannelSamples = Field(description="Amps: flat, or a list for each channel.")
    sample_rate: SampleRate
    mains_frequency: MainsFrequency = None
    site: SiteName = None
    channels: list[Name] | None = Field(default=None, description="Their names. By default 1, 2 and 3.")
    supply: Supply = None
    start_time: StartTime = None
    more: More = False
    state: str | None = Field(default=None, description="That of the last answer, and null at first.")


class MainsQuery(CaptureQuery):
    """For the binary form. With JSON, only `site` may stand in the URL."""

    channels: Name | None = Field(
        default=None, description="Their names with commas between, or their count."
    )
    voltages: int | None = Field(default=None, ge=1, description="1, if one voltage serves all channels.")
    supply: Supply = None
    start_time: StartTime = None
    more: More = False
    state_bytes: int = Field(default=0, ge=0, description="The body begins with a state of this length.")


class MainsEvent(BaseModel):
    time: AwareDatetime | None = Field(description="Null without a `start_time`.")
    channel: str = Field(description="A load across channels has all their names, as in `L1+L2`.")
    offset_s: float = Field(description="From the first sample of the first chunk.")
    switch: Literal["on", "off"]
    delta_power_w: float
    predicted: str
    confidence: float
    unknown: bool
    unknown_reason: str | None
    delta_reactive_var: float
    inrush_ratio: float | None = Field(description="Highest over settled RMS current. Null for `off`.")
    settling_time_s: float


class MainsEnergy(BaseModel):
    appliance: str = Field(description="A type, or always_on, unknown or generation.")
    energy_wh: float


class RunningAppliance(BaseModel):
    appliance: str = Field(description="A type, or unknown: the name that its energy has.")
    predicted: str | None = Field(description="The best guess. Null for power that no event explains.")
    confidence: float | None
    unknown: bool
    power_w: float
    start: AwareDatetime | None = Field(description="Null without a `start_time`.")
    offset_s: float = Field(description="Its start, from the first sample of the first chunk.")
    start_seen: bool = Field(description="False if it was not seen to switch on.")
    channel: str


class MainsAnswer(BaseModel):
    events: list[MainsEvent] = Field(description="Those that this chunk has decided.")
    energy: list[MainsEnergy] = Field(description="Since the first chunk.")
    running: list[RunningAppliance] = Field(description="What is on now, beyond the always-on floor.")
    power_w: float | None = Field(description="Of the last second or two. Null while there is no mains.")
    always_on_w: float
    duration_s: float = Field(description="Since the first chunk, gaps included.")
    repeated_s: float = Field(description="How much of this chunk came before, and was left out.")
    problems: list[str] = Field(description="Sentences on channels that are dead, reversed or clipped.")
    state: str | None = Field(description="Send it with the next chunk. Null unless `more` was true.")
    model_version: str
