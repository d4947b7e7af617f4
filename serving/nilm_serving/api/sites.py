"""The routes that answer from the lake. Their docstrings are shown in the reference."""

import base64
import re
from collections.abc import Callable
from datetime import UTC, datetime, time, tzinfo
from typing import Annotated, Any

import pyarrow as pa
from fastapi import APIRouter, Depends, Path, Query, Request, Response

from nilm_etl.core.errors import InputError
from nilm_etl.core.times import UTC_TIME
from nilm_etl.parsing.dates import EPOCH, midnight, parse_moment, to_utc, zone_named
from nilm_models.fleet.history import read_zone
from nilm_models.fleet.intervals import ClockInterval
from nilm_serving.api import media, openapi
from nilm_serving.api.access import caller_of, lake_of
from nilm_serving.api.jobs import stop_if_abandoned
from nilm_serving.decoding.captures import JSON
from nilm_serving.decoding.tables import write_table
from nilm_serving.gate import NEXT_CURSOR, PATH_SITE
from nilm_serving.history import MICROSECOND, HistoryPage, SiteHistory
from nilm_serving.limits import Refusal
from nilm_serving.schemas import history as shapes
from nilm_serving.schemas.common import with_plus
from nilm_serving.served_lake import ServedLake, reading_lake

_SITES_SCHEMA = pa.schema({"site": pa.string(), "first_sample": UTC_TIME, "last_sample": UTC_TIME})
_YEARS = range(1000, 9000)  # leaves room for any zone's offset and any interval
_ROWS_AT_ONCE = 1000  # turned into Python's objects without a pause for the event loop

router = APIRouter(prefix="/sites", responses=openapi.SITE_ERRORS)


async def _site_in_path(
    request: Request,
    _: Annotated[
        str, Path(alias="site", description="The site's name, percent-encoded.", examples=["home-1"])
    ],
) -> str:
    return request.scope[PATH_SITE]  # the gate has taken it out of the path


SiteInPath = Annotated[str, Depends(_site_in_path)]


@router.get("", name="sites", summary="The sites that the key opens", **openapi.gives_page(shapes.SitesPage))
async def list_sites(request: Request, query: Annotated[shapes.PageQuery, Query()]) -> Response:
    """Those that have mains, in the order of their names."""
    caller, lake, after = caller_of(request), _lake(request), _decoded(query.cursor or "")

    def answer() -> Response:
        with reading_lake():
            sites = [(site, *span) for site, span in lake.sites(caller).items() if site > after]
        rows = [dict(zip(_SITES_SCHEMA.names, site, strict=True)) for site in sites[: query.limit]]
        last = sites[query.limit - 1][0] if len(sites) > query.limit else None
        return _respond(request, "sites", pa.Table.from_pylist(rows, _SITES_SCHEMA), UTC, last)

    return await request.app.state.reads.run(request, answer)


@router.get("/{site}/energy", summary="A site's energy by appliance", **openapi.gives_page(shapes.EnergyPage))
async def site_energy(
    request: Request, site: SiteInPath, query: Annotated[shapes.EnergyQuery, Query()]
) -> Response:
    """A row for each interval and appliance. An interval in which nothing was recorded has no rows."""
    interval = ClockInterval.named(query.interval or "day")
    return await _answer(request, site, query, "energy", lambda history: history.energy(interval))


@router.get("/{site}/events", summary="A site's switchings", **openapi.gives_page(shapes.EventsPage))
async def site_events(
    request: Request, site: SiteInPath, query: Annotated[shapes.HistoryQuery, Query()]
) -> Response:
    """The rows of the lake's `events`, in the order of time."""
    return await _answer(request, site, query, "events", SiteHistory.events)


@router.get(
    "/{site}/health", summary="The health of a site's sensors", **openapi.gives_page(shapes.HealthPage)
)
async def site_health(
    request: Request, site: SiteInPath, query: Annotated[shapes.HistoryQuery, Query()]
) -> Response:
    """The rows of the lake's `health`: one for each channel and day of the site's own clock."""
    return await _answer(request, site, query, "health", SiteHistory.health)


