"""Reading one backend response within its deadlines, and validating each part before the relay sees it."""

import asyncio
import math
import time
from contextlib import suppress
from functools import cached_property

import aiohttp

from sr_router.backends.upstream import BackendError, BackendRequest, Reply, Upstream
from sr_router.chat.events import Event, Failure
from sr_router.chat.reply_codec import EncodedReply
from sr_router.chat.response_validator import ResponseValidator
from sr_router.chat.stream_decoder import StreamDecoder
from sr_router.chat.tool_parameters import ToolParameters, classify_tools
from sr_router.deployments.replica import ReplyTooLargeError, read_within
from sr_router.routing.fallback import AttemptDeadlines

_MAX_BUFFERED_BYTES = 2**25  # Of a non-streaming body, of one event, or of a stream's accumulated text.
_DRAIN_TIMEOUT_SECONDS = 0.25  # From a stream's terminal event to the end of its body.


def enforce_deadline(deadline: float) -> asyncio.Timeout:
    """`deadline` is on the clock of `time.monotonic`, and may be infinite."""
    return asyncio.timeout(None if deadline == math.inf else deadline - time.monotonic())


class BackendResponse:
    """Its methods raise `BackendError` instead of returning the bytes in which a failure is detected."""

    def __init__(self, upstream: Upstream, request: BackendRequest, reply: Reply, deadlines: AttemptDeadlines) -> None:
        self.upstream = upstream
        self.request = request
        self.http = reply.response
        self.deadlines = deadlines
        self.start_time = reply.started
        self.first_byte_seconds = time.monotonic() - reply.started
        self.is_stream = EncodedReply(reply.first, self.http.content_type).is_stream
        self.is_complete = False  # True once the response has ended and passed validation.
        self.has_failed = False
        self.validator = ResponseValidator(lambda name: self._parameters_by_tool.get(name))
        self.summary = self.validator.summary
        self._first_chunk = reply.first

    @cached_property
    def decoder(self) -> StreamDecoder:
        return StreamDecoder(self.request.wire_format.replies)

    async def read_body(self) -> bytes:
        try:
            async with enforce_deadline(self.deadlines.first_output):
                return await read_within(self.http, _MAX_BUFFERED_BYTES, start=self._first_chunk)
        except (aiohttp.ClientError, OSError) as error:
            raise self._convert_io_error(error) from error

    def decode_body(self, body: bytes, allows_missing_reason: bool = False) -> list[Event]:
        events = self.request.wire_format.replies.decode(body)
        self._add_events(events)
        self._validate_end(allows_missing_reason)
        return events

    async def read_chunk(self, expects_usage: bool = False) -> tuple[bytes, list[Event]]:
        """Return a stream's next chunk and its events. Call it until `is_complete`."""
        chunk = self._first_chunk or await self._receive_chunk()
        self._first_chunk = b""
        events = self.decoder.feed(chunk) if chunk else self.decoder.flush()
        self._add_events(events)
        self.check_buffer_size(max(self.decoder.pending_bytes, self.validator.argument_bytes))
        if not (chunk or self.summary.ended) and self._is_truncated(expects_usage):
            raise self.create_error(Failure("its stream ended before the reply did; try again"))
        if self.summary.ended or not chunk:
            self._validate_end()
        return chunk, events

    def check_buffer_size(self, buffered_bytes: int) -> None:
        if buffered_bytes > _MAX_BUFFERED_BYTES:
            raise self._convert_io_error(ReplyTooLargeError(_MAX_BUFFERED_BYTES))

    def create_error(self, failure: Failure) -> BackendError:
        """Mark the response as failed, and return the error to raise."""
        self.is_complete = False
        self.has_failed = True
        return self.upstream.create_error(failure)

    async def drain(self) -> None:
        """A connection is reused only if its body was read to the end, which may follow the terminal event."""
        if self.http.content.is_eof():
            return
        with suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
                while await self.http.content.readany():
                    pass

    @cached_property
    def _parameters_by_tool(self) -> dict[str, ToolParameters]:
        """Computed only for a response that has a call with empty arguments."""
        return classify_tools(self.request.encode())

    async def _receive_chunk(self) -> bytes:
        deadline = self.deadlines.completion if self.summary.has_output else self.deadlines.first_output
        try:
            async with enforce_deadline(deadline):
                return await self.http.content.readany()
        except (aiohttp.ClientError, OSError) as error:
            raise self._convert_io_error(error) from error

    def _convert_io_error(self, error: Exception) -> BackendError:
        self.is_complete = False
        self.has_failed = True
        return self.upstream.failure(error)

    def _add_events(self, events: list[Event]) -> None:
        self.validator.add_events(events)
        if self.summary.failure:
            raise self.create_error(self.summary.failure)

    def _validate_end(self, allows_missing_reason: bool = False) -> None:
        if failure := self.validator.find_failure(allows_missing_reason):
            raise self.create_error(failure)
        self.is_complete = True

    def _is_truncated(self, expects_usage: bool) -> bool:
        """Some servers omit the terminal event, so a stream that lacks nothing else is accepted."""
        if self.decoder.is_inside_event or (expects_usage and self.summary.usage is None):
            return True
        return not self.summary.has_finished(self.request.request.sampling.n or 1)
