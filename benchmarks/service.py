"""The service on loopback, beside a BentoML endpoint that only parses, and beside the paper's stack.

    python -m benchmarks.service [--model MODEL] [--soak 100000]

Captures are simulated, at 30 kHz. Every load stops by itself, at a count or a time.
"""

import argparse
import json
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa

from benchmarks.harness import NILM, print_table, scratch, time_call
from benchmarks.http_load import (
    BENTOML,
    Load,
    Server,
    get,
    milliseconds,
    post,
    running,
    send,
    succeeded,
    trained_model,
)
from benchmarks.served_history import linked_lake
from nilm_etl.core.telemetry import disable_telemetry
from nilm_etl.signal import analyse
from nilm_etl.simulation import ApplianceCapture, captures, mains_capture
from nilm_models.model import load_model
from nilm_serving import SiteKey, add_keys
from nilm_serving.decoding.captures import BINARY
from nilm_serving.decoding.tables import ARROW_STREAM, PARQUET, write_table

RATE, LIVE_RATE = 30_000, 6400
SOAK_HOMES = 4
CONNECTIONS = 16
ROUNDS = 3  # the servers take turns, so that a disturbance falls on all of them


def simulated(cycles: int, sites: int = 2) -> list[ApplianceCapture]:
    return list(
        captures(sites=sites, takes=1, seconds=cycles / 60, sample_rate=RATE, mains_frequency=60, seed=1)
    )


def as_json(capture: ApplianceCapture, **changes: object) -> bytes:
    body = {"voltage": capture.voltage.tolist(), "current": capture.current.tolist(), "sample_rate": RATE}
    return post("/identify", json.dumps(body | changes).encode())


def as_binary(capture: ApplianceCapture, path: str = "/identify") -> bytes:
    pairs = np.column_stack([capture.voltage, capture.current]).astype("<f4")
    return post(f"{path}?sample_rate={RATE}", pairs.tobytes(), BINARY)


def as_table(some: Sequence[ApplianceCapture], media_type: str) -> bytes:
    rows = [{"sample_rate": RATE, "voltage": each.voltage, "current": each.current} for each in some]
    return post("/identify/bulk", write_table(pa.Table.from_pylist(rows), media_type), media_type)


def single_captures(service: Server, baseline: Server, cycles: int) -> float:
    """Prints the comparison, and returns the median seconds for JSON."""
    some, count = simulated(cycles), 3000 // cycles
    as_text = [as_json(each) for each in some]
    contenders = {
        "BentoML, parsing only": (baseline, as_text),
        "/identify, JSON": (service, as_text),
        "/identify, binary": (service, [as_binary(each) for each in some]),
    }
    loads = {name: (Load(), Load()) for name in contenders}
    for _ in range(ROUNDS):
        for name, (server, requests) in contenders.items():
            send(server, requests, count=10)
            for total, connections in zip(loads[name], (1, CONNECTIONS), strict=True):
                total.add(succeeded(send(server, requests, count=count, connections=connections, seconds=5)))
    limit_alone, limit_together = loads["BentoML, parsing only"]
    print_table(
        f"Service: one capture of {cycles} cycles, one worker",
        [
            "",
            "Median ms",
            "× parsing",
            "p99 ms",
            "CPU ms",
            f"A second, {CONNECTIONS} at once",
            "× parsing",
            "MB",
        ],
        [
            [
                name,
                milliseconds(alone, 50),
                milliseconds(alone, 50) / milliseconds(limit_alone, 50),
                milliseconds(alone, 99),
                1000 * alone.server_cpu_s / len(alone.latencies_s),
                together.per_second,
                together.per_second / limit_together.per_second,
                contenders[name][0].memory_mb(),
            ]
            for name, (alone, together) in loads.items()
        ],
    )
    return milliseconds(loads["/identify, JSON"][0], 50) / 1000


def best_seconds(service: Server, request: bytes) -> float:
    return min(succeeded(send(service, [request], count=ROUNDS)).latencies_s)


