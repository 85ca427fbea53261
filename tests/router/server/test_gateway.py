"""An application's whole traffic on one keyed port, with stock clients. Each route's first model is dead."""

import json
from itertools import product

import anthropic
import cohere
import openai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

from tests.fronting import chat_backend, decision, front_end, provider
from tests.model_replies import SPELLINGS, Call, Said
from tests.samples import MARCO, MINILM
from tests.serving import free_port

KEY = "sesame"
APIS = list(SPELLINGS)
ADDRESS = "ada@example.com"
QUESTION = f"Is it raining? Tell {ADDRESS}."
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"Zürich": "Rain", "Oslo": "Snow", "Lima": f"Ask {ADDRESS}"}
CALLS = [Call("weather", {"city": city}, f"call_{index}") for index, city in enumerate(WEATHER)]
TURNS = [Said("Let me look.", CALLS[:2]), Said(calls=CALLS[2:]), Said("Take a coat.")]


@pytest.fixture(scope="module")
def server():
    with chat_backend() as backend:
        yield backend


@pytest.fixture
def backend(server):
    server.script.clear()
    server.received.clear()
    server.status = 200
    return server


@pytest.fixture(scope="module")
def front(server, pack_of):
    """The entrypoint `to_messages` ends at a Messages back end, and so on. All of them mask addresses."""
    dead = {"name": "dead", "backend_refs": [{"endpoint": f"127.0.0.1:{free_port()}"}]}
    chains = {f"to_{api}": ["dead", api] for api in APIS} | {"counted": ["messages"]}
    masking = {"masking": {"signal": "personal"}}
    encoders = {"embed": MINILM, "rank": MARCO}
    apis = {api: {} for api in APIS} | {"embeddings": {"models": ["embed"]}, "rerank": {"models": ["rank"]}}
    config = {
        "listeners": [{"port": 0, "api_keys": [KEY], "apis": apis}],
        "providers": {
            "models": [dead, *(provider(api, server, api_format=api, context_window_size=9000) for api in APIS)]
        },
        "recipes": [
            {
                "name": name,
                "signals": {"pii": [{"name": "personal"}]},
                "decisions": [decision("only", {}, *models, plugins=masking)],
            }
            for name, models in chains.items()
        ],
        "entrypoints": [{"model_names": [name], "recipe": name, "default": name == "counted"} for name in chains],
        "global": {
            "router": {"fallback": {"enabled": True}},
            "model_catalog": {
                "bindings": {"pii": "patterns"},
                "deployments": {
                    name: {"artifact": str(pack_of(m)), "public_name": name} for name, m in encoders.items()
                },
            },
        },
    }
    with front_end(config) as front:
        yield front


def chat_loop(front, model, streams):
    calls = front.openai(KEY).chat.completions
    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
    while True:
        if streams:
            with calls.stream(model=model, messages=messages, tools=tools) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = calls.create(model=model, messages=messages, tools=tools).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            city = json.loads(call.function.arguments)["city"]
            messages.append({"role": "tool", "tool_call_id": call.id, "content": WEATHER[city]})


def responses_loop(front, model, streams, resends=False):
    calls = front.openai(KEY).responses
    turn = {"input": [{"role": "user", "content": QUESTION}]}
    tools = [{"type": "function", "name": "weather", "parameters": CITY}]
    while True:
        if streams:
            with calls.stream(model=model, tools=tools, **turn) as stream:
                response = stream.get_final_response()
        else:
            response = calls.create(model=model, tools=tools, **turn)
        results = [
            {
                "type": "function_call_output",
                "call_id": item.call_id,
                "output": WEATHER[json.loads(item.arguments)["city"]],
            }
            for item in response.output
            if item.type == "function_call"
        ]
        if not results:
            return response.output_text
        if resends:
            turn = {"input": [*turn["input"], *response.output, *results]}
        else:
            turn = {"input": results, "previous_response_id": response.id}


def resending_responses_loop(front, model, streams):
    return responses_loop(front, model, streams, resends=True)


def messages_loop(front, model, streams):
    calls = front.anthropic(KEY).messages
    messages = [{"role": "user", "content": QUESTION}]
    fields = {"model": model, "max_tokens": 99, "tools": [{"name": "weather", "input_schema": CITY}]}
    while True:
        if streams:
            with calls.stream(messages=messages, **fields) as stream:
                message = stream.get_final_message()
        else:
            message = calls.create(messages=messages, **fields)
        if message.stop_reason != "tool_use":
            return message.content[0].text
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": WEATHER[block.input["city"]]}
            for block in message.content
            if block.type == "tool_use"
        ]
        messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]


def langchain_loop(model, streams):
    bound = model.bind_tools([{"name": "weather", "description": "A city's weather.", "parameters": CITY}])
    messages = [("user", QUESTION)]
    while True:
        first, *rest = bound.stream(messages) if streams else [bound.invoke(messages)]
        message = sum(rest, first)
        if not message.tool_calls:
            return message.text
        messages.append(message)
        for call in message.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": WEATHER[call["args"]["city"]]})


