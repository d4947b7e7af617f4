"""The route that finds events and energy. Its docstring is shown in the reference."""

from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Request, Response

from nilm_models.disaggregation.engine.columns import as_time
from nilm_models.disaggregation.live.precision import PRECISIONS
from nilm_serving import limits
from nilm_serving.api import media, openapi
from nilm_serving.api.access import site_answers
from nilm_serving.api.worker import ServiceWorker, worker_of
from nilm_serving.decoding.captures import BINARY, JSON, DecodedMains, read_mains
from nilm_serving.mains import events_and_energy
from nilm_serving.schemas.mains import MainsAnswer, MainsBody, MainsQuery
from nilm_serving.simulated_bodies import MAINS_SAMPLE_RATE

router = APIRouter(responses=openapi.BODY_ERRORS)


@router.post(
    "/disaggregate",
    summary="Find events and energy in a stretch of mains, or in a live feed",
    response_model=MainsAnswer,
    openapi_extra=openapi.takes_capture("mains", MAINS_SAMPLE_RATE, MainsBody),
)
async def disaggregate(request: Request, query: Annotated[MainsQuery, Query()]) -> Response:
    """Up to three channels of a building's mains. The service keeps nothing between calls.

    For a live feed, give every chunk but the last `more`, and the `state` of the last answer. In the binary
    form the state goes before the samples, and each sample has its voltages and then its currents.
    """
    worker, (body, media_type) = worker_of(request), await media.capture_body(request)

    def answer() -> Response:
        mains = read_mains(body, media_type, query)
        answers = site_answers(request, mains.options.site)
        return media.respond_json(events_and_energy(worker.model, mains, answers))

    in_turn = request.app.state.chunks.run if len(body) <= limits.MAX_CHUNK_BYTES else worker.in_turn
    return await in_turn(request, answer)


def warm_up(worker: ServiceWorker) -> None:
    """Compile the kernels and load every library, by answering each kind of body and then a long feed."""
    events_and_energy(worker.model, read_mains(worker.bodies["mains"].content, JSON, MainsQuery()))
    query = MainsQuery(sample_rate=MAINS_SAMPLE_RATE, more=True)
    voltage, current, options = read_mains(worker.bodies["mains.f32"].content, BINARY, query)
    legs = np.vstack([current, -current])
    # Each gap begins a span, and the last chunk's steps then look back over merged ones.
    brief = slice(MAINS_SAMPLE_RATE // 5)
    for minute, part in enumerate([slice(None), *[brief] * (PRECISIONS[0].spans // len(legs)), slice(None)]):
        options.start_time = as_time(60.0 * minute)
        chunk = DecodedMains(voltage[:, part], legs[:, part], options)
        options.state = events_and_energy(worker.model, chunk)["state"]
