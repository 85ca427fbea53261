"""Fallback on a real front end: which model answers, what it is sent, and what the caller is told."""

import json
import socket
import time
from contextlib import ExitStack

import pytest

from tests.fronting import Backend, _Handler, chat_backend, decision, front_end, provider

CACHE = {"response_cache": {"mode": "exact", "scope": "global"}}
THINKS = {"reasoning": {"family": "qwen3"}}
BRIEF_REST = {"circuit_breaker": {"consecutive_failures": 2, "cooldown_period": "500ms"}}


@pytest.fixture(scope="module")
def backends():
    with ExitStack() as stack:
        yield [stack.enter_context(chat_backend()) for _ in range(3)]


@pytest.fixture(scope="module")
def dead():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield Backend(f"127.0.0.1:{held.getsockname()[1]}")


def recipe(name, *models, signals=None, plugins=None, of_decision=None, **fields):
    only = decision(name, {}, *models, plugins=plugins, fallback=of_decision or {})
    return {"name": name, "signals": signals or {}, "decisions": [only], **fields}


@pytest.fixture(scope="module")
def front(backends, dead):
    first, second, third = backends
    models = [
        provider("a", first, context_window_size=8000, **THINKS),
        provider("b", second, context_window_size=8000, provider_model_id="b-id"),
        provider("c", third, context_window_size=32000),
        provider("dead", dead),
        provider("flaky", first),
        provider("lone", first),
        provider("strict", first),
        provider("private", second, pii_policy={"allow_by_default": False}),
        provider("scarce", first),
        provider("stalls", first, reliability={"per_try_timeout": "100ms"}),
    ]
    pii = {"name": "personal", "deployment": "patterns"}
    masking = {"masking": {"signal": "personal"}, "system_prompt": {"system_prompt": "Be brief."}}
    recipes = [
        recipe("plain", {"model": "a", "use_reasoning": True}, "b", "c"),
        recipe("from_dead", "dead", "b"),
        recipe("to_dead", "a", "dead"),
        recipe("off", "a", "b", of_decision={"enabled": False}),
        recipe(
            "merged",
            *"abc",
            fallback={"max_attempts": 3, "retryable_status_codes": [429]},
            of_decision={"max_attempts": 2},
        ),
        recipe("timed", *"abc", fallback={"per_attempt_timeout": "100ms"}),
        recipe("hurried", *"abc", fallback={"total_timeout": "400ms"}),
        recipe("stalling", "stalls", "b"),
        recipe("masked", "a", "b", signals={"pii": [pii]}, plugins=masking),
        recipe("guarded", "a", "private", "c"),
        recipe("cached", "a", "b", plugins=CACHE),
        recipe("broken", "flaky", "b", fallback=BRIEF_REST),
        recipe("malformed", "strict", "b", fallback=BRIEF_REST),
        recipe("alone", "lone", fallback=BRIEF_REST),
        recipe("limited", "dead", "scarce", "b"),
        recipe("held", "b", "scarce"),
    ]
    entrypoints = [{"model_names": [each["name"]], "recipe": each["name"]} for each in recipes]
    entrypoints[0]["default"] = True
    scarce = {"name": "scarce", "match": {"model": "scarce"}, "tokens_per_unit": 1}
    config = {
        "providers": {"models": models},
        "recipes": recipes,
        "entrypoints": entrypoints,
        "global": {
            "router": {
                "fallback": {"enabled": True, "circuit_breaker": {"consecutive_failures": 1000}},
                "pii_guard": pii,
            },
            "services": {"ratelimit": {"providers": [{"type": "local-limiter", "rules": [scarce]}]}},
        },
    }
    with front_end(config) as front:
        yield front


@pytest.fixture(autouse=True)
def well_again(backends):
    for backend in backends:
        backend.status = 200
        backend.delay = 0
        backend.received.clear()


def calls(backends):
    return [len(backend.received) for backend in backends]


def story(reply):
    names = ("response-path", "selected-model", "fallback-from")
    return reply.status_code, *(reply.headers.get(f"x-vsr-{name}") for name in names)


