"""The replies of OpenAI's Responses API."""

from collections.abc import Iterable
from itertools import chain, count
from typing import Any

import msgspec

from sr_packs.errors import brief
from sr_router.chat.backend_errors import describe_decode_error, find_error, parse_error
from sr_router.chat.events import (
    End,
    Event,
    Failure,
    Finish,
    OpaqueOutput,
    ReasoningDelta,
    RefusalDelta,
    TextDelta,
    ToolCallDelta,
    ToolCallEnd,
)
from sr_router.chat.formats.responses.rewriter import ResponsesRewriter, replace_response_fields
from sr_router.chat.formats.responses.writer import ResponsesWriter, identity
from sr_router.chat.reply_codec import EncodedReply, EventReader, PromptDetails, ReplyCodec, ReplyDetails, build_usage
from sr_router.chat.request import ChatRequest
from sr_router.chat.response_validator import is_valid_json
from sr_router.errors import RouterError
from sr_service.http import sse

_CALLS = ("function_call", "custom_tool_call")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_FAILED_STATUSES = ("failed", "cancelled")
_UNSUCCESSFUL_STATUSES = (*_FAILED_STATUSES, "incomplete")


class _Content(msgspec.Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(msgspec.Struct):
    type: str = ""
    id: str | None = None
    status: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None  # The server's own tools may have an object here.
    input: Any = None
    content: list[_Content] | None = None
    summary: list[_Content] | None = None


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: PromptDetails | None = None
    output_tokens_details: ReplyDetails | None = None


class _IncompleteDetails(msgspec.Struct):
    reason: str | None = None


class _Response(msgspec.Struct):
    status: str | None = None
    output: list[_Item] | None = None
    incomplete_details: _IncompleteDetails | None = None
    usage: _Usage | None = None
    error: Any = None


class _StreamEvent(msgspec.Struct):
    type: str = ""
    output_index: int = 0
    summary_index: int = 0
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None
    arguments: Any = None


_RESPONSE_DECODER = msgspec.json.Decoder(_Response, strict=False)
_EVENT_DECODER = msgspec.json.Decoder(_StreamEvent, strict=False)


class ResponsesReplies(ReplyCodec):
    def decode(self, body: bytes) -> list[Event]:
        try:
            response = _RESPONSE_DECODER.decode(body)
        except (ValueError, RecursionError) as error:
            return [describe_decode_error(body, error), End()]
        failure = None if response.status else find_error(body)
        return [failure, End()] if failure else _Reader().end(response)

    def event_reader(self) -> EventReader:
        return _Reader().read

    def writer(self, request: ChatRequest, model: str) -> ResponsesWriter:
        return ResponsesWriter(request, model)

    def replay(self, reply: EncodedReply, request: ChatRequest) -> EncodedReply:
        """A response is stored and continued by its id, so no two callers may get the same one."""
        fields = identity(request)
        return EncodedReply(replace_response_fields(reply, lambda _: fields), reply.content_type)

    def create_rewriter(self, request: ChatRequest) -> ResponsesRewriter:
        return ResponsesRewriter(request)

    def encode_stream_error(self, error: RouterError) -> bytes:
        """The API's own event has the error's fields at its top, but OpenAI's clients raise only a nested one."""
        flat = {"type": "error", "code": error.code, "message": error.message, "param": error.param}
        return sse.typed_event(flat | error.body)


class _Reader:
    """Reads one response. A stream repeats each item whole, which counts only where the item had no deltas."""

    def __init__(self) -> None:
        self._streamed: set[int] = set()  # The items whose text has been given.
        self._calls: set[int] = set()  # The calls whose id and name have been given.
        self._reasoning_events: dict[int, str] = {}  # By item, whether its text or its summary came first.

    def read(self, data: bytes) -> list[Event]:
        if data == b"[DONE]":  # Chat's terminal event. OpenAI's clients stop at it in this format too.
            return [End()]
        try:
            event = _EVENT_DECODER.decode(data)
        except (ValueError, RecursionError) as error:
            return [describe_decode_error(data, error)]
        index = event.output_index
        if isinstance(event.delta, str):
            return self._extend(event) if event.delta else []
        match event.type:
            case "response.output_item.added" if event.item and event.item.type in _CALLS:
                return self._call(index, event.item, "")
            case "response.output_item.added" if event.item and event.item.type != "message":
                return [OpaqueOutput()]
            case "response.function_call_arguments.done" if index in self._calls:
                return self._end_call(index, _Item("function_call", arguments=event.arguments))
            case "response.output_item.done" if event.item:
                return self._rest_of(index, event.item)
            case "response.reasoning_summary_part.added" if event.summary_index:
                return self._reasoning(index, "response.reasoning_summary_text.delta", "\n\n")
            case kind if kind in _LAST_EVENTS:
                response = event.response or _Response(status="failed")
                # Some servers always send response.completed, with the actual status inside it.
                if kind != "response.completed" or response.status not in _UNSUCCESSFUL_STATUSES:
                    response.status = kind.removeprefix("response.")
                return self.end(response)
        if event.response and (event.response.error or event.response.status in _FAILED_STATUSES):
            return [parse_error(event.response.error)]
        failure = find_error(data) if event.error or event.type in ("", "error", "response.error") else None
        return [failure] if failure else []

    def end(self, response: _Response) -> list[Event]:
        events = [event for index, item in self._index_final_items(response) for event in self._rest_of(index, item)]
        if usage := response.usage:
            details = usage.input_tokens_details, usage.output_tokens_details
            events.append(build_usage(usage.input_tokens, usage.output_tokens, *details))
        if response.error or response.status in _FAILED_STATUSES:
            events.append(parse_error(response.error))
        elif response.status == "incomplete":
            is_filtered = response.incomplete_details == _IncompleteDetails("content_filter")
            events.append(Finish(0, "content_filter" if is_filtered else "length"))
        elif response.status == "completed":
            events.append(Finish(0, "tool_calls" if self._calls else "stop"))
        else:
            events.append(Failure(f"its response has the status {brief(response.status)}; check its api_format"))
        return [*events, End()]

    def _extend(self, event: _StreamEvent) -> list[Event]:
        index = event.output_index
        self._streamed.add(index)
        match event.type:
            case "response.output_text.delta":
                return [TextDelta(0, event.delta)]
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                return self._reasoning(index, event.type, event.delta)
            case "response.refusal.delta":
                return [RefusalDelta(0, event.delta)]
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                return [ToolCallDelta(0, index, None, None, event.delta)]
        return []

    def _reasoning(self, index: int, kind: str, text: str) -> list[Event]:
        return [ReasoningDelta(0, text)] if self._reasoning_events.setdefault(index, kind) == kind else []

    def _index_final_items(self, response: _Response) -> Iterable[tuple[int, _Item]]:
        """Pair the final response's items with their indices in the stream, omitting text that was streamed."""
        items = response.output or []
        if not (self._streamed or self._calls):
            return enumerate(items)
        # Some servers change the items' indices and ids in the final response, so calls are matched by their order.
        unused_indices = count(max(self._streamed | self._calls) + 1)
        calls = (item for item in items if item.type in _CALLS)
        return zip(chain(sorted(self._calls), unused_indices), calls, strict=False)

    def _end_call(self, index: int, item: _Item) -> list[Event]:
        value = item.arguments or item.input or ""
        arguments = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        # Clients of this format run the arguments repeated here, so these must be valid as well as the deltas.
        is_invalid = item.type == "function_call" and bool(arguments.strip()) and not is_valid_json(arguments.encode())
        is_unfinished = item.status == "incomplete" or (item.status == "in_progress" and not arguments)
        events = self._call(index, item, "" if index in self._streamed else arguments)
        if arguments:
            self._streamed.add(index)
        return [*events, ToolCallEnd(0, index, is_incomplete=is_invalid or is_unfinished)]

    def _rest_of(self, index: int, item: _Item) -> list[Event]:
        if item.type in _CALLS:
            return self._end_call(index, item)
        was_streamed = index in self._streamed
        self._streamed.add(index)
        if was_streamed:
            return []
        if item.type == "reasoning":
            return [ReasoningDelta(0, "\n\n".join(part.text or "" for part in item.content or item.summary or ()))]
        parts = item.content or () if item.type == "message" else ()
        return [RefusalDelta(0, part.refusal) if part.refusal else TextDelta(0, part.text or "") for part in parts]

    def _call(self, index: int, item: _Item, arguments: str) -> list[Event]:
        call_id = None if index in self._calls else item.call_id or item.id
        self._calls.add(index)
        return [ToolCallDelta(0, index, call_id, item.name, arguments, is_custom=item.type == "custom_tool_call")]
