"""One chat model's generations, which advance together a step at a time."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextvars import Context

from sr_packs.chat.batch import Batch
from sr_packs.chat.sequence_group import Delta, SequenceGroup
from sr_service.config.queue_limits import QueueLimits

Step = Callable[[Batch, Sequence[SequenceGroup]], Awaitable[list[Delta]]]


# A request's deltas. Each of its groups ends with `None`, or with the error that stopped it.
_Inbox = asyncio.Queue[Delta | Exception | None]


class GenerationScheduler:
    """Steps all live sequence groups as one batch, and hands each delta to the request that waits for it."""

    def __init__(self, new_batch: Callable[[], Batch], step: Step, limits: QueueLimits) -> None:
        """`new_batch` gives a batch with an empty KV cache, which is dropped whenever no generation is left."""
        self._new_batch = new_batch
        self._step = step
        self._limits = limits
        self._inboxes: dict[SequenceGroup, _Inbox] = {}  # Oldest first.
        self._drain_task: asyncio.Task[None] | None = None

    async def run(self, groups: Sequence[SequenceGroup]) -> AsyncGenerator[Delta]:
        """Closing this stops its groups after the present step."""
        self._limits.require_room(_prompt_tokens(self._inboxes), _prompt_tokens(groups))
        inbox: _Inbox = asyncio.Queue()
        self._inboxes |= dict.fromkeys(groups, inbox)
        if self._drain_task is None or self._drain_task.done():
            # An empty context keeps this request's id off the log lines of a task that serves them all.
            self._drain_task = asyncio.create_task(self._drain(), context=Context())
        unfinished = len(groups)
        try:
            while unfinished:
                item = await inbox.get()
                if item is None:
                    unfinished -= 1
                elif isinstance(item, Exception):
                    raise item
                else:
                    yield item
        finally:
            for group in groups:
                self._inboxes.pop(group, None)

    async def _drain(self) -> None:
        batch = self._new_batch()
        while groups := list(self._inboxes):
            try:
                self._deliver(groups, await self._step(batch, groups))
                if not self._inboxes:  # Saving prefixes may copy them, which must not block the event loop.
                    await asyncio.to_thread(batch.release)
            except Exception as error:
                # The KV cache may be half written, so the groups in it fail. Those that waited get a new one.
                self._end(batch.running or groups, error)
                batch = self._new_batch()

    def _deliver(self, groups: Sequence[SequenceGroup], deltas: Iterable[Delta]) -> None:
        for delta in deltas:
            if delta.group in self._inboxes:
                self._inboxes[delta.group].put_nowait(delta)
        self._end(group for group in groups if not group.sequences)

    def _end(self, groups: Iterable[SequenceGroup], error: Exception | None = None) -> None:
        for group in groups:
            if group in self._inboxes:  # Its client may have left during the step.
                self._inboxes.pop(group).put_nowait(error or group.error)


def _prompt_tokens(groups: Iterable[SequenceGroup]) -> int:
    return sum(len(group.rules.prompt) for group in groups)
