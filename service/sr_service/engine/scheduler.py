"""One model's queue: admission, merging rows into forward passes, and deadlines.

It knows rows and token counts, never prompts. All of it runs on the event loop; only `forward` does not.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from itertools import islice

from sr_packs.errors import RequestError
from sr_packs.model import Row, batch_size
from sr_providers import Array
from sr_service.config.queue_limits import QueueLimits


@dataclass(eq=False)
class Work:
    """One call's rows. When it is done, `outputs` is shorter than `rows` only if the deadline passed."""

    rows: Sequence[Row]
    tokens_left: int
    deadline: float
    due: float
    done: asyncio.Future[None]
    outputs: list[Array] = field(default_factory=list)
    forward_seconds: float = 0.0
    running: bool = False
    alone: bool = False  # A pass that it shared has failed.

    def finish(self, error: Exception | None = None) -> None:
        if not self.done.done():
            if error:
                self.done.set_exception(error)
            else:
                self.done.set_result(None)

    def expire(self) -> None:
        if not self.running:  # A pass is never interrupted, and its results are worth the wait.
            self.finish()

    @property
    def waiting(self) -> Sequence[Row]:
        return self.rows[len(self.outputs) :]


class Scheduler:
    """Holds the admitted calls of one model, and chooses the rows of each forward pass."""

    def __init__(self, forward: Callable[[Sequence[Row]], Awaitable[list[Array]]], limits: QueueLimits) -> None:
        self._forward = forward
        self._limits = limits
        self._queue: list[Work] = []
        self._calls = 0  # Admitted and unanswered: queued, or still being tokenized.
        self._changed = asyncio.Event()
        self._drain_task: asyncio.Task[None] | None = None
        self._seconds_per_token = 0.001
        self.jobs = 0

    @contextmanager
    def admit(self, jobs: int) -> Iterator[None]:
        """Hold places for a call's jobs, all or none, from before it is tokenized until it is answered."""
        if jobs > self._limits.max_queue:
            raise RequestError(
                f"the request has {jobs} states, and the queue holds {self._limits.max_queue} (--max-queue); "
                "split the request, or raise that limit",
                code="request_too_large",
            )
        if self.jobs + jobs > self._limits.max_queue:
            raise RequestError(
                f"{self.jobs} jobs are waiting, and {jobs} more would pass --max-queue "
                f"({self._limits.max_queue}); try again shortly, or send fewer at once",
                code="overloaded",
            )
        self.jobs += jobs
        self._calls += 1
        try:
            yield
        finally:
            self.jobs -= jobs
            self._calls -= 1
            self._changed.set()

    async def run(self, rows: Sequence[Row], deadline: float = math.inf) -> Work:
        """Run an admitted call's rows. Cancelling this drops those that have not started."""
        tokens = sum(row.tokens for row in rows)
        self._limits.require_room(sum(work.tokens_left for work in self._queue), tokens)
        # Calls run in the order in which they would end if each ran alone from its arrival. So a short call
        # overtakes a long one, and a long one cannot starve, because later arrivals are due ever later.
        due = time.monotonic() + tokens * self._seconds_per_token
        loop = asyncio.get_running_loop()
        work = Work(rows, tokens, deadline, due, loop.create_future())
        if not rows:
            return work
        self._queue.append(work)
        self._changed.set()
        if self._drain_task is None or self._drain_task.done():
            # An empty context keeps this request's id off the log lines of a task that serves them all.
            self._drain_task = asyncio.create_task(self._drain(), context=Context())
        timer = loop.call_later(deadline - time.monotonic(), work.expire) if deadline < math.inf else None
        try:
            await work.done
        finally:
            self._queue.remove(work)
            if timer:
                timer.cancel()
        return work

    async def _drain(self) -> None:
        while any(not work.done.done() for work in self._queue):
            if self._calls > len(self._queue):
                await self._wait_for_arrivals()
            now = time.monotonic()
            for work in self._queue:
                if now >= work.deadline:
                    work.finish()
            if batch := self._next_batch():
                await self._run_batch(batch)

    async def _wait_for_arrivals(self) -> None:
        """Wait out the window only while another call is on its way."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._limits.batch_window_ms / 1000):
                while self._calls > len(self._queue):
                    self._changed.clear()
                    await self._changed.wait()

    def _next_batch(self) -> list[tuple[Work, Row]]:
        unfinished = [work for work in self._queue if not work.done.done()]
        works = sorted(unfinished, key=lambda work: work.due)
        retrying_alone = bool(works) and works[0].alone
        works = works[:1] if retrying_alone else [work for work in works if not work.alone]
        limits = self._limits
        waiting = ((work, row) for work in works for row in work.waiting)
        candidates = list(islice(waiting, limits.max_num_seqs))
        size = batch_size((row for _, row in candidates), limits.max_num_seqs, limits.max_num_batched_tokens)
        return candidates[:size]

    async def _run_batch(self, batch: list[tuple[Work, Row]]) -> None:
        rows = [row for _, row in batch]
        works = {work for work, _ in batch}
        started = time.monotonic()
        for work in works:
            work.running = True
        try:
            outputs = await self._forward(rows)
        except Exception as error:
            # Whose rows were at fault is unknown, so each call of a shared pass gets one more try by itself.
            for work in works:
                work.running = False
                work.alone = True
                if len(works) == 1:
                    work.finish(error)
            return
        seconds = time.monotonic() - started
        latest = seconds / sum(row.tokens for row in rows)
        self._seconds_per_token += (latest - self._seconds_per_token) / 4  # A moving average.
        for (work, row), output in zip(batch, outputs, strict=True):
            work.outputs.append(output)
            work.tokens_left -= row.tokens
        for work in works:
            work.running = False
            work.forward_seconds += seconds
            if not work.waiting:
                work.finish()
