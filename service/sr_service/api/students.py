"""Letting a model's student answer before the model does."""

from collections.abc import Mapping

from sr_packs.decisions.job import DecisionJob
from sr_packs.learned.student import Attempt, Student
from sr_service.api.contract import Entry
from sr_service.engine import student_check
from sr_service.engine.request_context import RequestContext
from sr_service.engine.served_model import ServedModel
from sr_service.engine.worker import Worker


async def answer_first(
    worker: Worker,
    served: ServedModel,
    entries: Mapping[str, Entry],
    jobs: Mapping[str, DecisionJob],
    context: RequestContext,
) -> None:
    """The teacher has prepared the jobs, so a request is refused just as it would be with no student."""
    student = served.student
    assert student

    def prepare() -> list[tuple[DecisionJob, Attempt | None]]:
        return [(job, _attempt(student.model, entries[name])) for name, job in jobs.items()]

    with context.phase("tokenize"):
        work = await worker.run_off_loop(prepare, quick=context.is_small)
    await student.answer(work, context)
    student_check.start(worker, served, student)


def _attempt(student: Student, entry: Entry) -> Attempt | None:
    if entry.images or entry.videos or entry.assets:
        return None
    return student.attempt(entry.state, entry.questions)
