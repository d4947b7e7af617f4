"""The settings file of the scheduled flows: TOML, overridden by `NILM_*` environment variables."""

import re
import tomllib
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsError

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import as_location, local_path, without_credentials
from nilm_etl.meters import MeterOptions
from nilm_etl.parsing.dates import zone_named
from nilm_etl.sources import SourceOptions
from nilm_models.training.recipes import find_recipe

# In these a name before the @ is a container's or a user's. Elsewhere it may be a token.
_ACCOUNT_NAME = re.compile(r"\b((?:abfss?|az|s?ftp|ssh|smb|hdfs)://)[^/:@]*@")


def _location(text: str) -> str:
    """A URL free of secrets, or an absolute path: a scheduled run starts in a folder of its own."""
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError(
            "in double quotes a backslash starts a code such as \\n; write / or use single quotes"
        )
    if "://" not in (text := as_location(text)):
        return str(Path(text).expanduser().resolve())
    unnamed = _ACCOUNT_NAME.sub(r"\1", text)
    if without_credentials(unnamed) != unnamed:
        raise ValueError("Prefect stores and shows settings, so put credentials in the worker's environment")
    return text


def _cron(text: str) -> str:
    from prefect.schedules import Cron

    Cron(text)
    return text


def _zone(name: str) -> str:
    zone_named(name)
    return name


def _interval(text: str) -> str:
    from nilm_etl.parsing.intervals import interval_seconds

    interval_seconds(text)
    return text


Location = Annotated[str, Field(min_length=1), AfterValidator(_location)]
Schedule = Annotated[str, AfterValidator(_cron)]


class _SettingsGroup(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_default=True)


class Job(_SettingsGroup):
    cron: Schedule
    timeout_hours: float = Field(default=6, gt=0)


class Nightly(Job):
    cron: Schedule = "0 2 * * *"
    cycles: PositiveInt | Literal["all"] | None = None
    scores: Location = "scores.parquet"
    overdue_hours: float | None = Field(default=None, ge=0)


class Weekly(Job):
    cron: Schedule = "0 4 * * 0"
    recipe: Annotated[str, AfterValidator(lambda name: find_recipe(name).name)] = "default"
    held_out_share: float = Field(default=0.2, gt=0, le=0.5)


class Disaggregation(Job):
    cron: Schedule = "0 3 * * *"
    source: Location
    out: Location
    interval: Annotated[str, AfterValidator(_interval)] = "1min"
    source_options: SourceOptions = SourceOptions()


class Patterns(Job):
    cron: Schedule = "0 6 * * 1"
    files: Annotated[list[Location], Field(min_length=1)] | None = None
    out: Location = "patterns"
    state: Location | None = None
    options: dict[str, Any] = {}


class Reporting(Job):
    cron: Schedule = "0 7 * * *"
    out: Location = "report"
    tariff: Location | None = None
    days: PositiveInt | None = None


class MeterReadings(_SettingsGroup):
    source: Location
    model: Location | None = None
    options: MeterOptions = MeterOptions()


class Settings(_SettingsGroup):
    """Everything that the scheduled flows need. docs/operations.md explains each setting."""

    source: Location | None = None
    lake: Location = "lake"
    registry: Location = "models"
    source_options: SourceOptions = SourceOptions()
    workers: int | None = Field(default=None, ge=1)
    scheduler: Annotated[str, Field(min_length=1)] | None = None
    name: str = Field(default="default", pattern=r"^[a-z0-9-]+$")
    work_pool: str = Field(default="nilm", pattern=r"^[\w.-]+$")
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    retries: int = Field(default=2, ge=0)
    retry_delay_seconds: float = Field(default=300, ge=0)
    nightly: Nightly = Field(default_factory=Nightly)
    readings: MeterReadings | None = None
    weekly: Weekly = Field(default_factory=Weekly)
    disaggregation: Disaggregation | None = None
    patterns: Patterns | None = None
    report: Reporting | None = None

    @property
    def compute(self) -> Compute:
        return Compute(self.workers, self.scheduler)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.source is None and self.readings is None:
            raise ValueError("source is required, unless there is a [readings] section")
        return self

    @model_validator(mode="after")
    def _check_pattern_options(self) -> Self:
        if self.patterns is not None:
            from inspect import signature

            from nilm_models.patterns.tracking import track_patterns

            known = set(signature(track_patterns).parameters) - {"files", "lake", "out", "state", "compute"}
            if unknown := sorted(set(self.patterns.options) - known):
                raise ValueError(f"patterns.options has {unknown[0]!r}; it takes {', '.join(sorted(known))}")
        return self


class _Overrides(Settings, BaseSettings):
    model_config = {"env_prefix": "NILM_", "env_nested_delimiter": "__", "env_ignore_empty": True}

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return sources["env_settings"], sources["init_settings"]


def read_settings(path: str | Path) -> Settings:
    """Read the file, with relative paths taken from its folder."""
    path = local_path(path, "the settings file")
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        with chdir(path.parent):
            return Settings(**dict(_Overrides(**written)))
    except FileNotFoundError:
        raise InputError(f'{path} does not exist. Write it, with at least: source = "FOLDER"') from None
    except SettingsError as error:
        raise InputError(f"a NILM_ variable cannot be read: {error}") from None
    except ValidationError as error:
        # Pydantic's own message repeats the values, which may hold a password.
        faults = (_describe(fault["loc"], fault["type"], fault["msg"]) for fault in error.errors())
        raise InputError(f"{path}: {'; '.join(faults)}") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Put text in quotes") from error


def _describe(place: tuple[int | str, ...], kind: str, message: str) -> str:
    if kind == "extra_forbidden":
        message = "there is no such setting. Check its spelling, and the [section] that it stands under"
    return ": ".join(filter(None, [".".join(map(str, place)), message.removeprefix("Value error, ")]))
