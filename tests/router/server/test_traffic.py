"""What the front end counts and keeps of its traffic, against figures worked out by hand and against /metrics."""

import asyncio
import json

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sr_router.metrics import Metrics
from sr_router.traffic import monitor
from sr_router.traffic.prices import PriceList
from sr_router.traffic.record import RequestRecord
from tests.fronting import chat_backend, front_end
from tests.traffic import config_of, send_one_of_each


@pytest.fixture(scope="module")
def backends():
    with chat_backend() as working, chat_backend() as failing:
        failing.status = 503
        yield working, failing


@pytest.fixture(scope="module")
def front(backends):
    with front_end(config_of(*backends)) as front:
        yield front


def report(front, after=0):
    return front.http.get(f"{front.url_of('Management')}/api/v1/traffic", params={"after": after}).json()


def news(front, send):
    """The requests that `send` adds, and by how much each series grows."""
    before = report(front)["now"]
    send()
    after = report(front, before["number"])
    old = by_labels(before["counters"])
    grown = {key: value - old.get(key, 0) for key, value in by_labels(after["now"]["counters"]).items()}
    return after["requests"], {key: value for key, value in grown.items() if value}


def by_labels(counters):
    return {(name, *list(row.values())[:-1]): row["value"] for name, rows in counters.items() for row in rows}


def series(counters, name):
    return {tuple(labels): value for (own, *labels), value in counters.items() if own == name}


def test_each_request_is_counted_once_with_its_outcome_cost_and_reason(front):
    requests, grown = news(front, lambda: send_one_of_each(front))
    assert series(grown, "llm_requests_total") == {
        ("", "small", "answered"): 1,
        ("code", "large", "answered"): 1,
        ("faq", "small", "answered"): 1,
        ("faq", "small", "cache"): 1,
        ("shaky", "small", "fallback"): 1,
        ("private", "", "blocked"): 1,
        ("greeting", "", "fixed_reply"): 1,
        ("", "down", "error"): 1,
        ("", "local", "answered"): 1,
        ("", "euro", "answered"): 1,
    }
    # Each reply has 1,000 tokens in and 500 out: 0.002 from small, 0.02 from large, and 0.3 from euro.
    costs = {("small", "USD"): 0.006, ("large", "USD"): 0.02, ("euro", "EUR"): 0.3}
    assert series(grown, "llm_model_cost_total") == pytest.approx(costs)
    baselines = {("USD", "model"): 0.08, ("USD", "cache"): 0.02, ("EUR", "model"): 0.3}
    assert series(grown, "llm_baseline_cost_total") == pytest.approx(baselines)
    assert series(grown, "llm_unpriced_replies_total") == {("local", "no_pricing"): 1}
    assert report(front)["dearest"] == {"USD": "large", "EUR": "euro"}
    by_outcome = {request["outcome"]: request for request in requests}
    reason = {"recipe": "desk", "signals": ["keyword:shaky"], "algorithm": "static", "passed_over": [["down", "503"]]}
    assert reason.items() <= by_outcome["fallback"]["reason"].items()
    assert by_outcome["cache"]["charge"] == pytest.approx({"currency": "USD", "cost": 0, "baseline": 0.02})


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
def test_a_cached_stream_saves_its_own_tokens(front, path):
    text = f'What are your hours? {path} "usage": {{"prompt_tokens": 9}}'
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": 999}
    body = {"input": text, "store": False} if path == "/v1/responses" else body
    sent = {"model": "auto", "stream": True, **body}
    (first, second), _ = news(front, lambda: [front.http.post(path, json=sent) for _ in range(2)])
    assert (first["outcome"], second["outcome"], second["path"]) == ("answered", "cache", path)
    assert first["charge"]["baseline"] == second["charge"]["baseline"] == pytest.approx(0.02)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 5, "completion_tokens": -9}, {"prompt_tokens": 10**400}])
def test_a_reply_without_true_usage_is_said_to_be_left_out(front, usage):
    choice = {"index": 0, "finish_reason": "stop", "message": {"content": "Hi"}}
    event = json.dumps({"choices": [choice | {"delta": {"content": "Hi"}}], "usage": usage})
    raw = {"text": f"data: {event}\n\ndata: [DONE]\n\n"}
    _, grown = news(front, lambda: front.chat("Hi", "large", stream=True, mock_raw=raw))
    assert series(grown, "llm_unpriced_replies_total") == {("large", "no_usage"): 1}
    assert not [key for key in grown if "cost" in key[0] or "tokens" in key[0]]


