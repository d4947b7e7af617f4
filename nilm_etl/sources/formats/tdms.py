"""National Instruments' TDMS, in which LILAC is published."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from nptdms import TdmsChannel, TdmsFile

from nilm_etl.core.errors import InputError
from nilm_etl.sources.columns import Column
from nilm_etl.sources.formats.settings import as_number, rate_among, seconds_in
from nilm_etl.sources.formats.table import Table, common_length, common_rate
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.selection import Selection

_LILAC_CHANNELS = {("data", f"{quantity}{phase}") for quantity in "UI" for phase in "123"}
_LILAC_RATE_HZ = 50_000.0
_CLOCK_YEARS = (np.datetime64("1971"), np.datetime64("2200"))  # LabVIEW writes 1904 when it has no clock


class TdmsTable(Table):
    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        stream = resources.enter_context(recording.file.open())
        self._file = resources.enter_context(TdmsFile.open(stream))
        if self._file.file_status.incomplete_final_segment:
            raise InputError("the file is cut short: its last segment is incomplete; copy or export it again")
        channels = [channel for group in self._file.groups() for channel in group.channels()]
        self._channels = [channel for channel in channels if channel.dtype.kind in "iuf"]
        self._starts = [_start(self._properties(channel)) for channel in self._channels]
        self.columns = tuple(
            Column(f"{it.group_name}/{it.name}", str(it.properties.get("unit_string", "")))
            for it in self._channels
        )
        if _LILAC_CHANNELS.issubset((channel.group_name, channel.name) for channel in self._channels):
            self.usual_sample_rate = _LILAC_RATE_HZ

    def select(self, selection: Selection) -> None:
        super().select(selection)
        self.row_count = common_length([len(channel) for channel in self._channels], selection)
        self.sample_rate = common_rate(
            [_rate(self._properties(self._channels[it])) for it in selection.signals]
        )
        starts = (self._starts[it] for it in (*selection.currents, *selection.voltages))
        moment, offset_s = next((start for start in starts if start[0]), (None, 0.0))
        self.start_time = moment and moment + timedelta(seconds=offset_s)

    def skew_s(self, voltage: int, current: int) -> float:
        (one, one_offset_s), (other, other_offset_s) = self._starts[voltage], self._starts[current]
        apart_s = (other - one).total_seconds() if one and other else 0.0
        return apart_s + other_offset_s - one_offset_s if bool(one) == bool(other) else 0.0

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        count = max(min(stop, self.row_count) - start, 0)
        return [self._channels[column].read_data(start, count) for column in columns]

    def _properties(self, channel: TdmsChannel) -> Mapping[str, Any]:
        return {**self._file.properties, **self._file[channel.group_name].properties, **channel.properties}


def _rate(properties: Mapping[str, Any]) -> float | None:
    step = as_number(properties.get("wf_increment", 1))  # LabVIEW writes 1 when it has no timing
    return float(f"{1 / (step * _unit_s(properties)):.9g}") if 1e-12 < step != 1 else rate_among(properties)


def _start(properties: Mapping[str, Any]) -> tuple[datetime | None, float]:
    """The first sample lies `wf_start_offset` after `wf_start_time`."""
    offset_s = as_number(properties.get("wf_start_offset", 0)) * _unit_s(properties)
    if not abs(offset_s) < 1e10:
        raise InputError(f"wf_start_offset is {properties['wf_start_offset']}, which is no time")
    moment = properties.get("wf_start_time")
    if isinstance(moment, np.datetime64) and _CLOCK_YEARS[0] < moment < _CLOCK_YEARS[1]:
        return moment.astype("datetime64[us]").item().replace(tzinfo=UTC), offset_s
    return None, offset_s


def _unit_s(properties: Mapping[str, Any]) -> float:
    return seconds_in(str(properties.get("wf_xunit_string", ""))) or 1.0
