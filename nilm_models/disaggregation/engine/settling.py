"""What a stream has finished with: the energy of the days that no run can reach, and the ended runs."""

from collections.abc import Collection, Mapping

import numpy as np

from nilm_etl.parsing.dates import DAY_S
from nilm_models.disaggregation.engine.book import LONGEST_RUN_S, Book
from nilm_models.disaggregation.engine.channel import Channel
from nilm_models.disaggregation.engine.columns import (
    Columns,
    add_up,
    as_results,
    energy_columns,
    run_columns,
    totals_wh,
)
from nilm_models.disaggregation.engine.legs import whole_runs
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.engine.shares import share_out
from nilm_models.disaggregation.results import Energy, Run


class Settlement:
    """`energy` holds the settled intervals until they are taken, and `totals_wh` the sums of all so far."""

    def __init__(self, namer: Namer, site: str | None, interval_s: int) -> None:
        self.energy: list[Energy] = []
        self.totals_wh: dict[str, float] = {}
        self._part_runs: dict[str, np.ndarray] = {}
        self._namer, self._site, self._interval_s = namer, site, interval_s

    def settle(self, channels: Collection[Channel], *, is_all: bool = False) -> None:
        """Share out the days that no run can reach any more, and take them from the channels' books."""
        until_s = min((channel.decided_s for channel in channels), default=0.0) - LONGEST_RUN_S - 1
        for day in sorted({day for channel in channels for day in channel.book.days}):
            if not is_all and (day + 1) * DAY_S > until_s:
                break
            energy = self._day([channel.book for channel in channels], day)
            self.energy += as_results(Energy, energy, self._site)
            add_up(self.totals_wh, totals_wh(energy))
            for channel in channels:
                channel.book = channel.book.since((day + 1) * DAY_S)

    def estimate_wh(self, channels: Collection[Channel]) -> dict[str, float]:
        """The totals as they would be if the stream ended here."""
        totals, books = dict(self.totals_wh), [channel.book_if_ended() for channel in channels]
        for day in {day for book in books for day in book.days}:
            add_up(totals, totals_wh(self._day(books, day)))
        return totals

    def take_runs(self, channels: Mapping[str, Channel]) -> list[Run]:
        """Those that have ended. One across channels is given once all its parts have."""
        books, taken = [channel.book for channel in channels.values()], []
        open_legs = [legs for book in books for legs in book.open["legs"][: book.state["open"][0]] if legs]
        for name, book in zip(channels, books, strict=True):
            ended = book.take_ended()
            ended = np.concatenate([self._part_runs.get(name, ended[:0]), ended], dtype=ended.dtype)
            is_held = np.isin(ended["legs"], open_legs)
            self._part_runs[name] = ended[is_held]
            taken.append(ended[~is_held])
        return [
            run
            for name, runs in zip(channels, whole_runs(taken), strict=True)
            for run in as_results(Run, run_columns(runs, self._namer, name, list(channels)), self._site)
        ]

    def _day(self, books: list[Book], day: int) -> Columns:
        shares = (share_out(book, day, self._interval_s, self._namer.names) for book in books)
        return energy_columns([one for one in shares if one], self._interval_s)
