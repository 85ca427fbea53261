"""What the keys of back ends, prices and `multi_factor` do. One front end has a model or a recipe for each case."""

import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
import trustme

from tests.fronting import USAGE, chat_backend, decision, front_end, provider
from tests.released.mocks import mock_server

CHAT = "/v1/chat/completions"
SHORT = "100ms"
NEVER = "1h"
PRICES = {"prompt_per_1m": 10, "completion_per_1m": 20}
TOO_CHEAP = {"max_cost_per_1m": 1}
LATENCY_BOUNDS = ("max_ttft_ms", "max_tpot_ms")

# By recipe: its models, in order, and its `multi_factor` block.
FACTORS = {
    "quality": (["cheap", "best"], {"weights": {"quality": 1}}),
    "affordable": (["best", "cheap"], {"weights": {"quality": 1}, "slo": {"max_cost_per_1m": 5}}),
    "cheapest": (["best", "cheap"], {"slo": TOO_CHEAP, "on_no_candidates": "cheapest"}),
    "first": (["best", "cheap"], {"slo": TOO_CHEAP, "on_no_candidates": "first"}),
    "fail": (["best", "cheap"], {"slo": TOO_CHEAP, "on_no_candidates": "fail"}),
    "max_inflight": (["busy", "cheap"], {"weights": {"quality": 1}, "slo": {"max_inflight": 1}}),
    "max_ttft_ms": (
        ["over max_ttft_ms", "spare for max_ttft_ms"],
        {"weights": {"quality": 1}, "slo": {"max_ttft_ms": 1e-9}},
    ),
    "max_tpot_ms": (
        ["over max_tpot_ms", "spare for max_tpot_ms"],
        {"weights": {"quality": 1}, "slo": {"max_tpot_ms": 1e-9}},
    ),
    "ttft": (["wordy", "terse"], {"weights": {"latency": 1}, "latency_metric": "ttft"}),
    "tpot": (["terse", "wordy"], {"weights": {"latency": 1}, "latency_metric": "tpot"}),
}


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def ends(authority):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with ExitStack() as stack:
        start = stack.enter_context
        mute = start(socket.create_server(("127.0.0.1", 0)))
        running = SimpleNamespace(
            good=start(mock_server()),
            secure=start(mock_server(tls)),
            silent=start(mock_server(holds="/v1/chat")),
            sick=start(mock_server(holds="/health")),
            held=start(mock_server(holds=CHAT, usage=USAGE | {"completion_tokens": 10**12})),
            stuck_worker=start(mock_server(holds="/v1/systemone")),
            priced=start(mock_server()),
            refusing=start(chat_backend()),
            failing=[start(chat_backend()) for _ in range(2)],
            mute=f"127.0.0.1:{mute.getsockname()[1]}",
        )
        running.refusing.status = 409
        for backend in running.failing:
            backend.status = 500
        yield running


def models_of(ends, backend):
    def reliable(name, *backends, **reliability):
        return provider(name, *backends, reliability=reliability)

    def addressed(name, reliability=None, **fields):
        return {"name": name, "backend_refs": [fields], "reliability": reliability}

    ejecting = {"consecutive_5xx": 1, "base_ejection_time": NEVER}
    return [
        addressed("chat_path", endpoint=backend.address, chat_path="/own/chat"),
        addressed("protocol", endpoint=ends.secure.address, protocol="https"),
        # The handshake is a part of connecting, and nobody answers it.
        addressed("connect_timeout", {"connect_timeout": SHORT}, endpoint=f"https://{ends.mute}"),
        *(reliable(key, ends.silent, **{key: SHORT}) for key in ("idle_timeout", "per_try_timeout", "total_timeout")),
        reliable("unchecked", ends.sick, health_check_path="/health", health_check_timeout=NEVER),
        reliable("checked", ends.sick, health_check_path="/health", health_check_timeout=SHORT),
        reliable("retried", ends.refusing, ends.good, retry_count=1, retriable_status_codes=[409]),
        reliable("not retried", ends.refusing, ends.good, retry_count=1),
        reliable("least_request", ends.held, ends.good, lb_policy="least_request"),
        reliable("long ejection", ends.failing[0], ends.good, **ejecting),
        reliable("short ejection", ends.failing[0], ends.good, consecutive_5xx=1, base_ejection_time="1ms"),
        reliable("all may go", *ends.failing, ends.good, **ejecting, max_ejection_percent=100),
        reliable("one may go", *ends.failing, ends.good, **ejecting, max_ejection_percent=34),
        provider("cached_input_per_1m", ends.priced, pricing=PRICES | {"cached_input_per_1m": 1}),
        provider("cache_write_per_1m", ends.priced, pricing=PRICES | {"cache_write_per_1m": 15}),
        provider("plain prices", ends.priced, pricing=PRICES),
        provider("best", ends.good, quality_score=0.9, pricing=PRICES),
        provider("cheap", ends.good, quality_score=0.1, pricing={"prompt_per_1m": 2}),
        *(provider(f"over {key}", ends.good, quality_score=0.9) for key in LATENCY_BOUNDS),
        *(provider(f"spare for {key}", ends.good) for key in LATENCY_BOUNDS),
        provider("busy", ends.held, quality_score=0.9),
        provider("wordy", ends.held),
        provider("terse", ends.good),
    ]


