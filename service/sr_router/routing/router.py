"""From a request to its route: the guards, the decision, the model and the plugins."""

import asyncio
import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import aiohttp

from sr_packs.errors import brief
from sr_packs.suggestions import did_you_mean
from sr_router.backends.remote import Remote
from sr_router.backends.upstream import Deployed, Upstream
from sr_router.cache.lookup import Cache
from sr_router.chat.caller import ANONYMOUS, Caller
from sr_router.chat.passages import TextRef
from sr_router.chat.request import ChatRequest, ReasoningOrder
from sr_router.chat.wire_format import WireFormat
from sr_router.config.recipes import ModelRef
from sr_router.deployments.fleet import Fleet
from sr_router.errors import RouterError
from sr_router.metrics import Metrics
from sr_router.plan.routing_table import RoutingTable
from sr_router.plugins.plugin import DirectResponse, Outgoing
from sr_router.routing import audit, decisions, model_selection, refused_turns
from sr_router.routing.circuit_breaker import Circuit
from sr_router.routing.context import RoutingContext
from sr_router.routing.decisions import Verdict
from sr_router.signals.evaluator import SignalEvaluator
from sr_router.signals.model_client import ModelClient
from sr_router.signals.rule import SignalResult
from sr_router.signals.scan_cache import ScanCache

# Shorter than the 5 s after which Uvicorn, and so vLLM, closes an idle connection.
_KEEP_ALIVE_SECONDS = 4


