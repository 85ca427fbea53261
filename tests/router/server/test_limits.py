"""Rate limits and admission on a real front end, with real workers behind it."""

import copy
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.fronting import chat_backend, decision, front_end, provider
from tests.samples import REQUEST
from tests.serving import serve

KEYS = [f"secret-{number}" for number in range(4)]
RULES = [
    {"name": "each-key", "match": {"api_key": "*", "model": "by-key"}, "requests_per_unit": 2, "unit": "hour"},
    {"name": "one-key", "match": {"api_key": KEYS[3], "model": "free"}, "requests_per_unit": 1, "unit": "hour"},
    {"name": "each-user", "match": {"group": "trial", "model": "free"}, "requests_per_unit": 1, "unit": "hour"},
    {"name": "tokens", "match": {"api_key": "*", "model": "by-tokens"}, "tokens_per_unit": 100, "unit": "day"},
    {"name": "questions", "match": {"model": "judge"}, "requests_per_unit": 1, "unit": "hour"},
]


def limits(*rules):
    return {"ratelimit": {"providers": [{"type": "local-limiter", "rules": list(rules)}]}}


def key(number, **headers):
    return {"x-api-key": KEYS[number], **headers}


@pytest.fixture(scope="module")
def backend():
    with chat_backend() as backend:
        yield backend


@pytest.fixture(scope="module")
def worker(d3_pack, pack_of):
    with serve(d3_pack, pack_of("qwen3-chat")) as worker:
        yield worker


@pytest.fixture(scope="module")
def config(backend, worker):
    judge, writer = (card["id"] for card in worker.http.get("/v1/models").json()["data"])
    deployments = {
        "primary": {"endpoint": worker.url, "model": judge, "public_name": "judge"},
        "writer": {"endpoint": worker.url, "model": writer},
    }
    apis = {"chat_completions": {}, "systemone": {"models": ["judge"]}}
    models = [provider(name, backend) for name in ("by-key", "by-tokens", "free")]
    fallback = {"enabled": True, "retryable_status_codes": [429, 503]}
    return {
        "listeners": [
            {"name": "main", "port": 0, "api_keys": KEYS, "apis": apis, "identity": {"trust_headers": True}},
            {"name": "public", "port": 0, "api_keys": KEYS, "apis": apis},
        ],
        "providers": {"models": [*models, {"name": "local", "deployment": "writer"}]},
        "recipes": [{"name": "r", "decisions": [decision("any", {}, "local", "free", fallback=fallback)]}],
        "global": {
            "services": limits(*RULES),
            "model_catalog": {"deployments": deployments, "admission": {"writer": {"max_concurrency": 1}}},
        },
    }


@pytest.fixture(scope="module")
def front(config):
    with front_end(config) as front:
        yield front


def statuses(front, model, *callers):
    return [front.chat("Hello", model, headers).status_code for headers in callers]


def test_each_key_has_its_own_count_and_is_told_what_is_left(front, backend):
    before = len(backend.received)
    replies = [front.chat("Hello", "by-key", key(0, **{"x-authz-user-id": user})) for user in "abc"]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert [reply.headers["x-ratelimit-remaining"] for reply in replies] == ["1", "0", "0"]
    assert len(backend.received) == before + 2
    refusal = replies[-1]
    assert refusal.json()["error"]["type"] == "rate_limit_error"
    assert (refusal.headers["x-ratelimit-limit"], refusal.headers["x-vsr-response-path"]) == ("2", "rate_limited")
    assert 3500 < int(refusal.headers["retry-after"]) <= 3600
    assert int(refusal.headers["x-ratelimit-reset"]) == pytest.approx(time.time() + 3600, abs=100)
    with pytest.raises(openai.RateLimitError, match="2 requests per hour"):
        front.openai(KEYS[0]).completions.create(model="by-key", prompt="Hello", stream=True)
    assert statuses(front, "by-key", key(1)) == [200]
    assert front.metric('llm_rate_limit_refusals_total{limit="requests",rule="each-key"}') == 2


def test_a_rule_for_one_key_spares_the_others_and_no_key_is_shown(front):
    assert statuses(front, "free", key(3), key(3), key(2), key(2)) == [200, 429, 200, 200]
    shown = [front.log, front.http.get(f"{front.url_of('Metrics')}/metrics").text, json.dumps(front.status)]
    assert "secret-" not in "".join([*shown, front.chat("Hello", "free", key(3)).text])


