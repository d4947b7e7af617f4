"""Deployments on a real Prefect server, run by a real worker."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pandas as pd
import psutil
import pytest

import nilm_etl
from nilm_etl import InputError, ingest, rename, simulate, simulate_mains
from nilm_etl.core.lock import exclusive
from nilm_etl.core.storage import Storage
from nilm_etl.simulation import Pilot, simulate_homes
from nilm_etl.simulation.meters import simulate_meter_export
from nilm_flows.settings import Job, Settings, read_settings
from nilm_models import disaggregate_lake, erase, health
from nilm_models.registry import read_registry
from tests.servers import PrefectServer, kill_tree, wait_for

ROOT = Path(__file__).parents[2]
PILOT = Pilot(homes=2, nights=2, seconds=60)
# As release 0.1.0 took them.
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


@pytest.fixture(scope="module")
def server(tmp_path_factory, nilm):
    folder = tmp_path_factory.mktemp("deployed")
    simulate(folder / "archive", sites=6, appliances=["Kettle", "Fan", "Laptop"], seconds=0.5)
    simulate_mains(folder / "mains", seconds=60, appliances=["Kettle"])
    simulate_meter_export(folder / "office.csv", months=2)
    (folder / "nilm.toml").write_text(SETTINGS)
    with PrefectServer(folder) as server:
        nilm("deploy", env=server.env, cwd=folder)
        yield server


@pytest.fixture
def connected(server):
    """Point this process at the server."""
    from prefect import settings
    from prefect.logging.handlers import APILogHandler

    url, login = server.env["PREFECT_API_URL"], server.env["PREFECT_API_AUTH_STRING"]
    with settings.temporary_settings(
        {settings.PREFECT_API_URL: url, settings.PREFECT_API_AUTH_STRING: login}
    ):
        yield
        APILogHandler().flush()


def deploy(server, name, text=""):
    import nilm_flows

    (path := server.folder / f"{name}.toml").write_text(f'name = "{name}"\nsource = "archive"\n{text}')
    nilm_flows.deploy(path)


def test_deployments_have_their_schedules(server):
    for flow, cron in (("nilm-nightly", "0 2 * * *"), ("nilm-weekly", "0 4 * * 0")):
        deployment = server.deployment(flow)
        [schedule] = deployment["schedules"]
        assert (schedule["schedule"]["cron"], schedule["schedule"]["timezone"]) == (cron, "Europe/Madrid")
        assert deployment["parameters"]["settings"]["lake"] == str(server.folder / "lake")


def run_as_deployed(server, name):
    """Load and call a flow as a worker's process does, but in this one, which has its imports already."""
    from prefect.flows import load_flow_from_entrypoint

    deployment = server.deployment(name)
    state = load_flow_from_entrypoint(deployment["entrypoint"])(**deployment["parameters"], return_state=True)
    assert state.is_completed()


def test_every_deployed_flow_runs_and_a_single_command_becomes_one(server, connected, nilm):
    """The tests of the pilot and of a recovery have a worker run the nightly flow."""
    nilm("ingest", "archive", "--lake", "lake", env=server.env, cwd=server.folder)
    assert "36 added" in server.summary("nilm-ingest")

    assert server.work(run := server.start("nilm-weekly")) == ["COMPLETED"]
    assert "was promoted" in server.summary("nilm-weekly-default") and "was promoted" in server.log(run)
    for flow in ("nilm-patterns", "nilm-nightly", "nilm-disaggregation"):
        run_as_deployed(server, flow)
    assert (server.folder / "patterns" / "transitions.parquet").exists()
    assert all(it in server.summary("nilm-nightly-default") for it in ("36 unchanged", "36 scored"))
    scores = pd.read_parquet(server.folder / "scores.parquet")
    assert (scores.predicted == scores.label).all()
    assert set(scores.model_version) == {read_registry(server.folder / "models").current}
    assert "Kettle" in set(pd.read_parquet(server.folder / "energy" / "energy.parquet").appliance)


@pytest.fixture
def webhook(server, connected, monkeypatch):
    """The messages that the manual's automation posts."""
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as receiver:
        Thread(target=receiver.serve_forever, daemon=True).start()
        monkeypatch.setenv("OPERATORS_WEBHOOK", f"http://127.0.0.1:{receiver.server_port}")
        exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "operations.md").read_text(), re.S)[1], {})
        yield messages
        receiver.shutdown()
        [automation] = (it for it in server.api.post("automations/filter").json() if "site" in it["name"])
        server.api.delete(f"automations/{automation['id']}")


