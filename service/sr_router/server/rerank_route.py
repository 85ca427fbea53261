"""Rerank in Cohere's two forms and Jina's. They differ so little that one request and one reply hold them all."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from sr_packs.encoders.requests import MAX_DOCUMENTS, Count
from sr_packs.errors import brief
from sr_router.errors import RouterError
from sr_router.server.encoder_proxy import EncoderApi, create_bad_gateway_error
from sr_router.server.exchange import Exchange
from sr_service.http import bodies, logs

_V1_PATH = "/v1/rerank"
# How much of a document each version of Cohere's API reads, unless the request says.
_DEFAULT_CUTS = {_V1_PATH: {"max_chunks_per_doc": 10}, "/v2/rerank": {"max_tokens_per_doc": 4096}}
PATHS = tuple(_DEFAULT_CUTS)

Document = str | dict[str, Any]


class _Request(Struct, forbid_unknown_fields=True):
    query: Annotated[str, Meta(pattern=r"\S")]
    documents: Annotated[list[Document], Meta(min_length=1, max_length=MAX_DOCUMENTS)]
    model: str | None = None
    top_n: Count | None = None
    return_documents: bool | None = None
    rank_fields: Annotated[list[str], Meta(max_length=64)] | None = None
    max_tokens_per_doc: Count | None = None
    max_chunks_per_doc: Count | None = None
    priority: int | None = None


class _InputReport(Struct):
    truncated: bool


class _Ranked(Struct):
    index: int
    relevance_score: float
    input: _InputReport


class _Usage(Struct):
    input_tokens: int


class _Ranking(Struct):
    """A worker's reply."""

    results: list[_Ranked]
    usage: _Usage


async def answer(api: EncoderApi, exchange: Exchange, body: bytes) -> None:
    request = bodies.parse(body, _Request)
    if request.return_documents is None:
        # Jina returns them unless told not to. Cohere shares that path, and its clients do not mind them.
        request.return_documents = exchange.path == _V1_PATH
    texts = [_text(index, document, request.rank_fields) for index, document in enumerate(request.documents)]
    model = api.admit(exchange, request.model, body)
    cuts = {"max_tokens_per_doc": request.max_tokens_per_doc, "max_chunks_per_doc": request.max_chunks_per_doc}
    options = {name: limit for name, limit in cuts.items() if limit} or _DEFAULT_CUTS[exchange.path]
    # `top_n` is applied here, so that the warnings cover the documents that it leaves out.
    fields = {"query": request.query, "documents": texts, "options": options}
    response_body = await api.call(exchange, model, fields, "documents", len(texts))
    try:
        ranking = msgspec.json.decode(response_body, type=_Ranking)
    except msgspec.ValidationError as error:
        raise create_bad_gateway_error(model, 200) from error
    tokens = ranking.usage.input_tokens
    reply = {
        "id": logs.request_id.get(),
        "model": model,
        "results": [_result(request, ranked) for ranked in ranking.results[: request.top_n]],
        "meta": {"tokens": {"input_tokens": tokens}, "warnings": _warnings(request, ranking)},  # Cohere's.
        "usage": {"total_tokens": tokens},  # Jina's.
    }
    await exchange.reply(200, reply)


def error_body(error: RouterError) -> dict[str, Any]:
    """Cohere's clients read `message`, and Jina's read `detail`."""
    return {"message": error.message, "detail": error.message, **error.body}


def _text(index: int, document: Document, rank_fields: list[str] | None) -> str:
    if isinstance(document, str):
        return document
    names = rank_fields or ["text"]
    for name in names:
        if not isinstance(document.get(name), str):
            param = f"documents[{index}]"
            message = f"{param} has no string under {brief(name)}; add one, or name its fields in rank_fields"
            raise RouterError(400, "invalid_request", message, param)
    return "\n".join(document[name] for name in dict.fromkeys(names))


def _result(request: _Request, ranked: _Ranked) -> dict[str, Any]:
    result: dict[str, Any] = {"index": ranked.index, "relevance_score": ranked.relevance_score}
    if request.return_documents:
        document = request.documents[ranked.index]
        result["document"] = {"text": document} if isinstance(document, str) else document
    return result


def _warnings(request: _Request, ranking: _Ranking) -> list[str]:
    warnings = []
    if cut := sum(ranked.input.truncated for ranked in ranking.results):
        warnings.append(f"for {cut} of {len(ranking.results)} documents, the end of it or of the query was not read")
    if request.priority:
        warnings.append("priority has no effect here")
    return warnings
