"""Finding the earlier user messages that a `fast_response` decision keeps from every backend.

Most rules read only the latest message, and a client resends a refused message with the next turn's history. Matching
again would repeat a fixed answer, such as a greeting, for the rest of the conversation, so the message is redacted.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sr_router.chat.passages import TextRef, hash_text
from sr_router.errors import RouterError
from sr_router.plan.routing_table import CompiledRecipe
from sr_router.routing import decisions
from sr_router.signals.evaluator import SignalEvaluator

_PLACEHOLDER = "[REDACTED]"


async def find_refused_passages(recipe: CompiledRecipe, evaluator: SignalEvaluator, timeout: float) -> list[TextRef]:
    """The passages to redact from a request that will be forwarded. `timeout` is in seconds."""
    request = evaluator.request
    passages_by_turn: dict[int, list[TextRef]] = {}
    for passage in request.passages:
        if passage.role == "user":
            passages_by_turn.setdefault(passage.turn, []).append(passage)
    digests = {turn: _hash_passages(passages) for turn, passages in passages_by_turn.items()}
    cache = evaluator.cache.narrow("refused", recipe.name, request.extras.fields.get("metadata"))
    if latest_digest := digests.pop(request.latest_turn, None):
        cache.put(latest_digest, False)  # It was not refused, so the next turn need not evaluate it again.
    is_refused: dict[bytes, bool] = cache.get_many(digests.values())
    evaluator.models.renew()
    try:
        async with asyncio.timeout(timeout):
            for turn, digest in digests.items():
                if digest not in is_refused:
                    single_turn = replace(request, messages=[request.messages[turn]], prediction=None)
                    replay = evaluator.for_request(single_turn)
                    is_refused[digest] = await _is_refused(recipe, replay)
                    if not any(result.has_failed for result in replay.results.values()):
                        cache.put(digest, is_refused[digest])
                    await asyncio.sleep(0)  # Keyword rules do not yield to the event loop.
    except TimeoutError as error:
        message = "the earlier messages were not all checked within signal_timeout_ms; retry to continue the check"
        raise RouterError(429, "overloaded", message) from error
    return [passage for turn, digest in digests.items() if is_refused[digest] for passage in passages_by_turn[turn]]


def redact_passages(passages: Iterable[TextRef]) -> None:
    for passage in passages:
        passage.rewrite("{}" if passage.is_inline else _PLACEHOLDER)


def _hash_passages(passages: Sequence[TextRef]) -> bytes:
    return hash_text("\n".join(passage.text for passage in passages))


async def _is_refused(recipe: CompiledRecipe, evaluator: SignalEvaluator) -> bool:
    """Whether a redacting decision wins. The other decisions' signals are read only if one of those matches."""
    for routes in (recipe.redacting_routes, recipe.routes):
        verdict = await decisions.decide(replace(recipe, routes=routes), evaluator)
        if verdict.unresolved:
            raise RouterError(
                503, "decision_unresolved", "a signal of an earlier message is unknown; try again shortly"
            )
        if verdict.route is recipe.otherwise or "fast_response" not in verdict.route.plugins:
            return False
    return True
