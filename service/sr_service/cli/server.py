"""Running a worker until it is told to stop."""

import asyncio
import logging
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path
from threading import Thread

from sr_commands import status
from sr_commands.scripts import exit_now
from sr_service.cli.threads import without_waiting_for_threads
from sr_service.config.plan import Plan
from sr_service.engine import student_check
from sr_service.engine.worker import Worker
from sr_service.http import event_loop
from sr_service.http.connection_table import ConnectionTable
from sr_service.http.private_port import PrivatePort, SecretCheck
from sr_service.http.sockets import listen

log = logging.getLogger(__name__)


def serve(plan: Plan, supervised: bool = False) -> int:
    """Serve while the models load. Returns the exit status: 1 if none of them could."""
    process = plan.process
    if supervised:
        Thread(target=_end_with, args=[_take_standard_input()], daemon=True).start()
        logging.getLogger("sr_service.api.inference_route").setLevel(
            logging.WARNING
        )  # The front end logs each request.
    plan.log()
    worker = Worker(plan)
    with listen(process.host, process.port, Path(process.uds) if process.uds else None) as listener:
        private_port = PrivatePort.announce(listener.getsockname()[1]) if supervised and not process.uds else None
        event_loop.run(without_waiting_for_threads(_serve(worker, listener, private_port)))
    if any(model.pass_started for model in worker.models):
        log.error("A pass outlasted --shutdown-grace-seconds, and is abandoned")
        exit_now(status.PASS_ABANDONED)
    if any(model.status == "loading" for model in worker.models):
        exit_now(status.OK)
    return status.FAILED if worker.all_failed else status.OK


def _take_standard_input() -> int:
    """On Windows, loading a library can hang for as long as a thread is reading the standard input itself."""
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return pipe


def _end_with(pipe: int) -> None:
    """The front end holds the other end of the pipe, so the worker ends even if the front end is killed."""
    while os.read(pipe, 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


async def _serve(worker: Worker, listener: socket.socket, private_port: PrivatePort | None) -> None:
    loading = asyncio.create_task(worker.load())
    await asyncio.sleep(0)
    # Imported once the first model is loading on another core: they take a tenth of the time to the first answer.
    import uvicorn

    from sr_service.api.app import create_app
    from sr_service.http.serving import server_config

    process = worker.plan.process
    app = create_app(worker, process.host)
    if private_port:
        app = SecretCheck(app, private_port)
    table = ConnectionTable(descriptors_each=1)
    server = uvicorn.Server(server_config(app, table, process.receive_timeout_seconds, process.shutdown_grace_seconds))

    def stop(*_: object) -> None:
        server.should_exit = True

    def stop_if_all_failed(_: object) -> None:
        if worker.all_failed:
            stop()

    loading.add_done_callback(stop_if_all_failed)
    # Uvicorn raises these again once it has drained. Handled, they leave the exit status at 0.
    for number in event_loop.STOP_SIGNALS:
        signal.signal(number, stop)
    await server.serve([listener])
    await student_check.stop(worker)
    loading.cancel()
    with suppress(asyncio.CancelledError):
        await loading
