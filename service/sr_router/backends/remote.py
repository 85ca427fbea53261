"""A provider model's remote back ends: their weights and health, and the tries up to a reply's first byte."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import aiohttp
from multidict import CIMultiDict

from sr_router import credentials
from sr_router.backends.cache_salt import add_cache_salt
from sr_router.backends.config import GATEWAY_ERROR_STATUSES, BackendRef, ProviderModel
from sr_router.backends.probe import Probe
from sr_router.backends.upstream import BackendRequest, Reply, Upstream
from sr_router.deployments.failover import Attempts, may_eject

log = logging.getLogger(__name__)

_ANTHROPIC_VERSION = "2023-06-01"  # A Messages back end refuses a request that names none.


@dataclass(eq=False)
class _Backend:
    """One back end's load and health."""

    config: BackendRef
    probe: Probe
    inflight: int = 0
    credit: float = 0  # For smooth weighted round robin.
    healthy: bool = True
    failures: int = 0
    ejected_until: float = -math.inf

    @property
    def label(self) -> str:
        return self.config.name or self.config.root

    @property
    def load(self) -> float:
        return self.inflight / self.config.weight

    @property
    def is_up(self) -> bool:
        return self.healthy and self.ejected_until <= time.monotonic()

    def describe(self) -> dict[str, Any]:
        state = "ready"
        reason = None
        if self.probe.trouble:
            state, reason = "down", self.probe.trouble
        elif not self.healthy:
            state, reason = "down", "its health check fails"
        elif not self.is_up:
            state, reason = "ejected", "too many requests in a row failed"
        elif not self.probe.is_known:
            state = "unknown"
        elif self.failures:
            reason = "its last request failed"
        return {"name": self.label, "state": state, "reason": reason}


