"""The replies of OpenAI's chat completions and plain completions."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from sr_router.chat.backend_errors import describe_decode_error, find_error, parse_error
from sr_router.chat.events import (
    TRUNCATION_REASONS,
    End,
    Event,
    OpaqueOutput,
    ReasoningDelta,
    RefusalDelta,
    TextDelta,
    ToolCallDelta,
)
from sr_router.chat.finish_reasons import normalize_finish_reason, parse_finish_reason
from sr_router.chat.formats.openai.writer import OpenAiWriter
from sr_router.chat.reply_codec import (
    EncodedReply,
    EventReader,
    PromptDetails,
    ReplyCodec,
    ReplyDetails,
    ResponseRewriter,
    build_usage,
)
from sr_router.chat.request import ChatRequest
from sr_router.errors import RouterError
from sr_service.http import sse

_FINISH_REASON = re.compile(rb'("finish_reason"\s*:\s*")([^"]+)')  # Inside a JSON string these quotes are escaped.


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: Any = None
    input: Any = None  # A custom tool has this instead.


class _ToolCall(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None


class _Said(msgspec.Struct):
    content: Any = None
    refusal: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    audio: Any = None


class _Choice(msgspec.Struct):
    index: int | None = None
    text: str | None = None
    message: _Said | None = None
    delta: _Said | None = None
    finish_reason: str | None = None
    stop_reason: Any = None  # vLLM's: the stop string that was met, or a token's id.
    error: Any = None  # OpenRouter's.


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None
    completion_tokens_details: ReplyDetails | None = None


class _Reply(msgspec.Struct):
    """A whole reply, or one chunk of a stream."""

    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_REPLY_DECODER = msgspec.json.Decoder(_Reply, strict=False)  # Some servers send counts as floats or strings.


class OpenAiReplies(ReplyCodec):
    has_optional_finish_reason = True

    def __init__(self, is_chat: bool) -> None:
        self._is_chat = is_chat

    def decode(self, body: bytes) -> list[Event]:
        return [*_events(body), End()]

    def event_reader(self) -> EventReader:
        return _read_chunk

    def writer(self, request: ChatRequest, model: str) -> OpenAiWriter:
        return OpenAiWriter(request, model, self._is_chat)

    def create_rewriter(self, request: ChatRequest) -> ResponseRewriter:
        return _FinishReasonRewriter(has_single_choice=self._is_chat and (request.sampling.n or 1) == 1)

    def encode_stream_error(self, error: RouterError) -> bytes:
        """OpenAI's clients raise such an event."""
        return sse.event(error.body) + sse.DONE


class _FinishReasonRewriter(ResponseRewriter):
    """Clients detect truncation only by OpenAI's names, so an alias such as `model_length` is replaced."""

    def __init__(self, has_single_choice: bool) -> None:
        self._has_single_choice = has_single_choice
        self._truncation_reason = ""

    def rewrite(self, response: EncodedReply) -> bytes:
        return _FINISH_REASON.sub(self._replace_reason, response.body)

    def _replace_reason(self, match: re.Match[bytes]) -> bytes:
        reason = self._truncation_reason or normalize_finish_reason(match[2].decode(errors="replace")) or ""
        if reason not in TRUNCATION_REASONS:
            return match[0]
        if self._has_single_choice:  # A "stop" that a proxy appends must not override the truncation.
            self._truncation_reason = reason
        return match[1] + reason.encode()


def _read_chunk(data: bytes) -> list[Event]:
    return [End()] if data == b"[DONE]" else list(_events(data))


def _events(data: bytes) -> Iterator[Event]:
    try:
        reply = _REPLY_DECODER.decode(data)
    except (ValueError, RecursionError) as error:
        yield describe_decode_error(data, error)
        return
    if reply.error:
        yield parse_error(reply.error)
    elif not reply.choices and (failure := find_error(data)):
        yield failure
    for choice in reply.choices or ():
        yield from _choice_events(choice)
    if usage := reply.usage:
        details = usage.prompt_tokens_details, usage.completion_tokens_details
        yield build_usage(usage.prompt_tokens, usage.completion_tokens, *details)


def _choice_events(choice: _Choice) -> Iterator[Event]:
    choice_index = choice.index or 0
    if choice.error:
        yield parse_error(choice.error)
    said = choice.delta or choice.message or _Said(content=choice.text)
    reasoning = said.reasoning or said.reasoning_content
    if isinstance(reasoning, str):
        yield ReasoningDelta(choice_index, reasoning)
    if isinstance(said.content, str):
        yield TextDelta(choice_index, said.content)
    elif isinstance(said.content, list):
        yield TextDelta(choice_index, _text_of(said.content))
    if isinstance(said.refusal, str):
        yield RefusalDelta(choice_index, said.refusal)
    if said.audio:
        yield OpaqueOutput()
    calls = [_ToolCall(function=said.function_call)] if said.function_call else said.tool_calls
    for position, call in enumerate(calls or ()):
        function = call.function or call.custom or _Function()
        arguments = function.arguments or function.input or ""
        if not isinstance(arguments, str):
            arguments = msgspec.json.encode(arguments).decode()
        index = position if call.index is None else call.index
        yield ToolCallDelta(choice_index, index, call.id, function.name, arguments, is_custom=function is call.custom)
    if choice.finish_reason:
        stop_sequence = choice.stop_reason if isinstance(choice.stop_reason, str) else None
        yield parse_finish_reason(choice_index, choice.finish_reason, stop_sequence)


def _text_of(parts: list[Any]) -> str:
    """Some servers give a reply's content in parts, as a request may."""
    texts = (part.get("text") for part in parts if isinstance(part, dict))
    return "".join(text for text in texts if isinstance(text, str))
