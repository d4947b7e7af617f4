"""`nilm serve` as it is deployed: a registry, a lake and two workers, behind the manual's nginx."""

import re
import shutil
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pandas as pd
import pytest

from benchmarks.harness import NILM
from benchmarks.http_load import LOOPBACK, running
from nilm_etl.core.errors import InputError
from nilm_models.model import Model, load_model
from nilm_models.model.promotions import Promotion
from nilm_models.registry import promote, rollback
from nilm_serving import serve
from tests.conftest import absent
from tests.models.fleet.made_up import energy_rows, health_rows, lake_of, store
from tests.servers import free_ports, nginx, wait_for

MANUAL = Path(__file__).parents[2] / "docs" / "hosting.md"
SITE, OTHER = "Zebra 5%2F/дом", "../../Quagga"
WORKERS = 2


def client_of(server):
    return httpx.Client(
        base_url=server.url, headers={"X-API-Key": "the-own-key"}, trust_env=False, timeout=120
    )


def client_of_each_worker(server):
    by_worker = {}

    def connected_to_each():
        client = client_of(server)
        port = client.get("/livez").extensions["network_stream"].get_extra_info("client_addr")[1]
        [pid] = (
            process.pid
            for process in server.processes()
            if any(each.raddr and each.raddr.port == port for each in process.net_connections())
        )
        if by_worker.setdefault(pid, client) is not client:
            client.close()
        return len(by_worker) == WORKERS

    wait_for(connected_to_each, pause=0.1)
    return list(by_worker.values())


@pytest.fixture(scope="module")
def deployed(trained, tmp_path_factory, nilm):
    folder = tmp_path_factory.mktemp("deployed")
    times = pd.date_range("2024-03-01", periods=60, freq="min", tz="UTC")
    lake = lake_of(folder, dict.fromkeys((SITE, OTHER), times[-1]))
    for site in (SITE, OTHER):
        energy = energy_rows(site, times, {"always_on": (90, 1)})
        store(lake, site, energy, health_rows(site, None, energy, "2024-03-01"))
    key = nilm("keys", "add", "--lake", lake, "--site", SITE).stdout.splitlines()[1].split(",")[1]
    (registry := folder / "registry").mkdir()
    command = (NILM, "serve", "--model", registry, "--lake", lake, "--workers", WORKERS)
    env = {"NILM_API_KEY": "the-own-key", "NILM_ACCESS_LOG": "true"}
    with (folder / "service.log").open("wb") as log, running(*command, log=log, env=env) as server:
        with client_of(server) as client:
            no_model = {path: client.get(path) for path in ("/model", "/page/about", "/sites")}
            no_model["/identify"] = client.post("/identify", json={})
        promote(trained.model, registry)
        clients = client_of_each_worker(server)
        wait_for(
            lambda: {it.get("/examples/kettle").status_code for it in clients} == {200},
            seconds=300,
            pause=0.5,
        )
        for client in clients:
            client.close()
        yield SimpleNamespace(
            folder=folder, server=server, registry=registry, lake=lake, key=key, no_model=no_model
        )
    assert "Traceback" not in (folder / "service.log").read_text()


