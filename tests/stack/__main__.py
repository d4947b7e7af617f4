"""`make check-stack`: start the Compose stack's services, and follow docs/containers.md."""

import argparse
import csv
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pandas as pd
import pytest
import s3fs
from distributed import Client

import nilm_etl
from nilm_etl.simulation import Pilot
from nilm_etl.sources import list_recordings
from nilm_flows.alerts import EVENT
from nilm_models.model.promotions import read_registry
from tests.servers import PrefectApi, wait_for
from tests.stack.compose import INFRA, LOOPBACK, Stack

MANUAL = (INFRA.parent / "docs" / "containers.md").read_text()
PILOT = Pilot(homes=2, nights=2, seconds=60, appliances=("Kettle", "Fridge", "Microwave"))
HEALTHY, FAULTY = PILOT.sites  # the second has a reversed clamp
_LONGEST_S = 900  # for any one thing, such as a training that first compiles its kernels


def until(condition):
    return wait_for(condition, seconds=_LONGEST_S, pause=1)


class StackOperator:
    """Each public method is a step, and its docstring says what the step shows."""

    def __init__(self, stack):
        self.stack, self.folder = stack, stack.folder

    def start(self):
        """Every service starts, and the bucket can be made straight away."""
        self._shell(re.search(r"^\(umask.*?^END$", MANUAL, re.M | re.S)[0])
        self.secrets = dict(line.split("=") for line in (self.folder / ".env").read_text().split())
        self.stack.up(self.folder / ".env")
        self._follow_manual("-X PUT")
        self.store = self._store(self.secrets["S3_ACCESS_KEY"], self.secrets["S3_SECRET_KEY"])
        self.prefect = PrefectApi(f"{self.stack.url('prefect')}/api", self.secrets["PREFECT_LOGIN"])
        until(lambda: self.prefect.api.post("work_pools/nilm/workers/filter").text.count("ONLINE"))
        assert "<html" in httpx.get(self.stack.url("prefect")).text
        assert httpx.post(f"{self.stack.url('prefect')}/api/flows/filter").status_code == 401

    def first_model(self):
        """The two flows make a first model, and the service comes up with it."""
        self._deliver_appliances(seed=0)
        self._deliver_mains(night=0)
        self._follow_manual("nilm-nightly/default")
        self._follow_manual("nilm-weekly/default")
        assert "was promoted" in self.prefect.summary("nilm-weekly-default")
        until(lambda: self._served_version() == self._current_version())
        self.stack.containers["service"].exits = 0
        kettle = self._get("examples/kettle").json()
        assert self._call("POST", "identify", json=kettle).json()["predicted"] == "Kettle"

    def scheduled_night(self):
        """After restarts of PostgreSQL and Dask's scheduler, the schedule's next run works on the cluster."""
        for service in ("postgres", "dask-scheduler"):
            self.stack.restart(service)
        self._deliver_appliances(seed=1)
        self._deliver_mains(night=1)
        with Client(f"tcp://{LOOPBACK}:{self.stack.port('dask-scheduler')}") as cluster:
            cluster.wait_for_workers(2, timeout=_LONGEST_S)
            for name in ("dask-worker-1", "dask-worker-2"):  # they end with their scheduler
                self.stack.containers[name].exits = 0
            self._bring_forward("nilm-nightly")
            assert all(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())
        assert self.store.exists("nilm/scores.parquet")
        assert [event["payload"]["site"] for event in self.prefect.events(EVENT)] == [FAULTY]

    def history(self):
        """A site's key reads that site's true energy, and the service's S3 key only reads the lake."""
        assert [it["site"] for it in json.loads(self._follow_manual("/sites"))["sites"]] == PILOT.sites
        keys = csv.DictReader(self._follow_manual("keys add").splitlines())
        self.keys = {json.loads(row["sites"])[0]: row["key"] for row in keys}
        until(lambda: self._get("sites", self.keys[HEALTHY]).is_success)
        self._check_energy()
        assert self._get(f"sites/{FAULTY}/energy", self.keys[HEALTHY]).status_code == 404
        assert "reversed" in self._get(f"sites/{FAULTY}/health").text
        reader = self._store("nilm-reader", self.secrets["S3_READER_KEY"])
        for forbidden in (
            lambda: reader.pipe_file("nilm/lake/mine", b""),
            lambda: reader.rm_file("nilm/lake/lake.json"),
            lambda: reader.cat_file("nilm/scores.parquet"),
        ):
            with pytest.raises(PermissionError):
                forbidden()

    def retraining(self):
        """The schedule's next retraining promotes a model, which the running service takes up."""
        before = self._served_version()
        self._bring_forward("nilm-weekly")
        assert self._current_version() != before, self.prefect.summary("nilm-weekly-default")
        until(lambda: self._served_version() == self._current_version())

    def erasure(self):
        """An erased site leaves the service, and all of Prefect's database but its events."""
        assert {"artifact", "log"} < self._tables_naming(FAULTY)
        self._follow_manual("nilm erase")
        until(lambda: self._get(f"sites/{FAULTY}/health").status_code == 404)
        wait_for(lambda: self._tables_naming(FAULTY) <= {"events", "event_resources"}, seconds=30, pause=1)

    def restarts(self):
        """History outlasts restarts of the store and the service. Nothing has crashed, or left loopback."""
        for service in ("object-store", "service"):
            self.stack.restart(service)
        until(lambda: self._served_version() == self._current_version())
        self._check_energy()
        assert [name for name, it in self.stack.containers.items() if it.exits] == []
        assert self.stack.addresses() == {LOOPBACK}

    def _follow_manual(self, part):
        """Run the manual's one command that holds this text."""
        [line] = re.findall(rf"^(?:curl|docker compose exec) .*{part}.*", MANUAL, re.M)
        if line.startswith("curl"):
            return self._shell(f"source .env; {self.stack.moved(line)}")
        service, *command = shlex.split(line)[3:]
        return self.stack.containers[service].run(*command, timeout=_LONGEST_S)

    def _shell(self, script):
        return subprocess.check_output(["bash", "-ec", script], cwd=self.folder, env=self.stack.host_env)

    def _store(self, key, secret):
        url = self.stack.url("object-store")
        return s3fs.S3FileSystem(key=key, secret=secret, endpoint_url=url, use_listings_cache=False)

    def _upload(self, folder):
        self.store.put(f"{folder}/", f"nilm/archive/{folder.name}", recursive=True)

    def _deliver_appliances(self, seed):
        folder = self.folder / f"appliances-{seed}"
        nilm_etl.simulate(folder, sites=5, appliances=PILOT.appliances, seconds=0.5, seed=seed)
        self._upload(folder)

    def _deliver_mains(self, night):
        """The stack's settings have no path pattern, so each night gets a manifest."""
        deliveries = self.folder / "deliveries"
        folder = PILOT.deliver(deliveries, night).folder
        rows = [
            {"path": Path(it.origin).relative_to(folder), **vars(it.options), "path_pattern": None}
            for it in list_recordings(deliveries, PILOT.options)
            if Path(it.origin).is_relative_to(folder)
        ]
        pd.DataFrame(rows).dropna(axis="columns").to_csv(folder / "manifest.csv", index=False)
        self._upload(folder)

    def _bring_forward(self, flow):
        """Make the next run that the server has scheduled due now, and wait for it."""
        wanted = {"deployment_id": {"any_": [self.prefect.deployment(flow)["id"]]}}
        wanted |= {"tags": {"all_": ["auto-scheduled"]}, "state": {"type": {"any_": ["SCHEDULED"]}}}
        query = {"flow_runs": wanted, "sort": "EXPECTED_START_TIME_ASC"}
        run = until(lambda: self.prefect.api.post("flow_runs/filter", json=query).json())[0]["id"]
        due = {"type": "SCHEDULED", "state_details": {"scheduled_time": datetime.now(UTC).isoformat()}}
        self.prefect.api.post(f"flow_runs/{run}/set_state", json={"state": due, "force": True})
        self.prefect.finish(run, pause=1)

    def _call(self, method, path, key=None, **options):
        headers = {"Authorization": f"Bearer {key or self.secrets['NILM_API_KEY']}"}
        url = f"{self.stack.url('service')}/{path}"
        return httpx.request(method, url, headers=headers, timeout=_LONGEST_S, **options)

    def _get(self, path, key=None):
        return self._call("GET", path, key)

    def _served_version(self):
        with suppress(httpx.TransportError):
            return self._get("model").json().get("version")
        return None

    def _current_version(self):
        return read_registry(self.stack.containers["service"].mounts["/models"]).current

    def _check_energy(self):
        answer = self._get(f"sites/{HEALTHY}/energy", self.keys[HEALTHY]).raise_for_status()
        found = pd.DataFrame(answer.json()["energy"]).groupby("appliance").energy_wh.sum()
        true = PILOT.energy.query("site == @HEALTHY").groupby("appliance").energy_wh.sum()
        assert found.sum() == pytest.approx(true.sum(), rel=0.005), (found, true)
        assert found["Kettle"] == pytest.approx(true["Kettle"], rel=0.03), (found, true)

    def _tables_naming(self, site):
        postgres = self.stack.containers["postgres"]
        env = postgres.env | {"PGPASSWORD": self.secrets["POSTGRES_PASSWORD"]}
        dump = postgres.run("pg_dump", "--username=prefect", "--data-only", env=env)
        tables = re.findall(r"^COPY public\.(\S+)(.*?)^\\\.$", dump, re.M | re.S)
        return {name for name, rows in tables if site in rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", help="in place of the settings' own, such as quick")
    recipe = parser.parse_args().recipe
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped"))
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    (folder := Path(tempfile.mkdtemp(prefix="nilm-stack-"))).chmod(0o711)  # PostgreSQL may be another user
    print(f"The logs are in {folder}, which stays if a step fails.", flush=True)
    with Stack(folder) as stack:
        stack.host_env |= {"NILM_WEEKLY__RECIPE": recipe} if recipe else {}
        operator = StackOperator(stack)
        for name, step in vars(StackOperator).items():
            if not name.startswith("_"):
                started = time.monotonic()
                step(operator)
                print(f"ok {time.monotonic() - started:4.0f} s  {step.__doc__}", flush=True)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
