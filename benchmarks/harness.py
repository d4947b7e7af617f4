"""Timing, peak memory and the table that every benchmark prints."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

NILM = str(Path(sys.executable).with_name("nilm"))
SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float  # of the largest single process


@contextmanager
def _peak_memory(root: psutil.Process) -> Iterator[list[float]]:
    peak, done = [0.0], threading.Event()

    def watch() -> None:
        while True:
            with suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    peak[0] = max(peak[0], process.memory_info().rss / 1e6)
            if done.wait(0.1):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def time_call(function: Callable[[], object], *, repeats: int = 1) -> Timing:
    """The best of `repeats` calls in this process."""
    with _peak_memory(psutil.Process()) as peak:
        seconds = []
        for _ in range(repeats):
            started = time.perf_counter()
            function()
            seconds.append(time.perf_counter() - started)
    return Timing(min(seconds), peak[0])


def time_command(*command: object) -> Timing:
    """One whole process, from start to exit. A failure stops the benchmark."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    with _peak_memory(psutil.Process(process.pid)) as peak:
        output, _ = process.communicate()
        seconds = time.perf_counter() - started
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}:\n{output}")
    return Timing(seconds, peak[0])


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="nilm-bench-") as folder:
        yield Path(folder)


def made_once(path: Path, make: Callable[[], object]) -> Path:
    """Have `make` write `path`, unless an earlier run has finished doing so."""
    done = path.with_name(f".{path.name}.done")
    if not done.exists():
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        make()
        done.touch()
    return path


def add_inputs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the generated inputs for later runs")


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A Markdown table, ready for docs/performance.md."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return str(value)

    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