@pytest.fixture(scope="module")
def proxied(deployed, served):
    """Clients of the manual's configuration, and of nginx's defaults before a service that has no key."""
    if not shutil.which("nginx"):
        absent("nginx is not on PATH; `make test` installs it where apt-get is")
    folder, (port, careless_port) = deployed.folder, free_ports(2)
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem"
    )
    name = f"-subj /CN=nilm -addext subjectAltName=IP:{LOOPBACK}"
    subprocess.run(["openssl", *request.split(), *name.split()], cwd=folder, check=True, capture_output=True)
    [configuration] = re.findall(r"```nginx\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    configuration = re.sub("/etc/nilm|/var/log/nginx", str(folder), configuration)
    configuration = configuration.replace(":3000", f":{deployed.server.port}").replace(
        " 443", f" {LOOPBACK}:{port}"
    )
    configuration += (
        f"server {{ listen {LOOPBACK}:{careless_port}; location / {{ proxy_pass {served.url}; }} }}"
    )
    options = {
        "verify": ssl.create_default_context(cafile=folder / "certificate.pem"),
        "trust_env": False,
        "timeout": 120,
    }
    with (
        nginx(configuration, folder),
        httpx.Client(
            base_url=f"https://{LOOPBACK}:{port}", headers={"X-API-Key": deployed.key}, **options
        ) as client,
        httpx.Client(base_url=f"http://{LOOPBACK}:{careless_port}", **options) as careless,
    ):
        yield SimpleNamespace(client=client, careless=careless)


def test_a_proxy_with_its_defaults_does_not_open_a_service_that_has_no_key(proxied, service):
    assert service.get("/model").is_success
    refused = proxied.careless.get("/model")
    assert (refused.status_code, "proxy" in refused.json()["error"]) == (403, True)


def test_the_manuals_proxy_carries_every_call_and_nothing_logs_a_name_or_key(proxied, deployed):
    client, own = proxied.client, {"Authorization": "Bearer the-own-key"}
    path = f"/sites/{quote(SITE, safe='')}/energy"
    assert client.get(path).json()["energy"][0]["energy_wh"] == pytest.approx(90)
    assert client.get(path, headers={"X-API-Key": ""}).status_code == 401
    assert client.get("/sites/-/energy", params={"site": OTHER}).status_code == 404
    assert client.get("/sites/-/energy", params={"site": OTHER}, headers=own).json()["site"] == OTHER
    assert client.get("/sites/Zebra/nothing").status_code == 404
    assert client.get("/docs/", follow_redirects=True).is_success

    kettle = client.get("/examples/kettle").json()
    long = kettle | {name: kettle[name] * 60 for name in ("voltage", "current")}  # over nginx's usual 1 MB
    assert client.post("/identify", json=long | {"site": SITE}).json()["predicted"] == "Kettle"

    assert client.get("/metrics").status_code == 403
    metrics = client.get("/metrics", headers=own).text
    logs = [(deployed.folder / name).read_text() for name in ("service.log", "nilm.log", "nilm-errors.log")]
    assert 'endpoint="/sites/{site}/energy"' in metrics
    assert "path=/sites/{site}/energy" in logs[0]
    assert not re.search(f"Zebra|Quagga|the-own-key|{deployed.key}", "".join([metrics, *logs]))


def test_history_is_served_before_the_first_promotion(deployed, tmp_path):
    answers = deployed.no_model
    assert [row["site"] for row in answers["/sites"].json()["sites"]] == sorted((SITE, OTHER))
    assert answers["/page/about"].json()["model_version"] is None
    for refused in (answers["/model"], answers["/identify"]):
        assert refused.status_code == 404 and "no model yet" in refused.json()["error"]
    with pytest.raises(InputError, match="no such folder"):
        serve(tmp_path / "mistyped", lake=deployed.lake.url, port=0)
    with pytest.raises(InputError, match="nothing to serve"):
        serve(port=0)


def another_version(model, note):
    description = model.description.model_copy(update={"evaluation": {"note": note}})
    return Model(description.model_copy(update={"version": description.fingerprint()}), model.graphs, 1)


def test_every_worker_takes_up_promotions_and_rollbacks_and_no_request_is_dropped(deployed, trained, kettle):
    first = load_model(trained.model)
    second, log = another_version(first, "second"), deployed.folder / "service.log"
    clients = client_of_each_worker(deployed.server)

    def versions():
        answers = (client.post("/identify", json=kettle).raise_for_status() for client in clients)
        return {answer.json()["model_version"] for answer in answers}

    def keep_asking():
        with client_of(deployed.server) as client:
            while not done.wait(0.03):
                client.post("/identify", json=kettle).raise_for_status()

    done = Event()
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        try:
            index = promote(second, deployed.registry)
            wait_for(lambda: versions() == {second.version}, pause=0.1)

            shutil.copytree(trained.model, broken := deployed.registry / "versions" / "broken")
            next(broken.glob("*.onnx")).write_bytes(b"spoilt")
            index.promotions.append(Promotion(version="broken", time=index.promotions[-1].time))
            (deployed.registry / "registry.json").write_text(index.model_dump_json())
            wait_for(lambda: versions() and "does not match its checksum" in log.read_text(), pause=0.1)
            assert versions() == {second.version}

            rollback(deployed.registry)
            rollback(deployed.registry)
            wait_for(lambda: versions() == {first.version}, pause=0.1)
        finally:
            done.set()
        asking.result()
    for client in clients:
        client.close()


def test_with_a_lake_and_no_key_one_is_made_and_only_sites_need_it(deployed, trained, nilm, tmp_path):
    assert "no lake" in nilm("serve", "--model", trained.model, "--lake", tmp_path, status=2).stderr
    with (
        (tmp_path / "log").open("wb") as log,
        running(NILM, "serve", "--model", trained.model, "--lake", deployed.lake, log=log) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=120) as client,
    ):
        [key] = re.findall(r"nilm_[0-9a-f]{48}", (tmp_path / "log").read_text())
        assert (client.get("/model").status_code, client.get("/sites").status_code) == (200, 401)
        assert len(client.get("/sites", headers={"X-API-Key": key}).json()["sites"]) == 2
