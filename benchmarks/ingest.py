"""Ingest, as a whole process, beside a NumPy script and decoding alone.

python -m benchmarks.ingest [flac] [csv] [formats] [--files N] [--more] [--inputs FOLDER]

The archives are simulated: ten appliances, 30 s each at 16 kHz, linked under as many names as the size needs.
"""

import argparse
import csv
import os
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    NILM,
    Timing,
    add_inputs_option,
    made_once,
    print_table,
    scratch,
    time_call,
    time_command,
)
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
FILES_OF_A_FORMAT = 500


def write_file(path: Path, capture: ApplianceCapture) -> None:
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
        made_once(self.folder, self._write_originals)

    def of(self, count: int) -> Path:
        archive = self.folder / f"archive-{count}"
        return made_once(archive, lambda: self._link(archive, count))

    def _write_originals(self) -> None:
        self.folder.mkdir()
        for number, capture in enumerate(self.originals):
            write_file(self.folder / f"{number}.{self.suffix}", capture)

    def _link(self, archive: Path, count: int) -> None:
        archive.mkdir()
        scales = FULL_SCALE if self.suffix in ("flac", "wav") else (1, 1)
        files = [list(self.folder.glob(f"{index}.*")) for index in range(len(self.originals))]
        with open(archive / "manifest.csv", "w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(MANIFEST_COLUMNS)
            for number in range(count):
                index = number % len(self.originals)
                for original in files[index]:
                    os.link(original, archive / f"{number:06d}{original.suffix}")
                described = (
                    f"{number:06d}.{self.suffix}",
                    self.originals[index].label,
                    f"site {number // 100:04d}",
                )
                columns = (0, 1) if self.suffix in ("flac", "wav", "npy") else ("voltage", "current")
                rows.writerow([*described, RATE, *scales, *columns])


def timed(archive: Path, *command: object) -> Timing:
    """The command's last argument is where it writes."""
    out = archive.with_name("out")
    shutil.rmtree(out, ignore_errors=True)
    try:
        return time_command(*command, out)
    finally:
        shutil.rmtree(out, ignore_errors=True)


def time_ingest(archive: Path, *options: object) -> Timing:
    return timed(archive, NILM, "ingest", archive, *options, "--lake")


def time_peer(archive: Path, job: str) -> Timing:
    return timed(archive, sys.executable, "-m", "benchmarks.ingest_peers", job, archive)


def headline(archives: Archives, count: int, *, more: bool) -> None:
    """The runs that have targets, and with `more` those that explain them."""
    archive, every = archives.of(count), ("--cycles", "all", "--workers")
    ours = time_ingest(archive, *every, 2)
    runs = {"`--cycles all`": (ours, ours), "NumPy script, same outputs": (time_peer(archive, "numpy"), ours)}
    if more:
        runs |= {
            "NumPy script, linear resampling": (time_peer(archive, "shortcut"), ours),
            "`--cycles all`, one worker": (time_ingest(archive, *every, 1), ours),
            "`--cycles all`, a tenth of the archive": (
                time_ingest(archives.of(count // 10), *every, 2),
                ours,
            ),
        }
    if more or archives.suffix == "flac":
        usual = time_ingest(archive, "--workers", 2)
        runs |= {
            "Default cycles": (usual, usual),
            "Decoding alone (ratio to default cycles)": (time_peer(archive, "decode"), usual),
        }
    print_table(
        f"Ingest of {count:,} {archives.suffix.upper()} files, {count * CYCLES:,} cycles, on two cores",
        ["Run", "Seconds", "Peak MB", "Time over ingest's"],
        [[name, it.seconds, it.peak_mb, it.seconds / base.seconds] for name, (it, base) in runs.items()],
    )


def format_row(archives: Archives, count: int) -> list[object]:
    small, large = archives.of(count // 10), archives.of(count)
    lake = archives.folder / "lake"
    shutil.rmtree(lake, ignore_errors=True)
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


def formats(archives: list[Archives]) -> None:
    header = [
        "Format",
        "A tenth",
        "Command",
        "Python",
        "Again",
        "Decoding",
        "Decoding over command",
        "Peak MB",
    ]
    title = f"Ingest of {FILES_OF_A_FORMAT} files with the default cycles, in seconds"
    print_table(title, header, [format_row(one, FILES_OF_A_FORMAT) for one in archives])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help="flac, csv or formats. Default: all.")
    parser.add_argument("--files", type=int, default=5000, help="in the archives of flac and csv")
    parser.add_argument("--more", action="store_true", help="also time the runs that have no target")
    add_inputs_option(parser)
    arguments = parser.parse_args()
    originals = list(captures(sites=1, takes=1, seconds=SECONDS, sample_rate=RATE))
    with scratch() as temporary:
        folder = arguments.inputs or temporary
        for suffix in ("flac", "csv"):  # fills Numba's cache
            time_ingest(Archives(folder, suffix, originals).of(2))
        for section in arguments.sections or ("flac", "csv", "formats"):
            if section == "formats":
                formats([Archives(folder, suffix, originals) for suffix in FORMATS])
            else:
                headline(Archives(folder, section, originals), arguments.files, more=arguments.more)


if __name__ == "__main__":
    main()
