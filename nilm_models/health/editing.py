"""Corrects or withdraws a span of a site's history, with no archive. The measurements stay as they were."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import Any
from uuid import uuid4

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.paths import Location
from nilm_etl.core.spans import union
from nilm_etl.lake import Lake, open_lake, pending
from nilm_etl.lake.meter_readings import read_index, spells_us
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.site_tables import unknown_site
from nilm_models.health.actions import chosen_action
from nilm_models.health.corrections import (
    METER_CHANNEL,
    Correction,
    SpanS,
    in_force,
    read_corrections,
    write_corrections,
)
from nilm_models.health.measurements import PLACE_COLUMNS, as_time, merged
from nilm_models.health.meter import MeterHistory
from nilm_models.health.moments import Moment, day_or_moment, day_span_s, named_zone
from nilm_models.health.update import site_measurements

_METER_ROW_S = 900  # every zone's midnight falls on a quarter of an hour

_Row = dict[str, Any]


def correct(
    lake: Location,
    site: str | None,
    *,
    start: Moment | None = None,
    end: Moment | None = None,
    channel: str | None = None,
    scale: float | None = None,
    polarity: str | None = None,
    shift: str | timedelta | None = None,
    withdraw: bool = False,
    trust: bool = False,
    note: str | None = None,
) -> Correction:
    """Record a correction of a span of a site's history. The next `disaggregate_lake` applies it.

    For a meter that gives only watts, the next `disaggregate_lake_readings` does.
    Give one of `scale`, `polarity`, `shift`, `withdraw` and `trust`.

    Parameters
    ----------
    lake : path or URL
        The lake that holds the mains.
    site : str or None
        None is the mains that has no site.
    start, end : str, date or datetime, optional
        On the site's clock unless they have an offset, and as the tables show it now. A day as `end` is
        included. Without `start` the span begins with the history, and without `end` it holds for later
        deliveries too, except that a shift ends with the newest sample.
    channel : str, optional
        By default, all of the sensor's. "readings" is the meter of a site that has a sensor too.
    scale : float, optional
        The true current over the recorded one.
    polarity : {"normal", "reversed"}, optional
        How the clamp was fitted, in place of what its signal suggests.
    shift : str or timedelta, optional
        What to add to the clock, such as "-1h" or "2d 30min", for each recording that starts in the span.
    withdraw : bool
        Book no energy in the span, and report no problem.
    trust : bool
        Book the span as it was measured, whatever faults it seems to have.
    note : str, optional
        The reason, for the list.

    Returns
    -------
    Correction

    Raises
    ------
    InputError
        If the site or channel is unknown, the span holds no samples, or the same correction is in force.
    """
    action, value = chosen_action(scale, polarity, shift, withdraw, trust)
    with exclusive(open_lake(lake).storage):
        opened = open_lake(lake)
        site = known_site(opened, site)
        is_meter = _is_for_meter(opened, site, channel)
        if is_meter and trust:
            raise InputError("a meter's readings are always booked, so --trust has nothing to change")
        rows = _meter_rows(opened, str(site)) if is_meter else _sensor_rows(opened, site, channel)
        zone, channel = named_zone(rows[-1]["timezone"]), METER_CHANNEL if is_meter else channel
        made = Correction(
            uuid4().hex[:6], site, channel, _bound(start, zone, 0), _bound(end, zone, 1), action, value, note,
            datetime.now(UTC),
        )  # fmt: skip
        made = _fitted(made, rows)
        for other in in_force(opened.storage, site):
            if replace(other, id=made.id, note=note, made=made.made, overlap_s=made.overlap_s) == made:
                raise InputError(f"this correction is in force already, and would count twice: {other}")
        _store(opened, made, [*read_corrections(opened.storage, site), made])
    return made


def list_corrections(lake: Location, site: str | None = None) -> list[Correction]:
    """The corrections that have been made, with those that were undone.

    Parameters
    ----------
    lake : path or URL
        The lake that holds the mains.
    site : str, optional
        By default, all sites.

    Returns
    -------
    list of Correction
        By site, in the order in which they apply.

    Raises
    ------
    InputError
        If the site is unknown.
    """
    opened = open_lake(lake)
    sites = sites_with_energy(opened) if site is None else [known_site(opened, site)]
    return [correction for name in sites for correction in read_corrections(opened.storage, name)]


def undo_correction(lake: Location, correction_id: str) -> Correction:
    """Take a correction back. The next `disaggregate_lake` restores the span.

    Parameters
    ----------
    lake : path or URL
        The lake that holds the mains.
    correction_id : str
        The `id` of a `Correction`.

    Returns
    -------
    Correction
        Marked as undone.

    Raises
    ------
    InputError
        If no correction in force has this id, or it moved the clock on which a later one was given.
    """
    with exclusive(open_lake(lake).storage):
        found = next((it for it in list_corrections(lake) if it.id == correction_id and not it.undone), None)
        if found is None:
            raise InputError(f"no correction {correction_id!r} is in force; `nilm correct --list` shows them")
        opened, undone = open_lake(lake), replace(found, undone=datetime.now(UTC))
        if found.action == "shift":
            _check_nothing_rests_on(found, in_force(opened.storage, found.site))
        corrections = [undone if it == found else it for it in read_corrections(opened.storage, found.site)]
        _store(opened, found, corrections)
    return undone


def known_site(lake: Lake, site: str | None) -> str | None:
    """The lake's name for a site that has mains, which may have been renamed."""
    sites = sites_with_energy(lake)
    name = Redirects(lake.storage).name_for(site and unicodedata.normalize("NFC", site))
    if name in sites:
        return name
    if site is None:
        raise InputError(f"{lake.storage} has no mains with no site; give --site")
    if name in lake.sites():
        raise InputError(
            f"{lake.storage} has no mains of {site}, only single appliances: ingest its mains first"
        )
    raise unknown_site(lake.storage, site, sites)


