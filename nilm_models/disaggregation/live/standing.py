"""Where a live feed stands: its energy so far, and what is on now."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nilm_etl.parsing.dates import DAY_S
from nilm_models.disaggregation.engine.book import BOOKED, JOULES, LEAST_RECORDED_S, RECORDED, Book
from nilm_models.disaggregation.engine.columns import add_up, channel_names
from nilm_models.disaggregation.live.channels import LiveChannel
from nilm_models.disaggregation.live.past import DRAWN, MEASURED, SPAN_RECORDED, STOP, Past
from nilm_models.disaggregation.results import ALWAYS_ON, UNKNOWN

_LATEST_SECONDS = 3  # all of which must agree that the runs are too much or too little
_DRIFT_SHARE = 0.1  # of the runs' power: this much more is their own drift, and no other load


@dataclass(frozen=True)
class RunningLoad:
    """Something that is on now. One that no event explains has no guess."""

    channel: str
    appliance: str
    predicted: str | None
    confidence: float | None
    power_w: float
    start_s: float
    start_seen: bool
    legs: int = 0  # as in a switching


@dataclass(frozen=True)
class Standing:
    energy_wh: dict[str, float]
    running: list[RunningLoad]
    power_w: float | None  # None while no channel is recording
    always_on_w: float


def standing_of(
    channels: Mapping[str, LiveChannel], names: list[str], settled_wh: Mapping[str, float], least_w: float
) -> Standing:
    """As it would be if the feed stopped here. Less than `least_w` that no event explains is no load."""
    energy_wh, running, powers_w, always_on_w = dict(settled_wh), [], [], 0.0
    for name, channel in channels.items():
        past, book = channel.if_ended()
        floors_w = []
        for day in sorted({*past.days, *book.days}):
            in_day_wh, floor_w = past.share_out(book, day, names)
            add_up(energy_wh, in_day_wh)
            floors_w += [floor_w] if in_day_wh else []
        floor_w = min(floors_w[-2:], default=0.0)  # a day that has only begun may not have shown its own
        always_on_w += floor_w
        if channel.stretches and channel.stretches[-1][1] == np.inf and not channel.polarity.is_doubted:
            runs = _as_booked(_open_runs(name, channel, book, names), book, channel.decided_s, names)
            running += _fitted(name, runs, past, book, channel.decided_s, floor_w, least_w)
            recorded_s, joules = book.seconds[[RECORDED, JOULES]][:, book.seconds[RECORDED] > 0][:, -2:].sum(
                axis=1
            )
            powers_w += [float(joules / recorded_s)] if recorded_s else []
    shown = {name: wh for name, wh in sorted(energy_wh.items()) if wh or name in (ALWAYS_ON, UNKNOWN)}
    return Standing(
        shown, _whole_loads(running, list(channels)), sum(powers_w) if powers_w else None, always_on_w
    )


def _whole_loads(parts: list[RunningLoad], channels: list[str]) -> list[RunningLoad]:
    """In order of their starts, with the parts of a load across channels as one."""
    loads: dict[object, RunningLoad] = {}
    for place, part in enumerate(sorted(parts, key=lambda load: load.start_s)):
        key = (part.legs, part.start_s) if part.legs else place
        [channel] = channel_names(np.array([part.legs]), part.channel, channels)
        power_w = part.power_w + (loads[key].power_w if key in loads else 0.0)
        loads[key] = replace(loads.get(key, part), channel=channel, power_w=power_w)
    return list(loads.values())


def _open_runs(name: str, channel: LiveChannel, ended_book: Book, names: list[str]) -> list[RunningLoad]:
    """Those that would last to the end. The power of any other has left the mains."""
    ended = ended_book.ended[: ended_book.state["ended"][0]]
    lasting, parts = ended[ended["stop_s"] >= channel.recorded_to_s], channel.book.open
    parts, loads = parts[: channel.book.state["open"][0]], []
    names_of = parts["predicted"] * (parts["reason"] == 0)
    for run in lasting:
        is_stage = (
            run["has_stages"]
            & (names_of == run["appliance"])
            & ~np.isin(parts["run_start_s"], lasting["start_s"])
        )
        own = parts[(names_of == run["appliance"]) & (parts["run_start_s"] == run["start_s"]) | is_stage]
        if len(own):
            guess = names[own["predicted"][0]], float(own["confidence"][0]), float(own["power_w"].sum())
            since = run[["start_s", "start_seen", "legs"]].tolist()
            loads.append(RunningLoad(name, names[run["appliance"]], *guess, *since))
    return loads


def _as_booked(runs: list[RunningLoad], book: Book, time_s: float, names: list[str]) -> list[RunningLoad]:
    """A load that varies no longer draws the power of its step, but what it is booked at this time."""
    pieces, booked_w, stepped_w = (
        book.pieces[: book.state["pieces"][0]],
        dict[str, float](),
        dict[str, float](),
    )
    for piece in pieces[(pieces["start_s"] < time_s) & (time_s <= pieces["stop_s"])]:
        add_up(booked_w, {names[piece["appliance"]]: float(piece["stop_w"])})
    for run in runs:
        add_up(stepped_w, {run.appliance: run.power_w})
    gains = {name: watts / stepped_w[name] for name, watts in booked_w.items() if stepped_w.get(name)}
    return [replace(run, power_w=run.power_w * gains.get(run.appliance, 1.0)) for run in runs]


def _fitted(
    name: str,
    runs: list[RunningLoad],
    past: Past,
    book: Book,
    decided_s: float,
    floor_w: float,
    least_w: float,
) -> list[RunningLoad]:
    """The runs with no more power than the mains has for them, or else with what they leave unexplained."""
    from_s = book.state["recorded_from_s"][0]
    known = np.flatnonzero(
        book.seconds[RECORDED, : max(int(decided_s) - book.first_second, 0)] > LEAST_RECORDED_S
    )
    known = known[book.first_second + known + 1 > from_s]
    if not len(known):
        return runs
    seconds = book.seconds[:, known]
    rest_w = (seconds[JOULES] - seconds[BOOKED]) / seconds[RECORDED] - floor_w
    latest_w, total_w = rest_w[-_LATEST_SECONDS:], sum(run.power_w for run in runs)
    if latest_w.max() < 0 < total_w and book.state["first_export_s"][0] > decided_s + DAY_S:
        share = max(1 + float(latest_w.max()) / total_w, 0.0)
        return [replace(run, power_w=share * run.power_w) for run in runs]
    if latest_w.min() <= least_w + _DRIFT_SHARE * total_w:
        return runs
    spans = past.spans
    earlier_w = (spans[:, MEASURED] - spans[:, DRAWN:].sum(axis=1)) / spans[:, SPAN_RECORDED] - floor_w
    was_off = np.append(earlier_w, rest_w) < latest_w.min() / 2
    start_s = np.append(spans[:, STOP], book.first_second + known + 1)[was_off].max(initial=from_s)
    return [*runs, RunningLoad(name, UNKNOWN, None, None, float(latest_w[-1]), float(start_s), False)]
