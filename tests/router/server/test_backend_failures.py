"""A backend's failure never reaches the `openai` and `anthropic` SDKs as a success, in any pair of formats."""

import json
import random
import re
import time
from dataclasses import dataclass, replace
from itertools import count, product
from types import SimpleNamespace

import anthropic
import openai
import pytest

from tests.fronting import chat_backend, decision, front_end, provider
from tests.model_replies import SPELLINGS, Call, Said
from tests.reading import ask, heard
from tests.scripted_backend import Script, run_scripted_backend

APIS = list(SPELLINGS)
SDK_ERRORS = (openai.APIError, anthropic.APIError)
REMOVE = Call("rm", {"path": "/tmp/a.txt"})
SCHEMAS = {
    "rm": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    "clock": {"type": "object", "properties": {"zone": {"type": "string"}}},
}
DONE = b"data: [DONE]\n\n"
ERROR_BODIES = [
    {"error": {"message": "out of memory", "type": "server_error"}},
    {"error": {"message": "out of memory", "code": 429}},
    {"error": {"message": "out of memory", "type": "rate_limit_error"}},
    {"error": "out of memory"},
    {"object": "error", "message": "out of memory", "code": 500},
    {"type": "error", "error": {"type": "overloaded_error", "message": "out of memory"}},
    {"detail": "out of memory"},
    [{"error": {"code": 500, "message": "out of memory"}}],
]
ERROR_EVENTS = [
    *(f"data: {json.dumps(body)}\n\n".encode() for body in ERROR_BODIES),
    b'error: {"code": 500, "message": "out of memory"}\n\n',
    b"event: error\ndata: out of memory\n\n",
    b'{"error": "out of memory"}\n',
    b'data: {"choices": [{"delta": {"con\n\n',
]
CIRCUIT_THRESHOLD = 2
MODEL_INDICES = count()

every_pair = pytest.mark.parametrize(("client_api", "backend_api"), list(product(APIS, APIS)))
every_api = pytest.mark.parametrize("api", APIS)
both_modes = pytest.mark.parametrize("streams", [False, True])


@dataclass(frozen=True)
class RawCall:
    """A `Call` whose arguments are arbitrary text."""

    name: str
    json: str
    id: str = "call_1"


@pytest.fixture(scope="module")
def backend():
    with run_scripted_backend() as backend:
        yield backend


@pytest.fixture(scope="module")
def router(backend):
    with chat_backend() as spare_backend:
        cache = {"response_cache": {"mode": "exact", "scope": "global"}}
        models = [provider(api, backend, api_format=api) for api in APIS] + [provider("spare", spare_backend)]
        recipes = [{"name": f"cached_{api}", "decisions": [decision("only", {}, api, plugins=cache)]} for api in APIS]
        models.append(provider("ejecting", backend, spare_backend, reliability={"consecutive_5xx": 2}))
        # A circuit belongs to a model, so each test of one takes a model of its own.
        chains = [(f"fallback_{api}", api, 1000) for api in APIS]
        chains += [(f"circuit_{index}", "chat_completions", CIRCUIT_THRESHOLD) for index in range(16)]
        for name, api, threshold in chains:
            models.append(provider(f"{name}_model", backend, api_format=api))
            fallback = {
                "enabled": True,
                "circuit_breaker": {"consecutive_failures": threshold, "cooldown_period": "1s"},
            }
            only = decision("only", {}, f"{name}_model", "spare")
            recipes.append({"name": name, "decisions": [only], "fallback": fallback})
        config = {
            "listeners": [
                {"name": "main", "port": 0, "apis": {api: {} for api in APIS}},
                {"name": "short", "port": 0, "timeout": "600ms"},
            ],
            "providers": {"models": models},
            "recipes": recipes,
            "entrypoints": [
                {"model_names": [recipe["name"]], "recipe": recipe["name"], "default": recipe is recipes[0]}
                for recipe in recipes
            ],
        }
        with front_end(config) as router:
            yield router
            assert "Traceback" not in router.log


@pytest.fixture(scope="module")
def clients(router):
    """Creating an SDK client takes longer than a request."""
    with router.openai() as openai_client, router.anthropic() as anthropic_client:
        yield SimpleNamespace(openai=lambda: openai_client, anthropic=lambda: anthropic_client)


