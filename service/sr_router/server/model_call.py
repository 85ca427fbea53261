"""Getting a routed request its answer: each model in turn, through its rate limits and the cache to its back end."""

import math
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass

from sr_router.backends.upstream import BackendError, BackendRequest, Reply, Upstream
from sr_router.cache.lookup import Hit, Lookup
from sr_router.chat.reply_codec import EncodedReply
from sr_router.chat.request import ChatRequest
from sr_router.config.listeners import Listener
from sr_router.config.recipes import ModelRef
from sr_router.errors import RouterError
from sr_router.plugins.header_mutation import HeaderMutation
from sr_router.plugins.response_cache import ResponseCache
from sr_router.routing.context import RoutingContext
from sr_router.routing.fallback import AttemptDeadlines, Chain, is_request_error
from sr_router.routing.router import Router
from sr_router.server import headers
from sr_router.server.backend_response import BackendResponse, enforce_deadline
from sr_router.server.exchange import Exchange
from sr_router.server.rate_limits import Account
from sr_router.server.relay import Relay
from sr_router.server.response_metrics import record_response_metrics
from sr_router.traffic import cached_usage


@dataclass(frozen=True)
class _Candidate:
    """A model that may take the request, and the request as that model gets it."""

    ref: ModelRef
    upstream: Upstream
    request: ChatRequest
    translated: BackendRequest
    lookup: Lookup | None
    reply_headers: dict[str, str]


