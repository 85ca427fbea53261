"""The Messages API's count of a request's tokens: a Messages back end's own, or else an estimate."""

import asyncio
import logging
from dataclasses import replace

import aiohttp
import msgspec

from sr_router.backends.upstream import BackendRequest
from sr_router.chat.formats import MESSAGES
from sr_router.chat.request import Sampling
from sr_router.config.listeners import Listener
from sr_router.deployments.replica import read_within
from sr_router.errors import RouterError
from sr_router.routing.context import RoutingContext
from sr_router.routing.router import Router
from sr_router.server import callers, chat_route, headers
from sr_router.server.exchange import Exchange

log = logging.getLogger(__name__)

PATH = "/v1/messages/count_tokens"

_SOURCE_HEADER = "x-vsr-token-count"
_BACK_END_SECONDS = 10
_MAX_REPLY_BYTES = 2**20


class _Count(msgspec.Struct):
    input_tokens: int


async def answer(router: Router, listener: Listener, exchange: Exchange, body: bytes) -> None:
    request = await asyncio.to_thread(MESSAGES.requests.decode, body)
    model = chat_route.granted_model(request.model, listener.apis.chat_grants[MESSAGES.api])
    context = router.begin(request, MESSAGES, model, callers.identify(listener, exchange))
    trusts_identity = listener.identity.trusts(exchange.peer)
    request_id = exchange.reply_headers["x-request-id"]
    context.outgoing.headers = request.headers = headers.to_backend(exchange.headers, trusts_identity, request_id)
    try:
        count = await _ask_back_end(router, context) if await _reaches_messages_model(router, context) else None
    finally:
        context.outgoing.evaluator.models.close()
    source = "backend" if count else "estimate"
    await exchange.reply(200, count or _Count(request.tokens), {_SOURCE_HEADER: source})


async def _reaches_messages_model(router: Router, context: RoutingContext) -> bool:
    """The request is routed like any other, because its text may not leave unguarded or unmasked."""
    models = router.table.models
    if all(model.api_format != MESSAGES.api for model in models.values()):
        return False
    try:
        await router.route(context)
    except RouterError as error:
        # A caller counts in order to learn that a request is too long.
        if error.code == "context_length_exceeded":
            return False
        raise
    return bool(context.ref and not context.direct_response and models[context.ref.model].api_format == MESSAGES.api)


async def _ask_back_end(router: Router, context: RoutingContext) -> _Count | None:
    """`None` if it is down or gives no count. Many servers that speak Messages lack this route."""
    upstream = router.upstreams[context.selected_model or ""]
    translated = BackendRequest.of(MESSAGES, context.outgoing.request, upstream.model, router.table.allowed_losses)
    # The route refuses max_tokens and the other sampling fields.
    counting = BackendRequest(replace(MESSAGES, path=PATH), replace(translated.request, sampling=Sampling()))
    router.audit(context, "token_count")
    try:
        async with asyncio.timeout(_BACK_END_SECONDS), upstream.open(counting, context.outgoing.headers) as reply:
            if reply.response.status == 200:
                body = await read_within(reply.response, _MAX_REPLY_BYTES, reply.first)
                return msgspec.json.decode(body, type=_Count)
            cause = f"status {reply.response.status}"
    except (RouterError, OSError, aiohttp.ClientError, msgspec.DecodeError) as error:
        cause = type(error).__name__
    log.warning(
        "The back end of %s gave no token count (%s), so the caller gets an estimate", upstream.model.name, cause
    )
    return None
