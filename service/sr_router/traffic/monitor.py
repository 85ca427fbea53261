"""The console's view of the traffic: the counters of `/metrics` over the last hour, and the latest requests."""

import asyncio
import time
from collections import defaultdict, deque
from typing import Any

import msgspec

from sr_router.chat.events import Usage
from sr_router.metrics import Metrics
from sr_router.traffic.prices import Charge, PriceList
from sr_router.traffic.record import Outcome, Reason, RequestRecord

STEP_SECONDS = 10
_READINGS_KEPT = 3600 // STEP_SECONDS + 2  # An hour's steps, and the reading that the first of them starts from.
_REQUESTS_KEPT = 100


class RecentRequest(msgspec.Struct, frozen=True, omit_defaults=True):
    """It holds only numbers, error codes and names from the config: nothing that a caller wrote."""

    number: int
    time: float
    path: str
    status: int
    seconds: float
    outcome: Outcome
    decision: str | None = None
    model: str | None = None
    error: str | None = None
    reason: Reason | None = None
    usage: Usage | None = None
    charge: Charge | None = None


class Reading(msgspec.Struct, frozen=True):
    number: int
    at: float  # In seconds since the start.
    counters: msgspec.Raw  # By each name in `/metrics`, its series: their labels, and a `value`.


class TrafficMonitor:
    """It lasts across reloads. Readings and requests share one numbering, so that a page asks only for what is new."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._started = time.monotonic()
        self._start_time = time.time()
        self._last_number = 0
        self._counters: msgspec.Raw | None = None  # As last read. `None` once a request has changed them.
        self._readings: deque[Reading] = deque(maxlen=_READINGS_KEPT)
        self._requests: deque[RecentRequest] = deque(maxlen=_REQUESTS_KEPT)
        self._take_reading()

    def add(self, record: RequestRecord, prices: PriceList, path: str, status: int, seconds: float) -> None:
        """Count a request that has ended. `path` must be one of our routes."""
        outcome = record.outcome(status)
        model = record.model
        usage = record.usage
        charge = prices.charge(model, usage, record.is_cached) if model and usage else None
        metrics = self._metrics
        metrics.requests.labels(record.decision or "", model or "", outcome).inc()
        metrics.request_seconds.observe(seconds)
        if charge:
            metrics.baseline_cost.labels(charge.currency, "cache" if record.is_cached else "model").inc(charge.baseline)
        elif record.context and outcome in ("answered", "fallback", "cache"):
            metrics.unpriced_replies.labels(model, "no_pricing" if usage else "no_usage").inc()
        self._counters = None
        self._requests.append(
            RecentRequest(
                number=self._next_number(),
                time=time.time(),
                path=path,
                status=status,
                seconds=seconds,
                outcome=outcome,
                decision=record.decision,
                model=model,
                error=record.error,
                reason=record.reason,
                usage=usage,
                charge=charge,
            )
        )

    def report(self, after: int, prices: PriceList) -> dict[str, Any]:
        """The counters now, and the readings and requests whose number is above `after`."""
        return {
            "started": self._start_time,
            "step_seconds": STEP_SECONDS,
            "dearest": prices.dearest,
            "now": Reading(self._last_number, time.monotonic() - self._started, self._read_counters()),
            "readings": [reading for reading in self._readings if reading.number > after],
            "requests": [request for request in self._requests if request.number > after],
        }

    def close(self) -> None:
        self._timer.cancel()

    def _take_reading(self) -> None:
        """A step in which nothing changed gets no reading."""
        elapsed = time.monotonic() - self._started
        counters = self._read_counters()
        if not self._readings or self._readings[-1].counters != counters:
            self._readings.append(Reading(self._next_number(), elapsed, counters))
        next_step = round(elapsed / STEP_SECONDS) + 1
        self._timer = asyncio.get_running_loop().call_later(next_step * STEP_SECONDS - elapsed, self._take_reading)

    def _read_counters(self) -> msgspec.Raw:
        if self._counters is None:
            series = defaultdict(list)
            for metric in self._metrics.of_traffic:
                for family in metric.collect():
                    for sample in family.samples:
                        if not sample.name.endswith("_created"):
                            series[sample.name].append({**sample.labels, "value": sample.value})
            self._counters = msgspec.Raw(msgspec.json.encode(series))
        return self._counters

    def _next_number(self) -> int:
        self._last_number += 1
        return self._last_number