def long_requests(service: Server) -> float:
    """Prints bulk and mains timings, and returns the seconds for each capture of the large Parquet table."""
    some, rows, each = simulated(10, sites=100), [], {}
    for count in (100, 1000):
        for name, media_type in (("Parquet", PARQUET), ("Arrow", ARROW_STREAM)):
            seconds = best_seconds(service, as_table(some[:count], media_type))
            each[name] = seconds / count
            rows.append(
                [f"/identify/bulk, {name}, {count} captures", seconds, f"{count / seconds:,.0f} captures"]
            )
    for length in (20, 200):
        mains = mains_capture(length, sample_rate=RATE)
        seconds = best_seconds(service, as_binary(mains, "/disaggregate"))
        rows.append([f"/disaggregate, binary, {length} s", seconds, f"{length / seconds:,.0f} s of mains"])
    print_table("Service: long requests, one worker", ["", "Seconds", "Each second"], rows)
    return each["Parquet"]


def batching(folder: Path) -> None:
    model = load_model(folder)
    signatures = [analyse(each.voltage, each.current, RATE).signature() for each in simulated(10)]
    waves, frequency_hz = map(np.array, zip(*signatures, strict=True))
    rows = [
        [
            size,
            1000
            * time_call(partial(model.identify, waves[:size], frequency_hz[:size]), repeats=30).seconds
            / size,
        ]
        for size in (1, 4, CONNECTIONS)
    ]
    print_table(
        "Service: what batching saves, in Python", ["Captures in a call", "Model's ms a capture"], rows
    )


def against_the_paper(one_s: float, each_in_bulk_s: float) -> None:
    from benchmarks.paper_stack import PaperStack

    some = simulated(10, sites=20)
    stack = PaperStack(some)
    alone = time_call(partial(stack.identify, some[:1]), repeats=5).seconds
    in_bulk = min(alone, time_call(partial(stack.identify, some[:8]), repeats=2).seconds / 8)
    print_table(
        "Service: against the paper's stack, one core each",
        ["", "Paper's stack without HTTP, ms", "This service over HTTP, ms", "Times quicker"],
        [
            [name, 1000 * theirs, 1000 * ours, theirs / ours]
            for name, theirs, ours in (
                ("One request", alone, one_s),
                ("A capture in bulk", in_bulk, each_in_bulk_s),
            )
        ],
    )


def mixed_requests() -> list[bytes]:
    some = simulated(10)
    first = some[0]
    table = as_table(some[:3], PARQUET)
    good = [*map(as_json, some[:4]), *map(as_binary, some[4:14]), table]
    bad = [
        as_json(first, sample_rate=7000),
        as_json(first, voltage=[0] * len(first.voltage)),
        as_json(first, voltage=[], current=[]),
        as_json(first, voltage=["230"], current=None),
        post("/identify", b'{"voltage": [1, 2'),
        post("/identify", b"[" * 5000),
        post("/identify", b"\x80\x04N.", "application/vnd.bentoml+pickle"),
        post(f"/identify?sample_rate={RATE}", b"\xff" * 40_000, BINARY),
        post(f"/identify?sample_rate={RATE}", np.random.default_rng(0).bytes(40_000), BINARY),
        post("/identify", b"1234567", BINARY),
        post("/identify/bulk", b"PAR1" + table[-2000:], PARQUET),
        post("/identify/cycles", b"", ARROW_STREAM),
        post("/identify/recording?name=a.flac", b"fLaC", BINARY),
        post("/disaggregate", b"{}"),
        post("/nowhere", b"{}"),
    ]
    return [request for pair in zip(good, bad, strict=True) for request in pair]