def build_tools(api):
    if api == "messages":
        return [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
    functions = [{"name": name, "parameters": schema} for name, schema in SCHEMAS.items()]
    return [
        {"type": "function", **(function if api == "responses" else {"function": function})} for function in functions
    ]


def build_script(api, said, streams, replacements=()):
    """`replacements` are pairs of strings to replace in the encoded response."""
    spelling = SPELLINGS[api]
    text = b"".join(spelling.stream(said, "m")).decode() if streams else json.dumps(spelling.whole(said, "m"))
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    if not streams:
        return Script([text.encode()], "application/json")
    return Script(re.findall(rb"(?s).*?\n\n", text.encode()), chunk_interval=0.001)


def build_call_script(api, name, arguments, streams, **fields):
    """The response has one call with these argument bytes, and reports a normal end unless `fields` say otherwise."""
    if api != "messages":
        return build_script(api, Said(calls=[RawCall(name, arguments)], piece=99, **fields), streams)
    placeholder = json.dumps({"placeholder": 1})
    replacement = (json.dumps(placeholder), json.dumps(arguments)) if streams else (placeholder, arguments or "{}")
    return build_script(api, Said(calls=[Call(name, {"placeholder": 1})], piece=99, **fields), streams, [replacement])


def build_reason_script(api, reason, streams):
    normal_reason = {"chat_completions": '"stop"', "messages": '"end_turn"', "responses": '"completed"'}[api]
    return build_script(api, Said("The dose is", piece=99), streams, [(normal_reason, json.dumps(reason))])


def post_request(router, api, model, streams, **fields):
    path = {"chat_completions": "chat/completions"}.get(api, api)
    prompt = {"input": "Hello"} if api == "responses" else {"messages": [{"role": "user", "content": "Hello"}]}
    limit = {"max_tokens": 99} if api == "messages" else {}
    return router.http.post(f"/v1/{path}", json={"model": model, "stream": streams, **prompt, **limit, **fields})


def generate_faults(events, index, rng):
    """Yield scripts that fail at `events[index]`, in each way."""
    prefix, event, suffix = b"".join(events[:index]), events[index], b"".join(events[index:])
    yield Script([prefix], ending=rng.choice(["close", "reset"]))
    yield Script([prefix, event[: rng.randrange(1, len(event) - 2)]], ending=rng.choice(["close", "reset"]))
    yield Script([prefix, rng.choice(ERROR_EVENTS), rng.choice([b"", DONE, events[-1], suffix])])
    yield Script([prefix, DONE if b"response.completed" in events[-1] else events[-1]])


@every_pair
def test_stream_that_fails_at_any_event_raises_and_is_not_cached(clients, backend, client_api, backend_api):
    rng = random.Random(client_api + backend_api)
    said = Said("Deleting 🗑 now.", [REMOVE], reasoning="Use rm.", piece=rng.randint(8, 12))
    events = SPELLINGS[backend_api].stream(said, "m")
    finish_pattern = re.compile(rb'_reason": "tool_|response\.completed')
    finish_index = max(index for index, event in enumerate(events) if finish_pattern.search(event))
    options = {"text": f"Delete it, {client_api}", "streams": True}
    for index in range(len(events)):
        for fault_index, script in enumerate(generate_faults(events, index, rng)):
            if index > finish_index and fault_index in (0, 3):
                continue  # Only the usage or the terminal event is missing, so the response is complete.
            backend.script = script
            with pytest.raises(SDK_ERRORS):
                ask(client_api, clients, f"cached_{backend_api}", **options)
    request_count = backend.request_count
    backend.script = Script(events, chunk_interval=0)
    for _ in range(2):
        assert heard(client_api, ask(client_api, clients, f"cached_{backend_api}", **options)) == said
    assert backend.request_count == request_count + 1


@every_pair
def test_error_event_after_text_raises_with_the_backend_message(clients, backend, client_api, backend_api):
    events = SPELLINGS[backend_api].stream(Said("Half an answer"), "m")
    for error_event in ERROR_EVENTS[:-1]:
        backend.script = Script([b"".join(events[:-3]), error_event, b"".join(events[-3:])])
        with pytest.raises(SDK_ERRORS, match="out of memory"):
            ask(client_api, clients, backend_api, streams=True)


@every_pair
@both_modes
def test_invalid_200_body_falls_back(router, backend, client_api, backend_api, streams):
    bodies = [*ERROR_BODIES, {}, [], None, {"choices": []}, {"choices": [{}]}, {"id": "a", "status": "queued"}]
    scripts = [*map(Script.from_json, bodies), Script([]), Script([b"<html>"], "text/html"), Script([DONE])]
    scripts += [Script.from_json({}, status=status) for status in (202, 302, 522, 529)]
    scripts.append(build_script(backend_api, Said(error="out of memory"), streams=True))
    for script in scripts:
        backend.script = script
        response = post_request(router, client_api, f"fallback_{backend_api}", streams)
        assert (response.status_code, response.headers["x-vsr-selected-model"]) == (200, "spare"), script


@every_pair
@both_modes
def test_invalid_200_body_without_fallback_returns_502(router, backend, client_api, backend_api, streams):
    for body in ({}, ERROR_BODIES[0]):
        backend.script = Script.from_json(body)
        assert post_request(router, client_api, backend_api, streams).status_code == 502


@every_pair
@both_modes
@pytest.mark.parametrize("arguments", ["", "null", '{"path": "/tmp/a', '{"path": "a"}{"path": "b"}'])
def test_incomplete_tool_call_raises(clients, backend, client_api, backend_api, streams, arguments):
    backend.script = build_call_script(backend_api, "rm", arguments, streams)
    with pytest.raises(SDK_ERRORS):
        ask(client_api, clients, backend_api, streams, tools=build_tools(client_api))


@pytest.mark.parametrize(("api", "closing_event"), [("messages", "content_block_stop"), ("responses", ".done")])
def test_incomplete_tool_call_is_never_closed(router, backend, api, closing_event):
    """Agents run a call at its closing event, before the stream ends."""
    for backend_api in APIS:
        backend.script = build_call_script(backend_api, "rm", "", streams=True)
        response = post_request(router, api, backend_api, streams=True, tools=build_tools(api))
        assert "bad_gateway" in response.text or "api_error" in response.text
        assert closing_event not in response.text


@every_pair
@both_modes
def test_tool_without_required_parameters_accepts_empty_arguments(clients, backend, client_api, backend_api, streams):
    backend.script = build_call_script(backend_api, "clock", "", streams)
    response = ask(client_api, clients, backend_api, streams, tools=build_tools(client_api))
    assert "clock" in response.to_json()


@every_api
@both_modes
@pytest.mark.parametrize(("name", "reason"), [("clock", "stop"), ("undeclared", "stop"), ("undeclared", "tool_calls")])
def test_chat_call_that_may_be_truncated_after_its_name_raises(clients, backend, api, streams, name, reason):
    replacement = ('reason": "tool_calls"', f'reason": "{reason}"')
    backend.script = build_script("chat_completions", Said(calls=[RawCall(name, "")]), streams, [replacement])
    with pytest.raises(SDK_ERRORS):
        ask(api, clients, "chat_completions", streams, tools=build_tools(api))


@pytest.mark.parametrize(
    ("schema", "expected_status"),
    [({"properties": {}}, 200), ({"anyOf": [SCHEMAS["rm"]]}, 502), ({"$ref": "#/a"}, 502)],
)
def test_schema_determines_whether_empty_arguments_are_valid(router, backend, schema, expected_status):
    backend.script = build_call_script("chat_completions", "run", "", streams=False)
    assert (
        router.chat(
            "Hello", "chat_completions", tools=[{"type": "function", "function": {"name": "run", "parameters": schema}}]
        ).status_code
        == expected_status
    )


@every_pair
def test_tool_call_truncated_by_the_length_limit_is_incomplete(clients, backend, client_api, backend_api):
    backend.script = build_call_script(backend_api, "rm", '{"path": "/tmp/a', streams=True, is_cut=True)
    response = ask(client_api, clients, backend_api, streams=True, tools=build_tools(client_api))
    assert re.search(r'"(length|max_tokens|max_output_tokens)"[,\n]', response.to_json())


@pytest.mark.parametrize(("arguments", "streams"), [("", False), ("", True), ('{"path": "/tmp/a', False)])
def test_truncated_tool_call_is_omitted_from_a_message(clients, backend, arguments, streams):
    backend.script = build_call_script("chat_completions", "rm", arguments, streams, is_cut=True)
    message = ask("messages", clients, "chat_completions", streams)
    assert (message.stop_reason, message.content) == ("max_tokens", [])


@every_api
@both_modes
@pytest.mark.parametrize(("reason", "is_truncated"), [("model_length", True), ("repetition", True), ("eos", False)])
def test_finish_reason_alias_is_recognized(router, backend, api, streams, reason, is_truncated):
    backend.script = build_reason_script("chat_completions", reason, streams)
    response = post_request(router, api, "chat_completions", streams)
    assert (response.status_code, '"error":{' in response.text) == (200, False)
    assert bool(re.search(r'reason": ?"(length|max_tokens|max_output_tokens)"', response.text)) == is_truncated


@every_api
@both_modes
@pytest.mark.parametrize(
    ("backend_api", "reason"),
    [
        *product(["chat_completions"], ["insufficient_system_resource", "abort", "error", "unheard_of", "tool_calls"]),
        *product(["messages"], ["server_timeout", "unheard_of", None]),
        *product(["responses"], ["failed", "cancelled"]),
    ],
)
def test_error_or_unknown_finish_reason_raises(clients, backend, api, streams, backend_api, reason):
    backend.script = build_reason_script(backend_api, reason, streams)
    with pytest.raises(SDK_ERRORS):
        ask(api, clients, backend_api, streams)


def test_non_streaming_chat_text_without_finish_reason_is_relayed_but_not_translated(router, backend):
    backend.script = build_reason_script("chat_completions", None, streams=False)
    assert [post_request(router, api, "chat_completions", False).status_code for api in APIS] == [200, 502, 502]


@every_pair
def test_irregular_but_complete_stream_succeeds(clients, backend, client_api, backend_api):
    said = Said("The error: none.", [REMOVE], piece=99)
    events = SPELLINGS[backend_api].stream(said, "m")
    stream = b"".join(events)
    variants = [
        Script([b": keep-alive\n\n" + event for event in events]),
        Script([stream.replace(b"\n", b"\r\n")]),
        Script([stream.replace(b"data: ", b"data:")]),
        Script([stream.replace(b"data: {", b"data: {\ndata: ")]),
        Script([stream.replace(b"data: {", b'data: {"error": null, ')]),
        Script([stream.rstrip()]),
        Script([stream, DONE]),
        Script([stream], ending="reset"),
        Script([stream], ending="hang"),
        Script([stream], "text/plain"),
        Script([stream], status=201),
        build_script(backend_api, said, streams=False),
    ]
    if backend_api != "responses":
        variants.append(Script([b"".join(events[:-1])]))
    for script in variants:
        backend.script = script
        assert heard(client_api, ask(client_api, clients, backend_api, streams=True)) == said, script


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_chat_stream_that_closes_after_its_finish_reason_succeeds(clients, backend, api):
    backend.script = Script(SPELLINGS["chat_completions"].stream(Said("Paris."), "m")[:-2])
    assert heard(api, ask(api, clients, "chat_completions", streams=True)).text == "Paris."


@pytest.mark.parametrize("api", ["chat_completions", "messages"])
def test_arguments_that_appear_only_in_the_final_response_are_carried(clients, backend, api):
    said = Said("Deleting.", [REMOVE])
    events = SPELLINGS["responses"].stream(said, "m")
    call_index = next(index for index, event in enumerate(events) if b'"function_call"' in event)
    for end_index in (call_index, call_index + 1):
        backend.script = Script([b"".join(events[:end_index]), events[-1]])
        assert heard(api, ask(api, clients, "responses", streams=True)) == said


@every_api
def test_failed_response_is_not_stored(router, backend, api):
    events = SPELLINGS[api].stream(Said("Half an answer"), "m")
    backend.script = Script([b"".join(events[:-3]), ERROR_EVENTS[4], DONE], chunk_interval=0.1)
    # The metadata is echoed in response.created, where it resembles the terminal event's type.
    response = post_request(router, "responses", api, streams=True, metadata={"type": "response.completed"})
    received = [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]
    created, failed, error = received[0], *received[-2:]
    assert (failed["type"], error["type"]) == ("response.failed", "error")
    assert (failed["response"]["id"], failed["sequence_number"]) == (created["response"]["id"], len(received) - 2)
    assert router.http.get(f"/v1/responses/{created['response']['id']}").status_code == 404


@both_modes
def test_repeated_backend_id_does_not_overwrite_a_stored_response(clients, backend, streams):
    script = build_script("responses", Said("first", piece=99), streams)
    response_ids = []
    for text in (b"first", b"second"):
        backend.script = replace(script, chunks=[chunk.replace(b"first", text) for chunk in script.chunks])
        response_ids.append(ask("responses", clients, "responses", streams).id)
    stored = [clients.openai().responses.retrieve(response_id) for response_id in response_ids]
    assert [response.output_text for response in stored] == ["first", "second"]
    assert not any("backend" in response_id for response_id in response_ids)


CHAT_EVENTS = SPELLINGS["chat_completions"].stream(Said("Hello there"), "m")


@every_api
def test_stream_that_is_cut_after_resuming_past_its_finish_reason_raises(clients, backend, api):
    backend.script = Script([b"".join(CHAT_EVENTS[:-1]), CHAT_EVENTS[1]])
    with pytest.raises(SDK_ERRORS):
        ask(api, clients, "chat_completions", streams=True)


@every_api
def test_stop_after_length_does_not_override_the_truncation(router, backend, api):
    *deltas, finish, usage, done = CHAT_EVENTS
    backend.script = Script([*deltas, finish.replace(b'"stop"', b'"length"'), finish, usage, done])
    response = post_request(router, api, "chat_completions", streams=True)
    assert re.findall(r'reason": ?"(\w+)"', response.text)[-1] in ("length", "max_tokens", "max_output_tokens")


def send_with_short_timeout(router, model, streams):
    body = {"model": model, "messages": [{"role": "user", "content": "Hello"}], "stream": streams}
    return router.http.post(f"{router.url_of('The listener short')}/v1/chat/completions", json=body)


@pytest.mark.parametrize(
    ("script", "streams", "expected_reason"),
    [
        (Script([b'{"choices": ['], "application/json"), False, "bad_gateway"),
        (Script.from_json({}), False, "bad_gateway"),
        (Script.from_json(ERROR_BODIES[2]), False, "rate_limit_error"),
        (Script.from_json({}, status=529), False, "529"),
        (Script.from_json({}, status=500), False, "500"),
        (None, False, "upstream_timeout"),
        (Script([b"\n"], "application/json", ending="hang"), False, "request_timeout"),
        (Script([b": keep-alive\n\n", CHAT_EVENTS[0]], ending="hang"), True, "request_timeout"),
        # These fail after the caller's first byte, so they cannot fall back.
        (Script([*CHAT_EVENTS[:2], ERROR_EVENTS[4], DONE], chunk_interval=0.1), True, None),
        (Script(CHAT_EVENTS[:2], ending="hang"), True, None),
    ],
)
def test_repeated_failure_opens_the_circuit(router, backend, script, streams, expected_reason):
    model = f"circuit_{next(MODEL_INDICES)}"
    backend.script = script
    responses = [send_with_short_timeout(router, model, streams) for _ in range(CIRCUIT_THRESHOLD + 1)]
    assert [response.status_code for response in responses] == [200] * 3
    reasons = [response.headers.get("x-vsr-fallback-from", "").partition("=")[2] or None for response in responses]
    assert reasons == [expected_reason, expected_reason, "circuit_open"]


def test_failures_under_status_200_eject_the_endpoint(router, backend):
    backend.script = Script.from_json(ERROR_BODIES[0])
    assert [router.chat("Hello", "ejecting").status_code for _ in range(7)] == [502, 200, 502, 200, 200, 200, 200]


def test_streamed_probe_closes_the_circuit(router, clients, backend):
    model = f"circuit_{next(MODEL_INDICES)}"
    backend.script = Script.from_json({})
    for _ in range(CIRCUIT_THRESHOLD):
        router.chat("Hello", model)
    time.sleep(1)
    backend.script = Script(CHAT_EVENTS, ending="hang")  # The SDK disconnects while the router drains the body.
    for _ in range(2):
        assert ask("chat_completions", clients, model, streams=True).choices[0].message.content == "Hello there"


def test_invalid_request_inside_200_falls_back_without_opening_the_circuit(router, backend):
    model = f"circuit_{next(MODEL_INDICES)}"
    backend.script = Script.from_json({"error": {"message": "unknown role", "type": "invalid_request_error"}})
    reasons = {router.chat("Hello", model).headers["x-vsr-fallback-from"] for _ in range(CIRCUIT_THRESHOLD + 1)}
    assert reasons == {f"{model}_model=invalid_request_error"}


def test_attempt_timeout_does_not_interrupt_a_stream_that_has_output(router, backend):
    backend.script = Script([b"".join(CHAT_EVENTS[:2]), b"".join(CHAT_EVENTS[2:])], chunk_interval=0.4)
    response = send_with_short_timeout(router, "fallback_chat_completions", streams=True)
    assert response.content == b"".join(CHAT_EVENTS)


@both_modes
def test_plain_completion_failure_raises(clients, backend, streams):
    body = {"choices": [{"index": 0, "text": "The dose is", "finish_reason": "abort"}]}
    backend.script = Script([f"data: {json.dumps(body)}\n\n".encode(), DONE]) if streams else Script.from_json(body)
    with pytest.raises(openai.APIError):
        list(clients.openai().completions.create(model="chat_completions", prompt="Hello", stream=streams))
