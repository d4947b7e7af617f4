"""Real servers on loopback, for the tests and the benchmarks."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

PREFECT = Path(sys.executable).with_name("prefect")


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


def kill_tree(process):
    """Kill a process and its descendants, as a power cut would."""
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for each in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


@contextmanager
def background(*command, log=subprocess.DEVNULL, **options):
    with subprocess.Popen([*map(str, command)], stdout=log, stderr=log, **options) as process:
        try:
            yield process
        finally:
            kill_tree(process)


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
def nginx(configuration, folder):
    """Run nginx on what would stand in /etc/nginx/conf.d, with all its files in `folder`."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    main = f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths}\n{configuration} }}")
    with background("nginx", "-c", folder / "nginx.conf", "-e", folder / "nginx-start.log") as server:
        wait_for((folder / "nginx.pid").exists, server)  # which it writes once it listens
        yield


@contextmanager
def dask_cluster(workers, **options):
    """Yield the address of a scheduler with this many worker processes."""
    [port] = free_ports(1)
    dask, address = (sys.executable, "-m", "dask"), f"tcp://127.0.0.1:{port}"
    local = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
    with ExitStack() as running:
        scheduler = running.enter_context(background(*dask, "scheduler", "--port", port, *local, **options))
        wait_for(lambda: listening(port), scheduler, pause=0.05)  # before a worker can take its port
        for _ in range(workers):
            worker = background(*dask, "worker", address, "--no-nanny", "--nthreads", 1, *local, **options)
            running.enter_context(worker)
        yield address


class _Patient(httpx.HTTPTransport):
    """Prefect answers 503 while its SQLite database is busy, and its own client then tries again."""

    def handle_request(self, request):
        for _ in range(20):
            response = super().handle_request(request)
            if response.status_code != 503:
                break
            response.read()
            time.sleep(0.25)
        return response


class PrefectApi:
    """What an operator sees of a Prefect server."""

    def __init__(self, url, login):
        self.api = httpx.Client(transport=_Patient(), base_url=url, timeout=60, auth=tuple(login.split(":")))

    def deployment(self, flow, name="default"):
        return self.api.get(f"deployments/name/{flow}/{name}").raise_for_status().json()

    def start(self, flow, name="default", **run):
        path = f"deployments/{self.deployment(flow, name)['id']}/create_flow_run"
        return self.api.post(path, json=run).raise_for_status().json()["id"]

    def run(self, run):
        return self.api.get(f"flow_runs/{run}").raise_for_status().json()

    def state(self, run):
        return self.run(run)["state"]["type"]

    def finish(self, run, pause=0.25):
        """Wait for a run, which must succeed."""
        wait_for(
            lambda: self.state(run) not in ("SCHEDULED", "PENDING", "RUNNING"), seconds=3600, pause=pause
        )
        assert self.state(run) == "COMPLETED", self.log(run)
        return self.run(run)

    def step_seconds(self, run, count):
        """How long each step took, or nothing until the server has recorded the end of all."""
        found = self.api.post("task_runs/filter", json={"flow_runs": {"id": {"any_": [run]}}}).json()
        ended = {it["name"].rpartition("-")[0]: it["total_run_time"] for it in found if it["end_time"]}
        return ended if len(ended) == count else {}

    def summary(self, key):
        return self.api.get(f"artifacts/{key}/latest").raise_for_status().json()["data"]

    def log(self, run):
        found = self.api.post("logs/filter", json={"logs": {"flow_run_id": {"any_": [run]}}})
        return "\n".join(line["message"] for line in found.json())

    def events(self, name):
        found = self.api.post("events/filter", json={"filter": {"event": {"name": [name]}}}).json()
        events = found["events"]
        while found["next_page"]:
            found = self.api.get(found["next_page"]).json()
            events += found["events"]
        return events


class PrefectServer(PrefectApi, ExitStack):
    """A Prefect server with a login and a database in `folder`. `env` points other processes at it."""

    def __init__(self, folder):
        ExitStack.__init__(self)
        [self.port] = free_ports(1)
        self.folder, url = folder, f"http://127.0.0.1:{self.port}/api"
        PrefectApi.__init__(self, url, "admin:dummy")
        self.env = {
            "PREFECT_API_URL": url,
            "PREFECT_HOME": str(folder / "prefect"),
            "PREFECT_API_AUTH_STRING": "admin:dummy",
            "PREFECT_SERVER_API_AUTH_STRING": "admin:dummy",
            "PREFECT_SERVER_UI_ENABLED": "false",
            # With no scheduler, a test at two in the morning gets no run that it did not ask for.
            "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false",
        }

    def __enter__(self):
        self.restart()
        return self

    def restart(self):
        self.close()
        command = (PREFECT, "server", "start", "--host", "127.0.0.1", "--port", self.port)
        process = self.enter_context(background(*command, env=os.environ | self.env))
        wait_for(lambda: listening(self.port), process, seconds=300, pause=0.2)

    def worker(self, *options, env=None):
        command = (PREFECT, "worker", "start", "--pool", "nilm", *options)
        return background(*command, env=os.environ | self.env | (env or {}))

    def work(self, *runs):
        """Let a worker take what is due, and return the runs' final states."""
        with self.worker("--run-once") as worker:
            assert worker.wait() == 0
        return [self.state(run) for run in runs]
