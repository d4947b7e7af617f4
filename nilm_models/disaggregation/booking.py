"""One channel's energy, second by second: what was measured, and what each appliance drew."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION, UNKNOWN

DAY_S = 86_400

_EXPORT_W = 20.0  # more than a sensor's error at no load
_BOOKING_ERROR = 0.05


class _Seconds:
    """A value for each second, in a page for each day, so that gaps cost nothing."""

    def __init__(self) -> None:
        self.pages: dict[int, np.ndarray] = {}

    def add(self, first: int, values: np.ndarray) -> None:
        for day, on_page, in_values in _by_day(first, first + len(values)):
            if day not in self.pages:
                self.pages[day] = np.zeros(DAY_S)
            self.pages[day][on_page] += values[in_values]

    def read(self, first: int, stop: int) -> np.ndarray:
        values = np.zeros(max(stop - first, 0))
        for day, on_page, in_values in _by_day(first, stop):
            if day in self.pages:
                values[in_values] = self.pages[day][on_page]
        return values


def _by_day(first: int, stop: int) -> Iterator[tuple[int, slice, slice]]:
    for day in range(first // DAY_S, (stop - 1) // DAY_S + 1):
        low, high = max(first, day * DAY_S), min(stop, (day + 1) * DAY_S)
        yield day, slice(low - day * DAY_S, high - day * DAY_S), slice(low - first, high - first)


class EnergyBook:
    """Nothing is booked for time that was not recorded."""

    def __init__(self) -> None:
        self._recorded_s, self._joules, self._booked = _Seconds(), _Seconds(), _Seconds()
        self._appliances: dict[str, _Seconds] = defaultdict(_Seconds)
        self._first_export_s = np.inf

    @property
    def days(self) -> list[int]:
        return sorted(self._recorded_s.pages)

    def has_exported(self, by_s: float) -> bool:
        return self._first_export_s < by_s

    def measure(self, start_s: np.ndarray, stop_s: np.ndarray, power_w: np.ndarray) -> None:
        edges = np.arange(int(start_s[0]), int(np.ceil(stop_s[-1])) + 1)
        bounds, durations = np.column_stack([start_s, stop_s]).ravel(), stop_s - start_s
        for series, amounts in ((self._recorded_s, durations), (self._joules, durations * power_w)):
            totals = np.repeat(np.append(0, np.cumsum(amounts)), 2)[1:-1]
            series.add(int(edges[0]), np.diff(np.interp(edges, bounds, totals)))
        whole = edges[:-1][edges[1:] <= stop_s[-1]]
        exporting = whole[self._joules.read(int(edges[0]), int(edges[0]) + len(whole)) < -_EXPORT_W]
        self._first_export_s = min([self._first_export_s, *exporting[:1]])

    def book(self, appliance: str, times_s: list[float], watts: list[float]) -> float:
        """Book power that runs straight from each time to the next, and return its watt-hours."""
        edges = np.arange(int(times_s[0]), int(np.ceil(times_s[-1])) + 1)
        inside = np.clip(edges, times_s[0], times_s[-1])
        seconds = np.minimum(np.diff(inside), self._recorded_s.read(int(edges[0]), int(edges[-1])))
        joules = seconds * np.interp((inside[:-1] + inside[1:]) / 2, times_s, watts)
        self._appliances[appliance].add(int(edges[0]), joules)
        self._booked.add(int(edges[0]), joules)
        return float(joules.sum()) / 3600

    def unbooked_w(self, first: int, stop: int) -> np.ndarray:
        """Mean power of each second that no finished run accounts for; NaN where nothing was recorded."""
        recorded_s = self._recorded_s.read(first, stop)
        joules = self._joules.read(first, stop) - self._booked.read(first, stop)
        return joules / np.where(recorded_s > 0.1, recorded_s, np.nan)

    def close_day(self, day: int, interval_s: int) -> Iterator[tuple[int, str, float]]:
        """Forget a day, and yield each recorded interval's start, appliance and watt-hours."""
        recorded = day * DAY_S + np.flatnonzero(self._recorded_s.pages[day] > 1e-9)
        if len(recorded):
            first, stop = int(recorded[0]) // interval_s, int(recorded[-1]) // interval_s + 1
            yield from self._intervals(first * interval_s, stop * interval_s, interval_s)
        for series in (self._recorded_s, self._joules, self._booked, *self._appliances.values()):
            series.pages.pop(day, None)

    def _intervals(self, first: int, stop: int, interval_s: int) -> Iterator[tuple[int, str, float]]:
        def totals(series: _Seconds) -> np.ndarray:
            return series.read(first, stop).reshape(-1, interval_s).sum(axis=1)

        recorded_s, measured = totals(self._recorded_s), totals(self._joules)
        generates = self.has_exported(stop + DAY_S) or bool(np.any(measured < -_EXPORT_W * recorded_s - 1e-6))
        drawn = {appliance: totals(series) for appliance, series in sorted(self._appliances.items())}
        always_on = self._always_on_w(first, stop, generates) * recorded_s
        shares = _share_out(measured, drawn, always_on, generates)
        for interval in np.flatnonzero(recorded_s > 1e-9).tolist():
            for appliance, joules in shares.items():
                if joules[interval] or appliance in (ALWAYS_ON, UNKNOWN):
                    yield first + interval * interval_s, appliance, float(joules[interval]) / 3600

    def _always_on_w(self, first: int, stop: int, generates: bool) -> float:
        """The day's floor. Generation pulls the daytime down, so then the floor is what the night shows."""
        unbooked_w = self.unbooked_w(first, stop)
        known = ~np.isnan(unbooked_w)
        if not known.any():
            return 0.0
        unbooked_w, booked_w = unbooked_w[known], self._booked.read(first, stop)[known]
        if generates:
            return max(float(np.quantile(unbooked_w, 0.75)), 0.0)
        # Booked power is a few per cent out, so busy seconds must not pull the floor below what was measured.
        floor_w = np.quantile(unbooked_w + _BOOKING_ERROR * booked_w, 0.1)
        return max(float(min(floor_w, np.quantile(unbooked_w + booked_w, 0.001))), 0.0)


def _share_out(
    measured: np.ndarray, drawn: dict[str, np.ndarray], always_on: np.ndarray, generates: bool
) -> dict[str, np.ndarray]:
    """Shares that add up to the measured energy. Without generation, none may exceed it."""
    runs = sum(drawn.values(), np.zeros_like(measured))
    if not generates:
        always_on = np.clip(measured, 0, always_on)
        scale = np.clip((measured - always_on) / np.maximum(runs, 1e-12), 0, 1)
        drawn, runs = {appliance: joules * scale for appliance, joules in drawn.items()}, runs * scale
    remainder = (measured - runs - always_on).round(6) + 0.0  # without rounding's dust
    generation = np.minimum(remainder, 0) * generates
    rest = {ALWAYS_ON: always_on, UNKNOWN: remainder - generation, GENERATION: generation}
    return drawn | {name: joules + drawn.get(name, 0) for name, joules in rest.items()}
