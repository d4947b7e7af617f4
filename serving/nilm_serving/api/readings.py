"""The routes for meters that give only watts. Their docstrings are shown in the reference."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response

from nilm_serving import limits
from nilm_serving.api import media, openapi
from nilm_serving.api.about import card_of
from nilm_serving.api.jobs import stop_if_abandoned
from nilm_serving.api.worker import readings_model_of
from nilm_serving.decoding.captures import BINARY, JSON
from nilm_serving.decoding.tables import TABLE_TYPES, write_table
from nilm_serving.schemas.common import ModelCard
from nilm_serving.schemas.readings import ReadingsAnswer, ReadingsFileQuery

if TYPE_CHECKING:
    from nilm_etl.homes import Home
    from nilm_models.model import ReadingsModel

_MAINS_W = [90.0] * 10 + [2490.0] * 3 + [90.0] * 10
_EXAMPLE = {"start_time": "2024-03-04T07:00:00Z", "interval_s": 60, "mains": _MAINS_W, "interval": "15min"}
_EXAMPLE_FILE = "time,mains\n" + "".join(
    f"2024-03-04T07:{at:02d}:00Z,{it}\n" for at, it in enumerate(_MAINS_W)
)
_GIVES_ENERGY: openapi.Responses = {
    200: {
        "model": ReadingsAnswer,
        "description": "JSON, or the rows alone as a table if `Accept` names Arrow or Parquet.",
        "content": dict.fromkeys(TABLE_TYPES, openapi.BYTES),
    },
    **openapi.BODY_ERRORS,
}

router = APIRouter(prefix="/readings")


@router.post(
    "/disaggregate",
    summary="Split a home's power readings by appliance",
    responses=_GIVES_ENERGY,
    openapi_extra=openapi.takes_shown(JSON, {"$ref": "#/components/schemas/ReadingsBody"}, _EXAMPLE),
)
async def disaggregate_readings(request: Request) -> Response:
    """The rows are those of `nilm readings disaggregate`. The service keeps nothing between calls."""
    model, body = readings_model_of(request), await media.file_body(request)
    if request.query_params:
        raise limits.Refusal(400, "With JSON, the options go in the body, and not in the URL.")

    def read() -> tuple[list["Home"], list[str], str | None]:
        from nilm_serving.decoding.homes import read_json

        home, interval = read_json(body)
        return [home], [], interval

    return await _answer(request, model, read)


@router.post(
    "/disaggregate/file",
    summary="Split the mains in a meter's export by appliance",
    responses=_GIVES_ENERGY,
    openapi_extra=openapi.takes_shown(BINARY, openapi.BYTES["schema"], _EXAMPLE_FILE),
)
async def disaggregate_export(request: Request, query: Annotated[ReadingsFileQuery, Query()]) -> Response:
    """The body is a CSV, Parquet, Green Button, NEM12 or spreadsheet file as it stands."""
    model, body = readings_model_of(request), await media.file_body(request)

    def read() -> tuple[list["Home"], list[str], str | None]:
        from nilm_serving.decoding.homes import read_export

        return *read_export(body, query), query.interval

    return await _answer(request, model, read)


@router.head("/model", include_in_schema=False)
@router.get(
    "/model",
    summary="The readings model's card",
    response_model=ModelCard,
    responses=openapi.NO_MODEL,
)
async def readings_model(request: Request) -> Response:
    """Its `resolutions` say which appliances it can see at each interval."""
    return card_of(request, readings_model_of(request))


def warm_up(model: "ReadingsModel") -> None:
    """Load every library, by answering each kind of body."""
    from nilm_serving.decoding.homes import read_export, read_json
    from nilm_serving.readings import split_homes

    homes = [
        read_json(orjson.dumps(_EXAMPLE))[0],
        *read_export(_EXAMPLE_FILE.encode(), ReadingsFileQuery())[0],
    ]
    split_homes(model, homes, None, limits.MAX_PAGE_ROWS, lambda: None)


async def _answer(
    request: Request, model: "ReadingsModel", read: Callable[[], tuple[list["Home"], list[str], str | None]]
) -> Response:
    media_type = media.accepted_table_type(request) or JSON

    def answer() -> Response:
        from nilm_serving.readings import split_homes

        homes, notes, interval = read()
        most_rows = limits.MAX_JSON_ROWS if media_type == JSON else limits.MAX_TABLE_ROWS
        energy, sites = split_homes(model, homes, interval, most_rows, stop_if_abandoned)
        if media_type != JSON:
            return media.respond(media_type, write_table(energy, media_type))
        return media.respond_json(
            {"model_version": model.version, "sites": sites, "energy": energy.to_pylist(), "notes": notes}
        )

    return await request.app.state.long_jobs.run(request, answer)
