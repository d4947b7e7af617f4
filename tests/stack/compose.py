"""Runs infra/compose.yaml without a container engine: each service is a plain process on loopback.

Compose itself renders the file. A service gets its own command, environment, health check, start order and
restart policy. Only places change: names and ports become free ports of 127.0.0.1, and volumes folders.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.servers import free_ports, kill_tree, wait_for

INFRA = Path(__file__).parents[2] / "infra"
LOOPBACK = "127.0.0.1"
PROGRAMS = (
    "docker-compose",
    "initdb",
    "postgres",
    "pg_isready",
    "pg_dump",
    "weed",
    "wget",
    "curl",
    "openssl",
)
# What each service listens on by default, and the flags that move it. `{free}` is any free port.
PORTS = {"postgres": 5432, "prefect": 4200, "object-store": 8333, "dask-scheduler": 8786, "service": 3000}
_DASK = "--host 127.0.0.1 --dashboard-address 127.0.0.1:{free}"
_MOVING_FLAGS = {
    "postgres": "-h 127.0.0.1 -p {port} --unix_socket_directories=",
    "prefect": "--port {port}",
    "object-store": "-s3.port={port} -s3.port.grpc={free} "
    + " ".join(f"-{it}.port={{free}} -{it}.port.grpc={{free}}" for it in ("master", "volume", "filer")),
    "dask-scheduler": f"--port {{port}} {_DASK}",
    "dask-worker": _DASK,
    "service": "--port {port}",
}
_POSTGRES_DATA = "/var/lib/postgresql/data"
_RESTART_PAUSE_S = 15  # Docker's grows from 0.1 s to a minute


def image_environment():
    """The Containerfile's ENV. Numba's cache stays in the checkout, or each service would compile anew."""
    text = (INFRA / "Containerfile").read_text().replace("\\\n", " ")
    found = dict(it.split("=", 1) for line in re.findall(r"^ENV (.*)", text, re.M) for it in line.split())
    del found["NUMBA_CACHE_DIR"]
    return found


class Container:
    """One replica of a service, with a home folder of its own and a log."""

    def __init__(self, stack, service, name):
        self.stack, self.service, self.name = stack, service, name
        self.definition = stack.model["services"][service]
        self.home, self.log = stack.folder / name, stack.folder / f"{name}.log"
        (self.home / "tmp").mkdir(parents=True)
        self.mounts = {"/tmp": self.home / "tmp"}
        self._mount()
        is_ours = self.definition["image"].startswith("nilm:")
        given = (image_environment() if is_ours else {}) | self.definition.get("environment", {})
        self.env = stack.host_env | {"HOME": str(self.home), "TMPDIR": str(self.home / "tmp")}
        self.env |= {name: self.moved(value) for name, value in given.items()}
        self.account, self.process, self.exits = {}, None, 0
        self._stopping, self._supervisor = threading.Event(), None
        self.command = self._entry_point() + [self.moved(it) for it in self.definition["command"] or ()]
        flags = re.sub("{free}", lambda _: str(stack.spare_ports.pop()), _MOVING_FLAGS.get(service, ""))
        self.command += flags.format(port=stack.port(service)).split()

    def moved(self, text):
        """The text with this container's addresses and paths as they are on this machine."""

        def address(found):
            peer = self.stack.model["services"][found[1]]
            assert peer["networks"].keys() & self.definition["networks"], (
                f"{self.name} cannot reach {found[1]}"
            )
            assert int(found[2] or PORTS[found[1]]) == PORTS[found[1]], f"nothing listens at {found[0]}"
            return f"{LOOPBACK}:{self.stack.port(found[1])}"

        text = self.stack.moved(text).replace("0.0.0.0", LOOPBACK)
        text = re.sub(rf"(?:(?<=://)|(?<=@))({'|'.join(PORTS)})(?::(\d+))?(?![\w:])", address, text)
        targets = "|".join(map(re.escape, self.mounts))
        return re.sub(rf"(?<![\w/:])({targets})\b", lambda found: str(self.mounts[found[1]]), text)

    def _mount(self):
        files = {}
        for config in self.definition.get("configs", ()):
            files[config["target"]] = self.stack.model["configs"][config["source"]]["content"]
        for volume in self.definition.get("volumes", ()):
            if volume["type"] == "bind":
                files[volume["target"]] = Path(volume["source"]).read_text()
            else:
                self.mounts[volume["target"]] = self.stack.folder / "volumes" / volume["source"]
                self.mounts[volume["target"]].mkdir(parents=True, exist_ok=True)
        for target, text in files.items():
            self.mounts[target] = self.home / target.lstrip("/")
            self.mounts[target].parent.mkdir(parents=True, exist_ok=True)
            self.mounts[target].write_text(self.moved(text))

    def _entry_point(self):
        """What the two images of others do with a command."""
        if self.service == "object-store":
            return ["weed"]
        if self.service != "postgres":
            return []
        user, data = self.env["POSTGRES_USER"], self.mounts[_POSTGRES_DATA]
        self.env |= {"PGDATA": str(data), "PGHOST": LOOPBACK, "PGPORT": str(self.stack.port("postgres"))}
        if os.getuid() == 0:  # as which PostgreSQL refuses to run
            self.account = {"user": "nobody", "extra_groups": []}
            shutil.chown(data, "nobody")
        (password := self.home / "password").write_text(self.env["POSTGRES_PASSWORD"])
        self.run("initdb", f"--username={user}", f"--pwfile={password}", "--auth=scram-sha-256", "--no-sync")
        self.run("postgres", "--single", "postgres", input=f"CREATE DATABASE {user}")
        return ["postgres"]

    def run(self, *command, status=0, **options):
        """As `docker compose exec`. Returns what it printed, or None if it failed and `status` is None."""
        options = {"env": self.env, "cwd": self.home} | self.account | options
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert status in (None, done.returncode), f"{command} in {self.name}:\n{done.stdout}{done.stderr}"
        return None if status is None and done.returncode else done.stdout

    def is_healthy(self):
        kind, *command = self.definition["healthcheck"]["test"]
        assert kind == "CMD" and not self.exits, f"{self.name} has ended"
        return self.run(*map(self.moved, command), status=None) is not None

    def start(self):
        self._stopping.clear()
        self._launch()
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)
        self._supervisor.start()

    def _launch(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.env, cwd=self.home, stdout=log, stderr=log, **self.account
            )

    def _supervise(self):
        while not self._stopping.wait(0.5):
            if self.process.poll() is not None:
                self.exits += 1
                if self.definition.get("restart") != "unless-stopped" or self._stopping.wait(
                    _RESTART_PAUSE_S
                ):
                    return
                self._launch()

    def stop(self):
        """As Docker does it. Returns whether the process ended by itself within its grace period."""
        self._stopping.set()
        self._supervisor.join()
        processes = self.processes()
        # PostgreSQL's image asks for SIGINT, its fast shutdown.
        self.process.send_signal(signal.SIGINT if self.service == "postgres" else signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_seconds(self.definition.get("stop_grace_period", "10s")))
        has_ended = self.process.poll() is not None
        kill_tree(self.process)
        for process in processes:  # a container's end is that of all that runs in it
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return has_ended

    def processes(self):
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                main = psutil.Process(self.process.pid)
                return [main, *main.children(recursive=True)]
        return []


