"""One set of steps for two browsers: Chromium through Playwright, and Firefox through WebDriver BiDi.

Playwright's usual route needs its own build of Firefox, and its BiDi route sends commands that ESR lacks.
"""

import base64
import itertools
import json
import os
import re
import time
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.browser import SMALLEST_TEXT_PX, chromium, installed
from tests.servers import background, wait_for

ZONE = "Europe/Berlin"  # the viewer's
PATIENCE_S = 60
QUIET_FIREFOX = {
    "network.dns.disabled": True,  # so that whatever the rest misses finds no host
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "app.normandy.enabled": False,
    "browser.region.update.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    # Less to start.
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
}
# A request to another host would break the content security policy, so it is caught too.
WATCH = """() => {
    window.faults = [];
    addEventListener("error", event => faults.push(event.message));
    addEventListener("unhandledrejection", event => faults.push(String(event.reason)));
    addEventListener("securitypolicyviolation", event => faults.push(`blocked ${event.blockedURI}`));
}"""
SHOWN = """(selector, text = "") => [...document.querySelectorAll(selector)]
    .filter(node => node.checkVisibility() && node.textContent.includes(text))"""


class Tab:
    """A subclass gives `_evaluate`, `_go`, `_click_at`, `_set_file`, `press`, `resize` and `screenshot`."""

    def call(self, function, *arguments):
        return json.loads(self._evaluate(f"JSON.stringify(({function})(...{json.dumps(arguments)}) ?? null)"))

    def faults(self):
        return self.call("() => window.faults?.splice(0) ?? []")

    def open(self, url):
        assert not self.faults()
        self._go("about:blank")  # or another fragment would not load the page afresh
        self._go(url)

    def each(self, selector, function):
        """What the function gives for each element that is shown."""
        return self.call(f"selector => ({SHOWN})(selector).map({function})", selector)

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.each(selector, "node => node.innerText")]

    def rows(self, table):
        return self.each(f"{table} tbody tr", "row => [...row.cells].map(cell => cell.innerText.trim())")

    def see(self, selector, pattern=""):
        """Waits until such an element is shown with such a text, and returns its text."""
        deadline = time.monotonic() + PATIENCE_S
        while not (found := [text for text in self.texts(selector) if re.search(pattern, text)]):
            assert not self.faults()
            assert time.monotonic() < deadline, (selector, pattern, self.texts("body"))
            time.sleep(0.05)
        return found[0]

    def click(self, selector, text=""):
        self.see(selector, re.escape(text))
        middle = f"""(...wanted) => {{
            const [node] = ({SHOWN})(...wanted);
            node.scrollIntoView({{ block: "center" }});
            const box = node.getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2].map(Math.round);
        }}"""
        self._click_at(*self.call(middle, selector, text))

    def fill(self, label, value):
        """Sets the field that has this label. A list must offer the value."""
        self.see("label", f"^{label}")
        change = f"""(label, value) => {{
            const field = ({SHOWN})("label").find(node => node.innerText.startsWith(label)).control;
            field.focus();
            field.value = value;
            field.dispatchEvent(new Event("change", {{ bubbles: true }}));
            return field.value;
        }}"""
        assert self.call(change, label, value) == value

    def upload(self, path):
        self.see("input[type=file]")
        self._set_file("input[type=file]", os.fspath(path))

    def assert_legible(self):
        assert self.call("({ documentElement: page } = document) => page.scrollWidth <= page.clientWidth")
        assert self.call(SMALLEST_TEXT_PX) >= 12


class ChromiumTab(Tab):
    def __init__(self, browser):
        self._page = page = browser.new_page(timezone_id=ZONE)
        page.add_init_script(f"({WATCH})()")
        self._evaluate, self._go, self._click_at = page.evaluate, page.goto, page.mouse.click
        self._set_file, self.press = page.set_input_files, page.keyboard.press

    def resize(self, width, height):
        self._page.set_viewport_size({"width": width, "height": height})

    def screenshot(self):
        return self._page.screenshot(full_page=True)


class FirefoxTab(Tab):
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self._send("session.new", capabilities={})
        self._send("script.addPreloadScript", functionDeclaration=WATCH)
        self._context = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        answer = json.loads(self._socket.recv(PATIENCE_S))  # with no subscription, nothing else comes
        assert answer["type"] == "success", answer
        return answer["result"]

    def _in_tab(self, method, **params):
        return self._send(method, context=self._context, **params)

    def _remote(self, expression):
        target = {"context": self._context}
        outcome = self._send("script.evaluate", expression=expression, target=target, awaitPromise=False)
        assert outcome["type"] == "success", outcome
        return outcome["result"]

    def _evaluate(self, expression):
        return self._remote(expression)["value"]

    def _go(self, url):
        self._in_tab("browsingContext.navigate", url=url, wait="complete")

    def _act(self, device, *actions):
        self._in_tab("input.performActions", actions=[{"type": device, "id": device, "actions": actions}])

    def _click_at(self, x, y):
        presses = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._act("pointer", {"type": "pointerMove", "x": x, "y": y}, *presses)

    def _set_file(self, selector, path):
        node = self._remote(f"document.querySelector({json.dumps(selector)})")
        self._in_tab("input.setFiles", element={"sharedId": node["sharedId"]}, files=[path])

    def press(self, key):
        value = {"Tab": "\ue004", "Enter": "\ue006"}.get(key, key)
        self._act("key", {"type": "keyDown", "value": value}, {"type": "keyUp", "value": value})

    def resize(self, width, height):
        self._in_tab("browsingContext.setViewport", viewport={"width": width, "height": height})

    def screenshot(self):
        return base64.b64decode(self._in_tab("browsingContext.captureScreenshot", origin="document")["data"])


@contextmanager
def chromium_tab(_folder):
    with chromium() as browser:
        yield ChromiumTab(browser)


@contextmanager
def firefox_tab(folder):
    """`folder` becomes its profile and its home."""
    lines = (
        f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in QUIET_FIREFOX.items()
    )
    (folder / "user.js").write_text("".join(lines))
    command = (installed("firefox-esr"), "--headless", "--no-remote", "--profile", folder)
    env = os.environ | {"HOME": str(folder), "TZ": ZONE, "MOZ_CRASHREPORTER_DISABLE": "1"}
    with (
        (printed := folder / "log").open("wb") as log,
        background(*command, "--remote-debugging-port=0", log=log, env=env) as firefox,
    ):
        address = wait_for(
            lambda: re.search(r"(ws://127.0.0.1:\d+)\s", printed.read_text()), firefox, pause=0.1
        )
        with connect(f"{address[1]}/session", proxy=None, max_size=None, ping_interval=None) as socket:
            yield FirefoxTab(socket)
