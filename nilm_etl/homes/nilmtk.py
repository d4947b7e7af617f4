"""NILMTK's HDF5 files: a pandas table for each meter, and pickled metadata that says what each measures."""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.homes.home import Home
from nilm_etl.homes.public_sets import BLOCK_ROWS, Block, Logger, public_home
from nilm_etl.sources.files import File, is_failure_of_machine

_POWERS = (("power", "active"), ("power", "apparent"))  # by preference


class _Inert:
    """Stands for every class and function that a pickle names, such as a date's."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


class _PlainData(pickle.Unpickler):
    """Builds lists, dicts, text and numbers. It imports nothing, so no code of the file's choosing runs."""

    def find_class(self, module: str, name: str) -> type:
        return _Inert


def find_houses(files: Sequence[File]) -> dict[str, Callable[[], Home]]:
    houses: dict[str, Callable[[], Home]] = {}
    for file in (file for file in files if file.suffix in (".h5", ".hdf5", ".hdf")):
        with _opened(file) as store:
            zone = (
                _attribute(store, "metadata").get("timezone", "UTC") if "metadata" in store.attrs else "UTC"
            )
            buildings = [name for name in store if name.startswith("building")]
            if not buildings:
                raise InputError("it has no building")
            for building in buildings:
                site = f"{PurePosixPath(file.name).stem}-{building.removeprefix('building')}"
                houses[site] = partial(public_home, site, str(zone), *_meters(file, store[building]))
    return houses


def _meters(file: File, building: Any) -> tuple[list[Logger], list[Logger]]:
    metadata = _attribute(building, "metadata")
    legs, sub_meters = list[Logger](), list[Logger]()
    for number, meter in metadata["elec_meters"].items():
        path = f"{building.name}/elec/meter{number}/table"
        if meter.get("disabled") or path not in building:
            continue
        behind = [it for it in metadata.get("appliances", []) if number in it.get("meters", [])]
        types = {str(it["type"]) for it in [it for it in behind if it.get("dominant_appliance")] or behind}
        logger = Logger(" and ".join(sorted(types)) or f"meter {number}", partial(_blocks, file, path))
        (legs if meter.get("site_meter") else sub_meters).append(logger)
    return legs, sub_meters


def _blocks(file: File, path: str) -> Iterator[Block]:
    with _opened(file) as store:
        table = store[path]
        if table.is_virtual or table.external:
            raise InputError(f"{path} lies in another file")
        places = {
            tuple(column): (block, at)
            for block in table.dtype.names[1:]
            for at, column in enumerate(_attribute(table, f"{block}_kind"))
        }
        if (place := next((places[power] for power in _POWERS if power in places), None)) is None:
            return
        unit = table.attrs["index_kind"].decode().removeprefix("datetime64") or "[ns]"
        for first in range(0, len(table), BLOCK_ROWS):
            rows = table[first : first + BLOCK_ROWS]
            start_s = rows["index"].astype(f"M8{unit}").astype("M8[ms]").astype(np.int64) / 1e3
            yield start_s, rows[place[0]][:, place[1]].astype(float)


def _attribute(node: Any, name: str) -> Any:
    return _PlainData(io.BytesIO(node.attrs[name]), encoding="latin1").load()


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    import h5py
    import hdf5plugin  # noqa: F401 (it gives h5py Blosc, with which NILMTK compresses)

    try:
        with file.open() as stream, h5py.File(stream, "r") as store:
            yield store
    except Exception as error:  # the metadata may be of any shape
        if is_failure_of_machine(error):
            raise
        raise InputError(
            f"{file.origin} is not a whole file of NILMTK ({error}): convert it again, or leave it out"
        ) from None