def test_a_small_pilot_holds_every_figure_and_notifies_its_operators(server, webhook, tmp_path):
    from benchmarks.pilot import Plan, run_pilot

    pilot = Pilot(homes=5, nights=3, seconds=60)
    plan = Plan(models=(2,), kill=1, erasure=2, weekly=None, nights_kept=1)
    operator, checks = run_pilot(pilot, plan, server, tmp_path)
    assert [check for check in checks if not check.holds] == []
    assert operator.deleted > 20
    wait_for(lambda: len(webhook) >= 2, pause=0.2)
    assert sorted(text.partition(":")[0] for text in webhook) == [
        f"A problem at {it}" for it in pilot.faults.site
    ]


@pytest.fixture
def fleet(connected, tmp_path, monkeypatch):
    """The settings of two homes after their first night. The second has a reversed clamp."""
    monkeypatch.chdir(tmp_path)
    PILOT.deliver("deliveries", 0)
    settings = Settings(
        name="fleet", source="deliveries", source_options=PILOT.options, report={}, patterns={}
    )
    ingest(settings.source, settings.lake, options=PILOT.options)
    disaggregate_lake(settings.lake)
    return settings


def test_the_other_flows_work_on_a_lake_of_mains_with_no_model(server, fleet):
    from nilm_flows import scheduled

    for flow in (scheduled.weekly, scheduled.report, scheduled.patterns):
        flow(fleet)
    steps = {row["step"]: row["result"] for row in json.loads(server.summary("nilm-weekly-fleet"))}
    assert list(steps) == ["compact", "retrain"] and "Nothing was trained" in steps["retrain"]
    assert "site-101" in Path("report/report.html").read_text()
    assert set(pd.read_parquet("patterns/assignments.parquet").meter) == {"site-100", "site-101"}


def test_a_silent_fleet_is_reported_although_its_ingest_fails(server, fleet):
    from nilm_flows import scheduled

    health.mark_reported(fleet.lake, health.unreported(fleet.lake))
    shutil.rmtree(fleet.source)
    since_the_third_day = datetime.now(UTC) - datetime(2024, 3, 6, 12, tzinfo=UTC)
    fleet.nightly.overdue_hours = since_the_third_day / timedelta(hours=1)
    assert scheduled.nightly(fleet, return_state=True).is_failed()
    rows = json.loads(server.summary("nilm-nightly-fleet"))
    assert [row["step"] for row in rows] == ["alerts", "alerts", "ingest", "energy", "score"]
    assert "site-100" in rows[0]["result"] and "2024-03-05" in rows[0]["result"]
    assert "Did not finish" in rows[2]["result"]


def test_a_fleet_that_stops_all_at_once_raises_one_alert(server, fleet, monkeypatch):
    from nilm_flows import alerts, deliveries, scheduled

    def first_row():
        scheduled.nightly(fleet)
        return json.loads(server.summary("nilm-nightly-fleet"))[0]["result"]

    health.mark_reported(fleet.lake, health.unreported(fleet.lake))
    assert first_row() == "No site has a new problem."  # although its samples are years old
    monkeypatch.setattr(deliveries, "LONGEST_PAUSE", timedelta(0))
    assert first_row() == first_row() != "No site has a new problem."
    [event] = (it for it in server.events(alerts.EVENT) if it["payload"]["lake"] == fleet.lake)
    assert event["resource"]["prefect.resource.name"] == "every site"
    assert "No site has delivered newer mains recordings" in event["payload"]["problems"][0]
    PILOT.deliver(fleet.source, 1)
    assert "No site has delivered" not in first_row()