def _lake(request: Request) -> ServedLake:
    if lake := lake_of(request):
        return lake
    raise Refusal(404, "This service has no lake. Start it with --lake, or set NILM_SERVICE_LAKE.")


async def _answer(
    request: Request,
    site_in_path: str,
    query: shapes.HistoryQuery,
    table: str,
    read: Callable[[SiteHistory], HistoryPage],
) -> Response:
    caller, lake = caller_of(request), _lake(request)
    if query.site is not None and site_in_path not in ("-", query.site):
        raise InputError("The path and `site` name different sites. With `site`, write - in the path.")
    site = site_in_path if query.site is None else query.site
    chosen_zone = zone_named(query.timezone) if query.timezone else None

    def answer() -> Response:
        with reading_lake():
            lake.check(site, caller)
            zone = chosen_zone or read_zone(lake.storage, site)
        history = SiteHistory(lake, site, *_span(query, zone), zone, query.limit, stop_if_abandoned)
        with reading_lake():
            rows, resume = read(history)
            lake.check(site, caller)  # or a site that was erased or renamed meanwhile would seem to have gaps
        cursor = str((resume - EPOCH) // MICROSECOND) if resume else None
        return _respond(request, table, rows, zone, cursor, site=site, timezone=str(zone))

    return await request.app.state.reads.run(request, answer)


def _span(query: shapes.HistoryQuery, zone: tzinfo) -> tuple[datetime | None, datetime | None]:
    start, stop = _moment("start", query.start, zone), _moment("end", query.end, zone)
    if start and stop and stop <= start:
        raise InputError("`end` must be later than `start`. The span stops just before `end`.")
    if query.cursor:
        if not re.fullmatch(r"[0-9]{1,17}", count := _decoded(query.cursor)):
            raise _wrong_cursor()
        resume = EPOCH + int(count) * MICROSECOND
        start = max(start or resume, resume)
    return start, stop


def _moment(name: str, text: str | None, zone: tzinfo) -> datetime | None:
    if not text:
        return None
    try:
        parsed = parse_moment(with_plus(text.strip()))
        if parsed.year not in _YEARS:
            raise InputError(f"the year {parsed.year} is out of range")
        if parsed.tzinfo is None and parsed.time() == time():  # some zones change their clocks at midnight
            parsed = midnight(parsed.date(), zone)
        return to_utc(parsed, str(zone))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name}: {error}") from None


def _respond(
    request: Request, name: str, rows: pa.Table, zone: tzinfo, cursor: str | None, **about: str
) -> Response:
    cursor = cursor and base64.urlsafe_b64encode(cursor.encode()).decode().rstrip("=")
    media_type = media.accepted_table_type(request) or JSON
    if media_type == JSON:
        response = media.respond_json({**about, name: _as_json(rows, zone), "next_cursor": cursor})
    else:
        local = pa.timestamp("us", str(zone))
        fields = [field.with_type(local) if field.type == UTC_TIME else field for field in rows.schema]
        response = media.respond(media_type, write_table(rows.cast(pa.schema(fields, about)), media_type))
    if cursor:
        response.headers[NEXT_CURSOR] = cursor
    return response


def _as_json(rows: pa.Table, zone: tzinfo) -> list[dict[str, Any]]:
    """Times carry the zone's offset. An interval's rows share theirs, so each is written once."""
    for place, field in enumerate(rows.schema):
        if field.type == UTC_TIME:
            coded = rows[place].cast(pa.int64()).dictionary_encode().combine_chunks()
            times = (EPOCH + count * MICROSECOND for count in coded.dictionary.to_pylist())
            texts = pa.array([time.astimezone(zone).isoformat() for time in times], pa.string())
            rows = rows.set_column(place, field.name, texts.take(coded.indices))
    return [row for batch in rows.to_batches(_ROWS_AT_ONCE) for row in batch.to_pylist()]


def _decoded(cursor: str) -> str:
    try:
        return base64.b64decode(cursor + "=" * (-len(cursor) % 4), "-_", validate=True).decode()
    except ValueError:
        raise _wrong_cursor() from None


def _wrong_cursor() -> InputError:
    return InputError("`cursor` must be the `next_cursor` of this path's last page.")
