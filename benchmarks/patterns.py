"""Pattern quality against k-means, DBSTREAM and pyclustering; false findings; learning speed."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from river.cluster import DBSTREAM
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances, silhouette_score

from benchmarks.buildings import analysed, changed_building, days_off, months_late, unchanging_building
from benchmarks.harness import SHARED_DATA, print_table, time_call
from nilm_etl.meters import read_meters
from nilm_etl.simulation.meters import LOADS, simulate_readings
from nilm_models.patterns import Lamda
from nilm_models.patterns.meter.analysis import MeterJob, analyse_meter
from nilm_models.patterns.meter.series import split_periods
from nilm_models.patterns.meter.settings import PatternSettings

# The targets are set on the first two. The others check that the defaults carry over.
MAIN_FILES = ("nrel-office-2011.csv", "charlottesville-circuits.csv")
OTHER_FILES = ("retrofit-2-during.csv", "pge-export.csv", "uci-household-hourly.csv")
RADII = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0)
COUNTED_SHARE = 0.02

Months = list[np.ndarray]


def read_months(path: Path, method: str = "lamda") -> tuple[Months, Months, Months]:
    """Each month's complete rows in real units; scaled by the whole file's range, on which all methods are
    scored; and as the command labels them."""
    (readings,) = read_meters(path).readings.values()
    result = analyse_meter(MeterJob("meter", readings, PatternSettings(method=method)))
    complete = ~np.isnan(result.series.values).any(axis=1)
    values, labels = result.series.values[complete], result.history.patterns[complete]
    scaled = (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-9)
    months = split_periods(result.series.clock[complete], "month").values()
    return tuple([each[rows] for rows in months] for each in (values, scaled, labels))


def ours(estimator: Callable, months: Months) -> Months:
    model = estimator()
    return [model.partial_fit(month).labels_ for month in months]


def as_dicts(months: Months) -> list[list[dict[Hashable, float]]]:
    return [[dict(enumerate(row)) for row in month.tolist()] for month in months]


def dbstream(months: list[list[dict[Hashable, float]]], radius: float, *, label: bool = True) -> Months:
    model, labels = DBSTREAM(clustering_threshold=radius), []
    for month in months:
        for row in month:
            model.learn_one(row)
        if label:
            labels.append(np.array([model.predict_one(row) for row in month]))
    return labels


def kmeans(months: Months, counts: list[int]) -> Months:
    return [KMeans(k, n_init=10, random_state=0).fit_predict(x) for x, k in zip(months, counts, strict=True)]


def pyclustering_xmeans(months: Months, counts: list[int]) -> Iterator[np.ndarray]:
    vars(np)["warnings"] = warnings  # pyclustering still calls it by the name that NumPy has dropped
    from pyclustering.cluster.xmeans import xmeans

    for month, count in zip(months, counts, strict=True):
        labels = np.zeros(len(month), int)
        for label, members in enumerate(xmeans(month, kmax=count, random_state=0).process().get_clusters()):
            labels[members] = label
        yield labels


def counts_of(labels: Months) -> list[int]:
    return [int((np.bincount(month) >= COUNTED_SHARE * len(month)).sum()) for month in labels]


def quality(distances: Months, labels: Months) -> list[float]:
    """Mean and fewest patterns, mean largest share, and mean silhouette, which is 0 for one cluster."""
    scores = [
        silhouette_score(month, own, metric="precomputed") if np.ptp(own) else 0.0
        for month, own in zip(distances, labels, strict=True)
    ]
    largest = np.mean([np.bincount(own).max() / len(own) for own in labels])
    return [float(np.mean(counts_of(labels))), min(counts_of(labels)), float(largest), float(np.mean(scores))]


def quality_rows(name: str) -> Iterator[list]:
    _, scaled, default = read_months(path := SHARED_DATA / "meters" / name)
    distances = [pairwise_distances(month) for month in scaled]
    counts = counts_of(default)
    runs = {"LAMDA (default)": default, "k-means, same numbers": kmeans(scaled, counts)}
    if name in MAIN_FILES:
        streams = {radius: dbstream(as_dicts(scaled), radius) for radius in RADII}
        # Of the radii that give about as many patterns, the peer gets its best.
        gaps = {radius: abs(fmean(counts_of(run)) - fmean(counts)) for radius, run in streams.items()}
        alike = [radius for radius in RADII if gaps[radius] <= max(min(gaps.values()), 0.5)]
        radius = max(alike, key=lambda radius: quality(distances, streams[radius])[-1])
        runs[f"river DBSTREAM, radius {radius}"] = streams[radius]
        runs["pyclustering X-means, capped at the same numbers"] = list(pyclustering_xmeans(scaled, counts))
        runs["X-means"] = read_months(path, "xmeans")[2]
        runs["LAMDA as published"] = read_months(path, "lamda-published")[2]
    for method, labels in runs.items():
        yield [name, method, *quality(distances, labels)]


def truth_rows(seeds: range = range(5000, 5100)) -> Iterator[list]:
    """The thresholds were chosen on seeds below 5000."""
    steady = [analysed(unchanging_building(seed)) for seed in seeds]
    yield ["Unchanging: any transition", sum(bool(result.transitions) for result in steady)]
    yield ["Unchanging: any lasting step", sum(bool(result.steps) for result in steady)]
    for when, on_the_first in {"on a month's first day": True, "on any day": False}.items():
        planted = [changed_building(len(seeds) + seed, on_the_first=on_the_first) for seed in seeds]
        pairs = [(each, analysed(each.readings)) for each in planted]
        late, off = [months_late(*pair) for pair in pairs], [days_off(*pair) for pair in pairs]
        yield [f"Changed {when}: a transition names the load in that month", late.count(0)]
        yield [f"Changed {when}: in that month or the next", late.count(0) + late.count(1)]
        yield [f"Changed {when}: a step names it, within 7 days", sum(each in range(8) for each in off)]


def learning_row(name: str, months: Months, scaled: Months) -> list:
    rows, dicts = sum(map(len, months)), as_dicts(scaled)
    seconds = [
        time_call(partial(ours, Lamda, months), repeats=20).seconds,
        time_call(partial(dbstream, dicts, 0.3, label=False), repeats=2).seconds,
        time_call(partial(dbstream, dicts, 0.3), repeats=2).seconds,
    ]
    return [name, rows, *(rows / each for each in seconds), *(each / seconds[0] for each in seconds[1:])]


def simulated_months(months: int, minutes: int) -> Months:
    table = simulate_readings(months=months, minutes=minutes)
    return [month[list(LOADS)].to_numpy() for _, month in table.groupby(table["Time"].dt.to_period("M"))]


def growth_rows() -> Iterator[list]:
    for name, sizes in {"more months": ((12, 60), (120, 60)), "denser months": ((12, 10), (12, 1))}.items():
        inputs = [simulated_months(*size) for size in sizes]
        small, large = (time_call(partial(ours, Lamda, months), repeats=10).seconds for months in inputs)
        yield [
            name,
            sum(map(len, inputs[0])),
            sum(map(len, inputs[1])),
            1e3 * small,
            1e3 * large,
            large / small,
        ]


def main() -> None:
    files = [name for name in (*MAIN_FILES, *OTHER_FILES) if (SHARED_DATA / "meters" / name).exists()]
    print_table(
        "Patterns: monthly means",
        ["File", "Method", "Patterns", "Fewest", "Largest share", "Silhouette"],
        [row for name in files for row in quality_rows(name)],
    )
    print_table("Patterns: of 100 simulated buildings", ["Case", "Buildings"], list(truth_rows()))
    simulated = simulated_months(12, 60)
    inputs = {name: read_months(SHARED_DATA / "meters" / name)[:2] for name in files if name in MAIN_FILES}
    inputs["simulated"] = simulated, [month / np.vstack(simulated).max(axis=0) for month in simulated]
    print_table(
        "Patterns: rows a second, a month a call. LAMDA also scales, labels and follows the patterns",
        ["Input", "Rows", "LAMDA", "DBSTREAM learns", "and labels", "Times learning", "Times both"],
        [learning_row(name, *months) for name, months in inputs.items()],
    )
    print_table(
        "Patterns: learning ten times the rows (simulated)",
        ["Growth", "Rows", "Rows", "ms", "ms", "Ratio"],
        list(growth_rows()),
    )


if __name__ == "__main__":
    main()
