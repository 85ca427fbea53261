"""A managed worker's loopback port, where it cannot have a Unix socket.

Any user of the machine can connect to a port, so the worker answers only calls that carry its secret.
It gives the front end both on its standard output, which is a pipe between the two.
"""

import os
import secrets
from dataclasses import dataclass
from typing import Any

HOST = "127.0.0.1"

_HEADER = "x-sr-worker-secret"
_STANDARD_OUTPUT = 1
_STANDARD_ERROR = 2
_REFUSAL = b'{"error":{"code":"forbidden","message":"this worker belongs to a front end; call one of its listeners"}}'


@dataclass(frozen=True)
class PrivatePort:
    number: int
    secret: str

    @classmethod
    def announce(cls, number: int) -> "PrivatePort":
        """The worker's side."""
        port = cls(number, secrets.token_hex())
        os.write(_STANDARD_OUTPUT, f"{port.number} {port.secret}\n".encode())
        os.dup2(_STANDARD_ERROR, _STANDARD_OUTPUT)  # Nothing reads the pipe after that line, so it could fill up.
        return port

    @classmethod
    def parse(cls, line: bytes) -> "PrivatePort | None":
        """The front end's side. `None` if the line is something else that was printed."""
        match line.split():
            case [number, secret] if number.isdigit() and len(secret) == len(secrets.token_hex()):
                return cls(int(number), secret.decode())
        return None

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.number}"

    @property
    def headers(self) -> dict[str, str]:
        return {_HEADER: self.secret}


class SecretCheck:
    """An ASGI application that answers 403 for `app`, unless a request has the port's secret."""

    def __init__(self, app: Any, port: PrivatePort) -> None:
        self._app = app
        self._secret = port.secret.encode()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        given = dict(scope["headers"]).get(_HEADER.encode(), b"")
        if secrets.compare_digest(given, self._secret):
            await self._app(scope, receive, send)
            return
        await send({"type": "http.response.start", "status": 403, "headers": [(b"content-type", b"application/json")]})
        await send({"type": "http.response.body", "body": _REFUSAL})