@pytest.fixture(scope="module")
def front(ends, backend, authority):
    recipes = []
    for name, (models, factors) in FACTORS.items():
        algorithm = {"type": "multi_factor", "multi_factor": factors}
        recipes.append({"name": name, "decisions": [decision("all", None, *models, algorithm=algorithm)]})
    pair = {
        "artifact": "example/mock",
        "replicas": [ends.stuck_worker.deployment, ends.good.deployment],
        "timeout_ms": 200,
        "outlier_detection": {"consecutive_timeouts": 1, "base_ejection_ms": 3_600_000, "max_ejection_ms": 1},
    }
    config = {
        "listeners": [{"port": 0, "apis": {"chat_completions": {}, "systemone": {"models": ["example/mock"]}}}],
        "providers": {"models": models_of(ends, backend)},
        "recipes": recipes,
        "entrypoints": [{"model_names": [name], "recipe": name, "default": name == "quality"} for name in FACTORS],
        "global": {"model_catalog": {"deployments": {"pair": pair}}},
    }
    with (
        authority.cert_pem.tempfile() as certificate,
        front_end(config, environment=os.environ | {"SSL_CERT_FILE": certificate}) as running,
    ):
        yield running


def statuses(front, model, count):
    return [front.chat("Hello", model).status_code for _ in range(count)]


def chosen(front, recipe):
    return front.chat("Hello", recipe).raise_for_status().headers["x-vsr-selected-model"]


@contextmanager
def one_in_flight(front, model, held):
    """A request to `model` waits in the back end `held` until the block ends."""
    held.released.clear()
    before = len(held.received)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(front.chat, "Hello", model)
        try:
            front.wait_for(lambda: len(held.received) > before, seconds=60)
            yield
        finally:
            held.released.set()
    reply.result().raise_for_status()


def test_chat_path(front, backend):
    front.chat("Hello", "chat_path")
    assert backend.last.path == "/own/chat"


def test_protocol(front, ends):
    assert statuses(front, "protocol", 1) == [200]
    assert len(ends.secure.received) == 1


@pytest.mark.parametrize("key", ["connect_timeout", "idle_timeout", "per_try_timeout", "total_timeout"])
def test_a_timeout_gives_up_on_a_silent_back_end(key, front):
    body = {"model": key, "messages": [{"role": "user", "content": "Hello"}]}
    reply = front.http.post(CHAT, json=body, timeout=9)  # Connecting is given up after 10 s by default.
    assert reply.status_code == 504


def test_health_check_timeout(front):
    front.wait_for(lambda: "of checked is down" in front.log, seconds=60)
    assert "of unchecked is down" not in front.log


def test_retriable_status_codes(front):
    assert statuses(front, "retried", 2) == [200, 200]
    assert statuses(front, "not retried", 2) == [409, 200]


def test_lb_policy_passes_over_a_busy_back_end(front, ends):
    before = len(ends.good.received)
    with one_in_flight(front, "least_request", ends.held):
        assert statuses(front, "least_request", 3) == [200] * 3
    assert len(ends.good.received) == before + 3


def test_base_ejection_time(front):
    assert statuses(front, "long ejection", 6) == [500, 200, 200, 200, 200, 200]
    assert statuses(front, "short ejection", 1) == [500]
    front.wait_for(lambda: statuses(front, "short ejection", 1) == [500], seconds=20)  # The default is 30 s.


def test_max_ejection_percent(front):
    assert statuses(front, "all may go", 9).count(500) == 2
    assert statuses(front, "one may go", 9).count(500) > 2


def test_max_ejection_ms_cuts_an_ejection_short(front):
    labels = 'deployment="pair",reason="cooldown",replica="pair/0"'

    def is_readmitted():
        front.http.post("/v1/systemone", json={"state": "a", "questions": {}})
        return front.metric(f"vsr_model_runtime_replica_readmissions_total{{{labels}}}")

    assert front.wait_for(is_readmitted, seconds=60) >= 1


@pytest.mark.parametrize(
    ("model", "details", "cost"),
    [
        ("plain prices", {"cached_tokens": 400, "cache_write_tokens": 200}, "0.02"),
        ("cached_input_per_1m", {"cached_tokens": 400}, "0.0164"),
        ("cache_write_per_1m", {"cache_write_tokens": 200}, "0.021"),
    ],
)
def test_tokens_of_a_prompt_cache_have_their_own_price(model, details, cost, front, ends):
    """They are among the 1,000 tokens of the prompt. The completion has 500."""
    ends.priced.usage = USAGE | {"prompt_tokens_details": details}
    assert front.chat("Hello", model).headers["x-vsr-cost"] == cost


def test_quality_score_and_max_cost_per_1m(front):
    assert chosen(front, "quality") == "best"
    assert chosen(front, "affordable") == "cheap"


def test_on_no_candidates(front):
    assert chosen(front, "cheapest") == "cheap"
    assert chosen(front, "first") == "best"
    assert statuses(front, "fail", 1) == [503]


def test_max_inflight(front, ends):
    with one_in_flight(front, "busy", ends.held):
        assert chosen(front, "max_inflight") == "cheap"
    assert chosen(front, "max_inflight") == "busy"


@pytest.mark.parametrize("key", LATENCY_BOUNDS)
def test_a_bound_on_latency_leaves_a_model_out_once_it_has_been_timed(key, front):
    """The bound is one that no back end meets."""
    assert chosen(front, key) == f"over {key}"
    assert chosen(front, key) == f"spare for {key}"


def test_latency_metric(front, ends):
    """The wordy model starts before the terse one and ends after it, but it writes far more tokens."""
    with one_in_flight(front, "wordy", ends.held):
        front.chat("Hello", "terse")
    # A preview calls no back end, so it adds no timing of its own.
    preview = f"{front.url_of('Management')}/api/v1/routing/preview"
    for metric, fastest in (("ttft", "terse"), ("tpot", "wordy")):
        assert front.http.post(preview, json={"model": metric, "text": "Hello"}).json()["selected_model"] == fastest
