"""UK-DALE's 16 kHz mains: an hour of voltage, then current, in each FLAC file."""

import configparser
import math
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.sources.archives.matching import metadata_errors, nearest, take
from nilm_etl.sources.files import File
from nilm_etl.sources.options import SourceOptions, how_to_give
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.tree import Tree

_SAMPLES = re.compile(r"vi-(?P<seconds>\d{9,10})_(?P<fraction>\d+)\.flac")
_CALIBRATION = re.compile(r"calibration_house_(\d+)\.cfg")
_ADC_STEPS = {1: 2**31, 2: 2**31, 5: 2**15}
_MAINS_HZ = 50


class _Calibration(NamedTuple):
    volts_per_step: float
    amps_per_step: float
    current_lead_degrees: float = 0.0  # as the sensors show it for a resistive load


_PUBLISHED = {
    1: _Calibration(1.90101491444e-7, 4.9224284384e-8),
    2: _Calibration(1.88296904357e-7, 4.77518864497e-8),
}


def ukdale_recordings(tree: Tree, options: SourceOptions) -> Iterator[Recording]:
    found = take(tree, _SAMPLES)
    calibrations = take(tree, _CALIBRATION) if found else []
    read_calibration = cache(_read_calibration)
    for file, name in found:
        house = _house(file, {int(number[1]) for _, number in calibrations})
        calibration = nearest([it for it, number in calibrations if int(number[1]) == house], file)
        factors = read_calibration(calibration) if calibration else _PUBLISHED.get(house)
        volts = amps = None
        if factors and (steps := _ADC_STEPS.get(house)):
            volts, amps = factors.volts_per_step * steps, factors.amps_per_step * steps
        settings = options.overridden(
            site=f"house_{house}" if house else None,
            kind="mains",
            start_time=f"{name['seconds']}.{name['fraction']}",
            voltage_column=0,
            current_column=1,
            voltage_scale=volts,
            current_scale=amps,
        )
        lead_s = factors.current_lead_degrees / 360 / _MAINS_HZ if factors else 0.0
        yield Recording(
            file.path, file, settings, current_lead_s=lead_s, problem=_missing_calibration(settings)
        )


def _house(file: File, calibrated: set[int]) -> int:
    """From the file's folders, or else from the only calibration at hand; 0 if neither tells."""
    in_path = re.findall(r"\bhouse_(\d+)\b", file.origin)
    if in_path:
        return int(in_path[-1])
    return calibrated.pop() if len(calibrated) == 1 else 0


def _missing_calibration(options: SourceOptions) -> str | None:
    if options.voltage_scale and options.current_scale:
        return None
    return (
        "UK-DALE needs the folder house_<n>, and calibration_house_<n>.cfg within the source; else "
        + how_to_give("voltage_scale", "current_scale")
    )


def _read_calibration(file: File) -> _Calibration:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(file.read_text(), file.name)
    except configparser.Error as error:
        raise InputError(f"{file.origin}: {error}") from None
    with metadata_errors(file, "UK-DALE"):
        section = parser["Calibration"]
        lead = float(section.get("phase_difference", "nan"))  # the recorder writes nan if it found none
        steps = float(section["volts_per_adc_step"]), float(section["amps_per_adc_step"])
        return _Calibration(*steps, 0.0 if math.isnan(lead) else lead)
