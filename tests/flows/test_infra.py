"""The container, Compose and Kubernetes files, as far as they can be checked with no cluster."""

import json
import re
import shlex
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from nilm_flows.cli import app

INFRA = Path(__file__).parents[2] / "infra"
COMPOSE = yaml.safe_load((INFRA / "compose.yaml").read_text())
SERVICES = COMPOSE["services"]
IDENTITIES = json.loads(COMPOSE["configs"]["s3-keys"]["content"])["identities"]
RESOURCES = [
    resource
    for name in yaml.safe_load((INFRA / "kustomization.yaml").read_text())["resources"]
    for resource in yaml.safe_load_all((INFRA / name).read_text())
]


@pytest.mark.parametrize("resource", RESOURCES, ids=lambda it: f"{it['kind']}/{it['metadata']['name']}")
def test_manifests_match_the_kubernetes_schema(resource):
    assert kubernetes_validate.validate(resource, "1.33", strict=True)


def test_every_nilm_command_in_them_parses():
    pods = [it["spec"]["template"]["spec"] for it in RESOURCES if it["kind"] == "Deployment"]
    containers = [*SERVICES.values(), *(container for pod in pods for container in pod["containers"])]
    text = "\n".join(" ".join(container.get("command", [])) for container in containers)
    commands = re.findall(r"\bnilm (\w+) ([^&\n]*)", text)
    assert sorted(name for name, _ in commands) == ["deploy", "deploy", "serve", "serve"]
    for name, arguments in commands:
        typer.main.get_command(app).commands[name].make_context(name, shlex.split(arguments))


def test_kubernetes_runs_the_commands_that_compose_does():
    """`make check-stack` runs only Compose's. Kubernetes has no volume of models."""
    for deployment in (it for it in RESOURCES if it["kind"] == "Deployment"):
        [container] = deployment["spec"]["template"]["spec"]["containers"]
        command = [{"s3://nilm/models": "/models"}.get(word, word) for word in container["command"]]
        assert command == SERVICES[deployment["metadata"]["name"].removeprefix("nilm-")]["command"]


def test_compose_publishes_ports_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)


def test_the_object_store_offers_only_s3_and_reports_to_nobody():
    flags = dict(flag.partition("=")[::2] for flag in SERVICES["object-store"]["command"])
    assert [flags[name] for name in ("-ip.bind", "-master.telemetry")] == ["127.0.0.1", "false"]
    assert SERVICES["object-store"]["configs"] == [{"source": "s3-keys", "target": flags["-s3.config"]}]


def test_the_container_copies_only_what_exists_and_is_not_ignored():
    copied = re.findall(r"^COPY (.+) \S+$", (INFRA / "Containerfile").read_text(), re.M)
    allowed = (INFRA.parent / ".dockerignore").read_text().split()
    for name in " ".join(copied).split():
        assert (INFRA.parent / name).exists() and f"!{name}" in allowed


def test_the_container_takes_torch_for_the_cpu_before_anything_can_ask_for_it():
    text = (INFRA / "Containerfile").read_text()
    assert (
        text.index("ARG TORCH_BACKEND=cpu")
        < text.index("--torch-backend")
        < text.index("requirements.txt . ")
    )


def test_the_service_holds_no_key_that_can_change_the_lake():
    key = SERVICES["service"]["environment"]["AWS_ACCESS_KEY_ID"]
    [actions] = (it["actions"] for it in IDENTITIES if it["credentials"][0]["accessKey"] == key)
    assert {action.partition(":")[0] for action in actions} == {"Read", "List"}
    [pod] = (it for it in RESOURCES if (it["kind"], it["metadata"]["name"]) == ("Deployment", "nilm-service"))
    [container] = pod["spec"]["template"]["spec"]["containers"]
    assert container["envFrom"] == [{"secretRef": {"name": "nilm-storage-reader"}}]
