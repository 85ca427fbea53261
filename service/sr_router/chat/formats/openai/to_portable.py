"""Read a Chat request for a back end of another format."""

from typing import Any

from sr_packs.chat.conversation import Message, Part, Text, ToolCall
from sr_packs.chat.openai_messages import invalid
from sr_packs.errors import brief
from sr_router.chat.formats.request_fields import Fields, leave_behind, peek, present
from sr_router.chat.losses import Losses
from sr_router.chat.portable import (
    OPENAI_HINTS,
    Call,
    Content,
    JsonOutput,
    Media,
    PortableRequest,
    Tool,
    ToolChoice,
    Turn,
)
from sr_router.chat.request import ChatRequest

_CARRIED = ("tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "verbosity")
_HARMLESS = ("store", "metadata", "prompt_cache_options")
_PARTS = "messages[].content[]"


def read(request: ChatRequest, losses: Losses) -> PortableRequest:
    extras = request.extras
    leave_behind(extras, losses, (*_CARRIED, *OPENAI_HINTS, "modalities"), _HARMLESS)
    if peek(extras, "modalities") not in (None, ["text"]):
        raise losses.unsupported("a request for audio", "modalities")
    if request.prediction:
        losses.dropped("prediction")
    return PortableRequest(
        [_turn(message, f"messages[{index}]", losses) for index, message in enumerate(request.messages)],
        tools=[_tool(tool, losses) for tool in peek(extras, "tools") or ()],
        tool_choice=_tool_choice(peek(extras, "tool_choice"), losses),
        parallel_tool_calls=peek(extras, "parallel_tool_calls"),
        output=_output(peek(extras, "response_format"), losses),
        effort=peek(extras, "reasoning_effort"),
        verbosity=peek(extras, "verbosity"),
        hints=present(**{name: peek(extras, name) for name in OPENAI_HINTS}),
    )


def _turn(message: Message, place: str, losses: Losses) -> Turn:
    fields = message.extras.fields
    if message.role == "function" or fields.get("function_call"):
        raise losses.unsupported("the older function calls", "messages", "use tools")
    if fields.get("audio"):
        raise losses.unsupported("audio", "messages")
    if message.role == "tool" and not message.tool_call_id:
        raise invalid(f"{place}.tool_call_id", message.tool_call_id, "give the id of the call that it answers")
    if message.tool_calls and message.role != "assistant":
        raise invalid(f"{place}.role", message.role, "only an assistant's message has tool_calls")
    losses.drop_rest({**fields, "name": message.name}, "messages[]")
    turn = Turn(message.role, [_content(part, losses) for part in message.content if not _is_thinking(part)])
    thoughts = [part.text for part in message.content if isinstance(part, Text) and _is_thinking(part)]
    turn.reasoning = [message.reasoning, *thoughts] if message.reasoning else thoughts
    if message.refusal:
        turn.content.append(message.refusal)
    turn.calls = [_call(call, place, losses) for call in message.tool_calls]
    turn.call_id = message.tool_call_id if message.role == "tool" else None
    return turn


def _is_thinking(part: Part) -> bool:
    return isinstance(part, Text) and part.kind == "thinking"


def _content(part: Part, losses: Losses) -> Content:
    if isinstance(part, Text):
        if part.extras:
            losses.drop_rest(part.extras.fields, _PARTS)
        return part.text
    losses.drop_rest(part.extras.fields, _PARTS, part.type)
    media: Any = part.extras.fields.get(part.type)
    match part.type, media:
        case "image_url", str(url):
            return Media("image", url)
        case "image_url", {"url": str(url)}:
            return Media("image", url, detail=media.get("detail"))
        case "file", {"file_data": str(url)}:
            return Media("file", url, filename=media.get("filename"))
        case "file", {"file_id": str(file_id)}:
            return Media("file", file_id=file_id, filename=media.get("filename"))
    raise losses.unsupported(f"this {brief(part.type)} part", "messages")


def _call(call: ToolCall, place: str, losses: Losses) -> Call:
    if not (call.id and call.name):
        raise invalid(f"{place}.tool_calls", {"id": call.id, "name": call.name}, "give each call an id and a name")
    losses.drop_rest(call.extras.fields | call.inner_extras.fields, "messages[].tool_calls[]", "type", "index")
    return Call(call.id, call.name, call.arguments or "", call.kind)


def _tool(wire: Fields, losses: Losses) -> Tool:
    losses.drop_rest(wire, "tools[]", "type", "function", "custom")
    match wire:
        case {"function": dict(function)} if tool := Tool.of_openai(function):
            return tool
        case {"custom": {"name": str(name), "format": {"grammar": dict(grammar)}}}:
            return Tool(name, wire["custom"].get("description"), kind="custom", grammar=grammar)
        case {"custom": {"name": str(name)}}:
            return Tool(name, wire["custom"].get("description"), kind="custom")
    raise losses.unsupported(f"this tool of type {brief(wire.get('type'))}", "tools", "send only function tools")


def _tool_choice(wire: object, losses: Losses) -> ToolChoice | None:
    match wire:
        case None:
            return None
        case "auto" | "none" | "required":
            return ToolChoice(wire)
        case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
            return ToolChoice("required", name)
    raise losses.unsupported(f"the tool_choice {brief(wire)}", "tool_choice")


def _output(wire: object, losses: Losses) -> JsonOutput | None:
    match wire:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return JsonOutput()
        case {"type": "json_schema", "json_schema": dict(described)} if isinstance(described.get("schema"), dict):
            return JsonOutput.of_openai(described)
    raise losses.unsupported(f"the response_format {brief(wire)}", "response_format")
