"""One channel of a live feed, with its past, and how it is written down."""

import math
from copy import copy
from dataclasses import astuple

import numpy as np

from nilm_etl.mains.seconds import CLIPPED, LEAST_CLIPPED_S, SoundCycles
from nilm_etl.mains.steps import STEP, with_gain
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.signal import Supply
from nilm_models.disaggregation.engine.book import (
    JOULES,
    LEAST_RECORDED_S,
    LONGEST_RUN_S,
    MOST_OPEN_PARTS,
    RECORDED,
    Book,
)
from nilm_models.disaggregation.engine.channel import Channel
from nilm_models.disaggregation.engine.framer import Framer
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.live.checks import EARLIER_REASON, REACH_S, Bounds
from nilm_models.disaggregation.live.cycles import pack_cycles, unpack_cycles
from nilm_models.disaggregation.live.levels import Levels
from nilm_models.disaggregation.live.packing import Packer, Unpacker, require
from nilm_models.disaggregation.live.past import (
    DRAWN,
    MOST_LOWS,
    SPAN_RECORDED,
    START,
    STOP,
    Past,
)
from nilm_models.disaggregation.live.polarity import ClampSign
from nilm_models.disaggregation.live.precision import PRECISIONS, Precision

_MOST_ROWS = 4096  # of any array that grows; far more than fits in a state
_MOST_STEPS, _CLOSEST_STEPS_S = 160, 0.03  # more, and closer, than the detector can find while they are held
_SPAN_GRAIN_S = 2.0**-12
_DRAWN_BITS = 17


