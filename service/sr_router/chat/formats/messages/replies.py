"""The replies of Anthropic's Messages API."""

from typing import Any

import msgspec

from sr_router.chat.backend_errors import describe_decode_error, find_error
from sr_router.chat.events import End, Event, OpaqueOutput, ReasoningDelta, TextDelta, ToolCallDelta, ToolCallEnd, Usage
from sr_router.chat.finish_reasons import parse_finish_reason
from sr_router.chat.formats.messages.writer import MessagesWriter
from sr_router.chat.reply_codec import EventReader, ReplyCodec
from sr_router.chat.request import ChatRequest
from sr_router.errors import RouterError
from sr_service.http import sse

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_NO_INPUT = msgspec.Raw(b"{}")


class _Block(msgspec.Struct):
    """A content block, a delta of one, or the delta that ends a message."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: msgspec.Raw = _NO_INPUT
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None


class _OutputDetails(msgspec.Struct):
    thinking_tokens: int | None = None


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens_details: _OutputDetails | None = None


class _Message(msgspec.Struct):
    content: list[_Block] | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _StreamEvent(msgspec.Struct):
    type: str = ""
    index: int = 0
    message: _Message | None = None
    content_block: _Block | None = None
    delta: _Block | None = None
    usage: _Usage | None = None
    error: Any = None


_MESSAGE_DECODER = msgspec.json.Decoder(_Message, strict=False)
_EVENT_DECODER = msgspec.json.Decoder(_StreamEvent, strict=False)


class MessagesReplies(ReplyCodec):
    def decode(self, body: bytes) -> list[Event]:
        try:
            message = _MESSAGE_DECODER.decode(body)
            failure = find_error(body) if message.error or not message.stop_reason else None
            return [*([failure] if failure else _Reader().whole(message)), End()]
        except (ValueError, RecursionError) as error:
            return [describe_decode_error(body, error), End()]

    def event_reader(self) -> EventReader:
        return _Reader().read

    def writer(self, request: ChatRequest, model: str) -> MessagesWriter:
        return MessagesWriter(request, model)

    def error_body(self, error: RouterError) -> dict[str, Any]:
        usual = "invalid_request_error" if error.status < 500 else "api_error"
        error_type = error.code if error.code == "overloaded_error" else _ERROR_TYPES.get(error.status, usual)
        return {"type": "error", "error": {"type": error_type, "message": error.message}}

    def encode_stream_error(self, error: RouterError) -> bytes:
        return sse.typed_event(self.error_body(error))


class _Reader:
    """Reads one message. Signatures, redacted thinking and the server's own tools mean nothing in another format."""

    def __init__(self) -> None:
        self._usage = _Usage()
        self._calls: set[int] = set()  # The indices of the blocks that call a client's tool.

    def whole(self, message: _Message) -> list[Event]:
        events = [event for index, block in enumerate(message.content or ()) for event in self._start(index, block)]
        events += [ToolCallEnd(0, index) for index in self._calls]
        return events + _finish(message) + self._count(message.usage)

    def read(self, data: bytes) -> list[Event]:
        if data == b"[DONE]":  # Some servers send Chat's terminal event.
            return [End()]
        try:
            return self._events(_EVENT_DECODER.decode(data), data)
        except (ValueError, RecursionError) as error:
            return [describe_decode_error(data, error)]

    def _events(self, event: _StreamEvent, data: bytes) -> list[Event]:
        match event.type:
            case "content_block_delta" if event.delta:
                return self._extend(event.index, event.delta)
            case "content_block_start" if event.content_block:
                return self._start(event.index, event.content_block)
            case "content_block_stop" if event.index in self._calls:
                return [ToolCallEnd(0, event.index)]
            case "message_start" if event.message:
                return self.whole(event.message)
            case "message_delta" if event.delta:
                return _finish(event.delta) + self._count(event.usage)
            case "message_stop":
                return [End()]
        failure = find_error(data) if event.error or event.type in ("", "error") else None
        return [failure] if failure else []

    def _start(self, index: int, block: _Block) -> list[Event]:
        if block.type == "text":
            return self._extend(index, block)
        if block.type != "tool_use":
            return self._extend(index, block) or [OpaqueOutput()]
        self._calls.add(index)
        # A stream's block starts with an empty input, which its deltas replace.
        arguments = bytes(block.input).decode()
        is_empty = not arguments.strip("{} \t\r\n") or arguments == "null"
        return [ToolCallDelta(0, index, block.id, block.name, "" if is_empty else arguments)]

    def _extend(self, index: int, delta: _Block) -> list[Event]:
        if delta.text:
            return [TextDelta(0, delta.text)]
        if delta.thinking:
            return [ReasoningDelta(0, delta.thinking)]
        if delta.partial_json and index in self._calls:
            return [ToolCallDelta(0, index, None, None, delta.partial_json)]
        return []

    def _count(self, update: _Usage | None) -> list[Event]:
        """A stream's last counts replace its first, one by one."""
        if update is None:
            return []
        stated = {name: value for name, value in msgspec.structs.asdict(update).items() if value is not None}
        usage = self._usage = msgspec.structs.replace(self._usage, **stated)
        cached = usage.cache_read_input_tokens or 0
        written = usage.cache_creation_input_tokens or 0
        thinking = (usage.output_tokens_details or _OutputDetails()).thinking_tokens or 0
        prompt = (usage.input_tokens or 0) + cached + written
        return [Usage(prompt, usage.output_tokens or 0, cached, written, thinking)]


def _finish(ending: _Message | _Block) -> list[Event]:
    if not ending.stop_reason:
        return []
    return [parse_finish_reason(0, ending.stop_reason, ending.stop_sequence)]
