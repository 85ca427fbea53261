"""Write a request of another format for a Chat back end."""

from collections.abc import Iterator
from itertools import groupby

from sr_packs.chat.conversation import Attachment, Extras, Message, Part, Text, ToolCall
from sr_router.chat.formats.request_fields import Fields, present
from sr_router.chat.losses import Losses
from sr_router.chat.portable import SYSTEM_ROLES, Content, Media, PortableRequest, Tool, Turn
from sr_router.chat.request import ChatRequest


def write(portable: PortableRequest, original: ChatRequest, losses: Losses) -> ChatRequest:
    order = original.reasoning
    # An effort of the route's own is already where the model's family wants it.
    effort = None if order and order.effort else portable.effort
    fields = portable.hints | present(
        response_format=_format(portable, losses),
        reasoning_effort=order.effort_over(effort) if order and effort else effort,
        verbosity=portable.verbosity,
        stream_options={"include_usage": True} if original.streams else None,
    )
    if portable.tools:
        fields |= present(
            tools=[_tool(tool) for tool in portable.tools],
            tool_choice=_tool_choice(portable),
            parallel_tool_calls=portable.parallel_tool_calls,
        )
    request = original.respelled([_message(turn, losses) for turn in _turns(portable, losses)], fields)
    request.is_capped = True  # So that each kind of server gets the length under the name that it reads.
    return request


def _turns(portable: PortableRequest, losses: Losses) -> Iterator[Turn]:
    # Many chat templates take one system message, and know no developer.
    system, turns = portable.split_system()
    if any(turn.role == "developer" for turn in portable.turns):
        losses.approximated("messages[].developer")
    if system:
        yield Turn("system", system)
    if losses.allows("messages[].role"):
        turns = _without_system_turns(turns, losses)
    for role, neighbours in groupby(turns, key=lambda turn: turn.role):
        if role == "tool":
            yield from _results(list(neighbours), losses)
        elif role == "developer":
            yield from (Turn("system", turn.content) for turn in neighbours)
        else:
            yield from neighbours


def _without_system_turns(turns: list[Turn], losses: Losses) -> list[Turn]:
    """Some chat templates refuse a later system message, and some two of the user's in a row."""
    kept: list[Turn] = []
    follows_system = False
    for turn in turns:
        is_system = turn.role in SYSTEM_ROLES
        if is_system:
            losses.approximated("messages[].role")
            turn = Turn("user", turn.content)
        if (is_system or follows_system) and kept and kept[-1].role == turn.role == "user":
            turn = Turn("user", kept.pop().content + turn.content)
        kept.append(turn)
        follows_system = is_system
    return kept


def _results(results: list[Turn], losses: Losses) -> Iterator[Turn]:
    """A tool's message holds only text, so media follows the last of the results, in a user's message."""
    for result in results:
        yield Turn("tool", [part for part in result.content if isinstance(part, str)], call_id=result.call_id)
    if media := [part for result in results for part in result.content if isinstance(part, Media)]:
        losses.approximated("tool_result.media")
        yield Turn("user", list(media))


def _message(turn: Turn, losses: Losses) -> Message:
    message = Message(turn.role, tool_call_id=turn.call_id, reasoning="\n\n".join(turn.reasoning) or None)
    message.tool_calls = [
        ToolCall(call.id, call.name, call.arguments, call.kind, extras=Extras({"type": call.kind}))
        for call in turn.calls
    ]
    match turn.content:
        case []:
            message.content = [Text("")]
        case [str(text)]:
            message.content = [Text(text)]
        case parts if turn.role in ("system", "tool") and all(isinstance(part, str) for part in parts):
            # Some servers take only a string in these roles, or make a message of each part.
            message.content = [Text("\n\n".join(map(str, parts)))]
        case parts:
            message.content = [_part(part, losses) for part in parts]
            message.content_is_list = True
    return message


def _part(part: Content, losses: Losses) -> Part:
    if isinstance(part, str):
        return Text(part, extras=Extras())
    if part.kind == "image":
        detail = part.detail
        if detail == "original":
            losses.approximated("messages[].content[].detail")
            detail = "high"
        return Attachment("image_url", Extras({"image_url": present(url=part.url, detail=detail)}))
    if part.file_id:
        return Attachment("file", Extras({"file": {"file_id": part.file_id}}))
    if not part.is_inline:
        raise losses.unsupported("a file by its URL", "messages", "send its data as a data URL")
    return Attachment("file", Extras({"file": {"file_data": part.url, "filename": part.name_for_openai(losses)}}))


def _tool(tool: Tool) -> Fields:
    inner = present(
        name=tool.name,
        description=tool.description,
        parameters=tool.parameters,
        strict=tool.is_strict or None,
        format=tool.grammar and {"type": "grammar", "grammar": tool.grammar},
    )
    return {"type": tool.kind, tool.kind: inner}


def _tool_choice(portable: PortableRequest) -> Fields | str | None:
    choice = portable.tool_choice
    if choice and choice.name:
        kind = portable.kind_of(choice.name)
        return {"type": kind, kind: {"name": choice.name}}
    return choice.mode if choice else None


def _format(portable: PortableRequest, losses: Losses) -> Fields | None:
    if portable.output is None:
        return None
    if portable.output.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": portable.output.for_openai(losses)}
