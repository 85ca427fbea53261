"""Fallback: which of a route's models may be tried next, and what became of those before it."""

import logging
import math
import re
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from sr_router.backends.upstream import STATUS_BY_REPORTED_CODE, Reply
from sr_router.config.recipes import ModelRef
from sr_router.errors import RouterError
from sr_router.routing.context import RoutingContext
from sr_router.routing.rate_limiter import RateLimitError
from sr_router.routing.router import Router

log = logging.getLogger(__name__)

# In the words of OpenAI, our own worker, llama.cpp, vLLM and Anthropic.
_LENGTH_REFUSAL = re.compile(
    rb"context_length_exceeded|max_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
)
# In seconds. The event loop's timers count whole milliseconds, so a timeout may end just before the deadline.
_TIMER_SLACK = 0.005
# In seconds. An attempt expires this long before the listener's timeout, so that its failure can be recorded.
_LISTENER_MARGIN = 0.02
_DEFAULT_ATTEMPT_TIMEOUT_SECONDS = 60
_NO_ANSWER = {"bad_gateway": (503, "upstream_unavailable"), "request_timeout": (504, "upstream_timeout")}


@dataclass(frozen=True)
class AttemptDeadlines:
    """The deadlines of one attempt, on the clock of `time.monotonic`."""

    first_output: float = math.inf  # For a stream's first token, or the last byte of a non-streaming response.
    completion: float = math.inf
    can_fall_back: bool = False  # Whether another model can be tried after this one.


