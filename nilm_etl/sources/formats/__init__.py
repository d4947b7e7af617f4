"""One small reader for each file format. To add one, subclass `Table` and name it in `READERS`."""

from contextlib import ExitStack
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from nilm_etl.core.errors import InputError
from nilm_etl.sources import limits
from nilm_etl.sources.recording import Recording

if TYPE_CHECKING:
    from nilm_etl.sources.formats.table import Table

# Named as text, so that a reader's library is imported only when one of its files is opened.
READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".lvm"), "text:TextTable"),
    **dict.fromkeys((".wav", ".flac"), "audio:AudioTable"),
    ".npy": "npy:NpyTable",
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5:Hdf5Table"),
    ".mat": "matlab:open_matlab",
    ".tdms": "tdms:TdmsTable",
    **dict.fromkeys((".cfg", ".cff"), "comtrade:ComtradeTable"),
    **dict.fromkeys((".parquet", ".pq"), "parquet:ParquetTable"),
}


_reader = cache(resolve_name)


def open_table(recording: Recording, resources: ExitStack) -> "Table":
    file = recording.file
    if recording.row is not None:
        return _reader("nilm_etl.sources.captures:CaptureRow")(recording, resources)
    if (name := READERS.get(file.suffix)) is None:
        raise InputError(f"this type of file cannot be read; the known types are {' '.join(READERS)}")
    if file.size == 0 and file.stamp:
        raise InputError("the file is empty; copy or export it again")
    if recording.size_bytes > limits.FILE_BYTES:
        raise InputError(f"the file is over the limit of {limits.FILE_BYTES // limits.GB} GB; split it")
    return _reader(f"{__name__}.{name}")(recording, resources)
