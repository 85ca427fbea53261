"""Reading one request's signals: each at most once, and only when something asks for it."""

import asyncio
import copy
import dataclasses
import logging
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from sr_packs.errors import RequestError
from sr_router.chat.caller import ANONYMOUS, Caller
from sr_router.chat.request import ChatRequest
from sr_router.errors import RouterError
from sr_router.metrics import Metrics
from sr_router.signals.guards import Guard
from sr_router.signals.model_client import ModelClient, NoAnswer
from sr_router.signals.rule import Key, ModelRule, Rule, SignalContext, SignalResult
from sr_router.signals.scan_cache import CacheScope, ScanCache

log = logging.getLogger(__name__)

# Why a model gave no answer.
_OVERLOADED = ("overloaded", "http_429", "http_529")
_TIMED_OUT = ("deadline", "deadline_exceeded", "request_timeout", "http_504")
_INLINE_MAX_BYTES = 2**17  # Larger top-level fields are indexed in a thread, so that they do not block the event loop.


class SignalEvaluator:
    """Reads one request's signals on demand, and keeps each one's result and the time that it took."""

    def __init__(
        self,
        request: ChatRequest,
        rules: Mapping[Key, Rule],
        models: ModelClient,
        example_vectors: dict[Any, Any],
        metrics: Metrics,
        caller: Caller = ANONYMOUS,
        scan_cache: ScanCache | None = None,
    ) -> None:
        self.rules = dict(rules)
        self.models = models
        self.blocking_rules: Collection[Key] = ()  # Those that act as guards, whatever their type.
        self.results: dict[Key, SignalResult] = {}
        self.seconds: dict[Key, float] = {}
        self.cache = CacheScope(scan_cache, (caller.key, caller.user))
        self._context = SignalContext(request, models, list(rules.values()), example_vectors, caller, self.cache)
        self._metrics = metrics

    @property
    def request(self) -> ChatRequest:
        return self._context.request

    def for_request(self, request: ChatRequest) -> Self:
        """An evaluator with the same rules and caller, and no results yet."""
        evaluator = copy.copy(self)
        evaluator.results, evaluator.seconds = {}, {}
        evaluator._context = dataclasses.replace(self._context, request=request)
        return evaluator

    def add(self, rule: Rule, purpose: str) -> Key:
        """Add a rule that is no part of the recipe, for this request only."""
        key = (rule.type, f"{rule.name} ({purpose})")
        self.rules[key] = rule
        return key

    async def read(self, keys: Iterable[Key]) -> None:
        """Models are asked together, so that each deployment gets one call."""
        unread = [key for key in dict.fromkeys(keys) if key not in self.results]
        if any(self.rules[key].is_guard for key in unread) and self.request.extra_bytes > _INLINE_MAX_BYTES:
            await asyncio.to_thread(self.request.index_fields)
        for key in unread:
            if not isinstance(self.rules[key], ModelRule):
                await self._read(key)
        model_reads = [self._read(key) for key in unread if key not in self.results]
        if len(model_reads) == 1:
            await model_reads[0]  # Awaiting it directly saves the cost of a task.
        elif model_reads:
            await asyncio.gather(*model_reads)
        for key in unread:
            self._refuse_if_crowded_out(key)

    async def whole_request(self, key: Key) -> SignalResult:
        """What a guard finds in every message. A client sends its history again, without our masks."""
        rule = self.rules[key]
        assert isinstance(rule, Guard)
        if not rule.input.reads_all_messages:
            key = self.add(rule.with_all_messages(), "whole request")
        await self.read([key])
        return self.results[key]

    def fails_closed(self, key: Key) -> bool:
        """Whether the rule's model failed, and the request must not go on as if the rule had not matched."""
        rule = self.rules[key]
        if not self.results[key].has_failed:
            return False
        return rule.on_unknown == "fail_request" if isinstance(rule, Guard) else key in self.blocking_rules

    async def _read(self, key: Key) -> None:
        rule = self.rules[key]
        started = time.monotonic()
        try:
            result = await rule.read(self._context)
        except NoAnswer as cause:
            result = rule.failed(str(cause))
        except RequestError:
            raise
        except (LookupError, TypeError, ValueError):  # An attached worker may send anything.
            log.exception("The answer for the %s rule %s cannot be read", *key)
            result = rule.failed("invalid_reply")
        self.results[key] = result
        self.seconds[key] = time.monotonic() - started
        self._report(key, rule, result)

    def _refuse_if_crowded_out(self, key: Key) -> None:
        """Callers make the load, so a guard that load kept from answering must not let a request through."""
        rule = self.rules[key]
        result = self.results[key]
        if not (rule.is_guard or key in self.blocking_rules):
            return
        fails_closed = isinstance(rule, Guard) and rule.on_unknown == "match"
        if result.error in _OVERLOADED or (result.error in _TIMED_OUT and not fails_closed):
            message = f"the {rule.type} rule {rule.name} could not read this request in time; try again shortly"
            raise RouterError(429, "overloaded", message)

    def _report(self, key: Key, rule: Rule, result: SignalResult) -> None:
        metrics = self._metrics
        metrics.signals_read.labels(*key).inc()
        metrics.signal_seconds.labels(rule.type).observe(self.seconds[key])
        if result.matched:
            metrics.signals_matched.labels(*key).inc()
        if result.has_failed and isinstance(rule, ModelRule):
            metrics.unknown_answers.labels(rule.model, result.error).inc()
            log.warning("The %s rule %s got no answer from %s: %s", *key, rule.model, result.error)