class ModelCall:
    """One request, from its chosen model to the end of its reply. The guards and plugins have already run on it."""

    def __init__(
        self,
        router: Router,
        context: RoutingContext,
        listener: Listener,
        exchange: Exchange,
        account: Account,
        traced: bool,
    ) -> None:
        self._router = router
        self._context = context
        self._exchange = exchange
        self._account = account
        self._traced = traced
        self._trusts_identity = listener.identity.trusts(exchange.peer)
        self._chain = Chain(router, context, exchange.start_time + (listener.timeout or math.inf))
        exchange.record.passed_over = self._chain.passed_over
        self._connection = AsyncExitStack()
        # The last attempt's outcome. A reply that failed stays open, in case no later model can be tried.
        self._failure: tuple[_Candidate, Reply | RouterError] | None = None

    async def run(self) -> None:
        try:
            async with self._connection:
                for ref in self._chain:
                    candidate = self._prepare(ref)
                    if candidate and (await self._send_cached(candidate) or await self._attempt(candidate)):
                        return
                await self._send_failure()
        except RouterError:
            self._exchange.reply_headers |= headers.of_fallback(self._chain)
            raise

    def _prepare(self, ref: ModelRef) -> _Candidate | None:
        """`None` if the model's format cannot express the request, or a rate limit refuses it."""
        context = self._context
        if ref is not context.ref:
            self._router.address(context, ref)
        request = context.outgoing.request
        upstream = self._router.upstreams[ref.model]
        try:
            losses = self._router.table.allowed_losses
            translated = BackendRequest.of(context.wire_format, request, upstream.model, losses)
            of_limits = self._account.charge_chat(ref.model, translated)
        except RouterError as refusal:
            self._chain.skip(ref.model, refusal)
            return None
        reply_headers = headers.of_translation(context.wire_format, translated) | of_limits
        return _Candidate(ref, upstream, request, translated, self._cache_lookup(), reply_headers)

    async def _attempt(self, candidate: _Candidate) -> bool:
        """Whether the caller got the model's reply."""
        model = candidate.ref.model
        if not self._chain.begin_attempt(model):
            return False
        await self._leave_last_attempt()
        if self._is_fallback(candidate):
            self._router.audit(self._context, "fallback")
        deadlines = self._chain.compute_deadlines()
        try:
            reply = await self._open(candidate, deadlines)
        except RouterError as error:
            self._failure = candidate, self._chain.unanswered(model, error)
            return False
        if not self._chain.accepts(model, reply):
            self._failure = candidate, reply
            return False
        try:
            await self._relay(candidate, reply, deadlines)
        except BackendError as error:
            if self._exchange.status is not None:
                self._chain.update_circuit(model, error)
                raise
            self._chain.record_failure(model, error)
            self._failure = candidate, error
            return False
        return True

    async def _leave_last_attempt(self) -> None:
        if not self._failure:
            return
        candidate, outcome = self._failure
        reason = outcome.code if isinstance(outcome, RouterError) else f"upstream_{outcome.response.status // 100}xx"
        self._router.metrics.errors.labels(candidate.ref.model, reason).inc()
        for name in candidate.reply_headers:
            self._exchange.reply_headers.pop(name, None)
        self._exchange.record.usage = None
        self._failure = None
        await self._connection.aclose()

    async def _open(self, candidate: _Candidate, deadlines: AttemptDeadlines) -> Reply:
        self._router.metrics.model_requests.labels(candidate.ref.model).inc()
        opening = candidate.upstream.open(candidate.translated, self._context.outgoing.headers)
        try:
            async with enforce_deadline(deadlines.first_output):
                return await self._connection.enter_async_context(opening)
        except TimeoutError as error:
            raise candidate.upstream.failure(error) from error

    async def _relay(self, candidate: _Candidate, reply: Reply, deadlines: AttemptDeadlines) -> None:
        self._describe(candidate, "fallback" if self._is_fallback(candidate) else "upstream")
        source = BackendResponse(candidate.upstream, candidate.translated, reply, deadlines)

        def record_success() -> None:
            reply.record_outcome(False)
            self._chain.record_success(candidate.ref.model)

        client_format = self._context.wire_format
        relay = Relay(self._exchange, source, candidate.lookup, client_format, candidate.request, record_success)
        try:
            with self._account.charging_output(candidate.ref.model, lambda: source.summary.usage):
                await relay.run()
        except BackendError as error:
            if reply.response.status < 400 and not is_request_error(error):
                reply.record_outcome(True)
            raise
        finally:
            # This also runs on cancellation: OpenAI's client disconnects as soon as it reads the terminal event.
            record_response_metrics(self._router.metrics, self._exchange.record, source)

    async def _send_failure(self) -> None:
        if not self._failure:
            self._context.ref = self._context.ranked[0]
            raise self._chain.refusal
        candidate, outcome = self._failure
        self._context.ref = candidate.ref
        if isinstance(outcome, Reply):
            return await self._relay(candidate, outcome, AttemptDeadlines())
        self._describe(candidate, "error")
        raise outcome

    def _is_fallback(self, candidate: _Candidate) -> bool:
        return candidate.ref is not self._context.ranked[0]

    def _describe(self, candidate: _Candidate, path: str) -> None:
        about = {headers.RESPONSE_PATH: path, **candidate.reply_headers, **headers.of_fallback(self._chain)}
        self._exchange.reply_headers |= headers.of_route(self._context, self._traced) | about

    def _cache_lookup(self) -> Lookup | None:
        """`None` if the route does not cache, or if it is not known whose request this is."""
        context = self._context
        plugins = context.route.plugins
        settings = plugins.get("response_cache")
        if not (isinstance(settings, ResponseCache) and self._router.cache):
            return None
        owner = self._owner(settings.scope)
        if not owner:
            return None
        mutation = plugins.get("header_mutation")
        set_headers = mutation.written if isinstance(mutation, HeaderMutation) else []
        # With the selected model in the key, a fallback's answer is never served as the first model's.
        route = [context.recipe_name, context.decision_name, context.requested_model, context.selected_model]
        shapes_answer = [*route, settings.scope, owner, set_headers]
        return Lookup(
            self._router.cache, settings, context.wire_format, context.outgoing, shapes_answer, self._exchange.headers
        )

    def _owner(self, scope: str) -> tuple[str, str] | str | None:
        if scope == "global":
            return "all"
        name = self._exchange.headers.get(f"x-authz-{scope}-id") if self._trusts_identity else None
        key = self._exchange.key
        # Two applications with their own keys may use the same user ids. Teams and tenants span keys.
        return (key, name) if scope == "user" and key and name else name

    async def _send_cached(self, candidate: _Candidate) -> bool:
        """Whether the cache had the model's reply."""
        hit = await self._find(candidate.lookup) if candidate.lookup else None
        if not hit:
            return False
        await self._leave_last_attempt()
        self._context.outgoing.trace["cache_similarity"] = hit.similarity or 1.0
        self._describe(candidate, "cache")
        record = self._exchange.record
        record.is_cached = True
        cached = EncodedReply(hit.entry.body, hit.entry.content_type)
        record.usage = cached_usage.read(cached, self._context.wire_format.replies)
        about = {
            "content-type": hit.entry.content_type,
            "x-vsr-cache-match": "exact" if hit.similarity is None else "semantic",
            "age": str(int(time.time() - hit.entry.created)),
        }
        await self._exchange.reply(200, hit.entry.body, about)
        return True

    async def _find(self, lookup: Lookup) -> Hit | None:
        if self._chain.attempts:
            self._context.outgoing.evaluator.models.renew()  # Waiting on a back end may have used up the signals' time.
        hit = await lookup.find()
        counter = self._router.metrics.cache_hits if hit else self._router.metrics.cache_misses
        counter.labels(self._context.decision_name or "", "response_cache").inc()
        return hit
