"""The page, in headless Chromium and Firefox."""

import asyncio
import math
import socket
import threading

import numpy as np
import pytest
import uvicorn
from starlette.responses import Response

from nilm_serving import limits
from nilm_serving.api.app import create_app
from nilm_serving.api.page import PUBLIC_PATHS
from nilm_serving.gate import Gate
from tests.models.fleet.made_up import HOSTILE, three_sites
from tests.servers import wait_for
from tests.serving.test_uploads import awkward_files
from tests.tabs import ZONE, chromium_tab, firefox_tab

DROP = """(name, text) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
KEY = "open-sesame"


class ServerInThread:
    """With a lake, and a key as `nilm serve` makes it. It holds up the posts beyond `posts_left`."""

    def __init__(self, model, folder):
        self.energy, _ = three_sites(folder)
        app = create_app(model, folder / "lake")
        self._gate = Gate(app, keys=[], paths=app.state.paths, open_paths=PUBLIC_PATHS, made_key=KEY)
        self.posts_left, self.urls, self._port = math.inf, [], 0
        self.start()
        self.url = f"http://127.0.0.1:{self._port}"

    async def __call__(self, scope, receive, send):
        self.urls.append(f"{scope['path']}?{scope['query_string'].decode()}")
        if scope["method"] == "POST":
            while self.posts_left <= 0:
                if self._server.should_exit:
                    return await Response(status_code=503)(scope, receive, send)
                await asyncio.sleep(0.02)
            self.posts_left -= 1
        return await self._gate(scope, receive, send)

    def start(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        self._server = uvicorn.Server(uvicorn.Config(self, lifespan="off", log_config=None))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_for(lambda: self._server.started)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture(scope="module")
def private(trained, tmp_path_factory):
    server = ServerInThread(trained.model, tmp_path_factory.mktemp("private"))
    yield server
    server.stop()


@pytest.fixture(scope="module", params=[chromium_tab, firefox_tab], ids=["chromium", "firefox"])
def open_tab(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("browser")) as tab:
        tab.resize(360, 800)  # what fits a phone fits any screen
        yield tab


@pytest.fixture
def tab(open_tab):
    """Fails the test on a script error, on anything blocked, and on users' text that became an element."""
    yield open_tab
    assert not open_tab.faults()
    assert not open_tab.each("main img", "image => image.src")


@pytest.fixture
def saved(tmp_path):
    def save(name):
        (tmp_path / name).write_bytes(awkward_files()[name][0])
        return tmp_path / name

    return save


def needed(tab):
    return tab.each("#options :required", "field => field.name")


def test_an_example_shows_its_waveform_trajectory_answer_and_weights(tab, served, service, kettle, trained):
    answer = service.post("/identify", json=kettle).json()
    tab.open(served.url)
    tab.click("button", "kettle")
    tab.see("#verdict", "Kettle")
    assert len(tab.texts("#members td:first-child")) == len(answer["members"])
    weights = [float(row[-1].strip("<>%")) for row in tab.rows("#members")]
    assert weights == pytest.approx([100 * each["weight"] for each in answer["members"]], abs=1)
    voltage, current, points = tab.each("#result polyline", "line => [...line.points].map(p => [p.x, p.y])")
    assert len(voltage) == len(current) == len(points) == 129
    assert max(points)[1] < min(points)[1]  # a resistor's current rises with the voltage
    tab.assert_legible()

    tab.press("Tab")  # from the kettle to the laptop
    tab.press("Enter")
    tab.see("#verdict", "Laptop")
    tab.click("button", "fan")
    assert tab.see("#verdict", "Fan") == trained.odd_label


