"""A listener's routes. The order of checks is the key, the grant, then the work."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from sr_packs.errors import RequestError
from sr_router.chat.caller import current_partition
from sr_router.chat.formats import CHAT_COMPLETIONS, FORMATS, MESSAGES, RESPONSES
from sr_router.config.listeners import Listener
from sr_router.errors import RouterError
from sr_router.routing.rate_limiter import RateLimitError
from sr_router.routing.router import Router
from sr_router.server import (
    callers,
    chat_route,
    cors,
    encoder_proxy,
    rerank_route,
    responses_route,
    systemone_proxy,
    token_count,
)
from sr_router.server.encoder_proxy import EncoderApi
from sr_router.server.exchange import Exchange
from sr_router.server.front_end import FrontEnd
from sr_router.server.snapshot import ConfigSnapshot
from sr_service.http import logs
from sr_service.http.bodies import while_connected
from sr_service.http.body_budget import BodyBudget
from sr_service.http.errors import CLIENT_GONE
from sr_service.http.hosts import HostPolicy

log = logging.getLogger(__name__)

_NATIVE_PATHS = ("/v1/systemone", "/v1/decisions")
_MODELS_PATH = "/v1/models"
_ENCODER_ROUTES = {
    "embeddings": {encoder_proxy.EMBEDDINGS_PATH: encoder_proxy.embed},
    "classify": {encoder_proxy.CLASSIFY_PATH: encoder_proxy.classify},
    "rerank": dict.fromkeys(rerank_route.PATHS, rerank_route.answer),
}
# Any other path is a caller's text.
_LOGGED_PATHS = {*FORMATS, *_NATIVE_PATHS, *(path for routes in _ENCODER_ROUTES.values() for path in routes)}

_Listing = Callable[[Exchange], dict[str, Any]]


@dataclass
class _Routes:
    """What a listener grants, by path."""

    gets: dict[str, _Listing] = field(default_factory=dict)
    posts: dict[str, Callable[[Exchange, bytes], Awaitable[None]]] = field(default_factory=dict)
    # These answer every path that starts with their key.
    folders: dict[str, Callable[[Exchange], Awaitable[None]]] = field(default_factory=dict)

    def refusal(self, path: str) -> RouterError:
        offered = [*(f"POST {path}" for path in self.posts), *(f"GET {path}" for path in self.gets)]
        status = 405 if path in self.gets or path in self.posts else 404
        message = f"this listener has no such route; it has {', '.join(offered) or 'only /health'}"
        return RouterError(status, "unknown_route", message)


class ListenerApp:
    """The ASGI application behind one listener's socket. It outlives reloads."""

    def __init__(self, front: FrontEnd, name: str, budget: BodyBudget, allowed_hosts: Sequence[str]) -> None:
        """`allowed_hosts` are the flag's, which add to the listener's own."""
        self._front = front
        self._name = name
        self._budget = budget
        self._allowed_hosts = allowed_hosts

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        started = time.monotonic()
        snapshot = self._front.current
        listener = next(listener for listener in snapshot.plan.listeners if listener.name == self._name)
        exchange = Exchange(scope, receive, send, listener.cors)
        try:
            self._check_host(listener, scope["headers"])
            with snapshot.held():
                async with asyncio.timeout(listener.timeout or None):
                    await _dispatch(snapshot, listener, exchange, self._budget)
        except ConnectionError:
            exchange.status = exchange.status or CLIENT_GONE
        except Exception as error:
            await _send_error(exchange, _as_router_error(error, listener))
        if exchange.method == "POST" and exchange.path in _LOGGED_PATHS:
            status = exchange.status or 0
            seconds = time.monotonic() - started
            self._front.traffic.add(exchange.record, snapshot.prices, exchange.path, status, seconds)
            logs.log_request(log, exchange.path, status, seconds)

    def _check_host(self, listener: Listener, headers: list[tuple[bytes, bytes]]) -> None:
        if listener.api_keys:
            return  # A page elsewhere has no key.
        if listener.cors:
            allowed = [(b"origin", origin.encode()) for origin in listener.cors.allowed_origins]
            headers = [(name, value) for name, value in headers if (name, value) not in allowed]
        policy = host_policy(listener.address, *listener.allowed_hosts, *self._allowed_hosts)
        if message := policy.refusal(headers):
            raise RouterError(403, "host_not_allowed", message)


@cache
def host_policy(address: str, *allowed: str) -> HostPolicy:
    return HostPolicy(address, allowed, "this port's allowed_hosts, or to --allowed-hosts")


