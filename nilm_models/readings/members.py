"""Which intervals a model has, and training its networks on workers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log
from nilm_etl.core.wording import counted, first_few, in_words
from nilm_etl.homes import Home
from nilm_etl.parsing.intervals import interval_seconds
from nilm_models.model.readings import COARSER_BY, ReadingsModel
from nilm_models.readings.assembly import assemble
from nilm_models.readings.layout import NetworkLayout
from nilm_models.readings.notes import with_sites
from nilm_models.readings.samples import HomeSample, sample_homes
from nilm_models.readings.windows import Windows, learnable

STEPS = 1200  # three times as many did no better on homes held out

_INTERVALS_S = [6, 60, 300, 900]
_LEAST_SHARE = 0.1  # of the labelled time must be read often enough, or members for a coarser one do better
_MEMBERS = 2  # for each interval: one for each core of a small machine
_COARSE_STEP_SHARE = 1 / 3  # beyond a minute there is less to learn

Samples = dict[int, list[HomeSample]]


@dataclass(frozen=True)
class _MemberFit:
    model: int
    without: frozenset[str]  # sites
    interval_s: int
    appliances: list[str]
    number: int


def training_samples(homes: Iterable[Home], intervals: Sequence[str], seed: int) -> tuple[Samples, list[str]]:
    """The homes to learn from at each interval, and notes on those that are not used."""
    asked_s = sorted(set(map(interval_seconds, intervals)))
    intervals_s, sites_by_note = asked_s or _INTERVALS_S, defaultdict[str, list[str]](list)
    unlabelled, coarse = list[str](), list[str]()

    def noted() -> Iterator[Home]:
        for home in homes:
            if not home.appliances_w:
                unlabelled.append(home.site)
            elif home.interval_s > COARSER_BY * intervals_s[-1]:
                coarse.append(home.site)
            for note in home.notes:
                sites_by_note[note].append(home.site)
            yield home

    samples = sample_homes(noted(), intervals_s, seed)
    notes = with_sites(sites_by_note)
    if unlabelled:
        notes.append(f"Left out, with no column for an appliance: {first_few(unlabelled, 5)}.")
    if coarse:
        notes.append(
            f"Left out, as read less often than every {in_words(intervals_s[-1])}: {first_few(coarse, 5)}."
        )
    if not samples[intervals_s[-1]]:
        raise InputError(
            " ".join(
                [
                    "training needs a home with a mains and a sub-meter: give files with a column for each.",
                    *notes,
                ]
            )
        )
    seconds = {interval_s: sum(it.labelled_s for it in samples[interval_s]) for interval_s in intervals_s}
    if asked_s and not seconds[asked_s[0]]:
        raise InputError(f"no home is read as often as every {in_words(asked_s[0])}: give a longer interval")
    least_s = 0 if asked_s else _LEAST_SHARE * max(seconds.values())
    return {interval_s: it for interval_s, it in samples.items() if seconds[interval_s] >= least_s}, notes


def fit_models(
    samples: Samples, left_out: Sequence[frozenset[str]], steps: int, seed: int, compute: Compute | None
) -> Iterator[ReadingsModel]:
    """A model for each set of sites to leave out."""
    if steps < 1:
        raise InputError(f"steps must be at least 1, not {steps}")
    fits = []
    for model, without in enumerate(left_out):
        names = {interval_s: learnable(_others(homes, without)) for interval_s, homes in samples.items()}
        if not any(names.values()):
            where = f" outside {first_few(sorted(without), 5)}" if without else ""
            raise InputError(
                f"no sub-metered appliance{where} ever runs, so there is nothing to learn from: "
                "give more homes, or check --unit"
            )
        fits += [
            _MemberFit(model, without, interval_s, appliances, number)
            for interval_s, appliances in names.items()
            for number in range(_MEMBERS * bool(appliances))
        ]
    log.info("Training %s", counted(len(fits), "network"))
    with (compute or Compute()).session(len(fits)) as session:
        # Apart, since torch crashes on macOS in a process that has used LightGBM.
        graphs = session.map(partial(_fit, samples, steps, seed), fits, "Networks", apart=True)
        for model, done in groupby(zip(fits, graphs, strict=True), lambda pair: pair[0].model):
            networks, homes = defaultdict(list), {}
            for fit, graph in done:
                networks[fit.interval_s].append(graph)
                homes[fit.interval_s] = _others(samples[fit.interval_s], left_out[model])
            log.info("Training the trees, and testing what each interval can see")
            yield assemble(networks, homes, steps, seed)


def _others(homes: list[HomeSample], without: frozenset[str]) -> list[HomeSample]:
    return [home for home in homes if home.site not in without]


def _fit(samples: Samples, steps: int, seed: int, fit: _MemberFit) -> bytes:
    from nilm_models.readings.fitting import fit_network

    layout, own_seed = NetworkLayout.at(fit.interval_s), seed * _MEMBERS + fit.number
    windows = Windows(_others(samples[fit.interval_s], fit.without), fit.appliances, layout, own_seed)
    own_steps = steps if fit.interval_s <= 60 else 1 + int(steps * _COARSE_STEP_SHARE)
    return fit_network(windows, own_steps, own_seed)
