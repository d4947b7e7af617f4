"""What the bodies, queries and answers of several endpoints share."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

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
FORMS = ("<flat>", "<by channel>")  # which pydantic puts in the place of a fault


def with_plus(time: Any) -> Any:
    """In a URL, the plus of an offset turns into a space unless it is escaped."""
    return re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", time) if isinstance(time, str) else time


class StrictQuery(BaseModel):
    # A misspelt or misplaced option would otherwise change nothing, silently.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SiteQuery(StrictQuery):
    site: SiteName = None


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
