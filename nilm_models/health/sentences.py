"""Each fault as an operator reads it: what is wrong, when, and what became of the energy."""

from datetime import datetime

import numpy as np

from nilm_etl.signal.legs import LEG_COUNTS
from nilm_models.health.moments import clock, named_zone
from nilm_models.health.sensor.tracks import UNDATED, Track
from nilm_models.reports.wording import duration

_LIVE_CURRENT_A = 0.1  # above a clamp's noise

_TEXTS = {
    "no_voltage": "There is no mains voltage {when}, {cause}. {unbooked}.",
    "no_current": "There is no current {when}: the clamp may have fallen off. {unbooked}.",
    "wrong_phase": "The clamp is on the wrong phase for its voltage {when}. {unbooked}.",
    "unknown_phase": (
        "It is open which phase the clamp is on {when}, since one voltage serves several clamps. {unbooked}. "
        "State the `supply`, give the clamps as `channel` L1, L2, L3 from the voltage's own phase on, and "
        "read the files again."
    ),
    "reversed": "The clamp {turned}is reversed {when}. Its energy is corrected.",
    "unknown_polarity": (
        "It is open whether the clamp is the right way round {when}, since solar power could read the same. "
        "{unbooked} until `nilm correct --polarity` says which."
    ),
    "clipped": "The signal is clipped at the sensor's range {when}. That energy is too low, and is marked.",
    "overlap": (
        "Two recordings overlap {when}, and their power differs. Their energy is added, and is marked. "
        "If they are different circuits, give each its own `channel`. If a clock was wrong, mend it with "
        "`nilm correct --shift`, or undo the shift that brought them together."
    ),
}
_SUPPLIES: dict[str | None, str] = {
    "single": "every clamp on one phase",
    "split": "the opposite legs of a split-phase supply",
    "two": "two phases, a third of a period apart",
    "three": "three phases",
}


def of_track(fault: str, track: Track, when: np.ndarray, turned_at: list[int]) -> str:
    places = np.flatnonzero(when)
    length_s = (track.series("clipped_s") if fault == "clipped" else track.delivered_s)[places].sum()
    first, last = (_moment(track, place, past) for place, past in ((places[0], 0), (places[-1], 1)))
    has_current = np.nanmedian(np.append(track.series("i_rms")[places], 0)) > _LIVE_CURRENT_A
    return _TEXTS[fault].format(
        when=f"for {duration(length_s)} between {first} and {last} {_clock_name(track)}",
        unbooked="No energy is booked for that time",
        turned=f"was turned round at {_moment(track, turned_at[0], 0)} and " if turned_at else "",
        cause="though current flows: check the voltage lead" if has_current else "as in a power cut",
    )


def wrong_supply(track: Track, shown: str | None) -> str:
    stated = track.parts[-1].hour.measured.supply
    return (
        f"The supply is stated as {stated or 'another'!r}, but the waveforms show {_SUPPLIES[shown]}. "
        f"Energy is booked as they show: state `supply` as {shown!r}, or check the leads and clamps."
    )


def missing_leg(supply: str | None, count: int) -> str:
    return (
        f"The supply is {supply!r}, but only {count} of its {LEG_COUNTS[supply]} legs came. The site's "
        "energy is too low, and is marked. Deliver the rest, or correct `supply` if this is the whole home."
    )


def missing(delivered_to_s: float, zone: str | None) -> str:
    last = datetime.fromtimestamp(delivered_to_s, clock(zone))
    return f"The day's samples are missing: none came after {last:%Y-%m-%d %H:%M:%S %Z}."


def gap(lacking_s: float) -> str:
    return f"The meter records all day, but {duration(lacking_s)} of this day's samples are missing."


def _moment(track: Track, place: int, past: int) -> str:
    time_s = int(track.second[place]) + past
    if track.day == UNDATED:
        return f"{time_s} s"
    moment = datetime.fromtimestamp(time_s, clock(named_zone(track.timezone)))
    return f"{moment:%H:%M:%S}" if moment.date() <= track.day else "24:00:00"


def _clock_name(track: Track) -> str:
    if track.day == UNDATED:
        return f"of {track.parts[0].hour.measured.recording}"
    return f"{datetime.fromtimestamp(int(track.second[-1]), clock(named_zone(track.timezone))):%Z}"
