"""`fallback`: trying a decision's next model when one fails."""

from typing import Annotated

from msgspec import Meta, field, structs

from sr_router.backends.config import GATEWAY_ERROR_STATUSES
from sr_router.schema.section import Count, S, Seconds, Section

ErrorStatus = Annotated[int, Meta(ge=400, le=599)]


class CircuitBreaker(Section):
    consecutive_failures: Count = 3
    cooldown_period: Seconds = Seconds(30)
    half_open_probes: Count = 1


class Fallback(Section):
    enabled: bool = False
    max_attempts: Count = 3  # Counting the first.
    # 0 is none.
    total_timeout: Seconds = Seconds(0)
    per_attempt_timeout: Seconds | None = None  # `None` is 60 s, except for the last attempt.
    retryable_status_codes: list[ErrorStatus] = field(default_factory=lambda: [500, *GATEWAY_ERROR_STATUSES])
    circuit_breaker: CircuitBreaker = CircuitBreaker()


def merged(*layers: Fallback) -> Fallback:
    """Each field is that of the last layer that gives it."""
    breaker = _overlaid(CircuitBreaker(), [layer.circuit_breaker for layer in layers])
    return structs.replace(_overlaid(Fallback(), list(layers)), circuit_breaker=breaker)


def _overlaid(defaults: S, layers: list[S]) -> S:
    given = {key: getattr(layer, key) for layer in layers for key in layer.__struct_fields__ if layer.gives(key)}
    return structs.replace(defaults, **given)
