"""What a disaggregation of a source found, for its caller and its report."""

from dataclasses import dataclass, field

from nilm_etl.batch.problems import Problem, list_problems
from nilm_etl.core.wording import counted


@dataclass
class DisaggregationSummary:
    """What `disaggregate` did. As a string, it is what the command prints.

    Attributes
    ----------
    out : str
        The folder of results.
    sites, recordings, events, unknown : int
        Counts of those used or found; `unknown` counts events.
    seconds : float
        Of mains, over all recordings.
    energy_wh : dict
        Each appliance's watt-hours, over all sites.
    problems : list of str
        Faults of sensors, each with its site and time.
    notes : list of str
        What was assumed.
    set_aside : list of Problem
        Recordings that could not be used, and why.
    """

    out: str
    sites: int = 0
    recordings: int = 0
    seconds: float = 0.0
    events: int = 0
    unknown: int = 0
    energy_wh: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    set_aside: list[Problem] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [
            f"{counted(self.events, 'event')}, {self.unknown:,} of them unknown, in {self.seconds:,.0f} s of "
            f"mains from {counted(self.sites, 'site')}.",
            *(f"  {energy_wh:14,.2f} Wh  {appliance}" for appliance, energy_wh in self.energy_wh.items()),
            *self.problems,
            *self.notes,
            f"Report: {self.out}/report.html",
        ]
        if self.set_aside:
            lines += [f"{len(self.set_aside):,} set aside:", list_problems(self.set_aside)]
        return "\n".join(lines)
