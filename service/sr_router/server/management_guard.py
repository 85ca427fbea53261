"""Who may call which route of the management port."""

from collections.abc import Awaitable, Callable
from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from sr_router.config.management import ASK_MODELS
from sr_router.errors import RouterError
from sr_router.server.exchange import offered_keys
from sr_router.server.front_end import FrontEnd

_Connection = ASGIConnection[Any, Any, Any, Any]


def guard(front: FrontEnd) -> Callable[[_Connection, BaseRouteHandler], Awaitable[None]]:
    """A route names its `permission`. One that does not is taken to reach a model, so none is open by oversight."""

    async def check(connection: _Connection, route: BaseRouteHandler) -> None:
        if route.paths == {"/"}:
            return  # The page holds no data, and it is what asks for the key.
        permission = route.opt.get("permission", ASK_MODELS)
        snapshot = front.current
        keys = snapshot.accepted_management_keys(offered_keys(connection.headers))
        if keys and not any(key.allows(permission) for key in keys):
            message = f"the role {keys[0].role} lacks {permission}; use another key, or add that to the role"
            raise RouterError(403, "permission_denied", message)
        if permission == ASK_MODELS and snapshot.management_access.playground_off:
            raise RouterError(403, "playground_off", snapshot.management_access.playground_off)

    return check
