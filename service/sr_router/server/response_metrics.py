"""Recording the latency, tokens and cost of one backend response."""

import time

from sr_router.metrics import Metrics
from sr_router.server.backend_response import BackendResponse
from sr_router.traffic.record import RequestRecord


def record_response_metrics(metrics: Metrics, record: RequestRecord, response: BackendResponse) -> None:
    model = response.upstream.model
    if response.http.status >= 400:
        metrics.errors.labels(model.name, f"upstream_{response.http.status // 100}xx").inc()
        return
    if not response.has_failed:  # Otherwise latency-based selection would prefer a model that fails quickly.
        _record_latency(metrics, response)
    usage = response.summary.usage
    if not (usage and usage.is_countable):
        return
    record.usage = usage
    metrics.prompt_tokens.labels(model.name).inc(usage.prompt_tokens)
    metrics.completion_tokens.labels(model.name).inc(usage.completion_tokens)
    metrics.tokens.labels(model.name).inc(usage.prompt_tokens + usage.completion_tokens)
    if model.pricing:
        metrics.cost.labels(model.name, model.pricing.currency).inc(model.pricing.cost(usage))


def _record_latency(metrics: Metrics, response: BackendResponse) -> None:
    upstream = response.upstream
    name = upstream.model.name
    total_seconds = time.monotonic() - response.start_time
    metrics.completion_seconds.labels(name).observe(total_seconds)
    metrics.ttft_seconds.labels(name).observe(response.first_byte_seconds)
    upstream.latencies["ttft"].append(response.first_byte_seconds)
    token_seconds = _compute_seconds_per_token(response, total_seconds)
    if token_seconds is not None:
        metrics.tpot_seconds.labels(name).observe(token_seconds)
        upstream.latencies["tpot"].append(token_seconds)


def _compute_seconds_per_token(response: BackendResponse, total_seconds: float) -> float | None:
    usage = response.summary.usage
    if not response.is_stream:
        return total_seconds / usage.completion_tokens if usage and usage.completion_tokens > 0 else None
    # A stream without usage has about one token per delta.
    token_count = usage.completion_tokens if usage else response.summary.deltas
    return (total_seconds - response.first_byte_seconds) / max(token_count - 1, 1) if token_count > 0 else None
