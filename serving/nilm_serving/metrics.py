"""Prometheus metrics of answers. BentoML adds latency and status by endpoint."""

from collections.abc import Collection, Iterable

from prometheus_client import Counter, Histogram

# BentoML collects from every worker's files, so nothing needs a registry.
ANSWERS = Counter(
    "nilm_answers", "Answers, by type and by whether it is unknown.", ["predicted", "unknown"], registry=None
)
TURNED_AWAY = Counter(
    "nilm_turned_away", "Requests refused before they reached an endpoint.", ["status"], registry=None
)
BATCH_SIZE = Histogram(
    "nilm_batch_size",
    "Concurrent /identify requests that shared one call of the model.",
    buckets=(1, 2, 4, 8, 16, 32, 64),
    registry=None,
)


def start_at_zero(classes: Iterable[str]) -> None:
    """A series that first appears at 1 has no rate, so its first answer would be missed."""
    for name in classes:
        for unknown in ("false", "true"):
            ANSWERS.labels(name, unknown)


def count_answer(classes: Collection[str], predicted: str, unknown: bool) -> None:
    """A name beyond the model's `classes` is a site's own: it is private, and such names have no limit."""
    ANSWERS.labels(
        predicted if predicted in classes else "(a site's own)", "true" if unknown else "false"
    ).inc()
