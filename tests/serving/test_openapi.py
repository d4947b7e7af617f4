import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from nilm_serving.api.endpoints import ENDPOINTS


@pytest.fixture(scope="module")
def description(service):
    return service.get("/openapi.json").json()


@pytest.mark.parametrize("path", [endpoint.path for endpoint in ENDPOINTS])
def test_every_example_works_and_its_answer_fits_the_description(service, description, path):
    operation = description["paths"][path]["post"]
    schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
    query = {each["name"]: each["example"] for each in operation["parameters"] if "example" in each}
    for media_type, content in operation["requestBody"]["content"].items():
        (example,) = content["examples"].values()
        body = (
            {"json": example["value"]}
            if "value" in example
            else {"content": service.get(example["externalValue"]).content}
        )
        url = path + example.get("summary", "").removeprefix("Send with ")
        headers = {"Content-Type": media_type, "Accept": "application/json"}
        answer = service.post(url, params=query or None, headers=headers, **body)
        assert answer.status_code == 200, answer.text
        assert '"predicted":"Kettle"' in answer.text
        jsonschema_rs.validate({**schema, "components": description["components"]}, answer.json())


def test_schemathesis_finds_nothing(served, tmp_path):
    # Random numbers fit the schema without being mains, so refusing them is right.
    options = "--seed 1 --max-examples 25 --checks all --exclude-checks positive_data_acceptance --workers 1"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{served.url}/openapi.json",
        *options.split(),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
