"""How many homes one worker carries, when each sends 5 s of 6.4 kHz every 5 s.

    python -m benchmarks.live [--model MODEL] [--seconds 10]

The homes are simulated, with a switching every 20 s, and their states have as long a past as a state can.
The service keeps nothing, so one home's requests, states included, are made in advance and sent by all.
Each request is due at a fixed time, from which its latency counts, and opens a connection of its own.
"""

import argparse
import asyncio
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import orjson

from benchmarks.harness import NILM, print_table, scratch
from benchmarks.http_load import (
    LOOPBACK,
    Load,
    Server,
    milliseconds,
    post,
    read_status,
    running,
    trained_model,
)
from nilm_etl.core.telemetry import disable_telemetry
from nilm_etl.simulation import mains_capture
from nilm_models.disaggregation.live.precision import PRECISIONS
from nilm_serving import LiveFeed
from nilm_serving.decoding.captures import BINARY

RATE, CHUNK_S, CHUNKS = 6400, 5, 80
TARGET_HOMES, TARGET_P99_MS = 200, 250
START = datetime(2024, 3, 4, 20, tzinfo=UTC)
_FIRST_TRY, _NEXT_TRY = 0.95, 0.85  # of what the processor time allows, and of the last try


def requests_of_a_home(server: Server) -> tuple[dict[str, list[bytes]], int]:
    """In each form, and the largest state."""
    mains = mains_capture(CHUNK_S * CHUNKS, sample_rate=RATE)
    chunks = np.stack([mains.voltage, mains.current]).reshape(2, CHUNKS, -1).swapaxes(0, 1)
    requests, largest = {"binary": list[bytes](), "JSON": list[bytes]()}, 0
    with httpx.Client(trust_env=False, timeout=60) as http:
        feed = LiveFeed(server.url, RATE, http=http)
        for number in range(PRECISIONS[0].spans):  # over two days
            feed.send(*chunks[number % CHUNKS], start_time=START + timedelta(minutes=4 * number))
        for _ in range(PRECISIONS[0].levels // (CHUNK_S * CHUNKS) + 1):  # a level for each second
            feed.send(mains.voltage, mains.current)
        for volts, amps in chunks:
            state = feed.state or ""
            path = f"/disaggregate?sample_rate={RATE}&more=true&state_bytes={len(state)}"
            requests["binary"].append(post(path, state.encode() + np.c_[volts, amps].tobytes(), BINARY))
            body = {"voltage": volts.tolist(), "current": amps.tolist(), "sample_rate": RATE}
            requests["JSON"].append(
                post("/disaggregate", orjson.dumps(body | {"more": True, "state": state}))
            )
            largest = max(largest, len(feed.send(volts, amps)["state"]))
    return requests, largest


def carry(server: Server, requests: list[bytes], homes: int, seconds: float) -> Load:
    """Each home keeps a beat of its own, drawn at random."""
    load, beats_s = Load(), np.random.default_rng(0).uniform(0, CHUNK_S, homes)
    due_s = np.sort(np.add.outer(beats_s, np.arange(0, seconds, CHUNK_S)), axis=None)
    cpu_before, started = server.cpu_seconds(), time.perf_counter()

    async def one(request: bytes, due: float) -> None:
        await asyncio.sleep(due - time.perf_counter())
        try:
            reader, writer = await asyncio.open_connection(LOOPBACK, server.port)
            writer.write(request)
            load.statuses[await read_status(reader)] += 1
            writer.close()
        except (OSError, EOFError):  # an overloaded service refuses before it has read the body
            load.statuses[0] += 1
        load.latencies_s.append(time.perf_counter() - due)

    async def everyone() -> None:
        await asyncio.gather(
            *(one(requests[at % len(requests)], started + due) for at, due in enumerate(due_s))
        )

    asyncio.run(everyone())
    load.seconds, load.server_cpu_s = time.perf_counter() - started, server.cpu_seconds() - cpu_before
    return load


def holds(load: Load) -> bool:
    return set(load.statuses) == {200} and milliseconds(load, 99) < TARGET_P99_MS


def rows_for(server: Server, form: str, requests: list[bytes], seconds: float) -> list[list[object]]:
    """The target, and then ever fewer homes from the most that could fit, until they are held."""
    loads = {TARGET_HOMES: (first := carry(server, requests, TARGET_HOMES, seconds))}
    homes = int(_FIRST_TRY * CHUNK_S * len(first.latencies_s) / first.server_cpu_s)
    while homes and not (homes <= TARGET_HOMES and holds(first)):
        loads[homes] = carry(server, requests, homes, seconds)
        homes = 0 if holds(loads[homes]) else int(_NEXT_TRY * homes)
    return [
        [
            form,
            count,
            milliseconds(load, 50),
            milliseconds(load, 99),
            1000 * load.server_cpu_s / len(load.latencies_s),
            "yes" if holds(load) else "no",
        ]
        for count, load in sorted(loads.items())
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="Default: train the default recipe on simulated data.")
    parser.add_argument("--seconds", type=float, default=2 * CHUNK_S, help="Of each try.")
    arguments = parser.parse_args()
    disable_telemetry()
    with scratch() as folder, (folder / "service.log").open("wb") as log:
        command = (NILM, "serve", "--model", arguments.model or trained_model(folder))
        with running(*command, log=log, env={"BENTOML_HOME": str(folder / "bentoml")}) as server:
            requests, largest = requests_of_a_home(server)
            rows = [
                row for form in requests for row in rows_for(server, form, requests[form], arguments.seconds)
            ]
    print_table(
        f"Live feeds on one worker, with states of up to {largest / 1000:.0f} kB",
        [
            "Form",
            "Homes",
            "Median ms",
            "p99 ms",
            "CPU ms a chunk",
            f"All answered, p99 under {TARGET_P99_MS} ms",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
