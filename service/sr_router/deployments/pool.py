"""One deployment's replicas: least-loaded dispatch, and another try when one fails."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from itertools import count

import aiohttp

from sr_router.chat.caller import get_partition_headers
from sr_router.deployments.admission import AdmissionGate
from sr_router.deployments.config import DeploymentConfig
from sr_router.deployments.failover import Attempts
from sr_router.deployments.replica import BROKEN, Answer, Replica
from sr_router.deployments.replica_stats import ReplicaStats
from sr_router.errors import RouterError
from sr_router.metrics import Metrics
from sr_service.engine.model_cards import Card
from sr_service.http import logs

log = logging.getLogger(__name__)

_MAX_CALLS_PER_WORKER = 32
_MAX_ATTEMPTS = 3  # So that a request that kills its worker does not kill them all.
_BUSY = (429, 503, 529)
_OUTCOMES = {429: "overloaded", 503: "unavailable", 504: "timeout", 529: "overloaded"}
_SERVER_TIMING = re.compile(r"(parse|tokenize|queue|forward|post|serialize|total);dur=(\d+\.?\d*)")


class Pool:
    """Sends each call to the least loaded ready replica, and keeps each replica's load and failures."""

    def __init__(self, name: str, config: DeploymentConfig, metrics: Metrics) -> None:
        self.name = name
        self.config = config
        self._metrics = metrics
        self.stats: dict[Replica, ReplicaStats] = {}
        self.admission = AdmissionGate(name, metrics)
        self._turns = count(1)
        self._queue = asyncio.Lock()  # It wakes its waiters in the order in which they came.
        self._call_ended = asyncio.Event()

    @property
    def card(self) -> Card | None:
        return next((replica.card for replica in self.stats if replica.card), None)

    @property
    def trouble(self) -> str:
        """Each replica's state and its reason, for the operator."""
        states = []
        for replica in self.stats:
            reason = f" ({replica.reason})" if replica.reason else ""
            states.append(f"{replica.label} is {replica.state}{reason}")
        return "; ".join(states)

    def state_of(self, replica: Replica) -> str:
        """Readmits the replica if its ejection has run out."""
        stats = self.stats[replica]
        if stats.ejected_until and stats.ejected_until <= time.monotonic():
            stats.ejected_until = None
            self._metrics.readmissions.labels(self.name, replica.label, "cooldown").inc()
        return "ejected" if stats.ejected_until else replica.state

    async def call(
        self, path: str, body_for: Callable[[str], bytes], seconds: float, headers: Mapping[str, str] | None = None
    ) -> Answer:
        """`body_for` takes the model's id on the chosen worker. Raises `RouterError` if no worker answers."""
        deadline = time.monotonic() + seconds
        async with self.admission.slot(seconds):
            return await self._call(path, body_for, deadline, headers)

    async def _call(
        self, path: str, body_for: Callable[[str], bytes], deadline: float, headers: Mapping[str, str] | None = None
    ) -> Answer:
        started = time.monotonic()
        outcome = "cancelled"
        headers = {"content-type": "application/json", "x-request-id": logs.request_id.get() or "", **(headers or {})}
        headers |= get_partition_headers()
        try:
            answer = await self._try_replicas(path, body_for, headers, deadline)
            outcome = _call_outcome(answer.status)
        except RouterError as error:
            outcome = _call_outcome(error.status)
            raise
        finally:
            self._metrics.runtime_requests.labels(self.name, outcome).inc()
        timing = answer.headers.get("server-timing", "")
        # The histograms are updated later, so that the caller does not wait for them.
        asyncio.get_running_loop().call_soon(self._observe, path, time.monotonic() - started, timing)
        return answer

    async def call_in_turn(self, path: str, body_for: Callable[[str], bytes], seconds: float) -> Answer:
        """As `call`, but if every replica is full it waits for a place, within the same `seconds`."""
        deadline = time.monotonic() + seconds
        async with self.admission.slot(seconds):
            if self._queue.locked() or self._is_full:
                await self._wait_for_room(deadline)
            return await self._call(path, body_for, deadline)

    async def _wait_for_room(self, deadline: float) -> None:
        try:
            async with asyncio.timeout(deadline - time.monotonic()), self._queue:
                while self._is_full:
                    self._call_ended.clear()
                    await self._call_ended.wait()
        except TimeoutError as error:
            raise self._unavailable() from error

    @property
    def _is_full(self) -> bool:
        return self.card is not None and self._pick([]) is None

    @asynccontextmanager
    async def stream(
        self, path: str, body_for: Callable[[str], bytes], headers: Mapping[str, str]
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, bytes]]:
        """A generation's reply and its first bytes. Until they come, another replica may be tried."""
        async with self.admission.slot(), self._stream(path, body_for, headers) as opened:
            yield opened

    @asynccontextmanager
    async def _stream(
        self, path: str, body_for: Callable[[str], bytes], headers: Mapping[str, str]
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, bytes]]:
        attempts = Attempts(self._pick, _MAX_ATTEMPTS)
        for replica in attempts:
            body = body_for(replica.model)
            started = time.monotonic()
            outcome = "canceled"
            response = None
            try:
                with self._in_flight(replica, len(body)):
                    try:
                        async with self._until_lost(replica, None):
                            response = await replica.open(path, body, headers)
                            first = await response.content.readany()
                    except BROKEN:
                        outcome = "failed"
                        continue
                    outcome = _attempt_outcome(response.status)
                    if response.status in _BUSY and self._pick(attempts.tried):
                        continue
                    self._metrics.runtime_requests.labels(self.name, _call_outcome(response.status)).inc()
                    self._observe(path, time.monotonic() - started, "")
                    with self._when_lost(replica, response.close):
                        yield response, first
                    return
            finally:
                self._record_attempt(replica, outcome, started)
                if response:
                    response.close()
        error = _lost(self.name) if attempts.tried else self._unavailable()
        self._metrics.runtime_requests.labels(self.name, _call_outcome(error.status)).inc()
        raise error

    async def _try_replicas(
        self, path: str, body_for: Callable[[str], bytes], headers: Mapping[str, str], deadline: float
    ) -> Answer:
        last: Answer | RouterError | None = None
        for replica in Attempts(self._pick, _MAX_ATTEMPTS):
            if time.monotonic() >= deadline:
                break
            try:
                last = await self._attempt(replica, path, body_for(replica.model), headers, deadline)
                if last.status not in _BUSY:
                    break
            except RouterError as error:
                last = error
        if isinstance(last, Answer):
            return last
        raise last or self._unavailable()

    def _unavailable(self) -> RouterError:
        if self.card:
            return RouterError(429, "overloaded", f"every worker of {self.name} is full; try again shortly")
        # Addresses and paths in the reasons are for the operator, not for a caller.
        states = ", ".join(sorted({replica.state for replica in self.stats}))
        return RouterError(503, "not_ready", f"{self.name} is {states}; try again shortly")

    def _pick(self, tried: list[Replica]) -> Replica | None:
        now = time.monotonic()

        def load(replica: Replica) -> tuple[bool, int, int]:
            stats = self.stats[replica]
            is_backing_off = stats.backoff_until > now
            return is_backing_off, stats.outstanding_bytes, stats.picked

        ready = [replica for replica in self.stats if replica.card and replica not in tried]
        admitted = [replica for replica in ready if self.state_of(replica) != "ejected"]
        # An ejected replica is better than none.
        with_room = [replica for replica in admitted or ready if self.stats[replica].calls < _MAX_CALLS_PER_WORKER]
        return min(with_room, key=load, default=None)

    @contextmanager
    def _in_flight(self, replica: Replica, size: int) -> Iterator[None]:
        """Count a call of `size` bytes in the replica's load."""
        stats = self.stats[replica]
        stats.picked = next(self._turns)
        stats.calls += 1
        stats.outstanding_bytes += size
        try:
            yield
        finally:
            stats.calls -= 1
            stats.outstanding_bytes -= size
            self._call_ended.set()

    @contextmanager
    def _when_lost(self, replica: Replica, give_up: Callable[[], None]) -> Iterator[None]:
        """Once a replica has stopped answering probes, waiting on it is pointless if another one is ready."""

        def on_lost() -> None:
            if self.card:
                give_up()

        replica.on_lost.add(on_lost)
        try:
            yield
        finally:
            replica.on_lost.discard(on_lost)

    @asynccontextmanager
    async def _until_lost(self, replica: Replica, seconds: float | None) -> AsyncIterator[None]:
        """Raises `TimeoutError` after `seconds`, or as soon as the replica is given up."""
        async with asyncio.timeout(seconds) as timeout:

            def expire() -> None:
                if not timeout.expired():
                    timeout.reschedule(0)

            with self._when_lost(replica, expire):
                yield

    async def _attempt(
        self, replica: Replica, path: str, body: bytes, headers: Mapping[str, str], deadline: float
    ) -> Answer:
        started = time.monotonic()
        outcome = "canceled"
        seconds = deadline - started
        if self.config.timeout_ms:
            seconds = min(seconds, self.config.timeout_ms / 1000)
        try:
            async with self._until_lost(replica, seconds):
                with self._in_flight(replica, len(body)):
                    answer = await replica.send(path, body, headers)
            outcome = _attempt_outcome(answer.status)
            return answer
        except TimeoutError as error:
            outcome = "timeout"
            raise RouterError(504, "request_timeout", f"{self.name} did not answer in time; allow it more") from error
        except BROKEN as error:
            outcome = "failed"
            raise _lost(self.name) from error
        finally:
            self._record_attempt(replica, outcome, started)

    def _record_attempt(self, replica: Replica, outcome: str, started: float) -> None:
        stats = self.stats[replica]
        now = time.monotonic()
        self._metrics.replica_requests.labels(self.name, replica.label, outcome).inc()
        if outcome == "ok":
            if stats.ejected_until:
                self._metrics.readmissions.labels(self.name, replica.label, "answered").inc()
            stats.succeeded(now)
        elif outcome == "failed":
            stats.failed(now)
            replica.poke()
        elif outcome == "timeout":
            self._record_timeout(replica, started, now)
            replica.poke()

    def _record_timeout(self, replica: Replica, started: float, now: float) -> None:
        others = {other: stats for other, stats in self.stats.items() if other is not replica}
        ready = [stats for other, stats in others.items() if self.state_of(other) == "ready"]
        ejected = self.stats[replica].timed_out(
            started, now, list(others.values()), ready, self.config.outlier_detection
        )
        if ejected:
            self._metrics.ejections.labels(self.name, replica.label).inc()
            log.warning("%s is ejected: its calls time out", replica.label)

    def _observe(self, path: str, seconds: float, server_timing: str) -> None:
        metrics = self._metrics
        surface = path.rpartition("/")[2]
        metrics.runtime_seconds.labels(self.name, surface).observe(seconds)
        for phase, milliseconds in _SERVER_TIMING.findall(server_timing):
            phase_seconds = float(milliseconds) / 1000
            metrics.server_seconds.labels(self.name, surface, phase).observe(phase_seconds)
            if phase == "total":
                metrics.transport_seconds.labels(self.name, surface).observe(max(seconds - phase_seconds, 0))


def _lost(name: str) -> RouterError:
    return RouterError(503, "not_ready", f"the worker of {name} was lost; try again shortly")


def _attempt_outcome(status: int) -> str:
    """What a status says of the replica that gave it."""
    if status < 300:
        return "ok"
    return "failed" if status in (500, 502, 503) else "rejected"


def _call_outcome(status: int) -> str:
    """What a status says of the call as a whole."""
    if status in _OUTCOMES:
        return _OUTCOMES[status]
    if status < 300:
        return "ok"
    return "rejected" if status < 500 else "failed"
