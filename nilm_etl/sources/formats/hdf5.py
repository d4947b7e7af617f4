"""HDF5: each numeric dataset is a column, or several if it has two dimensions or named fields."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import h5py
import numpy as np

from nilm_etl.sources import limits
from nilm_etl.sources.columns import Column, Selection
from nilm_etl.sources.formats.table import Table, common_length, rate_among
from nilm_etl.sources.recording import Recording

Slicer = Callable[[slice], np.ndarray]


class Hdf5Table(Table):
    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        stream = resources.enter_context(recording.file.open())
        self._file = resources.enter_context(h5py.File(stream, "r"))
        datasets: list[h5py.Dataset] = []
        self._file.visititems(lambda _, item: datasets.append(item) if _is_numeric(item) else None)
        self._scalars = {it.name.rpartition("/")[2]: it[()] for it in datasets if it.size == 1}
        self._found = [(it, *column) for it in datasets if it.size > 1 for column in _columns_of(it)]
        self.columns = tuple(column for _, column, _ in self._found)
        self.voltage_leads = len({dataset.name for dataset, _, _ in self._found if dataset.ndim == 2}) == 1

    def select(self, selection: Selection) -> None:
        super().select(selection)
        self.row_count = common_length([max(dataset.shape) for dataset, _, _ in self._found], selection)
        voltage = self._found[selection.voltages[0]][0]
        places = (voltage.attrs, voltage.parent.attrs, self._file.attrs, self._scalars)
        self.sample_rate = next(filter(None, map(rate_among, places)), None)

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        return [self._found[column][2](slice(start, stop)) for column in columns]


def _is_numeric(item: h5py.HLObject) -> bool:
    """Datasets that draw on other files are left out: those could lie outside the source."""
    if not isinstance(item, h5py.Dataset) or item.is_virtual or item.external or not item.size:
        return False
    return item.dtype.kind in "iuf" or bool(item.dtype.names)


def _columns_of(dataset: h5py.Dataset) -> Iterator[tuple[Column, Slicer]]:
    unit = np.asarray(dataset.attrs.get("units", dataset.attrs.get("unit", ""))).astype(str).flat[0]
    factor = float(np.asarray(dataset.attrs.get("calibration_factor", 1.0)).item())
    name = dataset.name.lstrip("/")
    if dataset.ndim == 1 and dataset.dtype.names:
        for field in dataset.dtype.names:
            yield Column(f"{name}/{field}"), dataset.fields(field).__getitem__
    elif dataset.ndim == 1:
        yield Column(name, str(unit), factor), dataset.__getitem__
    elif dataset.ndim == 2 and (width := min(dataset.shape)) <= 2 * limits.CHANNELS:
        for index in range(width):
            yield (
                Column(f"{name} {index + 1}" if width > 1 else name, str(unit), factor),
                _strip(dataset, index),
            )


def _strip(dataset: h5py.Dataset, index: int) -> Slicer:
    is_tall = dataset.shape[0] >= dataset.shape[1]
    return lambda rows: dataset[rows, index] if is_tall else dataset[index, rows]
