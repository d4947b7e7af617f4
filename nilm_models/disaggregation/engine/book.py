"""One circuit's book: what was measured each second, and what each run drew. It is all plain arrays.

Times are seconds on any clock whose days are those of UTC. Nothing is booked for time that was not recorded.
"""

from typing import Any, NamedTuple

import numpy as np

from nilm_etl.core.jit import exact_kernel
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.switchings import NAME

LONGEST_RUN_S = DAY_S
MOST_OPEN_PARTS = 64
MOST_PIECES = 240  # of a part whose power varies: one a minute for four hours
REMEMBERED_RUNS = 12  # of each appliance, for their lengths
REMEMBERED_LOADS = 32
SIGNATURE_ORDERS = (0, 1, 2, 3, 5, 7)  # the harmonics by which a load is remembered

RECORDED, JOULES, BOOKED = range(3)  # the rows of `Book.seconds`

EXPORT_W = 20.0  # more than a sensor's error at no load
LEAST_RECORDED_S = 0.1  # of a second, for its mean power to count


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
        if len(joules) and joules.min() < -EXPORT_W:
            state["first_export_s"] = min(state["first_export_s"], first + np.argmax(joules < -EXPORT_W))

    def take_ended(self) -> np.ndarray:
        """The runs that have ended, up to the first that may only have paused."""
        ended = self.ended[: self.state["ended"][0]].copy()
        count = int(np.argmax(np.append(ended["resumes_until_s"] > self.state["decided_s"][0], True)))
        self.ended[: len(ended) - count], self.state["ended"] = ended[count:], len(ended) - count
        return ended[:count]


@exact_kernel
def _fill(seconds: np.ndarray, first: int, recorded_s: np.ndarray, joules: np.ndarray) -> None:
    for index in range(len(joules)):
        room_s = 1 - seconds[RECORDED, first + index]
        share = 1.0 if recorded_s[index] <= room_s else max(room_s, 0.0) / recorded_s[index]
        if recorded_s[index] > 0:
            seconds[RECORDED, first + index] += share * recorded_s[index]
            seconds[JOULES, first + index] += share * joules[index]


def _at_least(records: np.ndarray, count: int) -> np.ndarray:
    if count <= len(records):
        return records
    longer = np.zeros(count + len(records) // 2, records.dtype)
    longer[: len(records)] = records
    return longer