def test_users_are_known_only_on_a_listener_that_trusts_their_headers(front):
    ada, bo = (key(0, **{"x-authz-user-id": user, "x-authz-user-groups": "staff, trial"}) for user in ("ada", "bo"))
    assert statuses(front, "free", ada, ada, bo) == [200, 429, 200]
    public = f"{front.url_of('The listener public')}/v1/completions"
    assert front.http.post(public, json={"model": "free", "prompt": "Hello"}, headers=ada).status_code == 200


def test_output_is_charged_afterwards_even_with_no_usage(front):
    assert statuses(front, "by-tokens", key(0), key(0)) == [200, 429]
    delta = json.dumps({"choices": [{"index": 0, "delta": {"content": "a"}, "finish_reason": "stop"}]})
    no_usage = {"text": f"data: {delta}\n\n", "times": 120}
    assert front.chat("Hello", "by-tokens", key(1), stream=True, mock_raw=no_usage).status_code == 200
    assert statuses(front, "by-tokens", key(1)) == [429]


def test_a_request_that_could_never_fit_is_told_so_and_costs_nothing(front):
    reply = front.chat("word " * 100, "by-tokens", key(2))
    assert reply.status_code == 429
    assert "about 141 tokens, more than the limit of 100 tokens per day" in reply.json()["error"]["message"]
    assert statuses(front, "by-tokens", key(2)) == [200]


def test_system_one_is_limited_and_counts_survive_a_reload(front, config):
    def ask():
        return front.http.post("/v1/systemone", json=REQUEST, headers=key(0))

    assert [ask().status_code, ask().status_code] == [200, 429]
    raised = copy.deepcopy(config)
    raised["global"]["services"] = limits(*RULES[:-1], RULES[-1] | {"requests_per_unit": 2})
    assert front.reload(raised) is None
    assert ask().status_code == 200
    assert int(ask().headers["retry-after"]) > 0


def test_a_deployment_sheds_what_it_does_not_admit(front, worker):
    worker.process.send_signal(signal.SIGSTOP)  # So that the first call keeps its slot.
    with ThreadPoolExecutor(1) as pool:
        try:
            first = pool.submit(front.chat, "Hello", "local", key(0), max_tokens=1)
            front.wait_for(lambda: front.replicas("writer")[0]["inflight"] == 1)
            shed = front.chat("Hello", "local", key(0), max_tokens=1)
            routed = front.chat("Hello", "auto", key(0), max_tokens=1)
        finally:
            worker.process.send_signal(signal.SIGCONT)
    assert (first.result().status_code, shed.status_code, shed.headers["retry-after"]) == (200, 429, "1")
    assert (routed.status_code, routed.headers["x-vsr-fallback-from"]) == (200, "local=overloaded")
    assert front.metric('vsr_model_runtime_admission_refusals_total{deployment="writer",reason="queue_full"}') == 2


def test_a_local_model_whose_worker_is_down_gives_way(front, worker):
    assert front.chat("Hello", "auto", key(0), max_tokens=1).headers["x-vsr-selected-model"] == "local"
    worker.process.kill()
    worker.process.wait()
    reply = front.chat("Hello", "auto", key(0), max_tokens=1)
    assert (reply.status_code, reply.headers["x-vsr-fallback-from"]) == (200, "local=not_ready")


def test_rules_that_cannot_work_are_named(dry_run, backend):
    def run(services, **catalog):
        shared = {"services": services, "model_catalog": catalog}
        return dry_run({"providers": {"models": [provider("a", backend)]}, "global": shared})

    per_user = {"name": "r", "match": {"user": "ada"}, "requests_per_unit": 1}
    assert "match.user: no listener knows a caller's user" in run(limits(per_user))[0]
    envoy = {"ratelimit": {"providers": [{"type": "envoy-ratelimit", "address": "127.0.0.1:1", "domain": "api"}]}}
    assert "envoy-ratelimit is not implemented" in run(envoy)[0]
    assert "no deployment 'primry'" in run({}, admission={"primry": {"max_concurrency": 1}})[0]
    plan = json.dumps(run(limits({"name": "r", "match": {"api_key": KEYS[0], "model": "auto"}})))
    assert all(words in plan for words in ("no listener has such a key", "'auto' is no provider", "limits nothing"))
    assert "secret-" not in plan
