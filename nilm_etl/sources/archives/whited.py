"""WHITED: stereo FLAC of voltage, then current, whose name gives the appliance and the measuring kit."""

import re
from collections.abc import Iterator

from nilm_etl.sources.archives.matching import take
from nilm_etl.sources.options import SourceOptions
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.tree import Tree

_NAME = re.compile(r"(?P<type>[^_]+)_(?P<model>.+)_r\d+_(?P<kit>MK\d+)_(?P<day>\d{8})(?P<time>\d{6})\.flac")
_LEFT_OUT = re.compile(r"(^|/)(Experiments|notUsed|MIXED)/", re.IGNORECASE)
_VOLTS_AND_AMPS_AT_FULL_SCALE = {
    "MK1": (1033.64, 61.4835),
    "MK2": (861.15, 60.200),
    "MK3": (988.926, 60.9562),
}


def whited_recordings(tree: Tree, options: SourceOptions) -> Iterator[Recording]:
    """The site is the physical appliance, so that evaluation never tests on a unit that it trained on."""
    found = take(tree, _NAME)
    for path in [path for path in tree if found and _LEFT_OUT.search(path)]:
        del tree[path]
    for file, name in found:
        if not _LEFT_OUT.search(file.path):
            volts, amps = _VOLTS_AND_AMPS_AT_FULL_SCALE.get(name["kit"], (None, None))
            settings = options.overridden(
                label=name["type"],
                site=f"{name['type']}_{name['model']}",
                kind="appliance",
                start_time=f"{name['day']}T{name['time']}",
                voltage_column=0,
                current_column=1,
                voltage_scale=volts,
                current_scale=amps,
            )
            yield Recording(file.path, file, settings)
