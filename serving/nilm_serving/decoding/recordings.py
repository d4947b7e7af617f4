"""One uploaded file, read as `nilm score` reads it. A refusal asks at once for all that the file needs."""

from dataclasses import dataclass, field

import numpy as np

from nilm_etl.core.errors import InputError, MissingOptions
from nilm_etl.signal.supply import LEAST_VOLTS
from nilm_etl.sources import SourceOptions, Upload, read_upload
from nilm_etl.sources.columns import Column, role_of
from nilm_etl.sources.formats.settings import LOWEST_RATE_HZ
from nilm_etl.sources.low_rate import HoldsReadings
from nilm_etl.sources.options import RECORDING_OPTIONS
from nilm_etl.sources.selection import choice_for
from nilm_etl.sources.upload import uploaded_recording
from nilm_etl.sources.waveforms import read_columns
from nilm_serving import limits
from nilm_serving.decoding.captures import DecodedCapture
from nilm_serving.decoding.isolation import isolated
from nilm_serving.schemas.captures import RecordingQuery

_COLUMNS, _SCALES = ("voltage_column", "current_column"), ("voltage_scale", "current_scale")
_STAND_INS = {"sample_rate": LOWEST_RATE_HZ, **dict.fromkeys(_SCALES, 1.0)}
_MOST_LISTED_COLUMNS = 200  # later ones can still be named
_UNSCALED = "the samples are not in volts and amps"


@dataclass
class FileFindings:
    """What came of reading a file. With anything `missing`, the `upload` was read with stand-ins."""

    given: SourceOptions
    columns: tuple[Column, ...] = ()
    upload: Upload | None = None
    missing: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    fault: str = ""  # one that names no option

    def ask_for(self, options: tuple[str, ...], cause: str) -> list[str]:
        """Returns those that are neither given nor asked for yet."""
        new = [it for it in options if getattr(self.given, it) is None and it not in self.missing]
        if new and cause not in self.causes:
            self.causes.append(cause)
        self.missing += new
        return new


def read_recording(body: bytes, query: RecordingQuery) -> tuple[DecodedCapture, list[str]]:
    """The samples, and the file's columns as the options take them."""
    options = SourceOptions(**query.model_dump(exclude={"name", "show_cycle", "site"}))
    found = isolated(_read, body, query.name, options)
    columns = [choice_for(at, found.columns) for at in range(min(len(found.columns), _MOST_LISTED_COLUMNS))]
    if found.missing:
        cause, missing = "; ".join(found.causes), [it for it in RECORDING_OPTIONS if it in found.missing]
        message = f"{query.name}: {cause}. Give in the URL: {', '.join(missing)}."
        raise limits.Refusal(400, message, cause=cause, missing=missing, columns=columns)
    if (upload := found.upload) is None:
        raise limits.Refusal(400, found.fault, columns=columns)
    capture = DecodedCapture(upload.voltage[0], upload.current[0], upload.sample_rate, upload.mains_frequency)
    return capture, columns


def _read(body: bytes, name: str, options: SourceOptions) -> FileFindings:
    """A reader stops at the first option that it lacks. So it gets a stand-in for that, and reads on."""
    found = FileFindings(options)
    while found.upload is None:
        try:
            found.columns = found.columns or read_columns(uploaded_recording(body, name, options))
            found.upload = _one_channel(read_upload(body, name, options, max_samples=limits.MAX_SAMPLES))
        except MissingOptions as error:
            new = found.ask_for(*_question(error, found))
            if not (stand_ins := _stand_ins(new, options, found.columns)):
                found.fault = f"{name}: {error.cause}"
                return found
            options = options.overridden(**stand_ins)
        except HoldsReadings:
            raise
        except InputError as error:
            found.fault = str(error)
            return found
    _ask_for_scales(found, found.upload)
    return found


def _one_channel(upload: Upload) -> Upload:
    if len(upload.channels) > 1:
        cause = f"the file has the channels {', '.join(upload.channels)}, and only one can be identified"
        raise MissingOptions(cause, cause, _COLUMNS)
    return upload


def _question(error: MissingOptions, found: FileFindings) -> tuple[tuple[str, ...], str]:
    in_volts = [column.name[:40] for column in found.columns if role_of(column) == "voltage"]
    if error.options == ("current_column",) and len(in_volts) > 1:  # as on an oscilloscope
        return _COLUMNS, f"cannot tell the voltage from the current among {', '.join(in_volts[:20])}"
    if found.missing and error.options[0] in _SCALES:  # its own words may be of a column that stands in
        return error.options, _UNSCALED
    return error.options, error.cause


def _stand_ins(names: list[str], options: SourceOptions, columns: tuple[Column, ...]) -> dict[str, object]:
    values: dict[str, object] = {name: _STAND_INS[name] for name in names if name in _STAND_INS}
    taken = {options.voltage_column, options.current_column}
    roles = {choice_for(at, columns): role_of(it) for at, it in enumerate(columns[:_MOST_LISTED_COLUMNS])}
    probes = ["voltage"] if list(roles.values()).count("voltage") > 1 else []
    for name in (name for name in _COLUMNS if name in names):
        likeliest = (name.removesuffix("_column"), *probes, None)
        fitting = (it for role in likeliest for it in roles if roles[it] == role and it not in taken)
        if choice := next(fitting, None):
            taken.add(choice)
            values[name] = choice
    return values


def _ask_for_scales(found: FileFindings, upload: Upload) -> None:
    """Floats pass for volts and amps, and only the voltage's level shows when they are not."""
    volts, amps = (np.nanmax(np.abs(samples), initial=0) for samples in (upload.voltage, upload.current))
    if volts > 0 and max(volts, amps) < LEAST_VOLTS and found.given.voltage_scale is None:
        found.ask_for(_SCALES, _UNSCALED)
