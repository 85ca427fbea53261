"""One HTTP connection, with the limits that Uvicorn lacks: on a request's headers, and on its time to arrive."""

import asyncio
import math
from http import HTTPStatus
from typing import Any, cast

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sr_service.http.connection_table import ConnectionTable
from sr_service.http.errors import ApiError
from sr_service.http.joined_head import JoinedHead

_MAX_HEADER_BYTES = 65_536
_MAX_HEADERS = 256
_MAX_PIPELINED = 256
_MIN_BODY_BYTES_PER_SECOND = 1024
_LINGER_SECONDS = 2  # Closing on a client that is still sending resets the connection, and may lose it the refusal.

_HEADERS_TOO_LARGE = ApiError(
    431, "request_too_large", f"the URL and headers are over {_MAX_HEADER_BYTES} bytes; send less"
)
_TOO_MANY_HEADERS = ApiError(431, "request_too_large", f"the request has over {_MAX_HEADERS} headers; send fewer")
_MALFORMED_REQUEST = ApiError(
    400, "invalid_request", "the request is not valid HTTP; check its syntax, and that it has at most one Host header"
)


class Connection(HttpToolsProtocol):
    """A connection is receiving a request, busy with one, or idle. Only a busy one has no deadline."""

    def __init__(self, table: ConnectionTable, receive_seconds: float, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._table = table
        self._receive_seconds = receive_seconds
        self._due = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._is_receiving = True
        self._is_refused = False
        self._is_in_body = False
        self._framing_bytes = 0  # Received since the parser last finished a head, a piece of body or a request.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._due = self.loop.time() + self._receive_seconds
        self._check_deadline()
        self._table.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._table.remove(self)
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._is_refused:
            return
        self._framing_bytes += len(data)
        super().data_received(data)
        # The parser keeps a header to itself until it ends, so an endless one shows only in this count.
        if self._framing_bytes > _MAX_HEADER_BYTES:
            self._refuse(_HEADERS_TOO_LARGE)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_receiving = True
        if self.cycle is None or self.cycle.response_complete:
            self._start_receiving()

    def on_headers_complete(self) -> None:
        if error := self._fault_in_head():
            self._refuse(error)
            raise ValueError(error.message)  # Nothing else stops the parser.
        self._framing_bytes = 0
        if all(name != b"host" for name, _ in self.headers):  # A hand-written probe, which Uvicorn would reject.
            self.headers.append((b"host", b""))
        super().on_headers_complete()  # Raises on an invalid URL or a second Host, before it creates `self.cycle`.
        self._is_in_body = True
        if self._reply_is_head_then_body():
            self.cycle.transport = cast(asyncio.Transport, JoinedHead(self.transport, self.loop))

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        super().on_body(body)
        if self._due < math.inf and not self.cycle.response_complete:
            # Each byte earns time, so a large body may take long and a trickle may not.
            earned = len(body) / _MIN_BODY_BYTES_PER_SECOND
            self._due = min(self._due + earned, self.loop.time() + self._receive_seconds)
            self._table.mark_receiving(self)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._framing_bytes = 0
        self._is_receiving = False
        self._is_in_body = False
        if self.cycle.response_complete:
            self._start_idling()
        else:
            self._due = math.inf
            self._table.mark_busy(self)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and not self._is_receiving:
            self._start_idling()
        elif self.cycle.response_complete or (self.cycle.more_body and not self.pipeline):
            self._start_receiving()

    def send_400_response(self, msg: str) -> None:
        if self._may_reply():
            self._refuse(_MALFORMED_REQUEST)
        elif not self._is_refused:
            super().send_400_response(msg)

    def evict(self, error: ApiError) -> None:
        if self._is_receiving:
            self._refuse(error)
        self.transport.abort()

    def _reply_is_head_then_body(self) -> bool:
        return self.scope["method"] != "HEAD" and not self.expect_100_continue

    def _fault_in_head(self) -> ApiError | None:
        if len(self.headers) > _MAX_HEADERS:
            return _TOO_MANY_HEADERS
        if len(self.url) + sum([len(name) + len(value) for name, value in self.headers]) > _MAX_HEADER_BYTES:
            return _HEADERS_TOO_LARGE
        if len(self.pipeline) >= _MAX_PIPELINED:
            return ApiError(429, "overloaded", f"over {_MAX_PIPELINED} requests are pipelined; wait for their replies")
        return None

    def _start_receiving(self) -> None:
        self._due = self.loop.time() + self._receive_seconds
        self._table.mark_receiving(self)

    def _start_idling(self) -> None:
        """Uvicorn has a timer for this too, but a blank line from the client cancels it for good."""
        self._due = self.loop.time() + self.timeout_keep_alive
        self._table.mark_idle(self)

    def _check_deadline(self) -> None:
        """Requests only move `_due`, which is cheaper than setting a timer for each."""
        now = self.loop.time()
        if now >= self._due and not self.transport.get_write_buffer_size():  # Else a reply is still on its way.
            if self._is_receiving:
                self._refuse(self._too_slow())
            else:
                self.transport.abort()
            return
        wait = self._due - now if self._due > now else math.inf
        self._timer = self.loop.call_later(min(wait, self._receive_seconds), self._check_deadline)

    def _too_slow(self) -> ApiError:
        limit = f"{self._receive_seconds:g} s (--receive-timeout-seconds)"
        if self._is_in_body:
            problem = f"the body stopped, or fell behind {_MIN_BODY_BYTES_PER_SECOND} bytes a second, for {limit}"
        else:
            problem = f"the request's headers did not arrive within {limit}"
        return ApiError(408, "request_timeout", f"{problem}; send the request without pauses")

    def _refuse(self, error: ApiError) -> None:
        """Answer without the application, discard whatever else arrives, and close."""
        if self._is_refused or self.transport.is_closing():
            return
        self._is_refused = True
        if not self._may_reply():
            self.logger.warning("A connection was closed: %s", error.message)
            self.transport.abort()
            return
        if self._is_in_body:  # The application lets go of what it has read.
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        self.transport.write(_encode_reply(error))
        if self.transport.can_write_eof():
            self.transport.write_eof()
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(_LINGER_SECONDS, self.transport.abort)

    def _may_reply(self) -> bool:
        """False if the client would take the refusal for another reply, or for a part of one."""
        if self._is_in_body:
            return not (self.pipeline or self.cycle.response_started)
        return self.cycle is None or self.cycle.response_complete


def _encode_reply(error: ApiError) -> bytes:
    body = msgspec.json.encode(error.body)
    headers = {"content-type": "application/json", "content-length": len(body), "connection": "close", **error.headers}
    lines = [f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body
