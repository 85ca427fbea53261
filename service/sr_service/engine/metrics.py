"""Prometheus metrics, under upstream's names. No label ever holds a request's text."""

from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from sr_service.engine.student_metrics import StudentMetrics

_SECONDS = (0.001, 0.0025, *(0.005 * 2**step for step in range(17)))
_COUNTS = tuple(2**step for step in range(9))
_TOKENS = tuple(64 * 4**step for step in range(7))
_INFO_FIELDS = ("revision", "family", "engine", "accelerator", "device", "dtype", "numerics")


class Metrics:
    """One worker's counters, histograms and gauges, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "vllm_srun", "registry": self.registry}
        self.requests = Counter("requests", "Requests by route and status", ("endpoint", "status"), **common)
        self.questions = Counter("questions", "Questions by type and outcome", ("type", "outcome"), **common)
        self.input_tokens = Counter("input_tokens", "Tokens of the prompts that ran", **common)
        self.output_tokens = Counter("output_tokens", "Tokens generated", **common)
        self.first_token_seconds = Histogram("first_token_seconds", "Time to a first token", buckets=_SECONDS, **common)
        self.deadline_dropped = Counter("deadline_dropped_questions", "Questions dropped as overdue", **common)
        self.result_cache = Counter("result_cache", "Rows looked up, by outcome", ("model", "outcome"), **common)
        self.stalled_forwards = Counter("stalled_forwards", "Passes that overran their timeout", ("model",), **common)
        self.request_seconds = Histogram(
            "request_duration_seconds", "Time to answer", ("endpoint",), buckets=_SECONDS, **common
        )
        self.queue_seconds = Histogram("queue_duration_seconds", "Time a call waited", buckets=_SECONDS, **common)
        self.forward_seconds = Histogram("forward_duration_seconds", "Time of a pass", buckets=_SECONDS, **common)
        self.batch_rows = Histogram("batch_rows", "Rows in a pass", buckets=_COUNTS, **common)
        self.batch_tokens = Histogram("batch_tokens", "Tokens in a pass", buckets=_TOKENS, **common)
        self.bundle_tasks = Histogram("bundle_tasks", "Tasks in a bundle", buckets=_COUNTS, **common)
        self.queue_depth = Gauge("queue_depth", "Jobs admitted and not yet answered", **common)
        self.ready = Gauge("ready", "1 if every model is ready", **common)
        self.live = Gauge("live", "0 while a pass overruns its timeout", **common)
        self.model_memory = Gauge("model_memory_bytes", "Estimated weights and tokenizer", ("model",), **common)
        self.model_info = Gauge("model_info", "1 for each loaded model", ("model", *_INFO_FIELDS), **common)
        self.students = StudentMetrics(self.registry)
        # Finding a series by its labels costs more than adding to it.
        self._requests_of = cache(self.requests.labels)
        self._request_seconds_of = cache(self.request_seconds.labels)
        self._result_cache_of = cache(self.result_cache.labels)

    def record_request(self, path: str, status: int, seconds: float) -> None:
        self._requests_of(path, status).inc()
        self._request_seconds_of(path).observe(seconds)

    def record_look_up(self, model: str, hits: int, misses: int) -> None:
        self._result_cache_of(model, "hit").inc(hits)
        self._result_cache_of(model, "miss").inc(misses)

    def describe(self, card: dict[str, Any], memory_bytes: int) -> None:
        self.model_memory.labels(card["id"]).set(memory_bytes)
        facts = [card[field] or "" for field in _INFO_FIELDS]
        self.model_info.labels(card["id"], *facts).set(1)
