"""Time, memory and storage of ingest as one file, and then an archive, grows tenfold. Data is simulated."""

import argparse
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness import NILM, add_inputs_option, made_once, print_table, scratch
from benchmarks.ingest import RATE, Archives
from nilm_etl import open_lake, simulate_mains
from nilm_etl.simulation import captures


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def row(name: str, source: Path, cycles: str) -> list[object]:
    with scratch() as lake:
        command = [NILM, "ingest", source, "--lake", lake, "--cycles", cycles, "--workers", "2"]
        started, client_mb, worker_mb = time.perf_counter(), 0.0, 0.0
        client = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while client.poll() is None:
            with suppress(psutil.Error):
                client_mb = max(client_mb, client.memory_info().rss / 1e6)
                worker_mb = max([worker_mb, *(child.memory_info().rss / 1e6 for child in client.children())])
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        if client.returncode:
            raise RuntimeError(f"{command} exited with {client.returncode}")
        rows = len(open_lake(lake).images())
        return [name, cycles, seconds, worker_mb, client_mb, megabytes(source), f"{rows:,}", megabytes(lake)]


def kept_archive(inputs: Path, suffix: str, seconds: float, count: int) -> Path:
    """Ten appliances' recordings, linked under `count` names."""
    folder = inputs / f"{count}-{suffix}-files-of-{seconds}s"

    def make() -> None:
        folder.mkdir()
        Archives(folder, suffix, list(captures(sites=1, takes=1, seconds=seconds, sample_rate=RATE))).of(
            count
        )

    return made_once(folder, make) / suffix / f"archive-{count}"


def kept_mains(inputs: Path, minutes: int) -> Path:
    folder = inputs / f"{minutes}-minutes-of-mains"
    return made_once(folder, lambda: simulate_mains(folder, seconds=60 * minutes, sample_rate=RATE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_inputs_option(parser)
    with scratch() as folder:
        inputs = parser.parse_args().inputs or folder
        rows = [
            row(f"{minutes} min of mains in one file", kept_mains(inputs, minutes), cycles)
            for minutes, cycles in ((6, "all"), (60, "all"), (60, "10"))
        ]
        for count in (10_000, 100_000):
            rows.append(row(f"{count:,} files of 0.25 s", kept_archive(inputs, "flac", 0.25, count), "10"))
    header = ["Input", "Cycles", "Seconds", "Worker MB", "Client MB", "Source MB", "Rows", "Lake MB"]
    print_table("Ingest of ten times the data, 16 kHz FLAC", header, rows)


if __name__ == "__main__":
    main()
