"""One sensor's day as arrays with a value a second, whatever files it came in."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nilm_etl.mains import Measurement
from nilm_etl.mains.phases import on_own_phase, own_power_va
from nilm_etl.mains.rows import HARMONIC_ORDERS
from nilm_etl.mains.steps import joined
from nilm_etl.parsing.dates import DAY_S
from nilm_models.health.moments import clock, day_span_s, named_zone
from nilm_models.health.sensor.steps import step_traits

UNDATED = date.min  # stands for the day of recordings that have no start time

_LONGEST_OVERLAP_S = 10.0  # a fast clock's; files that overlap by more were recorded side by side
# A clamp round no wire picks up less than this at the fundamental, and less in all than the second.
_NO_CURRENT_VA, _NOISE_VA = 3.0, 25.0
# An offset or a phase error cannot give this much active power: in watts, and as a share of the apparent.
_CLEAR_W, _CLEAR_SHARE = 10.0, 0.15
_LEAST_JUDGED_S = 0.5  # of a second. A few cycles may hold nothing but a transient
_INRUSH_S = 1.0  # a fall so early in a file may be only the end of a motor's start
_NIGHT_HOURS = (22, 5)  # no sun, short of the polar circles


class MeasuredHour(NamedTuple):
    """A row of measurements, on the corrected clock."""

    key: str  # its recording's
    measured: Measurement
    shifts_s: np.ndarray  # how far each of the site's corrections moved it

    @property
    def shift_s(self) -> float:
        return float(self.shifts_s.sum())

    @property
    def span_s(self) -> tuple[float, float]:
        """Unix seconds, or the recording's own if it has no start time."""
        row = self.measured
        start_s = row.offset_s if row.start_s is None else row.start_s
        return start_s, start_s + row.duration_s


class _HourInDay(NamedTuple):
    hour: MeasuredHour
    seconds: slice  # those of the row that lie in the day


