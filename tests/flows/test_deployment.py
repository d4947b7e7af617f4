"""Deployments on a real Prefect server, run by a real worker."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest

from nilm_etl import simulate, simulate_mains
from nilm_etl.simulation.meters import simulate_meter_export
from nilm_models.registry import read_registry

PREFECT = Path(sys.executable).with_name("prefect")
SETTINGS = """
source = "archive"
timezone = "Europe/Madrid"
retries = 1
retry_delay_seconds = 0
[weekly]
recipe = "quick"
[disaggregation]
source = "mains"
out = "energy"
[patterns]
files = ["office.csv"]
out = "patterns"
"""


class Server:
    def __init__(self, url, folder):
        self.api = httpx.Client(base_url=url, timeout=60, auth=("admin", "dummy"))
        self.env = {
            "PREFECT_API_URL": url,
            "PREFECT_HOME": str(folder / "prefect"),
            "PREFECT_API_AUTH_STRING": "admin:dummy",
            "PREFECT_SERVER_API_AUTH_STRING": "admin:dummy",
        }
        self.folder = folder

    def answers(self):
        try:
            return self.api.get("health").is_success
        except httpx.TransportError:
            return False

    def deployment(self, flow, name="default"):
        return self.api.get(f"deployments/name/{flow}/{name}").raise_for_status().json()

    def start(self, flow, name="default"):
        path = f"deployments/{self.deployment(flow, name)['id']}/create_flow_run"
        return self.api.post(path, json={}).raise_for_status().json()["id"]

    def work(self, *runs):
        """Let a worker take what is due, and return the runs' final states."""
        command = [PREFECT, "worker", "start", "--pool", "nilm", "--run-once"]
        subprocess.run(command, env=os.environ | self.env, check=True, capture_output=True)
        return [self.api.get(f"flow_runs/{run}").json()["state"]["type"] for run in runs]

    def summary(self, key):
        return self.api.get(f"artifacts/{key}/latest").raise_for_status().json()["data"]

    def log(self, run):
        found = self.api.post("logs/filter", json={"logs": {"flow_run_id": {"any_": [run]}}})
        return "\n".join(line["message"] for line in found.json())


