"""The history and its keys, through the gate and in process. The lake's tables are made up."""

import io
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from unittest.mock import Mock
from urllib.parse import quote

import jsonschema_rs
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from starlette.testclient import TestClient

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake import backup, pending, rename, site_tables, verify
from nilm_etl.lake.upkeep.erasure import erase_site
from nilm_models.answers.store import Answer, write_log
from nilm_models.disaggregation import Disaggregator
from nilm_models.disaggregation.tables import LAKE_COLUMNS
from nilm_serving import add_keys, limits, list_keys, metrics, revoke_keys
from nilm_serving.api.app import create_app
from nilm_serving.gate import Gate
from nilm_serving.served_lake import ServedLake
from tests.models.fleet.made_up import HOSTILE, energy_rows, health_rows, lake_of, store

ODD_NAMES = [HOSTILE, "..", "a/energy", "50% x", "O'Neil\"; DROP TABLE energy;--", "дом 家", "-", "a?b#c+d"]
WATTS = {"always_on": (90, 1), "Kettle": (3000, 0.01), "generation": (-500, 0.2)}
OWN_KEY = {"X-API-Key": "own"}


def made_up_energy(site="london", first="2024-09-28 09:30", stop="2024-11-04 12:00"):
    """A day and a half is missing, one minute is cut short, and one hour is untrusted."""
    times = pd.date_range(first, stop, freq="min", tz="UTC", inclusive="left")
    times = times[(times < "2024-10-10 00:00Z") | (times >= "2024-10-11 12:00Z")]
    recorded_s = 60.0 - 45 * (times == "2024-10-15 10:10Z") - 0.04 * (times.minute == 0)
    return energy_rows(site, times, WATTS, 1, recorded_s, times.floor("h") != "2024-10-20 18:00Z")


def store_events(storage, times):
    rows = [
        {
            "site": "london",
            "time": time,
            "switch": "on",
            "delta_power_w": at,
            "predicted": "Fan",
            "unknown": False,
        }
        for at, time in enumerate(pd.to_datetime(times, utc=True))
    ]
    site_tables.replace_span(
        storage, "events", "london", pa.Table.from_pylist(rows, pa.schema(LAKE_COLUMNS["events"]))
    )


@pytest.fixture(scope="module")
def energy():
    return made_up_energy()


@pytest.fixture(scope="module")
def original(tmp_path_factory, energy):
    storage = lake_of(
        tmp_path_factory.mktemp("sites"), dict.fromkeys(["london", *ODD_NAMES], energy.time.max())
    )
    store(storage, "london", energy, health_rows("london", "Europe/London", energy, "2024-11-04"))
    store_events(
        storage, ["2024-09-30 23:59", *["2024-10-01 00:00"] * 3, "2024-10-02 08:00", "2024-11-01 09:00"]
    )
    for number, site in enumerate(ODD_NAMES):
        rows = energy[:1].assign(site=site, energy_wh=float(number))
        store(storage, site, rows, health_rows(site, None, rows, "2024-09-28"))
    return storage


@pytest.fixture
def lake(original, tmp_path):
    return Storage.at(shutil.copytree(original.url, tmp_path / "lake"))


@pytest.fixture(scope="module")
def app(trained):
    return create_app(trained.model)


@contextmanager
def client_of(app, lake):
    app.state.lake = served = ServedLake(lake.url)
    paths = app.state.paths
    gate = Gate(app, keys=[], paths=paths, open_paths=[], made_key="own", find_caller=served.caller)
    with TestClient(gate, "http://localhost", headers=OWN_KEY) as client:
        yield client


@pytest.fixture
def client(app, lake):
    with client_of(app, lake) as client:
        yield client


def pages(client, path, **query):
    while True:
        page = client.get(path, params=query).raise_for_status().json()
        yield page[path.rpartition("/")[2]]
        if not page["next_cursor"]:
            return
        query["cursor"] = page["next_cursor"]


def rows(client, path="/sites/london/energy", **query):
    return [row for page in pages(client, path, **query) for row in page]


def key_for(lake, *sites):
    return {"X-API-Key": add_keys(lake.url, sites)[0].key}


def interval_starts(times, zone, interval):
    clock = times.dt.tz_convert(zone).dt.tz_localize(None)
    if interval in ("15min", "1h"):
        return times - (clock - clock.dt.floor(interval))
    periods = clock.dt.to_period(interval[0].upper()).dt.start_time
    return periods.dt.tz_localize(zone).dt.tz_convert("UTC")


