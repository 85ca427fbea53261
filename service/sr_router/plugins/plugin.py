"""What a plugin works on, and what it can do."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

from multidict import CIMultiDict

from sr_router.chat.events import End, Event, Finish, TextDelta
from sr_router.chat.request import ChatRequest
from sr_router.schema.section import Section
from sr_router.signals.evaluator import SignalEvaluator


@dataclass(frozen=True)
class DirectResponse:
    """An answer of the router's own."""

    text: str
    path: str = "fast_response"  # For x-vsr-response-path.
    finish_reason: str = "stop"
    headers: dict[str, str] = field(default_factory=dict)

    def events(self) -> list[Event]:
        return [TextDelta(0, self.text), Finish(0, self.finish_reason), End()]


@dataclass
class Outgoing:
    """A request on its way to a back end."""

    request: ChatRequest
    evaluator: SignalEvaluator
    headers: CIMultiDict[str] = field(default_factory=CIMultiDict)
    trace: dict[str, Any] = field(default_factory=dict)


class Plugin(Section, kw_only=True):
    enabled: bool = True

    @abstractmethod
    async def apply(self, outgoing: Outgoing) -> DirectResponse | None:
        """Change the request, or answer it."""
