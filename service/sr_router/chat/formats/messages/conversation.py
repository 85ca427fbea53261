"""The `system` and `messages` of Messages, to and from a typed conversation, without loss.

A tool's result is a block of a user's message on the wire, and a message of its own here.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from sr_packs.chat.conversation import Attachment, Block, Extras, Message, Part, Role, Text, ToolCall
from sr_packs.chat.openai_messages import invalid
from sr_router.chat.formats.request_fields import Fields, extras_of, required_text

_ROLES = ("user", "assistant", "system")


def decode(system: object, messages: object) -> list[Message]:
    if not isinstance(messages, list) or not messages:
        raise invalid("messages", messages, "send a list of one message or more")
    decoded = [] if system is None else [_with_content(Message("system"), system, "system")]
    for index, wire in enumerate(messages):
        decoded += _decode_message(wire, f"messages[{index}]")
    return decoded


def encode(messages: Sequence[Message]) -> Fields:
    system = None
    # A system message that came with a role of its own stays among the messages.
    if messages and messages[0].role == "system" and "role" not in messages[0].extras.order:
        system, messages = _encode_content(messages[0]), messages[1:]
    encoded: list[Fields] = []
    for message in messages:
        wire = _encode_message(message)
        if message.joins_previous and encoded and encoded[-1]["role"] == wire["role"]:
            encoded[-1]["content"] += wire["content"]
        else:
            encoded.append(wire)
    return {"system": system, "messages": encoded}


def _decode_message(wire: object, place: str) -> list[Message]:
    if not isinstance(wire, dict) or wire.get("role") not in _ROLES:
        raise invalid(place, wire, f"send an object whose role is one of {', '.join(_ROLES)}")
    extras = extras_of(wire, place)
    role = extras.fields.pop("role")
    content = extras.fields.pop("content", None)
    if not (content and isinstance(content, list)):
        return [_with_content(Message(role, extras=extras), content, f"{place}.content")]
    first, *rest = _split(role, content, f"{place}.content")
    if first.role != "tool":
        first.extras = extras
    elif extras.fields:
        raise invalid(place, wire, "a message of tool results has only a role and content")
    for message in rest:
        message.joins_previous = True
    return [first, *rest]


def _split(role: Role, blocks: list[Any], place: str) -> list[Message]:
    """A typed message has its calls after its content, so content that follows a call opens another."""
    messages: list[Message] = []
    for index, block in enumerate(blocks):
        at = f"{place}[{index}]"
        block_type = block.get("type") if isinstance(block, dict) else None
        if block_type == "tool_result" and role == "user":
            messages.append(_decode_result(block, at))
            continue
        is_call = block_type == "tool_use" and role == "assistant"
        if not messages or messages[-1].role == "tool" or (messages[-1].tool_calls and not is_call):
            messages.append(Message(role, content_is_list=True))
        if is_call:
            messages[-1].tool_calls.append(_decode_call(block, at))
        else:
            messages[-1].content.append(_decode_block(block, at))
    return messages


def _with_content(message: Message, content: object, place: str) -> Message:
    if isinstance(content, str):
        message.content = [Text(content)]
    elif isinstance(content, list):
        message.content = [_decode_block(block, f"{place}[{index}]") for index, block in enumerate(content)]
        message.content_is_list = True
    else:
        raise invalid(place, content, "send a string or a list of blocks")
    return message


def _decode_block(wire: object, place: str) -> Part:
    if not isinstance(wire, dict) or not isinstance(wire.get("type"), str):
        raise invalid(place, wire, 'send a block such as {"type": "text", "text": "..."}')
    extras = extras_of(wire, place)
    match block_type := extras.fields.pop("type"):
        case "text" | "thinking":
            return Text(required_text(extras, block_type, place), block_type, extras)
        case "tool_use" | "tool_result":
            raise invalid(place, wire, "put tool_use in an assistant's message, and tool_result in a user's")
        case "image":
            return Attachment(block_type, extras)
    return Block(block_type, extras)


def _decode_call(wire: Fields, place: str) -> ToolCall:
    extras = extras_of(wire, place)
    del extras.fields["type"]
    arguments = extras.fields.pop("input", None)
    if not isinstance(arguments, dict):
        raise invalid(f"{place}.input", arguments, "give an object")
    call_id = required_text(extras, "id", place)
    name = required_text(extras, "name", place)
    return ToolCall(call_id, name, msgspec.json.encode(arguments).decode(), arguments_are_inline=True, extras=extras)


def _decode_result(wire: Fields, place: str) -> Message:
    extras = extras_of(wire, place)
    del extras.fields["type"]
    message = Message("tool", tool_call_id=required_text(extras, "tool_use_id", place), extras=extras)
    if wire.get("content") is None:
        return message
    return _with_content(message, extras.fields.pop("content"), f"{place}.content")


def _encode_message(message: Message) -> Fields:
    content = _encode_content(message)
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content}
        return {"role": "user", "content": [message.extras.around(result)]}
    return message.extras.around({"role": message.role, "content": content})


def _encode_content(message: Message) -> object:
    if message.content_is_list:
        return list(_blocks(message))
    return next((part.text for part in message.content if isinstance(part, Text)), None)


def _blocks(message: Message) -> Iterator[Fields]:
    for part in message.content:
        if isinstance(part, Text):
            yield (part.extras or Extras()).around({"type": part.kind, part.kind: part.text})
        else:
            yield part.extras.around({"type": part.type})
    for call in message.tool_calls:
        arguments = msgspec.json.decode(call.arguments or "{}")
        yield call.extras.around({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