@pytest.mark.parametrize(
    ("zone", "interval"),
    [
        *(("Europe/London", interval) for interval in ("15min", "1h", "day", "week", "month", "year")),
        *(("Asia/Kathmandu", interval) for interval in ("1h", "day", "month")),
        ("Australia/Lord_Howe", "day"),  # goes forward by half an hour
        ("America/St_Johns", "1h"),
        ("Pacific/Chatham", "day"),
    ],
)
def test_energy_is_what_pandas_makes_of_the_lake(client, energy, zone, interval):
    query = {"timezone": zone, "interval": interval}
    found = pd.DataFrame(rows(client, limit=4000, **query))
    found[["time", "end"]] = found[["time", "end"]].apply(pd.to_datetime, utc=True)
    minutes = energy.assign(time=interval_starts(energy.time, zone, interval))
    expected = minutes.groupby(["time", "appliance"]).energy_wh.sum()
    assert list(zip(found.time, found.appliance, strict=True)) == list(expected.index)
    assert found.energy_wh.to_numpy() == pytest.approx(expected.to_numpy())

    found, once = (
        found.query("appliance == 'always_on'"),
        minutes.query("appliance == 'always_on'").groupby("time"),
    )
    length_s, recorded_s = (
        (found.end - found.time).dt.total_seconds().to_numpy(),
        once.recorded_s.sum().to_numpy(),
    )
    assert found.coverage.to_numpy() == pytest.approx(recorded_s / length_s, rel=1e-5)
    assert list(found.partial) == list(length_s - recorded_s > 40)
    assert list(found.trusted) == list(once.trusted.all())


def test_days_are_the_sites_own_and_say_what_they_lack(client):
    days = {row["time"]: row for row in rows(client) if row["appliance"] == "always_on"}
    long_day = days["2024-10-27T00:00:00+01:00"]
    assert (long_day["end"], long_day["partial"]) == ("2024-10-28T00:00:00+00:00", False)
    assert long_day["energy_wh"] == pytest.approx(25 * 90, rel=1e-4)
    assert [day[5:10] for day, row in days.items() if row["partial"]] == [
        "09-28",
        "10-10",
        "10-11",
        "10-15",
        "11-04",
    ]
    assert [day[5:10] for day, row in days.items() if not row["trusted"]] == ["10-20"]
    assert rows(client, start="", end="", interval="") == rows(client) != []
    assert rows(client, start="2024-10-10T01:00+01:00", end="2024-10-11T12:00Z", interval="hour") == []


def test_a_span_stops_before_its_end_and_an_interval_that_it_cuts_is_partial(client):
    query = "start=2024-10-02T12:00:00+01:00&end=2024-10-04&interval=1d"  # with its + as typed
    days = client.get(f"/sites/london/energy?{query}").json()["energy"]
    found = [
        (row["time"][:10], round(row["energy_wh"]), row["partial"])
        for row in days
        if row["appliance"] == "always_on"
    ]
    assert found == [("2024-10-02", 12 * 90, True), ("2024-10-03", 24 * 90, False)]


def test_a_day_may_lack_its_midnight(client, lake):
    santiago = made_up_energy(first="2024-09-07", stop="2024-09-10")
    site_tables.replace_span(lake, "energy", "london", pa.Table.from_pandas(santiago, preserve_index=False))
    found = rows(client, start="2024-09-08", end="2024-09-09", timezone="America/Santiago")
    assert [
        (row["time"], round(row["energy_wh"]), row["partial"])
        for row in found
        if row["appliance"] == "always_on"
    ] == [("2024-09-08T01:00:00-03:00", 23 * 90, False)]


@pytest.mark.parametrize(
    "path", ["/sites", *(f"/sites/london/{it}" for it in ("energy", "events", "health"))]
)
def test_pages_and_arrow_hold_the_rows_of_one_described_answer(client, app, path):
    answer, description = client.get(path), app.openapi()
    content = description["paths"][path.replace("london", "{site}")]["get"]["responses"]["200"]["content"]
    jsonschema_rs.validate(
        content["application/json"]["schema"] | {"components": description["components"]}, answer.json()
    )
    assert answer.headers["Cache-Control"] == "no-store"

    whole = rows(client, path)
    limit = len(whole) // 3
    assert len(some := list(pages(client, path, limit=limit))) >= 3
    assert [row for page in some for row in page] == whole
    first = client.get(
        path, params={"limit": limit}, headers={"Accept": "application/vnd.apache.arrow.stream"}
    )
    as_text = [
        {name: it.isoformat() if hasattr(it, "isoformat") else it for name, it in row.items()}
        for row in pa.ipc.open_stream(io.BytesIO(first.content)).read_all().to_pylist()
    ]
    assert as_text == some[0]
    assert rows(client, path, cursor=first.headers["X-Next-Cursor"]) == whole[len(as_text) :]