def test_a_model_that_answers_needs_no_fallback(front, backends):
    assert story(front.chat("Hello", "plain")) == (200, "upstream", "a", None)
    assert calls(backends) == [1, 0, 0]


@pytest.mark.parametrize("stream", [False, True])
def test_a_dead_model_gives_way_to_the_next(front, stream):
    counter = 'llm_fallbacks_total{decision_name="from_dead",model="dead",reason="upstream_unavailable"}'
    before = front.metric(counter)
    reply = front.chat("Hello", "from_dead", stream=stream)
    assert story(reply) == (200, "fallback", "b", "dead=upstream_unavailable")
    assert reply.headers["x-vsr-fallback-attempts"] == "2"
    assert "ponse 1" in reply.text
    assert front.metric(counter) == before + 1


def test_each_model_gets_its_own_name_and_reasoning_fields(front, backends):
    backends[0].status = 503
    front.chat("Hello", "plain")
    assert backends[0].last.body["chat_template_kwargs"] == {"enable_thinking": True}
    assert backends[1].last.body == {"model": "b-id", "messages": [{"role": "user", "content": "Hello"}]}


@pytest.mark.parametrize("status", [400, 401, 429, 501])
def test_a_status_that_is_not_listed_is_passed_on(front, backends, status):
    backends[0].status = status
    assert story(front.chat("Hello", "plain")) == (status, "upstream", "a", None)
    assert calls(backends) == [1, 0, 0]


def test_500_from_every_model_opens_no_circuit(front, backends):
    """The request is the likely cause, so a caller that repeats it must not lock out the others."""
    backends[0].status = backends[1].status = 500
    for _ in range(3):
        assert story(front.chat("Hello", "malformed")) == (500, "fallback", "b", "strict=500, b=500")


def test_the_last_attempts_error_is_returned(front, backends):
    backends[0].status, backends[1].status, backends[2].status = 503, 504, 502
    reply = front.chat("Hello", "plain")
    assert story(reply) == (502, "fallback", "c", "a=503, b=504, c=502")
    assert reply.json()["error"]["message"] == "it failed"

    reply = front.chat("Hello", "to_dead")
    assert story(reply) == (503, "error", "dead", "a=503, dead=upstream_unavailable")
    assert reply.json()["error"]["code"] == "upstream_unavailable"


def test_settings_are_merged_by_field(front, backends):
    for backend in backends:
        backend.status = 429
    assert story(front.chat("Hello", "merged")) == (429, "fallback", "b", "a=429, b=429")
    backends[0].status = 503
    assert story(front.chat("Hello", "merged")) == (503, "upstream", "a", None)
    assert story(front.chat("Hello", "off")) == (503, "upstream", "a", None)


def test_a_model_that_is_named_has_no_fallback(front):
    assert story(front.chat("Hello", "dead")) == (502, "error", "dead", None)


def test_timeouts_apply_to_every_attempt(front, backends):
    backends[0].delay = backends[1].delay = 0.5
    assert story(front.chat("Hello", "stalling")) == (200, "fallback", "b", "stalls=upstream_timeout")
    two_timeouts = "a=upstream_timeout, b=upstream_timeout"
    assert story(front.chat("Hello", "timed")) == (200, "fallback", "c", two_timeouts)
    backends[2].delay = 0.5
    assert story(front.chat("Hello", "hurried")) == (504, "error", "c", f"{two_timeouts}, c=upstream_timeout")


def test_nothing_moves_on_once_the_caller_has_a_byte(front, backends):
    reply = front.chat("Hello", "plain", stream=True, mock="break")
    assert story(reply) == (200, "upstream", "a", None)
    assert "bad_gateway" in reply.text
    assert calls(backends) == [1, 0, 0]


def test_a_whole_reply_that_is_cut_off_moves_on(front, backends):
    reply = front.chat("Hello", "plain", mock_raw={"text": '{"choices": [', "kind": "application/json"})
    assert story(reply) == (502, "error", "c", "a=bad_gateway, b=bad_gateway, c=bad_gateway")