def test_an_unknown_answer_leads_with_that_and_lists_what_is_running(tab, served, service):
    bodies = [service.get(f"/examples/{name}").content for name in ("fan", "laptop")]
    fan, laptop = (service.post("/identify?show_cycle=true", content=it).json()["cycle"] for it in bodies)
    both = np.c_[fan["voltage"], np.add(fan["current"], laptop["current"])]
    rows = np.c_[np.arange(1280) / 6400, np.tile(both, (10, 1))]
    text = "t,u,i\n" + "".join(f"{t},{u},{i}\n" for t, u, i in rows)
    answer = service.post("/identify/recording?name=a.csv", content=text).json()
    tab.open(served.url)
    tab.see("#drop")
    tab.call(DROP, "<img src=x>.csv", text)
    said = tab.see("#result").lower()
    assert said.startswith(f"<img src=x>.csv unknown {answer['unknown_reason']}")
    assert "confidence" not in said
    shown = {name: float(power.removesuffix(" W")) for name, power, _ in tab.rows("#appliances")}
    assert [shown[name] for name in answer["appliances"]] == pytest.approx(
        answer["appliance_powers_w"], abs=0.5
    )
    assert len(answer["appliances"]) == 2


def test_a_files_fields_open_and_are_named_and_do_not_carry_over(tab, served, service, saved):
    tab.open(served.url)
    tab.upload(saved("scope.csv"))
    assert "Voltage column, Current column, Voltage scale and Current scale" in tab.see(".problem")
    choices = tab.each("#options select", "list => [...list.options].map(it => it.text)")
    assert choices[0] == ["Choose…", "Source", "CH1", "<img src=x>", "Count"]
    assert tab.call("() => document.activeElement.name") == "voltage_column"
    tab.assert_legible()
    given = {"Voltage column": "CH1", "Current column": "<img src=x>", "Current scale": "30"}
    for label, value in (given | {"Voltage scale": "0"}).items():
        tab.fill(label, value)
    tab.press("Enter")
    tab.see(".problem", "^scope.csv: Voltage scale is 0")
    tab.fill("Voltage scale", "400")
    tab.press("Enter")
    tab.see("#verdict", "Kettle")
    assert "voltage scale 400" in tab.see("#source")
    measured = tab.see("#measurements")

    tab.upload(saved("real.npy"))
    tab.see(".problem", "^real.npy.*Fill in Sample rate below")
    assert (needed(tab), tab.texts("#result")) == (["sample_rate"], [])
    tab.fill("Sample rate", "6400")
    tab.click("button", "Read the file again")
    assert tab.see("#measurements") == measured

    tab.upload(saved("small.npy"))
    tab.see(".problem", "^small.npy.*Fill in Voltage scale, Current scale and Sample rate below")
    tab.upload(saved("utf16.csv"))
    tab.see(".problem", "^utf16.csv.*Fill in Text encoding below")
    assert needed(tab) == ["encoding"]
    for encoding, outcome in {"utf-32": (".problem", "not utf-32"), "utf-16": ("#verdict", "Kettle")}.items():
        tab.fill("Text encoding", encoding)
        tab.press("Enter")
        tab.see(*outcome)


def test_a_meter_export_a_huge_file_and_no_lake_get_plain_messages(tab, served, tmp_path):
    tab.open(served.url)
    tab.see("#drop")
    tab.call(
        DROP, "meter.csv", "time,kWh\n" + "".join(f"2024-03-01 {hour:02}:00,0.3\n" for hour in range(24))
    )
    assert "column" not in tab.see(".problem", "nilm patterns.*nilm readings")
    assert not tab.texts("#settings")
    with (tmp_path / "huge.csv").open("wb") as huge:
        huge.truncate(limits.MAX_BODY_BYTES + limits.MIB)
    tab.upload(huge.name)
    tab.see(".problem", "huge.csv is too large: it has 65 MiB, and the limit is 64 MiB")
    tab.click("nav a", "Site energy")
    tab.see(".problem", "no lake")
    assert not tab.texts("#sign-in")


def test_work_is_shown_and_a_stopped_server_is_named(tab, private, service, tmp_path):
    (file := tmp_path / "kettle.csv").write_bytes(service.get("/examples/kettle.csv").content)
    tab.open(private.url)
    tab.see("#drop")
    private.posts_left = 0
    tab.upload(file)
    tab.see("[role=status]", "Reading kettle.csv")
    tab.click("button", "Cancel")
    assert not tab.texts(".busy, .problem")
    private.stop()
    tab.upload(file)
    tab.see(".problem", "The service does not answer")
    private.posts_left = math.inf
    private.start()
    tab.click("button", "Try again")
    tab.see("#verdict", "Kettle")


