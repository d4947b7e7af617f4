"""BLOND: HDF5 files of three-phase mains (`clear`) and of six-socket strips (`medal-<n>`)."""

import re
from collections.abc import Iterator

from nilm_etl.sources.archives.matching import take
from nilm_etl.sources.options import SourceOptions
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.tree import Tree

_SAMPLES = re.compile(
    r"(?P<unit>clear|medal-\d+)-(?P<date>\d{4}-\d\d-\d\d)T(?P<time>[\d.:-]+)T(?P<zone>[+-]\d\d:?\d\d)-\d+\.hdf5"
)
_SUMMARIES = re.compile(r"summary-\d{4}-\d\d-\d\d-(clear|medal-\d+)\.hdf5")  # one value a second


def blond_recordings(tree: Tree, options: SourceOptions) -> Iterator[Recording]:
    """The HDF5 reader pairs the channels and applies each one's `calibration_factor`."""
    found = take(tree, _SAMPLES)
    if found:
        take(tree, _SUMMARIES)
    for file, name in found:
        is_mains = name["unit"] == "clear"
        start_time = f"{name['date']}T{name['time'].replace('-', ':')}{name['zone']}"
        settings = options.overridden(
            site=name["unit"], kind="mains" if is_mains else None, start_time=start_time
        )
        mains_rate, strip_rate = (250_000, 50_000) if "BLOND-250" in file.origin else (50_000, 6_400)
        yield Recording(file.path, file, settings, usual_sample_rate=mains_rate if is_mains else strip_rate)
