"""The operator's two ports: status, traffic, previews and the console, and metrics."""

import ipaddress
from collections.abc import Callable
from typing import Any

from litestar import Litestar, Response, get, post
from litestar.params import FromQuery
from prometheus_client import generate_latest

from sr_packs.errors import RequestError, brief
from sr_router.config.management import READ_CONFIG, READ_STATUS, READ_TRAFFIC, RELOAD
from sr_router.errors import RouterError
from sr_router.server import management_guard, playground, preview, probed_status
from sr_router.server.front_end import FrontEnd
from sr_router.server.playground import json_body
from sr_service import console
from sr_service.http.bodies import AnyRequest
from sr_service.http.body_budget import BodyBudget


def management_app(front: FrontEnd, budget: BodyBudget, reload: Callable[[], None]) -> Litestar:
    @get("/startup-status", permission=READ_STATUS)
    async def status(probe: FromQuery[bool] = False) -> dict[str, Any]:
        return await probed_status.of(front) if probe else front.status()

    @get("/api/v1/inventory/model-runtime", permission=READ_CONFIG)
    async def inventory() -> dict[str, Any]:
        return {"deployments": front.current.fleet.describe()}

    @get("/api/v1/config/hash", permission=READ_CONFIG)
    async def config_hash() -> dict[str, Any]:
        return {"hash": front.current.plan.config_hash, "version": front.current.version}

    @get("/api/v1/traffic", permission=READ_TRAFFIC)
    async def traffic(request: AnyRequest) -> dict[str, Any]:
        after = request.query_params.get("after", "0")
        if not (after.isdecimal() and len(after) < 20):
            message = f"after is {brief(after)}; give the now.number of an earlier reply, or leave it out"
            raise RouterError(400, "invalid_request", message, "after")
        return front.traffic.report(int(after), front.current.prices)

    @post("/api/v1/config/reload", status_code=202, permission=RELOAD)
    async def start_reload(request: AnyRequest) -> dict[str, Any]:
        # Like SIGHUP, it is for this machine only, even where the port is open to the network.
        if not (request.client and ipaddress.ip_address(request.client.host).is_loopback):
            raise RouterError(403, "forbidden", "only this machine may ask for a reload; call 127.0.0.1")
        reload()
        return {"config_version": front.current.version}

    @post("/api/v1/routing/preview", status_code=200)
    async def explain(request: AnyRequest) -> dict[str, Any]:
        async with json_body(request, budget) as fields:
            with front.current.held() as snapshot:
                if snapshot.router is None:
                    raise RouterError(404, "no_route", "Engine mode routes nothing; start without -e")
                return await preview.explain(snapshot.router, fields)

    return Litestar(
        [
            status,
            inventory,
            config_hash,
            traffic,
            start_reload,
            explain,
            playground.route(front, budget),
            console.route("startup-status?probe=true", playground.PATH),
        ],
        guards=[management_guard.guard(front)],
        exception_handlers={RouterError: _refuse, RequestError: _refuse},
        logging_config=None,
        openapi_config=None,
    )


def _refuse(_: object, error: RouterError | RequestError) -> Response[dict[str, Any]]:
    error = error if isinstance(error, RouterError) else RouterError.of(error)
    challenge = {"www-authenticate": "Bearer"} if error.status == 401 else {}
    return Response(error.body, status_code=error.status, headers=error.headers | challenge)


def metrics_app(front: FrontEnd) -> Litestar:
    @get("/metrics", media_type="text/plain; version=0.0.4")
    async def metrics() -> bytes:
        return generate_latest(front.metrics.registry)

    return Litestar([metrics], logging_config=None, openapi_config=None)
