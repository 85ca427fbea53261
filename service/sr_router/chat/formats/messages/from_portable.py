"""Write a request of another format for a Messages back end."""

import re
import zlib

import msgspec

from sr_packs.chat.conversation import Attachment, Extras, Message, Part, Text, ToolCall
from sr_packs.errors import brief
from sr_router.chat.formats.request_fields import Fields, present, refuse_chat_sampling
from sr_router.chat.losses import Losses
from sr_router.chat.portable import SYSTEM_ROLES, Call, Content, JsonOutput, Media, PortableRequest, Tool, Turn
from sr_router.chat.request import ChatRequest

_DATA_URL = re.compile(r"data:(?P<media_type>[\w.+/-]+)(?:;[\w=.-]+)*?;base64,")
_NOT_IN_AN_ID = re.compile("[^A-Za-z0-9_-]")
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def write(portable: PortableRequest, original: ChatRequest, losses: Losses) -> ChatRequest:
    refuse_chat_sampling(original.sampling, losses)
    for name in portable.hints:
        losses.dropped(name)
    if portable.verbosity:
        losses.dropped("verbosity")
    config = present(format=_format(portable.output, losses))
    thinking = None
    if portable.effort == "none":
        thinking = {"type": "disabled"}
    elif portable.effort:
        thinking = {"type": "adaptive"}
        config["effort"] = effort_level(portable.effort, losses)
    fields = present(thinking=thinking, output_config=config or None)
    if portable.tools:
        fields |= present(tools=[_tool(tool, losses) for tool in portable.tools], tool_choice=_tool_choice(portable))
    return original.respelled(_messages(portable, losses), fields)


def effort_level(effort: str, losses: Losses) -> str:
    if effort != "minimal":
        return effort
    losses.approximated("reasoning_effort")
    return "low"


def _messages(portable: PortableRequest, losses: Losses) -> list[Message]:
    system, turns = portable.split_system()
    if any(isinstance(part, Media) for part in system):
        raise losses.unsupported("media in a system message", "messages", "move it to a user's message")
    messages = [Message("system", _blocks(system, losses), content_is_list=True)] if system else []
    messages += [_message(turn, losses) for turn in turns]
    return messages


def _message(turn: Turn, losses: Losses) -> Message:
    # The results of parallel calls must share one message, so neighbours of one side are joined.
    message = Message(turn.role, _blocks(turn.content, losses), content_is_list=True, joins_previous=True)
    if turn.role in SYSTEM_ROLES:
        losses.require_allowed("messages[].role", "the role of a system message that is not among the first")
        losses.approximated("messages[].role")
        message.role = "user"
    if turn.call_id is not None:
        message.tool_call_id = _call_id(turn.call_id, losses)
    if any(turn.reasoning):
        losses.dropped("messages[].reasoning")  # Only thinking that Anthropic signed may come back to it.
    message.tool_calls = [_call(call, losses) for call in turn.calls]
    return message


def _blocks(content: list[Content], losses: Losses) -> list[Part]:
    return [Text(part) if isinstance(part, str) else _media(part, losses) for part in content]


def _media(media: Media, losses: Losses) -> Attachment:
    if media.url is None:
        raise losses.unsupported("a file_id", "messages", "send the file's data or a URL")
    if media.detail not in (None, "auto"):
        losses.dropped("messages[].content[].detail")
    source = {"type": "url", "url": media.url}
    if media.is_inline:
        found = _DATA_URL.match(media.url)
        if not found or (media.kind == "file" and found["media_type"] != "application/pdf"):
            raise losses.unsupported(f"the data {brief(media.url)}", "messages", "send an image or a PDF in base64")
        source = {"type": "base64", "media_type": found["media_type"], "data": media.url[found.end() :]}
    block_type = "image" if media.kind == "image" else "document"
    return Attachment(block_type, Extras(present(source=source, title=media.filename)))


def _call(call: Call, losses: Losses) -> ToolCall:
    if call.kind == "custom":
        raise losses.unsupported(f"the call of the free-form tool {brief(call.name)}", "messages")
    arguments = call.arguments.strip() or "{}"
    try:
        msgspec.json.decode(arguments, type=Fields)
    except (ValueError, RecursionError):
        raise losses.lossy(f"the arguments of call {brief(call.id)}", "messages", "send a JSON object") from None
    return ToolCall(_call_id(call.id, losses), call.name, arguments)


def _call_id(call_id: str, losses: Losses) -> str:
    """Some servers make ids such as `functions.read:0`. The checksum keeps apart those that would then be alike."""
    plain = _NOT_IN_AN_ID.sub("_", call_id)
    if plain == call_id:
        return call_id
    losses.approximated("tool_call_id")
    return f"{plain}_{zlib.crc32(call_id.encode()):08x}"


def _tool(tool: Tool, losses: Losses) -> Fields:
    if tool.kind == "custom":
        raise losses.unsupported(f"the free-form tool {brief(tool.name)}", "tools", "make it a function")
    schema = {"type": "object"} | (tool.parameters or {})
    return present(name=tool.name, description=tool.description, input_schema=schema, strict=tool.is_strict or None)


def _tool_choice(portable: PortableRequest) -> Fields | None:
    choice = portable.tool_choice
    is_serial = portable.parallel_tool_calls is False
    if choice and choice.name:
        wire: Fields = {"type": "tool", "name": choice.name}
    elif choice or is_serial:
        wire = {"type": _CHOICES[choice.mode] if choice else "auto"}
    else:
        return None
    if is_serial and wire["type"] != "none":
        wire["disable_parallel_tool_use"] = True
    return wire


def _format(output: JsonOutput | None, losses: Losses) -> Fields | None:
    if output is None:
        return None
    if output.schema is None:
        raise losses.unsupported("JSON mode without a schema", "response_format", "give a json_schema")
    described = present(description=output.description) | output.schema
    return {"type": "json_schema", "schema": described}
