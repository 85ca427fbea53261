"""Answering request bodies in this process, as the worker's routes would."""

import base64
from typing import Any

from sr_packs.errors import RequestError
from sr_packs.media.sources import read_file
from sr_service.api.contract import CHAT, COMPLETIONS
from sr_service.api.errors import WorkerError
from sr_service.api.routes import ROUTES
from sr_service.engine.request_context import Reply, RequestContext
from sr_service.engine.worker import Worker
from sr_service.http import bodies

# A body goes to the route of the first of these fields that it has.
_ROUTE_BY_FIELD = {
    "questions": "/v1/systemone",
    "documents": "/v1/rerank",
    "messages": CHAT,
    "prompt": COMPLETIONS,
    "input": "/v1/classify",
}


async def answer(worker: Worker, body: dict[str, Any]) -> Reply:
    """Raises `WorkerError` if the request fails. Its media may also be paths and URLs."""
    try:
        schema, handle = ROUTES[_route(worker, body)]
        request: Any = bodies.parse(_with_media_read(body), schema)
        reply = await handle(worker, request, RequestContext())
    except Exception as error:
        raise WorkerError.of(error) from error
    assert isinstance(reply, dict)
    return reply


def failed_inputs(reply: Reply) -> list[str]:
    """An encoder's inputs fail alone, inside a reply."""
    items = reply.get("results") or reply.get("data") or ()
    return [f"input {item['index']}: {item.get('message') or item['error']}" for item in items if "error" in item]


def _route(worker: Worker, body: dict[str, Any]) -> str:
    field = next((field for field in _ROUTE_BY_FIELD if field in body), None)
    if field is None:
        raise RequestError(f"the request has nothing to answer; give it one of {', '.join(_ROUTE_BY_FIELD)}")
    if body.get("stream"):
        raise RequestError("a file's requests cannot be streamed; leave out stream")
    embeds = field == "input" and "embeddings" in worker.models[0].card["surfaces"]
    return "/v1/embeddings" if embeds else _ROUTE_BY_FIELD[field]


def _with_media_read(body: dict[str, Any]) -> dict[str, Any]:
    body = dict(body)
    for field, kind in (("images", "image"), ("videos", "video")):
        if isinstance(body.get(field), list):
            body[field] = [_data_url(source, kind) for source in body[field]]
    return body


def _data_url(source: object, kind: str) -> str:
    encoded = base64.b64encode(read_file(source, kind)).decode()
    return f"data:{kind}/*;base64,{encoded}"
