"""Green Button XML (NAESB ESPI) as a long table.

An Atom feed holds the resources. Links tie each block of readings to its type and its usage point; where a
feed has none, the nearest before it are meant.
"""

from datetime import datetime, timedelta
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.meters.tables.cells import MeterTable

_UNITS = {
    "72": "Wh",
    "38": "W",
    "73": "VArh",
    "63": "VAr",
    "71": "VAh",
    "61": "VA",
    "169": "therms",
    "42": "m3",
}
_FLOWS = {"19": "export", "4": "net"}  # any other is delivered to the site
_ELECTRICITY = (None, "0", "1", "2")  # commodities: none given, and metered on either side of a transformer
_NO_RULE = 0xFFFFFFFF


class _Resource(NamedTuple):
    element: Element
    title: str
    own: str  # its address
    related: tuple[str, ...]


def green_button_table(text: str) -> MeterTable:
    from defusedxml import DefusedXmlException, ElementTree

    try:
        feed = ElementTree.fromstring(text.lstrip())
    except DefusedXmlException:
        raise InputError(
            "the XML declares entities, which no meter export needs; they are not read. Download it again"
        ) from None
    except ParseError as error:
        raise InputError(f"not whole XML ({error}); if it is a web page, save its table as CSV") from None
    for element in feed.iter():
        element.tag = element.tag.rpartition("}")[2]
    resources = [found for entry in feed.findall(".//entry") or [feed] for found in _resources(entry)]
    try:
        blocks = [
            _block(at, resources) for at, it in enumerate(resources) if it.element.tag == "IntervalBlock"
        ]
        cells = pd.DataFrame(
            [row for block in blocks for row in block],
            columns=["meter", "flow", "unit", "start", "duration", "value"],
        )
        if cells.empty:
            raise InputError(
                "of XML only Green Button is read, and this has no IntervalReading; save it as CSV"
            )
        cells["start"] = _local_times(cells["start"].to_numpy(), feed.find(".//LocalTimeParameters"))
    except (ValueError, OverflowError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"not valid Green Button XML ({error}). Download it again, or as CSV") from None
    cells = cells.rename(columns={"flow": "channel"})
    return MeterTable(cells if cells["meter"].nunique() > 1 else cells.drop(columns="meter"))


def _resources(entry: Element) -> list[_Resource]:
    links = [(link.get("rel"), link.get("href", "").rstrip("/")) for link in entry.findall("link")]
    own = next((href for wanted in ("self", "up") for rel, href in links if rel == wanted), "")
    related = tuple(href for rel, href in links if rel == "related")
    kinds = ("UsagePoint", "MeterReading", "ReadingType", "IntervalBlock")
    return [
        _Resource(it, entry.findtext("title", "").strip(), own, related)
        for it in entry.iter()
        if it.tag in kinds
    ]


def _nearest(
    tag: str, at: int, resources: list[_Resource], below: str = "", named: tuple[str, ...] = ()
) -> _Resource | None:
    """The resource that `below` lies under or that `named` lists; else the last before `at`, or the first."""
    found = [(place, it) for place, it in enumerate(resources) if it.element.tag == tag]
    linked = [
        it
        for _, it in found
        if (it.own and it.own in named)
        or any(link and f"{below}/".startswith(f"{link}/") for link in (it.own, *it.related))
    ]
    before = [it for place, it in found if place < at]
    return next(iter(linked or before[::-1] or [it for _, it in found]), None)


def _block(at: int, resources: list[_Resource]) -> list[tuple]:
    block = resources[at]
    reading = _nearest("MeterReading", at, resources, block.own)
    kind = _nearest("ReadingType", at, resources, named=reading.related if reading else ())
    point = _nearest("UsagePoint", at, resources, reading.own if reading else block.own)
    about = {it.tag: (it.text or "").strip() for it in (kind.element if kind else ())}
    service = point.element.findtext("ServiceCategory/kind", "0").strip() if point else "0"
    is_electricity = service == "0" and about.get("commodity") in _ELECTRICITY
    name = _FLOWS.get(about.get("flowDirection", ""), "delivered") if is_electricity else "gas or water"
    unit = _UNITS.get(about["uom"], "other") if "uom" in about else block.element.findtext(".//unitOfMeasure")
    if unit == "other":
        name = "gas or water" if not is_electricity else "reactive or other"
    scale = 10.0 ** int(about.get("powerOfTenMultiplier") or 0)
    points = [it for it in resources if it.element.tag == "UsagePoint"]
    is_own_title = point and point.title and sum(it.title == point.title for it in points) == 1
    meter = (
        ""
        if point is None
        else point.title
        if is_own_title
        else point.own.rpartition("/")[2] or str(points.index(point) + 1)
    )
    return [
        (
            meter,
            name,
            unit,
            int(float(it.findtext("timePeriod/start", ""))),
            int(it.findtext("timePeriod/duration") or 0),
            float(it.findtext("value") or "nan") * scale,
        )
        for it in block.element.iter("IntervalReading")
    ]


def _local_times(starts: np.ndarray, local: Element | None) -> pd.Series:
    """Unix times, written with the offset that the feed's own rules give them."""
    standard, saving = (
        int(local.findtext(it) or 0) if local is not None else 0 for it in ("tzOffset", "dstOffset")
    )
    clock = (starts + standard).astype("M8[s]")
    offsets = np.full(len(starts), standard)
    rules = [
        int(local.findtext(it) or f"{_NO_RULE:x}", 16)
        for it in ("dstStartRule", "dstEndRule")
        if local is not None
    ]
    years = clock.astype("M8[Y]").astype(int) + 1970
    for year in np.unique(years).tolist() if saving and all(0 < rule < _NO_RULE for rule in rules) else ():
        begins, ends = np.array(
            [_change(rules[0], year), _change(rules[1], year) - timedelta(seconds=saving)], "M8[s]"
        )
        is_summer = (
            (clock >= begins) & (clock < ends) if begins < ends else (clock >= begins) | (clock < ends)
        )
        offsets[is_summer & (years == year)] += saving
    signs = {
        it: f"{'-' if it < 0 else '+'}{abs(it) // 3600:02d}:{abs(it) // 60 % 60:02d}"
        for it in set(offsets.tolist())
    }
    return pd.Series((starts + offsets).astype("M8[s]").astype(str)) + pd.Series(offsets).map(signs)


def _change(rule: int, year: int) -> datetime:
    """The wall-clock time that ESPI's DstRuleType packs into 32 bits."""
    seconds, hours, weekday, day = rule & 0xFFF, rule >> 12 & 0x1F, rule >> 17 & 0x7, rule >> 20 & 0x1F
    operator, month = rule >> 25 & 0x7, rule >> 28
    if operator == 7:  # the month's last such weekday
        earliest = datetime(year + month // 12, month % 12 + 1, 1) - timedelta(days=7)
    else:  # 0 is that day, 1 the weekday on or after it, and 2 to 6 the first to fifth such weekday
        earliest = datetime(year, month, day if operator < 2 else 1) + timedelta(weeks=max(operator - 2, 0))
    wait = (weekday - earliest.isoweekday()) % 7 if operator else 0
    return earliest + timedelta(days=wait, hours=hours, seconds=seconds)
