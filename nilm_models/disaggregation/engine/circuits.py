"""Sort a site's hours into circuits. Files of one channel that overlap are copies, or are other phases."""

import re
from collections import defaultdict
from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import combinations, pairwise, product

import numpy as np

from nilm_etl.mains.overlaps import is_rescaled, may_be_one_circuit, repeats, slack_s
from nilm_etl.signal.legs import nominal_lag
from nilm_models.disaggregation.engine.hours import Hour
from nilm_models.disaggregation.engine.spanning import Wiring

_MOST_COMPARED = 8  # of the recordings under way
# Between the files of two legs: where they begin together and their voltages agree with that, and where not.
_ONE_CLOCK_S, _TWO_CLOCKS_S = 0.005, 2.0

Circuit = list[Hour]


def sort_into_circuits(hours: list[Hour]) -> list[Circuit]:
    """`hours` are in order of time. One that adds nothing to a copy is left out."""
    channels: dict[tuple[str, bool], Circuit] = {}
    for hour in hours:
        channels.setdefault((hour.row.channel, hour.is_timed), []).append(hour)
    circuits = []
    for _, alike in sorted(channels.items()):
        in_a_row = all(_follows(later, earlier) for earlier, later in pairwise(alike))
        circuits += [alike] if in_a_row else _joined(_chains(alike))
    return circuits


def without_corrected(hours: list[Hour], arrival: Callable[[Hour], float]) -> list[Hour]:
    """Leave out each hour that came again later, rescaled, in files that are cut or stamped otherwise.

    Ingest knows a correction by its start time, and so keeps both of these.
    """
    rivals, under_way = defaultdict[Hour, list[Hour]](list), list[Hour]()
    for hour in hours:
        under_way = [other for other in under_way if not _follows(hour, other)]
        for other in under_way:
            if other.row.channel == hour.row.channel:
                rivals[hour].append(other)
                rivals[other].append(hour)
        under_way.append(hour)

    def is_corrected(hour: Hour) -> bool:
        again = (one for one in rivals[hour] if _is_rescaled(hour, one) and arrival(one) > arrival(hour))
        covered_s = sum(min(hour.stop_s, one.stop_s) - max(hour.start_s, one.start_s) for one in again)
        return covered_s >= hour.row.duration_s - slack_s(hour.row)

    return [hour for hour in hours if hour not in rivals or not is_corrected(hour)]


def wiring_of(circuits: list[Circuit]) -> Wiring:
    errors_s = np.zeros((len(circuits),) * 2)
    for (row, one), (column, other) in combinations(enumerate(circuits), 2):
        errors_s[row, column] = errors_s[column, row] = _clock_error_s(one, other)
    hours = [hour for circuit in circuits for hour in reversed(circuit)]
    stated = next(filter(None, (hour.row.supply for hour in hours)), None)
    # Two clamps that share a step with opposite signs are on two legs, whatever was stated.
    is_doubted = stated == "single" and any(one.gain < 0 for hour in hours for one in hour.verdicts)
    # So are two that share it on one voltage, where different phases were stated and none was found.
    is_doubted |= stated in ("two", "three") and len(circuits) == 2 and not any(it.is_turned for it in hours)
    return Wiring(None if is_doubted else stated, errors_s)


def _clock_error_s(circuit: Circuit, other: Circuit) -> float:
    """NaN if one may be the other again."""
    if not {hour.row.recording for hour in circuit}.isdisjoint(hour.row.recording for hour in other):
        return 0.0
    doubts = (pair for pair in product(circuit, other) if pair[0].doubled or pair[1].doubled)
    if not circuit[0].is_timed or any(not _follows(*pair) and _is_rescaled(*pair) for pair in doubts):
        return np.nan
    by_start = {round(hour.start_s, 3): hour.row for hour in other}
    rows = [(hour.row, by_start.get(round(hour.start_s, 3))) for hour in circuit]
    lags = {
        nominal_lag((theirs.crossing_s - ours.crossing_s) * ours.frequency_hz)
        for ours, theirs in rows
        if theirs and theirs.crossing_s and ours.crossing_s and ours.frequency_hz
    }
    return _ONE_CLOCK_S if len(lags) == 1 and None not in lags else _TWO_CLOCKS_S


def _follows(hour: Hour, last: Hour) -> bool:
    return hour.start_s >= last.stop_s - min(slack_s(last.row), slack_s(hour.row))


def _chains(hours: list[Hour]) -> list[Circuit]:
    chains, under_way = list[Circuit](), list[Circuit]()
    for hour in hours:
        under_way = [chain for chain in under_way if not _follows(hour, chain[-1])]
        chain = next((one for one in under_way[-_MOST_COMPARED:] if repeats(hour.row, one[-1].row)), None)
        if chain is None:
            for other in (one[-1] for one in under_way[-_MOST_COMPARED:]):
                if may_be_one_circuit(hour.row, other.row):
                    hour.doubled.add((hour.start_s, min(hour.stop_s, other.stop_s)))
            chains.append([hour])
            under_way.append(chains[-1])
        elif hour.stop_s > chain[-1].stop_s:
            chain.append(hour)
    return chains


def _is_rescaled(hour: Hour, other: Hour) -> bool:
    return bool(other.unbroken) and is_rescaled(hour.row, other.row)


def _joined(chains: list[Circuit]) -> list[Circuit]:
    """Of chains that begin together, each carries on the free circuit whose file is named most alike."""
    circuits: list[Circuit] = []
    for rivals in _beginning_together(chains):
        free = [circuit for circuit in circuits if _follows(rivals[0][0], circuit[-1])]
        pairs = sorted(
            product(rivals, free), key=lambda pair: _resemblance(pair[0][0], pair[1][-1]), reverse=True
        )
        for chain, circuit in pairs:
            if chain and _follows(chain[0], circuit[-1]):
                circuit += chain
                chain.clear()
        circuits += [chain for chain in rivals if chain]
    return circuits


def _beginning_together(chains: list[Circuit]) -> list[list[Circuit]]:
    groups: list[list[Circuit]] = []
    for chain in chains:
        if groups and chain[0].start_s < (leader := groups[-1][0][0]).start_s + slack_s(leader.row):
            groups[-1].append(chain)
        else:
            groups.append([chain])
    return [sorted(group, key=lambda chain: chain[0].row.recording or "") for group in groups]


def _resemblance(hour: Hour, other: Hour) -> tuple[bool, float]:
    """Long numbers in a name count time, and say nothing of the circuit."""
    name, other_name = (re.sub(r"\d{3,}", "", one.row.recording or "") for one in (hour, other))
    ratio = 1.0 if name == other_name else SequenceMatcher(None, name, other_name).ratio()
    return hour.row.recording == other.row.recording, ratio
