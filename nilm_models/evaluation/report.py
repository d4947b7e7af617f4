"""The report of `nilm evaluate`."""

from typing import Any

import numpy as np

from nilm_etl.core.paths import Location
from nilm_etl.core.wording import counted
from nilm_models.evaluation.outcomes import Outcomes
from nilm_models.reports.charts import GREY, INK, Chart
from nilm_models.reports.page import write_page

_TYPES_SHOWN = 60  # in the gallery and the confusion matrix, which nobody could read beyond that
_MISTAKES_SHOWN = 12


def write_report(path: Location, metrics: dict[str, Any], outcomes: Outcomes) -> None:
    write_page(
        path,
        "evaluation/report.html",
        metrics=metrics,
        features=list({name: None for row in metrics["members"].values() for name in row["features"]}),
        types_shown=_TYPES_SHOWN,
        calibration=_calibration(metrics["calibration"]),
        answers=metrics["answers"] and _answers(metrics["answers"]),
        typical=[_picture(outcomes, row) for row in _typical_rows(outcomes)],
        mistakes=[_picture(outcomes, row) for row in _worst_rows(outcomes)],
    )


def _calibration(bins: list[dict[str, Any]]) -> Chart:
    confidence, accuracy, counts = (
        np.array([row[name] for row in bins]) for name in ("confidence", "accuracy", "count")
    )
    chart = Chart("Named rightly (%)", "Confidence", unit="%", height=320, y_range=(-5, 108))
    chart.line([0, 1], [0, 100], colour=GREY, dashed=True)
    texts = [f"{row['accuracy']:.0%} of {counted(row['count'], 'recording')}" for row in bins]
    chart.points(
        confidence.round(3), 100 * accuracy, size=6 + 16 * np.sqrt(counts / counts.max()), texts=texts
    )
    return chart


def _answers(curves: dict[str, Any]) -> Chart:
    chart = Chart("Macro-F1 of the rest", "Answers a site", height=320)
    for name, title, colour in (("chosen", "Chosen questions", INK), ("random", "Questions at random", GREY)):
        chart.line(range(len(curves[name])), [point["macro_f1"] for point in curves[name]], title, colour)
    return chart


def _typical_rows(outcomes: Outcomes) -> list[int]:
    """For each type, the recording that was most surely given its right name."""
    merit = np.where(outcomes.predicted == outcomes.truth, outcomes.confidence, 0)
    labels = np.unique(outcomes.truth)[:_TYPES_SHOWN]
    return [int(np.where(outcomes.truth == label, merit, -1).argmax()) for label in labels]


def _worst_rows(outcomes: Outcomes) -> list[int]:
    """The surest mistakes, one for each type at a site, as repeats of one appliance all look alike."""
    wrong = np.flatnonzero(outcomes.predicted != outcomes.truth)
    worst: dict[tuple[Any, ...], int] = {}
    for row in wrong[np.argsort(-outcomes.confidence[wrong], kind="stable")]:
        worst.setdefault((outcomes.tested.sites[row], outcomes.truth[row], outcomes.predicted[row]), int(row))
    return list(worst.values())[:_MISTAKES_SHOWN]


def _picture(outcomes: Outcomes, row: int) -> dict[str, Any]:
    wave = outcomes.tested.waves[row]
    scaled = 100 * wave / np.maximum(np.abs(wave).max(axis=1, keepdims=True), 1e-12)
    return {
        "points": " ".join(f"{volts:.0f},{-amps:.0f}" for volts, amps in scaled.T),
        "recording": outcomes.tested.recordings[row],
        "site": outcomes.tested.sites[row],
        "label": outcomes.tested.labels[row],
        "predicted": outcomes.types[outcomes.predicted[row]],
        "confidence": outcomes.confidence[row],
        "unknown": outcomes.unknown[row],
        "watts": float((wave[0] * wave[1]).mean()),
    }
