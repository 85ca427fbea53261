"""One model of a worker: its state, its cache, its queue and its passes."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar, cast

from sr_packs.chat.batch import Batch
from sr_packs.chat.model import Generator
from sr_packs.chat.sequence_group import Delta, SequenceGroup
from sr_packs.errors import RequestError
from sr_packs.in_use import Hold
from sr_packs.loading import load_on_first
from sr_packs.model import Model, Row
from sr_providers import Array
from sr_providers.executor import Executor
from sr_service.config.model_plan import ModelPlan
from sr_service.engine import model_cards
from sr_service.engine.generation_scheduler import GenerationScheduler
from sr_service.engine.inference_thread import InferenceThread
from sr_service.engine.metrics import Metrics
from sr_service.engine.request_context import RequestContext
from sr_service.engine.result_cache import ResultCache
from sr_service.engine.scheduler import Scheduler
from sr_service.engine.served_student import ServedStudent, load_student

log = logging.getLogger(__name__)

T = TypeVar("T")


class ServedModel:
    """Owns a model from before it loads, and puts the result cache and the schedulers in front of it."""

    def __init__(
        self, plan: ModelPlan, threads: Mapping[Executor, InferenceThread], metrics: Metrics, stall_seconds: float
    ) -> None:
        self.plan = plan
        self.name = plan.source.name
        self.scheduler = Scheduler(self._forward, plan.queue)
        self.generation_scheduler = GenerationScheduler(self._new_batch, self._step, plan.queue)
        self.pass_started: float | None = None
        self.student: ServedStudent | None = None
        self._hold = Hold(plan.source.pack, plan.student)  # From now, since it may wait for others to load.
        self._last_call = 0.0
        self._threads = threads
        self._metrics = metrics
        self._stall_seconds = stall_seconds
        self._status = "starting"
        self._reason: str | None = None
        self._cache = ResultCache(plan.settings.values.result_cache_entries)
        self._model: Model | None = None
        self._facts: model_cards.Card = {"id": self.name, "repo": plan.source.repo, "family": "unknown", "surfaces": []}

    @property
    def stalled(self) -> bool:
        started = self.pass_started
        if started is None or not self._stall_seconds:
            return False
        return time.monotonic() - started > self._stall_seconds

    @property
    def status(self) -> str:
        return "degraded" if self.stalled else self._status

    @property
    def reason(self) -> str | None:
        if self.stalled:
            return f"a pass of {self.name} has run for over {self._stall_seconds:g} s (--forward-timeout-seconds)"
        return self._reason

    @property
    def model(self) -> Model:
        if self._model is None or self.stalled:
            why = f": {self.reason}" if self.reason else "; try again shortly"
            raise RequestError(f"{self.name} is {self.status}{why}", code="not_ready")
        return self._model

    @property
    def card(self) -> model_cards.Card:
        state = {"object": "model", "ready": self.status == "ready", "status": self.status, "reason": self.reason}
        card = self._facts | state
        if self._model:
            card["placement"] = self._model.placement
        return card

    def is_idle_for(self, seconds: float) -> bool:
        is_busy = self.scheduler.jobs or self.pass_started
        return not is_busy and time.monotonic() - self._last_call >= seconds

    def report(self, status: str, reason: str | None = None) -> None:
        self._status = status
        self._reason = reason

    async def load(self, plan: ModelPlan) -> None:
        """`plan` is the one it was made with, or that one completed by an export."""
        assert plan.source.pack
        self.plan = plan
        self.scheduler = Scheduler(self._forward, plan.queue)
        self.report("loading")
        log.info("Loading %s from %s", self.name, plan.source.pack)
        if plan.length_was_lowered:
            origin = plan.settings.origins["max_model_len"]
            log.warning("%s reads up to %s tokens (%s)", self.name, plan.load.max_model_len, origin)
        model, failures = await asyncio.to_thread(load_on_first, plan.source.pack, plan.runtimes, plan.load)
        if isinstance(model, Generator):
            await asyncio.to_thread(model.prepare_grammars)
        if plan.load.limits_media and not model.media_limits:
            log.warning("--max-image-pixels and --max-video-frames do not apply to %s", self.name)
        chosen = "it was asked for" if plan.device_is_named else "its known answers hold there"
        why = "; ".join([chosen, *failures, *plan.passed_over])
        facts = model_cards.describe(self.name, model, plan.queue) | {"device_reason": why}
        if plan.student:
            student = await asyncio.to_thread(load_student, plan.student, model)
            self.student = ServedStudent(student, plan, self._take_turn, self._metrics.students)
            facts["student"] = student.describe()
        self._model = model
        self._facts = facts
        self._metrics.describe(self._facts, plan.memory.held)
        self.report("ready")
        log.info("%s is ready on %s: %s", self.name, model.runtime.device, why)

    async def run(self, rows: Sequence[Row], context: RequestContext) -> tuple[list[Array], dict[str, float]]:
        """An admitted call's outputs, which are fewer than its rows if the deadline passed, and its times."""
        started = time.monotonic()
        caching = self.plan.settings.values.result_cache_entries > 0
        partition_digest = hashlib.sha256(context.cache_partition.encode()).digest()
        keys = [partition_digest + row.key for row in rows] if caching else []
        outputs: list[Array | None] = [None] * len(rows)
        if caching and started < context.deadline:
            outputs = self._look_up(keys)
        missing = [index for index, output in enumerate(outputs) if output is None]

        work = await self.scheduler.run([rows[index] for index in missing], context.deadline)
        for index, output in zip(missing, work.outputs, strict=False):
            outputs[index] = output
            if caching:
                self._cache.put(keys[index], output)

        self._last_call = time.monotonic()
        queued = self._last_call - started - work.forward_seconds
        context.seconds["queue"] += queued
        context.seconds["forward"] += work.forward_seconds
        self._metrics.queue_seconds.observe(queued)
        # Callers match outputs to rows by position, so cached outputs after the first gap are dropped.
        first_gap = missing[len(work.outputs)] if work.waiting else len(rows)
        answered = [output for output in outputs[:first_gap] if output is not None]
        return answered, {"queue_ms": queued * 1000, "compute_ms": work.forward_seconds * 1000}

    def _look_up(self, keys: Sequence[bytes]) -> list[Array | None]:
        outputs = [self._cache.get(key) for key in keys]
        hits = len([output for output in outputs if output is not None])
        self._metrics.record_look_up(self.name, hits, len(keys) - hits)
        return outputs

    async def _forward(self, rows: Sequence[Row]) -> list[Array]:
        assert self._model
        self._observe_shape(len(rows), sum(row.tokens for row in rows))
        return await self._take_turn(partial(self._model.forward, rows))

    def _new_batch(self) -> Batch:
        limits = self.plan.queue
        return cast(Generator, self._model).batch(limits.max_num_seqs, limits.max_num_batched_tokens)

    async def _step(self, batch: Batch, groups: Sequence[SequenceGroup]) -> list[Delta]:
        deltas = await self._take_turn(partial(batch.step, groups))
        self._last_call = time.monotonic()
        self._observe_shape(*batch.last_shape)
        return deltas

    def _observe_shape(self, rows: int, tokens: int) -> None:
        self._metrics.batch_rows.observe(rows)
        self._metrics.batch_tokens.observe(tokens)

    async def _take_turn(self, run: Callable[[], T]) -> T:
        """Run one pass on the thread that all models share, and report it if it stalls."""
        metrics = self._metrics

        def timed() -> T:
            started = time.monotonic()
            self.pass_started = started
            try:
                return run()
            finally:
                self.pass_started = None
                metrics.forward_seconds.observe(time.monotonic() - started)

        timer: asyncio.TimerHandle | None

        def watch() -> None:
            nonlocal timer
            if self.stalled:
                metrics.stalled_forwards.labels(self.name).inc()
                log.error("%s", self.reason)
            else:  # The pass waited for another model's, so its own time is not up yet.
                timer = loop.call_later(0.1, watch)

        loop = asyncio.get_running_loop()
        timer = loop.call_later(self._stall_seconds, watch) if self._stall_seconds else None
        try:
            assert self._model
            return await self._threads[self._model.runtime.executor].run(timed)
        finally:
            if timer:
                timer.cancel()
