"""Which headers pass through the router, and the `x-vsr-*` ones that tell a caller what it did."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from multidict import CIMultiDict

from sr_router.backends.upstream import BackendRequest
from sr_router.chat.caller import get_partition_headers
from sr_router.chat.wire_format import WireFormat
from sr_router.credentials import CREDENTIAL_HEADERS
from sr_router.routing.context import RoutingContext
from sr_router.routing.fallback import Chain

RESPONSE_PATH = "x-vsr-response-path"

_OF_ONE_HOP = (
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "host", "date", "server"),
    *("content-length", "content-encoding", "accept-encoding", "proxy-authenticate", "set-cookie"),
)
# A back end would judge the caller's origin by its own rules, and refuse it.
_CALLERS_OWN = (*CREDENTIAL_HEADERS, "openai-organization", "openai-project", "origin")
_TRACE_BYTES = 4096
_PLAIN = "".join(chr(code) for code in range(32, 127) if chr(code) not in '"\\%')


def to_backend(headers: Mapping[str, str], trusts_identity: bool, request_id: str) -> CIMultiDict[str]:
    named_by_connection = headers.get("connection", "").lower().replace(",", " ").split()
    dropped = {*_OF_ONE_HOP, *_CALLERS_OWN, *named_by_connection}
    dropped_prefixes = ("x-vsr-",) if trusts_identity else ("x-vsr-", "x-authz-")
    kept: CIMultiDict[str] = CIMultiDict()
    for name, value in headers.items():
        if name not in dropped and not name.startswith(dropped_prefixes):
            kept.add(name, value)
    # Uncompressed, so that a stream is not held back.
    kept.update({"content-type": "application/json", "accept-encoding": "identity", "x-request-id": request_id})
    kept.update(get_partition_headers())
    return kept


def to_caller(headers: Mapping[str, str]) -> dict[str, str]:
    lowered = {name.lower(): value for name, value in headers.items()}
    ours = ("x-vsr-", "access-control-")  # The listener's `cors` alone says which pages may read a reply.
    return {name: value for name, value in lowered.items() if name not in _OF_ONE_HOP and not name.startswith(ours)}


def of_route(context: RoutingContext, traced: bool) -> dict[str, str]:
    results = context.outgoing.evaluator.results.values()
    warnings = []
    if any(result.error for result in results):
        warnings.append("signal_unknown")
    if any(result.unread for result in results):
        warnings.append("input_unread")
    if "redacted" in context.outgoing.trace:
        warnings.append("history_redacted")
    headers = {
        "x-vsr-selected-recipe": context.recipe_name,
        "x-vsr-selected-decision": context.decision_name,
        "x-vsr-selected-model": context.selected_model,
        "x-vsr-warnings": ",".join(warnings),
        "x-vsr-trace": as_dictionary(trace_of(context)) if traced else None,
    }
    return {name: value for name, value in headers.items() if value}


def of_translation(client_format: WireFormat, translated: BackendRequest) -> dict[str, str]:
    headers = {
        "x-vsr-client-protocol": client_format.api,
        "x-vsr-upstream-protocol": translated.wire_format.api,
        "x-vsr-protocol-warnings": ",".join(translated.warnings),
    }
    return {name: value for name, value in headers.items() if value}


def of_fallback(chain: Chain) -> dict[str, str]:
    if not chain.passed_over:
        return {}
    return {
        "x-vsr-fallback-attempts": str(chain.attempts),
        "x-vsr-fallback-from": ", ".join(f"{model}={reason}" for model, reason in chain.passed_over),
    }


def trace_of(context: RoutingContext) -> dict[str, Any]:
    results = context.outgoing.evaluator.results
    verdict = context.verdict
    domains = [label for (kind, _), result in results.items() if kind == "domain" for label in result.chosen]
    unknown = [f"{name}:{policy}" for name, policy in verdict.unknown.items()] if verdict else []
    fields = {
        "confidence": verdict.confidence if verdict else None,
        **context.outgoing.trace,
        "context_tokens": context.outgoing.request.tokens,
        "category": next(iter(domains), None),
        "on_unknown": unknown or None,
        "signals": [f"{kind}:{name}" for (kind, name), result in results.items() if result.matched],
        "ranking": verdict.ranking if verdict else None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def as_dictionary(fields: Mapping[str, Any]) -> str:
    """In RFC 8941's form, without the last members if it would be too long."""
    members = [f"{name}={_item(value)}" for name, value in fields.items()]
    while len(text := ", ".join(members)) > _TRACE_BYTES:
        members.pop()
    return text


def _item(value: object) -> str:
    match value:
        case bool():
            return f"?{value:d}"
        case int():
            return str(value)
        case float():
            return f"{value:.3f}"
        case list():
            return f"({' '.join(map(_item, value))})"
    return f'"{quote(str(value), _PLAIN)}"'
