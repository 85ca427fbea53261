"""Turning a reply's events into a client's format: what the three formats share."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from sr_router.chat.events import (
    TRUNCATION_REASONS,
    Event,
    Finish,
    ReasoningDelta,
    RefusalDelta,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from sr_router.chat.request import ChatRequest
from sr_router.errors import RouterError
from sr_service.http.sse import EVENT_STREAM

Fields = dict[str, Any]
Kind = Literal["text", "reasoning", "refusal", "call", "custom_call"]

_OBJECT_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])


class UntranslatableReplyError(Exception):
    """The client's format cannot hold what the back end said."""


@dataclass(eq=False, slots=True)
class Part:
    """A run of text, reasoning or refusal, or one tool call."""

    kind: Kind
    call_id: str = ""
    backend_call_id: str | None = None  # It differs from `call_id` if it was missing or repeated.
    name: str = ""
    data: bytearray = field(default_factory=bytearray)  # In UTF-8, which is far smaller than a string a token.
    is_closed: bool = False

    @property
    def text(self) -> str:
        return self.data.decode()

    @property
    def is_call(self) -> bool:
        return self.kind in ("call", "custom_call")

    @property
    def holds_object(self) -> bool:
        try:
            _OBJECT_DECODER.decode(self.data)
        except (ValueError, RecursionError):
            return False
        return True


def fresh_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


class ReplyWriter(ABC):
    """Writes one reply of one choice, streamed if its request asks for that.

    A back end may interleave the fragments of its tool calls, and clients expect one part to close before the next
    opens. So one part is open at a time, and those that begin while a call is unfinished wait behind it.
    """

    def __init__(self, request: ChatRequest, model: str) -> None:
        self.request = request
        self.model = model
        self.parts: list[Part] = []
        self.usage = Usage()
        self.finish = Finish(0, "stop")
        self.shows_reasoning = True
        self.held_bytes = 0
        self._opened = 0  # How many of the parts have been opened.
        self._open: Part | None = None
        self._calls: dict[int, Part] = {}
        self._call_ids: set[str] = set()
        self._stream = bytearray()

    @abstractmethod
    def whole(self) -> Fields:
        """The reply, if it is not streamed."""

    @abstractmethod
    def begin_stream(self) -> bytes: ...

    @abstractmethod
    def open_part(self, part: Part) -> bytes: ...

    @abstractmethod
    def extend_part(self, part: Part, text: str) -> bytes: ...

    @abstractmethod
    def close_part(self, part: Part) -> bytes: ...

    @abstractmethod
    def end_stream(self) -> bytes: ...

    def fail_stream(self, error: RouterError) -> bytes:
        """What comes before the format's error event."""
        return b""

    def can_represent(self, part: Part) -> bool:
        """Return False to omit a part that has not been streamed yet."""
        return True

    def check_call(self, call: Part) -> None:  # noqa: B027
        """Raises `UntranslatableReplyError` if the format cannot hold this finished call."""

    @property
    def content_type(self) -> str:
        return EVENT_STREAM if self.request.streams else "application/json"

    @property
    def was_cut(self) -> bool:
        """Whether a length limit or a filter ended the reply."""
        return self.finish.reason in TRUNCATION_REASONS

    @property
    def part_index(self) -> int:
        """That of the open part."""
        return self._opened - 1

    def add(self, events: Iterable[Event]) -> bytes:
        """Returns what can be streamed now."""
        for event in events:
            match event:
                case TextDelta():
                    self._add_text("text", event.text)
                case ReasoningDelta() if self.shows_reasoning:
                    self._add_text("reasoning", event.text)
                case RefusalDelta():
                    self._add_text("refusal", event.text)
                case ToolCallDelta():
                    self._add_call(event)
                case Finish() if not self.was_cut:
                    self.finish = event
                case Usage():
                    self.usage = event
        return self._take_stream()

    def end(self) -> bytes:
        """Returns the rest of the stream, or the whole reply."""
        self._settle_reason()
        self.parts[self._opened :] = filter(self.can_represent, self.parts[self._opened :])
        while self._opened < len(self.parts):
            self._open_next()
        self._close()
        if not self.request.streams:
            return msgspec.json.encode(self.whole())
        if not self.parts:
            self._write(self.begin_stream)
        self._write(self.end_stream)
        return self._take_stream()

    def _settle_reason(self) -> None:
        if not self.was_cut:
            # Some servers say "stop" after a call, and an agent that hears that never runs the tool.
            self.finish = Finish(0, "tool_calls" if self._calls else "stop", self.finish.stop_sequence)

    def _add_text(self, kind: Kind, text: str) -> None:
        if not text:
            return
        if not self.parts or self.parts[-1].kind != kind:
            self.parts.append(Part(kind))
            self._advance()
        self._extend(self.parts[-1], text)

    def _add_call(self, delta: ToolCallDelta) -> None:
        if not (delta.id or delta.name or delta.arguments):
            return
        call = self._calls.get(delta.call)
        if call is None or delta.starts_new_call(call.backend_call_id, call.name):
            call_id = delta.id if delta.id and delta.id not in self._call_ids else fresh_id("call")
            call = self._calls[delta.call] = Part("custom_call" if delta.is_custom else "call", call_id, delta.id)
            self._call_ids.add(call_id)
            self.parts.append(call)
        call.name = call.name or delta.name or ""
        if call.is_closed and delta.arguments.strip():
            raise UntranslatableReplyError("a tool call's arguments go on after their end; try again")
        if delta.arguments and not call.is_closed:
            self._extend(call, delta.arguments)
        if call is not self._open:
            self._advance()

    def _advance(self) -> None:
        """Opens the parts that wait, as far as the calls before them are known to be finished."""
        while self._opened < len(self.parts):
            current, waiting = self._open, self.parts[self._opened]
            if current and current.is_call and not (current.kind == "call" and current.holds_object):
                return
            # A call opens with its arguments, so that a response that ends after the name can still omit it.
            if waiting.is_call and not (waiting.name and waiting.data.strip()):
                return
            self._open_next()

    def _open_next(self) -> None:
        part = self.parts[self._opened]
        if part.is_call and not part.name:
            raise UntranslatableReplyError("it called a tool without naming it; try again")
        self._close()
        if not self._opened:
            self._write(self.begin_stream)
        self._opened += 1
        self._open = part
        self._write(self.open_part, part)
        if part.data:
            self._write(self.extend_part, part, part.text)

    def _extend(self, part: Part, text: str) -> None:
        data = text.encode()
        part.data += data
        self.held_bytes += len(data)
        if part is self._open:
            self._write(self.extend_part, part, text)

    def _close(self) -> None:
        part = self._open
        if part is None:
            return
        if part.kind == "call" and not part.data.strip() and not self.was_cut:
            self._extend(part, "{}")  # Clients parse the arguments, even of a tool that takes none.
        if part.is_call:
            self.check_call(part)
        part.is_closed = True
        self._write(self.close_part, part)
        self._open = None

    def _write(self, spell: Callable[..., bytes], *arguments: object) -> None:
        if self.request.streams:
            self._stream += spell(*arguments)

    def _take_stream(self) -> bytes:
        data = bytes(self._stream)
        self._stream.clear()
        return data
