"""OpenAI's `messages`, to and from a typed conversation. What is decoded and encoded again comes out as it was."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, get_args

import msgspec

from sr_packs.chat.conversation import Attachment, Extras, Message, Part, Role, Text, ToolCall
from sr_packs.errors import RequestError, brief

_ROLES = get_args(Role)
_TEXT_KINDS: tuple[Literal["text", "refusal", "thinking"], ...] = ("text", "refusal", "thinking")
_ARGUMENT_KEYS: dict[Literal["function", "custom"], str] = {"function": "arguments", "custom": "input"}
_PLAIN_KEYS = ("role", "content")
_GUARDED_KEYS = ("model", "messages", "prompt", "role", "content", "text")


def invalid(place: str, value: object, remedy: str) -> RequestError:
    return RequestError(f"{place} is {brief(value)}; {remedy}", param=place)


def refuse_lookalikes(keys: Iterable[str], place: str, guarded: Collection[str] = _GUARDED_KEYS) -> None:
    """A back end written in Go reads "Messages" as messages, which no guard or grant here would have seen."""
    for key in keys:
        if key not in guarded and key.casefold() in guarded:
            raise RequestError(f"{place} has the key {key!r}; spell it {key.casefold()}", param=key)


def decode(messages: object) -> list[Message]:
    if not isinstance(messages, list | tuple) or not messages:
        raise invalid("messages", messages, "send a list of one message or more")
    return [_decode_message(message, index) for index, message in enumerate(messages)]


def encode(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [_encode_message(message) for message in messages]


def decode_content(role: Role, wire: dict[str, Any], place: str) -> Message:
    """A message with only its content decoded."""
    message = Message(role, extras=Extras.of(wire))
    match wire.get("content"):
        case None:
            return message
        case str(text):
            message.content = [Text(text)]
        case list(parts):
            message.content = [_decode_part(part, f"{place}.content[{index}]") for index, part in enumerate(parts)]
            message.content_is_list = True
        case other:
            raise invalid(f"{place}.content", other, "send a string, a list of parts or null")
    del message.extras.fields["content"]
    return message


def encode_content(message: Message) -> object:
    parts = [_encode_part(part) for part in message.content]
    if message.content_is_list:
        return parts
    return parts[0] if parts else None


def _decode_message(wire: object, index: int) -> Message:
    # Most messages of a long history are plain, and need none of the steps below.
    if (
        isinstance(wire, dict)
        and tuple(wire) == _PLAIN_KEYS
        and wire["role"] in _ROLES
        and isinstance(wire["content"], str)
    ):
        return Message(wire["role"], [Text(wire["content"])])
    place = f"messages[{index}]"
    # A role that no guard knows would be a way around all of them.
    if not isinstance(wire, dict) or wire.get("role") not in _ROLES:
        raise invalid(place, wire, f"send an object whose role is one of {', '.join(_ROLES)}")
    refuse_lookalikes(wire, place)
    message = decode_content(wire["role"], wire, place)
    extras = message.extras
    del extras.fields["role"]
    message.name = extras.take_text("name")
    message.refusal = extras.take_text("refusal")
    message.tool_call_id = extras.take_text("tool_call_id")
    message.reasoning = extras.take_text(_reasoning_key(extras))
    calls = wire.get("tool_calls")
    if calls and isinstance(calls, list) and all(isinstance(call, dict) for call in calls):
        message.tool_calls = [_decode_call(call) for call in extras.fields.pop("tool_calls")]
    return message


def _encode_message(message: Message) -> dict[str, Any]:
    return message.extras.around(
        {
            "role": message.role,
            "content": encode_content(message),
            "name": message.name,
            "refusal": message.refusal,
            "tool_call_id": message.tool_call_id,
            _reasoning_key(message.extras): message.reasoning,
            "tool_calls": [_encode_call(call) for call in message.tool_calls] or None,
        }
    )


def _reasoning_key(extras: Extras) -> str:
    """Servers differ in what they call it. A message that has both names keeps the second among its extras."""
    return "reasoning" if "reasoning" in extras.order else "reasoning_content"


def _decode_part(wire: object, place: str) -> Part:
    match wire:
        case str():
            return Text(wire)
        case {"type": str(part_type)} if isinstance(wire, dict):
            refuse_lookalikes(wire, place.rpartition("[")[0])
            extras = Extras.of(wire)
            text = extras.take_text(part_type) if part_type in _TEXT_KINDS else None
            if text is not None:
                return Text(text, extras.fields.pop("type"), extras)
            if part_type != "text":
                return Attachment(extras.fields.pop("type"), extras)
    raise invalid(place, wire, 'send a part such as {"type": "text", "text": "..."}')


def _encode_part(part: Part) -> object:
    if isinstance(part, Attachment):
        return part.extras.around({"type": part.type})
    if part.extras is None:
        return part.text
    return part.extras.around({"type": part.kind, part.kind: part.text})


def _decode_call(wire: dict[str, Any]) -> ToolCall:
    extras = Extras.of(wire)
    call = ToolCall(extras.take_text("id"), None, None, extras=extras)
    if isinstance(wire.get("custom"), dict):
        call.kind = "custom"
    if not wire.get(call.kind) or not isinstance(wire[call.kind], dict):
        return call
    call.inner_extras = inner = Extras.of(extras.fields.pop(call.kind))
    key = _ARGUMENT_KEYS[call.kind]
    call.name = inner.take_text("name")
    call.arguments = inner.take_text(key)
    if isinstance(inner.fields.get(key), dict | list):
        call.arguments = msgspec.json.encode(inner.fields.pop(key)).decode()
        call.arguments_are_inline = True
    return call


def _encode_call(call: ToolCall) -> dict[str, Any]:
    arguments: object = call.arguments
    if call.arguments and call.arguments_are_inline:
        arguments = msgspec.json.decode(call.arguments)
    inner = call.inner_extras.around({"name": call.name, _ARGUMENT_KEYS[call.kind]: arguments})
    return call.extras.around({"id": call.id, call.kind: inner or None})
