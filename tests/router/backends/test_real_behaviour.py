"""Back ends as they really are: streams that stop short, ranges of their own, and fields that only some read."""

import json
import random
import signal

import openai
import pytest

from tests.fronting import USAGE, decision, front_end, provider
from tests.serving import serve

HI = [{"role": "user", "content": "hi"}]
PROVIDERS = ("vllm", "llama.cpp", "ollama", "openai")
CUT = 'llm_request_errors_total{model="plain",reason="bad_gateway"}'


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n"


def delta(text, finish_reason=None, index=0):
    return event(choices=[{"index": index, "delta": {"content": text}, "finish_reason": finish_reason}])


BODY = delta("The dose is ") + delta("5 mg.") + delta("", "stop")
DONE = "data: [DONE]\n\n"


@pytest.fixture(scope="module")
def front(backend):
    models = [provider("plain", backend)]
    decisions = [
        decision("cached", "keyword:cached", "plain", plugins={"response_cache": {"mode": "exact", "scope": "global"}})
    ]
    caps = {"request_params": {"max_tokens_limit": 9}}
    routes = [(name, "gpt" if name == "openai" else "qwen3", name) for name in PROVIDERS] + [
        ("ollama", "gpt-oss", "oss")
    ]
    for kind, family, name in routes:
        refs = [{"endpoint": backend.address, "provider": kind}]
        models.append({"name": name, "backend_refs": refs, "reasoning": {"family": family}})
        ref = {"model": name, "use_reasoning": name == "oss"}
        decisions.append(decision(name, f"keyword:{name}", ref, plugins=caps))
    keywords = [{"name": each["name"], "keywords": [each["name"]]} for each in decisions]
    config = {
        "providers": {"defaults": {"model": "plain"}, "models": models},
        "recipes": [{"name": "r", "signals": {"keywords": keywords}, "decisions": decisions}],
    }
    with front_end(config) as running:
        yield running


def streamed(client, stream, text="hi", **fields):
    chunks = client.chat.completions.create(
        model="auto",
        messages=[{"role": "user", "content": text}],
        stream=True,
        extra_body={"mock_raw": {"text": stream}},
        **fields,
    )
    return "".join(choice.delta.content for chunk in chunks for choice in chunk.choices or ())


def test_a_stream_cut_at_any_byte_raises_is_counted_and_is_not_cached(front):
    client, before = front.openai(), front.metric(CUT)
    edges = [index + 2 for index in range(len(BODY) - 2) if BODY.startswith("\n\n", index)]
    cuts = {0, *edges, *(edge - 1 for edge in edges), len(BODY) - 1, *random.Random(0).sample(range(len(BODY)), 60)}
    for cut in [*sorted(cuts), *edges]:
        with pytest.raises(openai.APIError):
            streamed(client, BODY[:cut], "cached")
    assert front.metric(CUT) - before == len(cuts) + len(edges)


@pytest.mark.parametrize("ending", [DONE, DONE.strip(), "", ": bye\n"])
def test_a_stream_that_finished_is_whole_however_it_closes(front, ending):
    assert streamed(front.openai(), BODY + ending) == "The dose is 5 mg."


@pytest.mark.parametrize("fields", [{"n": 2}, {"stream_options": {"include_usage": True}}])
def test_a_stream_that_lacks_a_choice_or_its_usage_is_cut(front, fields):
    with pytest.raises(openai.APIError, match="ended before the reply did"):
        streamed(front.openai(), BODY, **fields)


def test_a_usage_chunk_with_null_choices_is_counted_and_cached(front):
    tokens = 'llm_model_completion_tokens_total{model="plain"}'
    before = front.metric(tokens)
    raw = {"text": BODY + event(choices=None, usage=USAGE) + DONE}
    paths = [front.chat("cached", stream=True, mock_raw=raw).headers["x-vsr-response-path"] for _ in range(2)]
    assert (paths, front.metric(tokens) - before) == (["upstream", "cache"], 500)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"text": '{"choices": [{"message": {"content": "The dose is '}, "cut off, or is not JSON"),
        ({"text": "x" * 2**16, "times": 2**10}, "over the limit of 32 MiB"),
    ],
)
def test_a_whole_reply_that_is_cut_or_endless_is_a_502(front, raw, message):
    reply = front.chat("hi", mock_raw=raw | {"kind": "application/json"})
    assert (reply.status_code, message in reply.json()["error"]["message"]) == (502, True)


def test_an_endless_event_returns_502(front):
    assert front.chat("hi", stream=True, mock_raw={"text": "x" * 2**16, "times": 2**10}).status_code == 502