def test_events_and_health_keep_to_the_span(client):
    span = {"start": "2024-10-01", "end": "2024-10-03"}
    assert [row["delta_power_w"] for row in rows(client, "/sites/london/events", **span)] == [0, 1, 2, 3, 4]
    assert len(rows(client, "/sites/london/events", timezone="UTC", **span)) == 4
    assert [row["day"] for row in rows(client, "/sites/london/health", **span)] == [
        "2024-10-01",
        "2024-10-02",
    ]


def test_paging_neither_repeats_nor_skips_while_a_night_lands(client, lake):
    reading = pages(client, "/sites/london/events", limit=4)
    seen = next(reading)
    times = [row["time"] for row in rows(client, "/sites/london/events")]
    store_events(lake, ["2024-09-01T00:00:00+00:00", *times, "2024-11-05T00:00:00+00:00"])
    seen += [row for page in reading for row in page]
    assert [row["time"] for row in seen] == [*times, "2024-11-05T00:00:00+00:00"]


def test_a_read_that_meets_a_write_is_made_again(client, lake, energy, monkeypatch):
    read_table = site_tables.read_table

    def rewritten_meanwhile(storage, name, *choices):
        old = read_table(storage, name, *choices)
        if name.startswith("energy"):
            monkeypatch.undo()
            renamed = pa.Table.from_pandas(energy.replace("Kettle", "Urn"), preserve_index=False)
            site_tables.replace_span(lake, "energy", "london", renamed)
        return old

    monkeypatch.setattr(site_tables, "read_table", rewritten_meanwhile)
    assert {row["appliance"] for row in rows(client, interval="month")} == {"always_on", "generation", "Urn"}


def test_a_figure_that_a_new_delivery_will_change_says_so(client, lake):
    assert not any(row["pending"] for row in rows(client))
    start, stop = datetime(2024, 10, 29, 22, tzinfo=UTC), datetime(2024, 10, 31, tzinfo=UTC)
    pending.note(
        lake, [("london", start, stop), ("london", None, None), ("..", start, stop.replace(month=12))]
    )
    assert {row["time"][:10] for row in rows(client) if row["pending"]} == {"2024-10-29", "2024-10-30"}


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("interval=7min", "divide a day"),
        ("interval=1M", "divide a day"),
        ("interval=0h", "divide a day"),
        ("timezone=../../etc/passwd", "is unknown"),
        ("start=03/04/2024", "more than one way"),
        ("start=2024-10-27T01:30", "clock change"),
        ("end=0001-01-01", "out of range"),
        ("start=2024-10-02&end=2024-10-02", "later than"),
        ("cursor=bG9uZG9u", "next_cursor"),
        ("cursor=é", "next_cursor"),
        ("limit=0", "limit"),
        ("tz=UTC", "tz"),
        ("site=other", "different sites"),
    ],
)
def test_a_wrong_parameter_is_named(client, query, cause):
    answer = client.get(f"/sites/london/energy?{query}")
    assert (answer.status_code, cause in answer.json()["error"]) == (400, True), answer.text


def test_any_name_is_only_a_name(client):
    assert [row["site"] for row in rows(client, "/sites", limit=1)] == sorted(["london", *ODD_NAMES])
    for number, site in enumerate(ODD_NAMES):
        in_path = rows(client, f"/sites/{quote(site, safe='').replace('.', '%2E')}/energy")
        assert [row["energy_wh"] for row in in_path] == [number]
        assert rows(client, "/sites/-/energy", site=site) == in_path


