"""Deciding from a response's events whether the backend completed it. The rules are the same for every format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec

from sr_packs.errors import brief
from sr_router.chat.events import TRUNCATION_REASONS, Event, Failure, Finish, ReplySummary, ToolCallDelta, ToolCallEnd
from sr_router.chat.tool_parameters import ToolParameters

_JSON_VALIDATOR = msgspec.json.Decoder(msgspec.Raw)


@dataclass(eq=False, slots=True)
class _ToolCall:
    choice: int
    is_custom: bool
    id: str | None = None
    name: str = ""
    arguments: bytearray = field(default_factory=bytearray)
    is_marked_incomplete: bool = False
    has_end_event: bool = False


class ResponseValidator:
    """Accumulates the events of one response.

    A truncated tool call is legitimate if the finish reason reports the truncation, and that reason comes last. Until
    then `has_invalid_call` tells the relay to withhold the events that would make a client run the call.
    """

    def __init__(self, get_parameters: Callable[[str], ToolParameters | None]) -> None:
        """`get_parameters` classifies the request's tool of that name, or returns `None` if there is no such tool."""
        self.summary = ReplySummary()
        self.has_invalid_call = False
        self.argument_bytes = 0
        self._get_parameters = get_parameters
        self._calls: list[_ToolCall] = []
        self._call_by_index: dict[tuple[int, int], _ToolCall] = {}

    def add_events(self, events: Iterable[Event]) -> None:
        for event in events:
            self.summary.add_event(event)
            if isinstance(event, ToolCallDelta):
                self._extend_call(event)
            elif isinstance(event, ToolCallEnd) and (call := self._call_by_index.get((event.choice, event.call))):
                call.is_marked_incomplete |= event.is_incomplete
                call.has_end_event = True
                self.has_invalid_call = self.has_invalid_call or not self._is_valid(call)
            elif isinstance(event, Finish) and not self.has_invalid_call:
                self.has_invalid_call = not all(map(self._is_valid, self._get_calls(event.choice)))

    def find_failure(self, allows_missing_reason: bool = False) -> Failure | None:
        """Validate the response after its last event. `allows_missing_reason` applies only to plain text."""
        summary = self.summary
        if not summary.finish_reasons:
            return Failure("its response has no output and no finish reason; check its endpoint and api_format")
        for choice, reason in summary.finish_reasons.items():
            calls = self._get_calls(choice)
            if reason is None and not (allows_missing_reason and summary.has_output and not calls):
                return Failure("its response ended without a finish reason; try again")
            if reason == "tool_calls" and not calls:
                return Failure("its finish reason announces a tool call, but the response has none; try again")
            for call in calls:
                if reason not in TRUNCATION_REASONS and not self._is_valid(call):
                    return Failure(f"its call of the tool {brief(call.name)} is incomplete or invalid JSON; try again")
        return None

    def _get_calls(self, choice: int) -> list[_ToolCall]:
        return [call for call in self._calls if call.choice == choice]

    def _extend_call(self, delta: ToolCallDelta) -> None:
        call = self._call_by_index.get((delta.choice, delta.call))
        if call is None or delta.starts_new_call(call.id, call.name):
            if not (delta.id or delta.name or delta.arguments):
                return
            call = self._call_by_index[delta.choice, delta.call] = _ToolCall(delta.choice, delta.is_custom, delta.id)
            self._calls.append(call)
        call.name = call.name or delta.name or ""
        arguments = delta.arguments.encode()
        call.arguments += arguments
        self.argument_bytes += len(arguments)

    def _is_valid(self, call: _ToolCall) -> bool:
        if call.is_marked_incomplete or not call.name:
            return False
        if call.is_custom:  # Its input is free text.
            return True
        if bytes(call.arguments.strip()) in (b"", b"null"):
            return self._allows_empty_arguments(call)
        return is_valid_json(call.arguments)

    def _allows_empty_arguments(self, call: _ToolCall) -> bool:
        """A call that is truncated after its name has empty arguments too, so they need evidence of completion."""
        parameters = self._get_parameters(call.name)
        if call.has_end_event:
            return parameters is not ToolParameters.REQUIRED
        if parameters is ToolParameters.OPTIONAL:
            return self.summary.finish_reasons[call.choice] == "tool_calls"
        return parameters is ToolParameters.NONE


def is_valid_json(data: bytes | bytearray) -> bool:
    try:
        _JSON_VALIDATOR.decode(data)
    except (ValueError, RecursionError):
        return False
    return True