def sites_with_energy(lake: Lake) -> list[str | None]:
    """Those with a waveform sensor on the mains, and those with a meter's readings."""
    return list(dict.fromkeys([*lake.mains_sites(), *read_index(lake.storage)]))


def _is_for_meter(lake: Lake, site: str | None, channel: str | None) -> bool:
    """At a site that has both, a correction is for the sensor unless it names the meter's channel."""
    if site in lake.mains_sites():
        return channel == METER_CHANNEL and site in read_index(lake.storage)
    if channel not in (None, METER_CHANNEL):
        raise InputError(f"{site} has no channel {channel!r}; it has {METER_CHANNEL}")
    return True


def _sensor_rows(lake: Lake, site: str | None, channel: str | None) -> list[_Row]:
    rows = site_measurements(lake, site).rows(None, (*PLACE_COLUMNS, "current_scale"))[0].to_pylist()
    channels = sorted({row["channel"] for row in rows})
    if channel not in (None, *channels):
        raise InputError(f"{site} has no channel {channel!r}; it has {', '.join(channels)}")
    return rows


def _meter_rows(lake: Lake, site: str) -> list[_Row]:
    """As a sensor's rows, with one for each quarter of an hour in which readings start."""
    history, found = MeterHistory.of(lake.storage, site), list[SpanS]()
    for rows in history.by_month(history.months()):
        starts_s, stops_s = (it / 1e6 for it in spells_us(rows))
        firsts = np.flatnonzero(np.diff(starts_s // _METER_ROW_S, prepend=-1))
        found += zip(starts_s[firsts], np.maximum.reduceat(stops_s, firsts), strict=True)
    if not found:
        raise InputError(f"the readings of {site} are missing from the lake: run `nilm verify`")
    same = {"channel": METER_CHANNEL, "timezone": history.zone(), "current_scale": None, "offset_s": 0}
    return [same | {"start": as_time(start_s), "stop": as_time(stop_s)} for start_s, stop_s in found]


def _bound(moment: Moment | None, zone: str | None, side: int) -> datetime | None:
    if moment is None:
        return None
    found = day_or_moment(moment, zone)
    return as_time(day_span_s(found, zone)[side] if isinstance(found, date) else found)


def _fitted(correction: Correction, rows: list[_Row]) -> Correction:
    """With the settings of the rows that it is made for."""
    if correction.span_s[0] >= correction.span_s[1]:
        raise InputError(f"the span ends at {correction.end}, which is not after its start: check --end")
    own = [row for row in rows if _touches(correction, row)]
    if not own and correction.action != "withdraw":
        starts = [row["start"] for row in rows if row["start"]] or [None]
        what = "no recording starts" if correction.action == "shift" else "there are no samples"
        raise InputError(f"{what} in that span. The site's are from {min(starts)} to {max(starts)}")
    if correction.action == "shift":  # with no end given it still has one, since clocks get put right
        end = correction.end or max(row["stop"] for row in own)
        correction = replace(correction, end=end, overlap_s=_overlap_s(correction, rows))
    return replace(
        correction,
        current_scales=sorted({row["current_scale"] for row in own}, key=str),
        timezones=sorted({row["timezone"] for row in own}, key=str),
    )


def _overlap_s(shift: Correction, rows: list[_Row]) -> float:
    """For how long it brings samples to times that have others, on the channel where that is longest."""
    moved, staying = defaultdict[str, list[SpanS]](list), defaultdict[str, list[SpanS]](list)
    for row in (row for row in rows if row["start"]):
        start_s, stop_s, by_s = row["start"].timestamp(), row["stop"].timestamp(), shift.value or 0
        if _touches(shift, row):
            moved[row["channel"]].append((start_s + by_s, stop_s + by_s))
        else:
            staying[row["channel"]].append((start_s, stop_s))

    def length_s(spans_s: list[SpanS]) -> float:
        return sum(stop_s - start_s for start_s, stop_s in union(spans_s, 0))

    shared_s = (
        length_s(own) + length_s(staying[name]) - length_s(own + staying[name]) for name, own in moved.items()
    )
    return float(round(max(shared_s)))


def _touches(correction: Correction, row: _Row) -> bool:
    start_s, stop_s = correction.span_s
    if not correction.is_for(row["channel"]):
        return False
    if row["start"] is None:
        return correction.action != "shift" and not (correction.start or correction.end)
    if correction.action == "shift":
        return start_s <= round(row["start"].timestamp() - row["offset_s"], 3) < stop_s
    return start_s < row["stop"].timestamp() and row["start"].timestamp() < stop_s


def _check_nothing_rests_on(shift: Correction, corrections: Sequence[Correction]) -> None:
    start_s, stop_s = (at + (shift.value or 0) for at in shift.span_s)
    for later in corrections[corrections.index(shift) + 1 :]:
        is_same_clock = (later.channel == METER_CHANNEL) == (shift.channel == METER_CHANNEL)
        if (
            is_same_clock
            and (later.start or later.end)
            and later.span_s[0] < stop_s
            and start_s < later.span_s[1]
        ):
            raise InputError(
                f"a later correction was given on the clock that this one moved; undo it first: {later}"
            )


def _store(lake: Lake, changed: Correction, corrections: Sequence[Correction]) -> None:
    """The spans are noted first, so that a kill cannot leave a correction that no run applies."""
    if changed.channel != METER_CHANNEL:  # a meter's state lists the corrections that it was made with
        _note_spans(lake, changed, corrections)
    write_corrections(lake.storage, changed.site, corrections)


def _note_spans(lake: Lake, changed: Correction, corrections: Sequence[Correction]) -> None:
    before = site_measurements(lake, changed.site)
    spans_s: list[SpanS] = []
    has_undated = False
    for state in (before, replace(before, corrections=[it for it in corrections if not it.undone])):
        rows, moves = state.rows(None, PLACE_COLUMNS)
        # Each row is where the tables show it, and is tested where it lay when the correction was made.
        is_later = np.array([it.made >= changed.made for it in state.corrections], bool)
        for row, moved_s in zip(rows.to_pylist(), moves[is_later].sum(axis=0), strict=True):
            back = timedelta(seconds=moved_s)
            then = row | {name: row[name] and row[name] - back for name in ("start", "stop")}
            if _touches(changed, then) and row["start"]:
                spans_s.append((row["start"].timestamp(), row["stop"].timestamp()))
            has_undated |= _touches(changed, then) and not row["start"]
    first, last = lake.mains_spans()[changed.site]
    if changed.action == "withdraw" and first and last:  # its missing days, and the other legs, change too
        start_s = max(changed.span_s[0], first.timestamp())
        spans_s.append((start_s, max(start_s + 1, min(changed.span_s[1], last.timestamp()))))
    spans = [(changed.site, as_time(start_s), as_time(stop_s)) for start_s, stop_s in merged(spans_s)]
    pending.note(lake.storage, [*spans, *[(changed.site, None, None)] * has_undated])
