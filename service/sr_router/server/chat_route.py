"""A listener's chat routes, in any wire format: route a request, then answer it directly or from a model."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from sr_packs.errors import brief
from sr_router.chat.wire_format import WireFormat
from sr_router.config.listeners import Grant, Listener
from sr_router.errors import RouterError
from sr_router.plugins.plugin import DirectResponse
from sr_router.routing.context import RoutingContext
from sr_router.routing.rate_limiter import RateLimitError
from sr_router.routing.router import Router
from sr_router.server import callers, headers
from sr_router.server.exchange import Exchange
from sr_router.server.model_call import ModelCall
from sr_router.server.rate_limits import Account
from sr_router.server.snapshot import ConfigSnapshot

_QUICK_BYTES = 2**16  # A larger body is decoded in a thread, so that it does not hold up the event loop.
_VERSION_HEADER = "x-vsr-config-version"


def list_models(
    snapshot: ConfigSnapshot, router: Router, grants: Sequence[Grant], exchange: Exchange
) -> dict[str, Any]:
    names = [name for name in router.table.entrypoints if any(grant.allows(name) for grant in grants)]
    lists_all = snapshot.plan.config.shared.router.list_backend_models or not router.table.entrypoints
    listing = [grant for grant in grants if lists_all or grant.models]
    names += [name for name in router.table.models if any(grant.allows(name) for grant in listing)]
    exchange.reply_headers[_VERSION_HEADER] = str(snapshot.version)
    data = [{"id": name, "object": "model", "created": 0, "owned_by": "sr-onnx"} for name in names]
    return {"object": "list", "data": data}


async def answer(
    snapshot: ConfigSnapshot,
    router: Router,
    listener: Listener,
    wire_format: WireFormat,
    exchange: Exchange,
    body: bytes,
) -> None:
    started = time.monotonic()
    exchange.reply_headers |= {
        "x-vsr-schema-version": "3",
        _VERSION_HEADER: str(snapshot.version),
        headers.RESPONSE_PATH: "error",
    }
    if len(body) < _QUICK_BYTES:
        request = wire_format.requests.decode(body)
    else:
        request = await asyncio.to_thread(wire_format.requests.decode, body)
    model = granted_model(request.model, listener.apis.chat_grants[wire_format.api])
    context = router.begin(request, wire_format, model, callers.identify(listener, exchange))
    exchange.record.context = context
    traced = _wants_trace(snapshot, listener, exchange)
    trusts_identity = listener.identity.trusts(exchange.peer)
    request_id = exchange.reply_headers["x-request-id"]
    context.outgoing.headers = request.headers = headers.to_backend(exchange.headers, trusts_identity, request_id)
    try:
        await _route(router, context, exchange, traced, started)
        if context.direct_response:
            return await _send_direct(context, context.direct_response, exchange)
        if context.recipe:
            router.metrics.modifications.labels(model, context.selected_model).inc()
        await ModelCall(router, context, listener, exchange, Account(snapshot, listener, exchange), traced).run()
    except RouterError as error:
        exchange.reply_headers[headers.RESPONSE_PATH] = "rate_limited" if isinstance(error, RateLimitError) else "error"
        router.metrics.errors.labels(context.selected_model or model, error.code).inc()
        raise
    finally:
        context.outgoing.evaluator.models.close()


def granted_model(model: str | None, grant: Grant) -> str:
    if not model:
        raise RouterError(400, "model_required", "model is missing; GET /v1/models lists the names", "model")
    if not grant.allows(model):
        message = f"this listener does not grant {brief(model)}; see GET /v1/models"
        raise RouterError(403, "model_not_allowed", message, "model")
    return model


def _wants_trace(snapshot: ConfigSnapshot, listener: Listener, exchange: Exchange) -> bool:
    policy = snapshot.plan.config.shared.router.headers.debug
    is_allowed = policy == "any" or (policy == "authenticated" and bool(listener.api_keys))
    return is_allowed and exchange.headers.get("x-vsr-debug") == "true"


async def _route(router: Router, context: RoutingContext, exchange: Exchange, traced: bool, started: float) -> None:
    """Route the request, and record what came of that even if it fails."""
    action = "error"
    try:
        await router.route(context)
        action = _action(context)
    finally:
        seconds = time.monotonic() - started
        context.outgoing.trace["routing_latency_ms"] = seconds * 1000
        exchange.reply_headers |= headers.of_route(context, traced)
        router.metrics.routing_seconds.observe(seconds)
        router.audit(context, action)


async def _send_direct(context: RoutingContext, direct: DirectResponse, exchange: Exchange) -> None:
    reply = context.wire_format.replies.encode(direct.events(), context.outgoing.request, context.requested_model)
    exchange.reply_headers |= {headers.RESPONSE_PATH: direct.path, **direct.headers}
    await exchange.reply(200, reply.body, {"content-type": reply.content_type})


def _action(context: RoutingContext) -> str:
    """What became of the request, in the audit log's words."""
    if context.direct_response:
        return context.direct_response.path
    return "masked" if context.outgoing.trace.get("masked") else "upstream"
