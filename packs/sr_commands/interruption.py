"""How a command ends when it is stopped, or when the reader of its output goes away."""

import functools
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from sr_commands import status

Main = Callable[[Sequence[str] | None], int]

_CLEAN_UP_SECONDS = 5


class _Interrupt:
    """Raises `KeyboardInterrupt`, and then lets the clean-up run undisturbed for a while.

    A second signal is usual: a terminal sends Ctrl-C to an exporter, and so does the server that started it.
    """

    def __init__(self) -> None:
        self.raised_at: float | None = None

    def __call__(self, *_: object) -> None:
        now = time.monotonic()
        if self.raised_at is None or now - self.raised_at > _CLEAN_UP_SECONDS:
            self.raised_at = now
            raise KeyboardInterrupt


@contextmanager
def stop_signals_go_to(handler: Callable[..., None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def interruptible(command: str) -> Callable[[Main], Callable[..., int]]:
    """Decorates a command's `main`, so that a signal unwinds it and gives a status instead of a traceback."""

    def decorate(main: Main) -> Callable[..., int]:
        @functools.wraps(main)
        def run(argv: Sequence[str] | None = None) -> int:
            interrupt = _Interrupt()
            with stop_signals_go_to(interrupt):
                try:
                    return main(argv)
                except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
                    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                    return status.READER_GONE
                except BaseException as error:
                    # A library may turn the interrupt into an error of its own, as a failed import does.
                    if interrupt.raised_at is None and not isinstance(error, KeyboardInterrupt):
                        raise
                    print(f"{command}: interrupted; nothing was left half made", file=sys.stderr)
                    return status.INTERRUPTED

        return run

    return decorate