async def _dispatch(snapshot: ConfigSnapshot, listener: Listener, exchange: Exchange, budget: BodyBudget) -> None:
    if listener.cors and cors.is_preflight(exchange.method, exchange.headers):  # A browser sends no key with it.
        await exchange.begin(204, cors.preflight_headers(listener.cors, exchange.headers))
        return await exchange.write(b"", more=False)
    if exchange.method in ("GET", "HEAD") and exchange.path == "/health":
        return await exchange.reply(200, {"status": "alive"})
    if exchange.method in ("GET", "HEAD") and exchange.path == "/ready":
        ready = snapshot.fleet.ready
        return await exchange.reply(200 if ready else 503, {"ready": ready})
    exchange.key = snapshot.accepted_key(listener, exchange.keys)
    exchange.headers = callers.with_usual_names(exchange.headers, snapshot.plan.config.shared.services.authz.identity)
    current_partition.set(callers.identify(listener, exchange).cache_partition)
    routes = _routes(snapshot, listener)
    if exchange.method == "GET" and exchange.path in routes.gets:
        return await exchange.reply(200, routes.gets[exchange.path](exchange))
    if exchange.method == "POST" and exchange.path in routes.posts:
        with budget.holding() as hold:
            body = await exchange.read(hold)
            return await while_connected(exchange.receive, routes.posts[exchange.path](exchange, body))
    for prefix, answer in routes.folders.items():
        if exchange.path.startswith(prefix):
            return await answer(exchange)
    raise routes.refusal(exchange.path)


def _routes(snapshot: ConfigSnapshot, listener: Listener) -> _Routes:
    routes = _Routes()
    if native_grant := listener.apis.systemone:
        for path in ("/v1/systemone/models", _MODELS_PATH):  # typesafe-sdk lists models at the second.
            routes.gets[path] = lambda _: systemone_proxy.list_models(snapshot, native_grant)
        for path in _NATIVE_PATHS:
            routes.posts[path] = partial(systemone_proxy.answer, snapshot, listener, native_grant)
    if snapshot.router and listener.apis.chat_grants:
        _add_chat_routes(routes, snapshot, snapshot.router, listener)
    if listener.apis.encoder_grants:
        _add_encoder_routes(routes, snapshot, listener)
    return routes


def _add_encoder_routes(routes: _Routes, snapshot: ConfigSnapshot, listener: Listener) -> None:
    apis = [EncoderApi(snapshot, listener, surface) for surface in listener.apis.encoder_grants]
    for api in apis:
        for path, answer in _ENCODER_ROUTES[api.surface].items():
            routes.posts[path] = partial(answer, api)
    routes.gets[_MODELS_PATH] = partial(_list_with_encoders, routes.gets.get(_MODELS_PATH), apis)


def _list_with_encoders(list_others: _Listing | None, apis: list[EncoderApi], exchange: Exchange) -> dict[str, Any]:
    listing: dict[str, Any] = list_others(exchange) if list_others else {"object": "list", "data": []}
    entries = {entry["id"]: entry for entry in listing["data"]}
    for api in apis:
        for name in api.models:
            entries.setdefault(name, {"id": name, "object": "model", "created": 0, "owned_by": "sr-onnx"})
    return listing | {"data": list(entries.values())}


def _add_chat_routes(routes: _Routes, snapshot: ConfigSnapshot, router: Router, listener: Listener) -> None:
    grants = listener.apis.chat_grants
    routes.gets[_MODELS_PATH] = partial(chat_route.list_models, snapshot, router, list(grants.values()))
    for path, wire_format in FORMATS.items():
        if wire_format.api in grants and wire_format is not RESPONSES:
            routes.posts[path] = partial(chat_route.answer, snapshot, router, listener, wire_format)
    if MESSAGES.api in grants:
        routes.posts[token_count.PATH] = partial(token_count.answer, router, listener)
    if RESPONSES.api in grants and snapshot.history.config.enabled:
        routes.posts[RESPONSES.path] = partial(responses_route.create, snapshot, router, listener)
        routes.folders[f"{RESPONSES.path}/"] = partial(responses_route.answer_stored, snapshot.history, listener)


async def _send_error(exchange: Exchange, error: RouterError) -> None:
    exchange.record.error = error.code
    exchange.record.is_rate_limited = isinstance(error, RateLimitError)
    if exchange.status is None:
        challenge = {"www-authenticate": "Bearer"} if error.status == 401 else {}
        await exchange.reply(error.status, _error_body(exchange, error), error.headers | challenge)
    elif exchange.path in FORMATS:
        await exchange.write(FORMATS[exchange.path].replies.encode_stream_error(error), more=False)


def _error_body(exchange: Exchange, error: RouterError) -> object:
    if exchange.path in rerank_route.PATHS:
        return rerank_route.error_body(error)
    is_anthropic = exchange.path.startswith(MESSAGES.path) or "anthropic-version" in exchange.headers
    return (MESSAGES if is_anthropic else CHAT_COMPLETIONS).replies.error_body(error)


def _as_router_error(error: Exception, listener: Listener) -> RouterError:
    if isinstance(error, RouterError):
        return error
    if isinstance(error, RequestError):
        return RouterError.of(error)
    if isinstance(error, TimeoutError):
        message = f"the call outlasted the listener's timeout of {listener.timeout:g} s"
        return RouterError(504, "request_timeout", message)
    log.error("A request failed", exc_info=error)
    return RouterError(500, "internal_error", "the front end failed on this request; its log has the cause")
