"""The one way from a request to a site: the check of its key, and the site's answers."""

import anyio.to_thread
from fastapi import Request

from nilm_models.answers import SiteAnswers
from nilm_serving.gate import CALLER, needs_key
from nilm_serving.served_lake import Caller, ServedLake

_NO_ANSWERS = SiteAnswers()


def caller_of(request: Request) -> Caller:
    """Refuses a call that has no key, even on loopback."""
    if (caller := request.scope.get(CALLER)) is None:
        raise needs_key()
    return caller


def lake_of(request: Request) -> ServedLake | None:
    return request.app.state.lake


def site_answers(request: Request, site: str | None) -> SiteAnswers:
    """The answers of the site that a call names, if its key opens that site. This may read the lake.

    They are empty if it names none, or no lake is served.
    """
    if site is None:
        return _NO_ANSWERS
    caller, lake = caller_of(request), lake_of(request)
    return lake.answers(site, caller) if lake else _NO_ANSWERS


async def site_answers_async(request: Request, site: str | None) -> SiteAnswers:
    """As `site_answers`, for the event loop."""
    return _NO_ANSWERS if site is None else await anyio.to_thread.run_sync(site_answers, request, site)
