"""The figures that add up over days and over sites."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from nilm_models.disaggregation.results import GENERATION, is_named
from nilm_models.reports.wording import share


class Totals(NamedTuple):
    """Each is a number, or an array with a value for each day.

    The meter's energy is the sum of a minute's rows: imported if positive, and exported if negative. The
    appliances used more than was imported, by the generation that stayed at the site.
    """

    day_s: Any
    expected_s: Any  # less than a day where a site's history starts or ends
    recorded_s: Any
    trusted_s: Any
    used_wh: Any
    named_wh: Any
    always_on_wh: Any  # in `trusted_s`, since a channel that is left out lowers the floor
    doubtful_wh: Any
    generation_wh: Any
    imported_wh: Any
    exported_wh: Any
    import_cost: Any
    export_credit: Any
    daily_charge: Any

    @property
    def cost(self) -> Any:
        return self.import_cost - self.export_credit + self.daily_charge

    @property
    def always_on_w(self) -> Any:
        return mean_w(self.always_on_wh, self.trusted_s)

    @property
    def coverage(self) -> float | None:
        return share(self.recorded_s, self.expected_s)

    @property
    def named_share(self) -> float | None:
        return share(self.named_wh, self.used_wh)


class Daily:
    """Totals and each appliance's energy on days in a row. A day with no `recorded_s` is a gap."""

    def __init__(self, dates: np.ndarray) -> None:
        self.dates = dates
        self._figures = np.zeros((len(Totals._fields), len(dates)))
        self.appliance_wh: dict[str, np.ndarray] = {}
        self.appliance_cost: dict[str, float] = defaultdict(float)

    @property
    def by_day(self) -> Totals:
        return Totals(*self._figures)

    @property
    def whole(self) -> Totals:
        return Totals(*self._figures.sum(axis=1).tolist())

    def by_period(self, unit: str) -> list[tuple[str, Totals]]:
        """`unit` is "D" for days and "M" for months."""
        periods, firsts = np.unique(self.dates.astype(f"M8[{unit}]"), return_index=True)
        sums = np.add.reduceat(self._figures, firsts, axis=1).T.tolist()
        return list(zip(periods.astype(str).tolist(), map(Totals._make, sums), strict=True))

    def ranked(self) -> dict[str, np.ndarray]:
        """Each appliance's energy, the largest first. Generation is negative."""
        return dict(sorted(self.appliance_wh.items(), key=lambda item: -item[1].sum()))

    def add(self, **figures: np.ndarray) -> None:
        for name, values in figures.items():
            self._figures[Totals._fields.index(name)] += values

    def add_appliance(self, name: str, wh: np.ndarray, cost: float) -> None:
        self.appliance_wh[name] = self.appliance_wh.get(name, 0) + wh
        self.appliance_cost[name] += cost
        if name == GENERATION:
            self.add(generation_wh=-wh)
        else:
            self.add(used_wh=wh, named_wh=wh * is_named(name))

    def include(self, other: "Daily", renamed: dict[str, str]) -> None:
        """Add another site's figures, with some of its appliances under other names."""
        ends = np.concatenate([self.dates[:1], self.dates[-1:], other.dates[[0, -1]]])
        dates = np.arange(ends.min(), ends.max() + 1)

        def widened(values: np.ndarray, own: np.ndarray) -> np.ndarray:
            wide = np.zeros((*values.shape[:-1], len(dates)))
            wide[..., (own - dates[0]).astype(int)] = values
            return wide

        self._figures = widened(self._figures, self.dates) + widened(other._figures, other.dates)
        self.appliance_wh = {name: widened(wh, self.dates) for name, wh in self.appliance_wh.items()}
        self.dates = dates
        for name, wh in other.appliance_wh.items():
            ours = renamed.get(name, name)
            self.appliance_wh[ours] = self.appliance_wh.get(ours, 0) + widened(wh, other.dates)
            self.appliance_cost[ours] += other.appliance_cost[name]


def mean_w(wh: Any, seconds: Any) -> Any:
    """NaN where nothing was recorded."""
    return 3600 * wh / np.where(seconds > 0, seconds, np.nan)
