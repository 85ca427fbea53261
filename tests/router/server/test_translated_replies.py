"""Replies through a real front end, from a back end of each format to the stock client of each format."""

import json
from copy import copy
from itertools import product

import anthropic
import openai
import pytest

from tests.fronting import chat_backend, decision, front_end, provider
from tests.model_replies import SPELLINGS, Call, Said
from tests.reading import Replaying, ask, heard

APIS = list(SPELLINGS)
ERRORS = (openai.APIError, anthropic.APIError)
CALLS = [Call("weather", {"city": "Zürich", "days": [1, 2]}, "call_a"), Call("clock", {}, "call_b")]

every_pair = pytest.mark.parametrize(("client", "served"), list(product(APIS, APIS)))
translated_pairs = pytest.mark.parametrize(("client", "served"), [(a, b) for a, b in product(APIS, APIS) if a != b])
both_ways = pytest.mark.parametrize("streams", [False, True])


@pytest.fixture(scope="module")
def server():
    with chat_backend() as backend:
        yield backend


@pytest.fixture
def backend(server):
    server.script.clear()
    server.status = 200
    server.pace = 0
    server.pauses = False
    server.go_on.clear()
    return server


@pytest.fixture(scope="module")
def front(server):
    cache = {"response_cache": {"enabled": True, "mode": "exact", "scope": "global"}}
    routes = {f"cached_{api}": decision("only", {}, api, plugins=cache) for api in APIS}
    routes["fixed"] = decision("only", {}, APIS[0], plugins={"fast_response": {"message": "Not today."}})
    routes["spare"] = decision("only", {}, "responses", "chat_completions", fallback={"enabled": True})
    config = {
        "listeners": [{"name": "main", "address": "127.0.0.1", "port": 0, "apis": {api: {} for api in APIS}}],
        "providers": {"models": [provider(api, server, api_format=api) for api in APIS]},
        "recipes": [{"name": name, "decisions": [only]} for name, only in routes.items()],
        "entrypoints": [{"model_names": [name], "recipe": name, "default": name == "fixed"} for name in routes],
    }
    with front_end(config) as front:
        yield front


def request(front, api, model, **fields):
    path = {"chat_completions": "chat/completions"}.get(api, api)
    said = {"input": "Hello"} if api == "responses" else {"messages": [{"role": "user", "content": "Hello"}]}
    limit = {"max_tokens": 99} if api == "messages" else {}
    return front.http.build_request("POST", f"/v1/{path}", json={"model": model, **said, **limit, **fields})


def post(front, api, model, **fields):
    return front.http.send(request(front, api, model, **fields))


def broken_stream(front, backend, client, served):
    """The back end fails only once the caller's reply has begun."""
    backend.script.append(Said("Half an ans", error="out of memory"))
    backend.pauses = True
    reply = front.http.send(request(front, client, served, stream=True), stream=True)
    backend.go_on.set()
    assert reply.status_code == 200
    return reply.read()


@every_pair
@both_ways
def test_reasoning_text_parallel_calls_and_usage_reach_the_client(front, backend, client, served, streams):
    said = Said("Let me look. 🌧", CALLS, reasoning="Two tools are needed.", cached_tokens=300)
    backend.script.append(said)
    assert heard(client, ask(client, front, served, streams)) == said


@pytest.mark.parametrize("api", APIS)
def test_a_stream_in_the_clients_own_format_is_passed_on_byte_for_byte(front, backend, api):
    said = Said("Hi", CALLS, reasoning="Hm")
    backend.script.append(said)
    same_spelling = copy(SPELLINGS[api])  # It numbers its responses.
    streams = post(front, api, api, stream=True).content, b"".join(same_spelling.stream(said, api))
    # An event that contains the response object is re-encoded with the router's id.
    relayed, sent = ([line for line in stream.split(b"\n") if b'"resp_' not in line] for stream in streams)
    assert relayed == sent


