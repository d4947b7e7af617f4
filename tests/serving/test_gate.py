"""The gate, called in process: no socket is opened, whatever address a scope names."""

import asyncio

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from nilm_serving import limits
from nilm_serving.gate import Gate

OUTSIDE = "192.0.2.1"


async def count_bytes(scope, receive, send):
    await PlainTextResponse(str(len(await Request(scope, receive).body())))(scope, receive, send)


def new_client(keys=(), address="127.0.0.1"):
    gate = Gate(count_bytes, keys=keys, paths=["/identify", "/metrics"], open_paths=["/"])
    return httpx.AsyncClient(transport=httpx.ASGITransport(gate), base_url=f"http://{address}:3000")


def call(path="/identify", method="POST", keys=(), address="127.0.0.1", **options):
    return asyncio.run(new_client(keys, address).request(method, path, **options))


async def chunks(*parts, then=None):
    for part in parts:
        yield part
    if then:
        await then.wait()


@pytest.mark.parametrize("address", ["127.0.0.1", "[::1]", "localhost"])
def test_loopback_needs_no_key(address):
    assert call(address=address, content=b"abc").text == "3"


@pytest.mark.parametrize("path", ["/identify", "/metrics", "/"])
def test_another_address_is_refused_without_a_key_whatever_the_headers_claim(path):
    answer = call(path, address=OUTSIDE, headers={"Host": "localhost", "X-Forwarded-For": "127.0.0.1"})
    assert answer.status_code == 403
    assert "NILM_API_KEY" in answer.json()["error"]


@pytest.mark.parametrize("host", ["rebound.example", "localhost.example:3000", "[oops"])
def test_a_name_pointed_at_loopback_is_refused(host):
    assert call(headers={"Host": host}).status_code == 403


@pytest.mark.parametrize("path", ["/identify", "/", "/readyz"])
@pytest.mark.parametrize(
    "header", ["Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "Via", "X-Real-IP", "CF-Connecting-IP"]
)
def test_a_call_through_a_proxy_needs_a_key_to_be_set(header, path):
    refused = call(path, headers={header: "127.0.0.1"})
    assert (refused.status_code, "proxy" in refused.json()["error"]) == (403, True)
    assert call(path, keys=["key"], headers={header: "127.0.0.1", "X-API-Key": "key"}).status_code == 200


@pytest.mark.parametrize(
    "path", ["/sites", "/sites/", "/sites/a/energy", "/sites/a/b/c.d", "/identify?site="]
)
def test_sites_need_a_key_even_where_none_is_set(path):
    assert call(path).status_code == call(path, headers={"X-API-Key": ""}).status_code == 401


@pytest.mark.parametrize("address", ["127.0.0.1", OUTSIDE])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": "Bearer ol"}, 401),
        ({"Authorization": "Basic old"}, 401),
        ({"X-API-Key": "é".encode()}, 401),
        ({"Authorization": "bearer old"}, 200),
        ({"X-API-Key": "new"}, 200),
    ],
)
def test_a_key_once_set_is_needed_everywhere(address, headers, status):
    assert call(keys=["old", "new"], address=address, headers=headers).status_code == status


@pytest.mark.parametrize(
    ("path", "status"), [("/readyz", 200), ("/livez", 200), ("/", 200), ("/metrics", 401)]
)
def test_only_probes_and_the_page_are_open(path, status):
    assert call(path, "GET", keys=["key"], address=OUTSIDE).status_code == status


@pytest.mark.parametrize("path", ["/other", "/identify/", "/readyz/x", "/static_content/index.css"])
def test_unlisted_paths_stop_at_the_gate(path):
    assert call(path).status_code == 404


def test_an_announced_size_is_refused_before_any_of_the_body_is_read():
    async def unread():
        raise AssertionError
        yield

    answer = call(content=unread(), headers={"Content-Length": str(limits.MAX_BODY_BYTES + 1)})
    assert answer.status_code == 413


def test_a_chunked_body_is_limited_too(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_BYTES", 10)
    assert call(content=chunks(b"12345", b"67890")).text == "10"
    assert call(content=chunks(b"12345", b"678901")).status_code == 413


def test_a_compressed_body_is_refused():
    assert call(content=b"x", headers={"Content-Encoding": "gzip"}).status_code == 415


def test_a_stalled_upload_is_cut_off(monkeypatch):
    monkeypatch.setattr(limits, "SECONDS_TO_SEND_BODY", 0.01)
    assert call(content=chunks(b"1", then=asyncio.Event())).status_code == 408


@pytest.mark.parametrize(("limit", "value"), [("MAX_REQUESTS_IN_FLIGHT", 2), ("MAX_BYTES_IN_FLIGHT", 11)])
def test_overload_is_shed_and_the_room_comes_back(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)

    async def overload():
        client, finish = new_client(), asyncio.Event()
        held = [
            asyncio.create_task(client.post("/identify", content=chunks(b"12345", then=finish)))
            for _ in range(2)
        ]
        for _ in range(20):
            await asyncio.sleep(0)
        shed, scrape = await client.post("/identify", content=b"123"), await client.get("/metrics")
        finish.set()
        return shed, scrape, await asyncio.gather(*held), await client.post("/identify", content=b"1" * 11)

    shed, scrape, held, later = asyncio.run(overload())
    assert (shed.status_code, shed.headers["Retry-After"]) == (503, "1")
    assert scrape.status_code == 200
    assert [answer.text for answer in (*held, later)] == ["5", "5", "11"]
