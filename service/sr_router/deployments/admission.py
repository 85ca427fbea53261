"""`admission`: a cap on a deployment's calls at once, with a queue before it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from sr_router.errors import RouterError
from sr_router.metrics import Metrics
from sr_router.schema.section import Count, Section, Size


class Admission(Section):
    max_concurrency: Count
    max_queue: Size = 0
    queue_timeout_ms: Size = 0  # 0 is none.
    on_overflow: Literal["shed", "wait", "fail_open"] = "shed"  # When the slots and the queue are both full.


class AdmissionGate:
    """Hands out one deployment's slots in the order of asking. A semaphore will not do: a reload changes its size."""

    def __init__(self, deployment: str, metrics: Metrics) -> None:
        self._deployment = deployment
        self._metrics = metrics
        self._rules: Admission | None = None
        self._waiting: deque[asyncio.Future[None]] = deque()
        self.running = 0

    @property
    def queued(self) -> int:
        return len(self._waiting)

    def configure(self, rules: Admission | None) -> None:
        """`None` admits every call. Calls under way keep their slots, and count against the new cap."""
        self._rules = rules
        self._admit_waiting()

    @asynccontextmanager
    async def slot(self, seconds: float | None = None) -> AsyncIterator[None]:
        """Waits at most `seconds` for one. Raises `RouterError` if the call is refused."""
        has_slot = await self._take(seconds)
        try:
            yield
        finally:
            if has_slot:
                self._release()

    @property
    def _has_room(self) -> bool:
        return self._rules is None or self.running < self._rules.max_concurrency

    async def _take(self, seconds: float | None) -> bool:
        """False if the call is to run without a slot."""
        rules = self._rules
        if rules is None or self._has_room:
            self.running += 1
            return True
        if self.queued >= rules.max_queue:
            if rules.on_overflow == "fail_open":
                return False
            if rules.on_overflow == "shed":
                raise self._refusal("queue_full", "has as many calls as it admits")
        limits = [limit for limit in (seconds, rules.queue_timeout_ms / 1000) if limit]
        try:
            async with asyncio.timeout(min(limits, default=None)):
                await self._wait_in_queue()
        except TimeoutError as error:
            raise self._refusal("queue_timeout", "had no room for this call in time") from error
        return True

    async def _wait_in_queue(self) -> None:
        turn: asyncio.Future[None] = asyncio.Future()
        self._waiting.append(turn)
        try:
            await asyncio.shield(turn)  # Shielded, so that a turn is done only if it was given a slot.
        except asyncio.CancelledError:
            if turn.done():
                self._release()
            else:
                self._waiting.remove(turn)
            raise

    def _release(self) -> None:
        self.running -= 1
        self._admit_waiting()

    def _admit_waiting(self) -> None:
        while self._waiting and self._has_room:
            self.running += 1
            self._waiting.popleft().set_result(None)

    def _refusal(self, reason: str, problem: str) -> RouterError:
        self._metrics.admission_refusals.labels(self._deployment, reason).inc()
        return RouterError(429, "overloaded", f"{self._deployment} {problem}; try again shortly")