def test_a_fallback_gets_the_masked_request_and_the_prompt_once(front, backends):
    backends[0].status = 503
    reply = front.chat("Write to ada@example.com", "masked")
    assert story(reply)[:3] == (200, "fallback", "b")
    assert [message["content"] for message in backends[1].last.body["messages"]] == [
        "Be brief.",
        "Write to [EMAIL_ADDRESS_0]",
    ]
    audited = [json.loads(line) for line in front.log.splitlines() if '"audit"' in line]
    ours = [entry for entry in audited if entry["request_id"] == reply.headers["x-request-id"]]
    assert [(entry["model"], entry["action"]) for entry in ours] == [("a", "masked"), ("b", "fallback")]


def test_a_model_that_may_not_see_the_request_is_not_in_the_chain(front, backends):
    backends[0].status = 503
    assert story(front.chat("Write to ada@example.com", "guarded")) == (200, "fallback", "c", "a=503")
    assert calls(backends) == [1, 0, 1]
    assert story(front.chat("Hello", "guarded")) == (200, "fallback", "private", "a=503")


def test_a_fallbacks_answer_is_cached_as_its_own(front, backends):
    backends[0].status = 503
    assert story(front.chat("Hello", "cached")) == (200, "fallback", "b", "a=503")
    assert story(front.chat("Hello", "cached")) == (200, "cache", "b", "a=503")
    backends[0].status = 200
    assert story(front.chat("Hello", "cached")) == (200, "upstream", "a", None)
    assert calls(backends) == [3, 1, 0]


def test_an_open_circuit_spares_the_model_until_a_probe_succeeds(front, backends):
    backends[0].status = 503
    reasons = [story(front.chat("Hello", "broken"))[3] for _ in range(3)]
    assert reasons == ["flaky=503", "flaky=503", "flaky=circuit_open"]
    assert calls(backends) == [2, 3, 0]
    assert front.metric('llm_circuit_breaker_opened_total{model="flaky"}') == 1
    backends[0].status = 200
    time.sleep(0.5)
    assert [story(front.chat("Hello", "broken")) for _ in range(2)] == [(200, "upstream", "flaky", None)] * 2


def test_with_every_circuit_open_the_call_fails_at_once(front, backends):
    backends[0].status = 502
    replies = [front.chat("Hello", "alone") for _ in range(3)]
    assert story(replies[-1]) == (503, "error", "lone", "lone=circuit_open")
    assert calls(backends) == [2, 0, 0]


def test_a_rate_limited_model_is_skipped(front, backends):
    passed_over = "dead=upstream_unavailable, scarce=rate_limit_exceeded"
    assert story(front.chat("Hello, you", "limited")) == (200, "fallback", "b", passed_over)
    backends[1].status = 503
    reply = front.chat("Hello, you", "held")
    assert story(reply) == (503, "upstream", "b", "b=503, scarce=rate_limit_exceeded")
    assert reply.json()["error"]["message"] == "it failed"
    assert calls(backends) == [0, 2, 0]


def test_after_a_length_refusal_only_wider_windows_are_tried(front, backends, monkeypatch):
    send = _Handler._send

    def refusing(handler, status, fields):
        too_long = {"error": {"message": "This model's maximum context length is 8000 tokens."}}
        send(handler, status, too_long if status == 400 else fields)

    monkeypatch.setattr(_Handler, "_send", refusing)
    backends[0].status = 400
    passed_over = "a=context_length_exceeded, b=window_too_small"
    assert story(front.chat("Hello", "plain")) == (200, "fallback", "c", passed_over)
    assert story(front.chat("Too long", "cached")) == (400, "upstream", "a", passed_over)
    assert calls(backends) == [2, 0, 1]


def test_the_preview_names_the_chain(front):
    assert front.preview("Hello")["fallback_models"] == ["b", "c"]


def test_faulty_settings_are_named(dry_run, dead):
    faulty = {"circuit_breaker": {"half_open_probes": 2}, "per_attempt_timeout": "1m", "total_timeout": "30s"}
    breaker, timeout = dry_run(
        {"providers": {"models": [provider("a", dead)]}, "recipes": [recipe("r", "a", of_decision=faulty)]}
    )
    assert "fallback.circuit_breaker: decisions share a model's circuit" in breaker
    assert "fallback.per_attempt_timeout: this is more than the total_timeout of 30s" in timeout
