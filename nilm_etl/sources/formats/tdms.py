"""National Instruments' TDMS, in which LILAC is published."""

from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC

import numpy as np
from nptdms import TdmsFile

from nilm_etl.core.errors import InputError
from nilm_etl.sources.columns import Column, Selection
from nilm_etl.sources.formats.table import Table, common_length, rate_among
from nilm_etl.sources.recording import Recording

_LILAC_CHANNELS = {("data", f"{quantity}{phase}") for quantity in "UI" for phase in "123"}
_LILAC_RATE_HZ = 50_000.0


class TdmsTable(Table):
    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        stream = resources.enter_context(recording.file.open())
        self._file = resources.enter_context(TdmsFile.open(stream))
        if self._file.file_status.incomplete_final_segment:
            raise InputError("the file is cut short: its last segment is incomplete")
        channels = [channel for group in self._file.groups() for channel in group.channels()]
        self._channels = [channel for channel in channels if channel.dtype.kind in "iuf"]
        self.columns = tuple(
            Column(f"{it.group_name}/{it.name}", str(it.properties.get("unit_string", "")))
            for it in self._channels
        )
        if _LILAC_CHANNELS.issubset((channel.group_name, channel.name) for channel in self._channels):
            self.usual_sample_rate = _LILAC_RATE_HZ

    def select(self, selection: Selection) -> None:
        super().select(selection)
        self.row_count = common_length([len(channel) for channel in self._channels], selection)
        voltage = self._channels[selection.voltages[0]]
        properties = {
            **self._file.properties,
            **self._file[voltage.group_name].properties,
            **voltage.properties,
        }
        step = properties.get("wf_increment", 1)  # LabVIEW writes 1 when it has no timing
        self.sample_rate = float(f"{1 / step:.9g}") if 0 < step < 1 else rate_among(properties)
        start = properties.get("wf_start_time")
        if isinstance(start, np.datetime64) and start > np.datetime64(
            "1971"
        ):  # and 1904 when it has no clock
            self.start_time = start.astype("datetime64[us]").item().replace(tzinfo=UTC)

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        count = max(min(stop, self.row_count) - start, 0)
        return [self._channels[column].read_data(start, count) for column in columns]
