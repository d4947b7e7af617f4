"""MATLAB files. Those up to v7 are read whole, by SciPy; v7.3 is HDF5."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy.io import matlab

from nilm_etl.core.errors import InputError
from nilm_etl.sources import limits
from nilm_etl.sources.caching import per_thread_cache
from nilm_etl.sources.files import File
from nilm_etl.sources.formats import matlab_check
from nilm_etl.sources.formats.arrays import ArrayTable, Variable
from nilm_etl.sources.recording import Recording

_TAGGED_VERSION, _HDF5_VERSION = 1, 2  # as the header numbers v5 to v7, and v7.3


def open_matlab(recording: Recording, resources: ExitStack) -> ArrayTable:
    with recording.file.open() as stream:
        version, _ = matlab.matfile_version(stream)
    if version == _HDF5_VERSION:
        from nilm_etl.sources.formats.hdf5 import Hdf5Table

        return Hdf5Table(recording, resources)
    variables, groups = [], defaultdict[str, dict[str, Any]](dict)
    content = (_kept if recording.is_long else _load)(recording.file, version)
    for path, value in _leaves(content, ""):
        group, _, name = path.rpartition("/")
        if not isinstance(value, np.ndarray) or value.size == 1:
            groups[group][name] = value
        elif value.size and value.dtype.kind in "iuf":
            variables.append(Variable(path, value, {}))
    if not variables and "__function_workspace__" in content:
        raise InputError("the file holds MATLAB objects, such as a table; save its columns as plain arrays")
    return ArrayTable(variables, groups)


def _load(file: File, version: int) -> Mapping[str, Any]:
    if file.size > limits.MATLAB_BYTES:
        raise matlab_check.too_large()
    content = file.read_bytes(limits.MATLAB_BYTES)
    if version == _TAGGED_VERSION:
        content = matlab_check.unpacked(content)
    return matlab.loadmat(io.BytesIO(content), simplify_cells=True)


_kept = per_thread_cache(1)(_load)  # a long recording is opened again for each of its parts


def _leaves(fields: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """A struct is a group. So is each element of an array of structs, numbered from 1."""
    for name, value in fields.items():
        if isinstance(value, list):
            value = {str(number): element for number, element in enumerate(value, 1)}
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}/")
        elif not name.startswith("__"):
            yield prefix + name, value
