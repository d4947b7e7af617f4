"""The page and the reference. Their files show nothing of the model, so they need no key."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import PurePath

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from nilm_models.disaggregation.report.colours import appliance_colours
from nilm_serving import limits
from nilm_serving.api import media
from nilm_serving.api.access import lake_of
from nilm_serving.api.worker import any_model_of, worker_of
from nilm_serving.simulated_bodies import APPLIANCES, HOME_USES, SAMPLE_RATE, home_for

Endpoint = Callable[[Request], Awaitable[Response]]

_FOLDER = resources.files("nilm_serving") / "page"
_FILES = {
    "/": _FOLDER / "index.html",
    "/docs": _FOLDER / "docs.html",
    "/page/report.css": resources.files("nilm_models") / "reports/templates/style.css",
    **{f"/page/{file.name}": file for file in _FOLDER.iterdir() if file.name.endswith((".css", ".js"))},
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_COLOURS = 64  # of appliances; a site with more uses them again


async def _file(file: Traversable, _: Request) -> Response:
    return media.respond(_MEDIA_TYPES[PurePath(file.name).suffix], file.read_bytes())


async def _description(request: Request) -> Response:
    return media.respond_json(request.app.openapi())


async def _to_docs(_: Request) -> Response:
    return RedirectResponse("../docs")  # relative, like the reference's own links, so it holds under a proxy


async def _about(request: Request) -> Response:
    model, reserved = any_model_of(request), appliance_colours([])
    numbered = [
        it for name, it in appliance_colours(map(str, range(_COLOURS))).items() if name not in reserved
    ]
    return media.respond_json(
        {
            "model_version": model and model.version,
            "has_lake": lake_of(request) is not None,
            "max_body_bytes": limits.MAX_BODY_BYTES,
            "examples": list(APPLIANCES) if request.app.state.worker else [],
            "home": {"sample_rate": SAMPLE_RATE, "uses": HOME_USES},
            "colours": {"reserved": reserved, "numbered": numbered},
        }
    )


async def _home(request: Request) -> Response:
    worker = worker_of(request)
    return await worker.in_turn(request, lambda: media.respond(*home_for(worker.model)))


PUBLIC_PATHS: dict[str, Endpoint] = {
    **{path: partial(_file, file) for path, file in _FILES.items()},
    "/docs/": _to_docs,
    "/openapi.json": _description,
    "/docs.json": _description,  # where BentoML's tools look
}
# What only the page asks for. These need a key whenever `/model` does.
KEYED_PATHS: dict[str, Endpoint] = {"/page/about": _about, "/page/home.f32": _home}

router = APIRouter()
for path, endpoint in (PUBLIC_PATHS | KEYED_PATHS).items():
    router.add_route(path, endpoint, include_in_schema=False)
