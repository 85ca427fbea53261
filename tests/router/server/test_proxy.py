"""Router mode with no model: the proxy, the plugins and the algorithms, through the openai package."""

import json
import socket
from collections import Counter
from contextlib import ExitStack

import openai
import pytest

from tests.fronting import chat_backend, decision, front_end, provider

HI = [{"role": "user", "content": "hi"}]
WORDS = ("refuse", "think", "effort", "prompt", "replace", "limits", "mask", "random", "factors", "long", "退款")


@pytest.fixture(scope="module")
def backends():
    with ExitStack() as stack:
        yield [stack.enter_context(chat_backend()) for _ in range(3)]


@pytest.fixture(autouse=True)
def _well_again(backends):
    yield
    for backend in backends:
        backend.status, backend.delay = 200, 0


@pytest.fixture(scope="module")
def front(backends):
    a, b, c = backends
    with socket.create_server(("127.0.0.1", 0)) as probe:
        nobody = {"endpoint": f"127.0.0.1:{probe.getsockname()[1]}"}
    prices = {"prompt_per_1m": 2, "completion_per_1m": 4}
    models = [
        provider(
            "small",
            a,
            provider_model_id="org/small",
            reasoning={"family": "qwen3"},
            pricing=prices,
            context_window_size=99,
            modalities=["text"],
        ),
        {
            "name": "large",
            "reasoning": {"family": "gpt-oss"},
            "backend_refs": [{"endpoint": f"http://{b.address}/api/v1", "api_key": "ours"}],
        },
        {"name": "pair", "backend_refs": [{"endpoint": a.address, "weight": 3}, {"endpoint": c.address}]},
        {
            "name": "retried",
            "backend_refs": [nobody, {"endpoint": c.address}, {"endpoint": b.address}],
            "reliability": {"retry_count": 2, "retry_on": "connect-failure,5xx"},
        },
        provider("ejecting", a, c, reliability={"consecutive_5xx": 1}),
        provider("checked", a, c, reliability={"health_check_path": "/health", "health_check_interval": "50ms"}),
        provider("impatient", c, reliability={"first_byte_timeout": "100ms"}),
        {"name": "gone", "backend_refs": [nobody]},
    ]
    headers = {
        "update": [{"name": "X-Class", "value": "b"}],
        "add": [{"name": "X-More", "value": "c"}],
        "delete": ["X-Drop"],
    }
    factors = {"type": "multi_factor", "multi_factor": {"weights": {"latency": 1}, "latency_percentile": 100}}
    decisions = [
        decision("refuse", "keyword:refuse", plugins={"fast_response": {"message": 'No "way"\n\ndata: x'}}),
        decision("think", "keyword:think", {"model": "small", "use_reasoning": True}),
        decision("effort", "keyword:effort", {"model": "large", "use_reasoning": True, "reasoning_effort": "high"}),
        decision(
            "prompt",
            "keyword:prompt",
            "small",
            plugins={"system_prompt": {"enabled": True}, "header_mutation": headers},
        ),
        decision(
            "replace", "keyword:replace", "small", plugins={"system_prompt": {"enabled": True, "mode": "replace"}}
        ),
        decision(
            "limits",
            "keyword:limits",
            "small",
            plugins={"request_params": {"max_tokens_limit": 9, "max_n": 1, "blocked_params": ["seed"]}},
        ),
        decision("mask", "keyword:mask", "large", plugins={"masking": {"signal": "personal"}}),
        decision("random", "keyword:random", "small", "large", algorithm={"type": "random"}),
        decision("factors", "keyword:factors", "impatient", "large", algorithm=factors),
        decision("long", "keyword:long", "small", "large"),
        decision("退款", "keyword:退款", "small"),
    ]
    signals = {"keywords": [{"name": word, "keywords": [word]} for word in WORDS], "pii": [{"name": "personal"}]}
    config = {
        "listeners": [
            {"name": "open", "port": 0},
            {
                "name": "keyed",
                "port": 0,
                "timeout": "300ms",
                "api_keys": ["k"],
                "apis": {"openai": {"models": ["auto"]}},
            },
        ],
        "providers": {"defaults": {"model": "small"}, "models": models},
        "recipes": [{"name": "desk", "signals": signals, "decisions": decisions}],
        "global": {
            "router": {"headers": {"debug": "any"}},
            "plugins": [{"type": "system_prompt", "configuration": {"enabled": False, "system_prompt": "Be brief."}}],
            "model_catalog": {"bindings": {"pii": "patterns"}},
        },
    }
    with front_end(config) as running:
        yield running
        assert "Traceback" not in running.log


