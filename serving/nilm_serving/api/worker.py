"""What a worker process holds of one model. A request keeps the one it began with, whatever is promoted."""

from functools import partial

from fastapi import Request

from nilm_etl.core.paths import Location
from nilm_models.model import load_model
from nilm_serving import metrics
from nilm_serving.answers import identify
from nilm_serving.api.jobs import JobQueue
from nilm_serving.batching import Batcher
from nilm_serving.simulated_bodies import bodies_for


class ServiceWorker:
    def __init__(self, model: Location, long_jobs: JobQueue) -> None:
        self.model = load_model(model)
        self.bodies = bodies_for(self.model)
        self.batcher = Batcher(partial(identify, self.model))
        self.in_turn = long_jobs.run
        metrics.start_at_zero(self.model.classes)


def worker_of(request: Request) -> ServiceWorker:
    return request.app.state.worker
