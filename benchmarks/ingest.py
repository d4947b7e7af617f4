"""Ingest, as a whole process, beside a NumPy script and decoding alone: `python -m benchmarks.ingest`.

The archives are simulated: ten appliances, 30 s each at 16 kHz, linked under as many names as the size needs.
The FLAC and CSV archives are sized by a trial run, to take `--seconds` with every cycle kept.
"""

import argparse
import csv
import math
import os
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import NILM, Timing, print_table, scratch, time_call, time_command
from benchmarks.ingest_peers import RATE
from nilm_etl.lake import ingest
from nilm_etl.simulation import ApplianceCapture, captures

SECONDS = 30
CYCLES = 50 * SECONDS
FULL_SCALE = np.float32([400, 100])
MANIFEST_COLUMNS = ["path", "label", "site", "sample_rate"] + [
    f"{signal}_{setting}" for setting in ("scale", "column") for signal in ("voltage", "current")
]
FORMATS = ("flac", "csv", "wav", "npy", "h5", "tdms", "parquet", "cfg")


def write_file(path: Path, capture: ApplianceCapture) -> np.ndarray:
    """Returns the scales of the voltage and the current."""
    import h5py
    import nptdms
    import pyarrow as pa
    import pyarrow.parquet as pq
    import soundfile

    signals = {"voltage": capture.voltage, "current": capture.current}
    table = np.column_stack(list(signals.values()))
    match path.suffix:
        case ".flac" | ".wav":
            soundfile.write(path, table / FULL_SCALE, RATE, "PCM_16")
            return FULL_SCALE
        case ".csv":
            np.savetxt(
                path, table, fmt=("%.2f", "%.4f"), delimiter=",", header="voltage,current", comments=""
            )
        case ".npy":
            np.save(path, table)
        case ".h5":
            with h5py.File(path, "w") as file:
                file.update(signals)
        case ".tdms":
            with nptdms.TdmsWriter(path) as file:
                file.write_segment([nptdms.ChannelObject("capture", *signal) for signal in signals.items()])
        case ".parquet":
            pq.write_table(pa.table(signals), path, use_dictionary=False)
        case ".cfg":
            write_comtrade(path, table)
    return np.ones(2)


def write_comtrade(path: Path, table: np.ndarray) -> None:
    steps = FULL_SCALE / 32767
    records = np.zeros(len(table), [("number", "<u4"), ("time", "<u4"), ("values", "<i2", 2)])
    records["number"], records["values"] = np.arange(1, len(table) + 1), np.rint(table / steps)
    records.tofile(path.with_suffix(".dat"))
    channels = [
        f"{number},{name},A,,{unit},{step},0,0,-32767,32767,1,1,P"
        for number, name, unit, step in zip((1, 2), ("voltage", "current"), "VA", steps, strict=True)
    ]
    stamps = ["01/01/2024,00:00:00.000000"] * 2
    lines = ["bench,1,1999", "2,2A,0D", *channels, "50", "1", f"{RATE},{len(table)}", *stamps, "BINARY", "1"]
    path.write_text("\n".join(lines) + "\n")


