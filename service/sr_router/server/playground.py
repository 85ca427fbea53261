"""The management port's routes by which the console asks any deployment, and chats through the router."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
from litestar import post
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp

from sr_packs.errors import RequestError, brief
from sr_packs.suggestions import did_you_mean
from sr_router.chat.formats import CHAT_COMPLETIONS
from sr_router.config.listeners import Listener
from sr_router.deployments.deployment import Deployment
from sr_router.deployments.replica import BROKEN
from sr_router.errors import RouterError
from sr_router.server.exchange import MAX_BODY_BYTES, Exchange
from sr_router.server.front_end import FrontEnd
from sr_router.server.listener import ListenerApp
from sr_router.server.snapshot import ConfigSnapshot
from sr_service.http import bodies
from sr_service.http.bodies import AnyRequest
from sr_service.http.body_budget import BodyBudget

PATH = "api/v1/playground"

_WHOLE = ("systemone", "classify", "embeddings", "rerank")
_GENERATING = ("chat/completions", "completions")
_ROUTED = "routed/chat/completions"
_SECONDS = 300
_JSON = "application/json"


def route(front: FrontEnd, budget: BodyBudget) -> HTTPRouteHandler:
    async def answer(scope: Any, receive: Any, send: Any) -> None:
        exchange = Exchange(scope, receive, send)
        name = exchange.path.removeprefix(f"/{PATH}/")
        try:
            with budget.holding() as hold, front.current.held() as snapshot, suppress(ConnectionError):
                body = await exchange.read(hold)
                fields = bodies.parse(body, dict[str, Any])
                if name == _ROUTED:
                    listener = _listener_for(snapshot, fields.get("model"))
                    app = ListenerApp(front, listener.name, budget, allowed_hosts=())
                    await app(_as_call_to(listener, scope), _replaying(body, receive), send)
                else:
                    ask = _generate if name in _GENERATING else _ask
                    deployment = _deployment(snapshot, fields.get("model"))
                    await bodies.while_connected(receive, ask(deployment, f"/v1/{name}", fields, exchange))
        except (RouterError, RequestError) as cause:
            error = cause if isinstance(cause, RouterError) else RouterError.of(cause)
            await exchange.reply(error.status, error.body, error.headers)

    @post([f"/{PATH}/{name}" for name in (*_WHOLE, *_GENERATING, _ROUTED)])
    async def playground(request: AnyRequest) -> ASGIApp:
        # This port may have no key, and another site's page cannot send this type without asking first.
        if request.content_type[0] != _JSON:
            raise RouterError(415, "unsupported_media_type", f"send Content-Type: {_JSON}")
        return answer

    return playground


@asynccontextmanager
async def json_body(request: AnyRequest, budget: BodyBudget) -> AsyncIterator[dict[str, Any]]:
    with budget.holding() as hold:
        body = await bodies.read(request.headers, request.receive, MAX_BODY_BYTES, hold)
        yield bodies.parse(body, dict[str, Any])


def _deployment(snapshot: ConfigSnapshot, name: object) -> Deployment:
    deployments = snapshot.fleet.deployments
    if not isinstance(name, str) or name not in deployments:
        hint = did_you_mean(name, deployments)
        message = f"there is no deployment {brief(name)}{hint}; ask for {', '.join(deployments)}"
        raise RouterError(404, "model_not_found", message)
    snapshot.fleet.card(name)
    return deployments[name]


def _body_for(fields: dict[str, Any]) -> Callable[[str], bytes]:
    return lambda model: msgspec.json.encode(fields | {"model": model})


async def _ask(deployment: Deployment, path: str, fields: dict[str, Any], exchange: Exchange) -> None:
    reply = await deployment.call(path, _body_for(fields), _SECONDS)
    timing = reply.headers.get("server-timing")
    await exchange.reply(reply.status, reply.body, {"server-timing": timing} if timing else None)


async def _generate(deployment: Deployment, path: str, fields: dict[str, Any], exchange: Exchange) -> None:
    """If the caller leaves, this is cancelled. That closes the worker's connection, which ends the generation."""
    async with deployment.stream(path, _body_for(fields), {"content-type": _JSON}) as (response, first):
        await exchange.begin(response.status, {"content-type": response.content_type, "cache-control": "no-cache"})
        await exchange.write(first)
        try:
            async for piece in response.content.iter_any():
                await exchange.write(piece)
        except BROKEN:
            return  # The reply is left unfinished, so the server drops the connection and the caller knows.
        await exchange.write(b"", more=False)


def chat_listeners(snapshot: ConfigSnapshot) -> dict[str, Listener]:
    """By name, the routed models that the playground may chat with, and the listener through which it does.

    Back ends cost money, so a port with no key of its own never stands in for a listener's key.
    """
    if snapshot.router is None:
        return {}
    has_key = bool(snapshot.management_access.keys)
    table = snapshot.router.table
    found: dict[str, Listener] = {}
    for listener in snapshot.plan.listeners:
        grant = listener.apis.chat_completions
        if grant and (has_key or not listener.api_keys):
            for name in filter(grant.allows, [*table.entrypoints, *table.models]):
                found.setdefault(name, listener)
    return found


def _listener_for(snapshot: ConfigSnapshot, model: object) -> Listener:
    listeners = chat_listeners(snapshot)
    if not isinstance(model, str) or model not in listeners:
        message = (
            f"the playground cannot chat with {brief(model)}; a listener must grant it, "
            "and if that listener has a key, the management port needs one too"
        )
        raise RouterError(403, "model_not_allowed", message, "model")
    return listeners[model]


def _as_call_to(listener: Listener, scope: Any) -> Any:
    """None of the caller's headers go on, since they hold the management key and may claim an identity."""
    keys = [(b"authorization", f"Bearer {key}".encode()) for key in listener.api_keys[:1]]
    return scope | {"path": CHAT_COMPLETIONS.path, "headers": [(b"content-type", _JSON.encode()), *keys]}


def _replaying(body: bytes, receive: Any) -> Any:
    """Gives the body that was read already, and then waits for the caller to leave."""
    unread = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Any:
        return unread.pop() if unread else await receive()

    return replay
