"""Each inference route: the type of its body, and what answers it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from sr_service.api import chat, contract, decisions, encoders
from sr_service.api.bundle import bundle
from sr_service.engine.request_context import Reply, RequestContext
from sr_service.engine.worker import Worker

Handler = Callable[[Worker, Any, RequestContext], Awaitable[Reply | chat.Streamed]]

ROUTES: dict[str, tuple[type, Handler]] = {
    "/v1/systemone": (contract.SystemOneRequest, decisions.system_one),
    "/v1/systemone/batch": (contract.BatchRequest, decisions.system_one_batch),
    "/v1/decisions": (contract.DecisionsRequest, decisions.decisions),
    "/v1/bundle": (contract.BundleRequest, bundle),
    **{path: (dict[str, Any], partial(chat.answer, path)) for path in contract.GENERATING},
    **{f"/v1/{name}": (body, partial(encoders.answer, name)) for name, body in encoders.SURFACES.items()},
}
