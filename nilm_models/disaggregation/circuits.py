"""Sort a site's recordings into circuits: those of one circuit, in order of time."""

import re
from collections.abc import Iterator
from datetime import datetime
from difflib import SequenceMatcher
from itertools import product
from typing import NamedTuple

import numpy as np

from nilm_etl.batch.problems import Problem
from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log
from nilm_etl.sources import Recording, Waveforms, open_recording
from nilm_models.disaggregation.channel import LONGEST_BRIDGED_GAP_S

READ_SAMPLES = 1 << 19

_OPENING_SAMPLES = 256
_MOST_COMPARED = 8  # of the recordings under way, as each must be opened


class Header(NamedTuple):
    recording: Recording
    start: datetime | None
    seconds: float
    sample_rate: float
    setup: tuple[tuple[str, ...], str, float | None]  # channels, kind and stated frequency
    opening: bytes

    @property
    def start_s(self) -> float:
        return self.start.timestamp() if self.start else -np.inf

    @property
    def slack_s(self) -> float:
        """A sample clock that runs a little fast makes files seem to overlap."""
        return min(LONGEST_BRIDGED_GAP_S, self.seconds / 2)


Circuit = list[Header]


def sort_into_circuits(recordings: list[Recording], set_aside: list[Problem]) -> tuple[list[Circuit], int]:
    """The circuits, and how many recordings run beside another that is set up like them."""
    alike: dict[object, list[Header]] = {}
    for header in sorted(_headers(recordings, set_aside), key=lambda one: (one.start_s, -one.seconds)):
        alike.setdefault((header.setup, not header.start), []).append(header)
    groups = [_joined(_chains(headers)) if headers[0].start else [headers] for headers in alike.values()]
    beside = sum(len(circuit) for circuits in groups for circuit in circuits[1:])
    return [circuit for circuits in groups for circuit in circuits], beside


def _headers(recordings: list[Recording], set_aside: list[Problem]) -> Iterator[Header]:
    for recording in recordings:
        try:
            with open_recording(recording) as opened:
                setup = opened.channels, recording.kind, opened.mains_frequency
                seconds = opened.sample_count / opened.sample_rate
                opening = _samples(opened, 0, _OPENING_SAMPLES).tobytes() if opened.start_time else b""
                yield Header(recording, opened.start_time, seconds, opened.sample_rate, setup, opening)
        except (InputError, OSError) as error:
            set_aside.append(Problem(recording.id, str(error)))


def _samples(opened: Waveforms, start: int, stop: int) -> np.ndarray:
    """A row for each instant, so that a stretch of time is one run of bytes."""
    return np.ascontiguousarray(np.vstack(opened.read(start, stop)).T)


def _follows(header: Header, last: Header) -> bool:
    return header.start_s >= last.start_s + last.seconds - last.slack_s


def _chains(headers: list[Header]) -> list[Circuit]:
    """Recordings that overlap with the same samples are of one circuit. One that adds nothing is left out."""
    chains, under_way = list[Circuit](), list[Circuit]()
    for header in headers:
        under_way = [chain for chain in under_way if not _follows(header, chain[-1])]
        likeliest = sorted(under_way, key=lambda chain: chain[-1].opening != header.opening)
        chain = next((one for one in likeliest[:_MOST_COMPARED] if _repeats(header, one[-1])), None)
        if chain is None:
            chains.append([header])
            under_way.append(chains[-1])
        elif header.start_s + header.seconds > chain[-1].start_s + chain[-1].seconds:
            chain.append(header)
        else:
            log.info("Leaving out %s, whose samples are in %s", header.recording.id, chain[-1].recording.id)
    return chains


def _repeats(header: Header, earlier: Header) -> bool:
    """Whether the two hold the same samples for as long as they overlap."""
    if header.sample_rate != earlier.sample_rate:
        return False
    due, reach = (
        round(seconds * header.sample_rate) for seconds in (header.start_s - earlier.start_s, earlier.slack_s)
    )
    try:
        with open_recording(earlier.recording) as old:
            # The stated time is tried first, since a perfectly steady signal fits in many places.
            for first, last in ((due, due), (max(due - reach, 0), due + reach)):
                near = _samples(old, first, last + _OPENING_SAMPLES)
                if (at := near.tobytes().find(header.opening)) >= 0:
                    return _agree(header, old, first + at // near.strides[0])
    except (InputError, OSError):
        pass  # it is set aside when its turn comes
    return False


def _agree(header: Header, old: Waveforms, shift: int) -> bool:
    """Two idle circuits on one voltage can begin alike, so the whole overlap is compared."""
    with open_recording(header.recording) as new:
        shared = min(new.sample_count, old.sample_count - shift)
        pieces = ((start, min(start + READ_SAMPLES, shared)) for start in range(0, shared, READ_SAMPLES))
        return all(
            _samples(new, start, stop).tobytes() == _samples(old, shift + start, shift + stop).tobytes()
            for start, stop in pieces
        )


def _joined(chains: list[Circuit]) -> list[Circuit]:
    """Of chains that begin together, each carries on the free circuit whose file is named most alike."""
    circuits: list[Circuit] = []
    for rivals in _beginning_together(chains):
        free = [circuit for circuit in circuits if _follows(rivals[0][0], circuit[-1])]
        pairs = sorted(product(rivals, free), key=lambda pair: -_resemblance(pair[0][0], pair[1][-1]))
        for chain, circuit in pairs:
            if chain and _follows(chain[0], circuit[-1]):
                circuit += chain
                chain.clear()
        circuits += [chain for chain in rivals if chain]
    return circuits


def _beginning_together(chains: list[Circuit]) -> list[list[Circuit]]:
    groups: list[list[Circuit]] = []
    for chain in chains:
        if groups and chain[0].start_s < (leader := groups[-1][0][0]).start_s + leader.slack_s:
            groups[-1].append(chain)
        else:
            groups.append([chain])
    return [sorted(group, key=lambda chain: chain[0].recording.id) for group in groups]


def _resemblance(header: Header, other: Header) -> float:
    """Long numbers in a name count time, and say nothing of the circuit."""
    name, other_name = (re.sub(r"\d{3,}", "", one.recording.id) for one in (header, other))
    return SequenceMatcher(None, name, other_name).ratio()
