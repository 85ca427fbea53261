"""Sending a backend's response to the caller as it arrives, unchanged or translated."""

import time
from collections.abc import Callable

import msgspec

from sr_router.backends.upstream import BackendError
from sr_router.cache.lookup import Lookup
from sr_router.chat.backend_errors import INVALID_JSON, find_error
from sr_router.chat.events import Failure
from sr_router.chat.reply_codec import EncodedReply, ResponseRewriter
from sr_router.chat.reply_writer import ReplyWriter, UntranslatableReplyError
from sr_router.chat.request import ChatRequest
from sr_router.chat.wire_format import WireFormat
from sr_router.errors import RouterError
from sr_router.server import headers
from sr_router.server.backend_response import BackendResponse
from sr_router.server.exchange import Exchange
from sr_service.http.sse import EVENT_STREAM, KEEP_ALIVE

_MAX_CACHED_BYTES = 2**20
_KEEP_ALIVE_SECONDS = 10.0  # While the backend sends only data that the caller does not receive.


class Relay:
    """Relays one response. If it fails, `run` raises `BackendError` and the response is neither cached nor stored.

    The caller's stream begins only with the model's first output. Until then a failure is still an HTTP status, and
    another model can be tried.
    """

    def __init__(
        self,
        exchange: Exchange,
        source: BackendResponse,
        lookup: Lookup | None,
        client_format: WireFormat,
        client_request: ChatRequest,
        on_success: Callable[[], None],
    ) -> None:
        self._on_success = on_success
        self._exchange = exchange
        self._source = source
        self._model = source.upstream.model
        self._lookup = lookup
        self._codec = client_format.replies
        self._request = client_request
        self._is_same_format = source.request.wire_format is client_format
        self._headers = headers.to_caller(source.http.headers)
        self._cached_stream = bytearray()
        self._last_write_time = time.monotonic()

    async def run(self) -> None:
        source = self._source
        status = source.http.status
        if status >= 400:
            return await self._send_error_response(status)
        if status >= 300:
            raise source.create_error(Failure(f"it answered with the redirect status {status}; check its endpoint"))
        # A backend that ignores `stream` is translated too: an SDK reads a JSON body as an empty stream.
        is_passthrough = self._is_same_format and source.is_stream == self._request.streams
        encoder = (
            self._codec.create_rewriter(self._request)
            if is_passthrough
            else self._codec.writer(self._request, self._model.name)
        )
        try:
            await (self._translate(encoder) if isinstance(encoder, ReplyWriter) else self._forward(encoder))
        except BackendError as error:
            if self._is_streaming and (events := encoder.fail_stream(error)):
                await self._exchange.write(events)
            raise

    @property
    def _is_streaming(self) -> bool:
        return self._exchange.status is not None

    async def _send_error_response(self, status: int) -> None:
        body = await self._source.read_body()
        if not self._is_same_format:
            failure = find_error(body)
            if failure is None or failure is INVALID_JSON:
                failure = Failure()
            message = failure.message or f"the back end of {self._model.name} answered with status {status}"
            error = RouterError(status, failure.code or "upstream_error", message)
            body = msgspec.json.encode(self._codec.error_body(error))
            self._headers["content-type"] = "application/json"
        await self._exchange.reply(status, body, self._headers)

    async def _forward(self, rewriter: ResponseRewriter) -> None:
        """Relay the backend's own bytes. A stream is forwarded in complete events, so an error can follow any write."""
        source = self._source
        if not source.is_stream:
            body = await source.read_body()
            source.decode_body(body, allows_missing_reason=self._codec.has_optional_finish_reason)
            return await self._finish(rewriter.rewrite(EncodedReply(body, source.http.content_type)))
        buffer = bytearray()
        while True:
            chunk, _ = await source.read_chunk(expects_usage=self._request.streams_usage)
            buffer += chunk
            source.check_buffer_size(len(buffer))
            boundary = len(buffer) - source.decoder.pending_bytes
            if source.is_complete:
                last_events = bytes(buffer[:boundary]).rstrip() + b"\n\n" if boundary else b""
                return await self._finish(rewriter.rewrite(EncodedReply(last_events, EVENT_STREAM)))
            can_write = source.summary.has_output or self._is_streaming or self._is_keep_alive_due
            if boundary and can_write and not source.validator.has_invalid_call:
                await self._write(rewriter.rewrite(EncodedReply(bytes(buffer[:boundary]), EVENT_STREAM)))
                del buffer[:boundary]
            elif self._is_keep_alive_due:
                await self._write(KEEP_ALIVE)

    async def _translate(self, writer: ReplyWriter) -> None:
        source = self._source
        self._headers["content-type"] = writer.content_type
        try:
            events = [] if source.is_stream else source.decode_body(await source.read_body())
            while not source.is_complete:
                data = writer.add(events)
                source.check_buffer_size(writer.held_bytes)
                if data or self._is_keep_alive_due:
                    await self._write(data or KEEP_ALIVE)
                _, events = await source.read_chunk()
            if len(source.summary.finish_reasons) > 1:
                raise UntranslatableReplyError("its response has several choices, and only one can be translated")
            data = writer.add(events) + writer.end()
        except UntranslatableReplyError as error:
            raise source.create_error(Failure(str(error))) from error
        await self._finish(data)

    @property
    def _is_keep_alive_due(self) -> bool:
        """A keep-alive comment begins the caller's stream, so none is sent while it would prevent a fallback."""
        prevents_fallback = self._source.deadlines.can_fall_back and not self._source.summary.has_output
        is_idle = time.monotonic() - self._last_write_time > _KEEP_ALIVE_SECONDS
        return is_idle and self._request.streams and not prevents_fallback

    async def _write(self, data: bytes) -> None:
        if not self._is_streaming:
            await self._exchange.begin(200, self._headers | {"x-accel-buffering": "no"})
        if self._lookup and len(self._cached_stream) <= _MAX_CACHED_BYTES:
            self._cached_stream += data
        self._last_write_time = time.monotonic()
        await self._exchange.write(data)

    async def _finish(self, data: bytes) -> None:
        """Send the non-streaming body or the last events, after all that the caller's next request must see."""
        self._on_success()
        summary = self._source.summary
        if self._lookup and summary.is_cacheable and len(self._cached_stream) + len(data) <= _MAX_CACHED_BYTES:
            content_type = self._headers.get("content-type", "application/json")
            await self._lookup.keep(EncodedReply(bytes(self._cached_stream) + data, content_type))
        if self._request.streams:
            await self._write(data)
            await self._source.drain()
            await self._exchange.write(b"", more=False)
            return
        await self._source.drain()
        pricing = self._model.pricing
        if pricing and summary.usage:
            self._headers["x-vsr-cost"] = f"{pricing.cost(summary.usage):.12f}".rstrip("0").rstrip(".")
            self._headers["x-vsr-cost-currency"] = pricing.currency
        await self._exchange.reply(200, data, self._headers)
