"""How a wire format spells a reply, a stream and an error."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from sr_router.chat.events import Event, Usage
from sr_router.chat.reply_writer import ReplyWriter
from sr_router.chat.request import ChatRequest
from sr_router.errors import RouterError
from sr_service.http.sse import EVENT_STREAM

EventReader = Callable[[bytes], list[Event]]


@dataclass(frozen=True)
class EncodedReply:
    body: bytes
    content_type: str

    @property
    def is_stream(self) -> bool:
        """Some servers give their streams another type."""
        return self.content_type.lower().startswith(EVENT_STREAM) or self.body.startswith((b"data:", b"event:", b":"))


class ResponseRewriter:
    """The changes to a response that is relayed without translation. By default there are none."""

    def rewrite(self, response: EncodedReply) -> bytes:
        """`response` is a non-streaming body, or complete events of a stream."""
        return response.body

    def fail_stream(self, error: RouterError) -> bytes:
        """Return the events that precede the format's error event."""
        return b""


class ReplyCodec(ABC):
    has_optional_finish_reason = False  # Whether a non-streaming response is relayed without one.

    @abstractmethod
    def decode(self, body: bytes) -> list[Event]:
        """One that was not streamed."""

    @abstractmethod
    def event_reader(self) -> EventReader:
        """For one stream. It is given the data of each server-sent event in turn."""

    @abstractmethod
    def writer(self, request: ChatRequest, model: str) -> ReplyWriter: ...

    def encode(self, events: Sequence[Event], request: ChatRequest, model: str) -> EncodedReply:
        """A whole reply at once, as a stream if the request asked for that."""
        writer = self.writer(request, model)
        return EncodedReply(writer.add(events) + writer.end(), writer.content_type)

    def replay(self, reply: EncodedReply, request: ChatRequest) -> EncodedReply:
        """A cached reply, as the answer to a later request."""
        return reply

    def create_rewriter(self, request: ChatRequest) -> ResponseRewriter:
        """Create the rewriter of one response from a backend of this same format."""
        return ResponseRewriter()

    def error_body(self, error: RouterError) -> dict[str, Any]:
        return error.body

    @abstractmethod
    def encode_stream_error(self, error: RouterError) -> bytes:
        """How a stream that has begun ends in an error."""


class PromptDetails(msgspec.Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class ReplyDetails(msgspec.Struct):
    reasoning_tokens: int | None = None


def build_usage(
    prompt_tokens: int | None, completion_tokens: int | None, prompt: PromptDetails | None, reply: ReplyDetails | None
) -> Usage:
    """From the counts that both of OpenAI's formats give. Some servers send null for a count."""
    prompt_tokens = prompt_tokens or 0
    prompt = prompt or PromptDetails()
    cached = min(prompt.cached_tokens or 0, prompt_tokens)
    written = min(prompt.cache_write_tokens or 0, prompt_tokens - cached)
    return Usage(
        prompt_tokens, completion_tokens or 0, cached, written, (reply or ReplyDetails()).reasoning_tokens or 0
    )


def sent_field(request: ChatRequest, name: str) -> Any:
    """A field of the caller's request that the router does not read, or `None`."""
    value = request.extras.fields.get(name)
    try:
        return msgspec.json.decode(value) if isinstance(value, msgspec.Raw) else value
    except ValueError as error:
        message = f"{name} cannot be read ({error}); correct it or leave it out"
        raise RouterError(400, "invalid_request", message, name) from error
