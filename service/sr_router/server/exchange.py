"""One HTTP request and its reply, straight on ASGI: a relay must start, write and end a reply itself."""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import quote

import msgspec
from litestar.datastructures import Headers

from sr_router.config.listeners import Cors
from sr_router.server import cors
from sr_router.traffic.record import RequestRecord
from sr_service.http import bodies, logs

MAX_BODY_BYTES = 32 * 2**20

_PRINTABLE = "".join(map(chr, range(32, 127)))


def offered_keys(headers: Headers) -> list[str]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    bearer = [token.strip()] if scheme.lower() == "bearer" else []
    return [*bearer, *headers.getall("api-key", []), *headers.getall("x-api-key", [])]


class Exchange:
    """Holds what the caller sent, and how far the reply has got."""

    def __init__(self, scope: Any, receive: Any, send: Any, cors_policy: Cors | None = None) -> None:
        self.start_time = time.monotonic()
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.peer: str = (scope.get("client") or [""])[0]
        self.headers = Headers(scope["headers"])
        self.reply_headers = logs.identify(self.headers)
        self.query: str = scope["query_string"].decode("latin-1")
        self.key: str | None = None  # The listener's key that the caller gave.
        # Is shown each piece of a reply before the caller is, and may fail the reply.
        self.observer: Callable[[bytes], Awaitable[None]] | None = None
        self.status: int | None = None  # Set once the reply has begun.
        self.record = RequestRecord()
        self.receive = receive
        self._send = send
        self._cors_policy = cors_policy

    @property
    def keys(self) -> list[str]:
        return offered_keys(self.headers)

    async def read(self, hold: Callable[[int], None]) -> bytes:
        return await bodies.read(self.headers, self.receive, MAX_BODY_BYTES, hold)

    async def reply(self, status: int, body: object, headers: Mapping[str, str] | None = None) -> None:
        """`body` is sent as JSON, unless it is bytes."""
        data = body if isinstance(body, bytes) else msgspec.json.encode(body)
        if self.observer and status == 200:
            await self.observer(data)
        await self.begin(
            status, {"content-type": "application/json", **(headers or {}), "content-length": str(len(data))}
        )
        await self._send({"type": "http.response.body", "body": data, "more_body": False})

    async def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        headers = {**headers, **self.reply_headers}
        if self._cors_policy:
            headers = cors.reply_headers(self._cors_policy, self.headers, headers)
        # A name from the config may hold anything, and a header may not.
        pairs = [
            (name.encode(), quote(value, _PRINTABLE, errors="replace").encode()) for name, value in headers.items()
        ]
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})

    async def write(self, data: bytes, more: bool = True) -> None:
        if self.observer and self.status == 200:
            await self.observer(data)
        await self._send({"type": "http.response.body", "body": data, "more_body": more})
