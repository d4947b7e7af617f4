"""The application: its routers, and the one shape of its errors."""

import gc
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_models.model import ReadingsModel
from nilm_models.model.folder import load_any_model
from nilm_serving import limits
from nilm_serving.api import about, disaggregate, identify, openapi, page, readings, sites
from nilm_serving.api.jobs import JobQueue
from nilm_serving.api.worker import ServiceWorker
from nilm_serving.decoding.captures import explain
from nilm_serving.decoding.isolation import warming_up
from nilm_serving.gate import error_response
from nilm_serving.served_lake import ServedLake


def declare_app() -> FastAPI:
    """The routes with no model behind them, which is enough to describe them."""
    app = FastAPI(
        title="NILM service",
        version="1",
        description=openapi.INTRODUCTION,
        openapi_url=None,  # `page` serves it, and a reference that needs no other host
        responses=openapi.ACCESS_ERRORS,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            InputError: _refuse,
            RequestValidationError: _wrong_query,
            HTTPException: _wrong_method,
            500: _fail,
        },
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for module in (identify, disaggregate, readings, sites, about, page):
        app.include_router(module.router)
    openapi.add_outer_layers(app.openapi())
    return app


def create_app(
    model: Location | None, lake: Location | None = None, readings_model: Location | None = None
) -> FastAPI:
    """The routes, warm for the models that are given. `state.paths` lists all that the gate may pass."""
    app = declare_app()
    app.state.lake = None if lake is None else ServedLake(lake)
    app.state.long_jobs = JobQueue(threads=1, most_waiting=limits.MAX_LONG_JOBS)
    app.state.chunks = JobQueue(threads=1, most_waiting=limits.MAX_REQUESTS_IN_FLIGHT)
    app.state.reads = JobQueue(threads=limits.READING_THREADS, most_waiting=limits.MAX_READS)
    app.state.worker = app.state.readings_model = None
    app.state.paths = {*page.KEYED_PATHS, *(path for path in app.openapi()["paths"] if "{name}" not in path)}
    for each in filter(None, (model, readings_model)):
        take_up(app, each)
    gc.freeze()  # or each full collection walks the libraries' objects, and stalls a request
    return app


@warming_up()
def take_up(app: FastAPI, model: Location) -> None:
    """Serve this model from the next request on. Any thread may call. A kind's first warms its routes."""
    if isinstance(loaded := load_any_model(model), ReadingsModel):
        if app.state.readings_model is None:
            readings.warm_up(loaded)
        app.state.readings_model = loaded
        return
    worker = ServiceWorker(loaded, app.state.long_jobs)
    if app.state.worker is None:
        identify.warm_up(worker)
        disaggregate.warm_up(worker)
    openapi.write_out_bodies(app.openapi(), worker.bodies)
    app.state.worker = worker
    app.state.paths.update(f"/examples/{name}" for name in worker.bodies)


async def _refuse(_: Request, error: InputError) -> Response:
    details = error.details if isinstance(error, limits.Refusal) else {}
    return error_response(limits.status_of(error), str(error), **details)


async def _wrong_query(_: Request, error: RequestValidationError) -> Response:
    return error_response(400, explain([fault | {"loc": fault["loc"][1:]} for fault in error.errors()]))


async def _wrong_method(_: Request, error: HTTPException) -> Response:
    response = error_response(error.status_code, f"{error.detail}. /docs lists the endpoints.")
    response.headers.update(error.headers or {})
    return response


async def _fail(*_: Any) -> Response:
    return error_response(500, "The service failed. Its log has the cause.")
