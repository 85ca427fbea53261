"""The worker's HTTP application: its status routes, and the way to its inference routes."""

from importlib import resources

from litestar import Litestar, Response, get, post
from litestar.exceptions import HTTPException
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp
from prometheus_client import generate_latest

from sr_service import console
from sr_service.api.errors import WorkerError
from sr_service.api.inference_route import InferenceRoute
from sr_service.api.routes import ROUTES
from sr_service.engine import model_cards
from sr_service.engine.request_context import Reply
from sr_service.engine.worker import Worker
from sr_service.http import logs
from sr_service.http.bodies import AnyRequest
from sr_service.http.body_budget import BodyBudget
from sr_service.http.host_check import HostCheck
from sr_service.http.hosts import HostPolicy, split_names
from sr_service.http.shortcut import Application, Shortcut


def create_app(worker: Worker, address: str | None) -> Application:
    """`address` is the one that the worker is bound to, or `None` if another server owns the port."""
    process = worker.plan.process
    if process.uds:
        return _routes(worker)  # No browser can reach a Unix socket.
    policy = HostPolicy(address, split_names(process.allowed_hosts))
    return HostCheck(_routes(worker), policy, lambda path, message: WorkerError(message).body_for(path))


def _routes(worker: Worker) -> Shortcut:
    budget = BodyBudget(worker.plan.max_buffered_bytes)

    @get("/health")
    async def health() -> Response[Reply]:
        fields = model_cards.health([model.card for model in worker.models])
        return Response(fields, status_code=200 if fields["status"] == "ready" else 503)

    @get("/health/live")
    async def live() -> Response[Reply]:
        fields = {"api_version": model_cards.API_VERSION, "status": "alive"}
        if stalled := [model.reason for model in worker.models if model.stalled]:
            return Response(fields | {"status": "stalled", "reason": stalled[0]}, status_code=503)
        return Response(fields)

    @get("/v1/models")
    async def models(request: AnyRequest) -> Response[Reply]:
        cards = [model.card for model in worker.models]
        process = worker.plan.process
        fields = {
            "object": "list",
            "api_version": model_cards.API_VERSION,
            "data": cards,
            "limits": {"max_bundle_tasks": process.max_bundle_tasks, "max_request_bytes": process.max_request_bytes},
            "models": model_cards.system_one_listing(cards),
        }
        return Response(fields, headers=logs.identify(request.headers))

    @get("/metrics", media_type="text/plain; version=0.0.4")
    async def metrics() -> bytes:
        return generate_latest(worker.metrics.registry)

    @get("/openapi.yaml", media_type="application/yaml")
    async def openapi() -> bytes:
        return resources.files(__package__).joinpath("openapi.yaml").read_bytes()

    inference = {path: InferenceRoute(worker, budget, path) for path in ROUTES}
    handlers = [_handler(path, route) for path, route in inference.items()]
    app = Litestar(
        [*handlers, health, live, models, metrics, openapi, console.route(status="v1/models", asking="v1")],
        exception_handlers={404: _no_such_route, 405: _no_such_route},
        logging_config=None,
        openapi_config=None,
    )
    return Shortcut(app, inference)


def _handler(path: str, route: Application) -> HTTPRouteHandler:
    @post(path)
    async def handler() -> ASGIApp:
        return route

    return handler


def _no_such_route(request: AnyRequest, error: HTTPException) -> Response[Reply]:
    path = request.scope["path"]
    refusal = WorkerError(f"there is no route {request.method} {path[:80]}; /openapi.yaml lists them")
    return Response(refusal.body_for(path), status_code=error.status_code, headers=error.headers)
