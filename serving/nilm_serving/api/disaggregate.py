"""The route that finds events and energy. Its docstring is shown in the reference."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from nilm_serving import schemas
from nilm_serving.api import media, openapi
from nilm_serving.api.access import site_answers
from nilm_serving.api.worker import ServiceWorker, worker_of
from nilm_serving.decoding.captures import BINARY, JSON, read_capture
from nilm_serving.mains import events_and_energy
from nilm_serving.simulated_bodies import MAINS_SAMPLE_RATE

router = APIRouter(responses=openapi.BODY_ERRORS)


@router.post(
    "/disaggregate",
    summary="Find events and energy in a stretch of mains",
    response_model=schemas.MainsAnswer,
    openapi_extra=openapi.takes_capture("mains", MAINS_SAMPLE_RATE),
)
async def disaggregate(request: Request, query: Annotated[schemas.CaptureQuery, Query()]) -> Response:
    """One channel of a building's mains. Nothing is remembered between calls."""
    worker, (body, media_type) = worker_of(request), await media.capture_body(request)

    def answer() -> Response:
        mains = read_capture(body, media_type, query)
        site_answers(request, mains.site)
        return media.respond_json(events_and_energy(worker.model, mains))

    return await worker.in_turn(request, answer)


def warm_up(worker: ServiceWorker) -> None:
    """Compile the kernels and load every library, by answering each kind of body."""
    _answer(worker, worker.bodies["mains"].content, JSON, schemas.CaptureQuery())
    binary_query = schemas.CaptureQuery(sample_rate=MAINS_SAMPLE_RATE)
    _answer(worker, worker.bodies["mains.f32"].content, BINARY, binary_query)


def _answer(worker: ServiceWorker, body: bytes, media_type: str, query: schemas.CaptureQuery) -> Response:
    return media.respond_json(events_and_energy(worker.model, read_capture(body, media_type, query)))
