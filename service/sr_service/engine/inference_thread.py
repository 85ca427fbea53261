"""The thread that runs the forward passes of one device, one at a time."""

import asyncio
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")
_Turn = tuple[Callable[[], Any], asyncio.Future[Any]]


class InferenceThread:
    """Runs work first come, first served.

    An executor would do, but a short call notices its second future and its locks. It also wakes the event loop while
    it still needs the GIL, so the loop goes back to sleep.
    """

    def __init__(self) -> None:
        self._turns: SimpleQueue[_Turn | None] = SimpleQueue()
        thread = Thread(target=_serve, args=[self._turns], name="inference", daemon=True)
        thread.start()
        weakref.finalize(self, _stop, self._turns, thread)  # Also at exit, which must not tear down a running graph.

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Cancelling the result drops work that has not started."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._turns.put((work, result))
        return result


def _serve(turns: SimpleQueue[_Turn | None]) -> None:
    while turn := turns.get():
        _take(*turn)
        del turn  # Else its rows and outputs would stay in memory until the next.


def _take(work: Callable[[], T], result: asyncio.Future[T]) -> None:
    if result.cancelled():
        return
    try:
        value = work()
    except BaseException as error:  # A panic in the tokenizer is no `Exception`, and the thread must outlive it.
        _deliver(result, result.set_exception, error)
    else:
        _deliver(result, result.set_result, value)


def _deliver(result: asyncio.Future[Any], setter: Callable[[T], None], outcome: T) -> None:
    def settle() -> None:
        if not result.cancelled():
            setter(outcome)

    with suppress(RuntimeError):  # The loop has closed, so nobody waits.
        result.get_loop().call_soon_threadsafe(settle)


def _stop(turns: SimpleQueue[_Turn | None], thread: Thread) -> None:
    turns.put(None)
    with suppress(RuntimeError):  # The garbage collector may call this on the thread itself.
        thread.join()
