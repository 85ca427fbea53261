"""A listener's Responses API: a chat route that also stores its replies and goes on from them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Raw

from sr_packs.errors import brief
from sr_router.chat.formats import RESPONSES
from sr_router.config.listeners import Listener
from sr_router.errors import RouterError
from sr_router.history.history import History, Owner
from sr_router.history.record import Record
from sr_router.history.recorder import Recorder
from sr_router.history.store import StoreError
from sr_router.routing.router import Router
from sr_router.server import chat_route
from sr_router.server.exchange import MAX_BODY_BYTES, Exchange
from sr_router.server.snapshot import ConfigSnapshot
from sr_service.http import bodies

log = logging.getLogger(__name__)

T = TypeVar("T")


class _Turn(msgspec.Struct):
    """The fields of a request that say how it relates to stored responses."""

    input: str | list[Raw] | None = None
    previous_response_id: str | None = None
    store: bool | None = None

    @property
    def items(self) -> list[Raw]:
        if isinstance(self.input, str):
            return [Raw(msgspec.json.encode({"role": "user", "content": self.input}))]
        return self.input or []


class _Retrieval(msgspec.Struct, forbid_unknown_fields=True):
    stream: Literal["false"] = "false"


class _Page(msgspec.Struct, forbid_unknown_fields=True):
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"


async def create(snapshot: ConfigSnapshot, router: Router, listener: Listener, exchange: Exchange, body: bytes) -> None:
    owner = _owner(listener, exchange)
    turn = bodies.parse(body, _Turn)
    items = turn.items
    with _store_failure_as_503():
        if turn.previous_response_id:
            previous = await _find(snapshot.history, owner, turn.previous_response_id, "previous_response_id")
            items = previous.conversation + items
            body = _with_input(body, items)
        if turn.store is not False:
            recorder = Recorder(snapshot.history, owner, items, turn.previous_response_id)
            exchange.observer = recorder.see
        await chat_route.answer(snapshot, router, listener, RESPONSES, exchange, body)


async def answer_stored(history: History, listener: Listener, exchange: Exchange) -> None:
    """The routes under /v1/responses/{id}."""
    owner = _owner(listener, exchange)
    response_id, _, part = exchange.path.removeprefix(f"{RESPONSES.path}/").partition("/")
    with _store_failure_as_503():
        match exchange.method, part:
            case "GET", "":
                _query(exchange, _Retrieval)
                reply = (await _find(history, owner, response_id)).response
            case "GET", "input_items":
                reply = _list_input(await _find(history, owner, response_id), _query(exchange, _Page))
            case "DELETE", "":
                await _find(history, owner, response_id)
                await history.forget(owner, response_id)
                reply = {"id": response_id, "object": "response", "deleted": True}
            case _:
                offered = "GET and DELETE /v1/responses/{id}, and GET /v1/responses/{id}/input_items"
                raise RouterError(404, "unknown_route", f"there is no such route; stored responses have {offered}")
    await exchange.reply(200, reply)


def _owner(listener: Listener, exchange: Exchange) -> Owner:
    is_trusted = listener.identity.trusts(exchange.peer)
    return exchange.key, exchange.headers.get("x-authz-user-id") if is_trusted else None


@contextmanager
def _store_failure_as_503() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        log.warning("The store of responses cannot be used: %s", error)
        message = f"the store of responses cannot be used ({error}); try again, or send store: false and every turn"
        raise RouterError(503, "store_unavailable", message) from error


async def _find(history: History, owner: Owner, response_id: str, param: str | None = None) -> Record:
    if record := await history.find(owner, response_id):
        return record
    message = (
        f"this key has no stored response {brief(response_id)}; it may have expired, been deleted, "
        "or been made with store: false; send the whole conversation as input"
    )
    raise RouterError(404, "previous_response_not_found" if param else "response_not_found", message, param)


def _with_input(body: bytes, items: list[Raw]) -> bytes:
    """Earlier turns become plain input, so that guards and masking read them again and any back end will do."""
    body = msgspec.json.encode(bodies.parse(body, dict[str, Raw]) | {"input": items})
    if len(body) > MAX_BODY_BYTES:
        message = f"with its earlier turns the request is over {MAX_BODY_BYTES:,} bytes; start a new conversation"
        raise RouterError(413, "request_too_large", message, "previous_response_id")
    return body


def _list_input(record: Record, page: _Page) -> dict[str, Any]:
    items = record.listed_input()
    if page.order == "desc":
        items.reverse()
    if page.after is not None:
        ids = [item["id"] for item in items]
        if page.after not in ids:
            message = f"this response has no input item {brief(page.after)}; give the last_id of the page before"
            raise RouterError(400, "invalid_request", message, "after")
        items = items[ids.index(page.after) + 1 :]
    data = items[: page.limit]
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
        "has_more": len(items) > page.limit,
    }


def _query(exchange: Exchange, schema: type[T]) -> T:
    try:
        return msgspec.convert(dict(parse_qsl(exchange.query)), schema, strict=False)
    except msgspec.ValidationError as error:
        message = f"the query cannot be served ({str(error)[:200]}); correct that parameter or leave it out"
        raise RouterError(400, "invalid_request", message) from error
