"""The `instructions` and `input` of Responses, to and from a typed conversation, without loss.

Each item is one message. Its wire `type` stays among its extras, as does each part's.
"""

from collections.abc import Sequence

from sr_packs.chat.conversation import Attachment, Block, Extras, Message, Part, Text, ToolCall
from sr_packs.chat.openai_messages import invalid
from sr_router.chat.formats.request_fields import Fields, extras_of, required_text
from sr_router.chat.portable import ToolKind

CALL_TYPES: dict[ToolKind, str] = {"function": "function_call", "custom": "custom_tool_call"}

_ROLES = ("user", "assistant", "system", "developer")
_ARGUMENT_KEYS = {"function": "arguments", "custom": "input"}
_MEDIA_TYPES = ("input_image", "input_file", "input_audio", "input_video")
_REASONING_LISTS = {"summary": "summary_text", "content": "reasoning_text"}  # With the type of their parts.


def decode(instructions: str | None, items: object) -> list[Message]:
    messages = [] if instructions is None else [Message("system", [Text(instructions)])]
    if isinstance(items, str):
        return [*messages, Message("user", [Text(items)])]
    if not isinstance(items, list) or not (items or messages):
        raise invalid("input", items, "send a string, or a list of one item or more")
    return messages + [_decode_item(item, f"input[{index}]") for index, item in enumerate(items)]


def encode(messages: Sequence[Message]) -> Fields:
    instructions = None
    if messages and _is_bare(messages[0], "system"):
        instructions, messages = _encode_content(messages[0]), messages[1:]
    if len(messages) == 1 and _is_bare(messages[0], "user"):
        return {"instructions": instructions, "input": _encode_content(messages[0])}
    return {"instructions": instructions, "input": [_encode_item(message) for message in messages]}


def item_type(message: Message) -> str | None:
    """`None` for a call, and for an item that is kept whole as a block."""
    if message.tool_calls or not (message.extras.order or message.extras.fields):
        return None
    return message.extras.fields.get("type") or "message"


def _is_bare(message: Message, role: str) -> bool:
    """Whether it is a string that was no item."""
    return message.role == role and not message.content_is_list and item_type(message) is None


def _decode_item(wire: object, place: str) -> Message:
    if not isinstance(wire, dict) or not isinstance(wire.get("type"), str | None):
        raise invalid(place, wire, 'send an item such as {"role": "user", "content": "..."}')
    extras = extras_of(wire, place)
    # Some servers take whatever has a role and content for a message, so guards would misjudge whose text it is.
    if wire.get("type") not in (None, "", "message") and {"role", "content"} <= wire.keys():
        raise invalid(place, wire, "give an item with a role and content the type message")
    match wire.get("type") or ("item_reference" if wire.keys() <= {"id", "type"} else "message"):
        case "message":
            if wire.get("role") not in _ROLES:
                raise invalid(place, wire, f"send an object whose role is one of {', '.join(_ROLES)}")
            return _with_content(Message(extras.fields.pop("role"), extras=extras), "content", place)
        case "function_call":
            return _decode_call("function", extras, place)
        case "custom_tool_call":
            return _decode_call("custom", extras, place)
        case "function_call_output" | "custom_tool_call_output":
            message = Message("tool", tool_call_id=required_text(extras, "call_id", place), extras=extras)
            return _with_content(message, "output", place)
        case "reasoning":
            return _decode_reasoning(extras, place)
        case "item_reference":
            raise invalid(place, wire, "send the item itself, since back ends are told to store nothing")
    # Guards trust the assistant's side, so only what is known to be its own goes there.
    block = Block(extras.fields.pop("type"), extras)
    is_own = block.type.endswith("_call") and wire.get("output") is None
    return Message("assistant" if is_own else "tool", [block], content_is_list=True)


def _with_content(message: Message, key: str, place: str) -> Message:
    match message.extras.fields.pop(key, None):
        case str(text):
            message.content = [Text(text)]
        case list(parts):
            message.content = [_decode_part(part, f"{place}.{key}[{index}]") for index, part in enumerate(parts)]
            message.content_is_list = True
        case other:
            raise invalid(f"{place}.{key}", other, "send a string or a list of parts")
    return message


def _decode_part(wire: object, place: str) -> Part:
    if not isinstance(wire, dict) or not isinstance(wire.get("type"), str):
        raise invalid(place, wire, 'send a part such as {"type": "input_text", "text": "..."}')
    extras = extras_of(wire, place)
    if wire["type"] in ("input_text", "output_text", "text"):
        return Text(required_text(extras, "text", place), "text", extras)
    if wire["type"] == "refusal":
        return Text(required_text(extras, "refusal", place), "refusal", extras)
    part_class = Attachment if wire["type"] in _MEDIA_TYPES else Block
    return part_class(extras.fields.pop("type"), extras)


def _decode_call(kind: ToolKind, extras: Extras, place: str) -> Message:
    call_id, name, arguments = (required_text(extras, key, place) for key in ("call_id", "name", _ARGUMENT_KEYS[kind]))
    return Message("assistant", tool_calls=[ToolCall(call_id, name, arguments, kind, extras=extras)])


def _decode_reasoning(extras: Extras, place: str) -> Message:
    message = Message("assistant", content_is_list=True, extras=extras)
    for key, part_type in _REASONING_LISTS.items():
        parts = extras.fields.get(key)
        if not parts:
            continue
        at = f"{place}.{key}"
        if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
            raise invalid(at, parts, f"send a list of {part_type} parts")
        for part in extras.fields.pop(key):
            part_extras = extras_of(part, at)
            if is_summary(part_extras) != (key == "summary"):
                raise invalid(at, parts, f"send a list of {part_type} parts")
            message.content.append(Text(required_text(part_extras, "text", at), "thinking", part_extras))
    return message


def is_summary(part_extras: Extras | None) -> bool:
    return part_extras is not None and part_extras.fields.get("type") == "summary_text"


def _encode_item(message: Message) -> Fields:
    if message.tool_calls:
        [call] = message.tool_calls
        known = {"call_id": call.id, "name": call.name, _ARGUMENT_KEYS[call.kind]: call.arguments}
        return call.extras.around({"type": CALL_TYPES[call.kind], **known})
    match item_type(message), message.content:
        case None, [Block() as block]:
            return _encode_part(block)
        case "reasoning", parts:
            summary = [_encode_part(part) for part in parts if is_summary(part.extras)]
            content = [_encode_part(part) for part in parts if not is_summary(part.extras)]
            return message.extras.around({"summary": summary or None, "content": content or None})
    if message.role == "tool":
        return message.extras.around({"call_id": message.tool_call_id, "output": _encode_content(message)})
    return message.extras.around({"role": message.role, "content": _encode_content(message)})


def _encode_content(message: Message) -> object:
    if message.content_is_list:
        return [_encode_part(part) for part in message.content]
    return "".join(part.text for part in message.content if isinstance(part, Text))


def _encode_part(part: Part) -> Fields:
    if isinstance(part, Attachment):
        return part.extras.around({"type": part.type})
    extras = part.extras or Extras()
    key = "refusal" if part.kind == "refusal" else "text"
    return extras.around({"type": extras.fields.get("type", "input_text"), key: part.text})
