"""What the endpoints take and give. Requests are checked against these, and OpenAPI is written from them."""

import re
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag

from nilm_serving.limits import MAX_JSON_SAMPLES, MAX_NAME_LENGTH

Samples = Annotated[list[float | None], Field(fail_fast=True, max_length=MAX_JSON_SAMPLES)]
SampleRate = Annotated[float, Field(gt=0, description="Samples a second, from 2,000.")]
MainsFrequency = Annotated[float | None, Field(gt=0, description="50 or 60. Measured when left out.")]
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
SiteName = Annotated[
    Name | None, Field(description="Use this site's answers. It needs a key that opens the site.")
]
FileColumns = Annotated[
    list[str] | None, Field(description="Of an uploaded file, as `voltage_column` and the like take them.")
]


class CaptureBody(BaseModel):
    """Simultaneous samples of one channel, at least one mains period long. `null` is a lost sample."""

    model_config = ConfigDict(strict=True)

    voltage: Samples = Field(description="Volts.")
    current: Samples = Field(description="Amps.")
    sample_rate: SampleRate
    mains_frequency: MainsFrequency = None
    site: SiteName = None


FORMS = ("<flat>", "<by channel>")  # which pydantic puts in the place of a fault


def _form_of(samples: object) -> str:
    return FORMS[isinstance(samples, list) and bool(samples) and isinstance(samples[0], list)]


def _with_plus(time: object) -> object:
    """In a URL, the plus of an offset turns into a space unless it is escaped."""
    return re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", time) if isinstance(time, str) else time


ChannelSamples = Annotated[
    Annotated[Samples, Tag(FORMS[0])] | Annotated[list[Samples], Field(fail_fast=True), Tag(FORMS[1])],
    Discriminator(_form_of),
]
StartTime = Annotated[
    Annotated[AwareDatetime, Field(strict=False), BeforeValidator(_with_plus)] | None,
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


class StrictQuery(BaseModel):
    # A misspelt or misplaced option would otherwise change nothing, silently.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SiteQuery(StrictQuery):
    site: SiteName = None


class CaptureQuery(SiteQuery):
    sample_rate: float | None = Field(
        default=None, gt=0, description="Needed with the binary form, and only there."
    )
    mains_frequency: float | None = Field(default=None, gt=0, description="Only with the binary form.")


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


class ShowCycle(StrictQuery):
    show_cycle: bool = Field(default=False, description="Add the averaged cycle that the model saw.")


class IdentifyQuery(ShowCycle, CaptureQuery):
    pass


class RecordingQuery(ShowCycle, SiteQuery):
    name: Name = Field(
        description="The file's name, whose ending tells its format. It is never opened.",
        examples=["kettle.csv"],
    )
    sample_rate: float | None = Field(default=None, gt=0, description="Where the file gives none.")
    mains_frequency: MainsFrequency = None
    time_column: Name | None = Field(default=None, description="A name, or an index from 0.")
    voltage_column: Name | None = Field(default=None, description="A name, or an index from 0.")
    current_column: Name | None = Field(default=None, description="A name, or an index from 0.")
    voltage_scale: float | None = Field(default=None, description="Volts for each unit in the file.")
    current_scale: float | None = Field(default=None, description="Amps for each unit in the file.")
    encoding: Name | None = Field(default=None, description="Of a text file that is not UTF-8, as in cp1252.")
    timezone: Name | None = Field(default=None, description="Of a time column in which the clocks change.")


class MemberVote(BaseModel):
    name: str
    vote: str = Field(description="The type that this member finds most probable.")
    entropy: float = Field(description="Of its probabilities. Lower is surer.")
    weight: float = Field(description="Its share in the answer. The weights add up to 1.")


class CycleMeasurements(BaseModel):
    """Of the averaged cycle."""

    frequency_hz: float
    v_rms: float
    i_rms: float
    active_power_w: float
    reactive_power_var: float
    power_factor: float
    i_thd: float


class AveragedCycle(BaseModel):
    """One period, from the rising zero of the voltage."""

    voltage: list[float]
    current: list[float]


class IdentifyAnswer(BaseModel):
    predicted: str = Field(description="Always the best guess.")
    confidence: float
    unknown: bool = Field(description="True when the guess should not be trusted.")
    unknown_reason: str | None
    appliances: list[str] = Field(description="The types that are surely running, largest first.")
    appliance_powers_w: list[float] = Field(description="The watts of each.")
    probabilities: dict[str, float]
    members: list[MemberVote]
    measurements: CycleMeasurements
    flags: list[str] = Field(description="Any of clipped, dropout, voltage_dip and reversed_probe.")
    model_version: str
    cycle: AveragedCycle | None = Field(default=None, description="With `show_cycle=true`.")
    columns: FileColumns = None


class BulkRow(BaseModel):
    """A row of `nilm score`, with `probability_TYPE`, `MEMBER_vote`, `MEMBER_entropy` and `MEMBER_weight`."""

    model_config = ConfigDict(extra="allow")

    recording: str
    channel: str | None
    predicted: str | None
    confidence: float | None
    unknown: bool | None
    unknown_reason: str | None
    appliances: list[str] | None
    appliance_powers_w: list[float] | None
    flags: list[str] | None = Field(description="Null for cycles that came without the lake's flag columns.")
    model_version: str | None
    error: str | None = Field(description="Why this item has no answer.")


class BulkAnswer(BaseModel):
    items: list[BulkRow]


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


class ModelCard(BaseModel):
    """The model's types, members, training supply and evaluation."""

    model_config = ConfigDict(extra="allow")

    version: str


class SimulatedAppliances(BaseModel):
    examples: list[str] = Field(description="Simulated appliances. `/examples/NAME` is a body for /identify.")


class ErrorAnswer(BaseModel):
    error: str = Field(description="The cause and, where known, the fix.")
    cause: str | None = Field(default=None, description="With `missing`: the cause alone, without the fix.")
    missing: list[str] | None = Field(default=None, description="Every parameter that a file still needs.")
    columns: FileColumns = None