def test_a_limited_key_cannot_tell_another_site_from_none(client, lake):
    key = key_for(lake, "london", "..")
    listed = client.get("/sites?limit=2", headers=key).json()
    assert ([row["site"] for row in listed["sites"]], listed["next_cursor"]) == (["..", "london"], None)
    for path in ("energy", "events", "health", "energy?start=x", "energy?interval=x", "other"):
        there, absent = (client.get(f"/sites/{site}/{path}", headers=key) for site in ("дом 家", "nowhere"))
        assert there.status_code in (400, 404)
        assert (there.status_code, there.headers, there.text) == (
            absent.status_code,
            absent.headers,
            absent.text,
        )
    assert client.get("/sites/nowhere/health").text == client.get("/sites/-/health", headers=key).text
    assert client.get("/sites/london/health", headers=key).is_success

    training_sites = client.get("/model").json()["training"]["sites"]
    for headers in (key, {"X-API-Key": ""}):
        card = client.get("/model", headers=headers)
        assert card.json()["types"] and not any(site in card.text for site in training_sites)


def test_keys_are_made_listed_and_revoked_with_no_restart(client, lake, tmp_path, caplog):
    def status(key):
        return client.get("/sites/london/health", headers={"X-API-Key": key.key}).status_code

    [own], [shared] = add_keys(lake.url, ["london"]), add_keys(lake.url, ["london", ".."])
    others = add_keys(lake.url, each=True)
    assert [it.sites for it in others] == [[site] for site in sorted(ODD_NAMES)]
    assert add_keys(lake.url, each=True) == []
    assert [status(it) for it in (own, shared, others[0])] == [200, 200, 404]
    assert not any(text.encode() in lake.read("sites/keys.json") for text in ("london", own.key))

    for wrong in ({"keys": [own.id, "key-0"]}, {"keys": [own.id], "sites": ["londn"]}, {}):
        with pytest.raises(InputError):
            revoke_keys(lake.url, **wrong)
    with pytest.raises(InputError, match="no site 'londn'"):
        add_keys(lake.url, ["londn"])
    assert status(own) == 200
    for copy in ("copy", "unplugged"):
        backup(lake.url, tmp_path / copy)
    (tmp_path / "unplugged").rename(tmp_path / "drawer")
    assert [it.id for it in revoke_keys(lake.url, sites=["london"])] == [own.id, shared.id]
    revoke_keys(lake.url, [others[0].id, others[1].key])
    assert [status(it) for it in (own, shared, *others[:3])] == [401, 401, 401, 401, 404]
    assert "unplugged may still hold revoked keys" in caplog.text
    assert [it.id for it in list_keys(tmp_path / "copy")] == [it.id for it in others[2:]]
    assert not verify(lake.url).problems


def test_a_key_follows_a_rename_and_an_erased_site_is_gone_at_once(client, lake, monkeypatch):
    before, key = rows(client), key_for(lake, "london")
    client.headers.update(key)
    statuses, remove = set(), Storage.remove

    def removing(storage, name):
        remove(storage, name)
        if name.startswith("energy/"):
            statuses.add(client.get("/sites/leeds/energy").status_code)

    monkeypatch.setattr(Storage, "remove", removing)
    rename(lake.url, "london", "leeds")
    monkeypatch.undo()
    assert statuses == {503}  # never a history with months missing
    assert [row["energy_wh"] for row in rows(client, "/sites/leeds/energy")] == [
        row["energy_wh"] for row in before
    ]
    assert [row["site"] for row in rows(client, "/sites")] == list_keys(lake.url)[0].sites == ["leeds"]
    assert client.get("/sites/london/energy").status_code == 404

    erase_site(lake.url, "leeds", None, only_look=False)
    assert rows(client, "/sites") == list_keys(lake.url)[0].sites == []
    assert client.get("/sites/leeds/energy", headers=OWN_KEY).status_code == 404


def test_damage_is_our_failure_and_shows_no_path(client, lake):
    lake.write(site_tables.month_files(lake, "energy", "london")[1], b"spoilt")
    key = key_for(lake, "london")
    lake.write("sites/keys.json", b"{")
    for answer in (client.get("/sites/london/energy"), client.get("/sites/london/health", headers=key)):
        assert (answer.status_code, lake.url in answer.text) == (503, False)
    assert client.get("/sites/london/health").is_success


def test_a_lake_at_a_url_gives_the_same(app, lake, bucket):
    with client_of(app, lake) as client:
        expected = rows(client, "/sites"), rows(client)
    remote = Storage.at(f"{bucket}/lake")
    for name in lake.files(""):
        if name.startswith(("lake.json", "ledger")) or site_tables.site_key("london") in name:
            remote.write(name, lake.read(name))
    key = key_for(remote, "london", *ODD_NAMES)
    with client_of(app, remote) as client:
        client.headers.update(key)
        assert (rows(client, "/sites"), rows(client)) == expected


