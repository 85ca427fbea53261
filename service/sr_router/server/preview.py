"""Explaining a route without calling a back end."""

import time
from typing import Any

import msgspec

from sr_router.chat.caller import Caller
from sr_router.chat.formats import CHAT_COMPLETIONS
from sr_router.errors import RouterError
from sr_router.routing import audit
from sr_router.routing.router import Router
from sr_router.server import headers
from sr_router.signals.evaluator import SignalEvaluator
from sr_service.http import bodies


class _NamedCaller(msgspec.Struct, forbid_unknown_fields=True):
    user: str = ""
    groups: list[str] = []


async def explain(router: Router, body: dict[str, Any]) -> dict[str, Any]:
    """`body` is a chat request, or has `text` in place of `messages`. It may name a `caller`."""
    started = time.monotonic()
    if "text" in body:
        body = {"messages": [{"role": "user", "content": body.pop("text")}], **body}
    named = bodies.parse(msgspec.json.encode(body.pop("caller", {})), _NamedCaller)
    wire_format = CHAT_COMPLETIONS
    request = wire_format.requests.decode(msgspec.json.encode(body))
    model = request.model or next(iter(router.table.entrypoints), "")
    context = router.begin(request, wire_format, model, Caller(None, named.user, named.groups))
    evaluator = context.outgoing.evaluator
    refusal = None
    try:
        await router.route(context)
    except RouterError as error:
        refusal = error.body["error"]
    finally:
        evaluator.models.close()
    trace = headers.trace_of(context)
    signals = _signals(evaluator)
    return {
        "recipe": context.recipe_name,
        "decision_result": {"decision_name": context.decision_name, "matched_signals": trace.pop("signals"), **trace},
        "selected_model": context.selected_model,
        "fallback_models": [ref.model for ref in context.ranked[1:] if context.route.fallback.enabled],
        "plugins": list(context.route.plugins),
        "response": context.direct_response.text if context.direct_response else None,
        "error": refusal,
        "signals": signals,
        "signal_errors": {name: signal["error"] for name, signal in signals.items() if "error" in signal},
        "signals_skipped": [":".join(key) for key in evaluator.rules if key not in evaluator.results],
        "routing_ms": (time.monotonic() - started) * 1000,
    }


def _signals(evaluator: SignalEvaluator) -> dict[str, dict[str, Any]]:
    return {
        ":".join(key): {**audit.describe(result), "scores": dict(result.scores), "ms": evaluator.seconds[key] * 1000}
        for key, result in evaluator.results.items()
    }
