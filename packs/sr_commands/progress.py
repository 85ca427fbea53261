"""Showing that a step goes on, where there is nothing to count for a progress bar."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

_TICK_SECONDS = 0.5


@contextmanager
def working_on(step: str) -> Iterator[None]:
    """On a terminal, one line with the step and its seconds so far. A quick step shows nothing."""
    if not sys.stderr.isatty():
        yield
        return
    done = Event()
    ticking = Thread(target=_tick, args=[step, done], daemon=True)
    ticking.start()
    try:
        yield
    finally:
        done.set()
        ticking.join()


def _tick(step: str, done: Event) -> None:
    started = time.monotonic()
    line = ""
    while not done.wait(_TICK_SECONDS):
        line = f"{step}: {time.monotonic() - started:.0f} s"[: shutil.get_terminal_size().columns - 1]
        print(line, end="\r", file=sys.stderr, flush=True)  # From the start of the line, a log's message covers it.
    if line:
        print(" " * len(line), end="\r", file=sys.stderr, flush=True)
