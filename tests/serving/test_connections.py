"""Clients that stall or go away, on real sockets to a server in this process."""

import asyncio
import socket
import threading
from contextlib import asynccontextmanager

import pytest
import uvicorn
from starlette.responses import PlainTextResponse

from benchmarks.http_load import LOOPBACK, post
from nilm_serving import bulk, limits
from nilm_serving.api.app import create_app
from nilm_serving.gate import Gate
from nilm_serving.internals import HeaderTimeout

GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"


@asynccontextmanager
async def serving(app):
    """Yields a function that connects."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        config = uvicorn.Config(app, http=HeaderTimeout, lifespan="off", log_config=None)
        server = uvicorn.Server(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            async with asyncio.timeout(60):
                yield lambda: asyncio.open_connection(*listener.getsockname())
        finally:
            server.should_exit = True
            await running


@pytest.fixture
def short_limits(monkeypatch):
    monkeypatch.setattr(limits, "SECONDS_TO_SEND_HEADER", 0.3)
    monkeypatch.setattr(limits, "SECONDS_TO_SEND_BODY", 0.3)
    monkeypatch.setattr(limits, "SECONDS_TO_KEEP_ALIVE", 1)


@pytest.mark.parametrize(
    ("start", "drip", "answered"),
    [
        (b"", b"", False),
        (GET[:-3], b"x", False),
        (GET + GET[:-3], b"x", True),
        (GET[:-2] + b"Content-Length: 1000000\r\n\r\n", b"x", True),
    ],
    ids=["silent", "half a header", "half a second header", "a body that nobody reads"],
)
def test_a_connection_that_brings_no_request_is_closed(short_limits, start, drip, answered):
    async def stall():
        async with serving(PlainTextResponse("done")) as connect:
            reader, writer = await connect()
            writer.write(start)
            received = await reader.readuntil(b"done") if answered else b""
            closed = asyncio.create_task(reader.read())
            while not (await asyncio.wait([closed], timeout=0.05))[0]:
                writer.write(drip)
            writer.close()
            return received, closed.exception() or closed.result()

    received, ending = asyncio.run(stall())
    assert received.startswith(b"HTTP/1.1 200") == answered
    assert ending == b"" or isinstance(ending, ConnectionError)


def test_a_slow_answer_is_not_cut_off(short_limits):
    async def slow(scope, receive, send):
        await asyncio.sleep(2 * limits.SECONDS_TO_SEND_HEADER)
        await PlainTextResponse("done")(scope, receive, send)

    async def ask():
        async with serving(slow) as connect:
            reader, writer = await connect()
            writer.write(GET)
            return await reader.readuntil(b"done")

    assert asyncio.run(ask()).startswith(b"HTTP/1.1 200")


def test_work_stops_for_clients_that_have_gone(trained, monkeypatch):
    app, analysed, resume = create_app(trained.model), [], threading.Event()
    gate = Gate(app, keys=[], paths=app.state.paths, open_paths=[])
    request = post("/identify/bulk", app.state.worker.bodies["captures.parquet"].content)
    signature_of, receiving = bulk.signature_of, []

    def held(capture):
        analysed.append(capture)
        resume.wait(60)
        return signature_of(capture)

    async def watched(scope, receive, send):
        async def noted():
            message = await receive()
            receiving.append(message["type"])
            return message

        await gate(scope, noted, send)

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.01)

    async def leave_then_ask():
        async with serving(watched) as connect:
            leavers = [(await connect())[1] for _ in range(2)]
            for writer in leavers:  # one runs, and one waits its turn
                writer.write(request)
            await until(lambda: analysed and app.state.long_jobs.jobs == 2)
            for writer in leavers:
                writer.close()
            await until(lambda: receiving.count("http.disconnect") == 2)
            resume.set()
            reader, writer = await connect()
            writer.write(request)
            return await reader.readline()

    monkeypatch.setattr(bulk, "signature_of", held)
    assert asyncio.run(leave_then_ask()).startswith(b"HTTP/1.1 200")
    assert len(analysed) == 1 + 10  # the item that was in hand, and the last client's table
