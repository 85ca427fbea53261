"""The System One API: a call is checked against its listener's grant, and passed to a deployment."""

from typing import Any

import msgspec

from sr_packs.errors import brief
from sr_packs.suggestions import did_you_mean
from sr_router.config.listeners import Listener, NativeGrant
from sr_router.errors import RouterError
from sr_router.server import rate_limits
from sr_router.server.exchange import Exchange
from sr_router.server.snapshot import ConfigSnapshot
from sr_service.engine import model_cards
from sr_service.engine.worker import SDK_DEFAULT_MODEL
from sr_service.http import bodies

_WAIT_SECONDS = 30
_RELAYED_HEADERS = ("retry-after", "server-timing")
_UNKNOWN_CARD = {"family": "unknown", "surfaces": ["decisions"], "question_types": []}

RawFields = dict[str, msgspec.Raw]  # What is not ours to read goes on as it came.


class _Options(msgspec.Struct):
    deadline_ms: float | None = None


class _Response(msgspec.Struct):
    """The fields that tell a worker's answer from an error under status 200."""

    answers: RawFields | None = None
    states: RawFields | None = None
    error: Any = None


class _Addressing(msgspec.Struct):
    """The fields of a request that the front end reads."""

    model: str | None = None
    options: _Options | None = None


def list_models(snapshot: ConfigSnapshot, grant: NativeGrant) -> dict[str, Any]:
    deployments = {deployment["name"]: deployment for deployment in snapshot.fleet.describe()}
    data = []
    for public_name, name in _granted(snapshot, grant).items():
        card = deployments[name]["card"] or _UNKNOWN_CARD
        state = deployments[name]["state"]
        entry = {"id": public_name, "object": "model", "ready": state == "ready", "status": state}
        data.append({"repo": None, **card, **entry})
    models = model_cards.system_one_listing(data)
    return {"object": "list", "api_version": model_cards.API_VERSION, "data": data, "models": models}


async def answer(
    snapshot: ConfigSnapshot, listener: Listener, grant: NativeGrant, exchange: Exchange, body: bytes
) -> None:
    content_type = exchange.headers.get("content-type", "")
    json_part, files = bodies.split(body, content_type)
    is_form = json_part is not body
    fields = bodies.parse(json_part, RawFields)
    addressing = bodies.parse(json_part, _Addressing)
    public_name, name = _find(snapshot, grant, addressing.model)
    exchange.record.published_model = public_name
    seconds = _wait_seconds(addressing.options or _Options(), grant)
    snapshot.fleet.card(name)
    rate_limits.charge(snapshot, listener, exchange, public_name, json_part, files.values())

    def body_for(model: str) -> bytes:
        renamed = msgspec.json.encode({**fields, "model": model})
        return body.replace(json_part, renamed) if is_form else renamed

    headers = {"content-type": content_type} if is_form else {}
    reply = await snapshot.fleet.deployments[name].call(exchange.path, body_for, seconds, headers)
    if reply.status in (401, 403) or 200 < reply.status < 400:  # The front end's trouble, not the caller's.
        message = f"the worker of {public_name} gave HTTP {reply.status}; check its endpoint and auth"
        raise RouterError(502, "bad_gateway", message)
    relayed = {header: reply.headers[header] for header in _RELAYED_HEADERS if header in reply.headers}
    reply_body = _renamed(reply.body, public_name) if reply.status == 200 else reply.body
    await exchange.reply(reply.status, reply_body, relayed)


def _wait_seconds(options: _Options, grant: NativeGrant) -> float:
    deadline_ms = options.deadline_ms or 0
    if deadline_ms > grant.max_deadline_ms:
        message = f"deadline_ms is {deadline_ms:g}; give at most {grant.max_deadline_ms}"
        raise RouterError(400, "invalid_request", message, "options.deadline_ms")
    return max(_WAIT_SECONDS, deadline_ms / 1000)


def _granted(snapshot: ConfigSnapshot, grant: NativeGrant) -> dict[str, str]:
    """Each deployment that may answer questions here, by its public name."""
    granted = {}
    for public_name, name in snapshot.plan.published.items():
        card = snapshot.fleet.deployments[name].card or _UNKNOWN_CARD
        if grant.allows(public_name) and "decisions" in card["surfaces"]:
            granted[public_name] = name
    return granted


def _find(snapshot: ConfigSnapshot, grant: NativeGrant, requested: str | None) -> tuple[str, str]:
    """The model's public name, and its deployment's."""
    granted = _granted(snapshot, grant)
    public_name = requested or ""
    if requested in (None, SDK_DEFAULT_MODEL) and requested not in granted:
        public_name = next(iter(granted), "")
    if public_name in granted:
        return public_name, granted[public_name]
    remedy = f"ask for {', '.join(granted)}" if granted else "it publishes none; give a deployment a public_name"
    if not grant.allows(public_name):
        message = f"this listener does not grant {brief(requested)}; {remedy}"
        raise RouterError(403, "model_not_allowed", message, "model")
    message = f"this listener has no model {brief(requested)}{did_you_mean(requested, granted)}; {remedy}"
    raise RouterError(404, "model_not_found", message, "model")


def _renamed(reply: bytes, public_name: str) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = msgspec.json.decode(reply, type=RawFields)
        response = msgspec.json.decode(reply, type=_Response)
        if response.error or (response.answers is None and not response.states):
            raise RouterError(502, "bad_gateway", f"the worker of {public_name} sent no answers; check its endpoint")
        if "states" in fields:
            states = msgspec.json.decode(fields["states"], type=dict[str, RawFields])
            fields["states"] = {name: {**state, "model": public_name} for name, state in states.items()}
    except ValueError as error:
        message = f"the worker of {public_name} did not answer in JSON; check its endpoint"
        raise RouterError(502, "bad_gateway", message) from error
    return fields | {"model": public_name}
