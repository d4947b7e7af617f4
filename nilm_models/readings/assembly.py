"""From trained networks to a model: adding the trees, and finding what can be seen at each interval."""

from collections.abc import Iterator

import numpy as np

from nilm_etl.core.wording import first_few, in_words
from nilm_models.model.card import checksum
from nilm_models.model.readings import ReadingsDescription, ReadingsMember, ReadingsModel, Resolution
from nilm_models.readings.cycling import is_cycling
from nilm_models.readings.estimation import estimate
from nilm_models.readings.graphs import side_by_side
from nilm_models.readings.layout import NetworkLayout
from nilm_models.readings.samples import HomeSample
from nilm_models.readings.scores import Tally, on_w
from nilm_models.readings.trees import fit_trees
from nilm_models.readings.windows import Windows, averaged, learnable

_LEAST_F1 = 0.35  # below it, an estimate for another home is no better than zero
_TRIAL_BATCHES, _TRIAL_SEED = 32, 2**33  # no network trains with such a seed
_MOST_READINGS = 2**17  # of each home, for the trees

Series = tuple[np.ndarray, dict[str, np.ndarray]]  # a home's mains, and its appliances


def assemble(
    networks: dict[int, list[bytes]], homes: dict[int, list[HomeSample]], steps: int, seed: int
) -> ReadingsModel:
    """Both mappings are by the interval, in seconds."""
    graphs: dict[ReadingsMember, bytes] = {}
    resolutions, scores = [], {}
    for interval_s, trained in networks.items():
        resolution = _resolution(interval_s, learnable(homes[interval_s]))
        series = [_series(home, interval_s) for home in homes[interval_s]]
        graphs[ReadingsMember(name=f"networks-{interval_s}s", interval_s=interval_s)] = side_by_side(trained)
        graphs.update(_trees(resolution, series, seed))
        f1 = scores[str(interval_s)] = _window_f1(_draft(graphs), resolution, homes[interval_s], seed)
        unseen = [name for name in f1 if f1[name] < _LEAST_F1]
        cycling = [
            name for name in f1 if is_cycling([it[name] for _, it in series if name in it], interval_s)
        ]
        resolutions.append(resolution.model_copy(update={"unseen": unseen, "cycling": cycling}))
    draft, used = _draft(graphs), [home for each in homes.values() for home in each]
    sites = sorted({home.site for home in used})
    description = ReadingsDescription(
        members=[it.model_copy(update={"known_answer": draft.known_answer(it)}) for it in graphs],
        checksums={name: checksum(graph) for name, graph in draft.graphs.items()},
        training={"sites": sites, "steps": steps, "seed": seed, "notes": _notes(used, resolutions)},
        evaluation={"protocol": "training windows", "f1": scores},
        resolutions=resolutions,
    )
    return ReadingsModel(description.model_copy(update={"version": description.fingerprint()}), draft.graphs)


def _resolution(interval_s: int, appliances: list[str]) -> Resolution:
    layout = NetworkLayout.at(interval_s)
    return Resolution(
        interval_s=interval_s,
        stride=layout.stride,
        reach=layout.reach,
        pulse_widths=layout.pulse_widths,
        on_w={name: on_w(name, interval_s) for name in appliances},
    )


def _series(home: HomeSample, interval_s: int) -> Series:
    mains_w, *metered_w = averaged(
        home.thinned(int(_MOST_READINGS * interval_s / home.interval_s)), interval_s
    )
    return mains_w, dict(zip(home.appliances, metered_w, strict=True))


def _trees(resolution: Resolution, series: list[Series], seed: int) -> Iterator[tuple[ReadingsMember, bytes]]:
    interval_s = resolution.interval_s
    for number, (name, threshold_w) in enumerate(resolution.on_w.items(), 1):
        metered = [(mains_w, parts[name]) for mains_w, parts in series if name in parts]
        if graph := fit_trees(metered, resolution, threshold_w, seed):
            yield (
                ReadingsMember(name=f"trees-{interval_s}s-{number}", interval_s=interval_s, appliance=name),
                graph,
            )


def _draft(graphs: dict[ReadingsMember, bytes]) -> ReadingsModel:
    empty = ReadingsDescription(
        members=list(graphs), checksums={}, training={}, evaluation={}, resolutions=[]
    )
    return ReadingsModel(empty, {member.name: graph for member, graph in graphs.items()})


def _window_f1(
    model: ReadingsModel, resolution: Resolution, homes: list[HomeSample], seed: int
) -> dict[str, float]:
    """On new training windows. The homes' own mains would flatter, as a network learns a few by heart."""
    windows = Windows(
        homes, list(resolution.on_w), NetworkLayout.at(resolution.interval_s), _TRIAL_SEED + seed
    )
    mains_w, true_w = map(np.concatenate, zip(*(windows.batch() for _ in range(_TRIAL_BATCHES)), strict=True))
    estimates = estimate(model, resolution, mains_w.ravel())
    return {
        name: round(Tally.of(true_w[:, index].ravel(), estimates[name], threshold_w).f1, 3)
        for index, (name, threshold_w) in enumerate(resolution.on_w.items())
    }


def _notes(homes: list[HomeSample], resolutions: list[Resolution]) -> list[str]:
    learned = {name for resolution in resolutions for name in resolution.on_w}
    unlearned = sorted({name for home in homes for name in home.appliances} - learned)
    notes = [f"Not learned, as they run too little: {first_few(unlearned, 10)}."] * bool(unlearned)
    return notes + [
        f"Cannot be seen in a reading every {in_words(it.interval_s)}: {', '.join(it.unseen)}."
        for it in resolutions
        if it.unseen
    ]
