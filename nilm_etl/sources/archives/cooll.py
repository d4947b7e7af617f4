"""COOLL: a FLAC file of voltage and one of current for each recording, with scales and names in two lists."""

import re
from collections.abc import Iterator
from functools import cache

from nilm_etl.sources.archives.matching import metadata_errors, nearest, take
from nilm_etl.sources.files import File
from nilm_etl.sources.options import SourceOptions
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.tree import Tree

_SAMPLES = re.compile(r"scenario(?P<quantity>[CV])1_(?P<number>\d+)\.flac")
_SCALES, _NAMES = "scaleFactors.txt", "appliances_and_action_delays.txt"
_UNLISTED = f"COOLL's {_SCALES} or {_NAMES} is missing or has no line for it; keep both within the source"
_CONFIGURATION = re.compile(r"scenario1_\d+\.txt")
_APPLIANCE = re.compile(r"^\s*(?P<number>\d+):\s*(?P<unit>(?P<type>\S+?)_\d+)_\d+ms", re.MULTILINE)

Settings = dict[int, dict[str, object]]


def cooll_recordings(tree: Tree, options: SourceOptions) -> Iterator[Recording]:
    """A pair is named after its current file. The site is the physical appliance."""
    found = take(tree, _SAMPLES)
    if not found:
        return
    take(tree, _CONFIGURATION)
    lists = {
        name: [file for file, _ in take(tree, re.compile(re.escape(name)))] for name in (_SCALES, _NAMES)
    }
    halves: dict[tuple[str, int], list[File]] = {}
    for file, name in found:
        halves.setdefault((name["quantity"], int(name["number"])), []).append(file)
    read_settings = cache(_read_settings)
    for file, name in found:
        number, is_current = int(name["number"]), name["quantity"] == "C"
        other = nearest(halves.get(("V" if is_current else "C", number), []), file)
        scales, names = (nearest(copies, file) for copies in lists.values())
        if other is None:
            missing = f"scenario{'V' if is_current else 'C'}1_{number}.flac"
            yield Recording(file.path, file, options, problem=f"its other half, {missing}, is missing")
        elif is_current:
            settings = read_settings(scales, names).get(number) if scales and names else None
            problem = None if settings else _UNLISTED
            yield Recording(file.path, file, options.overridden(**settings or {}), other, problem=problem)


def _read_settings(scales: File, names: File) -> Settings:
    with metadata_errors(scales, "COOLL"):
        lines = enumerate(scales.read_text().strip().splitlines(), start=1)
        factors = {
            number: (float(amps), float(volts)) for number, line in lines for amps, volts in [line.split()]
        }
    return {
        number: {
            "label": appliance["type"],
            "site": appliance["unit"],
            "kind": "appliance",
            "current_column": 0,
            "voltage_column": 1,
            "current_scale": factors[number][0],
            "voltage_scale": factors[number][1],
        }
        for appliance in _APPLIANCE.finditer(names.read_text())
        if (number := int(appliance["number"])) in factors
    }
