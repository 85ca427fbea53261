"""Embeddings and classification on a listener, and the call to an encoder's deployment that rerank shares.

A worker lets each input fail alone, inside a 200. Stock clients would take that for an answer, so here the call fails.
"""

from dataclasses import dataclass
from typing import Any

import msgspec

from sr_packs.encoders.requests import ClassifyRequest, EmbeddingsRequest
from sr_packs.errors import brief
from sr_packs.suggestions import did_you_mean
from sr_router.config.listeners import Listener
from sr_router.errors import RouterError
from sr_router.server import rate_limits
from sr_router.server.exchange import Exchange
from sr_router.server.snapshot import ConfigSnapshot
from sr_service.engine.model_cards import Card
from sr_service.http import bodies
from sr_service.http.errors import STATUS_BY_CODE

EMBEDDINGS_PATH = "/v1/embeddings"
CLASSIFY_PATH = "/v1/classify"

_WAIT_SECONDS = 3600  # For a listener that has no timeout.
# RFC 7240. Our workers then refuse a batch with a bad input before they run the rest. Others ignore it.
_STRICT = {"prefer": "handling=strict"}
# A worker gives only the code of a text that it could not classify or rank.
_EXPLANATIONS = {
    "invalid_input": "it is blank, or of a form that this model does not take; send some text",
    "max_length_exceeded": "it has too many tokens; shorten it, or set options.overflow to truncate or window",
    "scan_budget_exceeded": "it has too many tokens for one scan; split it",
    "deadline_exceeded": "options.deadline_ms ran out before it was read; allow more time",
    "invalid_model_output": "the model gave a number that is not finite; export it again",
}

_NULL = msgspec.Raw(b"null")

RawFields = dict[str, msgspec.Raw]  # Vectors are most of a reply, and go on unparsed.


class _Outcome(msgspec.Struct):
    index: int
    embedding: msgspec.Raw = _NULL
    error: str | None = None
    message: str | None = None


class _Outcomes(msgspec.Struct):
    """What became of each input. Embeddings are under `data`, and all else under `results`."""

    data: list[_Outcome] = []
    results: list[_Outcome] = []
    error: Any = None


class _Problem(msgspec.Struct):
    message: str
    code: str
    param: str | None = None


class _Refusal(msgspec.Struct):
    error: _Problem


@dataclass(frozen=True)
class EncoderApi:
    """One of `embeddings`, `rerank` and `classify`, as one listener grants it."""

    snapshot: ConfigSnapshot
    listener: Listener
    surface: str

    @property
    def models(self) -> list[str]:
        """The public names that may be asked for. The first is the default."""
        published = self.snapshot.plan.published
        named = self.listener.apis.encoder_grants[self.surface].models
        if named is not None:
            return named
        deployments = self.snapshot.fleet.deployments
        return [name for name in published if self._may_serve(deployments[published[name]].card)]

    def _may_serve(self, card: Card | None) -> bool:
        return card is None or self.surface in card["surfaces"]  # A worker that is down has no card.

    def admit(self, exchange: Exchange, requested: str | None, body: bytes) -> str:
        """The model's public name, once the grant and the rate limits allow the call."""
        model = self._find(requested)
        exchange.record.published_model = model
        self.snapshot.fleet.card(self.snapshot.plan.published[model])  # A model that is down costs the caller nothing.
        rate_limits.charge(self.snapshot, self.listener, exchange, model, body)
        return model

    def _find(self, requested: str | None) -> str:
        models = self.models
        if requested is None and models:
            return models[0]
        if requested in models:
            return requested
        remedy = f"ask for {', '.join(models)}" if models else f"name a deployment in apis.{self.surface}.models"
        if not self.listener.apis.encoder_grants[self.surface].allows(requested or ""):
            message = f"this listener does not grant {brief(requested)} for {self.surface}; {remedy}"
            raise RouterError(403, "model_not_allowed", message, "model")
        hint = did_you_mean(requested, models)
        message = f"this listener has no model {brief(requested)} for {self.surface}{hint}; {remedy}"
        raise RouterError(404, "model_not_found", message, "model")

    async def call(
        self, exchange: Exchange, model: str, fields: dict[str, Any], inputs_field: str, input_count: int
    ) -> bytes:
        """The worker's reply, in which every input has its answer. `model` is a public name."""
        name = self.snapshot.plan.published[model]

        def body_for(workers_name: str) -> bytes:
            return msgspec.json.encode(fields | {"model": workers_name})

        seconds = self.listener.timeout or _WAIT_SECONDS
        reply = await self.snapshot.fleet.deployments[name].call(f"/v1/{self.surface}", body_for, seconds, _STRICT)
        if "server-timing" in reply.headers:
            exchange.reply_headers["server-timing"] = reply.headers["server-timing"]
        try:
            if reply.status != 200:
                raise _refusal(model, reply.status, reply.body)
            outcomes = msgspec.json.decode(reply.body, type=_Outcomes)
        except msgspec.DecodeError as error:
            raise create_bad_gateway_error(model, reply.status) from error
        results = outcomes.data or outcomes.results
        _require_answers(results, inputs_field)
        lacks_result = sorted(result.index for result in results) != list(range(input_count))
        lacks_embedding = self.surface == "embeddings" and any(result.embedding == _NULL for result in results)
        if outcomes.error or lacks_result or lacks_embedding:
            raise create_bad_gateway_error(model, reply.status)
        return reply.body


async def embed(api: EncoderApi, exchange: Exchange, body: bytes) -> None:
    request = bodies.parse(body, EmbeddingsRequest)
    # Another tokenizer's ids are mostly valid in ours too, and would give a wrong vector with no sign of it.
    if isinstance(request.input, list) and any(isinstance(value, int | list) for value in request.input):
        message = (
            "the input is token ids, which may be another tokenizer's; send text "
            "(in LangChain, set check_embedding_ctx_length=False)"
        )
        raise RouterError(400, "invalid_request", message, "input")
    await _relay(api, exchange, request, body)


async def classify(api: EncoderApi, exchange: Exchange, body: bytes) -> None:
    await _relay(api, exchange, bodies.parse(body, ClassifyRequest), body)


async def _relay(
    api: EncoderApi, exchange: Exchange, request: EmbeddingsRequest | ClassifyRequest, body: bytes
) -> None:
    model = api.admit(exchange, request.model, body)
    input_count = len(request.input) if isinstance(request.input, list) else 1
    reply = await api.call(exchange, model, bodies.parse(body, RawFields), "input", input_count)
    await exchange.reply(200, msgspec.json.decode(reply, type=RawFields) | {"model": model})


def _require_answers(outcomes: list[_Outcome], inputs_field: str) -> None:
    for outcome in outcomes:
        if outcome.error:
            param = f"{inputs_field}[{outcome.index}]"
            explanation = outcome.message or _EXPLANATIONS.get(outcome.error, outcome.error)
            raise RouterError(STATUS_BY_CODE.get(outcome.error, 502), outcome.error, f"{param}: {explanation}", param)


def _refusal(model: str, status: int, body: bytes) -> RouterError:
    if status in (401, 403, 404) or status < 400:  # The front end's trouble, not the caller's.
        return create_bad_gateway_error(model, status)
    problem = msgspec.json.decode(body, type=_Refusal).error
    return RouterError(status, problem.code, problem.message, problem.param)


def create_bad_gateway_error(model: str, status: int) -> RouterError:
    message = f"the worker of {model} gave HTTP {status} and no answer; check its endpoint and auth"
    return RouterError(502, "bad_gateway", message)