class Chain:
    """One request's way down its route's models. Without fallback, it ends after the first."""

    def __init__(self, router: Router, context: RoutingContext, request_deadline: float) -> None:
        """`request_deadline` is when the listener's timeout expires, or infinity."""
        self._router = router
        self._context = context
        self._rules = context.route.fallback
        self._untried = deque(context.ranked)
        self._request_deadline = request_deadline - _LISTENER_MARGIN
        self._chain_deadline = self._request_deadline  # The first attempt lowers it to the end of `total_timeout`.
        self._refused_window: int | None = None  # Of the last model that found the request too long.
        self._refusals: list[RouterError] = []
        # Backends also return 500 for a malformed request, so it counts only after another model has answered.
        self._models_with_internal_error: list[str] = []
        self._goes_on = self._rules.enabled
        self.attempts = 0
        self.passed_over: list[tuple[str, str]] = []  # Each model that did not answer, and why.

    def __iter__(self) -> Iterator[ModelRef]:
        while self._untried:
            ref = self._untried.popleft()
            if self._is_wide_enough(ref.model):
                yield ref
            else:
                self._pass_over(ref.model, "window_too_small")
            is_expired = self.attempts > 0 and time.monotonic() + _TIMER_SLACK >= self._chain_deadline
            if not self._goes_on or self.attempts >= self._rules.max_attempts or is_expired:
                return

    @property
    def refusal(self) -> RouterError:
        """What to tell the caller if no model was tried. A rate limit comes first, as it says when to come back."""
        limits = [refusal for refusal in self._refusals if isinstance(refusal, RateLimitError)]
        if limits:
            return min(limits, key=lambda limit: limit.retry_seconds)
        # A model that is down may take the request later, so that is told before a fault of the request's.
        return max(self._refusals, key=lambda refusal: refusal.status)

    def compute_deadlines(self) -> AttemptDeadlines:
        """Compute them for the attempt that has just begun."""
        if not self._rules.enabled:
            return AttemptDeadlines()
        now = time.monotonic()
        can_fall_back = self.attempts < self._rules.max_attempts and any(
            self._router.circuits[ref.model].can_admit(self._rules.circuit_breaker, now) for ref in self._untried
        )
        if self.attempts == 1 and not can_fall_back:  # Cancelling the only attempt early would gain nothing.
            return AttemptDeadlines(self._request_deadline, self._request_deadline)
        first_output = self._chain_deadline
        timeout: float | None = self._rules.per_attempt_timeout
        if timeout is None and can_fall_back:
            timeout = _DEFAULT_ATTEMPT_TIMEOUT_SECONDS
        if timeout:
            # Half of the remaining time is reserved for the later models.
            first_output = min(now + timeout, (now + first_output) / 2 if can_fall_back else first_output)
        return AttemptDeadlines(first_output, self._request_deadline, can_fall_back)

    def skip(self, model: str, refusal: RouterError) -> None:
        """The model cannot be asked, so no attempt is spent on it."""
        self._refusals.append(refusal)
        self._pass_over(model, refusal.code)

    def begin_attempt(self, model: str) -> bool:
        """False if the model's circuit is open."""
        now = time.monotonic()
        if self._rules.enabled and not self._router.circuits[model].admit(self._rules.circuit_breaker, now):
            message = f"{model} has been failing, and no other model can answer; try again shortly"
            self._refusals.append(RouterError(503, "upstream_unavailable", message))
            self._pass_over(model, "circuit_open")
            return False
        if not self.attempts and self._rules.total_timeout:
            self._chain_deadline = min(self._chain_deadline, now + self._rules.total_timeout)
        self.attempts += 1
        return True

    def accepts(self, model: str, reply: Reply) -> bool:
        """Whether the reply is to go to the caller even if there is another model to try."""
        if not self._rules.enabled:
            return True
        status = reply.response.status
        if status in (400, 413, 422) and _LENGTH_REFUSAL.search(reply.first):
            self._router.circuits[model].succeeded()
            self._count_length_refusal(model)
            return False
        if status in self._rules.retryable_status_codes:
            self._pass_over(model, str(status))
            if status == 500:
                self._models_with_internal_error.append(model)
            else:
                self._count_failure(model)
            return False
        if 400 <= status < 500 and status != 429:  # A 200 counts as a success only after its body is validated.
            self._router.circuits[model].succeeded()
        return True

    def unanswered(self, model: str, error: RouterError) -> RouterError:
        """The model gave no reply. Returns what to tell the caller if no later one does."""
        if self._rules.enabled and error.code in _NO_ANSWER:
            error = RouterError(*_NO_ANSWER[error.code], error.message)
        self.record_failure(model, error)
        return error

    def record_success(self, model: str) -> None:
        if self._rules.enabled:
            self._router.circuits[model].succeeded()
        for failed_model in self._models_with_internal_error:
            self._count_failure(failed_model)

    def record_failure(self, model: str, error: RouterError) -> None:
        """Record a failure that occurred before the caller received a byte."""
        if not self._rules.enabled:
            return
        if _is_length_error(error):
            self._count_length_refusal(model)
        elif self._is_retryable(error):
            self._pass_over(model, error.code)
            self.update_circuit(model, error)
        else:
            self._goes_on = False

    def update_circuit(self, model: str, error: RouterError) -> None:
        """Count `error` against the model, unless the request caused it: no caller may open a circuit that way."""
        if self._rules.enabled and self._is_retryable(error) and not is_request_error(error):
            self._count_failure(model)

    def _is_retryable(self, error: RouterError) -> bool:
        """An error inside a 200 response also counts as 502, whichever status the caller would get for it."""
        statuses = self._rules.retryable_status_codes
        return error.status in statuses or (error.code in STATUS_BY_REPORTED_CODE and 502 in statuses)

    def _is_wide_enough(self, model: str) -> bool:
        window = self._router.table.models[model].context_window_size or 0
        return self._refused_window is None or window > self._refused_window

    def _count_length_refusal(self, model: str) -> None:
        self._refused_window = self._router.table.models[model].context_window_size or 0
        self._pass_over(model, "context_length_exceeded")

    def _count_failure(self, model: str) -> None:
        rules = self._rules.circuit_breaker
        circuit = self._router.circuits[model]
        was_open = circuit.is_open(rules)
        circuit.failed(time.monotonic())
        if circuit.is_open(rules) and not was_open:
            self._router.metrics.circuits_opened.labels(model).inc()
            log.warning("%s keeps failing, so fallback leaves it out for %g s", model, rules.cooldown_period)

    def _pass_over(self, model: str, reason: str) -> None:
        if self._rules.enabled:
            self.passed_over.append((model, reason))
            self._router.metrics.fallbacks.labels(self._context.decision_name, model, reason).inc()


def is_request_error(error: RouterError) -> bool:
    """Whether a backend's `error` was caused by the request, and so says nothing about the backend's health."""
    return error.code == "invalid_request_error" or _is_length_error(error)


def _is_length_error(error: RouterError) -> bool:
    return bool(_LENGTH_REFUSAL.search(f"{error.code} {error.message}".encode()))
