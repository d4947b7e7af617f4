"""What a part drew between its steps: a straight line or, if it varies, what the mains showed.

Only a part that can own a change gets it. Its steps differ, or its appliance is known to vary, or the mains
was restless for just as long as it ran.
"""

import numpy as np

from nilm_etl.core.jit import scanning_helper
from nilm_models.disaggregation.engine.book import MOST_PIECES, Book, Record
from nilm_models.disaggregation.engine.booking import background_w, book_piece
from nilm_models.disaggregation.engine.loads import is_masked, note_varying, varies

_WARM_UP_S, _WARM_UP_SHARE = 90.0, 0.3  # how long and how far heaters and motors drift after a start
_LEAST_CHANGE_W, _LEAST_CHANGE_SHARE = 30.0, 0.12  # of a part's mean deviation, or else it is steady
_BASE_SHARE = 0.04  # by which the rest of the mains wanders
_MOST_TIMES = 4.0  # its larger step: the most that an inverter works itself up to
_SAMPLES = 16  # seconds of a part that show whether it varies
_SMALL_W = 300.0  # of a part whose steps another load's changes can blur beyond its own
_SHORTEST_S = 4.0
_STEADY_S = 60.0  # a shorter part shows no steadiness: it may be one turn of a drum
_OTHERS_BEND = 0.6  # of the others' change from end to end: how far they may stray from a straight line
_STEADY_WEIGHT = 0.05  # of a part not known to vary, when a change is laid to the open parts


@scanning_helper
def book_part(book: Book, part: Record, stop_s: float, last_w: float, after_w: float) -> float:
    """Book a part that is still open, and return its joules.

    `after_w` is the background after its off step, or NaN if none was seen.
    """
    start_s, first_w = part.start_s, part.power_w
    warmed_up = abs(last_w - first_w) < max(_WARM_UP_SHARE * first_w, _LEAST_CHANGE_W)
    # Generation hides what any load draws, and so does a larger load that varies.
    is_hidden = max(first_w, last_w) < _SMALL_W and is_masked(book, part)
    if book.state[0].first_export_s >= stop_s >= start_s + _SHORTEST_S and not is_hidden:
        has_varied = not warmed_up or _was_restless(book, part, stop_s, after_w)
        if has_varied or (stop_s >= start_s + _STEADY_S and not np.isnan(after_w)):
            note_varying(book, part, has_varied)
        if has_varied or varies(book, part):
            return _follow_mains(book, part, stop_s, last_w, after_w)
    warm_s = start_s + min(_WARM_UP_S, (stop_s - start_s) / 4) if warmed_up else stop_s
    joules = book_piece(book, part, (start_s, warm_s), (first_w, last_w))
    return joules + book_piece(book, part, (warm_s, stop_s), (last_w, last_w))


@scanning_helper
def _was_restless(book: Book, part: Record, stop_s: float, after_w: float) -> bool:
    """The mains strayed while it ran, no further than it could, and is now back where it was."""
    first, count, mean_w, most_w = np.ceil(part.start_s), int(stop_s) - np.ceil(part.start_s), 0.0, 0.0
    least_w, strays = max(_LEAST_CHANGE_W, _LEAST_CHANGE_SHARE * part.power_w, _BASE_SHARE * abs(after_w)), 0
    for sample in range(_SAMPLES):
        second = int(first + count * (sample + 0.5) / _SAMPLES)
        away_w = abs(background_w(book, second, second + 1) - part.background_w)
        if away_w > 0:
            mean_w, most_w = mean_w + away_w / _SAMPLES, max(most_w, away_w)
            strays += away_w > least_w
    if not (mean_w > least_w and strays >= _SAMPLES / 2 and abs(after_w - part.background_w) < mean_w / 2):
        return False
    for other in book.open[: book.state[0].open]:
        if other.start_s != part.start_s and varies(book, other):
            return False
    return most_w < (_MOST_TIMES - 1) * part.power_w


@scanning_helper
def _follow_mains(book: Book, part: Record, stop_s: float, last_w: float, after_w: float) -> float:
    """The more the other loads have changed meanwhile, the nearer it stays to a straight line."""
    start_s, first_w, before_w = part.start_s, part.power_w, part.background_w
    others_w = 0.0 if np.isnan(after_w) else after_w - before_w
    own_w = max(abs(last_w - first_w), first_w / 2, 1.0)
    share, most_w = 1 / (1 + (_OTHERS_BEND * others_w / own_w) ** 2), _MOST_TIMES * max(first_w, last_w)
    every_s, low_s, joules = _piece_s(stop_s - start_s), start_s, 0.0
    while low_s < stop_s:
        high_s = min((low_s // every_s + 1) * every_s, stop_s)
        middle_s = (low_s + high_s) / 2
        line_w = first_w + (last_w - first_w) * (middle_s - start_s) / (stop_s - start_s)
        watts = first_w + background_w(book, int(np.ceil(low_s)), int(high_s)) - before_w
        watts -= others_w * _others_progress(book, part, middle_s, stop_s)
        watts = line_w if np.isnan(watts) else min(max(line_w + share * (watts - line_w), 0.0), most_w)
        joules += book_piece(book, part, (low_s, high_s), (watts, watts))
        low_s = high_s
    return joules


@scanning_helper
def _piece_s(length_s: float) -> float:
    """The finest that fits. Pieces end on the clock's intervals, so that each gets its own energy."""
    for every_s in (1.0, 10.0):
        if length_s <= every_s * MOST_PIECES:
            return every_s
    return 60 * np.ceil(length_s / (60 * MOST_PIECES))


@scanning_helper
def _others_progress(book: Book, part: Record, time_s: float, stop_s: float) -> float:
    """How much of the other loads' change had come by this time. One that starts later changes later."""
    done = total = 0.0
    for other in book.open[: book.state[0].open]:
        from_s = max(other.start_s, part.start_s)
        if from_s < stop_s:
            is_likely = other.start_s != part.start_s and varies(book, other)
            weight = 1.0 if other.start_s == part.start_s else other.power_w * (is_likely + _STEADY_WEIGHT)
            done, total = done + weight * max(time_s - from_s, 0.0) / (stop_s - from_s), total + weight
    return done / total
