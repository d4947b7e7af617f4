"""Packaging, starting, access and stopping, as an operator meets them."""

import io
import json
import os
import socket
import subprocess
import tarfile

import httpx
import pandas as pd
import psutil
import pytest
import yaml

from benchmarks.harness import NILM
from benchmarks.http_load import BENTOML, LOOPBACK, post, running
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_models.registry import promote
from nilm_serving import package
from tests.models.fleet.made_up import energy_rows, health_rows, lake_of, store
from tests.serving.conftest import hide_unpinned

NOT_THIS_MACHINE = "192.0.2.1"  # reserved for documentation, so it could not be listened on anyway


def test_the_bento_holds_the_model_the_code_and_only_pinned_serving_requirements(bento):
    requirements = (bento.path / "env/python/requirements.txt").read_text().split()
    assert all("==" in line for line in requirements)
    assert {"bentoml", "onnxruntime", "llvmlite"} < {line.partition("==")[0] for line in requirements}
    with tarfile.open(bento.file) as archive:
        names = {os.path.normpath(name) for name in archive.getnames()}
    assert {"src/model/model.json", "src/nilm_etl/core/jit.py", "src/nilm_serving/page/index.html"} < names
    assert not [name for name in names if name.endswith((".pyc", ".nbi", ".nbc", ".pkl"))]
    assert [file.name for file in bento.file.parent.iterdir()] == [bento.file.name]
    assert "BENTOML_HOST=0.0.0.0" in (bento.path / "env/docker/Dockerfile").read_text()


def test_packaging_takes_urls_and_replaces_its_own_earlier_output(nilm, trained, bento, bucket, tmp_path):
    promote(trained.model, f"{bucket}/registry")
    home, out = {"BENTOML_HOME": str(tmp_path / "bentoml")}, Storage.at(f"{bucket}/out")
    out.write(bento.file.name, bento.file.read_bytes())
    for options in (["--model", trained.model], ["--model", f"{bucket}/registry", "--out", out]):
        assert f"bentoml serve {bento.tag}" in nilm("package", *options, env=home, cwd=tmp_path).stdout
    assert out.read(bento.file.name) != bento.file.read_bytes()
    with tarfile.open(fileobj=io.BytesIO(out.read(bento.file.name))) as archive:
        assert "src/model/model.json" in map(os.path.normpath, archive.getnames())
    assert [each.name for each in tmp_path.iterdir()] == ["bentoml"]


def bento_of(description):
    file, member = io.BytesIO(), tarfile.TarInfo("./bento.yaml")
    member.size = len(description)
    with tarfile.open(fileobj=file, mode="w:xz") as archive:
        archive.addfile(member, io.BytesIO(description))
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [b"my notes", bento_of(b"labels: {team: other}"), bento_of(b"[oops"), bento_of(b"")[:40]],
    ids=["text", "another's", "damaged", "cut short"],
)
def test_packaging_refuses_to_replace_another_file(trained, bento, tmp_path, content):
    file = tmp_path / bento.file.name
    file.write_bytes(content)
    with pytest.raises(InputError, match="not an earlier output"):
        package(trained.model, out=tmp_path)
    assert file.read_bytes() == content


def test_packaging_refuses_to_replace_another_bento_of_the_same_tag(trained, bento, tmp_path, monkeypatch):
    theirs = tmp_path / "bentos" / bento.tag.replace(":", "/") / "bento.yaml"
    theirs.parent.mkdir(parents=True)
    text = yaml.safe_dump(yaml.safe_load((bento.path / "bento.yaml").read_text()) | {"labels": {}})
    theirs.write_text(text)
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path))
    with pytest.raises(InputError, match="did not build"):
        package(trained.model)
    assert theirs.read_text() == text


@pytest.mark.parametrize("command", ["package", "serve"])
def test_a_folder_that_is_no_model_is_refused(nilm, tmp_path, command):
    assert str(tmp_path) in nilm(command, "--model", tmp_path, status=2).stderr


def test_a_plain_bentoml_serve_listens_on_loopback_only(served):
    connections = [each for process in served.processes() for each in process.net_connections()]
    assert {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN} == {LOOPBACK}


