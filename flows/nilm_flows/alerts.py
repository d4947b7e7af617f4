"""A Prefect event for each site that has a new problem, so that an automation can notify someone.

A problem stays in the lake's outbox until the server has stored its event. So a kill loses none, and the
event's id, which comes from its content, keeps the next run from sending it twice.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from uuid import NAMESPACE_URL, UUID, uuid5

from prefect import get_client
from prefect.events import emit_event
from prefect.events.filters import EventFilter, EventIDFilter

from nilm_etl.lake.site_tables import site_key
from nilm_models import health

EVENT = "nilm.site.problem"
CONFIRMATION_SECONDS = 120  # the server stores events every 5 s, unless it is restarting
_POLL_SECONDS = 0.5
_EVENTS_A_PAGE = 50  # the most that the server gives at once


@dataclass(frozen=True)
class Alerts:
    """The sentences of each event."""

    problems: list[list[str]]

    def __str__(self) -> str:
        return "\n".join(map(" ".join, self.problems)) or "No site has a new problem."


class _Alert(NamedTuple):
    key: str
    name: str
    site: str | None
    problems: list[str]


def send_alerts(lake: str, of_fleet: Sequence[str] = ()) -> Alerts:
    """Emit an event for each site with problems that nobody has been told of. Call it within a flow.

    `of_fleet` are problems of all sites at once. They are sent again once Prefect has dropped their event.
    """
    unreported = health.unreported(lake)
    by_site = defaultdict(list)
    for found in unreported:
        by_site[found.site].append(str(found))
    due = [_Alert("all", "every site", None, list(of_fleet))] if of_fleet else []
    due += [_Alert(site_key(site), site or "unnamed", site, texts) for site, texts in by_site.items()]
    alerts = {uuid5(NAMESPACE_URL, repr((lake, it.site, it.problems))): it for it in due}
    waiting = _not_stored(list(alerts))
    for event_id in waiting:
        key, name, site, problems = alerts[event_id]
        emit_event(
            EVENT,
            resource={"prefect.resource.id": f"nilm.site.{key}", "prefect.resource.name": name},
            payload={"site": site, "lake": lake, "problems": problems},
            id=event_id,
        )
    deadline = time.monotonic() + CONFIRMATION_SECONDS
    while waiting := _not_stored(waiting):
        if time.monotonic() > deadline:
            raise OSError(
                f"Prefect has not stored the events of {len(waiting)} sites; they will be sent again"
            )
        time.sleep(_POLL_SECONDS)
    health.mark_reported(lake, unreported)
    return Alerts([it.problems for it in due])


def _not_stored(ids: list[UUID]) -> list[UUID]:
    stored = set()
    with get_client(sync_client=True) as client:
        for first in range(0, len(ids), _EVENTS_A_PAGE):
            wanted = EventFilter(id=EventIDFilter(id=ids[first : first + _EVENTS_A_PAGE]))
            stored |= {event.id for event in client.read_events(wanted, limit=_EVENTS_A_PAGE).events}
    return [event_id for event_id in ids if event_id not in stored]