def test_runs_that_name_an_erased_site_are_deleted(server, fleet, monkeypatch):
    from prefect import flow

    from nilm_flows import scheduled, steps
    from nilm_flows.runtime import run_steps

    def run_saying(text, settings):
        recorded = flow(name="nilm-told")(
            lambda settings: run_steps({"say": lambda: text, "end": str}, summary_key="nilm-told")
        )
        run = str(recorded(settings, return_state=True).state_details.flow_run_id)
        wait_for(lambda: text in server.log(run), pause=0.1)
        return run

    def kept():
        return {
            name
            for name, run in runs.items()
            if server.log(run) or server.api.get(f"flow_runs/{run}").is_success
        }

    rename(fleet.lake, "site-101", odd := 'Flat "3" (Müller)')
    runs = {
        "first": run_saying(f"Site {odd}, channel L1", {"lake": fleet.lake}),
        "second": run_saying("night-1/site-100_b.flac is set aside", {}),
        "alike": run_saying("Site site-1000", {"lake": fleet.lake}),
        "of another fleet": run_saying("Site site-100", {"lake": "/elsewhere"}),
    }
    monkeypatch.setenv("PREFECT_API_URL", server.env["PREFECT_API_URL"])
    assert "Deleted from Prefect" in str(steps.after_erasure(fleet.lake, erase(fleet.lake, odd).names))
    assert kept() == runs.keys() - {"first"}
    assert "Flat" not in server.api.post("artifacts/filter").text

    erase(fleet.lake, "site-100")  # as from Python, or on a machine that knows no server
    for is_due in (True, False):
        scheduled.nightly(fleet)
        assert ('"erased sites"' in server.summary("nilm-nightly-fleet")) is is_due
    assert kept() == {"alike", "of another fleet"}


def test_a_fleet_of_plain_meters_needs_no_waveforms(server, connected, tmp_path, monkeypatch):
    from nilm_flows import alerts, scheduled

    monkeypatch.chdir(tmp_path)
    simulate_homes("exports", sites=2, seconds=3 * 86_400, interval_s=900, appliances=["Kettle"])
    pd.read_csv("exports/site-101.csv")[:48].to_csv("exports/site-101.csv", index=False)
    Path("exports/bad.csv").touch()
    settings = Settings(name="meters", readings={"source": "exports", "options": {"timezone": "UTC"}})
    scheduled.nightly(settings)
    steps = {row["step"]: row["result"] for row in json.loads(server.summary("nilm-nightly-meters"))}
    assert list(steps) == ["alerts", "readings"] and "at 2 sites" in steps["readings"]
    assert "bad.csv" in steps["readings"]
    [payload] = (
        it["payload"] for it in server.events(alerts.EVENT) if it["payload"]["lake"] == settings.lake
    )
    assert payload["site"] == "site-101" and "missing" in payload["problems"][0]
    scheduled.weekly(settings)
    assert "Nothing was trained" in server.summary("nilm-weekly-meters")


def test_an_alert_is_neither_lost_nor_sent_twice(server, fleet, monkeypatch):
    from nilm_flows import alerts

    lake = fleet.lake
    [problem] = health.unreported(lake)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="has not stored"):
        patch.setattr(alerts, "emit_event", lambda *_, **__: None)  # as when the server restarts
        patch.setattr(alerts, "CONFIRMATION_SECONDS", 0)
        alerts.send_alerts(lake)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(health, "mark_reported", lambda *_: sys.exit("killed"))
        alerts.send_alerts(lake)
    monkeypatch.setattr(alerts, "emit_event", lambda *_, **__: pytest.fail("sent twice"))
    assert str(alerts.send_alerts(lake)) == str(problem)
    assert str(alerts.send_alerts(lake)) == "No site has a new problem."
    [payload] = (it["payload"] for it in server.events(alerts.EVENT) if it["payload"]["lake"] == lake)
    assert payload == {"site": "site-101", "lake": lake, "problems": [str(problem)]}


def test_a_schedule_recovers_from_a_restart_of_the_server_and_a_killed_worker(server, connected, monkeypatch):
    from nilm_flows import monitoring, scheduled

    with monkeypatch.context() as patch:
        patch.setattr(monitoring, "LONGEST_SILENCE", timedelta(seconds=20))
        deploy(server, "unlucky", 'lake = "busy-lake"\n[weekly]\ncron = "* * * * * */10"')
        killed = server.start("nilm-nightly", "unlucky")
        with exclusive(Storage.at(server.folder / "busy-lake")), server.worker("--run-once") as worker:
            wait_for(lambda: "Waiting for another run" in server.log(killed), worker, pause=0.5)
            overlapping = scheduled.nightly(read_settings(server.folder / "unlucky.toml"), return_state=True)
            assert overlapping.is_cancelled()
            server.restart()
            kill_tree(worker)
        due = (datetime.now(UTC) - timedelta(minutes=1)).isoformat()
        forgotten = server.start(
            "nilm-weekly", "unlucky", state={"type": "SCHEDULED", "state_details": {"scheduled_time": due}}
        )
        wait_for(lambda: [server.state(killed), server.state(forgotten)] == ["CRASHED", "FAILED"], pause=1)
    deploy(server, "unlucky", 'lake = "busy-lake"')
    assert server.work(server.start("nilm-nightly", "unlucky")) == ["COMPLETED"]
    timers = {it["name"]: it["trigger"]["within"] for it in server.api.post("automations/filter").json()}
    assert timers["nilm-nightly/unlucky: end a run that has died"] == 600
    assert timers["nilm-weekly/unlucky: fail a run that is not started"] == 7 * 86_400


