"""Applying a `HostPolicy` to a whole application, its unknown routes included."""

from collections.abc import Callable
from typing import Any

import msgspec
from litestar.response.base import ASGIResponse

from sr_service.http.hosts import HostPolicy


class HostCheck:
    """An ASGI application that answers 403 for `app` if the policy refuses a request."""

    def __init__(
        self,
        app: Any,
        policy: HostPolicy,
        error_body: Callable[[str, str], object],
        requires_key: Callable[[], bool] = lambda: False,
    ) -> None:
        """`error_body` takes the path and the message. A foreign page has no key, so `requires_key` skips the check."""
        self._requires_key = requires_key
        self._app = app
        self._policy = policy
        self._error_body = error_body

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        app = self._app
        if scope["type"] == "http" and not self._requires_key() and (message := self._policy.refusal(scope["headers"])):
            body = msgspec.json.encode(self._error_body(scope["path"], message))
            app = ASGIResponse(body=body, status_code=403, media_type="application/json")
        await app(scope, receive, send)
