"""A server on loopback, and a client that costs next to nothing: requests are bytes made in advance."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import IO, NamedTuple

import httpx
import numpy as np
import psutil

from benchmarks.harness import NILM, time_command

LOOPBACK = "127.0.0.1"
BENTOML = str(Path(sys.executable).with_name("bentoml"))


class Server(NamedTuple):
    process: subprocess.Popen[bytes]
    port: int

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def memory_mb(self) -> float:
        """Of the largest process, which is the worker."""
        return max(process.memory_info().rss for process in self.processes()) / 1e6

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes())


@contextmanager
def running(
    *command: object,
    log: IO[bytes],
    env: dict[str, str] | None = None,
    cwd: Path | None = None,
    port: int = 0,
) -> Iterator[Server]:
    """Run a command that takes `--port`, from when it is ready until the block ends."""
    with socket.create_server((LOOPBACK, port)) as free:
        port = free.getsockname()[1]
    arguments = [*map(str, command), "--port", str(port)]
    with subprocess.Popen(
        arguments, stdout=log, stderr=log, cwd=cwd, env=os.environ | (env or {})
    ) as process:
        try:
            server = Server(process, port)
            _wait_until_ready(server, log)
            yield server
        finally:
            process.terminate()


def _wait_until_ready(server: Server, log: IO[bytes], seconds: float = 400) -> None:
    deadline = time.monotonic() + seconds
    with httpx.Client(trust_env=False, timeout=5) as client:
        while server.process.poll() is None and time.monotonic() < deadline:
            if "Traceback" in Path(log.name).read_text():  # BentoML would restart a failing worker for ever
                break
            try:
                if client.get(f"{server.url}/readyz").is_success:
                    return
            except httpx.TransportError:
                time.sleep(0.2)
    raise RuntimeError(f"The server did not become ready:\n{Path(log.name).read_text()}")


def trained_model(folder: Path, *options: str) -> Path:
    time_command(NILM, "simulate", folder / "archive")
    time_command(NILM, "ingest", folder / "archive", "--lake", folder / "examples")
    time_command(NILM, "train", "--lake", folder / "examples", "--model", folder / "model", *options)
    return folder / "model"


def post(path: str, body: bytes, media_type: str = "application/json", key: str = "") -> bytes:
    fields = f"Content-Type: {media_type}\r\nContent-Length: {len(body)}\r\n\r\n"
    return (_head("POST", path, key) + fields).encode() + body


def get(path: str, key: str = "", accept: str = "*/*") -> bytes:
    return f"{_head('GET', path, key)}Accept: {accept}\r\n\r\n".encode()


def _head(method: str, path: str, key: str) -> str:
    return f"{method} {path} HTTP/1.1\r\nHost: {LOOPBACK}\r\n" + (f"X-API-Key: {key}\r\n" if key else "")


@dataclass
class Load:
    latencies_s: list[float] = field(default_factory=list)
    statuses: Counter[int] = field(default_factory=Counter)
    seconds: float = 0.0
    server_cpu_s: float = 0.0

    def add(self, other: "Load") -> None:
        self.latencies_s += other.latencies_s
        self.statuses += other.statuses
        self.seconds += other.seconds
        self.server_cpu_s += other.server_cpu_s

    @property
    def per_second(self) -> float:
        return len(self.latencies_s) / self.seconds


def succeeded(load: Load) -> Load:
    if set(load.statuses) != {200}:
        raise RuntimeError(f"Good requests were answered with {dict(load.statuses)}")
    return load


def milliseconds(load: Load, percentile: float) -> float:
    return 1000 * float(np.percentile(load.latencies_s, percentile))


def send(
    server: Server, requests: Sequence[bytes], *, count: int, connections: int = 1, seconds: float = 30
) -> Load:
    """Send `requests` in rotation, and stop after `count` of them or after `seconds`."""
    load, queue = Load(), islice(cycle(requests), count)
    cpu_before, started = server.cpu_seconds(), time.perf_counter()

    async def connection() -> None:
        reader, writer = await asyncio.open_connection(LOOPBACK, server.port)
        for request in queue:
            sent = time.perf_counter()
            writer.write(request)
            load.statuses[await read_status(reader)] += 1
            load.latencies_s.append(time.perf_counter() - sent)
            if sent - started > seconds:
                break
        writer.close()

    async def all_connections() -> None:
        async with asyncio.timeout(seconds + 60):
            await asyncio.gather(*(connection() for _ in range(connections)))

    asyncio.run(all_connections())
    load.seconds = time.perf_counter() - started
    load.server_cpu_s = server.cpu_seconds() - cpu_before
    return load


async def read_status(reader: asyncio.StreamReader) -> int:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
    return int(head.split()[1])
