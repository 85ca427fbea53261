"""A decoded request shows all its text to the guards and the masking, or is refused."""

import base64
import json
from itertools import product

import pytest

from sr_packs.errors import RequestError
from sr_router.chat.formats import BACKEND_FORMATS
from sr_router.errors import RouterError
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
    compact,
    decoded,
    plain,
    said,
    text,
    translated,
    with_messages,
)

S = "SECRET"
HIDING_PLACES = {
    MESSAGES: {
        "system": [text(S)],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "document", "title": S, "context": S, "source": {"type": "text", "data": S}},
                    {"type": "document", "source": {"type": "content", "content": [text(S)]}},
                    {"type": "document", "source": {"type": "text", "data": "A" * 300 + f"\n{S}"}},
                    {"type": "document", "title": S, "source": {"type": "base64", "data": PDF}},
                    {"type": "search_result", "source": S, "title": S, "content": [text(S)]},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": S, "signature": "s"},
                    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {S: S}},
                    {"type": "tool_use", "id": "c", "name": "f", "input": {S: [S]}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [text(S)]}, text(S)]},
            {"role": "system", "content": S},
        ],
    },
    RESPONSES: {
        "instructions": S,
        "input": [
            {"role": "developer", "content": [text(S, "input_text")]},
            {"type": "reasoning", "summary": [text(S, "summary_text")], "content": [text(S, "reasoning_text")]},
            {"role": "assistant", "content": [text(S, "output_text"), {"type": "refusal", "refusal": S}]},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": compact({S: S})},
            {"type": "custom_tool_call", "call_id": "d", "name": "g", "input": S},
            {"type": "function_call_output", "call_id": "c", "output": [text(S, "input_text")]},
            {"type": "custom_tool_call_output", "call_id": "d", "output": S},
            {"type": "shell_call", "call_id": "e", "action": {"commands": [S]}},
            {"type": "shell_call_output", "call_id": "e", "output": [{"stdout": S, "stderr": S}]},
            {"type": "mcp_call", "name": "h", "arguments": S, "output": S},
        ],
    },
}


@pytest.mark.parametrize("api_format", HIDING_PLACES)
def test_guards_read_every_text_and_the_masking_can_rewrite_it(api_format):
    body = HIDING_PLACES[api_format]
    request = decoded(api_format, body)
    assert sum(passage.text.count(S) for passage in request.passages) == compact(body).count(S)
    for passage in request.all_texts:
        passage.rewrite(passage.text.replace(S, "[X_0]"))
    encoded = BACKEND_FORMATS[api_format].requests.encode(request)
    assert json.loads(encoded) == json.loads(compact(body).replace(S, "[X_0]"))


def file_part(api_format, content, media_type="text/csv"):
    data = base64.b64encode(content.encode()).decode()
    file = {"file_data": f"data:{media_type};base64,{data}", "filename": "a.csv"}
    return {
        CHAT: {"type": "file", "file": file},
        RESPONSES: {"type": "input_file", **file},
        MESSAGES: {"type": "document", "source": {"type": "base64", "media_type": media_type, "data": data}},
    }[api_format]


@pytest.mark.parametrize("api_format", FORMATS)
@pytest.mark.parametrize("media_type", ["text/csv", "text/plain;charset=utf-8", "application/json"])
def test_a_text_file_in_base64_is_read_and_masked(api_format, media_type):
    def body(content):
        parts = [file_part(api_format, content, media_type), file_part(api_format, S, "application/pdf")]
        return with_messages(api_format, {"role": "user", "content": parts})

    request = decoded(api_format, body(f"Zoë,{S}"))
    [passage] = request.passages
    assert (passage.role, passage.text) == ("user", f"Zoë,{S}")
    passage.rewrite("Zoë,[X_0]")
    assert json.loads(BACKEND_FORMATS[api_format].requests.encode(request)) == body("Zoë,[X_0]")


def test_a_started_reply_of_several_items_does_not_count_as_a_finished_one():
    started = [{"type": "reasoning", "summary": []}, {"role": "assistant", "content": "Sure"}]
    assert decoded(RESPONSES, {"input": [HELLO, HELLO, *started]}).last_reply == -1
    assert decoded(RESPONSES, {"input": [HELLO, *started, HELLO]}).last_reply == 2


