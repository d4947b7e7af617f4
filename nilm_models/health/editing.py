"""Corrects or withdraws a span of a site's history, with no archive. The measurements stay as they were."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from difflib import get_close_matches
from uuid import uuid4

import numpy as np
import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.paths import Location
from nilm_etl.lake import Lake, open_lake, pending
from nilm_etl.lake.redirects import Redirects
from nilm_etl.parsing.dates import DAY_S
from nilm_models.health.corrections import Action, Correction, SpanS, read_corrections, write_corrections
from nilm_models.health.measurements import PLACE_COLUMNS, SiteMeasurements, as_time, merged
from nilm_models.health.moments import Moment, day_or_moment, day_span_s, named_zone
from nilm_models.health.update import site_measurements

_COLUMNS = (*PLACE_COLUMNS, "current_scale")
_UNITS_S = {"d": DAY_S, "h": 3600, "min": 60, "m": 60, "s": 1}
_AMOUNT = rf"(\d+(?:\.\d+)?)\s*({'|'.join(_UNITS_S)})\s*"
_LONGEST_SHIFT_S = 100 * 366 * DAY_S  # from a clock that was reset to 1970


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
        By default, all of the site's.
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
    action, value = _action(scale, polarity, shift, withdraw, trust)
    with exclusive(open_lake(lake).storage):
        opened = open_lake(lake)
        site = known_site(opened, site)
        measurements = site_measurements(opened, site)
        rows, _ = measurements.rows(None, _COLUMNS)
        channels = sorted(set(rows["channel"].to_pylist()))
        if channel not in (None, *channels):
            raise InputError(f"{site} has no channel {channel!r}; it has {', '.join(channels)}")
        zone = named_zone(rows["timezone"][-1].as_py())
        made = Correction(
            uuid4().hex[:6], site, channel, _bound(start, zone, 0), _bound(end, zone, 1), action, value, note,
            datetime.now(UTC),
        )  # fmt: skip
        made = _fitted(made, rows)
        for other in measurements.corrections:
            if replace(other, id=made.id, note=note, made=made.made) == made:
                raise InputError(f"this correction is in force already, and would count twice: {other}")
        _store(opened, measurements, made, [*read_corrections(opened.storage, site), made])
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
    sites = opened.mains_sites() if site is None else [known_site(opened, site)]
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
        measurements = site_measurements(opened, found.site)
        if found.action == "shift":
            _check_nothing_rests_on(found, measurements.corrections)
        corrections = [undone if it == found else it for it in read_corrections(opened.storage, found.site)]
        _store(opened, measurements, found, corrections)
    return undone


def known_site(lake: Lake, site: str | None) -> str | None:
    """The lake's name for a site that has mains, which may have been renamed."""
    sites = lake.mains_sites()
    name = Redirects(lake.storage).name_for(site and unicodedata.normalize("NFC", site))
    if name in sites:
        return name
    named = [it for it in sites if it is not None]
    shown = ", ".join(get_close_matches(site or "", named) or named[:5])
    wanted = "with no site; give --site" if site is None else f"of the site {site!r}"
    raise InputError(
        f"{lake.storage} has no mains {wanted}" + (f". It has sites such as {shown}" if shown else "")
    )


def _action(
    scale: float | None, polarity: str | None, shift: str | timedelta | None, withdraw: bool, trust: bool
) -> tuple[Action, float | None]:
    if sum(it is not None for it in (scale, polarity, shift)) + withdraw + trust != 1:
        raise InputError("give one of --scale, --polarity, --shift, --withdraw and --trust")
    if scale is not None:
        if not 0 < scale < math.inf:
            raise InputError(f"the scale is {scale:g}, and must be above 0; a sign is set with --polarity")
        return "scale", float(scale)
    if polarity is not None:
        if polarity not in ("normal", "reversed"):
            raise InputError(f"the polarity is {polarity!r}; it must be 'normal' or 'reversed'")
        return "polarity", 1.0 if polarity == "normal" else -1.0
    if shift is not None:
        return "shift", _shift_s(shift)
    return "withdraw" if withdraw else "trust", None


def _shift_s(shift: str | timedelta) -> float:
    if isinstance(shift, timedelta):
        seconds = shift.total_seconds()
    elif found := re.fullmatch(rf"\s*([-+]?)((?:{_AMOUNT})+)", shift.lower().replace("−", "-")):
        amounts = (float(count) * _UNITS_S[unit] for count, unit in re.findall(_AMOUNT, found[2]))
        seconds = sum(amounts) * (-1 if found[1] == "-" else 1)
    else:
        raise InputError(f"the shift is {shift!r}; write it like -1h, 90s or 2d 30min")
    if not 0 < abs(seconds) <= _LONGEST_SHIFT_S:
        raise InputError(f"the shift is {shift}; it must be more than nothing, and at most 100 years")
    return round(seconds, 3)


def _bound(moment: Moment | None, zone: str | None, side: int) -> datetime | None:
    if moment is None:
        return None
    found = day_or_moment(moment, zone)
    return as_time(day_span_s(found, zone)[side] if isinstance(found, date) else found)


def _fitted(correction: Correction, rows: pa.Table) -> Correction:
    """With the settings of the rows that it is made for."""
    if correction.span_s[0] >= correction.span_s[1]:
        raise InputError(f"the span ends at {correction.end}, which is not after its start")
    own = [row for row in rows.to_pylist() if _touches(correction, row)]
    if not own and correction.action != "withdraw":
        starts = [it for it in rows["start"].to_pylist() if it] or [None]
        what = "no recording starts" if correction.action == "shift" else "there are no samples"
        raise InputError(f"{what} in that span. The site's are from {min(starts)} to {max(starts)}")
    if correction.action == "shift" and correction.end is None:  # clocks get put right
        correction = replace(correction, end=max(row["stop"] for row in own))
    return replace(
        correction,
        current_scales=sorted({row["current_scale"] for row in own}, key=str),
        timezones=sorted({row["timezone"] for row in own}, key=str),
    )


def _touches(correction: Correction, row: dict) -> bool:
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
        if (later.start or later.end) and later.span_s[0] < stop_s and start_s < later.span_s[1]:
            raise InputError(
                f"a later correction was given on the clock that this one moved; undo it first: {later}"
            )


def _store(
    lake: Lake, before: SiteMeasurements, changed: Correction, corrections: Sequence[Correction]
) -> None:
    """The spans are noted first, so that a kill cannot leave a correction that no run applies."""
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
    write_corrections(lake.storage, changed.site, corrections)
