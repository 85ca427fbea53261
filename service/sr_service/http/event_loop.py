"""The event loop that servers run on, and the signals that reach it. Both differ on Windows."""

import asyncio
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from typing import Any

if sys.platform == "win32":
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)

    _ACCEPT_AGAIN_SECONDS = 0.01  # So that a lasting fault, such as a lack of sockets, does not take a whole core.

    class _Proactor(asyncio.IocpProactor):
        """Python's own closes the listening socket if a client leaves while it is being accepted (CPython 93821)."""

        def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
            return asyncio.ensure_future(self._accept_one_that_stays(listener))

        async def _accept_one_that_stays(self, listener: socket.socket) -> Any:
            while True:
                try:
                    return await super().accept(listener)
                except OSError:  # The codes for a client that left are many, and asyncio logs the error itself.
                    if listener.fileno() == -1:
                        raise
                    await asyncio.sleep(_ACCEPT_AGAIN_SECONDS)

    def run(main: Coroutine[Any, Any, None]) -> None:
        with asyncio.Runner(loop_factory=lambda: asyncio.ProactorEventLoop(_Proactor())) as runner:
            runner.run(main)

    def on_signal(number: int, callback: Callable[[], object]) -> None:
        loop = asyncio.get_running_loop()

        def hand_to_loop(*_: object) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(callback)

        signal.signal(number, hand_to_loop)

else:
    import uvloop

    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

    def run(main: Coroutine[Any, Any, None]) -> None:
        uvloop.run(main)  # Takes a quarter off what HTTP adds to a short request.

    def on_signal(number: int, callback: Callable[[], object]) -> None:
        asyncio.get_running_loop().add_signal_handler(number, callback)
