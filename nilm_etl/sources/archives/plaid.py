"""PLAID: `<id>.csv` of current, then voltage, with labels and houses in JSON. Ids differ between editions."""

import json
import posixpath
import re
from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import Any

from nilm_etl.sources.archives.matching import metadata_errors, named, nearest, take
from nilm_etl.sources.files import File
from nilm_etl.sources.options import SourceOptions
from nilm_etl.sources.recording import LabelledEvent, Recording
from nilm_etl.sources.tree import Tree

_SAMPLE_RATE = 30_000
_METADATA = re.compile(r"(meta1|meta_2014|meta_2017|metadata_(?P<edition>submetered|aggregated))\.json")
_SAMPLES = re.compile(r"(\d+)\.csv", re.IGNORECASE)
_EARLY = "2014 and 2017"
_EDITIONS_BY_FOLDER = {
    "csv": _EARLY,
    "2017": _EARLY,
    "submetered": "submetered",
    "submetered_new": "submetered",
    "aggregated": "aggregated",
}
_METADATA_NAMES = {
    _EARLY: "meta_2014.json or meta_2017.json",
    "submetered": "metadata_submetered.json",
    "aggregated": "metadata_aggregated.json",
}
_UNLISTED = "PLAID's {} is missing or has no entry for it; keep that file within the source"
_SPELLINGS = {"Iron solder": "Soldering Iron"}

Editions = dict[str, dict[str, list[File]]]  # the copies of each metadata file of each edition
Entries = dict[int, tuple[dict[str, str], tuple[LabelledEvent, ...]]]


def plaid_recordings(tree: Tree, options: SourceOptions) -> Iterator[Recording]:
    editions: Editions = {}
    for file, match in take(tree, _METADATA):
        editions.setdefault(match["edition"] or _EARLY, {}).setdefault(file.name, []).append(file)
    if not editions:
        return
    options = options.overridden(
        sample_rate=_SAMPLE_RATE, voltage_column=1, current_column=0, voltage_scale=1, current_scale=1
    )
    entries_of = cache(_read_entries)
    for file, match in named(tree, _SAMPLES):
        if edition := _edition(file, editions):
            metadata = filter(None, (nearest(copies, file) for copies in editions.get(edition, {}).values()))
            found = [entry for it in metadata if (entry := entries_of(it).get(int(match[1])))]
            if edition == "aggregated" and not found:  # as the publisher's 0.csv
                found = [({"kind": "mains"}, ())]
            settings, events = found[0] if found else ({}, ())
            problem = None if found else _UNLISTED.format(_METADATA_NAMES[edition])
            yield Recording(
                file.path,
                tree.pop(file.path),
                options.overridden(**settings),
                events=events,
                problem=problem,
            )


def _edition(file: File, editions: Editions) -> str | None:
    """By the publisher's name for the folder, or else by the one edition whose metadata lies beside it."""
    folder = file.origin.replace("\\", "/").split("/")[-2].lower().removesuffix(".zip")
    if folder in _EDITIONS_BY_FOLDER:
        return _EDITIONS_BY_FOLDER[folder]
    beside = {
        edition
        for edition, metadata in editions.items()
        for copy in chain(*metadata.values())
        if posixpath.dirname(copy.path) == posixpath.dirname(file.path)
    }
    return beside.pop() if len(beside) == 1 else None


def _read_entries(file: File) -> Entries:
    with metadata_errors(file, "PLAID"):
        content = json.loads(file.read_text())
        pairs = content.items() if isinstance(content, dict) else ((it["id"], it["meta"]) for it in content)
        return {int(number): (_settings(meta), _events(meta)) for number, meta in pairs}


def _settings(meta: dict[str, Any]) -> dict[str, str]:
    """Houses' names repeat between campaigns, so a site is the campaign and the name."""
    campaign = meta.get("header", {}).get("collection_time", "")
    site = "-".join(re.findall(r"\w+", f"{campaign} {meta['location']}".lower()))
    if "appliances" in meta:
        return {"site": site, "kind": "mains"}
    return {"site": site, "kind": "appliance", "label": _label(meta if "type" in meta else meta["appliance"])}


def _label(appliance: dict[str, Any]) -> str:
    return _SPELLINGS.get(appliance["type"], appliance["type"])


def _events(meta: dict[str, Any]) -> tuple[LabelledEvent, ...]:
    events = (
        LabelledEvent(int(sample) / _SAMPLE_RATE, switch, _label(appliance))
        for appliance in meta.get("appliances", ())
        for switch in ("on", "off")
        for sample in re.findall(r"\d+", str(appliance.get(switch, "")))
    )
    return tuple(sorted(events))
