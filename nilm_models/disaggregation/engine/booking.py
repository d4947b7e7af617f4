"""How kernels write power into a book, and read what is left of the mains."""

import numpy as np

from nilm_etl.core.jit import scanning_helper
from nilm_models.disaggregation.engine.book import BOOKED, JOULES, LEAST_RECORDED_S, RECORDED, Book, Record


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
    return spread(book.seconds, state.first_second, piece, book.seconds[BOOKED], state.first_second, 1)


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
def spread(
    seconds: np.ndarray, first_second: int, piece: Record, joules: np.ndarray, first_s: int, interval_s: int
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


@scanning_helper
def unbooked_w(seconds: np.ndarray, index: int) -> float:
    """The mean power of a second that no booking accounts for; NaN where nothing was recorded."""
    if not 0 <= index < seconds.shape[1] or seconds[RECORDED, index] <= LEAST_RECORDED_S:
        return np.nan
    return (seconds[JOULES, index] - seconds[BOOKED, index]) / seconds[RECORDED, index]
