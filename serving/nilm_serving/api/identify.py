"""The routes that name appliances. Their docstrings are shown in the reference."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from nilm_etl.core.errors import InputError
from nilm_serving import bulk, identification, limits, metrics
from nilm_serving.api import media, openapi
from nilm_serving.api.access import site_answers_async
from nilm_serving.api.jobs import stop_if_abandoned
from nilm_serving.api.worker import ServiceWorker, worker_of
from nilm_serving.decoding.captures import BINARY, JSON, read_capture
from nilm_serving.decoding.recordings import read_recording
from nilm_serving.decoding.tables import format_of, write_table
from nilm_serving.identification import Signature, signature_of
from nilm_serving.schemas.captures import CaptureQuery, IdentifyAnswer, IdentifyQuery, RecordingQuery
from nilm_serving.schemas.common import SiteQuery
from nilm_serving.simulated_bodies import SAMPLE_RATE, TABLE_ENDINGS

_QUICK_BODY_BYTES = limits.MIB  # analysed in a few milliseconds, which the event loop can spare

router = APIRouter(prefix="/identify", responses=openapi.BODY_ERRORS)


@router.post(
    "",
    summary="Name the appliance in one capture",
    response_model=IdentifyAnswer,
    openapi_extra=openapi.takes_capture("kettle", SAMPLE_RATE),
)
async def identify(request: Request, query: Annotated[IdentifyQuery, Query()]) -> Response:
    """The answer is the one that `nilm score` gives for the same samples."""
    worker, (body, media_type) = worker_of(request), await media.capture_body(request)

    def analyse() -> tuple[Signature, str | None]:
        capture = read_capture(body, media_type, query)
        return signature_of(capture), capture.site

    signature, site = analyse() if len(body) <= _QUICK_BODY_BYTES else await worker.in_turn(request, analyse)
    own = await site_answers_async(request, site)
    return await _answer(worker, signature._replace(answers=own), query.show_cycle)


@router.post(
    "/recording",
    summary="Name the appliance in one file",
    response_model=IdentifyAnswer,
    openapi_extra=openapi.takes_files({BINARY: "kettle.csv"}),
)
async def identify_recording(request: Request, query: Annotated[RecordingQuery, Query()]) -> Response:
    """The body is a CSV, TSV, WAV, FLAC or NPY file as it stands. The options are those of a manifest.

    A refusal lists in `missing` all that the file needs, and in `columns` those that it has.
    """
    worker, body = worker_of(request), await media.file_body(request)
    own = await site_answers_async(request, query.site)

    def analyse() -> tuple[Signature, list[str]]:
        capture, columns = read_recording(body, query)
        try:
            return signature_of(capture), columns
        except InputError as error:  # other columns, scales or another rate may mend it
            raise limits.Refusal(400, str(error), columns=columns) from None

    signature, columns = await worker.in_turn(request, analyse)
    return await _answer(worker, signature._replace(answers=own), query.show_cycle, columns=columns)


@router.post(
    "/bulk",
    summary="Name the appliances in many captures",
    responses=openapi.GIVES_TABLE,
    openapi_extra=openapi.takes_table("captures"),
)
async def identify_bulk(request: Request, query: Annotated[SiteQuery, Query()]) -> Response:
    """The body is a capture table: `sample_rate`, the list columns `voltage` and `current`, and optionally
    `recording` and `mains_frequency`.
    """
    return await _answer_table(request, bulk.capture_items, query.site)


@router.post(
    "/cycles",
    summary="Name the appliances in rows read from the lake",
    responses=openapi.GIVES_TABLE,
    openapi_extra=openapi.takes_table("cycles"),
)
async def identify_cycles(request: Request, query: Annotated[SiteQuery, Query()]) -> Response:
    """The body is the lake's feature rows, each with its aligned cycle in the list column `cycle`: 128 volts,
    then 128 amps, in one list or in two. `recording`, `channel`, `stretch_start_s` and `frequency_hz` are
    required too. An item is one channel of one recording.
    """
    return await _answer_table(request, bulk.cycle_items, query.site)


def warm_up(worker: ServiceWorker) -> None:
    """Compile the kernels and load every library, by answering each kind of body."""
    body = {name: each.content for name, each in worker.bodies.items()}
    captures = [
        read_capture(body["kettle"], JSON, CaptureQuery()),
        read_capture(body["kettle.f32"], BINARY, CaptureQuery(sample_rate=SAMPLE_RATE)),
        read_recording(body["kettle.csv"], RecordingQuery(name="kettle.csv"))[0],
    ]
    identification.identify(worker.model, [signature_of(capture) for capture in captures])
    for ending in TABLE_ENDINGS.values():
        items = [bulk.capture_items(body[f"captures.{ending}"]), bulk.cycle_items(body[f"cycles.{ending}"])]
        for some in items:
            bulk.score_items(worker.model, some)


async def _answer(worker: ServiceWorker, signature: Signature, show_cycle: bool, **more: object) -> Response:
    answer = await worker.batcher.submit(signature)
    metrics.count_answer(worker.model.classes, answer["predicted"], answer["unknown"])
    if show_cycle:
        answer["cycle"] = {"voltage": signature.wave[0].tolist(), "current": signature.wave[1].tolist()}
    return media.respond_json(answer | more)


async def _answer_table(
    request: Request, read_items: Callable[[bytes], list[bulk.BulkItem]], site: str | None
) -> Response:
    worker, body = worker_of(request), await media.file_body(request)
    media_type = media.accepted_table_type(request) or format_of(body)
    own = await site_answers_async(request, site)

    def answer() -> Response:
        scores = bulk.score_items(worker.model, read_items(body), stop_if_abandoned, own)
        for row in scores.select(["predicted", "unknown"]).drop_null().to_pylist():
            metrics.count_answer(worker.model.classes, **row)
        if media_type == JSON:
            return media.respond_json({"items": scores.to_pylist()})
        return media.respond(media_type, write_table(scores, media_type))

    return await worker.in_turn(request, answer)
