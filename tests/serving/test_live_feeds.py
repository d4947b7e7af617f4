"""Live feeds against the served Bento, and the client."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import jsonschema_rs
import numpy as np
import pandas as pd
import pytest

from benchmarks.http_load import BENTOML, LOOPBACK, running
from nilm_etl.core.errors import InputError
from nilm_etl.simulation import Use, mains_capture
from nilm_serving import LiveFeed
from tests.servers import free_ports

MANUAL = Path(__file__).parents[2] / "docs" / "live.md"
RATE, START = 3200, datetime(2024, 3, 4, 7, tzinfo=UTC)
BINARY = {"Content-Type": "application/octet-stream"}


@pytest.fixture(scope="module")
def house():
    return mains_capture(20, uses=[("Kettle", 2, 14), ("Laptop", 6, 99)], sample_rate=RATE)


def body(house, start_s=0, stop_s=20, **fields):
    part = slice(start_s * RATE, stop_s * RATE)
    samples = {name: getattr(house, name)[..., part].tolist() for name in ("voltage", "current")}
    return samples | {"sample_rate": RATE} | fields


def assert_same(answers, whole):
    events = [event for answer in answers for event in answer["events"]]
    for found, expected, names in (
        (events, whole["events"], ("switch", "channel", "predicted", "offset_s", "delta_power_w")),
        (answers[-1]["energy"], whole["energy"], ("appliance", "energy_wh")),
        (answers[-1]["running"], whole["running"], ("appliance", "channel", "offset_s", "power_w")),
    ):
        tables = (pd.DataFrame(rows)[list(names)] for rows in (found, expected))
        pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-3)
    assert answers[-1]["state"] is whole["state"] is None


def test_chunks_of_json_give_what_the_whole_gives(service, house):
    description = service.get("/openapi.json").json()
    schema = {"$ref": "#/components/schemas/MainsAnswer", "components": description["components"]}
    answers, state = [], None
    for second in range(0, 20, 4):
        time = (START + timedelta(seconds=second)).isoformat()
        chunk = body(house, second, second + 4, state=state, more=second < 16, start_time=time)
        answers.append(service.post("/disaggregate", json=chunk).json())
        jsonschema_rs.validate(schema, answers[-1])
        assert service.post("/disaggregate", json=chunk).json() == answers[-1]
        state = answers[-1]["state"]
    assert_same(answers, service.post("/disaggregate", json=body(house)).json())
    assert [len(answer["running"]) for answer in answers[2:]] == [2, 1, 1]
    kettle = answers[2]["running"][0]
    assert (
        kettle["appliance"] == "Kettle"
        and kettle["start"] == answers[0 if answers[0]["events"] else 1]["events"][0]["time"]
    )
    assert abs(datetime.fromisoformat(kettle["start"]) - START - timedelta(seconds=2)).total_seconds() < 0.1


@pytest.mark.parametrize("voltages", [slice(None), 0])
def test_the_client_sends_legs_in_the_binary_form(served, service, voltages):
    uses = [Use("Water heater", (2, 99), legs=(0, 1)), Use("Kettle", (4, 7), legs=(1,))]
    legs = mains_capture(10, uses=uses, supply="split", sample_rate=RATE)
    whole = body(legs, channels=["L1", "L2"]) | {"voltage": legs.voltage[voltages].tolist()}
    feed = LiveFeed(served.url, RATE, channels=["L1", "L2"], start_time=START, http=service)
    parts = (slice(first, first + 7001) for first in range(0, 10 * RATE, 7001))
    answers = [
        *(feed.send(legs.voltage[voltages, part], legs.current[:, part]) for part in parts),
        feed.finish(),
    ]
    assert_same(answers, service.post("/disaggregate", json=whole).json())
    assert [load["channel"] for load in answers[-1]["running"]] == ["L1+L2"]


def test_the_manuals_feed_goes_on_through_a_restart(served, bento, tmp_path):
    """Halfway, its port stops leading to the first Bento, and another is only then started there."""
    [port], printed, moved = free_ports(1), [], threading.Event()
    [code] = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)

    def route(request):
        request.url = request.url.copy_with(port=port if moved.is_set() else served.port)

    def note(line):
        printed.append(line)
        if len(printed) == 3:
            moved.set()

    with (
        httpx.Client(trust_env=False, timeout=120, event_hooks={"request": [route]}) as http,
        ThreadPoolExecutor(1) as pool,
        (tmp_path / "server.log").open("wb") as log,
    ):
        code = code.replace('"http://localhost:3000", mains.sample_rate', f'"{served.url}", 6400, http=http')
        feeding = pool.submit(exec, code, {"print": note, "http": http})
        assert moved.wait(120), feeding.exception()
        with running(BENTOML, "serve", bento.tag, log=log, cwd=tmp_path, port=port):
            feeding.result()
    assert [[name for name, _ in line] for line in printed[:6]] == [[], [], ["Kettle"], ["Kettle"], [], []]
    true_wh = mains_capture(30, uses=[("Kettle", 8, 22)]).energy_wh
    energy_wh = {row["appliance"]: row["energy_wh"] for row in printed[6] if row["appliance"] != "unknown"}
    assert energy_wh == pytest.approx(true_wh, rel=0.05)


@pytest.fixture(scope="module")
def state(service, house):
    return service.post("/disaggregate", json=body(house, 0, 1, more=True)).json()["state"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"state": "nonsense"}, "state is damaged"),
        ({"state": {"open": []}}, "state: Input should be a valid string"),
        ({"sample_rate": 6400}, "sample rate of 3200 Hz"),
        ({"start_time": "2024-03-04T07:00:00Z"}, "first chunk had no start_time"),
        ({"start_time": "2024-03-04T07:00:00", "state": None}, "start_time: .*timezone"),
        ({"start_time": "1900-03-04T07:00:00Z", "state": None}, "between 1970"),
        ({"more": "yes"}, "more: Input should be a valid boolean"),
        ({"voltage": [[1.0], [1.0]], "current": [[1.0], [1.0]]}, "1 channel"),
        (
            {"voltage": [[1.0], [1.0]], "current": [[1.0], ["1"]]},
            "current.1.0: Input should be a valid number",
        ),
        ({"voltage": [[1.0], [1.0]], "current": [[1.0], []]}, "of one length"),
        ({"voltage": [[1.0]] * 9, "current": [[1.0]] * 9}, "up to 3 channels"),
        ({"channels": ["L1", "L2"]}, "2 name"),
    ],
)
def test_a_chunk_that_does_not_fit_its_feed_gets_400(service, house, state, change, cause):
    answer = service.post("/disaggregate", json=body(house, 1, 2, state=state) | change)
    assert answer.status_code == 400 and re.search(cause, answer.json()["error"])


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("state_bytes=999", "only 24 bytes"),
        ("state_bytes=8", "state is damaged"),
        ("channels=2", "samples of 4 float32 values"),
        ("channels=3&voltages=2", "one voltage or one for each"),
        ("channels=a,a&voltages=1", "name of its own"),
    ],
)
def test_a_wrong_binary_chunk_gets_400(service, query, cause):
    answer = service.post(f"/disaggregate?sample_rate={RATE}&{query}", content=b"\xff" * 24, headers=BINARY)
    assert answer.status_code == 400 and cause in answer.json()["error"]


def test_an_offset_in_the_url_may_keep_its_plus(service, house):
    pairs, time = np.c_[house.voltage, house.current].tobytes(), "2024-03-04T08:00:00+01:00"
    answer = service.post(
        f"/disaggregate?sample_rate={RATE}&start_time={time}", content=pairs, headers=BINARY
    )
    assert answer.json()["events"][0]["time"][:17] == "2024-03-04T07:00:"


@pytest.fixture
def troubled():
    """A server that answers with the given statuses in turn, and hangs up at 0. Its bodies are kept."""
    statuses, bodies = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            if status := statuses.pop(0):
                self.send_response(status)
                self.send_header("Retry-After", "0" if status == 429 else "3600")
                self.end_headers()
                self.wfile.write(b'{"state": "next"}' if status == 200 else b'{"error": "its cause"}')

        def log_message(self, *_):
            pass

    with HTTPServer((LOOPBACK, 0), Handler) as server, httpx.Client(trust_env=False) as http:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield (
            LiveFeed(f"http://{LOOPBACK}:{server.server_port}", RATE, state="old", http=http),
            statuses,
            bodies,
        )
        server.shutdown()


def test_the_client_sends_the_same_chunk_until_it_is_taken(troubled):
    feed, statuses, bodies = troubled
    statuses += [429, 0, 200]
    feed.send([230.0], [1.0])
    assert (feed.state, bodies) == ("next", [b"old" + np.float32([230, 1]).tobytes()] * 3)


@pytest.mark.parametrize(
    ("status", "error"), [(400, InputError), (500, ConnectionError), (503, ConnectionError)]
)
def test_the_client_gives_up_on_a_refusal_or_too_long_a_wait_and_keeps_its_state(troubled, status, error):
    feed, statuses, bodies = troubled
    statuses += [status]
    with pytest.raises(error, match="its cause"):
        feed.send([230.0], [1.0])
    assert (feed.state, len(bodies)) == ("old", 1)


def test_the_client_is_light():
    code = "import sys; from nilm_serving import LiveFeed; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"bentoml", "fastapi", "numba", "onnxruntime", "pandas", "pyarrow", "pydantic"} & set(loaded)
