"""Keeping one managed worker running."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sr_packs.errors import PackError
from sr_router.deployments.replica import Replica
from sr_service.http.private_port import PrivatePort

_FIRST_BACKOFF_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 60.0
_STEADY_SECONDS = 120.0  # A worker that ran for this long starts its backoff afresh.
_POLL_SECONDS = 0.5
_STOP_SECONDS = 10
_HUNG_SECONDS = 60  # Unreachable or stalled for this long after having been ready.
_FALSE_STARTS = 3

# Otherwise a Ctrl-C would stop a worker before the calls in flight are answered.
_APART_FROM_TERMINAL: dict[str, Any]
if sys.platform == "win32":
    _APART_FROM_TERMINAL = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    _APART_FROM_TERMINAL = {"start_new_session": True}


class Supervisor:
    """Runs a replica's process, and starts it again, with a backoff, when it ends or hangs."""

    def __init__(
        self,
        replica: Replica,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        export: Callable[[], Awaitable[None]],
        on_restart: Callable[[], None],
    ) -> None:
        self.pid: int | None = None
        self.restarts = 0
        self._replica = replica
        self._arguments = arguments
        self._environment = environment
        self._export = export
        self._on_restart = on_restart
        self._exits = 0
        self._was_ready = False

    @property
    def hopeless(self) -> bool:
        """It keeps failing without ever having been ready."""
        return not self._was_ready and self._exits >= _FALSE_STARTS

    async def run(self) -> None:
        replica = self._replica
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            started = time.monotonic()
            replica.watched = False
            try:
                await self._export()
                reason = await self._run_worker()
            except (PackError, OSError) as error:
                reason = str(error)
            if time.monotonic() - started > _STEADY_SECONDS:
                backoff = _FIRST_BACKOFF_SECONDS
            self._exits += 1
            replica.watched = False
            replica.report("restarting", reason)
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)
            self.restarts += 1
            self._on_restart()

    async def _run_worker(self) -> str:
        """Run the process to its end, and say why it ended."""
        # The worker ends when its standard input closes, so it cannot outlive this process, even after a SIGKILL.
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-Pm", "sr_service", "--supervised", *self._arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=None if self._replica.endpoint else asyncio.subprocess.PIPE,
            env=self._environment,
            **_APART_FROM_TERMINAL,
        )
        self.pid = child.pid
        exited = asyncio.ensure_future(child.wait())
        try:
            if child.stdout:
                self._replica.private_port = await _announced_port(child.stdout)
            failure = await self._monitor(child, exited)
            return failure or f"the worker ended with status {child.returncode}; the log has its message"
        finally:
            self.pid = None
            self._replica.private_port = None  # Another program may take the port now.
            with suppress(ProcessLookupError):
                child.terminate()
                if not await _finishes_within(exited, _STOP_SECONDS):
                    child.kill()
            await exited

    async def _monitor(self, child: asyncio.subprocess.Process, exited: asyncio.Future[int]) -> str | None:
        """Wait for the worker to end, and kill it if it hangs. Returns its failure, if one was seen."""
        replica = self._replica
        last_ready = None
        failure = None
        while not await _finishes_within(exited, _POLL_SECONDS):
            if replica.state == "failed":
                failure = replica.reason
            if replica.state == "ready":
                last_ready = time.monotonic()
                replica.watched = True
                self._was_ready = True
            elif last_ready and time.monotonic() - last_ready > _HUNG_SECONDS:
                child.kill()
                failure = f"it was {replica.state} for {_HUNG_SECONDS} s"
        return failure


async def _announced_port(output: asyncio.StreamReader) -> PrivatePort | None:
    """`None` if the worker ends before it listens."""
    async for line in output:
        if port := PrivatePort.parse(line):
            return port
    return None


async def _finishes_within(future: asyncio.Future[int], seconds: float) -> bool:
    done, _ = await asyncio.wait([future], timeout=seconds)
    return bool(done)