@dataclass(eq=False)
class Track:
    """A channel's recordings that follow one another. A channel has several if files run side by side."""

    channel: str
    day: date
    parts: list[_HourInDay]
    thirds: int = 0  # of a period, by which the clamp's own voltage lags the recorded one
    borrows_voltage: bool = False  # the recorded one may be another leg's
    first_leg_flow: np.ndarray | None = None  # for a leg that may be opposite to it, as `flow` but judged

    def __len__(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def bounds(self) -> np.ndarray:
        """Where each part begins in the arrays, and where the last ends."""
        return np.cumsum([0, *(seconds.stop - seconds.start for _, seconds in self.parts)])

    @cached_property
    def second(self) -> np.ndarray:
        """Unix seconds. Two files that meet within a second both have it."""
        return np.concatenate([it.measured.first_second + np.r_[seconds] for it, seconds in self.parts])

    @cached_property
    def delivered_s(self) -> np.ndarray:
        """How much of each second the file spans."""
        start_s, stop_s = np.repeat([hour.span_s for hour, _ in self.parts], np.diff(self.bounds), axis=0).T
        return np.clip(np.minimum(self.second + 1, stop_s) - np.maximum(self.second, start_s), 0, 1)

    @cached_property
    def recording(self) -> np.ndarray:
        """A number for each second, which goes up with each new file."""
        return np.repeat(
            np.cumsum([hour.measured.offset_s == 0 for hour, _ in self.parts]), np.diff(self.bounds)
        )

    @cached_property
    def recorded_s(self) -> np.ndarray:
        return self.series("recorded_s")

    @cached_property
    def v_rms(self) -> np.ndarray:
        return self.series("v_rms")

    @cached_property
    def scale(self) -> np.ndarray:
        """What the user says that the current must be multiplied by. Set it before the powers are read."""
        return np.ones(len(self))

    @cached_property
    def power_va(self) -> np.ndarray:
        """Active power, plus j times the fundamental's reactive power."""
        power = np.empty(len(self), np.complex64)
        power.real, power.imag = (self.series(name) * self.scale for name in ("power_w", "reactive_var"))
        return own_power_va(power, self.thirds) if self.thirds else power

    @cached_property
    def apparent_va(self) -> np.ndarray:
        return self.series("i_rms") * self.v_rms * self.scale

    @cached_property
    def is_quiet(self) -> np.ndarray:
        return (self.recorded_s > 0) & (self.apparent_va < _NOISE_VA)

    @cached_property
    def has_no_current(self) -> np.ndarray:
        return self.is_quiet & (np.abs(self.power_va) < _NO_CURRENT_VA)

    @cached_property
    def has_current(self) -> np.ndarray:
        return (self.recorded_s > 0) & ~self.has_no_current

    @cached_property
    def flow(self) -> np.ndarray:
        """1 where the sensor clearly reads import, -1 where it reads export, and else 0."""
        return flow_of(self.power_va) * (self.recorded_s >= _LEAST_JUDGED_S)

    @cached_property
    def local_hour(self) -> np.ndarray:
        zone = clock(self.timezone)
        offset = datetime.fromtimestamp(int(self.second[len(self) // 2]), zone).utcoffset() or timedelta()
        of_day = (self.second - self.second[0]).astype(np.int32)
        return (of_day + int(self.second[0] + offset.total_seconds()) % DAY_S) // 3600 % 24

    @cached_property
    def is_night(self) -> np.ndarray:
        at_night = (self.local_hour >= _NIGHT_HOURS[0]) | (self.local_hour < _NIGHT_HOURS[1])
        return at_night & (self.day != UNDATED)

    @property
    def timezone(self) -> str | None:
        return self.parts[-1].hour.measured.timezone

    @property
    def knows_its_night(self) -> bool:
        """UTC is often the logger's clock, and not the home's."""
        return self.timezone is not None and self.timezone.removeprefix("Etc/") not in ("UTC", "GMT")

    @cached_property
    def steps(self) -> np.ndarray:
        """Records of `steps.TRAITS`, in order."""
        steps, places = [], []
        for (hour, seconds), first in zip(self.parts, self.bounds, strict=False):
            row = hour.measured
            place = (row.steps["offset_s"] - row.offset_s + hour.span_s[0] % 1).astype(int)
            falls = np.abs(row.steps["after_va"]) < np.abs(row.steps["before_va"])
            is_whole = ~falls | (row.steps["offset_s"] > _INRUSH_S)
            inside = (place >= seconds.start) & (place < seconds.stop) & is_whole
            steps.append(row.steps[inside])
            places.append(place[inside] - seconds.start + first)
        records = on_own_phase(joined(steps), self.thirds) if self.thirds else joined(steps)
        traits = step_traits(records, np.concatenate(places))
        for name in ("change_w", "change_va"):
            traits[name] *= self.scale[traits["place"]]
        return traits

    @cached_property
    def minutes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each minute begins and ends in the arrays, and its harmonics 1, 3 and 5 in amps."""
        firsts, stops, harmonics = [], [], []
        for (hour, seconds), first in zip(self.parts, self.bounds, strict=False):
            numbers = np.arange(seconds.start // 60, math.ceil(seconds.stop / 60))
            firsts.append(np.maximum(60 * numbers, seconds.start) - seconds.start + first)
            stops.append(np.minimum(60 * numbers + 60, seconds.stop) - seconds.start + first)
            harmonics.append(hour.measured.harmonics[numbers])
        own = np.concatenate(harmonics)
        if self.thirds:
            own = own * np.exp(2j * np.pi * np.multiply(HARMONIC_ORDERS, self.thirds / 3))
        return np.concatenate(firsts), np.concatenate(stops), own

    def series(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(hour.measured, name)[seconds] for hour, seconds in self.parts])


def flow_of(power_va: np.ndarray) -> np.ndarray:
    is_clear = np.abs(power_va.real) > np.maximum(_CLEAR_W, _CLEAR_SHARE * np.abs(power_va))
    return np.sign(power_va.real).astype(np.int8) * is_clear


def tracks_of(hours: Sequence[MeasuredHour], day: date) -> Iterator[list[Track]]:
    """The tracks of each channel that has samples in the day. They do not depend on the order of `hours`."""

    def order(part: _HourInDay) -> tuple[str, float, str, str, float]:
        row = part.hour.measured
        began_s = round(part.hour.span_s[0] - row.offset_s, 3)
        return row.channel, began_s, row.recording or "", part.hour.key, row.offset_s

    parts = sorted((part for hour in hours if (part := _part_in(hour, day))), key=order)
    for channel, own in groupby(parts, lambda part: part.hour.measured.channel):
        tracks: list[Track] = []
        for _, group in groupby(own, lambda part: order(part)[:-1]):
            recording = list(group)
            track = next((it for it in tracks if day != UNDATED and _follows(recording, it)), None)
            if track is None:
                tracks.append(track := Track(channel, day, []))
            track.parts += recording
        yield tracks


def _part_in(hour: MeasuredHour, day: date) -> _HourInDay | None:
    row = hour.measured
    if row.start_s is None or day == UNDATED:
        return (
            _HourInDay(hour, slice(0, len(row.recorded_s)))
            if row.start_s is None and day == UNDATED
            else None
        )
    first, stop = (at - row.first_second for at in day_span_s(day, named_zone(row.timezone)))
    first, stop = max(first, 0), min(stop, len(row.recorded_s))
    return _HourInDay(hour, slice(first, stop)) if first < stop else None


def _follows(recording: list[_HourInDay], track: Track) -> bool:
    start_s, stop_s = recording[0].hour.span_s[0], recording[-1].hour.span_s[1]
    return track.parts[-1].hour.span_s[1] - start_s <= min(_LONGEST_OVERLAP_S, (stop_s - start_s) / 2)
