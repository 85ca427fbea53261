"""The console in headless Chromium. With SR_TEST_SCREENSHOTS=FOLDER, each test leaves its pictures there."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.programs import program

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
WIDTHS = {"phone": 375, "desktop": 1200}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"))


@pytest.fixture
def page(browser, request):
    with browser.new_context() as context:
        page, errors, hosts = context.new_page(), [], set()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
        page.on("request", lambda sent: hosts.add(sent.url.split("/")[2]))
        yield page
        assert (errors, hosts, page.evaluate("window.ran")) == ([], {page.url.split("/")[2]}, None)
        for name, width in WIDTHS.items():
            page.set_viewport_size({"width": width, "height": 600})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            if folder := os.environ.get("SR_TEST_SCREENSHOTS"):
                for scheme in ("light", "dark"):
                    page.emulate_media(color_scheme=scheme)
                    page.screenshot(path=Path(folder, f"{request.node.name}-{name}-{scheme}.png"), full_page=True)


def run(page):
    """The reply, and the bars as {label: value}."""
    with page.expect_response(lambda response: response.request.method == "POST") as answered:
        page.click("#run")
    expect(page.locator("#stop")).to_be_hidden()
    bars = page.locator("#answers progress").evaluate_all("bars => bars.map(bar => [bar.ariaLabel, bar.value])")
    return answered.value.json(), dict(bars)
