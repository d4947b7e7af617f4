"""The choices that shape a meter's history. A state folder holds to those that it began with."""

from dataclasses import dataclass

from nilm_etl.meters.readings.options import check_choice


@dataclass(frozen=True)
class PatternSettings:
    method: str = "lamda"
    period: str = "month"
    by: str = "reading"
    columns: tuple[str, ...] | None = None
    timezone: str | None = None

    def __post_init__(self) -> None:
        check_choice("--method", self.method, ("lamda", "xmeans", "lamda-published"))
        check_choice("--period", self.period, ("week", "month", "quarter"))
        check_choice("--by", self.by, ("reading", "day"))
