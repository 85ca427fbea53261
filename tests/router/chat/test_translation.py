"""A request reaches a back end of any format with its meaning, or is refused. The SDKs' own types judge the bodies."""

import json
from collections.abc import Iterator
from functools import cache
from itertools import permutations, product

import pytest
from anthropic.types import message_create_params
from hypothesis import given, settings
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from pydantic import TypeAdapter

from sr_router.backends.upstream import BackendRequest
from sr_router.chat.formats import BACKEND_FORMATS, COMPLETIONS
from sr_router.chat.formats.responses import namespaces
from sr_router.chat.request import ReasoningOrder
from sr_router.errors import RouterError
from tests.router.chat.conversations import CONVERSATIONS, SPELLINGS
from tests.router.chat.request_samples import (
    ALL_LOSSES,
    CHAT,
    CLAUDE_CODE,
    CODEX,
    FORMATS,
    HELLO,
    MESSAGES,
    PDF,
    RESPONSES,
    SCHEMA,
    compact,
    decoded,
    model_of,
    plain,
    said,
    text,
    translated,
    with_messages,
)

SDK_TYPES = {
    CHAT: completion_create_params.CompletionCreateParamsBase,
    RESPONSES: response_create_params.ResponseCreateParamsBase,
    MESSAGES: message_create_params.MessageCreateParamsBase,
}


@cache
def adapter(api_format):
    return TypeAdapter(SDK_TYPES[api_format])


def unrolled(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: unrolled(inner) for key, inner in value.items()}
    return [unrolled(inner) for inner in value] if isinstance(value, list | Iterator) else value


def assert_valid(api_format, body):
    """Validation leaves out the keys that a type does not have, so equality shows that there are none."""
    body = {key: value for key, value in body.items() if key != "stream"}
    assert unrolled(adapter(api_format).validate_python(body)) == body


@pytest.mark.parametrize(("source", "target"), list(product(FORMATS, FORMATS)))
@settings(derandomize=True, max_examples=25, deadline=None)
@given(CONVERSATIONS)
def test_a_conversation_survives_a_translation_and_back(source, target, talk):
    original = SPELLINGS[source](talk)
    there, _ = translated(source, target, original)
    assert there == SPELLINGS[target](talk)
    assert_valid(target, there)
    back, _ = translated(target, source, there)
    assert back == original


@pytest.mark.parametrize(("api_format", "body"), [(MESSAGES, CLAUDE_CODE), (RESPONSES, CODEX)])
def test_an_agents_request_survives_its_own_format_byte_for_byte(api_format, body):
    codec = BACKEND_FORMATS[api_format].requests
    sent = compact(body | {"x-new": [1]}).encode()
    request = codec.decode(sent)
    for target in FORMATS:
        request.extras.fields.pop("x-new", None)
        if (api_format, target) != (RESPONSES, MESSAGES):
            BackendRequest.of(BACKEND_FORMATS[api_format], request, model_of(target), ()).encode("openai")
    assert codec.encode(request) == compact(body).encode(), "a translation changed the caller's request"
    assert codec.encode(codec.decode(sent)) == sent


def test_claude_code_reaches_chat():
    body, warnings = translated(MESSAGES, CHAT, CLAUDE_CODE)
    system, _, reply, *after = body["messages"]
    assert system == {"role": "system", "content": "You write code."}
    assert (reply.pop("reasoning_content"), reply["content"], len(reply["tool_calls"])) == ("I will look", "and", 2)
    assert [message["role"] for message in after] == ["tool", "tool", "user", "user"]
    assert after[2]["content"] == [{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]
    assert body["reasoning_effort"] == "high"
    assert {"dropped;context_management", "approximated;tool_result.media"} <= set(warnings)
    assert_valid(CHAT, body)


def test_claude_code_reaches_responses_with_its_image_in_the_result():
    body, _ = translated(MESSAGES, RESPONSES, CLAUDE_CODE)
    assert body["input"][-2]["output"][0]["image_url"] == "https://example.com/a.png"
    assert_valid(RESPONSES, body)


def test_unsigned_thinking_and_blank_text_do_not_reach_a_messages_back_end():
    body, warnings = translated(MESSAGES, MESSAGES, CLAUDE_CODE)
    assert body["messages"][1]["content"] == CLAUDE_CODE["messages"][1]["content"][1:]
    assert warnings == ["dropped;messages[].reasoning"]
    body, warnings = translated(CHAT, MESSAGES, {"messages": [HELLO, {"role": "assistant", "content": ""}, HELLO]})
    assert body == {
        "max_tokens": 4096,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "hello"}] * 2}],
    }
    assert warnings == ["generated;max_tokens"]


