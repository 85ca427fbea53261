"""`/v1/bundle`: several tasks in one call, each with a status of its own."""

import asyncio
from http import HTTPStatus

from sr_packs.errors import brief
from sr_service.api import encoders
from sr_service.api.contract import BundleRequest, DecisionsRequest, Task
from sr_service.api.decisions import decisions
from sr_service.api.errors import WorkerError
from sr_service.engine.request_context import Reply, RequestContext
from sr_service.engine.worker import Worker
from sr_service.http import bodies

_SURFACES = ("decisions", *encoders.SURFACES)


async def bundle(worker: Worker, request: BundleRequest, context: RequestContext) -> Reply:
    tasks = request.tasks
    limit = worker.plan.process.max_bundle_tasks
    if len(tasks) > limit:
        raise WorkerError(f"the bundle has {len(tasks)} tasks; send at most {limit}", "request_too_large")
    seen = set()
    for task in tasks:
        if task.id in seen:
            raise WorkerError(f"the task id {brief(task.id)} is used twice; make the ids distinct")
        seen.add(task.id)
        if len(_surfaces_of(task)) != 1:
            raise WorkerError(f"the task {brief(task.id)} needs exactly one of {', '.join(_SURFACES)}")
    worker.metrics.bundle_tasks.observe(len(tasks))
    context = context.within(request.options.deadline_ms if request.options else None)
    results = await asyncio.gather(*(_result(worker, task, context) for task in tasks))
    shed = [index for index, result in enumerate(results) if result["status"] == HTTPStatus.TOO_MANY_REQUESTS]
    if len(shed) < len(tasks):
        # The bundle's own tasks may have filled the queue, and they would do so on every retry.
        for index in shed:
            results[index] = await _result(worker, tasks[index], context)
    return {"results": results}


def _surfaces_of(task: Task) -> list[str]:
    return [surface for surface in _SURFACES if getattr(task, surface) is not None]


async def _result(worker: Worker, task: Task, context: RequestContext) -> Reply:
    (surface,) = _surfaces_of(task)
    body = getattr(task, surface)
    try:
        if surface == "decisions":
            reply = await decisions(worker, bodies.parse(body, DecisionsRequest), context)
        else:
            reply = await encoders.answer(surface, worker, bodies.parse(body, encoders.SURFACES[surface]), context)
    except Exception as error:
        refusal = WorkerError.of(error)
        return {"id": task.id, "status": refusal.status, **refusal.contract_body}
    return {"id": task.id, "status": 200, surface: reply}
