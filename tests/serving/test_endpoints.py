"""A served Bento, called as an app would call it."""

import asyncio
import io
import json
import pickle
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prometheus_client.parser import text_string_to_metric_families

from nilm_etl.lake import open_lake
from nilm_etl.simulation import mains_capture
from nilm_etl.sources import list_recordings, open_recording
from nilm_models.disaggregation import disaggregate
from nilm_models.model import load_model
from nilm_models.scoring import score, score_lake
from nilm_serving import limits
from nilm_serving.api.app import create_app
from nilm_serving.decoding.captures import BINARY
from nilm_serving.decoding.tables import PARQUET, TABLE_TYPES, format_of, write_table

DOCS = Path(__file__).parents[2] / "docs" / "service.md"


def read_captures(source, step=1):
    captures = []
    for recording in list(list_recordings(source))[::step]:
        with open_recording(recording) as waveform:
            (voltage,), (current,) = waveform.read(0, waveform.sample_count)
            captures.append(
                {
                    "recording": recording.id,
                    "voltage": voltage.tolist(),
                    "current": current.tolist(),
                    "sample_rate": waveform.sample_rate,
                    "mains_frequency": waveform.mains_frequency,
                }
            )
    return captures


def by_recording(table):
    return {row["recording"]: row for row in table.to_pylist()}


def as_score_row(answer):
    row = {
        name: answer[name]
        for name in ("predicted", "confidence", "unknown", "unknown_reason", "model_version")
    }
    row |= {name: answer[name] for name in ("appliances", "appliance_powers_w")}
    row |= {f"probability_{name}": value for name, value in answer["probabilities"].items()}
    for member in answer["members"]:
        row |= {f"{member['name']}_{part}": member[part] for part in ("vote", "entropy", "weight")}
    return row


def assert_same(row, expected):
    shared = row.keys() - {"error", "channel", "flags", "appliances", "appliance_powers_w"}
    assert row["appliances"] == expected["appliances"]
    assert row["appliance_powers_w"] == pytest.approx(expected["appliance_powers_w"])
    if "flags" in row.keys() & expected.keys():
        assert row["flags"] == expected["flags"]
    assert {"predicted", "confidence", "unknown"} < shared
    assert {name: row[name] for name in shared} == pytest.approx(
        {name: expected[name] for name in shared}, abs=1e-9
    )


def pairs(capture):
    return np.column_stack([capture["voltage"], capture["current"]]).astype("<f4").tobytes()


def post_table(service, path, rows, media_type=PARQUET):
    body = write_table(pa.Table.from_pylist(rows), media_type)
    answer = service.post(path, content=body, headers={"Content-Type": media_type})
    assert (answer.status_code, answer.headers["Content-Type"]) == (200, format_of(body)), answer.text
    if media_type == PARQUET:
        return pq.read_table(io.BytesIO(answer.content))
    return (pa.ipc.open_file if media_type.endswith("file") else pa.ipc.open_stream)(
        answer.content
    ).read_all()


@pytest.fixture(scope="module")
def captures(trained):
    return read_captures(trained.archive)