def site_requests(service: Server, own: SiteKey, other: SiteKey) -> list[bytes]:
    """History and a live feed, with a site's key. A chunk may be repeated, so each state is fetched once."""
    [site], key, mains = own.sites, str(own.key), mains_capture(10, sample_rate=LIVE_RATE)
    path, headers, chunks, state = f"/sites/{site}", {"X-API-Key": key}, [], None
    for volts, amps in zip(np.split(mains.voltage, 2), np.split(mains.current, 2), strict=True):
        chunk = {"voltage": volts.tolist(), "current": amps.tolist(), "sample_rate": LIVE_RATE}
        chunks.append(chunk := chunk | {"site": site, "more": True, "state": state})
        answer = httpx.post(f"{service.url}/disaggregate", json=chunk, headers=headers, trust_env=False)
        state = answer.raise_for_status().json()["state"]

    def fed(chunk: dict[str, object], **changes: object) -> bytes:
        return post("/disaggregate", json.dumps(chunk | changes).encode(), key=key)

    day = "start=2024-01-05&end=2024-01-06"
    good = [
        *map(fed, chunks),
        get("/sites", key),
        get(f"{path}/energy?timezone=Asia/Kathmandu", key),
        get(f"{path}/energy?{day}&interval=15min", key, ARROW_STREAM),
        get(f"{path}/events?{day}&limit=100", key),
        get(f"{path}/health", key),
    ]
    bad = [
        fed(chunks[1], state=str(state)[:-40]),
        fed(chunks[1], site=other.sites[0]),
        get("/sites"),
        get(f"{path}/energy", str(other.key)),
        get(f"{path}/energy?interval=7min", key),
        get(f"{path}/events?cursor=x", key),
        get("/sites/..%2F..%2Fledger/health", key),
    ]
    return good + bad


def soak(service: Server, keys: Sequence[SiteKey], count: int, parts: int = 10) -> None:
    requests, total, rows = list[bytes](), Load(), []
    for own, other in pairwise(keys):
        requests += mixed_requests() + site_requests(service, own, other)
    if (statuses := send(service, requests, count=len(requests)).statuses)[200] != len(requests) // 2:
        raise RuntimeError(f"Half of the requests should succeed, and they were answered with {statuses}")
    for _ in range(parts):
        load = send(service, requests, count=count // parts, connections=CONNECTIONS, seconds=120)
        total.add(load)
        rows.append(
            [len(total.latencies_s), milliseconds(load, 50), milliseconds(load, 99), service.memory_mb()]
        )
    rows.append(["All", milliseconds(total, 50), milliseconds(total, 99), service.memory_mb()])
    print_table(
        f"Service: half good and half bad requests on {CONNECTIONS} connections",
        ["Requests so far", "Median ms", "p99 ms", "Worker's MB"],
        rows,
    )
    print(f"\nStatuses: {dict(sorted(total.statuses.items()))}")
    if max(total.statuses) >= 500:
        raise RuntimeError("The service failed a request.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="Default: train the default recipe on simulated data.")
    parser.add_argument("--soak", type=int, metavar="COUNT", help="Only send this many mixed requests.")
    arguments = parser.parse_args()
    disable_telemetry()
    with scratch() as folder, ExitStack() as stack:
        model = arguments.model or trained_model(folder)
        log = stack.enter_context((folder / "servers.log").open("wb"))
        start = partial(running, log=log, env={"BENTOML_HOME": str(folder / "bentoml")})
        if arguments.soak:
            linked_lake(folder, SOAK_HOMES, days=14)
            service = stack.enter_context(start(NILM, "serve", "--model", model, "--lake", folder / "lake"))
            soak(service, add_keys(folder / "lake", each=True), arguments.soak)
            return
        service = stack.enter_context(start(NILM, "serve", "--model", model))
        baseline = stack.enter_context(start(BENTOML, "serve", "benchmarks.parse_only:ParseOnly"))
        one_s = single_captures(service, baseline, cycles=10)
        single_captures(service, baseline, cycles=100)
        each_in_bulk_s = long_requests(service)
        batching(model)
        against_the_paper(one_s, each_in_bulk_s)


if __name__ == "__main__":
    main()
