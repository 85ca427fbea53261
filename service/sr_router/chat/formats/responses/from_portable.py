"""Write a request of another format for a Responses back end."""

from collections.abc import Iterator

from sr_packs.chat.conversation import Attachment, Extras, Message, Part, Text, ToolCall
from sr_router.chat.formats.request_fields import Fields, present, refuse_chat_sampling
from sr_router.chat.formats.responses.conversation import CALL_TYPES
from sr_router.chat.losses import Losses
from sr_router.chat.portable import Content, Media, PortableRequest, Tool, Turn
from sr_router.chat.request import ChatRequest


def write(portable: PortableRequest, original: ChatRequest, losses: Losses) -> ChatRequest:
    refuse_chat_sampling(original.sampling, losses)
    if original.sampling.stop:
        raise losses.unsupported("stop strings", "stop", "remove them")
    if original.sampling.top_k is not None:
        raise losses.unsupported("top_k", "top_k")
    text = present(format=_format(portable, losses), verbosity=portable.verbosity)
    fields = portable.hints | present(text=text or None, reasoning=present(effort=portable.effort) or None)
    if portable.tools:
        fields |= present(
            tools=[_tool(tool) for tool in portable.tools],
            tool_choice=_tool_choice(portable),
            parallel_tool_calls=portable.parallel_tool_calls,
        )
    return original.respelled(list(_items(portable.turns, losses)), fields)


def _items(turns: list[Turn], losses: Losses) -> Iterator[Message]:
    call_types = {call.id: CALL_TYPES[call.kind] for turn in turns for call in turn.calls}
    for index, turn in enumerate(turns):
        match turn:
            case Turn("system", [str(instructions)]) if index == 0:
                yield Message("system", [Text(instructions)])
            case Turn("assistant"):
                yield from _reply(turn, index, losses)
            case Turn("tool"):
                call_type = call_types.get(turn.call_id or "", "function_call")
                yield _item(f"{call_type}_output", turn, losses)
            case _:
                yield _item("message", turn, losses)


def _reply(turn: Turn, index: int, losses: Losses) -> Iterator[Message]:
    if any(turn.reasoning):
        losses.generated("input[].id")
        parts: list[Part] = [Text(text, "thinking", Extras({"type": "reasoning_text"})) for text in turn.reasoning]
        yield Message("assistant", parts, extras=Extras({"type": "reasoning", "id": f"rs_{index}", "summary": []}))
    # An assistant's item that lists its parts needs an id that the back end gave, so each text is an item.
    for part in turn.content:
        if isinstance(part, Media):
            raise losses.unsupported("media in an assistant's message", "messages")
        if part:
            yield Message("assistant", [Text(part)], extras=Extras({"type": "message"}))
    for call in turn.calls:
        yield Message("assistant", tool_calls=[ToolCall(call.id, call.name, call.arguments, call.kind)])


def _item(item_type: str, turn: Turn, losses: Losses) -> Message:
    parts = [_part(part, losses) for part in turn.content]
    is_list = len(parts) > 1 or any(isinstance(part, Attachment) for part in parts)
    return Message(turn.role, parts, is_list, tool_call_id=turn.call_id, extras=Extras({"type": item_type}))


def _part(part: Content, losses: Losses) -> Part:
    if isinstance(part, str):
        return Text(part)
    if part.kind == "image":
        return Attachment("input_image", Extras({"image_url": part.url, "detail": part.detail or "auto"}))
    if part.is_inline:
        fields = {"file_data": part.url, "filename": part.name_for_openai(losses)}
    else:
        fields = present(file_url=part.url, file_id=part.file_id)
    return Attachment("input_file", Extras(fields))


def _tool(tool: Tool) -> Fields:
    wire = present(type=tool.kind, name=tool.name, description=tool.description)
    if tool.kind == "custom":
        return wire | present(format=tool.grammar and {"type": "grammar", **tool.grammar})
    # Here a tool is strict unless it says otherwise.
    return wire | {"parameters": tool.parameters or {"type": "object", "properties": {}}, "strict": tool.is_strict}


def _tool_choice(portable: PortableRequest) -> Fields | str | None:
    choice = portable.tool_choice
    if choice and choice.name:
        return {"type": portable.kind_of(choice.name), "name": choice.name}
    return choice.mode if choice else None


def _format(portable: PortableRequest, losses: Losses) -> Fields | None:
    if portable.output is None:
        return None
    if portable.output.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", **portable.output.for_openai(losses)}
