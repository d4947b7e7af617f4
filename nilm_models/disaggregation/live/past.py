"""A book's older seconds, as a bounded number of spans with their energy by appliance.

Spans begin as minutes, which is how a book shares out its energy. Neighbours are merged where the runs leave
about the same power unexplained, since sharing them out together then comes to nearly the same.
"""

import math
from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import exact_kernel
from nilm_etl.parsing.dates import DAY_S, MINUTE_S
from nilm_models.disaggregation.engine.book import (
    BOOKED,
    JOULES,
    LEAST_RECORDED_S,
    LONGEST_RUN_S,
    RECORDED,
    Book,
)
from nilm_models.disaggregation.engine.shares import (
    BELOW_FLOOR,
    always_on_w,
    fit_to,
    generates,
    share_out,
    without_dips,
)
from nilm_models.disaggregation.live.levels import Levels, open_power_w

MOST_LOWS = math.ceil(BELOW_FLOOR * DAY_S) + 1  # a day's lowest seconds, of which the floor is one

# The columns of a span. From `DRAWN` on, they are the joules of each name.
START, STOP, SPAN_RECORDED, MEASURED, DRAWN = range(5)

_FLOOR_SAMPLES = 1000  # seconds of a day; the lowest are known apart from these


class Past(NamedTuple):
    """All of one channel that lies before its book's first second, and is not yet settled."""

    spans: np.ndarray  # in order of time. Each lies within one day
    lows_w: dict[int, np.ndarray]  # for each day, in rising order
    levels: Levels

    @classmethod
    def empty(cls, name_count: int) -> "Past":
        return cls(np.zeros((0, DRAWN + name_count)), {}, Levels())

    @property
    def days(self) -> list[int]:
        return sorted({int(day) for day in self.spans[:, START] // DAY_S})

    def take_in(self, book: Book, second: int) -> tuple["Past", Book]:
        """Move here what the book holds of the time before this second."""
        seconds, past = book.seconds[:, : max(second - book.first_second, 0)], self
        if seconds[RECORDED].any():
            spans = np.vstack([self.spans, _minutes(seconds, book.first_second, self.spans.shape[1])])
            past = Past(
                spans, _with_lows(self.lows_w, book, seconds.shape[1]), self.levels.taking_in(book, second)
            )
        return past.take_back(book, max(second, book.first_second))

    def at_most(self, span_count: int, level_count: int, book: Book, doubted_from_s: float) -> "Past":
        levels = self.levels.since(_reach_s(book)).at_most(level_count, book.first_second)
        if len(self.spans) <= span_count:
            return self._replace(levels=levels)
        return Past(self._fewer_spans(span_count, book, doubted_from_s), self.lows_w, levels)

    def take_back(self, book: Book, second: int) -> tuple["Past", Book]:
        """The spans reach to this second. Move to them what has been booked before it."""
        pieces, spans = book.pieces[: book.state["pieces"][0]], self.spans
        if len(early := np.flatnonzero(pieces["start_s"] < second)):
            spans = spans.copy()
            joules = _joules_in(
                spans, *(pieces[name][early] for name in ("start_s", "stop_s", "start_w", "stop_w"))
            )
            np.add.at(spans.T, DRAWN + pieces["appliance"][early], joules)
            _start_at(pieces, early, second)
        is_cut = len(early) or second > book.first_second
        return self._replace(spans=spans), book.since(second) if is_cut else book

    def written_out(self, book: Book, from_s: float = -np.inf) -> Book:
        """The book with every second from this time that a run could reach, for kernels to look back on."""
        spans = self.spans[self.spans[:, STOP] > max(from_s, _reach_s(book))]
        if not len(spans):
            return book
        first = int(spans[0, START])
        bounds = np.arange(first, max(book.first_second, math.ceil(spans[-1, STOP])) + 1.0)
        seconds = np.zeros((len(book.seconds), len(bounds) - 1 + book.seconds.shape[1]))
        older, seconds[:, len(bounds) - 1 :] = seconds[:, : len(bounds) - 1], book.seconds
        for row, amount in ((RECORDED, spans[:, SPAN_RECORDED]), (BOOKED, spans[:, DRAWN:].sum(axis=1))):
            totals = np.repeat(np.append(0, np.cumsum(amount)), 2)[1:-1]
            older[row] = np.diff(np.interp(bounds, spans[:, : STOP + 1].ravel(), totals))
        count = older.shape[1]
        unbooked_w = self.levels.by_second(first, first + count) + open_power_w(book, first, count)
        older[JOULES] = older[BOOKED] + unbooked_w * older[RECORDED]
        state = book.state.copy()
        state["first_second"] = first
        return book._replace(state=state, seconds=seconds)

    def share_out(self, book: Book, day: int, names: list[str]) -> tuple[dict[str, float], float]:
        """A day's watt-hours by name, here and in the book, and its floor. Its runs must have ended."""
        spans, energy_wh = self.spans[self.spans[:, START] // DAY_S == day], dict[str, float]()
        floor_w = None
        if len(spans):
            recorded_s, measured, drawn = (
                spans[:, SPAN_RECORDED],
                spans[:, MEASURED],
                spans[:, DRAWN:].T.copy(),
            )
            has_export = generates(book, day, recorded_s, measured)
            floor_w = self._floor_w(spans, book, day, has_export)
            rest = fit_to(measured, drawn, floor_w * recorded_s, has_export)
            for name, joules in [*zip(names, drawn.sum(axis=1), strict=False), *rest.items()]:
                energy_wh[name] = energy_wh.get(name, 0.0) + float(joules.sum()) / 3600
        if shares := share_out(book, day, MINUTE_S, names, floor_w):
            floor_w = shares.always_on_w
            for name, values in shares.energy_wh.items():
                energy_wh[name] = energy_wh.get(name, 0.0) + float(values.sum())
        return energy_wh, floor_w or 0.0

    def since(self, day: int) -> "Past":
        lows_w = {later: lows for later, lows in self.lows_w.items() if later >= day}
        return Past(self.spans[self.spans[:, START] >= day * DAY_S], lows_w, self.levels)

    def until(self, time_s: float) -> "Past":
        return self._replace(spans=self.spans[self.spans[:, STOP] <= time_s])

    def turned(self, from_s: float) -> "Past":
        """With the other sign from this time on. A span that holds both is taken to import."""
        spans = self.spans.copy()
        is_later = np.where(spans[:, MEASURED] < 0, spans[:, STOP] > from_s, spans[:, START] > from_s - 1)
        spans[is_later, MEASURED] *= -1
        lows_w = {day: lows[(lows >= 0) | (day < from_s // DAY_S)] for day, lows in self.lows_w.items()}
        seconds, watts = self.levels
        return Past(spans, lows_w, Levels(seconds, np.where(seconds > from_s - 1, -watts, watts)))

    def _fewer_spans(self, count: int, book: Book, doubted_from_s: float) -> np.ndarray:
        spans, room = self.spans.copy(), np.full(len(self.spans), np.inf)
        for day in self.days:
            own = spans[rows := spans[:, START] // DAY_S == day]
            if not generates(book, day, own[:, SPAN_RECORDED], own[:, MEASURED]):
                room[rows] = own[:, MEASURED] - self._floor_w(own, book, day, False) * own[:, SPAN_RECORDED]
        sums = np.column_stack([room, spans[:, DRAWN:].sum(axis=1), _to_come(spans, book)])
        is_fixed = _must_stay_apart(spans, book.state["recorded_from_s"][0], doubted_from_s)
        return _merged(spans, sums, is_fixed, count)

    def _floor_w(self, spans: np.ndarray, book: Book, day: int, has_export: bool) -> float:
        """The book's own rule, on seconds drawn evenly from the spans and from those that it holds."""
        low, high = (max(at * DAY_S - book.first_second, 0) for at in (day, day + 1))
        older = np.empty((len(book.seconds), len(spans)))
        older[RECORDED], older[JOULES] = spans[:, SPAN_RECORDED], spans[:, MEASURED]
        older[BOOKED] = spans[:, DRAWN:].sum(axis=1)
        parts = np.hstack([older, book.seconds[:, low:high]])
        reached_s = np.cumsum(parts[RECORDED])
        total_s = float(reached_s[-1])
        count = min(math.ceil(total_s), _FLOOR_SAMPLES)
        drawn = parts[:, reached_s.searchsorted((np.arange(count) + 0.5) * (total_s / count))]
        floor_w = always_on_w(drawn / drawn[RECORDED], has_export)
        lows_w = _with_lows(self.lows_w, book, book.seconds.shape[1]).get(day, ())
        if has_export or not len(lows_w):
            return floor_w
        return min(
            floor_w, max(float(np.interp(BELOW_FLOOR * (total_s - 1), np.arange(len(lows_w)), lows_w)), 0.0)
        )


def _reach_s(book: Book) -> float:
    """No run that is still to be booked began earlier."""
    return max(book.state["recorded_from_s"][0], book.first_second - 1.5 * LONGEST_RUN_S)


def _minutes(seconds: np.ndarray, first_second: int, width: int) -> np.ndarray:
    """A span for each unbroken part of a minute. It leaves out what its end seconds lack."""
    known = np.flatnonzero(seconds[RECORDED] > 0)
    is_first = (np.diff(known, prepend=-2) > 1) | ((first_second + known) % MINUTE_S == 0)
    firsts, lasts = known[is_first], known[np.append(is_first[1:], True)]
    spans = np.zeros((len(firsts), width))
    spans[:, START] = (
        first_second + firsts + np.where(firsts < lasts, 1 - seconds[RECORDED, firsts], 0).clip(0, 0.999)
    )
    spans[:, STOP] = first_second + lasts + seconds[RECORDED, lasts].clip(0.001, 1)
    spans[:, SPAN_RECORDED], spans[:, MEASURED] = np.add.reduceat(seconds[[RECORDED, JOULES]], firsts, axis=1)
    return spans


def _with_lows(lows_w: dict[int, np.ndarray], book: Book, count: int) -> dict[int, np.ndarray]:
    """With the lowest of the book's first seconds."""
    known = without_dips(book.seconds, np.flatnonzero(book.seconds[RECORDED, :count] > LEAST_RECORDED_S))
    power_w, days = (
        book.seconds[JOULES, known] / book.seconds[RECORDED, known],
        (book.first_second + known) // DAY_S,
    )
    return lows_w | {
        day: np.sort(np.append(lows_w.get(day, ()), power_w[days == day]))[:MOST_LOWS] for day in book.days
    }


def _joules_in(
    spans: np.ndarray, start_s: np.ndarray, stop_s: np.ndarray, start_w: np.ndarray, stop_w: np.ndarray
) -> np.ndarray:
    """For each stretch of power that runs straight from one time to another, its energy in each span."""
    low_s, high_s = np.maximum(start_s[:, None], spans[:, START]), np.minimum(stop_s[:, None], spans[:, STOP])
    slope = (stop_w - start_w) / np.maximum(stop_s - start_s, 1e-9)
    power_w = start_w[:, None] + slope[:, None] * ((low_s + high_s) / 2 - start_s[:, None])
    return (
        np.maximum(high_s - low_s, 0)
        * power_w
        * (spans[:, SPAN_RECORDED] / (spans[:, STOP] - spans[:, START]))
    )


def _start_at(pieces: np.ndarray, rows: np.ndarray, second: int) -> None:
    cut = pieces[rows]
    share = (second - cut["start_s"]) / np.maximum(cut["stop_s"] - cut["start_s"], 1e-9)
    pieces["start_w"][rows] += share * (cut["stop_w"] - cut["start_w"])
    pieces["start_s"][rows] = second


def _to_come(spans: np.ndarray, book: Book) -> np.ndarray:
    """Each span's joules of the loads that are still on, and so not yet booked."""
    parts = book.open[: book.state["open"][0]]
    watts = parts["power_w"]
    return _joules_in(spans, parts["start_s"], np.full(len(parts), np.inf), watts, watts).sum(axis=0)


def _must_stay_apart(spans: np.ndarray, *times_s: float) -> np.ndarray:
    """Whether midnight or one of these times follows each span."""
    side = spans[:, START] // DAY_S + sum(spans[:, STOP] > time_s for time_s in times_s)
    return np.diff(side, append=np.inf) != 0


@exact_kernel
def _merged(spans: np.ndarray, sums: np.ndarray, is_fixed: np.ndarray, most: int) -> np.ndarray:
    """Merge the neighbours whose evening out moves the least energy, again and again.

    `sums` holds each span's joules above the floor, those that are booked, and those that are to come.
    """
    rows, count = np.arange(len(spans)), len(spans)
    while count > most:
        least, place = np.inf, -1
        for index in range(count - 1):
            moved = _moved(spans, sums, rows[index], rows[index + 1])
            if moved < least and not is_fixed[rows[index]]:
                least, place = moved, index
        if place < 0:
            break
        one, other = rows[place], rows[place + 1]
        _add_span(spans, sums, one, other)
        is_fixed[one], count = is_fixed[other], count - 1
        for index in range(place + 1, count):
            rows[index] = rows[index + 1]
    return spans[rows[:count]]


@exact_kernel
def _moved(spans: np.ndarray, sums: np.ndarray, one: int, other: int) -> float:
    """The joules that no run explains and would change places, and those that loads still on would gain."""
    both = _share(
        sums[one, 0] + sums[other, 0], sums[one, 1] + sums[one, 2] + sums[other, 1] + sums[other, 2]
    )
    apart_w = gained = 0.0
    for row, sign in ((one, 1), (other, -1)):
        room, booked, to_come = sums[row, 0], sums[row, 1], sums[row, 2]
        apart_w += sign * (spans[row, MEASURED] - booked - to_come) / spans[row, SPAN_RECORDED]
        gained += to_come * (both - _share(room, booked + to_come))
    return abs(apart_w) / (1 / spans[one, SPAN_RECORDED] + 1 / spans[other, SPAN_RECORDED]) + abs(gained)


@exact_kernel
def _add_span(spans: np.ndarray, sums: np.ndarray, one: int, other: int) -> None:
    """Runs that the mains had no room for count for as little as they would in their own span."""
    share = max(_share(sums[one, 0], sums[one, 1] + sums[one, 2]), 1e-9)
    other_share = max(_share(sums[other, 0], sums[other, 1] + sums[other, 2]), 1e-9)
    kept = share * sums[one, 1] + other_share * sums[other, 1]
    gain = (sums[one, 1] + sums[other, 1]) / kept if kept > 0 else 0.0
    for column in range(DRAWN, spans.shape[1]):
        spans[one, column] = gain * (share * spans[one, column] + other_share * spans[other, column])
    for column in (SPAN_RECORDED, MEASURED):
        spans[one, column] += spans[other, column]
    for column in range(3):
        sums[one, column] += sums[other, column]
    spans[one, STOP] = spans[other, STOP]


@exact_kernel
def _share(room: float, wanted: float) -> float:
    """Of what the runs want, as `fit_to` gives it."""
    return min(max(room / max(wanted, 1e-12), 0.0), 1.0)
