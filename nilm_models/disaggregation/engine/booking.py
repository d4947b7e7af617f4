"""One circuit's book: what was measured each second, and what each run drew. It is all plain arrays.

Times are seconds on any clock whose days are those of UTC. Nothing is booked for time that was not recorded.
"""

from typing import Any, NamedTuple

import numpy as np

from nilm_etl.core.jit import exact_kernel, scanning_helper
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.switchings import NAME
from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION, UNKNOWN

LONGEST_RUN_S = DAY_S
MOST_OPEN_PARTS = 64
MOST_PIECES = 240  # of a part whose power varies: one a minute for four hours
REMEMBERED_RUNS = 12  # of each appliance, for their lengths
REMEMBERED_LOADS = 32
SIGNATURE_ORDERS = (0, 1, 2, 3, 5, 7)  # the harmonics by which a load is remembered
BELOW_FLOOR = 0.001  # the share of a day's seconds that may draw less than its floor

RECORDED, JOULES, BOOKED = range(3)  # the rows of `Book.seconds`

_EXPORT_W = 20.0  # more than a sensor's error at no load
_QUIET_SHARE = 0.25  # of a day: the seconds with the least booked, which show the floor best
_SAME_BOOKED_W = 0.01  # rounding must not choose among the seconds of one steady run
_BOOKING_ERROR = 0.05  # booked power is this far out, at worst
LEAST_RECORDED_S = 0.1  # of a second, for its mean power to count
_LONGEST_DIP_S, _DIP_DEPTH, _MOST_DIPS = 4, 0.9, 0.35  # what is too brief to be the floor, unless it is usual
_FLOOR_SAMPLES = 10_000  # seconds of a day; more would not move a quantile


def _records(*fields: tuple[Any, ...]) -> np.dtype:
    return np.dtype(list(fields), align=True)


_STATE = _records(
    *((name, "i8") for name in ("first_second", "open", "ended", "pieces")),  # `seconds`' start, and counts
    ("watched", "i8"),  # the first second not yet compared with the open runs
    ("checked", "i8"),  # the first second not yet looked at for export
    *((name, "f8") for name in ("recorded_from_s", "first_export_s", "longest_run_s")),
    ("background_w", "f8"),  # what no run explains
    ("decided_s", "f8"),  # nothing else switches before this time
    # The least that the mains has held beside its parts: its power and its current.
    ("floor_w", "f8"),
    ("floor_amps", "f4", POINTS),
    ("has_floor", "?"),
)
# A constant current that has come on. A run is one part, or one for each stage of its appliance.
_PART = _records(
    *NAME.descr,
    ("start_s", "f8"),
    ("power_w", "f8"),
    ("background_w", "f8"),  # what no run explained when this one began
    ("carried_s", "f8"),  # until when the mains was seen to carry it
    ("held_s", "f8"),  # when the wave of the whole mains last showed its current
    ("legs", "i8"),  # as in a switching
    # The run's parts that have ended: their first start, last stop, energy and name.
    *((name, "f8") for name in ("run_start_s", "run_stop_s", "joules")),
    ("run_legs", "i8"),
    ("appliance", "i4"),
    ("stage_w", "f4"),  # the stage that it was last turned down by, which may come on again
    ("amps", "f4", POINTS),
    ("start_seen", "?"),
    ("is_stage", "?"),  # it has the name of a run that was turned down by this current
    ("runs_alone", "?"),  # the site's loads of this current do, so it is a unit and no stage
    ("has_stages", "?"),
)
ENDED_RUN = _records(
    *((name, "f8") for name in ("start_s", "stop_s", "energy_wh")),
    ("legs", "i8"),
    ("resumes_until_s", "f8"),  # if it comes on again by then, it has only paused
    ("power_w", "f4"),
    ("appliance", "i4"),
    *((name, "?") for name in ("start_seen", "stop_seen", "has_stages")),
)
# Power that runs straight from one time to another.
_PIECE = _records(*((name, "f8") for name in ("start_s", "stop_s", "start_w", "stop_w")), ("appliance", "i8"))
# A current that has had a trusted name at this site, with counts of its steps.
_LOAD = _records(
    ("seen_s", "f8"),
    ("predicted", "i4"),
    *((name, "f4") for name in ("power_w", "trusted", "doubted", "alone", "accompanied", "staged")),
    ("appliance", "i4"),  # whose stage it was, in the `staged` of its starts
    ("signature", "f4", 2 * len(SIGNATURE_ORDERS)),
    ("varying", "f4"),  # up to 1 if its appliance's latest runs changed their power, and down to -1 if not
)

