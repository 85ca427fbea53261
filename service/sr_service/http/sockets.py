"""Opening the socket that a server listens on."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sr_service.errors import StartError

log = logging.getLogger(__name__)

BACKLOG = 4096  # A burst waits here for its refusal, instead of being dropped by the kernel.

HAS_UNIX_SOCKETS = sys.platform != "win32"

_UNREAD_REPLY_MS = 300_000
_LONGEST_SOCKET_PATH = 103  # In bytes, on macOS. Linux takes four more.


def can_be_socket(path: str) -> bool:
    return HAS_UNIX_SOCKETS and len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH


@contextmanager
def listen(
    host: str, port: int, uds: Path | None, name: str = "", remedy: str = "--host or --port", scheme: str = "http"
) -> Iterator[socket.socket]:
    try:
        listener = _listen_unix(uds) if uds else _listen_tcp(host, port)
    except (OSError, TypeError, ValueError) as error:
        where = str(uds) if uds else f"{host}:{port}"
        flag = "--uds" if uds else remedy
        # `create_server` appends the address to the cause, and our message has it already.
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise StartError(f"cannot listen on {where}: {cause}; choose another {flag}") from error
    if uds:
        url = f"unix://{uds.absolute()}"
    else:
        url_host = f"[{host}]" if ":" in host else host
        bound_port = listener.getsockname()[1]
        url = f"{scheme}://{url_host}:{bound_port}"
    log.info("%s on %s", f"{name} is" if name else "Listening", url)
    try:
        with listener:
            yield listener
    finally:
        if uds:
            uds.unlink(missing_ok=True)


def _listen_tcp(host: str, port: int) -> socket.socket:
    ipv6 = ":" in host
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ipv6 else socket.AF_INET, backlog=BACKLOG)
    # Inherited by each connection. Without it, a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux then drops a client that has stopped reading its reply.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_REPLY_MS)
    return listener


def _listen_unix(path: Path) -> socket.socket:
    family = socket.AddressFamily["AF_UNIX"]  # By name, so that this also type-checks for Windows.
    if path.is_socket():
        with socket.socket(family) as probe:
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()  # Left by a worker that was killed.
    return socket.create_server(str(path), family=family, backlog=BACKLOG)
