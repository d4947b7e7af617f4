"""Share a day's measured energy among the booked runs, the always-on floor, generation and `unknown`."""

from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import exact_kernel
from nilm_etl.parsing.dates import DAY_S
from nilm_models.disaggregation.engine.book import BOOKED, EXPORT_W, JOULES, LEAST_RECORDED_S, RECORDED, Book
from nilm_models.disaggregation.engine.booking import spread
from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION, UNKNOWN

BELOW_FLOOR = 0.001  # the share of a day's seconds that may draw less than its floor
_QUIET_SHARE = 0.25  # of a day: the seconds with the least booked, which show the floor best
_SAME_BOOKED_W = 0.01  # rounding must not choose among the seconds of one steady run
_BOOKING_ERROR = 0.05  # booked power is this far out, at worst
_LONGEST_DIP_S, _DIP_DEPTH, _MOST_DIPS = 4, 0.9, 0.35  # what is too brief to be the floor, unless it is usual
_FLOOR_SAMPLES = 10_000  # seconds of a day; more would not move a quantile


class Shares(NamedTuple):
    """For some intervals in a row: how much of each was recorded, and the watt-hours by name."""

    first_s: int
    recorded_s: np.ndarray
    energy_wh: dict[str, np.ndarray]
    always_on_w: float = 0.0


def generates(book: Book, day: int, recorded_s: np.ndarray, measured: np.ndarray) -> bool:
    """Whether the circuit exports in these intervals of a day, or has done so by the next day's end."""
    return book.state["first_export_s"][0] < (day + 2) * DAY_S or bool(
        np.any(measured < -EXPORT_W * recorded_s - 1e-6)
    )


def share_out(
    book: Book, day: int, interval_s: int, names: list[str], floor_w: float | None = None
) -> Shares | None:
    """A day's energy, if any of it was recorded. The runs that touch it must have ended.

    `floor_w` is given where the book no longer holds all of the day's seconds.
    """
    low = max(day * DAY_S - book.first_second, 0)
    in_day = book.seconds[:, low : max((day + 1) * DAY_S - book.first_second, 0)]
    is_recorded = in_day[RECORDED] > 1e-9
    if not is_recorded.any():
        return None
    first, stop = int(is_recorded.argmax()), len(is_recorded) - int(is_recorded[::-1].argmax())
    seconds, first_s = in_day[:, first:stop], book.first_second + low + first
    starts = np.arange(-(first_s % interval_s), stop - first, interval_s)
    recorded_s, measured = np.add.reduceat(seconds[:BOOKED], np.maximum(starts, 0), axis=1)
    first_s += int(starts[0])

    pieces = book.pieces[: book.state["pieces"][0]]
    pieces = pieces[(pieces["stop_s"] > first_s) & (pieces["start_s"] < (day + 1) * DAY_S)]
    appliances, rows = np.unique(pieces["appliance"], return_inverse=True)
    drawn = np.zeros((len(appliances), len(starts)))
    _spread_all(book.seconds, book.first_second, pieces, rows, drawn, first_s, interval_s)
    has_export = generates(book, day, recorded_s, measured)
    floor_w = always_on_w(seconds, has_export) if floor_w is None else floor_w
    rest = fit_to(measured, drawn, floor_w * recorded_s, has_export)
    joules = dict(zip((names[appliance] for appliance in appliances), drawn, strict=True))
    joules |= {name: values + joules.get(name, 0) for name, values in rest.items()}
    return Shares(first_s, recorded_s, {name: values / 3600 for name, values in joules.items()}, floor_w)


def always_on_w(seconds: np.ndarray, has_export: bool) -> float:
    """The day's floor. Generation pulls the daytime down, so then the floor is what the night shows."""
    known = np.flatnonzero(seconds[RECORDED] > LEAST_RECORDED_S)
    if not len(known):
        return 0.0
    known = known[:: len(known) // _FLOOR_SAMPLES | 1].copy()
    known = known if has_export else without_dips(seconds, known)
    measured_w, booked_w = seconds[JOULES : BOOKED + 1, known] / seconds[RECORDED, known]
    if has_export:
        return max(float(np.quantile(measured_w - booked_w, 0.75)), 0.0)
    # Booked power is a few per cent out, so busy seconds must not pull the floor below what was measured.
    is_quiet = booked_w <= np.quantile(booked_w, _QUIET_SHARE) + _SAME_BOOKED_W
    floor_w = np.median((measured_w - (1 - _BOOKING_ERROR) * booked_w)[is_quiet])
    return max(float(min(floor_w, np.quantile(measured_w, BELOW_FLOOR))), 0.0)


def without_dips(seconds: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Those of the chosen seconds that can show the floor."""
    is_dip = _in_brief_dip(seconds[RECORDED], seconds[JOULES], chosen)
    return chosen[~is_dip] if is_dip.sum() < _MOST_DIPS * len(chosen) else chosen


@exact_kernel
def _in_brief_dip(recorded_s: np.ndarray, joules: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Whether each chosen second has clearly higher ones close by, on both sides."""
    is_dip = np.zeros(len(chosen), np.bool_)
    for index, second in enumerate(chosen):
        rim_w, before, after = joules[second] / recorded_s[second] / _DIP_DEPTH, np.inf, np.inf
        for away in range(_LONGEST_DIP_S, 0, -1):
            if second >= away and joules[second - away] > rim_w * recorded_s[second - away]:
                before = away
            if second + away < len(joules) and joules[second + away] > rim_w * recorded_s[second + away]:
                after = away
        is_dip[index] = before + after <= _LONGEST_DIP_S + 1
    return is_dip


def fit_to(
    measured: np.ndarray, drawn: np.ndarray, always_on: np.ndarray, has_export: bool
) -> dict[str, np.ndarray]:
    """The shares that make `drawn` add up to the measured energy. Without generation it is scaled to fit."""
    if not has_export:
        always_on = np.clip(measured, 0, always_on)
        drawn *= np.clip((measured - always_on) / np.maximum(drawn.sum(axis=0), 1e-12), 0, 1)
    remainder = (measured - drawn.sum(axis=0) - always_on).round(6) + 0.0  # without rounding's dust
    generation = np.minimum(remainder, 0) * has_export
    return {ALWAYS_ON: always_on, UNKNOWN: remainder - generation, GENERATION: generation}


@exact_kernel
def _spread_all(
    seconds: np.ndarray,
    first_second: int,
    pieces: np.ndarray,
    rows: np.ndarray,
    joules: np.ndarray,
    first_s: int,
    interval_s: int,
) -> None:
    for index in range(len(pieces)):
        spread(seconds, first_second, pieces[index], joules[rows[index]], first_s, interval_s)