def test_only_the_model_changes_and_no_key_is_passed_on(front, backends):
    raw = b'{"model":"auto","messages":[{"role":"user","content":"hi","mine":1}],'
    raw += b'"invented":{"n":1e400,"b":123456789012345678901234567890}}'
    headers = {"Authorization": "Bearer theirs", "api-key": "theirs", "X-Mine": "1", "x-authz-user-id": "root"}
    reply = front.http.post("/v1/chat/completions", content=raw, headers=headers)
    sent = backends[0].last
    assert sent.raw == raw.replace(b"auto", b"org/small")
    assert (
        sent.headers["X-Mine"],
        {"authorization", "api-key", "x-authz-user-id"} & set(map(str.lower, sent.headers)),
    ) == ("1", set())
    told = {name.removeprefix("x-vsr-"): value for name, value in reply.headers.items() if name.startswith("x-vsr-")}
    assert told == {
        "schema-version": "3",
        "config-version": "1",
        "response-path": "upstream",
        "client-protocol": "chat_completions",
        "upstream-protocol": "chat_completions",
        "selected-recipe": "desk",
        "selected-model": "small",
        "cost": "0.004",
        "cost-currency": "USD",
    }
    front.chat("hi", "large", headers)
    assert (backends[1].last.path, backends[1].last.headers["Authorization"]) == (
        "/api/v1/chat/completions",
        "Bearer ours",
    )


def test_the_openai_package_streams_completes_and_lists(front):
    client, cost = front.openai(), 'llm_model_cost_total{currency="USD",model="small"}'
    before = front.metric(cost)
    chunks = list(client.chat.completions.create(model="vllm-sr/auto", messages=HI, stream=True))
    assert (chunks[0].choices[0].delta.content[:7], chunks[-1].usage.total_tokens) == ("Réponse", 1500)
    assert client.completions.create(model="auto", prompt=["hi"]).choices[0].text.startswith("Réponse")
    front.wait_for(lambda: front.metric(cost) - before == pytest.approx(0.008), 5)
    assert [model.id for model in client.models.list()] == ["vllm-sr/auto", "auto", "MoM"]


@pytest.mark.parametrize("stream", [False, True])
def test_the_routers_own_answers_are_well_formed(front, backends, stream):
    client, before = front.openai(), len(backends[0].received)
    chat = client.chat.completions.create(model="auto", messages=[{"role": "user", "content": "refuse"}], stream=stream)
    plain = client.completions.create(model="auto", prompt="refuse", stream=stream)
    chat, plain = (list(reply) if stream else [reply] for reply in (chat, plain))
    said = chat[0].choices[0].delta if stream else chat[0].choices[0].message
    assert said.content == plain[0].choices[0].text == 'No "way"\n\ndata: x'
    assert (chat[-1].choices[0].finish_reason, len(backends[0].received)) == ("stop", before)


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"model": "nobody"}, 404, "model"),
        ({"model": None}, 400, "model"),
        ({"Model": "large"}, 400, "Model"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "USER", "content": "a"}]}, 400, "messages[0]"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, 400, "messages[0].content[0]"),
        ({"messages": [{"role": "user", "content": "a " * 300}]}, 400, "messages"),
        *(
            ({name: value}, 400, name)
            for name, value in {"temperature": "hot", "top_k": 0.5, "n": True, "stop": 3}.items()
        ),
        ({"model": "gone"}, 502, None),
    ],
)
def test_errors_are_openais_even_for_a_stream(front, fields, status, param):
    with pytest.raises(openai.APIStatusError) as caught:
        front.openai().chat.completions.create(model="auto", messages=HI, stream=True, extra_body=fields)
    assert (caught.value.status_code, caught.value.param) == (status, param)


