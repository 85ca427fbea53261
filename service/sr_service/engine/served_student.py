"""A student in front of a served model: it takes the questions that it is sure of off the teacher's jobs."""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from sr_packs.decisions.job import DecisionJob
from sr_packs.decisions.model import DecisionModel
from sr_packs.learned.student import Answers, Attempt, Student
from sr_packs.loading import load_folder
from sr_packs.model import LoadOptions, Model, Row
from sr_providers import CPU, Array, Runtime
from sr_service.config.model_plan import ModelPlan
from sr_service.engine.request_context import RequestContext
from sr_service.engine.scheduler import Scheduler
from sr_service.engine.student_metrics import StudentMetrics, StudentRecord

log = logging.getLogger(__name__)

TakeTurn = Callable[[Callable[[], list[Array]]], Awaitable[list[Array]]]

_ALWAYS_SAMPLED = 5  # The first answers, so that a new deployment has some checks to show.
_WAITING_SAMPLES = 64  # On a box that is never idle, older ones are dropped.


@dataclass(frozen=True)
class Sample:
    """A state that the student answered, waiting in memory for the teacher's opinion."""

    text: str
    questions: Mapping[str, Any]
    answers: Answers


def load_student(pack: Path, teacher: Model) -> Student:
    """It is small, so it runs on the CPU wherever its teacher runs."""
    student = cast(Student, load_folder(pack, Runtime(CPU, teacher.runtime.threads), LoadOptions()))
    student.require_teacher(cast(DecisionModel, teacher))
    return student


class ServedStudent:
    """Has a queue of its own, so that its rows wait for one pass of the teacher at most."""

    def __init__(self, model: Student, teacher: ModelPlan, take_turn: TakeTurn, metrics: StudentMetrics) -> None:
        self.model = model
        self.record = StudentRecord(metrics, teacher.source.name, model.settings.promise.budget)
        self.samples: deque[Sample] = deque(maxlen=_WAITING_SAMPLES)
        self.checker: asyncio.Task[None] | None = None
        self._take_turn = take_turn
        self._scheduler = Scheduler(self._forward, teacher.queue)
        self._check_share = teacher.settings.values.student_check_share
        self._answered_states = 0
        log.info("%s answers first for %s", model.manifest.name, teacher.source.name)

    async def answer(self, work: Sequence[tuple[DecisionJob, Attempt | None]], context: RequestContext) -> None:
        """The jobs are the teacher's, checked and not yet run. One with no attempt has nothing that was learned."""
        rows = [attempt.row for _, attempt in work if attempt and attempt.row]
        with context.phase("forward"):
            outputs = iter((await self._scheduler.run(rows, context.deadline)).outputs)
        for job, attempt in work:
            output = next(outputs, None) if attempt and attempt.row else None
            taken: Answers = {}
            if attempt and output is not None:
                taken = job.answer_early(self.model.read(attempt, output))
            if attempt and taken:
                self._sample(Sample(attempt.text, attempt.questions, taken))
            self.record.count_state(len(job.questions), len(attempt.learned) if attempt else 0, len(taken))

    def stop_checking(self) -> bool:
        """True if a check was under way."""
        self.samples.clear()
        return self.checker is not None and self.checker.cancel()

    def _sample(self, sample: Sample) -> None:
        self._answered_states += 1
        is_early = self._answered_states <= _ALWAYS_SAMPLED
        if self._check_share and (is_early or random.random() < self._check_share):
            self.samples.append(sample)

    async def _forward(self, rows: Sequence[Row]) -> list[Array]:
        return await self._take_turn(partial(self.model.run, rows))
