"""A request's messages, as a chat template takes them. What it could not show to the model is refused."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import msgspec

from sr_packs.chat import openai_messages, tools
from sr_packs.chat.call_syntax import PLAIN
from sr_packs.chat.conversation import Message, Text, ToolCall
from sr_packs.chat.params import refusal
from sr_packs.chat.requests import cannot_honour
from sr_packs.errors import RequestError, brief

Fields = dict[str, Any]

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_KEYS_OF_ANY_ROLE = ("role", "content", "name")
_KEYS_OF = {"assistant": ("tool_calls", "reasoning", "reasoning_content"), "tool": ("tool_call_id",)}


def read(wire: object) -> list[Fields]:
    messages = []
    functions: dict[str | None, str] = {}  # By the id of their call.
    for index, message in enumerate(openai_messages.decode(wire)):
        place = f"messages[{index}]"
        fields = _message(message, place)
        functions |= {call["id"]: call["function"]["name"] for call in fields.get("tool_calls", ())}
        if message.role == "tool":
            if message.tool_call_id not in functions:
                raise refusal(f"{place}.tool_call_id", message.tool_call_id, "the id of a call in an earlier message")
            fields |= {"tool_call_id": message.tool_call_id, "name": functions[message.tool_call_id]}
        messages.append(fields)
    return messages


def in_plain_turns(messages: list[Fields], shown: Sequence[tools.Tool]) -> list[Fields]:
    """For a template that knows no tools: they, the calls and the results are written into ordinary messages."""
    turns: list[Fields] = []
    follows_result = False
    for is_result, neighbours in groupby(messages, key=lambda message: message["role"] == "tool"):
        if is_result:
            results = [f"The function {result['name']} returned: {result['content']}" for result in neighbours]
            turns.append({"role": "user", "content": "\n".join(results)})
        else:
            following = [_with_calls_as_text(message) for message in neighbours]
            if follows_result and following[0]["role"] == "user":  # Some templates refuse two of these in a row.
                following[0] = _prefixed(following[0], turns.pop()["content"])
            turns += following
        follows_result = is_result
    if shown:
        # Every template shows a user's message, and some have no system role.
        first = next((index for index, turn in enumerate(turns) if turn["role"] == "user"), 0)
        turns[first] = _prefixed(turns[first], _introduction(shown))
    return turns


def _introduction(shown: Sequence[tools.Tool]) -> str:
    functions = [json.dumps(tool.wire["function"], ensure_ascii=False) for tool in shown]
    how = f"To call one, reply with {PLAIN.head('its name')}{{...}}{PLAIN.tail}"
    return "\n".join(["You can call these functions:", *functions, how])


def _prefixed(message: Fields, text: str) -> Fields:
    return message | {"content": f"{text}\n\n{message['content']}"}


def _with_calls_as_text(message: Fields) -> Fields:
    if "tool_calls" not in message:
        return message
    message = dict(message)
    functions = [call["function"] for call in message.pop("tool_calls")]
    lines = [message["content"], *(PLAIN.write(function["name"], function["arguments"]) for function in functions)]
    return message | {"content": "\n".join(filter(None, lines))}


def _message(message: Message, place: str) -> Fields:
    if message.role not in _ROLES:
        raise refusal(f"{place}.role", message.role, f"one of {', '.join(_ROLES)}")
    (wire,) = openai_messages.encode([message])
    for key in sorted(wire.keys() - {*_KEYS_OF_ANY_ROLE, *_KEYS_OF.get(message.role, ())}):
        if wire[key]:
            raise cannot_honour(key, within=f"{place}.")
    for key in ("name", "reasoning", "reasoning_content"):
        if not isinstance(wire.get(key), str | None):
            raise refusal(f"{place}.{key}", wire[key], "a string")
    if wire.get("tool_calls") and not message.tool_calls:
        raise refusal(f"{place}.tool_calls", wire["tool_calls"], "a list of calls")

    reasoning = wire.get("reasoning") or wire.get("reasoning_content")
    calls = [_call(call, f"{place}.tool_calls[{index}]") for index, call in enumerate(message.tool_calls)]
    if not (message.content or message.content_is_list or calls or reasoning):
        raise refusal(f"{place}.content", None, "a string or a list of text parts")
    # Templates differ in what they call the thoughts.
    optional = {"name": message.name, "tool_calls": calls, "reasoning": reasoning, "reasoning_content": reasoning}
    fields = {"role": _ROLES[message.role], "content": _text_of(message, place)}
    return fields | {key: value for key, value in optional.items() if value}


def _call(call: ToolCall, place: str) -> Fields:
    if call.kind != "function":
        raise refusal(f"{place}.type", call.kind, "a function's call; this model has no other kind of tool")
    name = tools.check_name(call.name, f"{place}.function.name")
    try:
        arguments = msgspec.json.decode(call.arguments or "{}", type=dict)
    except (ValueError, RecursionError) as error:
        raise refusal(
            f"{place}.function.arguments", call.arguments, "a JSON object, or leave out a call that was cut short"
        ) from error
    if not call.id:
        raise refusal(f"{place}.id", call.id, "a string, which its result repeats as tool_call_id")
    return {"id": call.id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _text_of(message: Message, place: str) -> str:
    texts = []
    for part in message.content:
        if not isinstance(part, Text) or part.kind != "text":
            kind = part.kind if isinstance(part, Text) else part.type
            raise RequestError(
                f"{place} has a part of the type {brief(kind)}, and this model reads only text; send text parts",
                param=f"{place}.content",
            )
        texts.append(part.text)
    return "\n".join(texts)
