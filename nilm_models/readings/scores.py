"""When an appliance counts as on, and how an estimate is scored against a sub-meter."""

from dataclasses import astuple, dataclass

import numpy as np

from nilm_models.model.card import name_key

# The thresholds that the literature scores by (Kelly and Knottenbelt 2015), by a part of the name.
_ON_W = {
    "dish": 10.0,
    "fridge": 50.0,
    "refrigerator": 50.0,
    "freezer": 50.0,
    "microwave": 200.0,
    "kettle": 500.0,
}
_OTHERS_ON_W = 20.0


def on_w(appliance: str, interval_s: float) -> float:
    """The mean power above which it is on. Beyond a minute that falls, as a short use is spread thinner."""
    watts = next((watts for part, watts in _ON_W.items() if part in name_key(appliance)), _OTHERS_ON_W)
    return min(watts, max(_OTHERS_ON_W, watts * 60 / interval_s))


@dataclass(frozen=True)
class Tally:
    """Sums over the readings that have both an estimate and a sub-meter. Those of several homes add up."""

    readings: int = 0
    truly_on: int = 0
    said_on: int = 0
    both_on: int = 0
    true_sum_w: float = 0.0
    said_sum_w: float = 0.0
    error_sum_w: float = 0.0

    @classmethod
    def of(cls, true_w: np.ndarray, said_w: np.ndarray, threshold_w: float) -> "Tally":
        known = ~np.isnan(true_w + said_w)
        true_w, said_w = true_w[known].astype(float), said_w[known].astype(float)
        truly, said = true_w > threshold_w, said_w > threshold_w
        counts = (int(flags.sum()) for flags in (known, truly, said, truly & said))
        return cls(*counts, *(float(np.abs(it).sum()) for it in (true_w, said_w, true_w - said_w)))  # type: ignore[arg-type]

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    @property
    def f1(self) -> float:
        return 2 * self.both_on / max(self.truly_on + self.said_on, 1)

    def figures(self) -> dict[str, float | None]:
        """What cannot be told of an appliance that never ran is None."""
        ran = self.truly_on > 0
        return {
            "f1": self.f1 if ran else None,
            "precision": self.both_on / self.said_on if self.said_on else None,
            "recall": self.both_on / self.truly_on if ran else None,
            "mae_w": self.error_sum_w / self.readings,
            "zero_mae_w": self.true_sum_w / self.readings,
            "estimated_w": self.said_sum_w / self.readings,
            "energy_error": self.said_sum_w / self.true_sum_w - 1 if ran else None,
        }