def test_codex_reaches_chat_with_one_turn_for_the_assistant():
    body, warnings = translated(RESPONSES, CHAT, CODEX)
    assert [message["role"] for message in body["messages"]] == ["system", "user", "assistant", "tool", "tool"]
    assert body["messages"][0]["content"] == "You write code.\n\nStay in the sandbox."
    reply = body["messages"][2]
    assert (reply.pop("reasoning_content"), reply["content"]) == ("I will look", "On it")
    assert [call["type"] for call in reply["tool_calls"]] == ["function", "custom"]
    assert (body["verbosity"], body["reasoning_effort"], len(body["tools"])) == ("low", "medium", 2)
    dropped = "client_metadata", "include", "reasoning.summary", "input[].internal_chat_message_metadata_passthrough"
    assert {f"dropped;{name}" for name in (*dropped, "tools[].web_search")} <= set(warnings)
    assert_valid(CHAT, body)
    again, _ = translated(CHAT, RESPONSES, body)
    assert again["input"][-1]["type"] == "custom_tool_call_output"
    assert again["tools"][1] == CODEX["tools"][1]
    assert_valid(RESPONSES, again)


@pytest.mark.parametrize("target", [CHAT, MESSAGES])
def test_tools_of_one_name_in_several_namespaces_stay_apart_and_can_be_named_back(target):
    search = {"type": "function", "name": "search", "description": "Finds", "parameters": SCHEMA}
    groups = ["mcp__mail__", "wiki", "a" + "x" * 70, "b" + "x" * 70]
    tools = [{"type": "namespace", "name": name, "description": "Team", "tools": [search]} for name in groups]
    call = {"type": "function_call", "call_id": "c", "namespace": "wiki", "name": "search", "arguments": "{}"}
    asked = plain(RESPONSES, input=[HELLO, call], tools=[search, *tools])
    body, warnings = translated(RESPONSES, target, asked)
    offered = [tool.get("function", tool) for tool in body["tools"]]
    names = [tool["name"] for tool in offered]
    assert names[:3] == ["search", "mcp__mail__search", "wiki__search"]
    assert max(map(len, names)) == 64
    assert offered[1]["description"] == "Team\n\nFinds"
    assert '"name":"wiki__search"' in compact(body["messages"][1])
    assert "approximated;tools[].namespace" in warnings
    members = namespaces.members(decoded(RESPONSES, asked))
    assert members == {flat: namespaces.Member(group, "search") for flat, group in zip(names[1:], groups, strict=True)}


def test_a_responses_back_end_stores_nothing_and_openai_gets_only_its_own_reasoning():
    request = decoded(RESPONSES, CODEX | {"store": True, "previous_response_id": "resp_1"})
    hosted = model_of(RESPONSES, "https://api.openai.com/v1")
    body = json.loads(BackendRequest.of(BACKEND_FORMATS[RESPONSES], request, hosted, ()).encode())
    assert body["store"] is False
    assert "previous_response_id" not in body
    assert not [item for item in body["input"] if "id" in item or item["type"] == "reasoning"]


def called(arguments, call_id="c"):
    call = {"id": call_id, "function": {"name": "f", "arguments": arguments}}
    return [
        HELLO,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": ""},
    ]


@pytest.mark.parametrize(
    ("source", "target", "fields", "code"),
    [
        *((CHAT, target, {name: 2}, "unsupported") for target in FORMATS[1:] for name in ("n", "seed", "top_logprobs")),
        (CHAT, MESSAGES, {"presence_penalty": 1}, "unsupported"),
        (CHAT, RESPONSES, said("user", {"type": "input_audio", "input_audio": {"data": "AA"}}), "unsupported"),
        (CHAT, RESPONSES, {"stop": "x"}, "unsupported"),
        (MESSAGES, RESPONSES, {"top_k": 3}, "unsupported"),
        (CHAT, MESSAGES, {"response_format": {"type": "json_object"}}, "unsupported"),
        (RESPONSES, MESSAGES, {"tools": [{"type": "custom", "name": "patch"}]}, "unsupported"),
        (RESPONSES, CHAT, {"tools": [{"type": "web_search"}]}, "unsupported"),
        (RESPONSES, CHAT, {"input": [{"type": "compaction", "encrypted_content": "x"}]}, "unsupported"),
        (MESSAGES, CHAT, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "unsupported"),
        (MESSAGES, CHAT, {"never_heard_of": 1}, "unsupported"),
        (MESSAGES, CHAT, said("assistant", {"type": "thinking", "thinking": "hm", "signature": "s"}), "lossy"),
        (MESSAGES, RESPONSES, said("assistant", {"type": "redacted_thinking", "data": "x"}), "lossy"),
        (CHAT, MESSAGES, {"messages": called("{cut")}, "lossy"),
    ],
)
def test_what_the_back_end_cannot_express_is_refused(source, target, fields, code):
    with pytest.raises(RouterError) as refusal:
        translated(source, target, plain(source, **fields), ALL_LOSSES)
    assert (refusal.value.status, refusal.value.code.split("_")[0]) == (400, code)


