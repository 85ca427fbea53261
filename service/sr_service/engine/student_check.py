"""Putting a sample of a student's answers to its teacher, while the worker has nothing else to do."""

import asyncio
import logging
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import cast

from sr_packs.decisions.model import DecisionModel
from sr_packs.learned.student import top_option
from sr_service.engine.served_model import ServedModel
from sr_service.engine.served_student import Sample, ServedStudent
from sr_service.engine.worker import Worker

log = logging.getLogger(__name__)

# A pass is never interrupted, so one starts only after a pause that suggests that no request is near.
_IDLE_SECONDS = 1.0
_POLL_SECONDS = 0.1


def start(worker: Worker, teacher: ServedModel, student: ServedStudent) -> None:
    """Check the waiting samples in the background, unless that is under way."""
    if student.samples and (student.checker is None or student.checker.done()):
        student.checker = asyncio.create_task(_check_all(worker, teacher, student), context=Context())


async def stop(worker: Worker) -> None:
    """Drop the samples, and let a check's pass end, so that a shutdown does not have to abandon it."""
    checking = [model for model in worker.models if model.student and model.student.stop_checking()]
    with suppress(TimeoutError):
        async with asyncio.timeout(worker.plan.process.shutdown_grace_seconds):
            while checking:
                await asyncio.sleep(_POLL_SECONDS)
                checking = [model for model in checking if model.pass_started]


async def _check_all(worker: Worker, teacher: ServedModel, student: ServedStudent) -> None:
    while student.samples:
        await _until_idle(worker)
        try:
            student.record.count_check(await _differs(worker, teacher, student.samples.popleft()))
        except Exception as error:  # Its message could quote the request.
            log.warning("A check of the student of %s failed with %s", teacher.name, type(error).__name__)


async def _until_idle(worker: Worker) -> None:
    while not all(model.is_idle_for(_IDLE_SECONDS) for model in worker.models):
        await asyncio.sleep(_POLL_SECONDS)


async def _differs(worker: Worker, teacher: ServedModel, sample: Sample) -> bool:
    model = cast(DecisionModel, teacher.model)
    job = await worker.run_off_loop(partial(model.prepare, sample.text, sample.questions))
    job.keep_rows_of(sample.answers.keys())
    outputs = []
    for row in job.rows:
        await _until_idle(worker)
        outputs += (await teacher.scheduler.run([row])).outputs
    job.settle(iter(outputs))
    return any(top_option(job.answer_to(key)) != top_option(answer) for key, answer in sample.answers.items())
