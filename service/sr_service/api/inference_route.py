"""What every inference route does around its handler."""

import asyncio
import logging
from typing import Any

import msgspec
from litestar.background_tasks import BackgroundTask
from litestar.datastructures import Headers
from litestar.response.streaming import ASGIStreamingResponse

from sr_service.api import chat, contract
from sr_service.api.errors import WorkerError
from sr_service.api.routes import ROUTES
from sr_service.engine.request_context import Reply, RequestContext
from sr_service.engine.worker import Worker
from sr_service.http import bodies, logs
from sr_service.http.body_budget import BodyBudget
from sr_service.http.cache_partition import PARTITION_HEADER
from sr_service.http.errors import CLIENT_GONE
from sr_service.http.sse import EVENT_STREAM

log = logging.getLogger(__name__)


class InferenceRoute:
    """The ASGI application of one path of `ROUTES`."""

    def __init__(self, worker: Worker, budget: BodyBudget, path: str) -> None:
        self._worker = worker
        self._budget = budget
        self._path = path
        self._schema, self._handle = ROUTES[path]

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request_headers = Headers(scope["headers"])
        context = RequestContext(
            is_strict="handling=strict" in request_headers.get("prefer", ""),
            cache_partition=request_headers.get(PARTITION_HEADER, ""),
        )
        headers = logs.identify(request_headers)
        try:
            reply = await self._answer(request_headers, receive, context)
            status = 200
        except ConnectionError:
            reply = {}
            status = CLIENT_GONE
        except Exception as cause:
            error = WorkerError.of(cause)
            reply = error.body_for(self._path)
            status = error.status_for(self._path)
            headers |= error.headers
        if isinstance(reply, chat.Streamed):
            await self._stream(reply, headers, context)(scope, receive, send)
            return
        with context.phase("serialize"):
            body = msgspec.json.encode(reply)
        asyncio.get_running_loop().call_soon(self._record, status, context.elapsed)  # Once the reply is out.
        headers["server-timing"] = _server_timing(context)
        await _send_json(send, status, headers, body)

    async def _answer(self, headers: Headers, receive: Any, context: RequestContext) -> Reply | chat.Streamed:
        with self._budget.holding() as hold:
            with context.phase("parse"):
                body = await bodies.read(headers, receive, self._worker.plan.process.max_request_bytes, hold)
                context.body_bytes = len(body)
                body, context.parts = bodies.split(body, headers.get("content-type", ""))
                if context.parts and self._schema not in contract.TAKING_MEDIA:
                    message = f"{self._path} takes no form parts; send JSON alone"
                    raise WorkerError(message, reason="multipart_malformed")
                parsed: Any = bodies.parse(body, self._schema)
            return await bodies.while_connected(receive, self._handle(self._worker, parsed, context))

    def _stream(self, reply: chat.Streamed, headers: dict[str, str], context: RequestContext) -> ASGIStreamingResponse:
        async def finish() -> None:
            await reply.rest.aclose()  # If the client has left, this stops the generation.
            self._record(reply.outcome, context.elapsed)

        return ASGIStreamingResponse(
            iterator=reply.events(),
            headers=headers | {"cache-control": "no-cache"},
            media_type=EVENT_STREAM,
            background=BackgroundTask(finish),
        )

    def _record(self, status: int, seconds: float) -> None:
        self._worker.metrics.record_request(self._path, status, seconds)
        logs.log_request(log, self._path, status, seconds)


def _server_timing(context: RequestContext) -> str:
    phases = context.seconds | {"total": context.elapsed}
    return ", ".join([f"{name};dur={seconds * 1000:.3f}" for name, seconds in phases.items()])


async def _send_json(send: Any, status: int, headers: dict[str, str], body: bytes) -> None:
    headers = headers | {"content-type": "application/json", "content-length": str(len(body))}
    pairs = [(name.lower().encode(), value.encode("latin-1")) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": pairs})
    await send({"type": "http.response.body", "body": body})
