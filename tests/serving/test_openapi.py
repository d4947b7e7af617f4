import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

POSTS = ["/identify", "/identify/recording", "/identify/bulk", "/identify/cycles", "/disaggregate"]


@pytest.fixture(scope="module")
def description(service):
    return service.get("/openapi.json").json()


def assert_described(description, path, answer):
    response = description["paths"][path]["post"]["responses"][str(answer.status_code)]
    schema = response["content"]["application/json"]["schema"]
    jsonschema_rs.validate({**schema, "components": description["components"]}, answer.json())


@pytest.mark.parametrize("path", POSTS)
def test_every_example_works_and_its_answer_fits_the_description(service, description, path):
    operation = description["paths"][path]["post"]
    required = [each for each in operation.get("parameters", []) if each["required"]]
    query = {each["name"]: each["schema"]["examples"][0] for each in required}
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
        assert_described(description, path, answer)


def test_the_description_lists_every_endpoint_and_only_our_error_shape(description):
    gets = ["/sites", *(f"/sites/{{site}}/{table}" for table in ("energy", "events", "health"))]
    gets += ["/model", "/examples", "/examples/{name}", "/metrics", "/readyz", "/livez"]
    assert list(description["paths"]) == [
        *POSTS,
        "/readings/disaggregate",
        "/readings/disaggregate/file",
        "/readings/model",
        *gets,
    ]
    assert "HTTPValidationError" not in description["components"]["schemas"]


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


SPOILERS = st.sampled_from([0.0, -0.0, 1e-30, 400.0, 1e8, 1e19, 3e38, np.inf, np.nan])


@pytest.mark.parametrize("path", ["/identify", "/disaggregate"])
@settings(max_examples=150)
@given(
    length=st.sampled_from([127, 128, 129, 300, 1280, 9000]),
    rate=st.sampled_from([6400, 6400, 6100, 7680, 2000, 2e7]),
    gains=st.tuples(st.sampled_from([1, 1, -1, 1e5, 1e16]), st.sampled_from([1, -1, 0, 1e-25, 1e7, 1e17])),
    patches=st.lists(
        st.tuples(st.floats(0, 1), st.integers(1, 3000), st.integers(0, 1), SPOILERS), max_size=3
    ),
)
def test_spoilt_mains_gets_a_described_answer_or_a_400(
    service, description, kettle, path, length, rate, gains, patches
):
    """Reaches the kernels and the model, which schemathesis's random numbers never do."""
    pairs = np.resize(np.column_stack([kettle["voltage"], kettle["current"]]) * gains, (length, 2))
    for place, count, channel, value in patches:
        pairs[int(place * length) :][:count, channel] = value
    binary = {
        "content": pairs.astype("<f4").tobytes(),
        "headers": {"Content-Type": "application/octet-stream"},
    }
    answer = service.post(path, params={"sample_rate": rate}, **binary)
    assert answer.status_code in (200, 400), answer.text
    assert_described(description, path, answer)
