"""What ingest is timed against, on two cores: `python -m benchmarks.ingest_peers JOB SOURCE OUT`.

`decode` only reads the samples, and `stream` does so in blocks, for long audio files. `numpy` and `shortcut`
write the features, images and cycles of `numpy_peer`, with the lake's codecs and no ledger, lock or checks.
"""

import csv
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

RATE = 16_000
FILES_PER_TASK = 24


def read(path: Path) -> tuple[np.ndarray, ...]:
    """The format's own library, called directly."""
    match path.suffix:
        case ".flac" | ".wav":
            import soundfile

            return tuple(soundfile.read(path, dtype="float32")[0].T)
        case ".csv":
            import pyarrow.csv

            types = pyarrow.csv.ConvertOptions(column_types={"voltage": "float32", "current": "float32"})
            table = pyarrow.csv.read_csv(
                path, pyarrow.csv.ReadOptions(use_threads=False), convert_options=types
            )
            return tuple(column.to_numpy() for column in table.columns)
        case ".parquet":
            import pyarrow.parquet

            table = pyarrow.parquet.ParquetFile(path).read(use_threads=False)
            return tuple(column.to_numpy() for column in table.columns)
        case ".npy":
            return tuple(np.load(path).T)
        case ".h5":
            import h5py

            with h5py.File(path) as file:
                return file["voltage"][:], file["current"][:]
        case ".tdms":
            import nptdms

            return tuple(channel[:] for channel in nptdms.TdmsFile.read(path)["capture"].channels())
        case _:
            import comtrade

            return tuple(comtrade.load(str(path), use_numpy_arrays=True).analog)


def decode(source: Path, _out: Path, task: tuple[int, list[dict[str, str]]]) -> None:
    for row in task[1]:
        read(source / row["path"])


def stream(source: Path, _out: Path, task: tuple[int, list[dict[str, str]]]) -> None:
    import soundfile

    for row in task[1]:
        for _ in soundfile.blocks(source / row["path"], out=np.empty((2**16, 2), np.float32)):
            pass


def write_lake(source: Path, out: Path, task: tuple[int, list[dict[str, str]]], *, shortcut: bool) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    import zarr

    from benchmarks.numpy_peer import analyse

    number, rows = task
    found = []
    for row in rows:
        voltage, current = read(source / row["path"])
        scaled = voltage * np.float32(row["voltage_scale"]), current * np.float32(row["current_scale"])
        found.append(analyse(*scaled, RATE, shortcut=shortcut))
    features, waves, images = zip(*found, strict=True)
    columns = {name: np.concatenate([one[name] for one in features]) for name in features[0]}
    owners = np.repeat(np.arange(len(rows)), list(map(len, waves)))
    texts = {
        name: pa.array([row[name] for row in rows]).dictionary_encode().take(owners)
        for name in ("path", "label", "site")
    }
    encodings = {"use_dictionary": list(texts), "use_byte_stream_split": list(columns)}
    compression = {"compression": "zstd", "compression_level": -1, "write_batch_size": 2**15}
    pq.write_table(pa.table(texts | columns), out / f"{number}.parquet", **compression, **encodings)
    for name, parts, shuffle in (("cycles", waves, "shuffle"), ("images", images, "bitshuffle")):
        values, codec = np.concatenate(parts), zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle=shuffle)
        layout = {"chunks": (4096, *values.shape[1:]), "config": {"write_empty_chunks": True}}
        zarr.create_array(out / f"{number}-{name}.zarr", data=values, compressors=codec, **layout)


JOBS = {
    "decode": decode,
    "stream": stream,
    "numpy": partial(write_lake, shortcut=False),
    "shortcut": partial(write_lake, shortcut=True),
}


def main(job: str, source: Path, out: Path) -> None:
    with open(source / "manifest.csv", newline="") as manifest:
        rows = list(csv.DictReader(manifest))
    size = 1 if job == "stream" else min(FILES_PER_TASK, len(rows) // 4 + 1)
    tasks = enumerate(rows[first : first + size] for first in range(0, len(rows), size))
    out.mkdir()
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(partial(JOBS[job], source, out), tasks))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
