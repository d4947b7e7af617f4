"""Real servers on loopback, for the tests and the benchmarks."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager


def free_ports(count):
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, process=None, seconds=120, pause=0.005):
    """Return the condition's first true value. Fail if `process` ends first."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return found


@contextmanager
def background(*command, log=subprocess.DEVNULL, **options):
    with subprocess.Popen([*map(str, command)], stdout=log, stderr=log, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def moto():
    """Yield the URL of a mock of S3."""
    [port] = free_ports(1)
    with background(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port) as server:
        wait_for(lambda: listening(port), server, pause=0.05)
        yield f"http://127.0.0.1:{port}"


@contextmanager
def seaweedfs(program, folder, env):
    """Yield the URL of the S3 store that infra/compose.yaml runs. It takes its keys from `env`."""
    parts = ("s3", "master", "volume", "filer")
    flags = [f"-{part}.port{protocol}" for part in parts for protocol in ("", ".grpc")]
    ports = free_ports(len(flags))
    options = [
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.raftHashicorp",  # elects itself at once
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
        "-s3",
        "-s3.port.iceberg=0",
        *(f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)),
    ]
    with background(program, "server", *options, env=env, cwd=folder) as server:
        wait_for(lambda: listening(ports[0]), server, pause=0.05)
        yield f"http://127.0.0.1:{ports[0]}"


@contextmanager
def dask_cluster(workers, **options):
    """Yield the address of a scheduler with this many worker processes."""
    [port] = free_ports(1)
    dask, address = (sys.executable, "-m", "dask"), f"tcp://127.0.0.1:{port}"
    local = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
    with ExitStack() as running:
        scheduler = running.enter_context(background(*dask, "scheduler", "--port", port, *local, **options))
        for _ in range(workers):
            worker = background(*dask, "worker", address, "--no-nanny", "--nthreads", 1, *local, **options)
            running.enter_context(worker)
        wait_for(lambda: listening(port), scheduler, pause=0.05)
        yield address