@pytest.fixture(scope="module")
def server(tmp_path_factory, nilm):
    folder = tmp_path_factory.mktemp("deployed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Server(f"http://127.0.0.1:{port}/api", folder)
    # With no scheduler, a test at two in the morning gets no run that it did not ask for.
    quiet = {"PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false", "PREFECT_SERVER_UI_ENABLED": "false"}
    command = [PREFECT, "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | server.env | quiet, stdout=subprocess.DEVNULL) as process:
        try:
            simulate(folder / "archive", sites=6, appliances=["Kettle", "Fan", "Laptop"], seconds=0.5)
            simulate_mains(folder / "mains", seconds=60, appliances=["Kettle"])
            simulate_meter_export(folder / "office.csv", months=2)
            (folder / "nilm.toml").write_text(SETTINGS)
            while not server.answers():
                assert process.poll() is None
                time.sleep(0.3)
            nilm("deploy", env=server.env, cwd=folder)
            yield server
        finally:
            process.terminate()


def test_deployments_have_their_schedules_and_cannot_overlap(server):
    for flow, cron in (("nilm-nightly", "0 2 * * *"), ("nilm-weekly", "0 4 * * 0")):
        deployment = server.deployment(flow)
        [schedule] = deployment["schedules"]
        assert (schedule["schedule"]["cron"], schedule["schedule"]["timezone"]) == (cron, "Europe/Madrid")
        assert deployment["global_concurrency_limit"]["limit"] == 1
        assert deployment["parameters"]["settings"]["lake"] == str(server.folder / "lake")


def test_a_worker_runs_every_flow_and_a_single_command_becomes_one(server, nilm):
    nilm("ingest", "archive", "--lake", "lake", env=server.env, cwd=server.folder)
    assert "36 added" in server.summary("nilm-ingest")

    assert server.work(server.start("nilm-weekly"), server.start("nilm-patterns")) == ["COMPLETED"] * 2
    assert "was promoted" in server.summary("nilm-weekly-default")
    assert (server.folder / "patterns" / "transitions.parquet").exists()

    runs = [server.start(flow) for flow in ("nilm-nightly", "nilm-nightly", "nilm-disaggregation")]
    states = server.work(*runs)
    assert sorted(states[:2]) == ["CANCELLED", "COMPLETED"] and states[2] == "COMPLETED"
    assert "36 unchanged" in server.summary("nilm-nightly-default")
    assert "36 scored" in server.log(runs[states.index("COMPLETED")])
    scores = pd.read_parquet(server.folder / "scores.parquet")
    assert (scores.predicted == scores.label).all()
    assert set(scores.model_version) == {read_registry(server.folder / "models").current}
    assert "Kettle" in set(pd.read_parquet(server.folder / "energy" / "energy.parquet").appliance)


def test_a_step_past_its_time_out_is_retried_and_then_fails(server, nilm):
    (server.folder / "hasty.toml").write_text(
        'name = "hasty"\nsource = "archive"\nlake = "other-lake"\nretries = 1\nretry_delay_seconds = 0\n'
        "[nightly]\ntimeout_hours = 0.0000003"
    )
    nilm("deploy", "--settings", server.folder / "hasty.toml", env=server.env)
    run = server.start("nilm-nightly", "hasty")
    assert server.work(run) == ["FAILED"]
    assert "Retry 1/1" in server.log(run)
    assert "Did not finish" in server.summary("nilm-nightly-hasty")


def test_a_section_taken_out_is_paused_and_resumes_when_put_back(server, nilm):
    for text, paused in ((SETTINGS.split("[patterns]")[0], True), (SETTINGS, False)):
        (server.folder / "nilm.toml").write_text(text)
        nilm("deploy", env=server.env, cwd=server.folder)
        assert server.deployment("nilm-patterns")["paused"] is paused


def test_a_wrong_login_is_named(server, nilm):
    env = server.env | {"PREFECT_API_AUTH_STRING": "admin:wrong"}
    assert "answers 401" in nilm("deploy", env=env, cwd=server.folder, status=2).stderr


LEAKY_STEP = """
from nilm_flows.runtime import run_as_flow

def work():
    try:
        raise KeyError("https://ana:hunter%d@127.0.0.1/a.csv" % 2)
    except KeyError as error:
        raise RuntimeError("403 from https://127.0.0.1/a.csv?token=hunter%d" % 2) from error

try:
    run_as_flow("leaky", {"read": work})
except OSError as error:
    print(error)
"""


def test_prefect_stores_no_credentials_from_an_error(server):
    printed = subprocess.check_output([sys.executable, "-c", LEAKY_STEP], env=os.environ | server.env)
    assert printed.decode().splitlines() == ["RuntimeError: 403 from https://127.0.0.1/a.csv"]
    for kind in ("logs", "flow_runs", "task_runs"):
        stored = server.api.post(f"{kind}/filter", json={}).text
        assert "hunter2" not in stored
    assert "403 from" in server.api.post("flow_runs/filter", json={}).text


WAITING_FLOW = """
import signal, time
from nilm_flows.runtime import run_as_flow

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    run_as_flow("waiting", {"wait": lambda: (print(flush=True), time.sleep(600))})
except KeyboardInterrupt:
    raise SystemExit(130)
"""


@pytest.mark.parametrize(("send", "stop"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_stopped_run_is_quiet_and_leaves_no_embedded_server(send, stop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", WAITING_FLOW], text=True, **pipes) as process:
        process.stdout.readline()
        children = psutil.Process(process.pid).children()
        send(process.pid, stop)
        status = process.wait(120)
        left = psutil.wait_procs(children, timeout=10)[1]
        for child in left:
            child.kill()
        assert (status, len(children), left, process.stderr.read()) == (128 + stop, 1, [], "")


def test_deploy_without_a_server_says_what_to_do(nilm, tmp_path):
    (tmp_path / "nilm.toml").write_text('source = "archive"')
    assert "PREFECT_API_URL" in nilm("deploy", cwd=tmp_path, status=2).stderr
