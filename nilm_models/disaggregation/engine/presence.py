"""Which open parts the wave of the whole mains still holds.

What the mains lacks is fitted by the floor and the open parts, each free to drift in size. A part has gone
if its whole current explains the lack far better than such drifts do. A load that came on unseen only hides
a lack, so it ends nothing.
"""

import numpy as np

from nilm_etl.core.jit import scanning_helper
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.book import Book, Record
from nilm_models.disaggregation.engine.loads import may_vary

MISSING_SHARE = 0.7  # of a part: if the mains lacks as much, it does not carry the part
FADED_SHARE = 0.9  # the same for one that may be fading, as a charger does

# Standard deviations of a current's size, as a share. A part's steps also leave it some watts out.
_FLOOR_SPREAD, _STEADY_SPREAD, _VARYING_SPREAD, _UNSURE_W = 0.04, 0.03, 0.3, 4.0
_NOISE_A, _SHAPE_SPREAD = 0.015, 0.015  # and of what no size explains: as it is, and of all the currents
_USUAL_MISFIT = 100.0  # squared standard deviations. More is a large unseen load, which weakens all evidence
_GONE, _HELD = 1.5, 5.0  # the log likelihood ratios that show either


@scanning_helper
def weigh_parts(book: Book, amps: np.ndarray, time_s: float) -> int:
    """Note the parts that this current holds, and return one that has gone, or -1."""
    count, table = book.state[0].open, book.scratch
    _fit(book, amps)
    whole, gone, most = table[count + 1, count + 1], -1, _GONE
    for index, part in enumerate(book.open[:count]):
        lack, size = table[count + 1, index], table[index, index]
        evidence = (lack - size / 2) / max((whole - 2 * lack + size) / _USUAL_MISFIT, 1.0)
        part.held_s = time_s if evidence < -_HELD else part.held_s
        if evidence > most and lack > size * (FADED_SHARE if may_vary(book, part) else MISSING_SHARE):
            gone, most = index, evidence
    return gone


@scanning_helper
def _fit(book: Book, amps: np.ndarray) -> None:
    """Fill the scratch with the products of the parts, the floor and the lack, less what drifts explain."""
    state, table, squares = book.state[0], book.scratch, 0.0
    count = state.open + 2
    for point in range(POINTS):  # the two places after the open parts are free
        lack = state.floor_amps[point] - amps[point]
        for part in book.open[: state.open]:
            lack += part.amps[point]
        book.open[count - 2].amps[point], book.open[count - 1].amps[point] = state.floor_amps[point], lack
    for row in range(count):
        for column in range(row + 1):
            table[row, column] = table[column, row] = _product(book.open[row], book.open[column])
        squares += table[row, row] * (row < count - 1)
    variance = _NOISE_A**2 + _SHAPE_SPREAD**2 * squares
    for free in range(count - 1):
        spread = _FLOOR_SPREAD
        if free < state.open:
            part = book.open[free]
            unsure_w = _UNSURE_W + _STEADY_SPREAD * part.stage_w
            spread = _VARYING_SPREAD if may_vary(book, part) else _STEADY_SPREAD
            spread += unsure_w / max(part.power_w, 2 * _UNSURE_W)
        _sweep(table, count, free, variance / spread**2)
    for row in range(count):
        for column in range(count):
            table[row, column] /= variance


@scanning_helper
def _product(part: Record, other: Record) -> float:
    total = 0.0
    for point in range(POINTS):
        total += part.amps[point] * other.amps[point]
    return total / POINTS


@scanning_helper
def _sweep(table: np.ndarray, count: int, free: int, stiffness: float) -> None:
    """One step of ridge regression: take from every product what this row's current explains."""
    for row in range(count):
        table[-1, row] = table[free, row]
    for row in range(count):
        for column in range(count):
            table[row, column] -= table[-1, row] * table[-1, column] / (stiffness + table[-1, free])
