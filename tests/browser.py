"""Headless Chromium, for the tests of reports and of the service's page."""

import os
import shutil
from contextlib import contextmanager

import pytest

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PHONE = {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True}
DESKTOP = {"viewport": {"width": 1200, "height": 900}}
SMALLEST_TEXT_PX = """() => Math.min(...[...document.querySelectorAll("svg text, td, th, p, button")]
    .filter(node => node.textContent && node.checkVisibility())
    .map(node => [parseFloat(getComputedStyle(node).fontSize), node.getScreenCTM?.() ?? new DOMMatrix()])
    .map(([size, scale]) => size * Math.hypot(scale.a, scale.b)))"""


def installed(program):
    if not (path := shutil.which(program)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not on PATH")
    return path


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=installed("chromium"), args=QUIET)


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop for as long as it runs
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def view(browser):
    """Opens a report once it is drawn. Fails on a script error, a request, tiny text or a page too wide."""
    pages, faults = [], []

    def open_report(path, phone=False):
        size = PHONE if phone else DESKTOP
        page = browser.new_page(offline=True, **size)
        pages.append(page)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent.url))
        page.goto(path.resolve().as_uri())
        page.wait_for_selector("body[data-ready]")
        assert page.evaluate("document.documentElement.scrollWidth") <= size["viewport"]["width"]
        assert page.evaluate(SMALLEST_TEXT_PX) >= 12
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not faults


def drawn(page, chart=0):
    """The series of one of a page's charts, as {name: {x: y}} with None for a gap."""
    traces = page.locator(".plot").nth(chart).evaluate("plot => plot.data")
    return {trace["meta"]["names"][0]: dict(zip(trace["x"], trace["y"], strict=False)) for trace in traces}