def test_a_sites_days_are_the_viewers_with_their_gaps_and_doubts(tab, private):
    tab.open(f"{private.url}/#energy")
    tab.see("#sign-in", "private, so it needs a key")
    for key in ("wrong", "ключ", f" {KEY} "):
        tab.fill("API key", key)
        tab.press("Enter")
        tab.see(*(("#energy-span",) if KEY in key else ("#sign-in", "not accepted")))
    tab.fill("From", "2024-10-25")
    tab.fill("To", "2024-10-31")
    tab.click("button", "Show")
    assert tab.see("#energy-span", "25.*31 Oct").startswith(HOSTILE[:-4])
    notes = [row[2] for row in tab.rows("#intervals")]
    assert notes == ["Not trusted, 52% recorded", "Not trusted", "Not trusted", "4% recorded", "No data"]
    assert tab.each("#energy-chart rect[class]", "mark => mark.classList[0]")[2:] == [
        "untrusted",
        "partial",
        "gap",
    ]
    assert tab.rows("#health")[0][1:] == ["1", "Nothing was delivered."]
    tab.assert_legible()

    tab.fill("Site", "sunny")  # whose own clock is New York's
    tab.see("#energy-span", f"^sunny.*{ZONE}")
    rows = private.energy.query("site == 'sunny'")
    kwh = (
        rows.groupby([rows.appliance == "generation", rows.time.dt.tz_convert(ZONE).dt.day]).energy_wh.sum()
        / 1000
    )
    shown = [float(row[1].removesuffix(" kWh")) for row in tab.rows("#intervals")]
    assert shown == pytest.approx(list(kwh[False].loc[25:31]), abs=0.0051)
    assert f"Generated {-kwh[True].loc[25:31].sum():.3g} kWh" in tab.see("#energy-cards")

    tab.fill("From", "2024-10-27")
    tab.fill("To", "2024-10-27")
    tab.fill("By the", "1h")
    tab.see("#energy-unit", "an hour")
    assert len(tab.rows("#intervals")) == 25  # the clocks go back
    assert not [url for url in [*private.urls, tab.call("() => location.href")] if KEY in url]
    assert tab.call("() => localStorage.length + sessionStorage.length + document.cookie.length") == 0


def test_the_live_home_carries_on_after_the_server_was_away(tab, private):
    tab.open(f"{private.url}/#live")
    tab.fill("Speed", "20")
    private.posts_left = 10
    tab.click("#play", "Start")
    tab.see("#live-cards", "Played 0:10")
    tab.see("#running", r"Kettle [\d,]+ W 0:04")
    private.stop()
    tab.see("[role=status]", "does not answer. Trying again")
    private.posts_left = 11
    private.start()
    tab.see("#live-cards", "Played 0:21")
    tab.click("#play", "Stop")
    assert not tab.texts(".busy, .problem")
    kettle = [row for row in tab.rows("#events") if row[1] == "Kettle"]
    assert [(row[0], row[2]) for row in kettle] == [("0:16", "off"), ("0:04", "on")]
    assert "Kettle" not in tab.see("#running")
    watts = float(kettle[1][3].strip("+ W").replace(",", ""))
    booked = next(float(row[1].removesuffix(" Wh")) for row in tab.rows("#used") if row[0] == "Kettle")
    assert booked == pytest.approx(watts * 12 / 3600, rel=0.04)  # a second more or less would be 8%
    tab.assert_legible()

    private.posts_left = 3  # the post that was held up may take one
    tab.click("button", "Start afresh")
    tab.see("#live-cards", "Played 0:0[23]")
    assert tab.rows("#events") == [["None yet"]]
    tab.click("#play", "Stop")


def test_the_reference_opens_with_a_slash_at_the_end_too(tab, served):
    tab.open(f"{served.url}/docs/")
    tab.see("#reference", "Name the appliances in many captures")
