"""The BentoML service: the endpoints mounted in BentoML's server, behind the gate."""

from pathlib import Path
from typing import Any

import bentoml
import click
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from nilm_etl.core.errors import InputError
from nilm_serving import internals
from nilm_serving.settings import LOOPBACK, READINGS_FOLDER, ServiceSettings, check_lake, read_settings

NAME = "nilm"
_LATENCY_BUCKETS_S = [0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 16.0]
_FROM_BENTOML = ("/metrics", "/schema.json")
_SWAGGER_UI = ("/static_content/swagger-ui.css", "/static_content/swagger-ui-bundle.js")


class GatedService(bentoml.Service):
    """Has no `@bentoml.api` method, so BentoML's parsers, which fetch URLs and unpickle, are never reached.

    Only workers need the endpoints, so they are imported late: the supervisor stays small, and
    Prometheus's client is not imported before BentoML has set its folder.
    """

    def to_asgi(self, is_main: bool = True) -> ASGIApp:
        from nilm_etl.core.storage import Storage
        from nilm_models.model.folder import holds_model
        from nilm_serving.api.app import create_app
        from nilm_serving.api.page import PUBLIC_PATHS
        from nilm_serving.gate import NEXT_CURSOR, Gate

        settings = read_settings()
        folder = self.inner.model_folder
        model, readings_model = (
            it if holds_model(Storage.at(it)) else None for it in (folder, folder.with_name(READINGS_FOLDER))
        )
        self.endpoints = endpoints = create_app(model, settings.service_lake, readings_model)
        endpoints.state.paths.update(_FROM_BENTOML)
        self.mount_asgi_app(endpoints)
        app = super().to_asgi(is_main)
        internals.remove_timeout(app)
        internals.make_header_timeout_the_default()
        gate = Gate(
            app,
            keys=settings.keys,
            paths=endpoints.state.paths,
            open_paths={*PUBLIC_PATHS, *_SWAGGER_UI},
            made_key=settings.made_key.get_secret_value(),
            find_caller=endpoints.state.lake and endpoints.state.lake.caller,
        )
        if not settings.origins:
            return gate
        asked, shown = ("Authorization", "X-API-Key"), (NEXT_CURSOR, "Retry-After")
        return CORSMiddleware(gate, settings.origins, ("GET", "POST"), asked, expose_headers=shown)

    @property
    def openapi_spec(self) -> dict[str, Any]:
        from nilm_serving.api.app import declare_app

        return declare_app().openapi()  # with no model, which would compile the kernels during a build

    def schema(self) -> dict[str, Any]:
        """Lets BentoML's own clients call the JSON endpoints as methods."""
        from nilm_serving.api.openapi import client_routes

        return {**super().schema(), "routes": client_routes(self.openapi_spec)}


def create_service(folder: Path) -> GatedService:
    """The service for the model in `folder`, and for a readings model in the folder beside it, if any."""
    settings = read_settings()
    internals.reread_telemetry_setting()

    class Nilm:
        """Names appliances from voltage and current. The page at `/` tries it, and `/docs` describes it."""

        model_folder = folder

        @bentoml.on_deployment
        def check_settings() -> None:  # type: ignore[misc]
            _check_command(settings)

    return bentoml.service(
        name=NAME,
        description=Nilm.__doc__,
        service_class=GatedService,
        workers=settings.service_workers,
        http={"host": LOOPBACK},
        logging={"access": {"enabled": settings.access_log}},
        metrics={"duration": {"buckets": _LATENCY_BUCKETS_S}},
    )(Nilm)


def _check_command(settings: ServiceSettings) -> None:
    """Stop `bentoml serve` before it listens. Under any other launcher the gate refuses another host."""
    command = click.get_current_context(silent=True)
    host = command.params.get("host") if command else None
    try:
        settings.check_host(host or LOOPBACK)
        check_lake(settings.service_lake)
    except InputError as error:
        raise click.UsageError(str(error)) from None
