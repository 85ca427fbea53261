"""The front end's Prometheus metrics, under upstream's names. No label holds a caller's text."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

_SECONDS = tuple(0.0005 * 2**step for step in range(20))
_RUNTIME = "vsr_model_runtime_"


class Metrics(Collector):
    """Every counter and histogram of one front end, in a registry that lasts across reloads."""

    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        """Gauges are read from `status`, so that none outlives its deployment."""
        self._status = status
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, registry=registry)

        def seconds(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(f"{name}_seconds", about, labels, registry=registry, buckets=_SECONDS)

        call = ("deployment", "surface")
        replica = ("deployment", "replica")
        self.restarts = counter(f"{_RUNTIME}restarts", "Restarts of managed workers", "deployment")
        self.runtime_requests = counter(f"{_RUNTIME}requests", "Calls to a deployment", "deployment", "outcome")
        self.unknown_answers = counter(f"{_RUNTIME}unknown_answers", "Signals with no answer", "deployment", "reason")
        self.runtime_seconds = seconds(f"{_RUNTIME}request_duration", "Time of a call", *call)
        self.transport_seconds = seconds(f"{_RUNTIME}transport", "Its time outside the worker", *call)
        self.server_seconds = seconds(f"{_RUNTIME}server", "Its time in the worker", *call, "phase")
        self.replica_requests = counter(f"{_RUNTIME}replica_requests", "Attempts", *replica, "outcome")
        self.ejections = counter(f"{_RUNTIME}replica_ejections", "Ejections for timeouts", *replica)
        self.readmissions = counter(f"{_RUNTIME}replica_readmissions", "Ends of ejections", *replica, "reason")
        self.admission_refusals = counter(f"{_RUNTIME}admission_refusals", "Calls refused", "deployment", "reason")

        self.requests = counter("llm_requests", "Requests that have ended", "decision_name", "model", "outcome")
        self.request_seconds = seconds("llm_request_duration", "Time of a request, to its last byte")
        self.model_requests = counter("llm_model_requests", "Requests sent to a model", "model")
        self.tokens = counter("llm_model_tokens", "Tokens in and out", "model")
        self.prompt_tokens = counter("llm_model_prompt_tokens", "Tokens in", "model")
        self.completion_tokens = counter("llm_model_completion_tokens", "Tokens out", "model")
        self.cost = counter("llm_model_cost", "Usage times pricing", "model", "currency")
        self.baseline_cost = counter("llm_baseline_cost", "Usage at the dearest model's prices", "currency", "source")
        self.unpriced_replies = counter("llm_unpriced_replies", "Replies of unknown cost", "model", "reason")
        self.completion_seconds = seconds("llm_model_completion_latency", "Time to the last byte", "model")
        self.ttft_seconds = seconds("llm_model_ttft", "Time to the first byte", "model")
        self.tpot_seconds = seconds("llm_model_tpot", "Time an output token", "model")
        self.routing_seconds = seconds("llm_model_routing_latency", "Time to choose a model")
        self.modifications = counter(
            "llm_model_routing_modifications", "Routed requests", "source_model", "target_model"
        )
        self.errors = counter("llm_request_errors", "Failed requests", "model", "reason")
        self.fallbacks = counter("llm_fallbacks", "Models passed over", "decision_name", "model", "reason")
        self.circuits_opened = counter("llm_circuit_breaker_opened", "Circuits that opened", "model")
        self.rate_limited = counter("llm_rate_limit_refusals", "Calls refused by a rate limit", "rule", "limit")
        self.signals_read = counter("llm_signal_extraction", "Signals read", "signal_type", "signal_name")
        self.signals_matched = counter("llm_signal_match", "Signals matched", "signal_type", "signal_name")
        self.signal_seconds = seconds("llm_signal_extraction_latency", "Time to read a signal", "signal_type")
        self.decisions = counter("llm_decision_match", "Decisions that won", "decision_name")
        self.unknown_decisions = counter("llm_decision_unknown", "Decisions left unknown", "decision", "policy")
        self.plugins = counter("llm_plugin_execution", "Plugins run", "plugin_type", "decision_name", "status")
        self.cache_hits = counter("llm_cache_plugin_hits", "Cache hits", "decision_name", "plugin_type")
        self.cache_misses = counter("llm_cache_plugin_misses", "Cache misses", "decision_name", "plugin_type")
        self.pii_violations = counter("llm_pii_violations", "Personal data kept from a model", "model", "pii_type")
        self.reasoning = counter("llm_reasoning_decisions", "Reasoning set", "category", "model", "enabled", "effort")

    @property
    def of_traffic(self) -> tuple[Counter | Histogram, ...]:
        """Those that the console draws."""
        tokens = (self.prompt_tokens, self.completion_tokens)
        money = (self.cost, self.baseline_cost, self.unpriced_replies)
        return self.requests, self.request_seconds, *tokens, *money

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self._status()
        ready = GaugeMetricFamily(f"{_RUNTIME}ready", "1 if a deployment can answer", labels=["deployment"])
        labels = ["deployment", "replica"]
        replica_ready = GaugeMetricFamily(f"{_RUNTIME}replica_ready", "1 if it gets calls", labels=labels)
        inflight = GaugeMetricFamily(f"{_RUNTIME}replica_inflight", "Its calls", labels=labels)
        admitted_bytes = GaugeMetricFamily(f"{_RUNTIME}replica_admitted_bytes", "Their bytes", labels=labels)
        for deployment in status["model_deployments"]:
            ready.add_metric([deployment["name"]], deployment["state"] == "ready")
            for replica in deployment["replicas"]:
                names = [deployment["name"], replica["name"]]
                replica_ready.add_metric(names, replica["state"] == "ready")
                inflight.add_metric(names, replica["inflight"])
                admitted_bytes.add_metric(names, replica["admitted_bytes"])
        entries = GaugeMetricFamily("llm_cache_entries_total", "Entries, as last seen", labels=["backend"])
        for backend, count in status["cache_entries"].items():
            entries.add_metric([backend], count)
        yield from (ready, replica_ready, inflight, admitted_bytes, entries)
