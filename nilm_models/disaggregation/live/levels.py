"""The power that no run explains in a book's older seconds, as a bounded number of flat stretches.

The engine looks back on it to date a missed switching, and to see what a varying load drew.
"""

from typing import NamedTuple

import numpy as np

from nilm_models.disaggregation.engine.book import BOOKED, JOULES, LEAST_RECORDED_S, RECORDED, Book

_HALF_WEIGHT_S = 3600.0  # the engine seldom looks far back, so older detail goes first
_SAME_W = 1e-6  # rounding's dust


class Levels(NamedTuple):
    """Each lasts from its second until the next one's."""

    seconds: np.ndarray = np.zeros(0, np.int64)
    watts: np.ndarray = np.zeros(0)

    def taking_in(self, book: Book, stop: int) -> "Levels":
        """With the book's seconds before this one, in place of any that it had for their time."""
        seconds = book.seconds[:, : max(stop - book.first_second, 0)]
        known = np.flatnonzero(seconds[RECORDED] > LEAST_RECORDED_S)
        if not len(known):
            return self
        unbooked_w = (seconds[JOULES] - seconds[BOOKED])[known] / seconds[RECORDED, known]
        watts = unbooked_w - open_power_w(book, book.first_second, seconds.shape[1])[known]
        is_new, kept = np.abs(np.diff(watts, prepend=np.inf)) > _SAME_W, self.seconds < book.first_second
        return Levels(
            np.append(self.seconds[kept], book.first_second + known[is_new]),
            np.append(self.watts[kept], watts[is_new]),
        )

    def by_second(self, first: int, stop: int) -> np.ndarray:
        """In watts. The first level also stands for the time before it."""
        bounds = np.r_[first, self.seconds[1:].clip(first, stop), stop]
        return np.repeat(self.watts if len(self.watts) else 0.0, np.diff(bounds))

    def since(self, time_s: float) -> "Levels":
        first = max(int(self.seconds.searchsorted(time_s, "right")) - 1, 0)
        return Levels(self.seconds[first:], self.watts[first:])

    def at_most(self, count: int, stop: int) -> "Levels":
        """Neighbours are merged where that adds the least squared error. The last lasts until `stop`."""
        seconds, watts = self
        while (excess := len(seconds) - count) > 0:
            length_s = np.diff(seconds, append=stop)
            cost = np.diff(watts) ** 2 / (1 / length_s[:-1] + 1 / length_s[1:])
            cost /= 1 + (stop - seconds[1:]) / _HALF_WEIGHT_S
            cost[::2] *= 1.01  # along a ramp, every other pair can then merge at once
            around = np.pad(cost, 1, constant_values=np.inf)
            is_cheap = cost <= np.partition(cost, excess - 1)[excess - 1]
            firsts = np.flatnonzero(
                np.append(True, ~(is_cheap & (cost <= around[:-2]) & (cost <= around[2:])))
            )
            seconds, watts = (
                seconds[firsts],
                np.divide(*np.add.reduceat([watts * length_s, length_s], firsts, 1)),
            )
        return Levels(seconds, watts)


def open_power_w(book: Book, first: int, count: int) -> np.ndarray:
    """That of the parts that are on, and so not yet booked, in each of these seconds."""
    parts = book.open[: book.state["open"][0]]
    place, share = np.divmod((parts["start_s"] - first).clip(0, count), 1)
    places = np.append(place, place + 1).astype(int)
    rises_w = np.append(parts["power_w"] * (1 - share), parts["power_w"] * share)
    return np.cumsum(np.bincount(places, rises_w, count + 2)[:count])