def test_a_remote_back_end_judges_its_own_ranges(front, backend):
    fields = {"top_k": 0, "seed": -1, "max_tokens": -1, "top_p": 0, "presence_penalty": 3, "logprobs": 5}
    assert front.chat("hi", **fields).status_code == 200
    assert backend.last.body == {"model": "plain", "messages": HI, **fields}


@pytest.mark.parametrize("name", PROVIDERS)
@pytest.mark.parametrize(
    "fields",
    [{}, {"max_tokens": 99}, {"max_completion_tokens": 99}, {"max_tokens": -1}, {"n_predict": 99, "MAX_TOKENS": 99}],
)
def test_a_cap_binds_in_the_field_that_each_server_reads(front, backend, name, fields):
    front.chat(name, **fields)
    lengths = {key: value for key, value in backend.last.body.items() if "tokens" in key.lower() or "predict" in key}
    assert set(lengths.values()) == {9}
    assert list(lengths) == ["max_completion_tokens"] if name == "openai" else "max_tokens" in lengths


@pytest.mark.parametrize(
    ("name", "effort", "arguments"),
    [
        ("vllm", "high", {"enable_thinking": False}),
        ("ollama", "none", {"enable_thinking": False}),
        ("oss", "medium", {"reasoning_effort": "medium"}),
        ("openai", "none", None),
    ],
)
def test_use_reasoning_reaches_the_field_that_each_server_reads(front, backend, name, effort, arguments):
    front.chat(name, reasoning_effort="high")
    assert (backend.last.body["reasoning_effort"], backend.last.body.get("chat_template_kwargs")) == (effort, arguments)


@pytest.mark.parametrize(
    ("fields", "kind", "reason"),
    [
        ({}, "vllm", "which has no reasoning family"),
        ({"reasoning": {"family": "qwen3"}}, "openai", "OpenAI takes no template arguments"),
        ({"reasoning": {"family": "deepseek"}}, "vllm", "sends nothing for off"),
        ({"reasoning": {"family": "deepseek"}}, "ollama", None),
    ],
)
def test_the_plan_says_where_use_reasoning_cannot_take_effect(dry_run, fields, kind, reason):
    model = {"name": "m", "backend_refs": [{"endpoint": "127.0.0.1:1", "provider": kind}], **fields}
    recipe = {"name": "r", "decisions": [decision("d", None, {"model": "m", "use_reasoning": False})]}
    warnings = dry_run({"providers": {"models": [model]}, "recipes": [recipe]})["warnings"]
    assert [reason in warning for warning in warnings] == ([True] if reason else [])


def test_what_is_forwarded_is_what_was_judged(front, backend):
    body = b'{"model":"auto","messages":[{"role":"user","content":"ada@example.com","content":"hi"}]}'
    assert front.http.post("/v1/chat/completions", content=body).status_code == 200
    assert b"ada" not in backend.last.raw


@pytest.mark.parametrize(
    ("parts", "limit"), [(10_000, "over 10000 messages, parts"), (300_000, "over 524288 brackets")]
)
def test_too_many_parts_are_refused_by_the_limit(front, parts, limit):
    reply = front.chat([{"role": "user", "content": ["a", "b"] * parts}])
    assert (reply.status_code, limit in reply.json()["error"]["message"]) == (413, True)


def test_calls_to_a_chat_replica_that_hangs_move_to_the_other(pack_of, tmp_path):
    pack, sockets = pack_of("qwen2-chat"), [tmp_path / "a", tmp_path / "b"]
    replicas = [{"endpoint": f"unix://{path}", "model": "qwen2-chat"} for path in sockets]
    config = {
        # Nothing restarts an attached worker, so a call that waited on it would end in this timeout.
        "listeners": [{"name": "chat", "port": 0, "timeout": "40s"}],
        "providers": {"defaults": {"model": "m"}, "models": [{"name": "m", "deployment": "writer"}]},
        "global": {"model_catalog": {"deployments": {"writer": {"artifact": str(pack), "replicas": replicas}}}},
    }
    with (
        serve(pack, "--uds", sockets[0], "--threads", 1) as hanging,
        serve(pack, "--uds", sockets[1], "--threads", 1),
        front_end(config) as front,
    ):
        front.wait_for(lambda: {replica["state"] for replica in front.replicas("writer")} == {"ready"})
        assert front.chat("hi", top_k=0).json()["error"]["param"] == "top_k"  # Our own worker judges its ranges too.
        hanging.process.send_signal(signal.SIGSTOP)
        try:
            assert [front.chat("hi", max_tokens=2).status_code for _ in range(2)] == [200, 200]
        finally:
            hanging.process.send_signal(signal.SIGCONT)
        assert (
            front.metric(
                'vsr_model_runtime_replica_requests_total{deployment="writer",outcome="failed",replica="writer/0"}'
            )
            == 1
        )
