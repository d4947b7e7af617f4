"""What the endpoints under `/identify` take and give."""

from pydantic import BaseModel, ConfigDict, Field

from nilm_serving.schemas.common import (
    FileColumns,
    MainsFrequency,
    Name,
    SampleRate,
    Samples,
    SiteName,
    SiteQuery,
    StrictQuery,
)


class CaptureBody(BaseModel):
    """Simultaneous samples of one channel, at least one mains period long. `null` is a lost sample."""

    model_config = ConfigDict(strict=True)

    voltage: Samples = Field(description="Volts.")
    current: Samples = Field(description="Amps.")
    sample_rate: SampleRate
    mains_frequency: MainsFrequency = None
    site: SiteName = None


class CaptureQuery(SiteQuery):
    sample_rate: float | None = Field(
        default=None, gt=0, description="Needed with the binary form, and only there."
    )
    mains_frequency: float | None = Field(default=None, gt=0, description="Only with the binary form.")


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
