"""`nilm readings evaluate`: the whole training, scored on sites that it has not seen."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_folder, json_with, page_titled
from nilm_etl.core.paths import Location
from nilm_etl.core.spill import Spill
from nilm_etl.core.wording import counted, first_few, in_words
from nilm_etl.homes import Home, Homes
from nilm_etl.lake import made_from
from nilm_etl.parsing.dates import DAY_S
from nilm_models.disaggregation.results import is_named
from nilm_models.model import ReadingsModel
from nilm_models.readings.members import STEPS, Samples, fit_models, training_samples
from nilm_models.readings.pages import EVALUATION_TITLE, example_chart, write_evaluation_page
from nilm_models.readings.scores import Tally, on_w
from nilm_models.readings.spellings import with_one_spelling
from nilm_models.readings.splitting import split_power
from nilm_models.reports.charts import Chart
from nilm_models.reports.wording import fixed, percent

OUTPUTS = {"metrics.json": json_with("protocol", "zero_mae_w"), "report.html": page_titled(EVALUATION_TITLE)}

Row = dict[str, Any]


@dataclass(frozen=True)
class ReadingsEvaluation:
    """What `evaluate_readings` found. As a string, it is what the command prints.

    Attributes
    ----------
    out : str
        The folder of results.
    metrics : dict
        The content of `metrics.json`.
    """

    out: str
    metrics: dict[str, Any]

    def __str__(self) -> str:
        sites, folds = counted(len(self.metrics["sites"]), "site"), counted(self.metrics["folds"], "fold")
        lines = [f"{sites} held out, in {folds}."]
        for result in self.metrics["intervals"]:
            lines.append(f"A reading every {in_words(result['interval_s'])}:")
            lines += [
                f"  {name:20} F1 {fixed(row['f1'], 2)}, error {fixed(row['mae_w'], 1)} W (always zero: "
                f"{fixed(row['zero_mae_w'], 1)} W), energy off by {percent(row['absolute_energy_error'])}"
                for name, row in [*result["appliances"].items(), ("Mean", result)]
                if row["pairs"]
            ]
        return "\n".join([*lines, *self.metrics["notes"], f"Report: {self.out}/report.html"])


def evaluate_readings(
    homes: Iterable[Home],
    out: Location,
    *,
    test_sites: Collection[str] = (),
    folds: int = 3,
    intervals: Sequence[str] = (),
    steps: int = STEPS,
    seed: int = 0,
    compute: Compute | None = None,
) -> ReadingsEvaluation:
    """Train without some sites and score on them, in turn. Writes `metrics.json` and `report.html`.

    Parameters
    ----------
    homes : iterable of Home
        As for `train_readings`. They wait on disk meanwhile.
    out : path or URL
        The folder for the results.
    test_sites : collection of str
        Sites to hold out, each alone, in place of folds. The others are only trained on.
    folds : int
        Into how many groups the sites are divided. Each costs a training.
    intervals, steps, seed, compute
        As for `train_readings`. Each site is scored at every interval that its readings can serve.

    Returns
    -------
    ReadingsEvaluation

    Raises
    ------
    InputError
        As `train_readings` does, and if fewer than two sites have sub-meters or a test site has none.
    """
    folder, waiting = check_folder(out, OUTPUTS), Spill[str, Home]()
    made_from.note(homes.lakes if isinstance(homes, Homes) else (), out)

    def spilled() -> Iterator[Home]:
        for home in with_one_spelling(homes):
            waiting[home.site] = home
            yield home

    samples, notes = training_samples(spilled(), intervals, seed)
    held_out = _held_out(samples, test_sites, folds)
    pairs: dict[int, list[Row]] = {interval_s: [] for interval_s in samples}
    examples: dict[str, Chart] = {}
    for sites, model in zip(held_out, fit_models(samples, held_out, steps, seed, compute), strict=True):
        for interval_s, usable in samples.items():
            for site in sorted(sites & {it.site for it in usable}):
                pairs[interval_s] += _scored(model, waiting[site], interval_s, examples)
    results = [_result(interval_s, rows) for interval_s, rows in pairs.items() if rows]
    metrics = {
        "protocol": "site",
        **{
            name: results[0][name]
            for name in ("interval_s", "f1", "mae_w", "zero_mae_w", "absolute_energy_error")
        },
        "sites": sorted(site for sites in held_out for site in sites),
        "folds": len(held_out),
        "steps": steps,
        "seed": seed,
        "notes": notes,
        "intervals": results,
    }
    folder.write("metrics.json", json.dumps(metrics, indent=2, allow_nan=False).encode())
    write_evaluation_page(folder.folder("report.html").url, metrics, list(examples.values()))
    return ReadingsEvaluation(str(folder), metrics)


def _held_out(samples: Samples, test_sites: Collection[str], folds: int) -> list[frozenset[str]]:
    """Sites are dealt out from the longest, so that each fold keeps some long ones to learn from."""
    sites = [home.site for home in sorted(samples[max(samples)], key=lambda home: -home.seconds)]
    if len(sites) < 2 or folds < 2:
        raise InputError(
            "evaluation needs at least two sites with sub-meters, and two folds, to hold one out: "
            "give more homes"
        )
    if missing := sorted(set(test_sites) - set(sites)):
        raise InputError(
            f"{missing[0]} is not among the sites with sub-meters: {first_few(sorted(sites), 10)}"
        )
    if test_sites:
        return [frozenset([site]) for site in sorted(set(test_sites))]
    return [frozenset(sites[fold::folds]) for fold in range(min(folds, len(sites)))]


def _scored(model: ReadingsModel, home: Home, interval_s: int, examples: dict[str, Chart]) -> Iterator[Row]:
    """A row for each metered appliance. The model is shown what a meter of that interval would give."""
    metered = home.in_whole_readings(interval_s)
    truth, split = metered.on_grid(interval_s), split_power(model, metered, interval_s)
    for name, true_w in truth.appliances_w.items():
        estimate_w, threshold_w = split.appliances_w.get(name, 0 * truth.mains_w), on_w(name, interval_s)
        tally = Tally.of(true_w, estimate_w, threshold_w)
        if is_named(name) and tally.readings:
            if tally.truly_on and name not in examples:
                examples[name] = example_chart(truth, name, estimate_w, threshold_w)
            about = {"site": home.site, "appliance": name, "reported": name in split.appliances_w}
            yield about | {"days": tally.readings * interval_s / DAY_S} | tally.figures()


def _result(interval_s: int, pairs: list[Row]) -> Row:
    appliances = {
        name: {"on_w": on_w(name, interval_s)} | _means([pair for pair in pairs if pair["appliance"] == name])
        for name in sorted({pair["appliance"] for pair in pairs})
    }
    by_site = sorted(pairs, key=lambda pair: (pair["site"], pair["appliance"]))
    return {"interval_s": interval_s, **_means(pairs), "appliances": appliances, "by_site": by_site}


def _means(pairs: list[Row]) -> Row:
    """Over the pairs in which the appliance ran. The others show what a home that lacks it is given."""
    ran, idle = ([pair for pair in pairs if (pair["f1"] is None) == never] for never in (False, True))

    def mean(rows: list[Row], name: str) -> float | None:
        return fmean(np.abs([row[name] for row in rows])) if rows else None

    return {
        "pairs": len(ran),
        **{name: mean(ran, name) for name in ("f1", "mae_w", "zero_mae_w")},
        "absolute_energy_error": mean(ran, "energy_error"),
        "idle_estimated_w": mean(idle, "estimated_w"),
    }