def test_a_grant_tests_the_name_sent_and_the_timeout_covers_a_stream(front):
    client = front.openai("k").with_options(base_url=f"{front.url_of('The listener keyed')}/v1")
    assert client.chat.completions.create(model="auto", messages=HI).model == "org/small"
    with pytest.raises(openai.PermissionDeniedError):
        client.chat.completions.create(model="small", messages=HI)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="x").models.list()
    body = {"model": "auto", "messages": HI, "stream": True, "mock": "hang"}
    text = front.http.post(f"{client.base_url}chat/completions", json=body, headers={"api-key": "k"}).text
    assert "request_timeout" in text and text.endswith("data: [DONE]\n\n")


def test_a_stream_is_relayed_as_it_arrives_and_uncompressed(front, backends):
    body = {"model": "auto", "messages": HI, "stream": True, "mock": "pause"}
    with front.http.stream("POST", "/v1/chat/completions", json=body, headers={"Accept-Encoding": "gzip"}) as reply:
        pieces = reply.iter_raw()
        first = next(pieces)  # The back end sends no more until this has come.
        backends[0].go_on.set()
        assert first.count(b"data: ") == 1 and (first + b"".join(pieces)).decode().count("data: ") == 4
    assert "content-encoding" not in reply.headers


def test_a_reader_that_leaves_closes_the_back_ends_connection_and_a_break_is_an_error(front, backends):
    backends[0].hung_up.clear()
    with front.http.stream(
        "POST", "/v1/chat/completions", json={"model": "auto", "messages": HI, "stream": True, "mock": "hang"}
    ):
        pass
    assert backends[0].hung_up.wait(10)
    with pytest.raises(openai.APIError, match="back end of small failed"):
        list(
            front.openai().chat.completions.create(model="auto", messages=HI, stream=True, extra_body={"mock": "break"})
        )


