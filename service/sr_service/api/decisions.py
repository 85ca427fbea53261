"""The decision routes, from a request struct to the reply's fields."""

from collections.abc import Mapping
from functools import partial
from typing import cast

from msgspec import UNSET

from sr_packs.decisions.job import DecisionJob
from sr_packs.decisions.model import DecisionModel, Roles
from sr_packs.decisions.questions import QuestionShapeError
from sr_packs.errors import QuestionError, RequestError, brief
from sr_packs.media import MediaError
from sr_packs.model import check_characters, check_tokens, usage
from sr_service.api import attachments, students
from sr_service.api.contract import BatchRequest, DecisionsRequest, Entry, Options, SystemOneRequest
from sr_service.api.errors import WorkerError
from sr_service.engine import model_cards
from sr_service.engine.request_context import Reply, RequestContext
from sr_service.engine.served_model import ServedModel
from sr_service.engine.worker import Worker

# By the entry's name in a batch, which is never blank. A lone entry has "".
Entries = Mapping[str, Entry]
Jobs = dict[str, DecisionJob]

_SURFACE = "decisions"


async def system_one(worker: Worker, request: SystemOneRequest, context: RequestContext) -> Reply:
    _check_roles(request)
    served = worker.find(request.model, _SURFACE)
    return await _answer(worker, served, {"": request}, request.options, context, internal=False)


async def system_one_batch(worker: Worker, request: BatchRequest, context: RequestContext) -> Reply:
    served = worker.find(request.model, _SURFACE)
    for name, entry in request.requests.items():
        if entry.model not in (None, request.model) and worker.find(entry.model, _SURFACE) is not served:
            raise WorkerError(f"a batch runs on one model; send the request for {brief(entry.model)} alone", state=name)
        _check_roles(entry, name)
    return await _answer(
        worker, served, request.requests, request.options, context, internal=False, batch_field="responses"
    )


async def decisions(worker: Worker, request: DecisionsRequest, context: RequestContext) -> Reply:
    entries: Entries = {"": request}
    if request.states:
        for name in Entry.__struct_fields__:
            if getattr(request, name) not in (UNSET, None):
                raise WorkerError(f"states excludes a top-level {name}; move it into an entry of states")
        entries = request.states
    served = worker.find(request.model, _SURFACE)
    return await _answer(worker, served, entries, request.options, context, internal=True, batch_field="states")


def _all_or_nothing(jobs: Jobs) -> None:
    """The public form: the first failed question fails the call."""
    failures = [(name, failure) for name, job in jobs.items() for failure in job.failures]
    for name, failure in failures:
        if isinstance(failure, QuestionShapeError):
            raise WorkerError.for_question(failure, name, "invalid_request")
    if failures:
        name, failure = failures[0]
        raise WorkerError.for_question(failure, name, "question_failed")


def _any_valid(jobs: Jobs) -> None:
    """The internal form: questions fail alone, unless nothing in the request is a question."""
    if not any(job.questions for job in jobs.values()):
        name, first = next(iter(jobs.items()))
        raise WorkerError.for_question(first.failures[0], name, "invalid_request")


async def _answer(
    worker: Worker,
    served: ServedModel,
    entries: Entries,
    options: Options | None,
    context: RequestContext,
    *,
    internal: bool,
    batch_field: str = "",
) -> Reply:
    """`internal` is the form of `/v1/decisions`. `batch_field` holds the replies if the entries have names."""
    options = options or Options()
    model = cast(DecisionModel, served.model)
    context = context.within(options.deadline_ms)
    check_failures = _any_valid if internal else _all_or_nothing
    with served.scheduler.admit(len(entries)):
        with context.phase("tokenize"):
            prepare = partial(_prepare, model, entries, context, options.max_tokens, internal)
            jobs = await worker.run_off_loop(prepare)
        try:
            check_failures(jobs)  # Checked before the run too, so that a refused call costs no pass.
            if served.student:
                await students.answer_first(worker, served, entries, jobs, context)
            rows = [row for job in jobs.values() for row in job.rows]
            outputs, times = await served.run(rows, context)
            with context.phase("post"):
                remaining = iter(outputs)
                for job in jobs.values():
                    job.settle(remaining)
            check_failures(jobs)
        finally:
            _count(worker, jobs)

    replies = {name: job.reply(served.name) for name, job in jobs.items()}
    if "" in replies:
        reply = replies[""]
    else:
        input_tokens = sum(job.input_tokens for job in jobs.values())
        reply = {"model": served.name, batch_field: replies, "usage": usage(input_tokens)}
    if options.return_meta:
        reply["meta"] = model_cards.meta(served.card) | times
    return reply


def _prepare(
    model: DecisionModel, entries: Entries, context: RequestContext, scan_budget: int | None, internal: bool
) -> Jobs:
    attachments.check_claims(entries, context.parts)
    lengths = (len(entry.state) for entry in entries.values() if isinstance(entry.state, str))
    check_characters(lengths, model.max_input_tokens)
    jobs: Jobs = {}
    tokens = 0
    for name, entry in entries.items():
        try:
            job = _prepare_entry(model, entry, context, scan_budget, internal, fails_alone=internal and bool(name))
            tokens += sum(row.tokens for row in job.rows)
            check_tokens(tokens)
        except RequestError as error:
            raise WorkerError(str(error), error.code, error.reason, state=name) from error
        jobs[name] = job
    return jobs


def _prepare_entry(
    model: DecisionModel,
    entry: Entry,
    context: RequestContext,
    scan_budget: int | None,
    internal: bool,
    fails_alone: bool,
) -> DecisionJob:
    for field in ("state", "questions"):
        if getattr(entry, field) is UNSET:
            raise RequestError(f"{field} is missing; a request needs a state and questions")
    roles = _roles(entry, internal)
    try:
        attached = attachments.attach(entry, context.parts, context.cache_partition)
        job = model.prepare(attached.state, attached.questions, attached.media, roles, scan_budget)
    except MediaError as error:
        if not fails_alone:
            raise
        job = model.prepare(entry.state, entry.questions)
        for question_id in job.questions:
            job.withdraw(question_id, QuestionError(str(error), code="invalid_input", reason=error.reason))
        return job
    for question_id, refusal in attached.refused.items():
        job.withdraw(question_id, refusal)
    return job


def _roles(entry: Entry, internal: bool) -> Roles:
    if entry.roles is not UNSET:
        return entry.roles
    # Without `roles`, only the internal form takes an object's keys for roles.
    if isinstance(entry.state, dict) and not internal:
        return None
    return "by_key"


def _count(worker: Worker, jobs: Jobs) -> None:
    for job in jobs.values():
        worker.metrics.input_tokens.inc(job.input_tokens)
        for kind, outcome in job.outcomes():
            worker.metrics.questions.labels(kind, outcome).inc()
            if outcome == "deadline_exceeded":
                worker.metrics.deadline_dropped.inc()


def _check_roles(entry: Entry, name: str = "") -> None:
    for key in entry.roles or ():
        if not isinstance(entry.state, dict) or key not in entry.state:
            raise WorkerError(f"roles names {brief(key)}; name only keys of an object state", state=name)
