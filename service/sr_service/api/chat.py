"""`/v1/chat/completions` and `/v1/completions`, whole or streamed."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from sr_packs.chat.model import Generator
from sr_packs.chat.params import check_ranges, refusal
from sr_packs.chat.sequence_group import Delta
from sr_service.api.contract import CHAT
from sr_service.api.errors import WorkerError
from sr_service.engine.request_context import Reply, RequestContext
from sr_service.engine.worker import Worker
from sr_service.http.cache_partition import derive_cache_salt
from sr_service.http.errors import CLIENT_GONE
from sr_service.http.sse import DONE, event

_GRAMMAR_FIELDS = ("response_format", "structured_outputs", "tools")


@dataclass
class Streamed:
    """A reply whose first chunk is made, so that any earlier failure still gets its status."""

    first: Reply
    rest: AsyncGenerator[Reply]
    outcome: int = CLIENT_GONE  # For the metrics and the log, since the status line said 200.

    async def events(self) -> AsyncGenerator[bytes]:
        yield event(self.first)
        try:
            async for chunk in self.rest:
                yield event(chunk)
            self.outcome = 200
        except Exception as error:
            failure = WorkerError.of(error)
            self.outcome = failure.status
            yield event(failure.body_for(CHAT))
        yield DONE


async def answer(path: str, worker: Worker, body: dict[str, Any], context: RequestContext) -> Reply | Streamed:
    replies = _replies(worker, body, path == CHAT, context)
    first = await anext(replies)
    if body.get("stream"):
        return Streamed(first, replies)
    await replies.aclose()
    return first


async def _replies(worker: Worker, body: dict[str, Any], chat: bool, context: RequestContext) -> AsyncGenerator[Reply]:
    """The chunks of a streamed reply, or else the whole reply as the only item."""
    name = body.get("model")
    if not isinstance(name, str | None):
        raise refusal("model", name, "a model's name")
    served = worker.find(name, "generate")
    check_ranges({"cache_salt": body.get("cache_salt")}.get, chat)
    body = body | {"cache_salt": derive_cache_salt(context.cache_partition, body.get("cache_salt"))}
    model = cast(Generator, served.model)
    metrics = worker.metrics
    collected: list[Delta] = []
    is_first = True
    with served.scheduler.admit(1):
        with context.phase("tokenize"):
            # Compiling a grammar can take a second, for which no stream should wait.
            run = worker.run_beside_passes if any(map(body.get, _GRAMMAR_FIELDS)) else worker.run_off_loop
            job = await run(partial(model.job, body, chat, served.plan.queue.max_num_seqs))
        enqueued = time.monotonic()
        queued = 0.0
        async with aclosing(served.generation_scheduler.run(job.groups)) as deltas:
            with context.phase("forward"):
                async for delta in deltas:
                    if is_first:
                        queued = min(group.started for group in job.groups if group.started is not None) - enqueued
                        metrics.queue_seconds.observe(queued)
                        metrics.input_tokens.inc(job.prompt_tokens)
                        metrics.first_token_seconds.observe(context.elapsed)
                        is_first = False
                    metrics.output_tokens.inc(len(delta.pieces))
                    if not job.streams:
                        collected.append(delta)
                    else:
                        for chunk in job.chunks(served.name, delta):
                            yield chunk
    # The wait for the first step was timed with the steps.
    context.seconds["forward"] -= queued
    context.seconds["queue"] += queued
    with context.phase("post"):
        if job.streams:
            ending = job.last_chunk(served.name)
        else:
            ending = await worker.run_off_loop(partial(job.whole, served.name, collected))
    if ending:
        yield ending
