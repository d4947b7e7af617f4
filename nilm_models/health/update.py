"""Keeps the lake's `health` table and verdicts up to date, and reads measurements with them applied."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import partial
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.compute import Compute
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake import Lake, pending, site_tables
from nilm_etl.parsing.dates import ONE_DAY, midnight
from nilm_models.health import alerts
from nilm_models.health.corrections import METER_CHANNEL, SpanS, in_force, possible_shifts_s
from nilm_models.health.measurements import PLACE_COLUMNS, SiteMeasurements, as_time, merged
from nilm_models.health.moments import Moment, day_or_moment, month_span_s
from nilm_models.health.records import Verdict
from nilm_models.health.revision import Revision, days_touched, revise
from nilm_models.health.sensor.tracks import UNDATED
from nilm_models.health.state import DamagedStateError, JudgedDays, month_of
from nilm_models.health.table import AsOf, HealthRow, as_table, health_rows
from nilm_models.health.verdicts import with_verdicts

_TABLE = "health"
_FIRST_DAY = date(1970, 1, 3)  # rows that have no day are stored with those before this one
_SITES_A_TASK = 200  # some seconds of work
_MOST_PRINTED = 20


@dataclass(frozen=True)
class HealthSummary:
    """What an update of the `health` table found.

    Attributes
    ----------
    sites : int
        Those that have mains.
    new_problems : dict
        For each site that has any, the list of `NewProblem` that this run found.
    sites_with_problems : list
        The sites that have a problem, new or not, on their latest day.
    """

    sites: int
    new_problems: dict[str | None, list[alerts.NewProblem]]
    sites_with_problems: list[str | None]

    def __str__(self) -> str:
        found = list(chain.from_iterable(self.new_problems.values()))
        lines = [
            f"Health of {counted(self.sites, 'site')}: {counted(len(found), 'new problem')}, and "
            f"{counted(len(self.sites_with_problems), 'site')} with a problem on the latest day."
        ]
        lines += [f"  {problem}" for problem in found[:_MOST_PRINTED]]
        if len(found) > _MOST_PRINTED:
            lines.append(f"  The other {len(found) - _MOST_PRINTED:,} are in the lake's health table.")
        return "\n".join(lines)


class _SiteHealth(NamedTuple):
    site: str | None
    new_problems: list[alerts.NewProblem]
    has_problem: bool


def update_health(
    lake: Lake, *, as_of: Moment | None = None, compute: Compute | None = None
) -> HealthSummary:
    """Judge the days whose mains has changed, and add the days on which nothing came.

    `disaggregate_lake` calls this first. Spans whose verdicts change are added to the lake's pending spans,
    so that their energy is worked out again.

    Parameters
    ----------
    lake : Lake
        Opened while holding its lock, which the caller keeps until this returns.
    as_of : str, date or datetime, optional
        Days are missing up to this day or moment. By default, up to the lake's newest sample.
    compute : Compute, optional
        Where a fleet of more than 200 sites is judged.

    Returns
    -------
    HealthSummary

    Raises
    ------
    InputError
        If `as_of` is no date, or one of the lake's files is damaged.
    """
    changed = defaultdict[str | None, list[pending.Span]](list)
    for span in pending.read(lake.storage).spans:
        changed[span.site].append(span)
    sites = lake.mains_sites()
    work = [(site, changed[site]) for site in dict.fromkeys([*sites, *changed])]
    update = partial(
        _update_sites, lake, AsOf(_newest_s(lake)) if as_of is None else AsOf(day_or_moment(as_of, None))
    )
    if len(work) <= _SITES_A_TASK:
        updates = update(work)
    else:
        tasks = [work[first : first + _SITES_A_TASK] for first in range(0, len(work), _SITES_A_TASK)]
        updates = list(chain.from_iterable((compute or Compute()).map(update, tasks, "Checking sensors")))
    return HealthSummary(
        len(sites),
        {it.site: it.new_problems for it in updates if it.new_problems},
        [it.site for it in updates if it.has_problem],
    )


def checked_measurements(
    lake: Lake,
    site: str | None,
    start: datetime | None = None,
    stop: datetime | None = None,
    columns: Sequence[str] | None = None,
    *,
    undated: bool = False,
) -> pa.Table:
    """A site's measurements on the corrected clock, with the verdicts of the last `update_health`.

    Parameters
    ----------
    lake : Lake
        From `open_lake`.
    site : str or None
        None is the mains that has no site.
    start, stop : datetime, optional
        Only rows that overlap this span.
    columns : list of str, optional
        As for `Lake.measurements`. Verdicts are by channel, so they come only with `channel`.
    undated : bool
        The rows that have no time, in place of those that have.

    Returns
    -------
    pyarrow.Table
        With the column `verdicts`, as in `Checked.rows`.
    """
    measurements = site_measurements(lake, site)
    read = columns and list(dict.fromkeys([*(it for it in columns if it != "verdicts"), *PLACE_COLUMNS]))
    if undated:
        rows = measurements.undated_rows(read)
    else:
        span_s = start.timestamp() if start else -float("inf"), stop.timestamp() if stop else float("inf")
        rows, _ = measurements.rows(span_s, read)
    if columns and not {"channel", "verdicts"} & set(columns):
        return rows.select(columns)
    rows = with_verdicts(rows, _verdicts_for(rows, measurements, JudgedDays(lake.storage, site)))
    return rows.select(list(dict.fromkeys([*columns, "verdicts"]))) if columns else rows


def site_measurements(lake: Lake, site: str | None) -> SiteMeasurements:
    own = [it for it in in_force(lake.storage, site) if it.channel != METER_CHANNEL]
    return SiteMeasurements(partial(lake.measurements, site), own)


def _verdicts_for(rows: pa.Table, measurements: SiteMeasurements, stored: JudgedDays) -> Iterator[Verdict]:
    """A day whose verdicts are lost is judged again, since to take it for sound could book wrong energy."""
    days = measurements.days_of(rows)
    try:
        revise(measurements, stored, {day: span_s for day, span_s in days.items() if not stored.get(day)})
    except DamagedStateError:
        stored.forget()
        revise(measurements, stored, measurements.days(None))
    return (verdict for day in days if (judged := stored.get(day)) for verdict in judged.verdicts)


def _newest_s(lake: Lake) -> float:
    """The newest sample on the corrected clock. A clock that is far ahead must not make every site late."""
    newest_s = 0.0
    for site, (_, last) in lake.mains_spans().items():
        if last is None:
            continue
        measurements, last_s = site_measurements(lake, site), last.timestamp()
        if any(it.action == "shift" for it in measurements.corrections):
            last_s = measurements.corrected_end_s(last)
        withdrawn = (it.span_s for it in measurements.corrections if it.action == "withdraw")
        if not any(start_s < last_s <= stop_s for start_s, stop_s in withdrawn):
            newest_s = max(newest_s, last_s)
    return min(newest_s, time.time())


def _update_sites(
    lake: Lake, as_of: AsOf, work: Sequence[tuple[str | None, list[pending.Span]]]
) -> list[_SiteHealth]:
    updates = []
    for site, spans in work:
        stored = JudgedDays(lake.storage, site)
        try:
            updates.append(_update_site(lake, site, spans, stored, as_of))
        except DamagedStateError:
            stored.forget()
            updates.append(_update_site(lake, site, spans, stored, as_of))
    return updates


def _update_site(
    lake: Lake, site: str | None, spans: list[pending.Span], stored: JudgedDays, as_of: AsOf
) -> _SiteHealth:
    """It writes in an order that makes a second try after a kill find all that is left to do."""
    storage, measurements = lake.storage, site_measurements(lake, site)
    recorded_s = [(it.start.timestamp(), it.stop.timestamp()) for it in spans if it.start and it.stop]
    moved_s = [
        (start_s + shift_s, stop_s + shift_s)
        for start_s, stop_s in merged(recorded_s)
        for shift_s in possible_shifts_s(measurements.corrections, (start_s, stop_s)) - {0}
    ]
    months = _health_months(lake, site)
    lost = months ^ stored.months
    is_fresh = stored.is_forgotten or not stored.months or month_of(UNDATED) in lost
    spans_s = merged([*recorded_s, *moved_s, *map(month_span_s, lost)])
    days = days_touched(measurements, stored, [None] if is_fresh else spans_s)
    if any(it.start is None for it in spans):
        days[UNDATED] = (0, 0)
    revisions = revise(measurements, stored, days)
    noted_s = merged(recorded_s, within_s=1)
    unnoted_s = merged(it for it in (*moved_s, *_reconsidered_s(revisions)) if not _lies_in(it, noted_s))
    pending.note(storage, [(site, as_time(start_s), as_time(stop_s)) for start_s, stop_s in unnoted_s])

    # A day's row depends on the next day too, and the newest rows on how far time has gone.
    firsts = [it.day for it in revisions] + [as_time(start_s).date() - ONE_DAY for start_s, _ in spans_s]
    firsts += [as_time(as_of.seconds(None)).date() - ONE_DAY, _last_day(lake, site, months)]
    since = UNDATED if is_fresh or min(firsts) <= _FIRST_DAY else min(firsts) - ONE_DAY
    rows = list(
        health_rows(list(stored.since(since)), stored.before(since), since, as_of, measurements.corrections)
    )
    problems = store_health(storage, site, rows, since)
    stored.save(_health_months(lake, site))
    return _SiteHealth(site, problems, any(it.measured.problems for it in rows if it.day == rows[-1].day))


def store_health(
    storage: Storage, site: str | None, rows: Sequence[HealthRow], since: date
) -> list[alerts.NewProblem]:
    """Make these the site's rows from a day on. Returns the new problems, which wait for `mark_reported`."""
    start = None if since == UNDATED else midnight(since, UTC)
    old = site_tables.read_site(storage, _TABLE, site, start and start - ONE_DAY)
    problems = list(alerts.new_problems(site, old.to_pylist() if old else [], rows))
    alerts.keep_unreported(storage, site, problems)
    table = as_table(site, rows)
    if old is None or not table.equals(old.filter(pc.field("day") >= since) if start else old):
        site_tables.replace_span(storage, _TABLE, site, table, start)
    return problems


def _reconsidered_s(revisions: Iterable[Revision]) -> Iterator[SpanS]:
    for day, old, new in revisions:
        if day != UNDATED:
            differing = set(old.verdicts if old else ()) ^ set(new.verdicts if new else ())
            yield from ((it.start_s, it.stop_s) for it in differing)


def _lies_in(span_s: SpanS, others_s: Sequence[SpanS]) -> bool:
    """Verdicts end at whole seconds, and files need not."""
    return any(start_s - 1 <= span_s[0] and span_s[1] <= stop_s + 1 for start_s, stop_s in others_s)


def _health_months(lake: Lake, site: str | None) -> set[str]:
    return {PurePosixPath(name).stem for name in site_tables.month_files(lake.storage, _TABLE, site)}


def _last_day(lake: Lake, site: str | None, months: set[str]) -> date:
    if not months:
        return UNDATED
    rows = site_tables.read_site(
        lake.storage, _TABLE, site, as_time(month_span_s(max(months))[0]), None, ["day"]
    )
    return (rows and pc.max(rows["day"]).as_py()) or UNDATED
