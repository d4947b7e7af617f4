"""The routes that show what is served: the model's card, and simulated bodies to try it with."""

from fastapi import APIRouter, Request, Response

from nilm_models.model import Model, ReadingsModel
from nilm_serving.api import media, openapi
from nilm_serving.api.access import lake_of
from nilm_serving.api.worker import main_model_of, worker_of
from nilm_serving.gate import CALLER
from nilm_serving.schemas.common import ModelCard, SimulatedAppliances
from nilm_serving.simulated_bodies import APPLIANCES

router = APIRouter()


@router.head("/model", include_in_schema=False)
@router.get("/model", name="model", summary="The model's card", response_model=ModelCard)
async def model_card(request: Request) -> Response:
    """With a lake, `training` and `evaluation` are empty but for the service's own key: they name sites."""
    return card_of(request, main_model_of(request))


def card_of(request: Request, model: Model | ReadingsModel) -> Response:
    card, caller = model.card, request.scope.get(CALLER)
    if lake_of(request) and (caller is None or caller.site_keys is not None):
        card = card | {"training": {}, "evaluation": {}}
    return media.respond_json(card)


@router.head("/examples", include_in_schema=False)
@router.get(
    "/examples",
    name="examples",
    summary="The simulated appliances",
    response_model=SimulatedAppliances,
)
async def simulated_appliances(request: Request) -> Response:
    return media.respond_json({"examples": list(APPLIANCES) if request.app.state.worker else []})


@router.head("/examples/{name}", include_in_schema=False)
@router.get(
    "/examples/{name}",
    name="example",
    summary="A simulated body for one of the endpoints",
    responses=openapi.GIVES_BODY,
)
async def simulated_body(request: Request, name: str) -> Response:
    return media.respond(*worker_of(request).bodies[name])  # the gate passes no other name