def _seconds(duration):
    return sum(int(count) * {"m": 60, "s": 1}[unit] for count, unit in re.findall(r"(\d+)([ms])", duration))


class Stack(ExitStack):
    """The Compose project, with its volumes and logs in `folder`. Leaving it stops every service."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.containers, self.spare_ports = folder, {}, free_ports(20)
        self._ports = {port: self.spare_ports.pop() for port in PORTS.values()}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        if missing := [name for name in PROGRAMS if not shutil.which(name, path=path)]:
            raise SystemExit(f"Not on PATH: {', '.join(missing)}. `make check-stack` fetches the rarer ones.")
        # Nothing else of the caller's comes in, and no S3 client can turn to a cloud or a metadata service.
        self.host_env = {name: os.environ[name] for name in ("PYTHONPATH", "LANG") if name in os.environ} | {
            "PATH": path,
            "HOME": str(folder),
            "AWS_ENDPOINT_URL": self.url("object-store"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def port(self, service):
        return self._ports.get(PORTS.get(service))

    def url(self, service):
        return f"http://{LOOPBACK}:{self.port(service)}"

    def moved(self, text):
        def address(found):
            return f"{LOOPBACK}:{self._ports[int(found[1])]}"

        return re.sub(r"(?:127\.0\.0\.1|localhost):(\d+)", address, text)

    def up(self, env_file):
        """As `docker compose up -d`, it returns once the last service has been started."""
        render = ["docker-compose", "-f", INFRA / "compose.yaml", "--env-file", env_file, "config"]
        self.model = json.loads(subprocess.check_output([*render, "--format", "json"], env=self.host_env))
        waiting = dict(self.model["services"])
        while waiting:
            for service, definition in list(waiting.items()):
                if all(self._has_met(*it) for it in definition.get("depends_on", {}).items()):
                    self._create(service, waiting.pop(service).get("deploy", {}).get("replicas", 1))
            time.sleep(2 * bool(waiting))

    def _has_met(self, service, need):
        container = self.containers.get(service)
        return container and (need["condition"] == "service_started" or container.is_healthy())

    def _create(self, service, replicas):
        for name in [service] if replicas == 1 else [f"{service}-{it + 1}" for it in range(replicas)]:
            container = self.containers[name] = Container(self, service, name)
            container.start()
            self.callback(container.stop)

    def restart(self, service):
        container = self.containers[service]
        assert container.stop(), f"{service} had to be killed"
        container.start()
        if "healthcheck" in container.definition:
            wait_for(container.is_healthy, pause=1)

    def addresses(self):
        """Every address that a service listens on or is connected to."""
        found = set()
        for process in (it for container in self.containers.values() for it in container.processes()):
            with suppress(psutil.NoSuchProcess):
                found |= {end.ip for it in process.net_connections() for end in (it.laddr, it.raddr) if end}
        return found
