"""`/v1/classify`, `/v1/embeddings` and `/v1/rerank`, from a request struct to the reply's fields."""

from functools import partial
from typing import cast

from sr_packs.encoders.job import ItemError, Job
from sr_packs.encoders.model import EncoderModel
from sr_packs.encoders.requests import ClassifyRequest, EmbeddingsRequest, EncoderRequest, RerankRequest
from sr_packs.errors import RequestError
from sr_service.engine import model_cards
from sr_service.engine.request_context import Reply, RequestContext
from sr_service.engine.worker import Worker

SURFACES: dict[str, type[EncoderRequest]] = {
    "classify": ClassifyRequest,
    "embeddings": EmbeddingsRequest,
    "rerank": RerankRequest,
}


async def answer(surface: str, worker: Worker, request: EncoderRequest, context: RequestContext) -> Reply:
    served = worker.find(request.model, surface)
    model = cast(EncoderModel, served.model)
    context = context.within(request.options.deadline_ms)
    with served.scheduler.admit(1):
        with context.phase("tokenize"):
            quick = context.is_small and not model.graphs_on_demand
            job = await worker.run_off_loop(partial(model.job, request), quick)
        if context.is_strict:
            _require_valid(job, "documents" if surface == "rerank" else "input")
        outputs, times = await served.run(job.rows, context)
    with context.phase("post"):
        fields = await worker.run_off_loop(lambda: job.assemble(job.results(outputs), job.tokens), context.is_small)
    worker.metrics.input_tokens.inc(job.tokens)
    reply = {"model": served.name, **fields}
    if request.options.return_meta:
        reply["meta"] = model_cards.meta(served.card) | job.meta | times
    return reply


def _require_valid(job: Job, inputs_field: str) -> None:
    for index, item in enumerate(job.items):
        if isinstance(item, ItemError):
            param = f"{inputs_field}[{index}]"
            raise RequestError(f"{param}: {item}", code=item.code, param=param)