def test_parts_and_null_content_are_read_and_an_image_avoids_a_text_model(front):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    earlier = [
        *HI,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "2"},
    ]
    parts = [{"type": "text", "text": "long"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    chosen = [
        front.chat([*earlier, {"role": "user", "content": content}]).headers["x-vsr-selected-model"]
        for content in (parts[:1], parts, "long " * 99)
    ]
    assert chosen == ["small", "large", "large"]


def test_reasoning_keeps_the_callers_other_arguments(front, backends):
    front.chat("think", chat_template_kwargs={"mine": 1, "enable_thinking": False})
    assert backends[0].last.body["chat_template_kwargs"] == {"mine": 1, "enable_thinking": True}
    trace = front.chat("effort", headers={"x-vsr-debug": "true"}).headers["x-vsr-trace"]
    assert backends[1].last.body["chat_template_kwargs"] == {"reasoning_effort": "high"}
    assert 'reasoning="on"' in trace and 'signals=("keyword:effort")' in trace
    assert front.chat("退款").headers["x-vsr-selected-decision"] == "%E9%80%80%E6%AC%BE"


def test_plugins_merge_and_change_the_request(front, backends):
    theirs, small = {"role": "system", "content": "Theirs."}, backends[0]
    front.chat([theirs, {"role": "user", "content": "prompt"}], headers={"X-Class": "a", "X-Drop": "1"})
    assert small.last.body["messages"][0]["content"] == "Be brief.\n\nTheirs."
    assert [small.last.headers.get_all(name) for name in ("X-Class", "X-More", "X-Drop")] == [["b"], ["c"], None]
    front.chat([theirs, {"role": "developer", "content": "Also."}, {"role": "user", "content": "replace"}])
    assert [message["content"] for message in small.last.body["messages"]] == ["Be brief.", "replace"]
    front.chat("limits", max_completion_tokens=100, n=3, seed=1)
    assert {key: value for key, value in small.last.body.items() if key not in ("model", "messages")} == {
        "max_completion_tokens": 9,
        "max_tokens": 9,
        "n": 1,
    }


def test_masking_covers_the_history_and_the_audit_log_has_no_text(front, backends):
    said = [
        "I am a@example.com.",
        "Hello a@example.com!",
        [{"type": "text", "text": "mask 🙂 b@example.com, 536-90-4399"}],
    ]
    reply = front.chat(
        [{"role": role, "content": text} for role, text in zip(("user", "assistant", "user"), said, strict=True)]
    )
    assert [message["content"] for message in backends[1].last.body["messages"]] == [
        "I am [EMAIL_ADDRESS_0].",
        "Hello [EMAIL_ADDRESS_0]!",
        [{"type": "text", "text": "mask 🙂 [EMAIL_ADDRESS_1], [US_SSN_0]"}],
    ]
    (line,) = (
        line
        for line in map(json.loads, front.log.splitlines())
        if "audit" in line and line["request_id"] == reply.headers["x-request-id"]
    )
    assert (line["action"], line["guards"][0]["spans"][2]) == (
        "masked",
        {"label": "EMAIL_ADDRESS", "message": 2, "start": 7, "end": 20, "probability": 1},
    )
    assert "example.com" not in front.log


def calls(front, backends, model, count):
    before = [len(backend.received) for backend in backends]
    statuses = Counter(front.chat("hi", model).status_code for _ in range(count))
    return dict(statuses), [len(backend.received) - earlier for backend, earlier in zip(backends, before, strict=True)]


def test_an_address_after_thousands_of_tokens_is_masked(front, backends):
    filler = "mask it late . " * 1092  # The address lies across the seam of two stretches.
    front.chat(f"{filler}a@example.com")
    assert backends[1].last.body["messages"][0]["content"] == f"{filler}[EMAIL_ADDRESS_0]"


def test_masking_reads_and_keeps_the_json_of_tools(front, backends):
    data = json.dumps({"card": 4111111111111111, "note": "SSN:\n536-90-4399\nbob@example.com"})
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": data}}
    said = {"role": "assistant", "reasoning_content": "bob@example.com", "tool_calls": [call]}
    messages = [{"role": "user", "content": "mask"}, said, {"role": "tool", "content": data}]
    front.chat(messages, prediction={"type": "content", "content": "bob@example.com"})
    _, said, result = backends[1].last.body["messages"]
    masked = {"card": "[CREDIT_CARD_0]", "note": "SSN:\n[US_SSN_0]\n[EMAIL_ADDRESS_0]"}
    assert json.loads(said["tool_calls"][0]["function"]["arguments"]) == json.loads(result["content"]) == masked
    assert b"example.com" not in backends[1].last.raw


def test_a_stream_that_snaps_inside_an_event_is_not_passed_off_as_whole(front):
    assert front.chat("hi", stream=True, mock="snap").status_code == 502


def test_a_turn_without_text_is_not_routed_by_an_older_one(front):
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
    assert "x-vsr-selected-decision" not in front.chat([{"role": "user", "content": "refuse"}, image]).headers


def test_weights_retries_ejection_health_and_timeouts(front, backends):
    assert calls(front, backends, "pair", 8) == ({200: 8}, [6, 0, 2])
    backends[2].status = 500
    assert calls(front, backends, "retried", 6)[0] == {200: 6}
    assert calls(front, backends, "ejecting", 6) == ({200: 5, 500: 1}, [5, 0, 1])
    front.wait_for(lambda: "of checked is down" in front.log)
    assert calls(front, backends, "checked", 4) == ({200: 4}, [4, 0, 0])
    backends[2].status, backends[2].delay = 200, 0.5
    assert front.chat("hi", "impatient").json()["error"]["code"] == "request_timeout"


def test_random_uses_all_and_multi_factor_follows_live_latency(front, backends):
    assert {front.chat("random").headers["x-vsr-selected-model"] for _ in range(30)} == {"small", "large"}
    backends[1].delay = 0.15
    front.chat("hi", "large")
    assert {front.chat("factors").headers["x-vsr-selected-model"] for _ in range(3)} == {"impatient"}
