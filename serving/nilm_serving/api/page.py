"""The page and the reference. They show nothing of the model, so they need no key."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib import resources

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from nilm_serving.api import media

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/docs": ("docs.html", "text/html"),
    "/docs.js": ("docs.js", "text/javascript"),
}


async def _file(name: str, media_type: str, _: Request) -> Response:
    return media.respond(media_type, resources.files("nilm_serving").joinpath("page", name).read_bytes())


async def _description(request: Request) -> Response:
    return media.respond_json(request.app.openapi())


async def _to_docs(_: Request) -> Response:
    return RedirectResponse("../docs")  # relative, like the reference's own links, so it holds under a proxy


PUBLIC_PATHS: dict[str, Callable[[Request], Awaitable[Response]]] = {
    **{path: partial(_file, *file) for path, file in _FILES.items()},
    "/docs/": _to_docs,
    "/openapi.json": _description,
    "/docs.json": _description,  # where BentoML's tools look
}

router = APIRouter()
for path, endpoint in PUBLIC_PATHS.items():
    router.add_route(path, endpoint, include_in_schema=False)