class LiveChannel(Channel):
    def __init__(self, namer: Namer, is_alone: bool, min_step_w: float) -> None:
        super().__init__(namer, is_alone, min_step_w, None)
        self.past, self.polarity = Past.empty(len(namer.names)), ClampSign()
        self.has_own_voltage = True
        self.clipped_at_s = self._clipped_for_s = (
            0.0  # the last second of clipping, and how long it has lasted
        )

    @property
    def _oldest_start_s(self) -> float:
        return self.book.open["start_s"][: self.book.state["open"][0]].min(initial=np.inf)

    def follow(self, switchings: np.ndarray, count: int) -> np.ndarray:
        """Where a run may end, the book is first given back its older seconds."""
        ends_s = [self._oldest_start_s + LONGEST_RUN_S, *(stop_s for _, stop_s in self.stretches)]
        if not count and min(ends_s) > self.decided_s:
            return super().follow(switchings, count)
        first_second, self.book = self.book.first_second, self.past.written_out(self.book)
        events = super().follow(switchings, count)
        past = self.past._replace(levels=self.past.levels.taking_in(self.book, first_second))
        self.past, self.book = past.take_back(self.book, first_second)
        return events

    def if_ended(self) -> tuple[Past, Book]:
        """As `book_if_ended`, with the past. What a varying load drew is read from the seconds of its run."""
        ended = copy(self)
        ended.book = self.past.written_out(self.book, self._oldest_start_s)
        return self.without_doubt(*self.past.take_back(ended.book_if_ended(), self.book.first_second))

    def without_doubt(self, past: Past, book: Book) -> tuple[Past, Book]:
        """Less the time for which the clamp may be reversed, or whose first export is yet to be judged."""
        from_s, export_s = self.polarity.doubted_from_s, book.state["first_export_s"][0]
        if not self.polarity.generates and self.finder is not None and self.found_s - 1 < export_s:
            from_s = min(from_s, export_s)
        if from_s == np.inf:
            return past, book
        return past.until(from_s), book._replace(seconds=book.seconds[:, : _place(book, from_s)])

    def stop(self) -> None:
        """No more cycles will come. Its runs stay open, to tell what was running."""
        if self.finder is not None:
            self.end()
            self.stretches[-1][1] = np.inf

    def keep_only(self, precision: Precision, channel_count: int) -> None:
        """Move older seconds to the past."""
        self.book.take_ended()
        if self.decided_s > -np.inf:
            second = int(self.decided_s // precision.recent_s - 1) * precision.recent_s
            past, self.book = self.past.take_in(self.book, second)
            counts = precision.spans // channel_count, precision.levels // channel_count
            self.past = past.at_most(*counts, self.book, self.polarity.doubted_from_s)

    def _add_unbroken(self, cycles: SoundCycles) -> None:
        super()._add_unbroken(cycles.with_flat_tops_clipped())

    def _measure(self, first_second: int, sums: np.ndarray) -> None:
        sums[JOULES] *= self.polarity.sign
        for place in np.flatnonzero(sums[RECORDED]) if self._clipped_for_s or sums[CLIPPED].any() else ():
            self._clipped_for_s = (self._clipped_for_s + sums[CLIPPED, place]) * (sums[CLIPPED, place] > 0)
            if self._clipped_for_s >= LEAST_CLIPPED_S:
                self.clipped_at_s = float(first_second + place + 1)
        super()._measure(first_second, sums)

    def _open(self, waves: np.ndarray, frequency_hz: float, start_s: float) -> None:
        for from_s in self.polarity.take_opening(waves.mean(axis=0) * [[1], [self.polarity.sign]], start_s):
            self._turn(from_s)
        if not self.polarity.is_doubted:
            super()._open(waves * np.array([[1], [self.polarity.sign]], "f4"), frequency_hz, start_s)

    def _hold(self, steps: np.ndarray) -> None:
        """Only those of loads, and only once it is known which are on and which are off."""
        for step in steps[:, None]:
            signed = with_gain(step, np.array([self.polarity.sign]))
            turned_s, is_load = self.polarity.take_step(signed, has_own_voltage=self.has_own_voltage)
            for from_s in turned_s:
                self._turn(from_s)
            if is_load and not self.polarity.is_doubted:
                super()._hold(with_gain(step, np.array([self.polarity.sign])))

    def _turn(self, from_s: float) -> None:
        """What was measured from this time on had the wrong sign."""
        book, state, first = self.book, self.book.state, _place(self.book, from_s)
        self.past, joules = self.past.turned(from_s), book.seconds[JOULES]
        if first and book.seconds[RECORDED, first - 1 : first + 1].min() > LEAST_RECORDED_S:
            # This second holds both signs, which have cancelled.
            joules[first] = (
                joules[first - 1] * book.seconds[RECORDED, first] / book.seconds[RECORDED, first - 1]
            )
            first += 1
        joules[first:] *= -1
        if state["first_export_s"][0] > from_s - 1:
            state["first_export_s"], state["checked"] = np.inf, book.first_second + first
            book.note_export(self.recorded_to_s)

    def pack(self, packer: Packer, precision: Precision) -> None:
        packer.numbers(self.decided_s, self.found_s, self.recorded_to_s, self.finder is not None)
        packer.numbers(self.clipped_at_s, self._clipped_for_s, *astuple(self.polarity))
        packer.array(np.reshape(self.stretches, (-1, 2)).astype("<f8"))
        packer.records(self.held, precision.step_bits)
        if self.finder is not None:
            pack_cycles(packer, self.finder, precision)
        _pack_book(packer, self.book, precision)
        _pack_past(packer, self.past, precision)

    def unpack(self, unpacker: Unpacker, bounds: Bounds) -> None:
        earliest_s, latest_s = bounds.recent_s
        self.decided_s, self.found_s, self.recorded_to_s = (
            unpacker.number(-np.inf, latest_s) for _ in range(3)
        )
        has_finder = unpacker.number(0, 1)
        self.clipped_at_s, self._clipped_for_s = (unpacker.number(0, latest_s) for _ in range(2))
        self.polarity = ClampSign.unpacked(unpacker, latest_s)
        stretches = unpacker.array("<f8", [range(_MOST_STEPS), 2])
        self.stretches, self.held = stretches.tolist(), unpacker.records(STEP, _MOST_STEPS)
        bounds.check(self.held)
        if has_finder:
            self.finder = unpack_cycles(unpacker, self._min_step_w, (earliest_s, self.recorded_to_s))
        self.book = _unpacked_book(unpacker, self.book, bounds)
        self.past = _unpacked_past(unpacker, self.past, bounds, self.book.first_second)

        state, times_s = self.book.state[0], stretches.ravel().tolist()
        is_begun, goes_on = times_s[:1] == [-np.inf], times_s[-1:] == [np.inf]
        inner_s = times_s[is_begun : len(times_s) - goes_on]
        require(goes_on == bool(has_finder) and (is_begun or not state["open"]), "its runs have no recording")
        require(_are_in_order(earliest_s, *inner_s, latest_s), "its recordings are out of order")
        require(_are_in_order(earliest_s, *self.held["offset_s"], latest_s), "its steps are out of order")
        require(np.all(np.diff(self.held["offset_s"]) > _CLOSEST_STEPS_S), "its steps are too close")
        require(self.decided_s >= earliest_s or not times_s, "it has stood still")
        require(state["watched"] >= earliest_s or not is_begun, "it has stood still")
        held_s = self.book.seconds.shape[1]
        require(
            not held_s or earliest_s <= state["first_second"] <= self.recorded_to_s + 1 - held_s,
            "its seconds are out of place",
        )


def _place(book: Book, time_s: float) -> int:
    return max(math.floor(time_s) - book.first_second, 0)


def pack_framer(packer: Packer, framer: Framer, precision: Precision) -> None:
    samples = np.concatenate(framer.chunks, axis=1)
    packer.array(np.zeros(0) if framer.supply is None else np.array(astuple(framer.supply)[1:5], "<f8"))
    packer.floats(samples, precision.sample_bits)
    packer.numbers(framer.framed - framer.first)
    packer.words([framer.problem] if framer.problem else [])


def unpack_framer(unpacker: Unpacker, framer: Framer, sample_rate: float, count: int) -> None:
    """`count` samples have been fed since the last gap."""
    if supply := unpacker.array("<f8", [range(0, 5, 4)]).tolist():
        nominal_hz, period, first_crossing, v_rms = supply
        is_mains = nominal_hz in (50, 60) and abs(period * nominal_hz / sample_rate - 1) < 0.1
        require(is_mains and abs(first_crossing) <= period and 0 < v_rms < np.inf, "its supply is no mains")
        framer.supply = Supply(sample_rate, nominal_hz, period, first_crossing, v_rms, "mains")
    samples = unpacker.array("<f4", [2, range(min(framer.surveyed, count) + 1)])
    framer.chunks, framer.first, framer.count = [samples], count - samples.shape[1], count
    framer.framed = framer.first + int(unpacker.number(0, samples.shape[1]))
    require(framer.supply is None or samples.shape[1] > 2 * framer.supply.period, "samples are missing")
    framer.problem = next(iter(unpacker.words()), None)


def _pack_book(packer: Packer, book: Book, precision: Precision) -> None:
    """Where `Book.state` has a field of an array's name, that counts the rows in use."""
    for name, array in _kept(book).items():
        if name == "seconds":
            packer.floats(array[:, : np.flatnonzero(array[RECORDED]).max(initial=-1) + 1], 23)
        elif not array.dtype.names:
            packer.floats(array, 23)
        else:
            rows = array[: book.state[name][0]] if name in (book.state.dtype.names or ()) else array
            if "reason" in array.dtype.names:
                rows["reason"] = rows["reason"].clip(0, EARLIER_REASON)
            packer.records(rows, precision.run_bits)


def _unpacked_book(unpacker: Unpacker, empty: Book, bounds: Bounds) -> Book:
    """A new model may have brought more names, so an array may be shorter than the empty book's."""
    arrays, longest_run_s = {}, empty.state["longest_run_s"][0]
    for name, blank in _kept(empty).items():
        if name == "seconds":
            arrays[name] = unpacker.floats([len(blank), range(_MOST_ROWS)])
        elif not blank.dtype.names:
            arrays[name] = unpacker.floats([range(len(blank) + 1), *blank.shape[1:]])
        else:
            arrays[name] = unpacker.records(blank.dtype, len(blank) or _MOST_ROWS)
    counts = {name: len(rows) for name, rows in arrays.items()}
    require(counts["state"] == 1 and counts["open"] <= MOST_OPEN_PARTS, "a count is wrong")
    require(arrays["state"]["longest_run_s"][0] == longest_run_s, "longest_run_s is out of range")
    require(np.all(np.abs(arrays["lengths_s"]) <= REACH_S), "a run is too long")
    require(np.all(arrays["open"]["start_s"] >= bounds.recent_s[0]), "a run is too long")
    require(np.all(np.abs(arrays["seconds"][RECORDED] - 0.5) < 0.501), "a second is too long")
    for name, blank in _kept(empty).items():
        if blank.dtype.names:
            bounds.check(arrays[name], counts)
        if name != "seconds" and counts[name] < len(blank):
            blank[: counts[name]], arrays[name] = arrays[name], blank
    return empty._replace(**arrays)


def _kept(book: Book) -> dict[str, np.ndarray]:
    return {name: array for name, array in book._asdict().items() if name != "scratch"}


def _pack_past(packer: Packer, past: Past, precision: Precision) -> None:
    spans = past.spans
    packer.numbers(len(spans))
    if len(spans):
        packer.numbers(origin_s := math.floor(spans[0, START]))
        packer.changes(spans[:, : STOP + 1].ravel() - origin_s, _SPAN_GRAIN_S, 0)
        packer.floats(spans[:, SPAN_RECORDED:DRAWN].T, 23)
        packer.floats(spans[:, DRAWN:].T, _DRAWN_BITS)
        for day in past.days:
            packer.floats(past.lows_w.get(day, np.zeros(0)), _DRAWN_BITS)
        packer.changes(np.diff(past.levels.seconds, prepend=origin_s)[None], 1.0, 0)
        packer.changes(past.levels.watts, precision.level_w, 0)


def _unpacked_past(unpacker: Unpacker, empty: Past, bounds: Bounds, first_second: int) -> Past:
    if not (count := int(unpacker.number(0, PRECISIONS[0].spans))):
        return empty
    spans = np.zeros((count, empty.spans.shape[1]))
    origin_s = unpacker.number(*bounds.recent_s)
    times_s = origin_s + unpacker.changes([2 * count], (), 0)
    spans[:, : STOP + 1], spans[:, SPAN_RECORDED:DRAWN] = (
        times_s.reshape(-1, 2),
        unpacker.floats([2, count]).T,
    )
    drawn = unpacker.floats([range(bounds.name_count + 1), count])
    spans[:, DRAWN : DRAWN + len(drawn)], length_s = drawn.T, spans[:, STOP] - spans[:, START]
    require(_are_in_order(bounds.recent_s[0], *times_s.tolist(), first_second), "its past is out of order")
    is_recorded = (spans[:, SPAN_RECORDED] > 0) & (spans[:, SPAN_RECORDED] < length_s + 1)
    require(np.all(is_recorded & (length_s > 0) & (length_s <= DAY_S)), "its past is out of order")
    lows_w = {day: unpacker.floats([range(MOST_LOWS + 1)]) for day in empty._replace(spans=spans).days}
    seconds = np.floor(origin_s + unpacker.changes([1, range(PRECISIONS[0].levels + 1)], (), 0).cumsum())
    require(np.all(np.diff(seconds, prepend=-1, append=first_second) > 0), "its past is out of order")
    return Past(spans, lows_w, Levels(seconds.astype(np.int64), unpacker.changes([len(seconds)], (), 0)))


def _are_in_order(*times_s: float) -> bool:
    return bool(np.all(np.diff(times_s) >= 0))