@pytest.mark.parametrize(("api_format", "name"), [(MESSAGES, "system"), (RESPONSES, "instructions"), (CHAT, "system")])
def test_a_blocked_system_field_goes_and_takes_no_message_with_it(api_format, name):
    body = with_messages(api_format, {"role": "system", "content": "stays"}, HELLO)
    request = decoded(api_format, body | {name: "goes"})
    request.drop(name)
    request.drop(name)
    assert json.loads(BACKEND_FORMATS[api_format].requests.encode(request)) == body


def test_a_tools_result_is_not_the_users_latest_message():
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "42"}]}
    request = decoded(MESSAGES, {"messages": [HELLO, {"role": "assistant", "content": "hm"}, result]})
    assert (request.latest, request.turns("tool")) == ("hello", ["42"])


@pytest.mark.parametrize(
    ("api_format", "fields"), [(RESPONSES, {"previous_response_id": "resp_1", "store": True}), (MESSAGES, {})]
)
def test_the_cache_identity_leaves_out_what_no_model_reads(api_format, fields):
    request = decoded(api_format, plain(api_format, metadata={"user_id": "a"}, **fields))
    identity = BACKEND_FORMATS[api_format].requests.cache_identity(request)
    assert identity == ("hello", with_messages(api_format, {"role": "user"}))


@pytest.mark.parametrize(
    ("fields", "remedy"),
    [
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "send the item itself"),
        ({"input": [{"id": "msg_1"}]}, "send the item itself"),
        ({"conversation": "conv_1"}, "use previous_response_id"),
        ({"background": True}, "wait for the response"),
        ({"previous_input_messages": [HELLO]}, "send them as input"),
        ({"input": [{"type": "any_call", **HELLO}]}, "the type message"),
    ],
)
def test_text_that_guards_could_not_judge_and_state_on_a_back_end_are_refused(fields, remedy):
    with pytest.raises(RequestError, match=remedy):
        decoded(RESPONSES, plain(RESPONSES, **fields))


@pytest.mark.parametrize(
    ("api_format", "fields", "param"),
    [
        (MESSAGES, {"System": "unread"}, "System"),
        (MESSAGES, {"messages": [{"role": "tool", "content": "x"}]}, "messages[0]"),
        (MESSAGES, said("user", {"type": "text", "text": 1}), "messages[0].content[0].text"),
        (RESPONSES, {"Instructions": "unread"}, "Instructions"),
        (RESPONSES, {"prompt": {"id": "p", "variables": {"a": "unread"}}}, "prompt"),
        (RESPONSES, {"input": None}, "input"),
    ],
)
def test_a_malformed_request_is_refused_by_its_place(api_format, fields, param):
    with pytest.raises(RequestError) as refusal:
        decoded(api_format, plain(api_format, **fields))
    assert refusal.value.param == param


def places_in(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places_in(inner)


@pytest.mark.parametrize("source", FORMATS)
def test_a_wrong_value_anywhere_is_refused_or_carried_and_never_crashes(source):
    agents = {MESSAGES: CLAUDE_CODE, RESPONSES: CODEX, CHAT: translated(RESPONSES, CHAT, CODEX)[0]}
    outcomes = set()
    for body in json.loads(compact([agents[source], HIDING_PLACES.get(source, {})])):
        for (holder, key), wrong in product(list(places_in(body)), [None, 1, "", "x", [], [1], {}, {"type": [1]}]):
            right, holder[key] = holder[key], wrong
            outcomes |= {outcome_of(source, target, body) for target in FORMATS}
            holder[key] = right
    assert outcomes == {"sent", "refused"}


def outcome_of(source, target, body):
    try:
        request = decoded(source, body)
        request.all_texts, request.modalities, BACKEND_FORMATS[source].requests.cache_identity(request)
        translated(source, target, body, ALL_LOSSES)
    except (RequestError, RouterError):
        return "refused"
    return "sent"