def test_a_stream_that_breaks_is_an_error_though_its_status_is_200(front):
    (request,), _ = news(front, lambda: front.chat("Hi", stream=True, mock="break"))
    assert (request["status"], request["outcome"], request["error"]) == (200, "error", "bad_gateway")


def test_a_caller_who_leaves_before_the_reply_has_abandoned_it(front, backends, monkeypatch):
    monkeypatch.setattr(backends[0], "delay", 10)

    def give_up():
        after = report(front)["now"]["number"]
        body = {"model": "large", "messages": [{"role": "user", "content": "Hi"}]}
        with pytest.raises(httpx.ReadTimeout):
            front.http.post("/v1/chat/completions", json=body, timeout=1)
        front.wait_for(lambda: report(front, after)["requests"])

    (request,), grown = news(front, give_up)
    assert (request["status"], request["outcome"]) == (499, "abandoned")
    assert series(grown, "llm_requests_total") == {("", "large", "abandoned"): 1}


def test_our_own_429_is_rate_limited_and_a_back_ends_is_an_error():
    rule = {"name": "once", "match": {"model": "large"}, "requests_per_unit": 1, "unit": "hour"}
    with chat_backend() as busy:
        busy.status = 429
        config = config_of(busy, busy)
        config["global"]["services"] = {"ratelimit": {"providers": [{"type": "local-limiter", "rules": [rule]}]}}
        with front_end(config) as front:
            requests, _ = news(front, lambda: [front.chat("Hi", "large") for _ in range(2)])
    assert [(request["status"], request["outcome"]) for request in requests] == [(429, "error"), (429, "rate_limited")]


def test_nothing_that_a_caller_wrote_is_kept(front):
    headers = dict.fromkeys(("x-request-id", "x-authz-user-id", "x-api-key", "user-agent"), "zebra")

    def send():
        front.chat("zebra python", headers=headers, user="zebra", metadata={"zebra": "zebra"})
        front.chat("Write to zebra@example.com", headers=headers)
        front.chat("Hi", "zebra")
        front.http.post("/v1/chat/completions?zebra", content="zebra")
        front.http.post("/v1/zebra", json={})

    requests, _ = news(front, send)
    assert [request["status"] for request in requests] == [200, 200, 404, 400]
    assert "zebra" not in json.dumps(report(front))


def test_the_list_is_bounded_and_the_counters_are_those_of_metrics_across_a_reload(front, backends):
    requests, _ = news(front, lambda: [front.chat("hello") for _ in range(120)])
    assert len(requests) == len(report(front)["requests"]) == 100
    cheaper = config_of(*backends)
    cheaper["providers"]["models"][1]["pricing"] = {"prompt_per_1m": 0.5}
    _, grown = news(front, lambda: (front.reload(cheaper), front.chat("python")))
    assert series(grown, "llm_baseline_cost_total") == pytest.approx({("USD", "model"): 0.002})

    ours = report(front)["now"]["counters"]
    families = text_string_to_metric_families(front.http.get(f"{front.url_of('Metrics')}/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    for name, rows in ours.items():
        assert rows == [sample.labels | {"value": sample.value} for sample in samples if sample.name == name]
    assert by_labels(ours)["llm_requests_total", "greeting", "", "fixed_reply"] >= 120


def test_readings_are_bounded_and_a_quiet_step_adds_none(monkeypatch):
    monkeypatch.setattr(monitor, "STEP_SECONDS", 0.002)
    monkeypatch.setattr(monitor, "_READINGS_KEPT", 4)
    prices = PriceList({})

    async def watch():
        traffic = monitor.TrafficMonitor(Metrics(lambda: {"model_deployments": [], "cache_entries": {}}))
        kept = []
        for _ in range(5):
            traffic.add(RequestRecord(), prices, "/v1/systemone", 200, 0.1)
            await asyncio.sleep(0.02)
            kept.append(len(traffic.report(0, prices)["readings"]))
        traffic.close()
        return kept

    assert asyncio.run(watch()) == [2, 3, 4, 4, 4]


def test_a_bad_cursor_is_refused(front):
    assert front.http.get(f"{front.url_of('Management')}/api/v1/traffic?after=soon").status_code == 400