Record = Any  # a row of one of these arrays, or of the switchings


class Shares(NamedTuple):
    """For some intervals in a row: how much of each was recorded, and the watt-hours by name."""

    first_s: int
    recorded_s: np.ndarray
    energy_wh: dict[str, np.ndarray]
    always_on_w: float = 0.0


class Book(NamedTuple):
    """Kernels change the arrays in place. Methods that need longer ones return a new book."""

    state: np.ndarray
    seconds: np.ndarray
    open: np.ndarray
    ended: np.ndarray
    pieces: np.ndarray
    lengths_s: np.ndarray  # for each name, its latest runs
    loads: np.ndarray
    scratch: np.ndarray  # a table for the kernels, which holds nothing between calls

    @classmethod
    def empty(cls, name_count: int) -> "Book":
        state = np.zeros(1, _STATE)
        state["first_export_s"], state["longest_run_s"] = np.inf, LONGEST_RUN_S
        # The places after the open parts, and the last load, are the kernels' scratch too.
        runs = np.zeros(MOST_OPEN_PARTS + 2, _PART), np.zeros(0, ENDED_RUN), np.zeros(0, _PIECE)
        memory = np.zeros((name_count, REMEMBERED_RUNS)), np.zeros(REMEMBERED_LOADS + 1, _LOAD)
        return cls(state, np.zeros((3, 0)), *runs, *memory, np.zeros((MOST_OPEN_PARTS + 4,) * 2))

    @property
    def first_second(self) -> int:
        return int(self.state["first_second"][0])

    @property
    def days(self) -> range:
        """Those that its seconds touch, counted from 1970."""
        held = self.seconds.shape[1]
        return (
            range(self.first_second // DAY_S, (self.first_second + held - 1) // DAY_S + 1)
            if held
            else range(0)
        )

    def covering(self, first: int, stop: int) -> "Book":
        """With room for these seconds, which do not lie before those that it has. Kernels rely on that."""
        held = self.seconds.shape[1]
        if not held:
            self.state["first_second"] = self.state["checked"] = first
        if stop - self.first_second <= held:
            return self
        seconds = np.zeros((3, max(stop - self.first_second, min(2 * held, held + DAY_S))))
        seconds[:, :held] = self.seconds
        return self._replace(seconds=seconds)

    def with_room(self, switchings: int) -> "Book":
        """With room for all that this many more switchings can end and book."""
        state = self.state[0]
        parts = state["open"] + switchings
        return self._replace(
            ended=_at_least(self.ended, state["ended"] + 2 * parts),
            pieces=_at_least(self.pieces, state["pieces"] + (MOST_PIECES + 2) * parts),
        )

    def since(self, second: int) -> "Book":
        """Without what lies before this second."""
        pieces = self.pieces[: self.state["pieces"][0]]
        pieces, seconds = (
            pieces[pieces["stop_s"] > second],
            self.seconds[:, max(second - self.first_second, 0) :],
        )
        self.state["first_second"], self.state["pieces"] = max(second, self.first_second), len(pieces)
        return self._replace(
            seconds=seconds.copy() if seconds[RECORDED].any() else np.zeros((3, 0)), pieces=pieces
        )

    def measure(self, first: int, recorded_s: np.ndarray, joules: np.ndarray) -> None:
        """Add seconds that the book covers. Time that an earlier recording has filled is left out."""
        _fill(self.seconds, first - self.first_second, recorded_s, joules)

    def begin(self, time_s: float) -> None:
        """Recording begins, or goes on after a gap."""
        self.state["recorded_from_s"], self.state["watched"] = time_s, int(time_s)
        self.state["floor_w"] = self.state["floor_amps"] = self.state["has_floor"] = 0

    def note_export(self, until_s: float) -> None:
        """The seconds before this time are whole."""
        state = self.state[0]
        first, state["checked"] = max(state["checked"], self.first_second), int(until_s)
        joules = self.seconds[JOULES, first - self.first_second : max(int(until_s) - self.first_second, 0)]
        if len(joules) and joules.min() < -_EXPORT_W:
            state["first_export_s"] = min(state["first_export_s"], first + np.argmax(joules < -_EXPORT_W))

    def take_ended(self) -> np.ndarray:
        """The runs that have ended, up to the first that may only have paused."""
        ended = self.ended[: self.state["ended"][0]].copy()
        count = int(np.argmax(np.append(ended["resumes_until_s"] > self.state["decided_s"][0], True)))
        self.ended[: len(ended) - count], self.state["ended"] = ended[count:], len(ended) - count
        return ended[:count]

    def generates(self, day: int, recorded_s: np.ndarray, measured: np.ndarray) -> bool:
        """Whether the circuit exports in these intervals of a day, or has done so by the next day's end."""
        return self.state["first_export_s"][0] < (day + 2) * DAY_S or bool(
            np.any(measured < -_EXPORT_W * recorded_s - 1e-6)
        )

    def share_out(
        self, day: int, interval_s: int, names: list[str], floor_w: float | None = None
    ) -> Shares | None:
        """A day's energy, if any of it was recorded. The runs that touch it must have ended.

        `floor_w` is given where the book no longer holds all of the day's seconds.
        """
        low = max(day * DAY_S - self.first_second, 0)
        in_day = self.seconds[:, low : max((day + 1) * DAY_S - self.first_second, 0)]
        is_recorded = in_day[RECORDED] > 1e-9
        if not is_recorded.any():
            return None
        first, stop = int(is_recorded.argmax()), len(is_recorded) - int(is_recorded[::-1].argmax())
        seconds, first_s = in_day[:, first:stop], self.first_second + low + first
        starts = np.arange(-(first_s % interval_s), stop - first, interval_s)
        recorded_s, measured = np.add.reduceat(seconds[:BOOKED], np.maximum(starts, 0), axis=1)
        first_s += int(starts[0])

        pieces = self.pieces[: self.state["pieces"][0]]
        pieces = pieces[(pieces["stop_s"] > first_s) & (pieces["start_s"] < (day + 1) * DAY_S)]
        appliances, rows = np.unique(pieces["appliance"], return_inverse=True)
        drawn = np.zeros((len(appliances), len(starts)))
        _spread_all(self.seconds, self.first_second, pieces, rows, drawn, first_s, interval_s)
        generates = self.generates(day, recorded_s, measured)
        floor_w = always_on_w(seconds, generates) if floor_w is None else floor_w
        rest = fit_to(measured, drawn, floor_w * recorded_s, generates)
        joules = dict(zip((names[appliance] for appliance in appliances), drawn, strict=True))
        joules |= {name: values + joules.get(name, 0) for name, values in rest.items()}
        return Shares(first_s, recorded_s, {name: values / 3600 for name, values in joules.items()}, floor_w)


@scanning_helper
def unbooked_w(seconds: np.ndarray, index: int) -> float:
    """The mean power of a second that no booking accounts for; NaN where nothing was recorded."""
    if not 0 <= index < seconds.shape[1] or seconds[RECORDED, index] <= LEAST_RECORDED_S:
        return np.nan
    return (seconds[JOULES, index] - seconds[BOOKED, index]) / seconds[RECORDED, index]


@exact_kernel
def _fill(seconds: np.ndarray, first: int, recorded_s: np.ndarray, joules: np.ndarray) -> None:
    for index in range(len(joules)):
        room_s = 1 - seconds[RECORDED, first + index]
        share = 1.0 if recorded_s[index] <= room_s else max(room_s, 0.0) / recorded_s[index]
        if recorded_s[index] > 0:
            seconds[RECORDED, first + index] += share * recorded_s[index]
            seconds[JOULES, first + index] += share * joules[index]


@scanning_helper
def book_piece(book: Book, part: Record, span_s: tuple[float, float], watts: tuple[float, float]) -> float:
    """Book a part's power, moving straight from one value to another, and return the joules."""
    state, (start_s, stop_s), (start_w, stop_w) = book.state[0], span_s, watts
    if stop_s <= start_s:
        return 0.0
    piece = book.pieces[state.pieces]
    piece.start_s, piece.stop_s, piece.start_w, piece.stop_w = start_s, stop_s, start_w, stop_w
    piece.appliance = name_of(part)
    state.pieces += 1
    for later in book.open[: state.open]:  # their backgrounds were judged with the part's first power
        if max(start_s, part.start_s + 1e-6) <= later.start_s < stop_s:
            drawn_w = start_w + (stop_w - start_w) * (later.start_s - start_s) / (stop_s - start_s)
            later.background_w -= drawn_w - part.power_w
    return _spread(book.seconds, state.first_second, piece, book.seconds[BOOKED], state.first_second, 1)


@scanning_helper
def name_of(named: Record) -> int:
    """That of a part or a switching, or `unknown` unless it is trusted."""
    return named.predicted if named.reason == 0 else 0


@scanning_helper
def open_w(book: Book) -> float:
    total_w = 0.0
    for part in book.open[: book.state[0].open]:
        total_w += part.power_w
    return total_w


@scanning_helper
def background_w(book: Book, first: int, stop: int) -> float:
    """The mean power of these seconds that neither bookings nor open parts explain; NaN if unrecorded."""
    state, seconds, joules, recorded_s = book.state[0], book.seconds, 0.0, 0.0
    for index in range(max(first - state.first_second, 0), min(stop - state.first_second, seconds.shape[1])):
        joules += seconds[JOULES, index] - seconds[BOOKED, index]
        recorded_s += seconds[RECORDED, index]
    if recorded_s <= LEAST_RECORDED_S:
        return np.nan
    watts = joules / recorded_s
    for part in book.open[: state.open]:
        watts -= part.power_w * min(max((stop - part.start_s) / (stop - first), 0.0), 1.0)
    return watts


@scanning_helper
def _spread(
    seconds: np.ndarray, first_second: int, piece: Any, joules: np.ndarray, first_s: int, interval_s: int
) -> float:
    """Add a piece's energy to the intervals from `first_s`, and return the sum."""
    start_s, stop_s, start_w = piece.start_s, piece.stop_s, piece.start_w
    slope, total = (piece.stop_w - start_w) / (stop_s - start_s), 0.0
    first = max(int(np.floor(start_s)), first_s, first_second)
    stop = min(int(np.ceil(stop_s)), first_s + len(joules) * interval_s, first_second + seconds.shape[1])
    interval, within = divmod(first - first_s, interval_s)
    for second in range(first, stop):
        low_s, high_s = max(start_s, second), min(stop_s, second + 1.0)
        length_s = min(high_s - low_s, seconds[RECORDED, second - first_second])
        amount = length_s * (start_w + slope * ((low_s - start_s) + (high_s - low_s) / 2))
        joules[interval] += amount
        total, within = total + amount, within + 1
        if within == interval_s:
            interval, within = interval + 1, 0
    return total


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
        _spread(seconds, first_second, pieces[index], joules[rows[index]], first_s, interval_s)


def _at_least(records: np.ndarray, count: int) -> np.ndarray:
    if count <= len(records):
        return records
    longer = np.zeros(count + len(records) // 2, records.dtype)
    longer[: len(records)] = records
    return longer


def always_on_w(seconds: np.ndarray, generates: bool) -> float:
    """The day's floor. Generation pulls the daytime down, so then the floor is what the night shows."""
    known = np.flatnonzero(seconds[RECORDED] > LEAST_RECORDED_S)
    if not len(known):
        return 0.0
    known = known[:: len(known) // _FLOOR_SAMPLES | 1].copy()
    known = known if generates else without_dips(seconds, known)
    measured_w, booked_w = seconds[JOULES : BOOKED + 1, known] / seconds[RECORDED, known]
    if generates:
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
    measured: np.ndarray, drawn: np.ndarray, always_on: np.ndarray, generates: bool
) -> dict[str, np.ndarray]:
    """The shares that make `drawn` add up to the measured energy. Without generation it is scaled to fit."""
    if not generates:
        always_on = np.clip(measured, 0, always_on)
        drawn *= np.clip((measured - always_on) / np.maximum(drawn.sum(axis=0), 1e-12), 0, 1)
    remainder = (measured - drawn.sum(axis=0) - always_on).round(6) + 0.0  # without rounding's dust
    generation = np.minimum(remainder, 0) * generates
    return {ALWAYS_ON: always_on, UNKNOWN: remainder - generation, GENERATION: generation}
