"""How Uvicorn is set up, for the worker and the front end alike."""

import asyncio
import ssl
import sys
from functools import partial
from typing import Any

import uvicorn

from sr_service.http.connection import Connection
from sr_service.http.connection_table import ConnectionTable
from sr_service.http.handshake import Handshake
from sr_service.http.sockets import BACKLOG

_KEEP_ALIVE_SECONDS = 75  # Longer than clients keep idle connections (typesafe-sdk: 30).


def server_config(
    app: Any, table: ConnectionTable, receive_seconds: float, grace_seconds: float, tls: ssl.SSLContext | None = None
) -> uvicorn.Config:
    # `Handshake` moves a socket to a new transport, which Windows' event loop cannot do. There the loop shakes hands.
    loop_does_tls = sys.platform == "win32"

    def new_protocol(**uvicorn_arguments: Any) -> asyncio.Protocol:
        new_connection = partial(Connection, table, receive_seconds, **uvicorn_arguments)
        return Handshake(table, receive_seconds, tls, new_connection) if tls and not loop_does_tls else new_connection()

    # Uvicorn's annotations ask for a class and for whole seconds, though it needs neither.
    options: dict[str, Any] = {"http": new_protocol, "timeout_graceful_shutdown": grace_seconds}
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        backlog=BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        log_config=None,
        access_log=False,
        server_header=False,
        **options,
    )
    if loop_does_tls:
        config.load()
        config.ssl = tls
    return config