def test_a_run_that_gives_way_fails_once_none_has_succeeded_for_two_periods(server, connected, monkeypatch):
    from nilm_flows import scheduled

    monkeypatch.setenv("PREFECT__RUNTIME__DEPLOYMENT__ID", server.deployment("nilm-weekly")["id"])
    assert scheduled._give_way(Job(cron="0 4 * * 0")).is_cancelled()
    wait_for(lambda: scheduled._give_way(Job(cron="* * * * * *")).is_failed(), pause=1)


def test_deploying_again_frees_the_slot_of_release_0_1_0(server, connected):
    deploy(server, "upgraded")
    server.api.patch(
        f"deployments/{server.deployment('nilm-nightly', 'upgraded')['id']}", json={"concurrency_limit": 1}
    )
    assert server.deployment("nilm-nightly", "upgraded")["global_concurrency_limit"]["limit"] == 1
    automations = server.api.post("automations/filter").json()
    deploy(server, "upgraded")
    assert server.deployment("nilm-nightly", "upgraded")["global_concurrency_limit"] is None
    assert server.api.post("automations/filter").json() == automations  # an update would forget their timers


@pytest.mark.parametrize(
    ("cron", "hours"), [("0 2 * * *", 24), ("0 2 * * 1-5", 72), ("@monthly", 744), ("0 0 30 2 *", 168)]
)
def test_a_schedules_period_is_its_longest_gap(cron, hours):
    from nilm_flows.monitoring import period_of

    assert period_of(cron) == timedelta(hours=hours)


def test_a_step_past_its_time_out_is_retried_and_then_fails(server, fleet, monkeypatch):
    from nilm_flows import scheduled

    monkeypatch.setattr(nilm_etl, "compact", lambda *_, **__: wait_for(lambda: False))
    fleet.retries, fleet.retry_delay_seconds, fleet.weekly.timeout_hours = 1, 0, 0.2 / 3600
    state = scheduled.weekly(fleet, return_state=True)
    assert state.is_failed() and "Did not finish" in server.summary("nilm-weekly-fleet")
    wait_for(lambda: "Retry 1/1" in server.log(str(state.state_details.flow_run_id)), pause=0.2)


def test_a_section_taken_out_is_paused_and_resumes_when_put_back(server, connected):
    section = '[patterns]\nfiles = ["office.csv"]\nout = "patterns"'
    for text, paused in ((section, False), ("", True), (section, False)):
        deploy(server, "changing", text)
        assert server.deployment("nilm-patterns", "changing")["paused"] is paused


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("PREFECT_API_AUTH_STRING", "admin:wrong", "answers 401"),
        ("PREFECT_API_URL", "", "set PREFECT_API_URL"),
    ],
)
def test_deploy_names_a_wrong_login_or_a_missing_server(server, connected, setting, value, cause):
    from prefect import settings

    with (
        settings.temporary_settings({getattr(settings, setting): value}),
        pytest.raises(InputError, match=cause),
    ):
        deploy(server, "refused")


def test_prefect_stores_no_credentials_from_an_error(server, connected):
    from prefect.logging.handlers import APILogHandler

    from nilm_flows.runtime import run_as_flow

    secret = "hunter2"  # apart from the lines that a traceback quotes

    def work():
        try:
            raise KeyError(f"https://ana:{secret}@127.0.0.1/a.csv")
        except KeyError as error:
            raise RuntimeError(f"403 from https://127.0.0.1/a.csv?token={secret}") from error

    with pytest.raises(OSError, match=r"^RuntimeError: 403 from https://127\.0\.0\.1/a\.csv$"):
        run_as_flow("leaky", {"read": work})
    APILogHandler().flush()
    for kind in ("logs", "flow_runs", "task_runs"):
        query = {"flows": {"name": {"any_": ["leaky"]}}} if kind != "logs" else {"sort": "TIMESTAMP_DESC"}
        wait_for(lambda: "403 from" in server.api.post(f"{kind}/filter", json=query).text, pause=0.2)  # noqa: B023
        assert secret not in server.api.post(f"{kind}/filter", json=query).text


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
