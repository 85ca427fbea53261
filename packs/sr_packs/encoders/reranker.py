"""Rerankers: how well each document answers a query."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from sr_packs.activations import sigmoid
from sr_packs.encoders.job import Fields, Item, ItemError, Job, read_items
from sr_packs.encoders.model import EncoderModel, choose
from sr_packs.encoders.requests import MAX_DOCUMENTS, Overflow, RerankRequest
from sr_packs.encoders.settings import Relevance
from sr_packs.model import check_characters, usage
from sr_providers import Array


class Reranker(EncoderModel):
    """A model that orders documents. Get one from `sr_packs.load`; `rerank` is its public method."""

    request_type = RerankRequest

    def rerank(
        self,
        query: str,
        documents: Sequence[str],
        *,
        top_n: int | None = None,
        return_documents: bool = False,
        layer: int | None = None,
        dimensions: int | None = None,
        overflow: Overflow | None = None,
        max_tokens: int | None = None,
    ) -> dict[str, Any]:
        """Arguments and result are those of `POST /v1/rerank`. Raises `RequestError` if any document fails."""
        body = {"query": query, "documents": documents, "top_n": top_n, "return_documents": return_documents}
        options = {"overflow": overflow, "max_tokens": max_tokens}
        return self.answer(body | {"layer": layer, "dimensions": dimensions, "options": options})

    @property
    def head(self) -> Relevance:
        return cast(Relevance, self.settings.head)

    def describe(self) -> Fields:
        card = super().describe()
        layers = self.settings.exits[::-1]
        exits = [{"layer": layer, "dimension": dimension} for layer in layers for dimension in self.head.dimensions]
        card["limits"]["max_inputs"] = MAX_DOCUMENTS
        return card | {"rerank": {"exits": exits, "default": exits[0]}}

    def job(self, request: RerankRequest) -> Job:
        options = request.options
        dimensions = self.head.dimensions
        column = dimensions.index(choose("dimensions", request.dimensions, dimensions) or dimensions[0])
        layer = choose("layer", request.layer, self.settings.exits)
        in_chunks = bool(options.max_tokens_per_doc or options.max_chunks_per_doc)
        fitter = self.fitter(options.max_tokens, options.overflow or ("truncate" if in_chunks else None), layer=layer)
        document_limit = options.max_tokens_per_doc or (options.max_chunks_per_doc or 1) * fitter.limit
        check_characters(map(len, request.documents), document_limit)
        query = fitter.read(request.query)

        def item(document: str) -> Item:
            if not document.strip():
                raise ItemError("the document is blank; send some text")

            def read(outputs: list[Array]) -> Fields:
                logit = max(output[column] for output in outputs)
                fields = {"logit": float(logit), "relevance_score": float(sigmoid(logit))}
                return fields | {"document": document} if request.return_documents else fields

            reading = fitter.read(document, limit=document_limit)
            if in_chunks:
                rows, report = fitter.chunks(query, reading, document_limit, options.max_chunks_per_doc)
                return Item(rows, report, read)
            row, report = fitter.fit(query, reading)
            return Item([row], report, read)

        return Job(read_items(request.documents, item), partial(_reply, request.top_n))


def _reply(top_n: int | None, outcomes: list[Fields | ItemError], tokens: int) -> Fields:
    ranked = []
    failed = []
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, ItemError):
            failed.append({"index": index, "error": outcome.code})
        else:
            ranked.append(outcome)
    # Sorted by logit, because the best scores can all round to 1.
    ranked.sort(key=lambda result: -result["logit"])
    return {"results": ranked[:top_n] + failed, "usage": usage(tokens)}
