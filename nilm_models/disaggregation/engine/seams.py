"""One circuit's steps across its files: where two meet, the detector runs again over their edges."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from nilm_etl.mains.edges import Edge
from nilm_etl.mains.phases import on_own_phase
from nilm_etl.mains.seconds import LONGEST_BRIDGED_GAP_S
from nilm_etl.mains.steps import NO_STEPS, PowerSeries, joined, steps_in
from nilm_models.disaggregation.engine.circuits import Circuit
from nilm_models.disaggregation.engine.hours import Hour

_PAST_OVERLAP_S = 0.5  # a jump where two files overlap lies this near to the first one's end
_LEAST_APART_S = 0.2  # the detector's window: nearer steps are one step, seen in two files
_HALF_CYCLE_S = 0.008


def steps_of(circuit: Circuit, min_step_w: float) -> np.ndarray:
    """In order of time, each once."""
    # Each hour's own steps count between these times.
    first_s, stop_s = dict.fromkeys(circuit, -math.inf), dict.fromkeys(circuit, math.inf)
    for earlier, later in pairwise(circuit):
        overlaps_far = later.start_s < earlier.stop_s - LONGEST_BRIDGED_GAP_S
        tail = earlier.row.tail if overlaps_far else None
        stop_s[earlier] = first_s[later] = earlier.origin_s + tail.boundary_s if tail else earlier.stop_s
    found = {}
    for seam in _seams(circuit):
        first, *between, last = seam
        stop_s[first] = first.origin_s + first.row.tail.boundary_s if first.row.tail else -math.inf
        stop_s |= dict.fromkeys(between, -math.inf)
        first_s[last] = _resumes_s(seam[-2], last)
        if seam not in last.seams:
            steps = _steps_across(seam, min_step_w)
            last.seams[seam] = steps[: steps["offset_s"].searchsorted(first_s[last])]
        found[last] = last.seams[seam]
    parts = []
    for hour in circuit:
        low, high = hour.steps["offset_s"].searchsorted((first_s[hour], stop_s[hour]))
        parts += [found[hour], hour.steps[low:high]] if hour in found else [hour.steps[low:high]]
    steps = joined(parts)
    free_s = np.maximum(steps["steady_s"], steps["offset_s"] + _LEAST_APART_S)
    follows_on = steps["before_va"][1:] == steps["after_va"][:-1]  # the detector has told the two apart
    repeated = np.flatnonzero((steps["offset_s"][1:] < free_s[:-1]) & ~follows_on) + 1
    return _on_own_phases(np.delete(steps, repeated) if len(repeated) else steps, circuit)


def _on_own_phases(steps: np.ndarray, circuit: Circuit) -> np.ndarray:
    thirds = np.zeros(len(steps), int)
    for hour, verdict in ((it, one) for it in circuit for one in it.verdicts if one.thirds):
        span_s = hour.origin_s + verdict.start_s, hour.origin_s + verdict.stop_s
        thirds[slice(*steps["offset_s"].searchsorted(span_s))] = verdict.thirds
    for turn in set(thirds.tolist()) - {0}:
        steps[thirds == turn] = on_own_phase(steps[thirds == turn], turn)
    return steps


def _seams(circuit: Circuit) -> Iterator[tuple[Hour, ...]]:
    """Hours whose edges meet. There are more than two where recordings are too short to have a middle."""
    seam = circuit[:1]
    for hour in circuit[1:]:
        if _meet(seam[-1], hour):
            seam.append(hour)
            if _is_all_edge(hour):
                continue
        if len(seam) > 1:
            yield tuple(seam)
        seam = [hour]
    if len(seam) > 1:
        yield tuple(seam)


def _is_all_edge(hour: Hour) -> bool:
    head = hour.row.head
    return head is not None and head.boundary_s == math.inf and not hour.row.tail and len(hour.unbroken) == 1


def _meet(earlier: Hour, later: Hour) -> bool:
    return (
        later.is_timed
        and later.row.head is not None
        and (earlier.row.tail is not None or _is_all_edge(earlier))
        and bool(earlier.unbroken and later.unbroken)
        and abs(later.unbroken[0][0] - earlier.unbroken[-1][1]) <= LONGEST_BRIDGED_GAP_S
        and abs(earlier.tail_gain) == abs(later.head_gain)
    )


def _resumes_s(earlier: Hour, later: Hour) -> float:
    """From when the later hour's own steps count."""
    boundary_s = later.origin_s + (later.row.head.boundary_s if later.row.head else 0.0)
    if boundary_s == math.inf:
        return later.unbroken[0][1]
    return max(boundary_s, earlier.unbroken[-1][1] + _PAST_OVERLAP_S)


def _steps_across(seam: tuple[Hour, ...], min_step_w: float) -> np.ndarray:
    tail = seam[0].row.tail
    heads = [(hour.row.head, hour.head_gain) for hour in seam[bool(tail) :] if hour.row.head]
    edges = [(tail, seam[0].tail_gain), *heads] if tail else heads
    if _is_calm(edges, min_step_w):
        return NO_STEPS
    parts, firsts, last_s = [], [], -math.inf
    for hour, (edge, gain) in zip(seam, edges, strict=True):
        time_s, power, volts, switching = edge.series()
        time_s += hour.origin_s
        power.real *= gain
        power.imag *= abs(gain)
        firsts.append(int(time_s.searchsorted(last_s + _HALF_CYCLE_S)))  # the first cycle that is new
        parts.append(PowerSeries(time_s, power, volts, switching & (edge is tail)).cut(firsts[-1]))
        last_s = max(last_s, time_s[-1])
    series, starts = parts[0].joined(*parts[1:]), np.cumsum([0, *(len(part.time_s) for part in parts)])

    @cache
    def edge_waves(index: int) -> np.ndarray:
        edge, gain = edges[index]
        return edge.waves()[firsts[index] :] * [[1], [gain]]

    def waves(start: int, stop: int) -> np.ndarray:
        held = range(starts.searchsorted(start, "right") - 1, starts.searchsorted(stop))
        return np.concatenate([edge_waves(at)[max(start - starts[at], 0) : stop - starts[at]] for at in held])

    cursor = (
        int(series.time_s.searchsorted(seam[0].origin_s + tail.boundary_s - _HALF_CYCLE_S)) if tail else 0
    )
    return steps_in(series, waves, cursor, min_step_w, final=True)[0]


def _is_calm(edges: list[tuple[Edge, float]], min_step_w: float) -> bool:
    """Most seams are, and their cycles need not be unpacked: the power never moves by half a step."""
    active_w = [gain * watts for edge, gain in edges for watts in edge.extent[:2]]
    nonactive_var = [abs(gain) * var for edge, gain in edges for var in edge.extent[2:]]
    return math.hypot(max(active_w) - min(active_w), max(nonactive_var) - min(nonactive_var)) < min_step_w / 2
