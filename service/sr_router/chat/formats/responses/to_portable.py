"""Read a Responses request for a back end of another format."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from sr_packs.chat.conversation import Message, Part, Text
from sr_packs.chat.openai_messages import invalid
from sr_packs.errors import brief
from sr_router.chat.formats.request_fields import Fields, leave_behind, peek, present
from sr_router.chat.formats.responses import conversation
from sr_router.chat.formats.responses.namespaces import flat_name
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
    with_whole_replies,
)
from sr_router.chat.request import ChatRequest

_KEPT_BY_THE_ROUTER = ("previous_response_id", "store", "metadata")
_CARRIED = ("tools", "tool_choice", "parallel_tool_calls", "reasoning", "text", "include", "truncation")
_HARMLESS = ("client_metadata", "prompt_cache_options", "context_management", "max_tool_calls")
_OF_ANY_ITEM = ("type", "id", "status")
_PARTS = "input[].content[]"


def read(request: ChatRequest, losses: Losses) -> PortableRequest:
    extras = request.extras
    leave_behind(extras, losses, (*_CARRIED, *_KEPT_BY_THE_ROUTER, *OPENAI_HINTS), _HARMLESS)
    if include := peek(extras, "include"):
        if isinstance(include, list) and "message.output_text.logprobs" in include:
            raise losses.unsupported("a request for logprobs", "include")
        losses.dropped("include")
    if peek(extras, "truncation") == "auto":
        losses.dropped("truncation")
    reasoning = peek(extras, "reasoning") or {}
    losses.drop_rest(reasoning, "reasoning", "effort")
    text = peek(extras, "text") or {}
    losses.drop_rest(text, "text", "format", "verbosity")
    return PortableRequest(
        with_whole_replies(_turn(message, losses) for message in request.messages),
        tools=_tools(peek(extras, "tools") or [], losses),
        tool_choice=_tool_choice(peek(extras, "tool_choice"), losses),
        parallel_tool_calls=peek(extras, "parallel_tool_calls"),
        output=_output(text.get("format"), losses),
        effort=reasoning.get("effort"),
        verbosity=text.get("verbosity"),
        hints=present(**{name: peek(extras, name) for name in OPENAI_HINTS}),
    )


def _turn(message: Message, losses: Losses) -> Turn:
    turn = Turn(message.role, call_id=message.tool_call_id)
    losses.drop_rest(message.extras.fields, "input[]", *_OF_ANY_ITEM)
    for call in message.tool_calls:
        losses.drop_rest(call.extras.fields, "input[]", *_OF_ANY_ITEM, "namespace")
        name = flat_name(call.extras.fields.get("namespace"), call.name or "")
        turn.calls.append(Call(call.id or "", name, call.arguments or "", call.kind))
    if conversation.item_type(message) == "reasoning":
        texts = [part for part in message.content if isinstance(part, Text)]
        whole = [part for part in texts if not conversation.is_summary(part.extras)]
        turn.reasoning = [part.text for part in whole or texts]
    else:
        turn.content = [_content(part, losses) for part in message.content]
    return turn


def _content(part: Part, losses: Losses) -> Content:
    if isinstance(part, Text):
        if part.extras:
            losses.drop_rest(part.extras.fields, _PARTS, "type")
        return part.text
    fields = part.extras.fields
    match part.type, fields:
        case "input_image", {"image_url": str(url)}:
            # Responses requires a detail, and `auto` says nothing.
            return Media("image", url, detail=None if fields.get("detail") == "auto" else fields.get("detail"))
        case "input_file", {"file_data": str(url)} | {"file_url": str(url)}:
            return Media("file", url, filename=fields.get("filename"))
        case "input_file", {"file_id": str(file_id)}:
            return Media("file", file_id=file_id, filename=fields.get("filename"))
    raise losses.unsupported(f"this {brief(part.type)} in the input", "input")


def _tools(wires: list[Fields], losses: Losses) -> list[Tool]:
    # Codex offers a search with every request. Beside other tools the model can do without it, but not alone.
    kept = [wire for wire in wires if wire.get("type") != "web_search"] or wires
    if len(kept) < len(wires):
        losses.dropped("tools[].web_search")
    tools = [tool for wire in kept for tool in _flattened(wire, losses)]
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise losses.unsupported(f"{count} tools that are named {brief(name)}", "tools", "give each its own name")
    return tools


def _flattened(wire: Fields, losses: Losses) -> Iterator[Tool]:
    match wire:
        case {"type": "namespace", "name": str(namespace), "tools": list(members)}:
            if not all(isinstance(member, dict) for member in members):
                raise invalid("tools", members, "give a namespace a list of tools")
            losses.approximated("tools[].namespace")
            for index, tool in enumerate(_tool(member, losses) for member in members):
                # The namespace's description can be pages long, so only its first tool carries it.
                texts = [wire.get("description") if index == 0 else None, tool.description]
                description = "\n\n".join(text for text in texts if isinstance(text, str))
                yield replace(tool, name=flat_name(namespace, tool.name), description=description or None)
        case _:
            yield _tool(wire, losses)


def _tool(wire: Fields, losses: Losses) -> Tool:
    losses.drop_rest(wire, "tools[]", "type", "name", "description", "parameters", "strict", "format")
    description = wire.get("description")
    match wire:
        case {"type": "function"} if tool := Tool.of_openai(wire):
            return tool
        case {"type": "custom", "name": str(name), "format": {"syntax": syntax, "definition": rules}}:
            return Tool(name, description, kind="custom", grammar={"syntax": syntax, "definition": rules})
        case {"type": "custom", "name": str(name)}:
            return Tool(name, description, kind="custom")
    raise losses.unsupported(f"this tool of type {brief(wire.get('type'))}", "tools", "send only function tools")


def _tool_choice(wire: object, losses: Losses) -> ToolChoice | None:
    match wire:
        case None:
            return None
        case "auto" | "none" | "required":
            return ToolChoice(wire)
        case {"type": "function" | "custom", "name": str(name), **rest}:
            return ToolChoice("required", flat_name(rest.get("namespace"), name))
    raise losses.unsupported(f"the tool_choice {brief(wire)}", "tool_choice")


def _output(wire: object, losses: Losses) -> JsonOutput | None:
    match wire:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return JsonOutput()
        case {"type": "json_schema", "schema": dict()} if isinstance(wire, dict):
            return JsonOutput.of_openai(wire)
    raise losses.unsupported(f"the format {brief(wire)}", "text.format")
