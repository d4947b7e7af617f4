"""The report of `nilm evaluate`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from nilm_etl.signal import draw
from nilm_models.evaluation.outcomes import Outcomes
from nilm_models.reports.page import data_url, new_figure, write_page

_BLUE, _GREY, _RED = "#2563a8", "#9aa7b5", "#b3362b"
_MOST_TYPES_DRAWN = 60
_MISTAKES_SHOWN = 12


def write_report(path: Path, metrics: dict[str, Any], outcomes: Outcomes) -> None:
    write_page(
        path,
        "evaluation/report.html",
        metrics=metrics,
        features=list({name: None for row in metrics["members"].values() for name in row["features"]}),
        confusion=_confusion(metrics),
        members=_members(metrics),
        calibration=_calibration(metrics),
        typical=[_picture(outcomes, row, _BLUE) for row in _typical_rows(outcomes)],
        mistakes=[_picture(outcomes, row, _RED) for row in _worst_rows(outcomes)],
    )


def _confusion(metrics: dict[str, Any]) -> str:
    counts, types = np.array(metrics["confusion"]), metrics["types"]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = min(4 + 0.3 * len(types), 16)
    figure = new_figure(side, side * 0.9)
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="Named as", ylabel="True type")
    if len(types) <= _MOST_TYPES_DRAWN:
        names = [name[:28] for name in types]
        axes.set_xticks(range(len(types)), names, rotation=45, ha="right", fontsize=9)
        axes.set_yticks(range(len(types)), names, fontsize=9)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(
                column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8
            )
    return data_url(figure)


def _members(metrics: dict[str, Any]) -> str:
    scores = {"fusion": metrics["macro_f1"]} | {
        name: row["macro_f1"] for name, row in metrics["members"].items()
    }
    figure = new_figure(7, 1 + 0.3 * len(scores))
    axes = figure.subplots()
    bars = axes.barh(range(len(scores)), list(scores.values()), color=[_BLUE] + [_GREY] * (len(scores) - 1))
    axes.bar_label(bars, fmt="%.3f", padding=3)
    axes.set_yticks(range(len(scores)), list(scores))
    axes.set(xlim=(0, 1.1), xlabel="Macro-F1")
    axes.invert_yaxis()
    return data_url(_plain(axes))


def _calibration(metrics: dict[str, Any]) -> str:
    confidence, accuracy, counts = (
        np.array([row[name] for row in metrics["calibration"]])
        for name in ("confidence", "accuracy", "count")
    )
    axes = new_figure(4.6, 4.2).subplots()
    axes.plot((0, 1), (0, 1), color=_GREY, linestyle="--")
    axes.scatter(confidence, accuracy, s=15 + 300 * counts / counts.max(), color=_BLUE)
    for place, count in zip(zip(confidence, accuracy, strict=True), counts, strict=True):
        axes.annotate(str(count), place, xytext=(-8, 8), textcoords="offset points", ha="right", fontsize=8)
    axes.set(xlim=(0, 1.05), ylim=(-0.05, 1.08), xlabel="Confidence", ylabel="Share named rightly")
    return data_url(_plain(axes))


def _plain(axes: Axes) -> Any:
    axes.spines[["top", "right"]].set_visible(False)
    return axes.figure


def _typical_rows(outcomes: Outcomes) -> list[int]:
    """For each type, the recording that was most surely given its right name."""
    merit = np.where(outcomes.predicted == outcomes.truth, outcomes.confidence, 0)
    labels = np.unique(outcomes.truth)[:_MOST_TYPES_DRAWN]
    return [int(np.where(outcomes.truth == label, merit, -1).argmax()) for label in labels]


def _worst_rows(outcomes: Outcomes) -> list[int]:
    """The surest mistakes, one for each type at a site, as repeats of one appliance all look alike."""
    wrong = np.flatnonzero(outcomes.predicted != outcomes.truth)
    worst: dict[tuple[Any, ...], int] = {}
    for row in wrong[np.argsort(-outcomes.confidence[wrong], kind="stable")]:
        worst.setdefault((outcomes.tested.sites[row], outcomes.truth[row], outcomes.predicted[row]), int(row))
    return list(worst.values())[:_MISTAKES_SHOWN]


def _picture(outcomes: Outcomes, row: int, colour: str) -> dict[str, Any]:
    wave = outcomes.tested.waves[row]
    figure = new_figure(1.1, 1.1)
    axes = figure.subplots()
    axes.imshow(
        draw(wave[None], 64)[0], origin="lower", cmap=ListedColormap(["white", colour]), vmin=0, vmax=1
    )
    axes.set_axis_off()
    return {
        "image": data_url(figure),
        "recording": outcomes.tested.recordings[row],
        "site": outcomes.tested.sites[row],
        "label": outcomes.tested.labels[row],
        "predicted": outcomes.types[outcomes.predicted[row]],
        "confidence": outcomes.confidence[row],
        "unknown": outcomes.unknown[row],
        "watts": float((wave[0] * wave[1]).mean()),
    }
