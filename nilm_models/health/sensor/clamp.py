"""Which way round the clamp is, and whether it is on its voltage's phase, in each second of a day."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nilm_models.health.sensor.breaks import Break, find_breaks
from nilm_models.health.sensor.evidence import DECISIVE, MOST, ClampEvidence
from nilm_models.health.sensor.memory import SensorMemory
from nilm_models.health.sensor.tracks import Track

_LEAST_GENERATION_S = 10


class Hindsight(NamedTuple):
    """What the next day says of this one's end."""

    polarity: float = 0.0
    phase: float = 0.0


@dataclass(frozen=True)
class Clamp:
    """The arrays have a value a second."""

    is_reversed: np.ndarray
    is_open: np.ndarray  # it may be reversed
    is_on_wrong_phase: np.ndarray
    is_blurred: np.ndarray  # it was turned round within this second
    turned_at: list[int]  # the places at which it changed from right to reversed
    ends_open: bool  # or right only for want of any sign, so that the next day has a say
    memory: SensorMemory
    hindsight: Hindsight  # for the day before


def judge_clamp(track: Track, memory: SensorMemory, later: Hindsight | None = None) -> Clamp:
    later = later or Hindsight()
    breaks = find_breaks(track, memory)
    ends = [*breaks[1:], Break(len(track), 0.0, 0.0)]
    stretches = [
        ClampEvidence(track, first.place, end.place, blurred_s=int(end.blurred_from is not None))
        for first, end in zip(breaks, ends, strict=True)
    ]
    phase, phase_back = _margins(
        [it.phase() for it in stretches], [it.phase for it in breaks], memory.phase, later.phase
    )
    is_wrong = phase <= -DECISIVE
    # On the wrong phase, the sign of the power says nothing.
    sound = [None if wrong else it for it, wrong in zip(stretches, is_wrong, strict=True)]
    generates = memory.generates or any(
        it.export_s >= _LEAST_GENERATION_S and it.polarity(False) >= DECISIVE for it in sound if it
    )
    signs = np.array([it.polarity(generates) if it else 0.0 for it in sound])
    is_suspected = (
        memory.is_open or memory.polarity <= -DECISIVE or later.polarity < 0 or min(signs) <= -DECISIVE
    )
    by_day = [it if it and it.is_daytime_import() else None for it in sound]
    is_unproven = np.array([bool(it and not it.shows_itself_right()) for it in by_day])
    # An import by day is no sign of a sound clamp where it looks like the sun, or the clamp was in doubt.
    is_doubted = (is_unproven & is_suspected) | [bool(it and it.may_be_misread_sun()) for it in by_day]
    signs[is_doubted] = np.minimum(signs[is_doubted], 0)
    polarity, polarity_back = _margins(signs, [it.polarity for it in breaks], memory.polarity, later.polarity)
    import_s, export_s = np.array([(it.import_s, it.export_s) for it in stretches]).T
    is_reversed = ~is_wrong & (polarity <= -DECISIVE)
    for number in np.flatnonzero(is_reversed & (phase < DECISIVE)):
        is_reversed[number] = not stretches[number].is_skewed()
    is_right = ~is_wrong & (polarity >= DECISIVE)
    is_open = ~(is_wrong | is_reversed | is_right) & (
        (export_s > 0) | is_doubted | ((import_s > 0) & (polarity < 0))
    )
    was_right = np.append(memory.polarity >= DECISIVE, is_right[:-1])
    is_blurred = np.zeros(len(track), bool)
    for number in np.flatnonzero(np.diff(is_reversed)) + 1:
        is_blurred[breaks[number].blurred_from or breaks[number].place : breaks[number].place] = True

    if len(live := np.flatnonzero(track.has_current)):
        generated_s = export_s[is_right].sum() + import_s[is_reversed].sum()
        last_va = track.power_va[live[max(len(live) - 2, 0)]]
        memory = replace(
            memory,
            last_current_s=int(track.second[live[-1]]),
            last_va=(float(last_va.real), float(last_va.imag)),
            polarity=_remembered(polarity[-1] * (not is_wrong[-1])),
            is_open=bool(is_doubted[-1] and is_open[-1]),
            phase=_remembered(phase[-1]),
            generates=bool(memory.generates or generated_s >= _LEAST_GENERATION_S),
        )
    lengths = np.diff([it.place for it in (*breaks, ends[-1])])
    return Clamp(
        is_reversed=np.repeat(is_reversed, lengths),
        is_open=np.repeat(is_open, lengths),
        is_on_wrong_phase=np.repeat(is_wrong, lengths),
        is_blurred=is_blurred,
        turned_at=[breaks[number].place for number in np.flatnonzero(was_right & is_reversed)],
        ends_open=bool(is_open[-1] or (is_unproven[-1] and polarity[-1] - signs[-1] < DECISIVE)),
        memory=memory,
        hindsight=Hindsight(polarity_back, phase_back),
    )


def _margins(
    evidence: Sequence[float] | np.ndarray, links: Sequence[float], before: float, after: float
) -> tuple[np.ndarray, float]:
    """Each stretch's own evidence, plus all that reaches it from either side; and what reaches the past.

    This is the Viterbi recursion for a chain of two states. `links[k]` lies before stretch k.
    """
    margins = np.array(evidence)
    for number, link in enumerate(links):
        before = _across(before, link)
        margins[number] += before
        before += evidence[number]
    for number in reversed(range(len(links))):
        margins[number] += after
        after = _across(after + evidence[number], links[number])
    return margins, after


def _across(margin: float, link: float) -> float:
    """No more is known beyond a break than that the clamp stayed, or that it was turned."""
    bounded = min(max(margin, -abs(link)), abs(link))
    return bounded if link > 0 else -bounded


def _remembered(margin: float) -> float:
    return round(float(np.clip(margin, -MOST, MOST)), 1)
