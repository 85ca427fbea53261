"""Running the front end on its sockets until it is told to stop."""

import asyncio
import logging
import signal
import socket
import ssl
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn

from sr_router.config.listeners import ServerTls
from sr_router.config.management import Management
from sr_router.config.root import MetricsSettings
from sr_router.errors import RouterError
from sr_router.plan.front_end_plan import FrontPlan
from sr_router.server.exchange import MAX_BODY_BYTES
from sr_router.server.front_end import FrontEnd
from sr_router.server.listener import ListenerApp, host_policy
from sr_router.server.management import management_app, metrics_app
from sr_service.http import event_loop
from sr_service.http.body_budget import BODIES_AT_ONCE, BodyBudget
from sr_service.http.connection_table import ConnectionTable
from sr_service.http.host_check import HostCheck
from sr_service.http.serving import server_config
from sr_service.http.sockets import listen

log = logging.getLogger(__name__)

_SHUTDOWN_GRACE_SECONDS = 30


@dataclass(frozen=True)
class PortFlags:
    """The flags that apply to every port."""

    allowed_hosts: Sequence[str]
    receive_timeout_seconds: float


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # There are several servers, so none of them owns the signals.


def serve(plan: FrontPlan, compile_again: Callable[[], FrontPlan], flags: PortFlags) -> int:
    for warning in plan.problems.warnings:
        log.warning("%s", warning)
    with ExitStack() as stack:

        def bind(name: str, address: str, port: int, remedy: str, scheme: str = "http") -> socket.socket:
            return stack.enter_context(listen(address, port, None, name=name, remedy=remedy, scheme=scheme))

        sockets = [
            bind(f"The listener {listener.name}", listener.address, listener.port, "listener's port", listener.scheme)
            for listener in plan.listeners
        ]
        sockets.append(bind("Management", plan.management.bind_address, plan.management.port, "--management-port"))
        if plan.metrics.enabled:
            sockets.append(bind("Metrics", plan.metrics.bind_address, plan.metrics.port, "--metrics-port"))
        socket_folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sr-onnx-")))
        event_loop.run(_serve(plan, compile_again, flags, sockets, socket_folder))
    return 0


async def _serve(
    plan: FrontPlan,
    compile_again: Callable[[], FrontPlan],
    flags: PortFlags,
    sockets: list[socket.socket],
    socket_folder: Path,
) -> None:
    front = FrontEnd(plan, socket_folder)
    stopping = asyncio.Event()
    reloads: set[asyncio.Task[None]] = set()

    def stop_if_failed(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            stopping.set()

    def reload() -> None:
        task = asyncio.create_task(front.reload(compile_again))
        reloads.add(task)
        task.add_done_callback(reloads.discard)

    servers = _servers(front, plan, flags, reload)
    serving = [asyncio.create_task(server.serve([sock])) for server, sock in zip(servers, sockets, strict=True)]
    starting = asyncio.create_task(front.start())
    starting.add_done_callback(stop_if_failed)
    for number in event_loop.STOP_SIGNALS:
        event_loop.on_signal(number, stopping.set)
    if sys.platform != "win32":
        event_loop.on_signal(signal.SIGHUP, reload)
    try:
        await stopping.wait()
        for server in servers:
            server.should_exit = True
        await asyncio.gather(*serving)  # The workers go on until the calls in flight are answered.
    finally:
        for task in (starting, *reloads):
            task.cancel()
        await asyncio.gather(starting, *reloads, return_exceptions=True)
        await front.close()
    if not starting.cancelled():
        starting.result()  # Raises what kept the front end from starting.


def _servers(front: FrontEnd, plan: FrontPlan, flags: PortFlags, reload: Callable[[], None]) -> list[_Server]:
    """In the order of their sockets: the listeners, management, then metrics."""
    table = ConnectionTable(descriptors_each=2)  # A relayed call also has a connection to its back end.
    budget = BodyBudget(BODIES_AT_ONCE * MAX_BODY_BYTES)

    def server(app: Any, tls: ServerTls | None = None) -> _Server:
        context = _tls_context(tls) if tls else None
        return _Server(server_config(app, table, flags.receive_timeout_seconds, _SHUTDOWN_GRACE_SECONDS, context))

    def checked(app: Any, port: Management | MetricsSettings) -> HostCheck:
        def requires_key() -> bool:
            return isinstance(port, Management) and bool(front.current.management_access.keys)

        policy = host_policy(port.bind_address, *port.allowed_hosts, *flags.allowed_hosts)
        return HostCheck(
            app, policy, lambda _, message: RouterError(403, "host_not_allowed", message).body, requires_key
        )

    servers = [
        server(ListenerApp(front, listener.name, budget, flags.allowed_hosts), listener.tls)
        for listener in plan.listeners
    ]
    servers.append(server(checked(management_app(front, budget, reload), plan.management)))
    if plan.metrics.enabled:
        servers.append(server(checked(metrics_app(front), plan.metrics)))
    return servers


def _tls_context(tls: ServerTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.cert_file, tls.key_file)
    return context