@every_pair
@both_ways
def test_a_back_ends_error_keeps_its_status_and_takes_the_clients_shape(front, backend, client, served, streams):
    backend.status = 429
    reply = post(front, client, served, stream=streams)
    body = reply.json()
    assert (reply.status_code, body["error"]["message"]) == (429, "it failed")
    assert (body.get("type") == "error") == (client == "messages")
    assert client == served or body["error"]["type"] == "rate_limit_error"


@translated_pairs
def test_an_error_in_the_middle_of_a_stream_is_raised_by_the_client(front, backend, client, served):
    clients = Replaying([broken_stream(front, backend, client, served)])
    with pytest.raises(ERRORS, match="out of memory"):
        ask(client, clients, served, streams=True)


@translated_pairs
def test_an_error_before_the_first_word_is_still_a_status(front, backend, client, served):
    backend.script.append(Said(error="out of memory"))
    reply = post(front, client, served, stream=True)
    assert reply.status_code == 502
    assert "out of memory" in reply.json()["error"]["message"]


def test_an_error_before_the_first_word_falls_back(front, backend):
    backend.script += [Said(error="out of memory"), Said("Paris.")]
    assert heard("messages", ask("messages", front, "spare", streams=True)) == Said("Paris.")


def test_a_failed_responses_stream_ends_in_both_events_that_clients_look_for(front, backend):
    lines = broken_stream(front, backend, "responses", "chat_completions").decode().splitlines()
    failed, error = [json.loads(line[5:]) for line in lines if line.startswith("data:")][-2:]
    assert (failed["type"], error["type"]) == ("response.failed", "error")
    assert front.http.get(f"/v1/responses/{failed['response']['id']}").status_code == 404


@every_pair
@both_ways
def test_a_cache_hit_is_the_first_reply_again(front, backend, client, served, streams):
    said = Said("Paris.", reasoning="Easy.")
    backend.script.append(said)
    before = len(backend.received)
    replies = [ask(client, front, f"cached_{served}", streams) for _ in range(3)]
    assert len(backend.received) == before + 1
    assert [heard(client, reply) for reply in replies] == [said] * 3
    if client == "responses":
        assert len({reply.id for reply in replies}) == 3
        assert [front.openai().responses.retrieve(reply.id).output_text for reply in replies] == ["Paris."] * 3


@pytest.mark.parametrize("client", APIS)
@both_ways
def test_a_fast_response_comes_in_the_clients_format(front, client, streams):
    assert heard(client, ask(client, front, "fixed", streams)).text == "Not today."


@pytest.mark.parametrize("served", ["chat_completions", "responses"])
@both_ways
def test_omitted_thinking_is_not_shown(front, backend, served, streams):
    backend.script.append(Said("Paris.", reasoning="A secret."))
    message = ask("messages", front, served, streams, thinking={"type": "adaptive", "display": "omitted"})
    assert heard("messages", message) == Said("Paris.")


@pytest.mark.parametrize("served", ["chat_completions", "messages"])
@both_ways
def test_a_call_of_a_namespaces_tool_names_the_namespace(front, backend, served, streams):
    weather, clock = ({"type": "function", "name": call.name, "parameters": {"type": "object"}} for call in CALLS)
    tools = [{"type": "namespace", "name": "mcp__sky", "description": "The sky.", "tools": [weather]}, clock]
    backend.script.append(Said(calls=[Call("mcp__sky__weather", {}, "call_a"), CALLS[1]]))
    output = ask("responses", front, served, streams, tools=tools).output
    assert [(item.namespace, item.name) for item in output] == [("mcp__sky", "weather"), (None, "clock")]


def test_a_translated_stream_leaves_its_connection_for_the_next_call(front, backend):
    backend.pace = 0.005
    for _ in range(3):
        backend.script.append(Said("Hi"))
        post(front, "messages", "chat_completions", stream=True)
    assert len({received.port for received in backend.received[-3:]}) < 3
