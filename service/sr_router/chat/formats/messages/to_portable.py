"""Read a Messages request for a back end of another format."""

from collections.abc import Iterator
from typing import Any

from sr_packs.chat.conversation import Attachment, Message, Text
from sr_packs.errors import brief
from sr_router.chat.formats.request_fields import Fields, leave_behind, peek
from sr_router.chat.losses import Losses
from sr_router.chat.portable import (
    Call,
    Content,
    JsonOutput,
    Media,
    PortableRequest,
    Tool,
    ToolChoice,
    Turn,
    with_whole_replies,
)
from sr_router.chat.request import ChatRequest

_CARRIED = ("tools", "tool_choice", "thinking", "output_config", "output_format")
# A back end that ignores these gives the same answer, perhaps later or at another price.
_HARMLESS = ("metadata", "cache_control", "context_management", "diagnostics", "service_tier", "speed")
_BLOCKS = "messages[].content[]"
# Claude Code opens its system text with this. It differs in each request, and so would defeat a prefix cache.
_BILLING_LINE = "x-anthropic-billing-header:"
_EFFORT_UNDER_BUDGET = {4096: "low", 16384: "medium"}


def read(request: ChatRequest, losses: Losses) -> PortableRequest:
    extras = request.extras
    leave_behind(extras, losses, _CARRIED, _HARMLESS)
    portable = PortableRequest(with_whole_replies(_turn(message, losses) for message in request.messages))
    if portable.turns and portable.turns[-1].role == "assistant":
        losses.approximated("messages[].prefill")  # Other formats may answer it, where Messages continues it.
    portable.tools = [_tool(tool, losses) for tool in peek(extras, "tools") or ()]
    if choice := peek(extras, "tool_choice"):
        portable.tool_choice = _tool_choice(choice, losses)
        if choice.get("disable_parallel_tool_use"):
            portable.parallel_tool_calls = False
    config = peek(extras, "output_config") or {}
    losses.drop_rest(config, "output_config", "effort", "format")
    portable.output = _output(config.get("format") or peek(extras, "output_format"), losses)
    portable.effort = _effort(peek(extras, "thinking") or {}, config.get("effort"), losses)
    return portable


def _turn(message: Message, losses: Losses) -> Turn:
    turn = Turn(message.role, call_id=message.tool_call_id)
    if message.extras.fields.get("is_error"):
        losses.require_allowed("tool_result.is_error", "the flag that a tool failed")
    losses.drop_rest(message.extras.fields, "tool_result" if message.role == "tool" else "messages[]")
    for part in message.content:
        if isinstance(part, Attachment):
            turn.content += _attached(part.type, part.extras.fields, losses)
        elif part.kind == "thinking":
            turn.reasoning.append(_unsigned(part, losses))
        elif message.role == "system" and part.text.startswith(_BILLING_LINE) and "\n" not in part.text:
            losses.dropped("system.billing_header")
        else:
            turn.content.append(part.text)
            if part.extras:
                losses.drop_rest(part.extras.fields, _BLOCKS)
    for call in message.tool_calls:
        losses.drop_rest(call.extras.fields, _BLOCKS)
        turn.calls.append(Call(call.id or "", call.name or "", call.arguments or "{}"))
    return turn


def _unsigned(thinking: Text, losses: Losses) -> str:
    if thinking.extras and thinking.extras.fields.get("signature"):
        raise _signed_thinking(losses)
    return thinking.text


def _signed_thinking(losses: Losses) -> Exception:
    remedy = "remove the thinking blocks, or ask for a model with a Messages back end"
    return losses.lossy("the signature of a thinking block", "messages", remedy)


def _attached(block_type: str, fields: Fields, losses: Losses) -> Iterator[Content]:
    match block_type, fields:
        case "text", {"text": str(text)}:
            yield text
        case "image", {"source": source}:
            losses.drop_rest(fields, _BLOCKS, "type", "source")
            yield Media("image", _url(source, losses))
        case "document", {"source": dict(source)}:
            losses.drop_rest(fields, _BLOCKS, "source", "title", "context")
            yield from _document(source, fields, losses)
        case "search_result", {"content": list(blocks)}:
            losses.approximated("search_result")
            yield from _captions(fields, "title", "source")
            yield from _nested(blocks, losses)
        case "tool_reference", {"tool_name": str(name)}:
            # It loads a deferred tool, and another back end has been given them all.
            losses.approximated("tool_reference")
            yield name
        case "redacted_thinking", _:
            raise _signed_thinking(losses)
        case _:
            raise losses.unsupported(f"this {brief(block_type)} block", "messages")


def _document(source: Fields, fields: Fields, losses: Losses) -> Iterator[Content]:
    match source:
        case {"type": "text", "data": str(text)} | {"type": "content", "content": str(text)}:
            losses.approximated("document")
            yield from _captions(fields, "title", "context")
            yield text
        case {"type": "content", "content": list(blocks)}:
            losses.approximated("document")
            yield from _captions(fields, "title", "context")
            yield from _nested(blocks, losses)
        case _:
            yield from _captions(fields, "context")
            yield Media("file", _url(source, losses), filename=next(_captions(fields, "title"), None))


def _captions(fields: Fields, *keys: str) -> Iterator[str]:
    return (fields[key] for key in keys if fields.get(key) and isinstance(fields[key], str))


def _nested(blocks: list[Any], losses: Losses) -> Iterator[Content]:
    for block in blocks:
        match block:
            case {"type": "text" | "image" as block_type}:
                yield from _attached(block_type, block, losses)
            case _:
                raise losses.unsupported(f"the block {brief(block)}", "messages")


def _url(source: object, losses: Losses) -> str:
    match source:
        case {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            return f"data:{media_type};base64,{data}"
        case {"type": "url", "url": str(url)}:
            return url
    raise losses.unsupported(f"the source {brief(source)}", "messages", "send base64 data or a URL")


def _tool(wire: Fields, losses: Losses) -> Tool:
    match wire:
        case {"name": str(name), "input_schema": dict(schema)} if wire.get("type") in (None, "custom"):
            losses.drop_rest(wire, "tools[]", "type", "name", "description", "input_schema", "strict")
            return Tool(name, wire.get("description"), schema, bool(wire.get("strict")))
    what = f"the tool {brief(wire.get('type') or wire.get('name'))}"
    raise losses.unsupported(what, "tools", "send only tools with a name and an input_schema")


def _tool_choice(wire: object, losses: Losses) -> ToolChoice:
    match wire:
        case {"type": "auto" | "none" as mode}:
            return ToolChoice(mode)
        case {"type": "any"}:
            return ToolChoice("required")
        case {"type": "tool", "name": str(name)}:
            return ToolChoice("required", name)
    raise losses.unsupported(f"the tool_choice {brief(wire)}", "tool_choice")


def _output(wire: object, losses: Losses) -> JsonOutput | None:
    match wire:
        case None:
            return None
        case {"type": "json_schema", "schema": dict(schema)}:
            return JsonOutput(schema, is_strict=True)
    raise losses.unsupported(f"the format {brief(wire)}", "output_config.format")


def _effort(thinking: Fields, stated: str | None, losses: Losses) -> str | None:
    match thinking:
        case {"type": "disabled"}:
            return "none"
        case {"type": "enabled", "budget_tokens": int(budget)}:
            losses.approximated("thinking.budget_tokens")
            return stated or next((effort for most, effort in _EFFORT_UNDER_BUDGET.items() if budget < most), "high")
    if thinking.get("type") not in (None, "adaptive"):
        losses.dropped("thinking")
    return stated