class Remote(Upstream):
    """Balances one model's requests over its back ends, under the model's `reliability` settings."""

    def __init__(self, model: ProviderModel, session: aiohttp.ClientSession) -> None:
        super().__init__(model)
        self._rules = model.reliability
        self._session = session
        self._backends = [
            _Backend(config, Probe(config, session, partial(_headers_for, config)))
            for config in model.backend_refs
            if config.weight
        ]

    @property
    def inflight(self) -> int:
        return sum(backend.inflight for backend in self._backends)

    @property
    def is_up(self) -> bool:
        return any(backend.is_up for backend in self._backends)

    def probe(self) -> list[asyncio.Task[None]]:
        """Start the probes that are due, whose outcomes `describe` shows."""
        started = (backend.probe.start() for backend in self._backends)
        return [task for task in started if task]

    def describe(self) -> dict[str, Any]:
        backends = [backend.describe() for backend in self._backends]
        best = next((backend for backend in backends if backend["state"] == "ready"), backends[0])
        return {"name": self.model.name, "state": best["state"], "reason": best["reason"], "backends": backends}

    async def watch(self) -> None:
        while self._rules.health_check_path:
            await asyncio.gather(*map(self._check_health, self._backends))
            await asyncio.sleep(self._rules.health_check_interval)

    @asynccontextmanager
    async def open(self, request: BackendRequest, headers: CIMultiDict[str]) -> AsyncIterator[Reply]:
        limits = (self._rules.per_try_timeout, self._rules.first_byte_timeout)
        first_byte_timeout = min((limit for limit in limits if limit), default=None)
        attempts = Attempts(self._pick, 1 + self._rules.retry_count)
        for backend in attempts:
            body = add_cache_salt(request, backend.config).encode(backend.config.dialect)
            may_retry = not attempts.exhausted
            started = time.monotonic()
            response = None
            backend.inflight += 1
            try:
                try:
                    async with asyncio.timeout(first_byte_timeout):
                        response = await self._post(backend.config, request.path, body, headers)
                        first = await response.content.readany()
                except (aiohttp.ClientError, OSError) as error:
                    self._record_attempt(backend, failed=True)
                    log.warning("A back end of %s failed: %s", self.model.name, str(error) or type(error).__name__)
                    if may_retry and self._retries_after(error):
                        continue
                    raise self.failure(error) from error
                if response.status >= 400:  # Under any other status, the outcome depends on the body.
                    self._record_attempt(backend, failed=response.status >= 500)
                if may_retry and self._retries_on(response.status):
                    continue
                yield Reply(response, first, started, partial(self._record_attempt, backend))
                return
            finally:
                backend.inflight -= 1
                if response:
                    response.close()  # A connection whose reply was read whole is already back in the pool.

    async def _post(
        self, backend: BackendRef, path: str, body: bytes, headers: CIMultiDict[str]
    ) -> aiohttp.ClientResponse:
        rules = self._rules
        headers = headers.copy()
        if self.model.api_format == "messages":
            headers.setdefault("anthropic-version", _ANTHROPIC_VERSION)
        headers.update(_headers_for(backend))
        timeout = aiohttp.ClientTimeout(
            rules.total_timeout or None,
            sock_connect=rules.connect_timeout or None,
            sock_read=rules.idle_timeout or None,
        )
        query = {"api-version": backend.api_version} if backend.api_version else None
        return await self._session.post(
            backend.url(path), data=body, headers=headers, params=query, timeout=timeout, allow_redirects=False
        )

    def _pick(self, tried: list[_Backend]) -> _Backend:
        """Prefers one that is untried and up, but always picks one."""
        untried = [backend for backend in self._backends if backend not in tried] or self._backends
        candidates = [backend for backend in untried if backend.is_up] or untried
        if self._rules.lb_policy == "least_request":
            least = min(backend.load for backend in candidates)
            candidates = [backend for backend in candidates if backend.load == least]
        for backend in candidates:
            backend.credit += backend.config.weight
        chosen = max(candidates, key=lambda backend: backend.credit)
        chosen.credit -= sum(backend.config.weight for backend in candidates)
        return chosen

    def _retries_after(self, error: Exception) -> bool:
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            causes = {"connect-failure"}
        elif isinstance(error, TimeoutError):
            causes = {"reset"}
        else:  # Over HTTP/1.1, a refused stream is a connection that closes before any reply.
            causes = {"reset", "refused-stream"}
        # A back end that gives no reply counts as a gateway error too.
        causes |= {"5xx", "gateway-error"}
        return not causes.isdisjoint(self._rules.causes)

    def _retries_on(self, status: int) -> bool:
        causes = self._rules.causes
        if "5xx" in causes and status >= 500:
            return True
        if "gateway-error" in causes and status in GATEWAY_ERROR_STATUSES:
            return True
        return status in self._rules.retriable_status_codes

    def _record_attempt(self, backend: _Backend, failed: bool) -> None:
        rules = self._rules
        backend.failures = backend.failures + 1 if failed else 0
        if not failed:
            backend.probe.record(None)
        if not rules.consecutive_5xx or backend.failures < rules.consecutive_5xx:
            return
        now = time.monotonic()
        ejected = [other for other in self._backends if other.ejected_until > now]
        if may_eject(len(ejected), len(self._backends), rules.max_ejection_percent):
            backend.failures = 0
            backend.ejected_until = now + rules.base_ejection_time
            log.warning("The back end %s of %s is ejected", backend.label, self.model.name)

    async def _check_health(self, backend: _Backend) -> None:
        url = f"{backend.config.root}{self._rules.health_check_path}"
        timeout = aiohttp.ClientTimeout(self._rules.health_check_timeout)
        try:
            headers = _headers_for(backend.config)
            async with self._session.get(url, headers=headers, timeout=timeout, allow_redirects=False) as reply:
                healthy = reply.status == 200
        except (aiohttp.ClientError, OSError):
            healthy = False
        if healthy != backend.healthy:
            log.warning("The back end %s of %s is %s", backend.label, self.model.name, "up" if healthy else "down")
        backend.healthy = healthy


def _headers_for(backend: BackendRef) -> dict[str, str]:
    return {**backend.headers, **credentials.auth_header(backend.key_placement, backend.api_key)}
