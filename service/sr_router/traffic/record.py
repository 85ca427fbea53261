"""What is learned of one request while it is answered, and the part of that which may be kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from sr_router.chat.events import Usage
from sr_router.routing.context import RoutingContext
from sr_service.http.errors import CLIENT_GONE

Outcome = Literal["answered", "fallback", "cache", "fixed_reply", "blocked", "rate_limited", "error", "abandoned"]


class Reason(msgspec.Struct, frozen=True, omit_defaults=True):
    """Why a chat request took its route. Every name in it comes from the config."""

    recipe: str | None = None  # `None` if the caller named a provider model.
    signals: Sequence[str] = ()  # Those that matched.
    unknown_signals: Sequence[str] = ()
    outranked: Sequence[str] = ()  # The other decisions that matched.
    algorithm: str | None = None
    passed_over: Sequence[tuple[str, str]] = ()  # Each model that did not answer, and why.


@dataclass
class RequestRecord:
    """Each step of the answer notes here what it settled. The context holds text, so a record is never kept."""

    context: RoutingContext | None = None  # Only a chat request has one.
    published_model: str | None = None  # Set instead by the routes that go straight to a deployment.
    passed_over: Sequence[tuple[str, str]] = ()
    is_cached: bool = False
    is_rate_limited: bool = False  # By one of our own limits. A back end's 429 is an error.
    usage: Usage | None = None  # Of the reply that the caller got.
    error: str | None = None  # Only its code: a message may quote the caller.

    @property
    def decision(self) -> str | None:
        return self.context.decision_name if self.context else None

    @property
    def model(self) -> str | None:
        if self.context is None:
            return self.published_model
        return None if self.context.direct_response else self.context.selected_model

    @property
    def reason(self) -> Reason | None:
        context = self.context
        if context is None:
            return None
        results = context.outgoing.evaluator.results
        ranking = context.verdict.ranking if context.verdict else []
        return Reason(
            recipe=context.recipe_name,
            signals=[":".join(key) for key, result in results.items() if result.matched],
            unknown_signals=[":".join(key) for key, result in results.items() if result.error],
            outranked=[name for name in ranking if name != context.decision_name],
            algorithm=context.outgoing.trace.get("algorithm") if len(context.ranked) > 1 else None,
            passed_over=self.passed_over,
        )

    def outcome(self, status: int) -> Outcome:
        context = self.context
        if status == CLIENT_GONE:
            return "abandoned"
        if self.error or status != 200:
            return "rate_limited" if self.is_rate_limited else "error"
        if context is None:
            return "answered"
        if context.direct_response:
            is_blocked = context.direct_response.path == "blocked" or _is_decided_by_guard(context)
            return "blocked" if is_blocked else "fixed_reply"
        if self.is_cached:
            return "cache"
        return "answered" if context.ref is context.ranked[0] else "fallback"


def _is_decided_by_guard(context: RoutingContext) -> bool:
    """A `fast_response` is a refusal if a guard chose it, and otherwise just a reply."""
    evaluator = context.outgoing.evaluator
    decision = context.route.decision
    keys = [node.key for node, _ in decision.rules.walk() if node.key] if decision else []
    results = [evaluator.results[key] for key in keys if key in evaluator.results and evaluator.rules[key].is_guard]
    return any(result.matched or result.error for result in results)
