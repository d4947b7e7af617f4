"""What a worker process holds of one model. A request keeps the one it began with, whatever is promoted."""

from functools import partial

from fastapi import Request

from nilm_models.model import Model, ReadingsModel
from nilm_serving import metrics
from nilm_serving.api.jobs import JobQueue
from nilm_serving.batching import Batcher
from nilm_serving.identification import identify
from nilm_serving.limits import Refusal
from nilm_serving.simulated_bodies import bodies_for


class ServiceWorker:
    def __init__(self, model: Model, long_jobs: JobQueue) -> None:
        self.model = model
        self.bodies = bodies_for(self.model)
        self.batcher = Batcher(partial(identify, self.model))
        self.in_turn = long_jobs.run
        metrics.start_at_zero(self.model.classes)


def worker_of(request: Request) -> ServiceWorker:
    main_model_of(request)  # refuses if there is none at all
    if (worker := request.app.state.worker) is None:
        raise Refusal(
            404,
            "This service's model is for power readings, and this needs one for waveforms. "
            "Send readings to /readings/disaggregate, or serve a model from `nilm train` beside it.",
        )
    return worker


def main_model_of(request: Request) -> Model | ReadingsModel:
    """That for waveforms, if there is one."""
    if (model := any_model_of(request)) is None:
        raise Refusal(
            404, "This service has no model yet. Promote one into its registry, or start it with --model."
        )
    return model


def any_model_of(request: Request) -> Model | ReadingsModel | None:
    worker = request.app.state.worker
    return worker.model if worker else request.app.state.readings_model


def readings_model_of(request: Request) -> ReadingsModel:
    main_model_of(request)  # refuses if there is none at all
    if (model := request.app.state.readings_model) is None:
        raise Refusal(
            404,
            "This service's model is for waveforms, and this needs one for power readings. "
            "Make one with `nilm readings train`, and serve it with --readings-model.",
        )
    return model
