"""A reply as a stream of typed events, whichever wire format it came in and whether or not it was streamed."""

from dataclasses import dataclass, field

from msgspec import Struct

TRUNCATION_REASONS = ("length", "content_filter")
_NORMAL_REASONS = ("stop", "tool_calls")


class TextDelta(Struct, frozen=True):
    choice: int
    text: str


class ReasoningDelta(Struct, frozen=True):
    choice: int
    text: str


class RefusalDelta(Struct, frozen=True):
    choice: int
    text: str


class ToolCallDelta(Struct, frozen=True):
    """A call's first delta has its id and name, and each has some more of its arguments."""

    choice: int
    call: int
    id: str | None
    name: str | None
    arguments: str
    is_custom: bool = False  # Of the first delta: the tool takes free text, not JSON.

    def starts_new_call(self, current_id: str | None, current_name: str) -> bool:
        """Some servers give every call the index 0, so a second name under another id starts a new call."""
        return bool(current_name and self.name and self.id and self.id != current_id)


class ToolCallEnd(Struct, frozen=True):
    """The backend closed a call, which a client may run from here on. Chat has no such event."""

    choice: int
    call: int
    is_incomplete: bool = False


class OpaqueOutput(Struct, frozen=True):
    """Output that only the backend's own format can carry, such as encrypted reasoning or a server tool's call."""


class Finish(Struct, frozen=True):
    choice: int
    reason: str  # In OpenAI's words: stop, length, tool_calls or content_filter.
    stop_sequence: str | None = None  # The stop string that was met.


class Usage(Struct, frozen=True):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0  # Among the prompt's.
    cache_write_tokens: int = 0  # Likewise.
    reasoning_tokens: int = 0  # Among the completion's.

    @property
    def is_countable(self) -> bool:
        """False if a back end's numbers are negative, do not add up, or are too large to be true."""
        plain_tokens = self.prompt_tokens - self.cached_tokens - self.cache_write_tokens
        counts = (plain_tokens, self.cached_tokens, self.cache_write_tokens, self.completion_tokens)
        return all(0 <= count < 2**53 for count in counts)

    @property
    def prompt_details(self) -> dict[str, int]:
        """In OpenAI's words. Few back ends count cache writes, and a null in their place breaks Codex."""
        written = {"cache_write_tokens": self.cache_write_tokens} if self.cache_write_tokens else {}
        return {"cached_tokens": self.cached_tokens, **written}


class Failure(Struct, frozen=True):
    """The backend reported an error inside its response, or sent an invalid or incomplete one."""

    message: str | None = None  # It may quote the request, so it stays out of logs.
    code: str | None = None


class End(Struct, frozen=True):
    """The back end said that nothing follows."""


Event = (
    TextDelta
    | ReasoningDelta
    | RefusalDelta
    | ToolCallDelta
    | ToolCallEnd
    | OpaqueOutput
    | Finish
    | Usage
    | Failure
    | End
)


@dataclass
class ReplySummary:
    """What validation, the metrics and the cache need to know of a response, accumulated from its events."""

    usage: Usage | None = None
    deltas: int = 0
    has_output: bool = False  # False while the backend has sent only metadata and empty deltas.
    has_output_after_finish: bool = False
    failure: Failure | None = None  # The first.
    ended: bool = False
    finish_reasons: dict[int, str | None] = field(default_factory=dict)  # By choice. `None` until it finishes.

    def add_event(self, event: Event) -> None:
        match event:
            case TextDelta() | ReasoningDelta() | RefusalDelta() | ToolCallDelta():
                self.deltas += 1
                reason = self.finish_reasons.setdefault(event.choice, None)
                if isinstance(event, ToolCallDelta) or event.text:
                    self.has_output = True
                    self.has_output_after_finish = reason is not None
            case OpaqueOutput():
                self.has_output = True
            case Finish():
                self.has_output_after_finish = False
                # Some proxies append "stop" to a stream that has already reported its truncation.
                if self.finish_reasons.get(event.choice) not in TRUNCATION_REASONS:
                    self.finish_reasons[event.choice] = event.reason
            case Usage():
                self.usage = event
            case Failure():
                self.failure = self.failure or event
            case End():
                self.ended = True

    def has_finished(self, choices: int) -> bool:
        """Whether so many choices each ended with a finish reason."""
        reasons = self.finish_reasons.values()
        return len(reasons) >= choices and all(reasons) and not self.has_output_after_finish

    @property
    def is_cacheable(self) -> bool:
        """Whether the terminal event arrived, and no choice was stopped by a length limit or a filter."""
        return self.ended and all(reason in _NORMAL_REASONS for reason in self.finish_reasons.values())
