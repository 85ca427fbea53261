"""The console's traffic and key in headless Chromium, on a real front end."""

import os

import pytest
from playwright.sync_api import expect

from tests import browsing
from tests.browsing import MARKUP
from tests.fronting import chat_backend, decision, front_end
from tests.traffic import config_of, send_one_of_each

KEY = "open-sesame"

browser, page = browsing.browser, browsing.page


@pytest.fixture(scope="module")
def front():
    with chat_backend() as working, chat_backend() as failing:
        failing.status = 503
        config = config_of(working, failing)
        config["recipes"][0]["decisions"][1] = decision(MARKUP, "keyword:code", "large")
        with front_end(config, ready=False, environment=os.environ | {"SR_MANAGEMENT_KEY": KEY}) as front:
            front.wait_for(lambda: front.http.get("/ready").status_code == 200)
            send_one_of_each(front)
            yield front


def unlock(page, key=KEY):
    expect(page.get_by_label("Management key")).to_be_focused()
    page.keyboard.type(key)
    page.keyboard.press("Enter")


def tile(page, name):
    return page.locator(".tiles > div", has=page.get_by_text(name, exact=True)).locator("b")


def legend(page, title):
    return page.locator(".chart", has_text=title).locator("li")


def test_the_page_asks_for_the_key_and_keeps_it_out_of_sight(page, front):
    page.goto(front.url_of("Management"))
    unlock(page, "wrong")
    expect(page.get_by_text("The server refuses this key.")).to_be_visible()
    expect(page.locator("main")).to_be_hidden()
    unlock(page)
    expect(page.locator("#mode")).to_have_text("Router mode, ready")
    page.reload()
    page.click("#run")
    expect(page.locator("#answers")).to_contain_text("It goes to small")
    assert "Bearer $SR_MANAGEMENT_KEY" in page.text_content("#curl")
    assert KEY not in page.content() + page.url
    page.click("#forget-key")
    expect(page.get_by_label("Management key")).to_be_visible()


def test_the_figures_are_those_of_metrics_and_follow_new_requests_only_while_seen(page, front):
    page.clock.install()
    page.goto(front.url_of("Management"))
    unlock(page)
    for name, figure in {"Requests": "10", "Cache hits": "1", "Blocked": "1", "Fallbacks": "1", "Errors": "1"}.items():
        expect(tile(page, name)).to_have_text(figure)
    costs = [front.metric(f'llm_model_cost_total{{currency="USD",model="{name}"}}') for name in ("small", "large")]
    baselines = [front.metric(f'llm_baseline_cost_total{{currency="USD",source="{of}"}}') for of in ("model", "cache")]
    expect(tile(page, "Cost")).to_have_text(["€0.30", f"${sum(costs):.3f}"])
    expect(tile(page, "Saving")).to_have_text(["€0.00", f"${sum(baselines) - sum(costs):.3f}"])
    expect(tile(page, "Tokens")).to_have_text("9,000")
    mean = front.metric("llm_request_duration_seconds_sum") / 10
    assert float(tile(page, "Latency").text_content().removesuffix(" ms")) == pytest.approx(mean * 1000, rel=0.01)
    expect(page.locator(".saving-notes")).to_contain_text("leave out 1 reply of local")
    expect(legend(page, "by model")).to_have_text(["small 4", "large 1", "down 1", "local 1", "euro 1", "No model 2"])
    expect(legend(page, "by decision").first).to_have_text(f"{MARKUP} 1")
    rows = page.locator(".requests li")
    expect(rows.filter(has_text="Fallback")).to_contain_text("Matched keyword:shaky. Passed over down (503).")

    # Read by keyboard, the bars add up to the whole.
    chart = page.get_by_role("slider", name="Tokens")
    chart.press("End")
    tokens_in = 0
    for _ in range(10):
        tokens_in += int(legend(page, "Tokens").first.locator("b").text_content().replace(",", ""))
        chart.press("ArrowLeft")
    assert tokens_in == 6000

    # Headless Chromium never hides a tab, so the page is told what a browser would tell it.
    set_hidden = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(set_hidden, True)
    page.wait_for_timeout(300)
    calls = []
    page.on("request", lambda call: calls.append(call.url))
    front.chat("hello")
    page.clock.fast_forward(60_000)
    page.wait_for_timeout(300)
    assert calls == []
    page.evaluate(set_hidden, False)
    expect(tile(page, "Requests")).to_have_text("11")
    expect(rows).to_have_count(11)
    expect(rows.first).to_contain_text("Fixed reply")
    expect(chart).to_be_focused()


def test_a_period_counts_only_its_own_readings(page, front):
    """An hour cannot be waited for, so the page is given a report of two hours."""

    def reading(number, at, requests):
        series = {"decision_name": "", "model": "small", "outcome": "answered", "value": requests}
        return {"number": number, "at": at, "counters": {"llm_requests_total": [series]}}

    def two_hours(call):
        readings = [reading(1, 10.001, 1), reading(2, 4000.002, 21), reading(3, 7099.999, 321)]
        call.fulfill(json=call.fetch().json() | {"readings": readings, "now": reading(4, 7205, 4321)})

    page.route("**/api/v1/traffic?after=0", two_hours)
    page.route("**/api/v1/traffic?after=4", lambda call: call.abort())
    page.goto(front.url_of("Management"))
    unlock(page)
    for period, requests, bars in (("all", "4,321", 3), ("hour", "4,320", 3), ("minutes", "4,300", 2)):
        page.select_option("#period", period)
        expect(tile(page, "Requests")).to_have_text(requests)
        expect(page.locator(".chart", has_text="by outcome").locator("rect.blue")).to_have_count(bars)
