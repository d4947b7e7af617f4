"""HDF5, of which MATLAB's v7.3 files are a kind. Datasets are read a part at a time."""

from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import h5py
import numpy as np

from nilm_etl.sources.formats.arrays import ArrayTable, Attributes, Variable
from nilm_etl.sources.recording import Recording

_LONGEST_TEXT = 200  # characters, in a unit or other setting


class Hdf5Table(ArrayTable):
    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        stream = resources.enter_context(recording.file.open())
        file = resources.enter_context(h5py.File(stream, "r"))
        items: list[tuple[str, Any]] = [("", file)]
        file.visititems(lambda path, item: items.append((path, item)))
        variables, groups = [], defaultdict[str, dict[str, Any]](dict)
        for path, item in items:
            if not isinstance(path, str) or path.startswith("#"):  # MATLAB's own bookkeeping
                continue
            group, _, name = path.rpartition("/")
            if isinstance(item, h5py.Group):
                groups[path].update(_attributes(item))
            elif not _has_own_values(item):
                continue
            elif str(item.attrs.get("MATLAB_class")) in ("b'char'", "char"):
                groups[group][name] = _matlab_text(item)
            elif item.size == 1 and item.dtype.kind in "iufS":
                groups[group][name] = item[()]
            elif item.dtype.kind in "iuf" or item.dtype.names:
                variables.append(Variable(path, item, _attributes(item)))
        super().__init__(variables, groups)


def _attributes(item: h5py.HLObject) -> Attributes:
    """Those of MATLAB can be of types that h5py does not read."""
    names = (name for name in item.attrs if isinstance(name, str) and not name.startswith("MATLAB_"))
    return {name: item.attrs[name] for name in names}


def _has_own_values(item: h5py.HLObject) -> bool:
    """Datasets that draw on other files are left out: those could lie outside the source."""
    if not isinstance(item, h5py.Dataset) or item.is_virtual or item.external:
        return False
    return bool(item.size) and "MATLAB_empty" not in item.attrs


def _matlab_text(dataset: h5py.Dataset) -> str:
    codes = np.asarray(dataset[()] if dataset.size <= _LONGEST_TEXT else [], "<u2")
    return codes.tobytes().decode("utf-16-le", errors="replace")
