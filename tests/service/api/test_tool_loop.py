"""Tools and thoughts through the stock clients: on a worker, and through the router in each client format."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import openai
import pytest

from tests.fronting import front_end
from tests.samples import MINILM, NER, ROOT, SMOL
from tests.serving import checked, serve

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}, "unit": {"enum": ["celsius", "fahrenheit"]}},
    "required": ["city", "unit"],
    "additionalProperties": False,
}
FUNCTION = {"name": "get_weather", "description": "The weather in a city."}
TOOLS = [{"type": "function", "function": FUNCTION | {"parameters": SCHEMA, "strict": True}}]
QUESTION = [{"role": "user", "content": "What is the temperature in Paris?"}]
RESULT = "It is 23 degrees in Paris."


def whole_and_streamed(client, **fields):
    whole = client.chat.completions.create(**fields)
    with client.chat.completions.stream(**fields) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        return whole, stream.current_completion_snapshot, chunks


def arguments_of(text):
    arguments = json.loads(text)
    jsonschema.validate(arguments, SCHEMA)
    return arguments


@pytest.fixture(scope="module")
def offline(pack_of, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    for repo in (SMOL, NER, MINILM):
        (store / repo.rpartition("/")[2]).symlink_to(pack_of(repo))
    environment = os.environ | {"ROUTER_PORT": "0", "SR_PACKS": str(store), "HF_HUB_OFFLINE": "1"}
    with front_end(ROOT / "examples/offline.yaml", environment=environment) as front:
        yield front


def test_a_loop_in_chat(offline):
    client, fields = offline.openai(), {"model": "auto", "tools": TOOLS, "temperature": 0, "max_tokens": 48}
    with client.chat.completions.stream(messages=QUESTION, tool_choice="required", **fields) as stream:
        (choice,) = stream.get_final_completion().choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, arguments_of(call.function.arguments)["city"]) == ("tool_calls", "Paris")

    messages = [*QUESTION, choice.message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    reply = client.chat.completions.create(messages=messages, tool_choice="none", **fields)
    assert "23" in reply.choices[0].message.content
    assert reply.usage.prompt_tokens_details.cached_tokens > 100
    reply = client.chat.completions.create(model="auto", messages=messages, temperature=0, max_tokens=48)
    assert "23" in reply.choices[0].message.content
    with pytest.raises(openai.BadRequestError, match="to none to get an answer in words"):
        client.chat.completions.create(messages=messages, **fields)


def test_a_loop_in_responses(offline):
    tools = [{"type": "function", "parameters": SCHEMA, "strict": True, **FUNCTION}]
    responses, fields = offline.openai().responses, {"model": "auto", "tools": tools, "temperature": 0}
    named = {"type": "function", "name": "get_weather"}
    with responses.stream(input=QUESTION, tool_choice=named, **fields) as stream:
        (call,) = stream.get_final_response().output
    assert arguments_of(call.arguments)["city"] == "Paris"
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    reply = responses.create(input=[*QUESTION, call, result], tool_choice="none", max_output_tokens=48, **fields)
    assert "23" in reply.output_text


def test_a_loop_in_messages(offline):
    messages = offline.anthropic().messages
    fields = {"model": "auto", "tools": [FUNCTION | {"input_schema": SCHEMA}], "max_tokens": 48}
    fields["extra_body"] = {"temperature": 0}
    with messages.stream(messages=QUESTION, tool_choice={"type": "any"}, **fields) as stream:
        first = stream.get_final_message()
    (call,) = first.content
    assert (first.stop_reason, call.input["city"]) == ("tool_use", "Paris")
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    talk = [*QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    assert "23" in messages.create(messages=talk, tool_choice={"type": "none"}, **fields).content[0].text


def test_a_stream_has_the_whole_replys_thoughts_and_calls_alone_or_beside_others(pack_of, model_of):
    tags = model_of("tagged").tokenizer.added_tags
    bias = {tags["<think>"]: 8, tags["</think>"]: 5, tags["<tool_call>"]: 5}
    tools = [{"type": "function", "function": FUNCTION | {"parameters": SCHEMA}}]
    fields = {"model": "tagged", "messages": QUESTION, "tools": tools, "logit_bias": bias, "max_tokens": 400}
    fields |= {"n": 4, "seed": 3, "logprobs": True}

    def said(choice):
        calls = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]
        return getattr(choice.message, "reasoning", None), choice.message.content or "", calls, choice.finish_reason

    def scored(choice):
        return [entry.token for entry in choice.logprobs.content]

    with serve(pack_of("tagged"), "--max-model-len", 4096) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        whole, streamed, chunks = whole_and_streamed(client, **fields)
        with ThreadPoolExecutor() as pool:
            beside, _ = pool.map(lambda seed: client.chat.completions.create(**fields | {"seed": seed}), [3, 4])
        assert checked(server)("/v1/chat/completions", fields).status_code == 200

    expected = list(map(said, whole.choices))
    assert list(map(said, streamed.choices)) == list(map(said, beside.choices)) == expected
    assert any(reasoning and len(calls) > 1 for reasoning, _, calls, _ in expected)
    assert any(finish == "tool_calls" for *_, finish in expected)
    assert list(map(scored, streamed.choices)) == list(map(scored, whole.choices))
    deltas = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    ids = [delta.id for delta in deltas if delta.id]
    assert len(set(ids)) == len(ids) == sum(len(calls) for _, _, calls, _ in expected) < len(deltas) / 5


def test_thoughts_reach_each_client_format(pack_of):
    artifact = str(pack_of("always-thinking"))
    deployments = {"as-before": {"artifact": artifact}, "apart": {"artifact": artifact, "separate_reasoning": True}}
    config = {
        "listeners": [{"port": 0, "apis": {"chat_completions": {}, "responses": {}, "messages": {}}}],
        "providers": {"models": [{"name": name, "deployment": name} for name in deployments]},
        "global": {"model_catalog": {"deployments": deployments}},
    }
    with front_end(config) as front:
        as_before, apart = (
            front.chat(QUESTION, name, temperature=0, max_tokens=8).json()["choices"][0]["message"]
            for name in deployments
        )
        thoughts = as_before["content"]
        assert as_before == {"role": "assistant", "content": thoughts}
        assert apart == {"role": "assistant", "content": "", "reasoning": thoughts}

        fields = {"model": "as-before", "extra_body": {"temperature": 0}}
        item = front.openai().responses.create(input=QUESTION, max_output_tokens=16, **fields).output[0]
        assert item.type == "reasoning"
        assert (item.content or item.summary)[0].text.startswith(thoughts[:-1])
        reply = front.anthropic().messages.create(messages=QUESTION, max_tokens=8, **fields)
        assert reply.content[0].thinking == thoughts
        talk = [*QUESTION, {"role": "assistant", "content": reply.content}, *QUESTION]
        assert front.anthropic().messages.create(messages=talk, max_tokens=8, **fields).content[0].type == "thinking"
