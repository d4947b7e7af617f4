"""What an operator can do about a fault. Faults that are not here say it in their own sentence."""

from collections.abc import Iterable

from nilm_models.fleet.history import SiteProblem

_ADVICE = {
    "reversed": (
        "For a reversed clamp, the figures are right already. Have it turned round, or end the alarm with "
        "`nilm correct --polarity reversed`."
    ),
    "wrong_phase": "For a clamp on the wrong phase, have it moved to the phase of its voltage lead.",
    "no_current": (
        "Where no current flows, have the clamp checked. If the circuit was really off, say so with "
        "`nilm correct --trust`."
    ),
    "clipped": "For a clipped signal, have a sensor with a larger range fitted.",
    "no_voltage": "Where there is no voltage, ask whether the power was cut, or have the lead checked.",
    "missing": (
        "For missing days, check the sensor and its deliveries: late files fill the gap. Retire a sensor "
        "that is gone with `nilm correct --withdraw --start DAY`."
    ),
    "gap": "For a gap within a day, have those files sent again, if the sensor still holds them.",
}


def what_to_do(problems: Iterable[SiteProblem]) -> list[str]:
    """Once for each kind of fault."""
    faults = {fault for problem in problems for fault in problem.faults}
    return [advice for fault, advice in _ADVICE.items() if fault in faults]
