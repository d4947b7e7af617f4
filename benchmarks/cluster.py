"""Ingest on eight Dask workers, with source and lake on a real S3 store: `python -m benchmarks.cluster`.

A few cores cannot show a speed-up. So this measures what the client and the scheduler do alone, which no
number of workers can shorten. The recordings are simulated, and the store is SeaweedFS on loopback.
"""

import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import fsspec
from distributed import Client
from s3fs import S3FileSystem

from benchmarks.harness import print_table, scratch
from benchmarks.ledger import add_start_times
from benchmarks.memory import kept_archive
from nilm_etl import Compute, SourceOptions, ingest
from nilm_etl.core import cluster
from nilm_etl.core.lock import LOCK
from nilm_etl.lake.ingestion import run
from nilm_etl.lake.store.writing import LakeWriter
from tests.conftest import S3_KEYS, new_bucket
from tests.servers import dask_cluster, seaweedfs

WORKERS = 8
REQUEST_S = 0.02  # assumed of a store across a network
MAINS = SourceOptions(kind="mains")
# Files, their length in seconds, and options. The first job shows what any run costs.
JOBS = {
    "One recording": (1, 10, None),
    "800 recordings of 10 s": (800, 10, None),
    "80 mains files of 2 min": (80, 120, MAINS),
}
_WORK, _ALONE = (
    "The workers' CPU, s",
    f"The client alone: CPU and {REQUEST_S * 1e3:.0f} ms for each of those, s",
)


class Watch:
    """Where the client's wall time goes, and when it has a request under way at the store."""

    def __init__(self) -> None:
        self.seconds = Counter[str]()
        self.requests: list[tuple[float, float]] = []

    @contextmanager
    def installed(self) -> Iterator[None]:
        call_s3 = S3FileSystem._call_s3

        async def timed_request(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            try:
                return await call_s3(*arguments, **options)
            finally:
                if not options.get("Key", "").endswith(LOCK):  # a thread renews it meanwhile
                    self.requests.append((started, time.perf_counter()))

        with (
            patch.object(S3FileSystem, "_call_s3", timed_request),
            patch.object(run, "list_recordings", self._timed("listing", run.list_recordings, list)),
            patch.object(LakeWriter, "commit", self._timed("commits", LakeWriter.commit)),
            patch.object(
                cluster, "results", self._timed("waiting", cluster.results, lambda it: iter(list(it)))
            ),
        ):
            yield

    def serial_requests(self) -> int:
        """The longest chain of requests of which each began after the one before had ended."""
        count, ended = 0, 0.0
        for start, end in sorted(self.requests, key=lambda request: request[1]):
            if start >= ended:
                count, ended = count + 1, end
        return count

    def _timed(
        self, name: str, function: Callable[..., Any], finish: Any = lambda it: it
    ) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started, waited = time.perf_counter(), self.seconds["waiting"]
            result = finish(function(*arguments))
            self.seconds[name] += time.perf_counter() - started - (self.seconds["waiting"] - waited)
            return result

        return call


def warm_up(archive: Path) -> None:
    """Import the libraries and load the kernels, which a standing cluster has done before."""
    for options in (None, MAINS):
        with scratch() as lake:
            ingest(archive, lake, options=options)


def cpu_seconds(client: Client) -> Counter[str]:
    workers = sum(client.run(time.process_time).values())
    return Counter(
        workers=workers, scheduler=client.run_on_scheduler(time.process_time), client=time.process_time()
    )


def measure(client: Client, source: str, options: SourceOptions | None) -> dict[str, float]:
    watch, before, started = Watch(), cpu_seconds(client), time.perf_counter()
    with watch.installed():
        ingest(source, f"{source}-lake", options=options, compute=Compute(scheduler=client.scheduler.address))
    wall_s, cpu = time.perf_counter() - started, cpu_seconds(client) - before
    return {
        "Wall time, s": wall_s,
        _WORK: cpu["workers"],
        "The client's share of all CPU, %": 100 * cpu["client"] / cpu.total(),
        "The scheduler's share, %": 100 * cpu["scheduler"] / cpu.total(),
        "Listing, wall s": watch.seconds["listing"],
        "Commits, less the wait for merges, wall s": watch.seconds["commits"],
        "The client's requests": len(watch.requests),
        "Those made one after another": watch.serial_requests(),
        _ALONE: cpu["client"] + watch.serial_requests() * REQUEST_S,
    }


def speed_up(job: dict[str, float], fixed: dict[str, float], workers: int) -> float:
    """By Amdahl's law. A longer run does better: its tasks are larger, and commits overlap the work."""
    work_s, alone_s = (job[name] - fixed[name] for name in (_WORK, _ALONE))
    return (work_s + alone_s) / (work_s / workers + alone_s)


def main() -> None:
    weed = shutil.which("weed", path=Path(sys.executable).parent) or shutil.which("weed")
    if weed is None:
        sys.exit("This needs SeaweedFS's `weed`, which `make test` fetches")
    with ExitStack() as running:
        folder, store = running.enter_context(scratch()), running.enter_context(scratch())
        bucket = running.enter_context(
            new_bucket(running.enter_context(seaweedfs(weed, store, os.environ | S3_KEYS)))
        )
        client = running.enter_context(
            Client(running.enter_context(dask_cluster(WORKERS)), set_as_default=False)
        )
        for count, seconds, options in JOBS.values():
            archive = kept_archive(folder, "flac", seconds, count)
            if options is MAINS:
                add_start_times(archive / "manifest.csv")
            fsspec.filesystem("s3").put(str(archive), f"{bucket}/{count}", recursive=True, batch_size=8)
        client.wait_for_workers(WORKERS)
        warm_up(one := kept_archive(folder, "flac", 10, 1))
        client.run(warm_up, one)
        columns = [measure(client, f"{bucket}/{count}", options) for count, _, options in JOBS.values()]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    rows.append(
        [
            "Speed-up on 100 workers, less the first job",
            "",
            *(speed_up(it, columns[0], 100) for it in columns[1:]),
        ]
    )
    print_table(f"Ingest on {WORKERS} Dask workers, from S3 to S3", ["", *JOBS], rows)


if __name__ == "__main__":
    main()