def langchain_chat_loop(front, model, streams):
    return langchain_loop(ChatOpenAI(model=model, base_url=f"{front.url}/v1", api_key=KEY, max_retries=0), streams)


def langchain_responses_loop(front, model, streams):
    chat = ChatOpenAI(model=model, base_url=f"{front.url}/v1", api_key=KEY, max_retries=0, use_responses_api=True)
    return langchain_loop(chat, streams)


def langchain_messages_loop(front, model, streams):
    return langchain_loop(ChatAnthropic(model=model, base_url=front.url, api_key=KEY, max_retries=0), streams)


LOOPS = [
    *(chat_loop, responses_loop, resending_responses_loop, messages_loop),
    *(langchain_chat_loop, langchain_responses_loop, langchain_messages_loop),
]


def text_of(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def tool_history(api, body):
    """A request's calls and results in their order, read as that format's specification says."""
    if api == "responses":
        for item in body["input"]:
            if item.get("type") == "function_call":
                yield Call(item["name"], json.loads(item["arguments"]), item["call_id"])
            elif item.get("type") == "function_call_output":
                yield item["call_id"], text_of(item["output"])
        return
    for message in body["messages"]:
        for call in message.get("tool_calls") or ():
            yield Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"])
        if message["role"] == "tool":
            yield message["tool_call_id"], text_of(message["content"])
        for block in message["content"] if isinstance(message.get("content"), list) else ():
            if block["type"] == "tool_use":
                yield Call(block["name"], block["input"], block["id"])
            elif block["type"] == "tool_result":
                yield block["tool_use_id"], text_of(block["content"])


@pytest.mark.parametrize(("loop", "served"), list(product(LOOPS, APIS)))
@pytest.mark.parametrize("streams", [False, True])
def test_a_tool_loop_reaches_the_second_model_whole_and_masked(front, backend, loop, served, streams):
    backend.script += TURNS
    assert loop(front, f"to_{served}", streams) == "Take a coat."
    assert len(backend.received) == len(TURNS)
    assert not any(ADDRESS.encode() in received.raw for received in backend.received)
    *history, (last_id, last_result) = tool_history(served, backend.last.body)
    assert history == [*CALLS[:2], ("call_0", "Rain"), ("call_1", "Snow"), CALLS[2]]
    assert last_id == "call_2"
    # One address has one placeholder, in the question and in the tool's result.
    assert f"Tell {last_result.removeprefix('Ask ')}." in backend.last.raw.decode()


def test_retrieval_shares_the_port_and_the_key(front):
    texts = ["We are closed on Sundays.", "Open Settings, and choose Reset password."]
    query = "How do I reset my password?"
    embeddings = OpenAIEmbeddings(
        model="embed", base_url=f"{front.url}/v1", api_key=KEY, check_embedding_ctx_length=False
    )
    asked = embeddings.embed_query(query)
    closed, reset = (sum(a * b for a, b in zip(asked, v, strict=True)) for v in embeddings.embed_documents(texts))
    assert reset > closed + 0.3
    ranked = cohere.ClientV2(api_key=KEY, base_url=front.url).rerank(model="rank", query=query, documents=texts)
    assert [result.index for result in ranked.results] == [1, 0]


def test_a_wrong_key_raises_each_clients_own_error(front):
    with pytest.raises(anthropic.AuthenticationError) as caught:
        front.anthropic("wrong").messages.create(model="counted", max_tokens=9, messages=[])
    assert caught.value.body["error"]["type"] == "authentication_error"
    with pytest.raises(openai.AuthenticationError, match="key is missing or wrong"):
        front.openai("wrong").responses.create(model="counted", input="Hi")


def count(front, model, text):
    calls = front.anthropic(KEY).messages.with_raw_response
    reply = calls.count_tokens(model=model, messages=[{"role": "user", "content": text}])
    return reply.parse().input_tokens, reply.headers["x-vsr-token-count"]


def test_a_messages_back_end_counts_the_masked_request(front, backend):
    assert count(front, "counted", QUESTION) == (1000, "backend")
    assert backend.last.path == "/v1/messages/count_tokens"
    assert backend.last.body.keys() == {"model", "messages"}
    assert b"Is it raining?" in backend.last.raw
    assert ADDRESS.encode() not in backend.last.raw


@pytest.mark.parametrize(("model", "letters"), [("chat_completions", 400), ("counted", 400_000)])
def test_other_back_ends_and_overlong_requests_get_an_estimate(front, backend, model, letters):
    assert count(front, model, "abc " * (letters // 4)) == (letters // 4, "estimate")
    assert not backend.received


def test_a_back_end_that_cannot_count_leaves_an_estimate(front, backend):
    backend.status = 404
    assert count(front, "counted", "abc " * 100) == (100, "estimate")
    with pytest.raises(anthropic.NotFoundError, match="absent"):
        count(front, "absent", "Hi")
