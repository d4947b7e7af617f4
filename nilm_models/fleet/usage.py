"""A site's energy and its cost, summed by local day. It is read a month at a time."""

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION
from nilm_models.fleet.days import LocalDays
from nilm_models.fleet.minutes import EnergyMinutes, read_minutes
from nilm_models.fleet.tariff import Tariff
from nilm_models.fleet.totals import Daily

HOURS = 24

_NOTHING_WH = 1e-9  # what rounding leaves of a minute with generation and no use


class Usage:
    """Beside `daily`, the sums by hour of the day and by the tariff's rate."""

    def __init__(
        self, storage: Storage, site: str | None, days: LocalDays, tariff: Tariff | None = None
    ) -> None:
        if tariff and days.dates[0] < np.datetime64(tariff.since):
            raise InputError(
                f"the tariff starts on {tariff.since}, and there is energy from {days.dates[0]}: "
                f"add the earlier prices, or give --start {tariff.since}"
            )
        self._days, self._tariff = days, tariff
        self.daily = Daily(days.dates)
        self.daily.add(day_s=days.length_s, expected_s=days.within_s)
        self.hour_s = np.zeros(HOURS)
        self.hour_wh: dict[str, np.ndarray] = {}
        self.rate_imported_wh, self.rate_exported_wh = np.zeros((2, len(tariff.rates) if tariff else 0))
        for month in read_minutes(storage, site, days.start, days.stop):
            self._add(month)
        if tariff:
            every = np.arange(len(days))
            charges = tariff.daily_charges[tariff.rates_at(days.dates, every, np.zeros_like(every))]
            self.daily.add(daily_charge=charges * (self.daily.by_day.recorded_s > 0))

    def _add(self, month: EnergyMinutes) -> None:
        names, appliance, minute, wh = month.names, month.appliance, month.minute, month.wh
        recorded_s, trusted = month.recorded_s, month.trusted
        day, clock = self._days.locate(month.unix_s)
        net_wh = np.bincount(minute, wh)
        used_wh = net_wh - month.wh_of(GENERATION)
        by_minute = {
            "recorded_s": recorded_s,
            "trusted_s": recorded_s * trusted,
            "always_on_wh": month.wh_of(ALWAYS_ON) * trusted,
            "doubtful_wh": used_wh * ~trusted,
            "imported_wh": net_wh.clip(min=0),
            "exported_wh": (-net_wh).clip(min=0),
        }
        costs: np.ndarray = np.zeros(len(names))
        if self._tariff:
            by_minute |= self._price(
                self._tariff, day, clock, by_minute["imported_wh"], by_minute["exported_wh"]
            )
            # A minute's cost is shared by what each appliance used, so the site's own generation is free.
            cost_per_wh = by_minute["import_cost"] / np.where(used_wh > _NOTHING_WH, used_wh, np.inf)
            costs = np.bincount(appliance, wh * cost_per_wh[minute]) * (np.array(names) != GENERATION)

        self.daily.add(
            **{name: np.bincount(day, values, len(self._days)) for name, values in by_minute.items()}
        )
        self.hour_s += np.bincount(clock // 60, recorded_s, HOURS)
        days = day[-1] - day[0] + 1
        shape = len(names), days, HOURS
        cell = appliance * (days * HOURS) + ((day - day[0]) * HOURS + clock // 60)[minute]
        by_hour = np.bincount(cell, wh, np.prod(shape)).reshape(shape)
        days_wh = np.pad(by_hour.sum(axis=2), [(0, 0), (day[0], len(self._days) - 1 - day[-1])])
        for at, name in enumerate(names):
            self.daily.add_appliance(name, days_wh[at], costs[at])
            self.hour_wh[name] = self.hour_wh.get(name, 0) + by_hour[at].sum(axis=0)

    def _price(
        self,
        tariff: Tariff,
        day: np.ndarray,
        clock: np.ndarray,
        imported_wh: np.ndarray,
        exported_wh: np.ndarray,
    ) -> dict[str, np.ndarray]:
        rate = tariff.rates_at(self._days.dates, day, clock)
        self.rate_imported_wh += np.bincount(rate, imported_wh, len(tariff.rates))
        self.rate_exported_wh += np.bincount(rate, exported_wh, len(tariff.rates))
        return {
            "import_cost": imported_wh / 1000 * tariff.prices[rate],
            "export_credit": exported_wh / 1000 * tariff.export_prices[rate],
        }