@pytest.mark.parametrize(
    ("source", "target", "fields", "warning"),
    [
        (
            MESSAGES,
            CHAT,
            said("user", {"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": True}),
            "dropped;tool_result.is_error",
        ),
        (CHAT, MESSAGES, {"messages": [HELLO, {"role": "system", "content": "x"}]}, "approximated;messages[].role"),
    ],
)
def test_a_loss_of_meaning_needs_the_operators_word(source, target, fields, warning):
    loss = warning.split(";")[1]
    with pytest.raises(RouterError, match="allow_lossy_translation") as refusal:
        translated(source, target, plain(source, **fields), set(ALL_LOSSES) - {loss})
    assert refusal.value.code == "lossy_translation"
    assert warning in translated(source, target, plain(source, **fields), [loss])[1]


def test_a_plain_completion_needs_a_chat_back_end():
    request = COMPLETIONS.requests.decode(b'{"prompt": "once"}')
    with pytest.raises(RouterError, match="plain completion"):
        BackendRequest.of(COMPLETIONS, request, model_of(MESSAGES), ())


def test_defaults_that_change_nothing_cross_without_a_warning():
    fields = {"n": 1, "presence_penalty": 0, "logprobs": False, "logit_bias": {}, "user": None, "max_tokens": 5}
    body, warnings = translated(CHAT, MESSAGES, plain(CHAT, stop="x", temperature=0, top_logprobs=0, **fields))
    assert (body["stop_sequences"], body["temperature"], warnings) == (["x"], 0, [])


def test_an_id_that_messages_would_refuse_still_ties_a_call_to_its_result():
    body, _ = translated(CHAT, MESSAGES, {"messages": called("", "functions.f:0")})
    [call], [result] = (message["content"] for message in body["messages"][1:])
    assert call["id"] == result["tool_use_id"]
    assert call["id"].isidentifier()


@pytest.mark.parametrize(("source", "target"), list(permutations(FORMATS, 2)))
def test_a_pdf_crosses(source, target):
    file = {"file_data": f"data:application/pdf;base64,{PDF}", "filename": "a.pdf"}
    data = {"type": "base64", "media_type": "application/pdf", "data": PDF}
    parts = {
        CHAT: {"type": "file", "file": file},
        RESPONSES: {"type": "input_file", **file},
        MESSAGES: {"type": "document", "source": data, "title": "a.pdf"},
    }
    content = [{"role": "user", "content": [parts[source]]}]
    body = {"input" if source == RESPONSES else "messages": content}
    assert decoded(source, body).modalities == {"text", "file"}
    there, _ = translated(source, target, body)
    assert (there.get("input") or there["messages"])[0]["content"] == [parts[target]]


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (CHAT, {"chat_template_kwargs": {"reasoning_effort": "high"}}),
        (RESPONSES, {"reasoning": {"effort": "high"}}),
        (MESSAGES, {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}),
    ],
)
def test_the_routes_effort_replaces_the_callers_in_the_back_ends_own_field(source, target, expected):
    callers = {CHAT: {"reasoning_effort": "low"}, RESPONSES: {"reasoning": {"effort": "low"}}}
    request = decoded(source, plain(source, **callers.get(source, {"output_config": {"effort": "low"}})))
    model = model_of(target, reasoning={"family": "gpt"})
    request.reasoning = ReasoningOrder(True, model.reasoning.rules.apply(request, True, "high", None, hosted=False))
    body = json.loads(BackendRequest.of(BACKEND_FORMATS[source], request, model, ()).encode())
    about_reasoning = "chat_template_kwargs", "reasoning", "reasoning_effort", "thinking", "output_config"
    assert {key: body[key] for key in about_reasoning if key in body} == expected


@pytest.mark.parametrize(
    ("cap", "thinking"), [(2000, {"type": "enabled", "budget_tokens": 1999}), (500, {"type": "disabled"})]
)
def test_a_thinking_budget_stays_under_the_routes_cap(cap, thinking):
    request = decoded(MESSAGES, plain(MESSAGES, max_tokens=cap, thinking={"type": "enabled", "budget_tokens": 9000}))
    request.is_capped = True
    sent = BackendRequest.of(BACKEND_FORMATS[MESSAGES], request, model_of(MESSAGES), ())
    assert json.loads(sent.encode())["thinking"] == thinking


def test_a_later_system_message_joins_the_users_for_chat_only_where_that_is_allowed():
    body = with_messages(MESSAGES, HELLO, {"role": "system", "content": "note"}, HELLO)
    assert translated(MESSAGES, CHAT, body) == (body, [])
    joined = with_messages(CHAT, {"role": "user", "content": [text("hello"), text("note"), text("hello")]})
    assert translated(MESSAGES, CHAT, body, ALL_LOSSES) == (joined, ["approximated;messages[].role"])