@pytest.fixture(scope="module")
def scores(trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("scores") / "scores.parquet"
    score(trained.archive, trained.model, out)
    return by_recording(pq.read_table(out))


def test_json_and_binary_answers_equal_bulk_scoring(service, captures, scores):
    for capture in captures:
        answer = service.post("/identify", json=capture).json()
        assert_same(as_score_row(answer), scores[capture["recording"]])
        query = {"sample_rate": capture["sample_rate"]}
        binary = service.post(
            "/identify", content=pairs(capture), params=query, headers={"Content-Type": BINARY}
        )
        assert binary.json() == answer
    assert len({row["predicted"] for row in scores.values()}) == 3


@pytest.mark.parametrize(
    ("name", "step"), [("plaid-cycles", 40), ("oscilloscope", 6), ("household-flac", 40)]
)
def test_answers_equal_bulk_scoring_on_real_recordings(service, trained, shared_data, tmp_path, name, step):
    source = shared_data / "waveforms" / name
    score(source, trained.model, tmp_path / "scores.parquet")
    scores = by_recording(pq.read_table(tmp_path / "scores.parquet"))
    for capture in read_captures(source, step):
        assert_same(
            as_score_row(service.post("/identify", json=capture).json()), scores[capture["recording"]]
        )


def test_a_file_gets_the_answer_of_bulk_scoring(service, trained, scores):
    import pandas as pd

    row = pd.read_csv(trained.archive / "manifest.csv").iloc[1]
    options = row.filter(regex="_column|_scale").to_dict()
    body = (trained.archive / row.path).read_bytes()
    answer = service.post("/identify/recording", content=body, params={"name": row.path, **options})
    assert_same(as_score_row(answer.json()), scores[row.path])


@pytest.mark.parametrize("media_type", TABLE_TYPES)
def test_bulk_answers_each_good_item_and_explains_each_bad_one(service, captures, scores, media_type):
    first = captures[0]
    bad = {
        "no mains": {"voltage": [0.0] * len(first["voltage"])},
        "voltage is empty": {"voltage": None},
        "sample_rate is empty": {"sample_rate": None},
        "of one length": {"current": [1.0]},
        "dropouts|missing|finite": {"current": [1e15 * amps for amps in first["current"]]},
    }
    rows = [
        captures[0],
        *({**first, **change, "recording": cause} for cause, change in bad.items()),
        *captures[1:],
    ]
    answers = post_table(service, "/identify/bulk", rows, media_type).to_pylist()
    assert [answer["recording"] for answer in answers] == [row["recording"] for row in rows]
    for answer in answers:
        if answer["recording"] in bad:
            assert re.search(answer["recording"], answer["error"])
            assert answer["predicted"] is None
        else:
            assert answer["error"] is None
            assert_same(answer, scores[answer["recording"]])


def test_a_table_of_only_bad_items_has_the_usual_columns(service, kettle):
    good, bad = (
        post_table(service, "/identify/bulk", [kettle | change]) for change in ({}, {"sample_rate": 5})
    )
    assert bad.schema == good.schema
    assert (bad["recording"][0].as_py(), bad["predicted"].null_count) == ("0", 1)


@pytest.mark.parametrize("shape", [(256,), (2, 128)])
def test_rows_from_the_lake_get_the_answers_of_scoring_the_lake(service, trained, tmp_path, shape):
    score_lake(trained.lake, trained.model, tmp_path / "scores.parquet")
    scores = by_recording(pq.read_table(tmp_path / "scores.parquet"))
    lake = open_lake(trained.lake)
    rows = lake.features().compute()
    rows["cycle"] = lake.cycles().compute().reshape(-1, *shape).tolist()
    wrong = [np.transpose(rows.cycle[0][:200]).tolist(), None]
    spoilt = rows.head(2).assign(recording=["spoilt", "empty"], cycle=wrong)
    records = [*rows.sample(frac=1, random_state=0).to_dict("records"), *spoilt.to_dict("records")]
    answers = by_recording(post_table(service, "/identify/cycles", [row | {"time": None} for row in records]))
    assert "128 volts" in answers.pop("spoilt")["error"]
    assert "is empty" in answers.pop("empty")["error"]
    assert answers.keys() == scores.keys()
    for name, answer in answers.items():
        assert_same(answer, scores[name])


def test_cycles_get_the_flags_that_they_came_with(service):
    rows = pq.read_table(io.BytesIO(service.get("/examples/cycles.parquet").content)).to_pylist()
    assert post_table(service, "/identify/cycles", rows)["flags"].null_count == 10
    sound = dict.fromkeys(("clipped", "dropout", "voltage_dip", "reversed_probe"), False)
    rows = [row | sound | {"voltage_dip": number == 3} for number, row in enumerate(rows)]
    assert post_table(service, "/identify/cycles", rows)["flags"].to_pylist() == [["voltage_dip"]] + [[]] * 9


def test_a_long_table_keeps_its_order(service, kettle):
    short = {name: kettle[name][:400] for name in ("voltage", "current")}
    rows = [short | {"sample_rate": 6400 if number % 97 == 0 else None} for number in range(600)]
    answers = post_table(service, "/identify/bulk", rows).to_pylist()
    assert [int(row["recording"]) for row in answers] == list(range(600))
    assert [number for number, row in enumerate(answers) if row["predicted"]] == list(range(0, 600, 97))


@pytest.mark.parametrize(
    ("column", "cause"),
    [("cycle", "lake.cycles()"), ("stretch_start_s", "lacks stretch_start_s"), ("channel", "lacks channel")],
)
def test_lake_rows_that_would_be_averaged_wrongly_are_refused(service, column, cause):
    table = pq.read_table(io.BytesIO(service.get("/examples/cycles.parquet").content))
    answer = service.post("/identify/cycles", content=write_table(table.drop_columns(column), PARQUET))
    assert (answer.status_code, cause in answer.json()["error"]) == (400, True), answer.text


@pytest.mark.parametrize(
    ("path", "example", "media_type"),
    [
        ("/identify", "kettle", "text/plain;charset=UTF-8"),
        ("/identify/recording?name=a.csv", "kettle.csv", "text/csv"),
        ("/identify/recording?name=a.csv", "kettle.csv", "application/vnd.ms-excel"),
        ("/identify/bulk", "captures.parquet", "application/x-parquet"),
    ],
)
def test_the_media_types_that_clients_pick_themselves_work(service, path, example, media_type):
    headers = {"Content-Type": media_type, "Accept": "application/json"}
    answer = service.post(path, content=service.get(f"/examples/{example}").content, headers=headers)
    assert '"predicted":"Kettle"' in answer.text


def test_mains_gives_the_true_events_and_energy_as_the_command_does(service, trained, tmp_path):
    mains = mains_capture(12, uses=[("Kettle", 3, 9)])
    capture = {"voltage": mains.voltage.tolist(), "current": mains.current.tolist(), "sample_rate": 6400}
    answer = service.post("/disaggregate", json=capture).json()
    events = [(event["switch"], event["predicted"], round(event["offset_s"])) for event in answer["events"]]
    assert events == [("on", "Kettle", 3), ("off", "Kettle", 9)]
    energy = {row["appliance"]: row["energy_wh"] for row in answer["energy"]}
    assert energy["Kettle"] == pytest.approx(mains.energy_wh["Kettle"], rel=0.03)
    metered_wh = np.mean(mains.voltage * mains.current, dtype=float) * 12 / 3600
    assert sum(energy.values()) == pytest.approx(metered_wh, rel=0.01)
    pq.write_table(pa.Table.from_pylist([capture | {"recording": "mains"}]), tmp_path / "mains.parquet")
    disaggregate(tmp_path / "mains.parquet", trained.model, tmp_path / "out")
    written = pq.read_table(tmp_path / "out/events.parquet", columns=list(answer["events"][0])).to_pylist()
    assert answer["events"] == [pytest.approx(event) for event in written]


def test_the_card_is_the_models_own(service, trained, bento):
    card = service.get("/model").json()
    assert card == load_model(trained.model).card
    assert bento.tag == f"nilm:{card['version']}"
    assert str(trained.lake.parent) not in json.dumps(card)


def test_a_lost_sample_and_a_byte_order_mark_are_accepted(service, kettle):
    holed = kettle | {
        name: [*kettle[name][:700], None, *kettle[name][701:]] for name in ("voltage", "current")
    }
    answer = service.post("/identify", content=json.dumps(holed).encode("utf-8-sig"))
    assert answer.json()["predicted"] == "Kettle"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sample_rate": 9000}, "check the sample rate"),
        ({"sample_rate": "6400"}, "sample_rate: Input should be a valid number"),
        ({"sample_rate": 1e308}, "sample rate"),
        ({"voltage": [], "current": []}, "shorter than one mains period"),
        ({"voltage": [1, "2"]}, "voltage.1: Input should be a valid number"),
        ({"voltage": "recording.csv"}, "voltage: Input should be a valid list"),
        ({"voltage": [1e300] * 1280}, "voltage is missing"),
        ({"current": [1.0]}, "of one length"),
        ({"mains_frequency": 400}, "near 50 or 60"),
    ],
)
@pytest.mark.parametrize("path", ["/identify", "/disaggregate"])
def test_a_bad_capture_is_refused_with_its_cause(service, kettle, path, change, cause):
    answer = service.post(path, json=kettle | change)
    assert answer.status_code == 400
    assert cause in answer.json()["error"]