class Router:
    """Routes requests by one configuration, and holds the connections to its back ends."""

    def __init__(
        self, table: RoutingTable, fleet: Fleet, cache: Cache | None, metrics: Metrics, signal_seconds: float
    ) -> None:
        self.table = table
        self.cache = cache
        self.metrics = metrics
        self._fleet = fleet
        self._signal_seconds = signal_seconds
        self._signal_memo: dict[Any, Any] = {}
        self._scan_cache = ScanCache()
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        self.upstreams: dict[str, Upstream] = {
            name: Deployed(model, fleet) if model.deployment else Remote(model, self._session)
            for name, model in table.models.items()
        }
        self.circuits = {name: Circuit() for name in table.models}
        remotes = [upstream for upstream in self.upstreams.values() if isinstance(upstream, Remote)]
        self._health_checks = [asyncio.create_task(remote.watch()) for remote in remotes]

    async def close(self) -> None:
        for task in self._health_checks:
            task.cancel()
        await self._session.close()

    def begin(
        self, request: ChatRequest, wire_format: WireFormat, model: str, caller: Caller = ANONYMOUS
    ) -> RoutingContext:
        recipe = self.table.entrypoints.get(model)
        if recipe is None and model not in self.table.models:
            # Behind an entrypoint, the names of the back ends' models may be private.
            hint = did_you_mean(model, self.table.entrypoints or self.table.models)
            message = f"there is no model {brief(model)}{hint}; GET /v1/models lists them"
            raise RouterError(404, "model_not_found", message, "model")
        if not self._fleet.started:  # Until then, every guard would be unknown.
            raise RouterError(503, "not_ready", "the router's models are still loading; try again shortly")
        rules = recipe.rules if recipe else {}
        models = ModelClient(self._fleet, self._signal_seconds)
        evaluator = SignalEvaluator(request, rules, models, self._signal_memo, self.metrics, caller, self._scan_cache)
        if recipe:
            evaluator.blocking_rules = recipe.blocking_rules
        return RoutingContext(Outgoing(request, evaluator), wire_format, model, recipe)

    async def route(self, context: RoutingContext) -> None:
        """Settle its direct response, or else its model and the changes to its request."""
        jailbreak, personal_data = await self._decide(context)
        if jailbreak.matched:
            context.direct_response = _blocked_jailbreak(jailbreak)
            return
        if context.verdict and context.verdict.unresolved:
            message = f"a signal of {context.decision_name} is unknown; try again shortly"
            raise RouterError(503, "decision_unresolved", message)
        if "fast_response" not in context.route.plugins:
            await self._select_model(context, personal_data)
        refused_passages = await self._find_refused_passages(context)
        await self._run_plugins(context)
        if refused_passages:  # After masking, which rewrites a passage from its original text.
            refused_turns.redact_passages(refused_passages)
            context.outgoing.trace["redacted"] = len(refused_passages)
        if context.ref and not context.direct_response:
            self.address(context, context.ref)

    async def _decide(self, context: RoutingContext) -> list[SignalResult]:
        """Find the winning decision. Returns the results of the two guards that read every request."""
        evaluator = context.outgoing.evaluator
        guards = (self.table.prompt_guard, self.table.pii_guard)
        keys = [evaluator.add(guard, "every request") if guard else None for guard in guards]
        always_read = [key for key in keys if key]
        if context.recipe:
            context.verdict = await decisions.decide(context.recipe, evaluator, always_read)
            self._count(context.verdict)
        await evaluator.read(always_read)
        for key in filter(evaluator.fails_closed, always_read):
            rule = evaluator.rules[key]
            message = f"the model of the {rule.type} guard {rule.name} is unavailable; try again shortly"
            raise RouterError(503, "decision_unresolved", message)
        return [evaluator.results[key] if key else SignalResult(False) for key in keys]

    async def _find_refused_passages(self, context: RoutingContext) -> list[TextRef]:
        if not (context.ref and context.recipe and context.recipe.redacting_routes):
            return []
        evaluator = context.outgoing.evaluator
        if not evaluator.request.has_roles:
            return []
        return await refused_turns.find_refused_passages(context.recipe, evaluator, self._signal_seconds)

    async def _select_model(self, context: RoutingContext, personal_data: SignalResult) -> None:
        decision = context.route.decision
        candidates = self._permitted(self._candidates(context), personal_data)
        if not candidates and decision:
            candidates = self._permitted(self._default_refs, personal_data)
        if not candidates:
            context.direct_response = _blocked_personal_data(personal_data)
            return
        if context.recipe:
            candidates = self._capable(candidates, context)
        context.ranked = candidates
        context.ref = candidates[0]
        if decision:
            outgoing = context.outgoing
            context.ranked, outgoing.trace["algorithm"] = await model_selection.rank(
                decision, candidates, outgoing.request, outgoing.evaluator, self.upstreams
            )
            context.ref = context.ranked[0]

    @property
    def _default_refs(self) -> list[ModelRef]:
        return [ModelRef(self.table.default_model)] if self.table.default_model else []

    def _candidates(self, context: RoutingContext) -> Sequence[ModelRef]:
        if context.recipe is None:
            return [ModelRef(context.requested_model)]
        decision = context.route.decision
        refs = decision.modelRefs if decision else self._default_refs
        if not refs:
            message = "no decision matches this request, and there is no default model; name a model"
            raise RouterError(400, "no_route", message)
        return refs

    def _permitted(self, refs: Sequence[ModelRef], personal_data: SignalResult) -> list[ModelRef]:
        """Those whose `pii_policy` lets them see what was found."""
        guard = self.table.pii_guard
        found = set(personal_data.chosen)
        if personal_data.unread or (personal_data.error and guard and guard.on_unknown == "match"):
            found.add("UNREAD")  # Text that was not read may hold anything.
        permitted = []
        for ref in refs:
            policy = self.table.models[ref.model].pii_policy
            denied = set() if policy.allow_by_default else found - set(policy.pii_types_allowed)
            for label in denied:
                self.metrics.pii_violations.labels(ref.model, label).inc()
            if not denied:
                permitted.append(ref)
        return permitted

    def _capable(self, refs: Sequence[ModelRef], context: RoutingContext) -> list[ModelRef]:
        """Those that have room for the request, and take its kinds of input."""
        request = context.outgoing.request
        models = self.table.models

        def has_room(ref: ModelRef) -> bool:
            window = models[ref.model].context_window_size
            return window is None or request.tokens <= window

        roomy = list(filter(has_room, refs))
        if not roomy:
            message = f"the request has about {request.tokens} tokens, more than this route's models take; shorten it"
            raise RouterError(400, "context_length_exceeded", message, context.wire_format.input_field)
        capable = [ref for ref in roomy if models[ref.model].takes(request.modalities)]
        if not capable:
            message = f"no model of this route takes {' and '.join(sorted(request.modalities))}; send text"
            raise RouterError(503, "no_eligible_model", message)
        return capable

    async def _run_plugins(self, context: RoutingContext) -> None:
        for name, plugin in context.route.plugins.items():
            if context.direct_response:
                return
            status = "error"
            try:
                context.direct_response = await plugin.apply(context.outgoing)
                status = "ok"
            finally:
                self.metrics.plugins.labels(name, context.decision_name or "", status).inc()

    def address(self, context: RoutingContext, ref: ModelRef) -> None:
        """Give the request the back end's name for the model, and tell the model whether to reason."""
        context.ref = ref
        context.unaddressed = context.unaddressed or context.outgoing.request
        request = context.outgoing.request = _with_own_fields(context.unaddressed)
        context.outgoing.trace.pop("reasoning", None)
        model = self.table.models[ref.model]
        request.model = ref.lora_name or model.provider_model_id or model.name
        if not model.reasoning or ref.reasons is None or not request.has_roles:
            return
        wanted_effort = ref.reasoning_effort or self.table.default_effort
        effort = model.reasoning.rules.apply(request, ref.reasons, wanted_effort, ref.reasoning_mode, model.is_hosted)
        request.reasoning = ReasoningOrder(ref.reasons, effort)
        context.outgoing.trace["reasoning"] = "on" if ref.reasons else "off"
        enabled = str(ref.reasons).lower()
        self.metrics.reasoning.labels(context.decision_name or "", model.name, enabled, effort or "").inc()

    def audit(self, context: RoutingContext, action: str) -> None:
        audit.record(
            self.table.audit_path,
            context.outgoing.evaluator,
            recipe=context.recipe_name,
            decision=context.decision_name,
            model=context.selected_model,
            action=action,
        )

    def _count(self, verdict: Verdict) -> None:
        for name, policy in verdict.unknown.items():
            self.metrics.unknown_decisions.labels(name, policy).inc()
        if verdict.route.decision and not verdict.unresolved:
            self.metrics.decisions.labels(verdict.route.decision.name).inc()


def _with_own_fields(request: ChatRequest) -> ChatRequest:
    """A copy, so that one model's reasoning fields do not reach the next. The messages are shared."""
    own = copy.copy(request)
    own.extras = replace(request.extras, fields=dict(request.extras.fields))
    return own


def _blocked_jailbreak(result: SignalResult) -> DirectResponse:
    kind = "jailbreak"
    if result.unread:
        kind = "unread"
    elif result.error:
        kind = "unknown"
    confidence = f"{result.score or 0:.3f}"
    headers = {"x-jailbreak-blocked": "true", "x-jailbreak-type": kind, "x-jailbreak-confidence": confidence}
    return DirectResponse("This request was blocked as a likely jailbreak.", "blocked", "content_filter", headers)


def _blocked_personal_data(result: SignalResult) -> DirectResponse:
    found = ", ".join(result.chosen) or "unread text"
    text = f"This request holds personal data that the model may not see ({found})."
    return DirectResponse(text, "blocked", "content_filter", {"x-pii-violation": "true"})
