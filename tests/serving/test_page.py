"""The page, in headless Chromium."""

import pytest
from playwright.sync_api import expect

DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""

expect.set_options(timeout=60_000)


@pytest.fixture
def page(browser, served):
    """Fails the test on a script error, a blocked asset, or a request to anywhere else."""
    page, faults = browser.new_page(base_url=served.url), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith((served.url, "data:")) or faults.append(request.url)
    )
    yield page
    page.close()
    assert not faults


def test_an_example_shows_its_waveform_trajectory_answer_and_weights(page, service, kettle):
    answer = service.post("/identify", json=kettle).json()
    page.goto("/")
    page.get_by_role("button", name="kettle").click()
    expect(page.locator("#predicted")).to_have_text("Kettle")
    expect(page.locator("#waveform polyline")).to_have_count(2)
    points = page.locator("#trajectory polyline").evaluate("line => [...line.points].map(p => [p.x, p.y])")
    assert len(points) == 129
    assert max(points)[1] < min(points)[1]  # a resistor's current rises with the voltage
    expect(page.locator("#members td:first-child")).to_have_text([each["name"] for each in answer["members"]])
    weights = page.locator("#members progress").evaluate_all("bars => bars.map(bar => bar.value)")
    assert weights == pytest.approx([each["weight"] for each in answer["members"]], abs=1e-6)


def test_a_label_stays_text(page, trained):
    page.goto("/")
    page.get_by_role("button", name="fan").click()
    expect(page.locator("#predicted")).to_have_text(trained.odd_label)
    assert page.locator("img").count() == 0


def test_a_dropped_file_is_named_and_a_bad_one_replaces_the_answer_with_its_cause(page, service):
    page.goto("/")
    page.evaluate(DROP, ["mine.csv", service.get("/examples/kettle.csv").text])
    expect(page.locator("#predicted")).to_have_text("Kettle")
    page.evaluate(DROP, ["notes.csv", "a,b\n1,2\n"])
    expect(page.get_by_role("alert")).to_contain_text("notes.csv")
    expect(page.locator("#result")).to_be_hidden()


def test_a_chosen_file_can_be_read_again_with_options(page, kettle):
    rows = "".join(
        f"{amps},{volts}\n" for volts, amps in zip(kettle["voltage"], kettle["current"], strict=True)
    )
    page.goto("/")
    page.locator("#file").set_input_files(
        {"name": "bare.csv", "mimeType": "text/csv", "buffer": rows.encode()}
    )
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_text("What the file does not say").click()
    for label, value in {"Sample rate": "6400", "Voltage column": "1", "Current column": "0"}.items():
        page.get_by_label(label).fill(value)
    page.get_by_role("button", name="Read the file again").click()
    expect(page.locator("#predicted")).to_have_text("Kettle")


def test_the_page_asks_for_a_key_and_sends_it(page):
    def require_key(route):
        if route.request.headers.get("authorization") == "Bearer secret":
            route.continue_()
        else:
            route.fulfill(status=401, json={"error": "no key"})

    page.route("**/{model,examples}", require_key)
    page.goto("/")
    page.get_by_label("API key").fill("secret")
    page.get_by_role("button", name="Use key").click()
    expect(page.get_by_role("button", name="kettle")).to_be_visible()
    expect(page.get_by_label("API key")).to_be_hidden()


def test_the_reference_lists_the_endpoints(page):
    page.goto("/docs")
    expect(page.get_by_text("Name the appliances in many captures")).to_be_visible()


def test_the_reference_opens_with_a_slash_at_the_end_too(page):
    page.goto("/docs/")
    expect(page.get_by_text("Name the appliances in many captures")).to_be_visible()


def test_the_page_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto("/")
    page.get_by_text("What the file does not say").click()
    page.get_by_role("button", name="kettle").click()
    expect(page.locator("#predicted")).to_have_text("Kettle")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