def test_neither_command_starts_on_another_address_without_a_key(nilm, trained, bento):
    blank = {"NILM_API_KEY": " , "}
    refused = nilm("serve", "--model", trained.model, "--host", NOT_THIS_MACHINE, status=2, env=blank)
    assert "needs an API key" in refused.stderr
    as_in_the_container = os.environ | {"BENTOML_HOST": NOT_THIS_MACHINE}
    refused = subprocess.run(
        [BENTOML, "serve", bento.tag], env=as_in_the_container, capture_output=True, text=True
    )
    assert (refused.returncode, "needs an API key" in refused.stderr) == (2, True), refused.stderr


def test_a_port_in_use_is_named(nilm, trained):
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in nilm("serve", "--model", trained.model, "--port", port, status=2).stderr


def lake_with_history(folder, url):
    times = pd.date_range("2024-03-01", periods=3, freq="min", tz="UTC")
    lake, energy = lake_of(folder, {"home": times[-1]}), energy_rows("home", times, {"always_on": (60, 1)})
    store(lake, "home", energy, health_rows("home", None, energy, "2024-03-01"))
    for name in lake.files(""):
        if not name.startswith("."):
            Storage.at(url).write(name, lake.read(name))
    return url


def finish_a_request_across_sigterm(server, request):
    """The server has begun the request once it says `100 Continue`, and stopping once it closes `idle`."""
    head, _, body = request.partition(b"\r\n\r\n")
    address = (LOOPBACK, server.port)
    with socket.create_connection(address, 60) as busy, socket.create_connection(address, 60) as idle:
        busy.sendall(head + b"\r\nExpect: 100-continue\r\n\r\n")
        assert b" 100 " in busy.recv(4096)
        server.process.terminate()
        assert idle.recv(1) == b""
        busy.sendall(body)
        return busy.makefile("rb").read()


@pytest.mark.parametrize("launcher", ["nilm", "bentoml"])
def test_a_key_guards_the_service_half_a_header_is_dropped_and_sigterm_lets_requests_finish(
    launcher, trained, bento, served, bucket, tmp_path
):
    promote(trained.model, f"{bucket}/registry")
    command = (
        [NILM, "serve", "--model", f"{bucket}/registry"]
        if launcher == "nilm"
        else [BENTOML, "serve", bento.path]
    )
    env = {"NILM_API_KEY": "old, new", "NILM_CORS_ORIGINS": "https://app.example"}
    env["BENTOML_HOME"] = str(tmp_path / "bentoml")
    env["NILM_SERVICE_LAKE"] = lake_with_history(tmp_path, f"{bucket}/lake")
    if launcher == "bentoml":
        hide_unpinned(bento.path / "env/python/requirements.txt", tmp_path)
        env["PYTHONPATH"] = str(tmp_path)
    with (
        (tmp_path / "log").open("wb") as log,
        running(*command, log=log, env=env) as server,
        httpx.Client(base_url=server.url, trust_env=False, headers={"X-API-Key": "new"}) as client,
    ):
        processes = server.processes()
        with socket.create_connection((LOOPBACK, server.port), 60) as stalled:
            stalled.sendall(b"POST /identify HTTP/1.1\r\nHo")
            assert stalled.recv(1) == b""
        assert client.get("/model", headers={"X-API-Key": ""}).status_code == 401
        assert client.get("/docs/", headers={"X-API-Key": ""}, follow_redirects=True).is_success
        assert client.post("/identify", json=client.get("/examples/kettle").json()).is_success
        assert 'nilm_answers_total{predicted="Kettle",unknown="false"} 1' in client.get("/metrics").text
        assert client.get("/sites").json()["sites"][0]["site"] == "home"
        assert client.get("/sites/home/energy?timezone=Asia/Kathmandu").json()["energy"][0]["energy_wh"] == 3
        assert client.post("/identify?site=home", json=client.get("/examples/kettle").json()).is_success
        preflight = {
            "X-API-Key": "",
            "Origin": "https://app.example",
            "Access-Control-Request-Method": "POST",
        }
        assert client.options("/identify", headers=preflight).is_success
        table = client.get("/examples/captures.parquet").content
        request = post("/identify/bulk", table, "application/octet-stream")
        request = request.replace(b"\r\n", b"\r\nX-API-Key: old\r\nAccept: application/json\r\n", 1)
        answer = finish_a_request_across_sigterm(server, request)
        assert len(json.loads(answer.partition(b"\r\n\r\n")[2])["items"]) == 10
        assert server.process.wait(60) == 0
    assert not psutil.wait_procs(processes, timeout=30)[1]
    assert "Traceback" not in (tmp_path / "log").read_text()