class Archives:
    """Archives of one format, of any size."""

    def __init__(self, folder: Path, suffix: str, originals: list[ApplianceCapture]) -> None:
        self.folder, self.suffix, self.originals = folder / suffix, suffix, originals
        self.folder.mkdir()
        self.scales = [write_file(self.folder / f"{n}.{suffix}", one) for n, one in enumerate(originals)]

    def of(self, count: int) -> Path:
        archive = self.folder / f"archive-{count}"
        shutil.rmtree(archive, ignore_errors=True)
        archive.mkdir()
        with open(archive / "manifest.csv", "w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(MANIFEST_COLUMNS)
            for number in range(count):
                index = number % len(self.originals)
                for original in self.folder.glob(f"{index}.*"):
                    os.link(original, archive / f"{number:06d}{original.suffix}")
                described = (
                    f"{number:06d}.{self.suffix}",
                    self.originals[index].label,
                    f"site {number // 100:04d}",
                )
                columns = (0, 1) if self.suffix in ("flac", "wav", "npy") else ("voltage", "current")
                rows.writerow([*described, RATE, *self.scales[index], *columns])
        return archive


def timed(archive: Path, *command: object) -> Timing:
    """The command's last argument is where it writes."""
    out = archive.with_name("out")
    try:
        return time_command(*command, out)
    finally:
        shutil.rmtree(out, ignore_errors=True)


def time_ingest(archive: Path, *options: object) -> Timing:
    return timed(archive, NILM, "ingest", archive, *options, "--lake")


def time_peer(archive: Path, job: str) -> Timing:
    return timed(archive, sys.executable, "-m", "benchmarks.ingest_peers", job, archive)


def count_for(archives: Archives, seconds: float) -> int:
    small, large = (time_ingest(archives.of(n), "--cycles", "all", "--workers", 2).seconds for n in (40, 440))
    return 10 * math.ceil(1.15 * seconds / ((large - small) / 400) / 10)


def headline(archives: Archives, seconds: float) -> None:
    count = count_for(archives, seconds)
    archive, every = archives.of(count), ("--cycles", "all", "--workers")
    ours, usual = time_ingest(archive, *every, 2), time_ingest(archive, "--workers", 2)
    others = {
        "NumPy script, same outputs": (time_peer(archive, "numpy"), ours),
        "NumPy script, linear resampling": (time_peer(archive, "shortcut"), ours),
        "`--cycles all`, one worker": (time_ingest(archive, *every, 1), ours),
        "`--cycles all`, a tenth of the archive": (time_ingest(archives.of(count // 10), *every, 2), ours),
        "Default cycles": (usual, usual),
        "Decoding alone (ratio to default cycles)": (time_peer(archive, "decode"), usual),
    }
    print_table(
        f"Ingest of {count:,} {archives.suffix.upper()} files, {count * CYCLES:,} cycles, on two cores",
        ["Run", "Seconds", "Peak MB", "Time over ingest's"],
        [
            [name, timing.seconds, timing.peak_mb, timing.seconds / base.seconds]
            for name, (timing, base) in {"`--cycles all`": (ours, ours), **others}.items()
        ],
    )


def format_row(archives: Archives, count: int) -> list[object]:
    small, large = archives.of(count // 10), archives.of(count)
    lake = archives.folder / "lake"
    in_python = time_call(lambda: ingest(large, lake))
    again = time_command(NILM, "ingest", large, "--lake", lake)
    command = time_ingest(large)
    # python-comtrade decodes sample by sample, so it is timed on the tenth.
    decoding = (
        10 * time_peer(small, "decode").seconds
        if archives.suffix == "cfg"
        else time_peer(large, "decode").seconds
    )
    times = (time_ingest(small).seconds, command.seconds, in_python.seconds, again.seconds, decoding)
    return [archives.suffix, *times, decoding / command.seconds, command.peak_mb]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="how long the large ingests should take")
    parser.add_argument("--files", type=int, default=500, help="files of each format")
    parser.add_argument("--only", choices=["flac", "csv", "formats"])
    arguments = parser.parse_args()
    originals = list(captures(sites=1, takes=1, seconds=SECONDS, sample_rate=RATE))
    with scratch() as folder:
        archives = {suffix: Archives(folder, suffix, originals) for suffix in FORMATS}
        time_ingest(archives["flac"].of(2))  # fills Numba's cache
        for suffix in ("flac", "csv"):
            if arguments.only in (None, suffix):
                headline(archives[suffix], arguments.seconds)
        if arguments.only in (None, "formats"):
            print_table(
                f"Ingest of {arguments.files:,} files with the default cycles, in seconds",
                [
                    "Format",
                    "A tenth",
                    "Command",
                    "Python",
                    "Again",
                    "Decoding",
                    "Decoding over command",
                    "Peak MB",
                ],
                [format_row(one, arguments.files) for one in archives.values()],
            )


if __name__ == "__main__":
    main()