def ways_to_name(client, site):
    """The options of a POST of the simulated kettle, for each endpoint and form that takes a site."""
    kettle, named = client.get("/examples/kettle").json(), {"site": site}
    binary = {"content": client.get("/examples/kettle.f32").content, "params": named | {"sample_rate": 6400}}
    files = {"recording": "kettle.csv", "bulk": "captures.arrow", "cycles": "cycles.parquet"}
    return [
        {"url": "/identify", "json": kettle | named},
        {"url": "/identify", "json": kettle, "params": named},
        {"url": "/identify", **binary},
        *(
            {
                "url": f"/identify/{path}",
                "content": client.get(f"/examples/{name}").content,
                "params": named | ({"name": name} if path == "recording" else {}),
            }
            for path, name in files.items()
        ),
        {"url": "/disaggregate", "json": client.get("/examples/mains").json() | named},
    ]


def posted(client, options, key):
    kind = "application/json" if "json" in options else "application/octet-stream"
    return client.post(**options, headers={"Content-Type": kind, "Accept": "application/json", **key})


def test_a_call_that_names_a_site_in_any_form_needs_a_key_that_opens_it(client, lake):
    key = key_for(lake, "london")
    for own, other, absent in zip(
        *(ways_to_name(client, it) for it in ("london", "..", "nowhere")), strict=True
    ):
        assert posted(client, own, key).status_code == 200
        assert posted(client, own, {"X-API-Key": ""}).status_code == 401
        refusals = [posted(client, other, key), posted(client, absent, key), posted(client, absent, OWN_KEY)]
        assert {(answer.status_code, answer.text) for answer in refusals} == {(404, refusals[0].text)}


def test_a_sites_answers_name_its_appliances_and_no_others(client, lake, trained, monkeypatch):
    def named(site):
        return ["Samovar" in posted(client, options, OWN_KEY).text for options in ways_to_name(client, site)]

    assert not any(named("london"))
    cycle = client.post("/identify?show_cycle=true", json=client.get("/examples/kettle").json()).json()[
        "cycle"
    ]
    mains = client.get("/examples/mains").json()  # whose kettle is another
    stream = Disaggregator(trained.model, mains["sample_rate"])
    event, *_ = stream.feed(np.array(mains["voltage"]), np.array(mains["current"])) + stream.finish()
    waves = (np.array([cycle["voltage"], cycle["current"]], np.float32), event.wave)
    write_log(lake, "london", [Answer("london", "recording", "Samovar", wave=wave) for wave in waves])
    counted = Mock()
    monkeypatch.setattr(metrics, "ANSWERS", counted)
    assert all(named("london")) and not any(named(".."))
    assert counted.labels.called and "Samovar" not in str(counted.mock_calls)
    rename(lake.url, "london", "leeds")
    assert all(named("leeds")) and all(named("london"))


def test_reads_that_hang_stall_no_other_call(client, monkeypatch):
    reading, resume = threading.Semaphore(0), threading.Event()

    def hanging(*_, **__):
        reading.release()
        assert resume.wait(60)
        return []

    monkeypatch.setattr(site_tables, "read_months", hanging)
    with ThreadPoolExecutor() as pool:
        reads = [pool.submit(client.get, "/sites/london/energy") for _ in range(limits.READING_THREADS)]
        assert all(reading.acquire(timeout=60) for _ in reads)
        statuses = {
            posted(client, options, OWN_KEY).status_code for options in ways_to_name(client, "london")
        }
        assert (statuses, any(read.done() for read in reads)) == ({200}, False)
        resume.set()


def test_a_feeds_state_opens_nothing_of_its_site(client, lake):
    chunk = client.get("/examples/mains").json() | {"more": True}
    chunk["state"] = client.post("/disaggregate", json=chunk | {"site": "london"}).json()["state"]
    for key, named, status in (
        ({"X-API-Key": ""}, {}, 400),
        (key_for(lake, ".."), {"site": ".."}, 400),
        (key_for(lake, ".."), {"site": "london"}, 404),
    ):
        answer = client.post("/disaggregate", json=chunk | named, headers=key)
        assert (answer.status_code, "london" in answer.text) == (status, False)
    assert client.post("/disaggregate", json=chunk | {"site": "london"}).is_success
