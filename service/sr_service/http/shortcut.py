"""Taking the busiest routes past Litestar, whose routing and replies a short call would notice."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

Application = Callable[[Any, Any, Any], Awaitable[None]]

_PLAIN_HOST = re.compile(rb"[\w.:\[\]-]*")


class Shortcut:
    """An ASGI application that hands a plain POST straight to its route.

    `app` must have the same routes. It gets whatever needs judging: another method, another spelling of the path, or an
    odd `Host`.
    """

    def __init__(self, app: Application, posts: Mapping[str, Application]) -> None:
        self._app = app
        self._posts = posts

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        app = self._app
        if _is_plain_post(scope):
            app = self._posts.get(scope["path"], app)
        await app(scope, receive, send)


def _is_plain_post(scope: Any) -> bool:
    if scope.get("method") != "POST" or scope.get("root_path"):
        return False
    return all(_PLAIN_HOST.fullmatch(value) for name, value in scope["headers"] if name == b"host")