@pytest.mark.parametrize(
    ("path", "media_type", "body", "status", "cause"),
    [
        ("/identify", "", b'{"voltage": [NaN]}', 400, "write NaN as null"),
        ("/identify", "", b"[" * 100_000, 400, "not JSON"),
        ("/identify", "", b"[]", 400, "must be a JSON object"),
        ("/identify", "", b"{}", 400, "current: Field required"),
        ("/identify?sample_rate=6400", "", b"\0" * 800, 400, "Content-Type: application/octet-stream"),
        ("/identify?sampel_rate=6400", BINARY, b"", 400, "sampel_rate"),
        ("/identify", BINARY, b"\0" * 800, 400, "needs its rate"),
        ("/identify?sample_rate=6400", BINARY, b"\0" * 801, 400, "whole number of float32 pairs"),
        ("/identify", "application/vnd.bentoml+pickle", pickle.dumps({}), 415, "application/json"),
        ("/identify/bulk", "multipart/form-data; boundary=x", b"--x--", 415, "--data-binary"),
        ("/identify/bulk", "", pickle.dumps({}), 400, "not in a format"),
        ("/identify/recording?name=a.flac", "", b"fLaC", 400, "a.flac"),
        ("/model", "", b"", 405, "Method Not Allowed"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_body_is_refused_with_its_cause(service, path, media_type, body, status, cause):
    answer = service.post(path, content=body, headers={"Content-Type": media_type})
    assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text


def test_a_files_name_is_never_opened(service, tmp_path):
    file = tmp_path / "kettle.csv"
    file.write_bytes(service.get("/examples/kettle.csv").content)
    assert service.post("/identify/recording", params={"name": str(file)}, content=b"").status_code == 400


def test_too_many_samples_are_refused(service):
    as_json = b'{"voltage": [' + b"0," * (2 * limits.MAX_JSON_SAMPLES + 100)
    assert service.post("/identify", content=as_json).status_code == 413
    binary = {"content": bytes(8 * limits.MAX_SAMPLES + 8), "headers": {"Content-Type": BINARY}}
    assert service.post("/disaggregate?sample_rate=6400", **binary).status_code == 413


def test_concurrent_callers_each_get_their_own_answer(service, captures, scores):
    calls = [capture | change for capture in captures for change in ({}, {"sample_rate": 9000})]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda call: service.post("/identify", json=call), calls))
    assert {answer.status_code for answer in answers[1::2]} == {400}
    for capture, answer in zip(captures, answers[::2], strict=True):
        assert_same(as_score_row(answer.json()), scores[capture["recording"]])


def test_long_jobs_beyond_the_queue_are_shed_while_small_requests_are_answered(trained, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LONG_JOBS", 1)
    transport = httpx.ASGITransport(create_app(trained.model))

    async def crowd():
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            table, kettle = [
                (await client.get(f"/examples/{name}")).content for name in ("captures.arrow", "kettle")
            ]
            bulk = [client.post("/identify/bulk", content=table) for _ in range(4)]
            return await asyncio.gather(*bulk, client.post("/identify", content=kettle))

    assert [answer.status_code for answer in asyncio.run(crowd())] == [200, 200, 503, 503, 200]


def test_metrics_count_answers_and_latency_and_keep_no_stray_path(service, kettle):
    def scrape():
        totals = Counter()
        for family in text_string_to_metric_families(service.get("/metrics").text):
            for name, labels, value, *_ in family.samples:
                totals[name, labels.get("endpoint") or labels.get("predicted"), labels.get("unknown")] += (
                    value
                )
        return totals

    before = scrape()
    service.post("/identify", json=kettle)
    post_table(service, "/identify/bulk", [kettle, kettle | {"sample_rate": 5}])
    nothing_on = service.post("/identify", json=kettle | {"current": [0] * len(kettle["current"])}).json()
    service.get("/stray")
    added = scrape() - before
    assert added["nilm_answers_total", "Kettle", "false"] == 2
    assert added["nilm_answers_total", nothing_on["predicted"], "true"] == 1
    assert added["bentoml_service_request_duration_seconds_count", "/identify", None] == 2
    assert added["nilm_turned_away_total", None, None] == 1
    assert "/stray" not in service.get("/metrics").text


def test_bentomls_own_client_can_call_it(served, kettle):
    script = f"import bentoml; print(bentoml.SyncHTTPClient({served.url!r}).identify(**{kettle!r}))"
    printed = subprocess.check_output([sys.executable, "-"], input=script, text=True)
    assert "'predicted': 'Kettle'" in printed


def test_the_manuals_examples_work(served, trained, tmp_path):
    manual = DOCS.read_text().replace("localhost:3000", f"127.0.0.1:{served.port}")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(block.replace('"LAKE"', repr(str(trained.lake))), names)
    assert names["answer"]["predicted"] == "Kettle"
    assert names["answers"].predicted.notna().sum() == 30
    commands = "".join(re.findall(r"^curl .*\n", manual, re.MULTILINE)).replace("curl ", "curl --fail ")
    printed = subprocess.check_output(["bash", "-eo", "pipefail", "-c", commands], cwd=tmp_path, text=True)
    assert printed.count('{"predicted":"Kettle"') == 2
    assert '"switch":"on"' in printed
    assert pq.read_table(tmp_path / "answers.parquet")["error"].null_count == 10


@pytest.mark.parametrize("path", ["/", "/docs", "/model", "/examples/kettle.csv"])
def test_a_browser_is_told_to_run_only_our_own_scripts(service, path):
    headers = service.get(path).headers
    assert "default-src 'self'" in headers["Content-Security-Policy"]
    assert headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize("work", ["identify.read_recording", "disaggregate.events_and_energy"])
def test_a_service_that_cannot_answer_an_endpoint_does_not_start(trained, monkeypatch, work):
    monkeypatch.setattr(f"nilm_serving.api.{work}", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        create_app(trained.model)
