"""A connection during its TLS handshake. The event loop's own TLS server would hide it until that ends."""

import asyncio
import socket
import ssl
from collections.abc import Callable

from sr_service.http.connection_table import ConnectionTable
from sr_service.http.errors import ApiError


class Handshake(asyncio.Protocol):
    """Holds a place in the table, and then hands the socket to the protocol that `new_connection` makes."""

    def __init__(
        self,
        table: ConnectionTable,
        seconds: float,
        context: ssl.SSLContext,
        new_connection: Callable[[], asyncio.Protocol],
    ) -> None:
        self._table = table
        self._seconds = seconds
        self._context = context
        self._new_connection = new_connection

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # `start_tls` would begin only after the plain transport had read the client's first bytes.
        # So a copy of the socket gets a transport of its own.
        try:
            self._socket: socket.socket = transport.get_extra_info("socket").dup()
        finally:
            transport.close()
        self._task = asyncio.create_task(self._shake_hands())
        self._task.add_done_callback(self._finish)
        self._table.add(self)

    def evict(self, error: ApiError) -> None:
        self._task.cancel()

    async def _shake_hands(self) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(
            self._new_connection, self._socket, ssl=self._context, ssl_handshake_timeout=self._seconds
        )

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._table.remove(self)
        if task.cancelled() or task.exception():
            self._socket.close()
