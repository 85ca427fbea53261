"""Limits the concurrent calls to a store, so that a burst waits for a connection instead of failing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

MAX_CONCURRENT_CALLS = 32


class CallGate:
    def __init__(self) -> None:
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        self._timeout_count = 0

    @asynccontextmanager
    async def acquire(self, timeout_seconds: float) -> AsyncIterator[None]:
        """`timeout_seconds` excludes the time in the queue. A timeout also fails the calls queued behind it."""
        initial_timeout_count = self._timeout_count
        async with self._semaphore:
            if self._timeout_count != initial_timeout_count:
                raise TimeoutError
            try:
                async with asyncio.timeout(timeout_seconds):
                    yield
            except TimeoutError:
                self._timeout_count += 1
                raise
