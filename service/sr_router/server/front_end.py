"""The running front end: its current configuration, and the change to a new one."""

import asyncio
import logging
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from sr_router.cache.lookup import Cache
from sr_router.deployments.deployment import Deployment
from sr_router.deployments.fleet import Fleet
from sr_router.history.history import History
from sr_router.metrics import Metrics
from sr_router.plan.front_end_plan import FrontPlan
from sr_router.routing.rate_limiter import RateLimiter
from sr_router.routing.router import Router
from sr_router.server.snapshot import ConfigSnapshot
from sr_router.traffic.monitor import TrafficMonitor
from sr_service.errors import StartError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05


class FrontEnd:
    """Owns the snapshots: the current one, and older ones until their last call ends."""

    def __init__(self, plan: FrontPlan, sockets: Path) -> None:
        """`sockets` is a private folder for the managed workers' sockets."""
        self.metrics = Metrics(self.status)
        self.traffic = TrafficMonitor(self.metrics)
        self.reload_error: str | None = None
        self._rate_limiter = RateLimiter(self.metrics)
        self._sockets = sockets
        self._socket_numbers = count()
        self._exporting = asyncio.Lock()
        self._reloading = asyncio.Lock()
        self._reloads_asked = 0
        self._live: list[ConfigSnapshot] = []
        self._serve(self._prepare(plan, None))

    def status(self) -> dict[str, Any]:
        snapshot = self.current
        cache = _cache_of(snapshot)
        return {
            "mode": snapshot.plan.mode,
            "phase": _phase(snapshot.fleet),
            "ready": snapshot.fleet.ready,
            "config_version": snapshot.version,
            "reload_error": self.reload_error,
            "playground_off": snapshot.management_access.playground_off,
            "model_deployments": snapshot.fleet.describe(),
            "cache_entries": {cache.config.backend_type: cache.store.count} if cache else {},
        }

    async def start(self) -> None:
        if cache := _cache_of(self.current):
            await cache.warm()
        while True:
            snapshot = self.current  # A reload may replace it meanwhile.
            if snapshot.fleet.has_started(snapshot.fleet.deployments, snapshot.plan.ready_seconds, patient=True):
                break
            await asyncio.sleep(_POLL_SECONDS)
        snapshot.fleet.started = True
        log.info("Ready, in %s mode", snapshot.plan.mode.capitalize())

    async def reload(self, compile_again: Callable[[], FrontPlan]) -> None:
        """The old configuration serves until the new one's models are ready, and stays if they fail."""
        self._reloads_asked += 1
        turn = self._reloads_asked
        async with self._reloading:
            leaving = await self._replace_current(compile_again, turn)
        if leaving:
            while leaving.calls:
                await asyncio.sleep(0.1)
            await self._retire(leaving)

    async def close(self) -> None:
        self.traffic.close()
        for snapshot in list(self._live):
            await self._retire(snapshot)

    async def _replace_current(self, compile_again: Callable[[], FrontPlan], turn: int) -> ConfigSnapshot | None:
        """Returns the snapshot that is no longer wanted: the old one, or a new one that failed."""
        old = self.current
        new = None
        try:
            plan = await asyncio.to_thread(compile_again)
            _require_same_sockets(old.plan, plan)
            new = self._prepare(plan, old)
            old.take_keys(plan)  # A revoked key must not last while models load.
            await self._wait_for_added(old, new, turn)
        except Exception as error:  # Whatever is wrong with the new file, the old one goes on.
            old.take_keys(old.plan)
            self.reload_error = str(error)
            is_unexpected = not isinstance(error, StartError)
            log.error("The reload failed, and the old configuration stays: %s", error, exc_info=is_unexpected)
            return new
        new.fleet.started = old.fleet.started
        self._serve(new)
        self.reload_error = None
        for warning in plan.problems.warnings:
            log.warning("%s", warning)
        log.info("Configuration %d is serving", new.version)
        return old

    def _serve(self, snapshot: ConfigSnapshot) -> None:
        """Deployments outlive a reload, so their caps change only once it has succeeded."""
        admission = snapshot.plan.config.shared.model_catalog.admission
        for name, deployment in snapshot.fleet.deployments.items():
            deployment.admission.configure(admission.get(name))
        self.current = snapshot

    async def _wait_for_added(self, old: ConfigSnapshot, new: ConfigSnapshot, turn: int) -> None:
        """A deployment that was already down must not hold up a reload, so only new ones are waited for."""
        running = old.fleet.deployments
        added = [name for name, deployment in new.fleet.deployments.items() if deployment is not running.get(name)]
        while not new.fleet.has_started(added, new.plan.ready_seconds, patient=False):
            if turn != self._reloads_asked:
                raise StartError("another reload was asked for before this one's models were ready")
            await asyncio.sleep(_POLL_SECONDS)

    def _prepare(self, plan: FrontPlan, old: ConfigSnapshot | None) -> ConfigSnapshot:
        fleet = Fleet(self._deployments(plan, old), plan.deployments, plan.problems)
        router = None
        if plan.table:
            cache = _cache_of(old) if old else None
            # A reload keeps the cache, unless its store has changed.
            if not cache or cache.config != plan.table.store:
                cache = Cache(plan.table.store) if plan.table.store else None
            signal_seconds = plan.config.shared.model_catalog.signal_timeout_ms / 1000
            router = Router(plan.table, fleet, cache, self.metrics, signal_seconds)
        response_api = plan.config.shared.services.response_api
        history = old.history if old and old.history.config == response_api else History(response_api)
        snapshot = ConfigSnapshot(plan, old.version + 1 if old else 1, fleet, router, history, self._rate_limiter)
        self._live.append(snapshot)
        return snapshot

    def _deployments(self, plan: FrontPlan, old: ConfigSnapshot | None) -> dict[str, Deployment]:
        deployments = {}
        for name, wanted in plan.deployments.items():
            deployment = old.fleet.deployments.get(name) if old else None
            if deployment is None or deployment.plan.identity != wanted.identity:
                sockets = self._sockets / str(next(self._socket_numbers))
                deployment = Deployment(wanted, sockets, self._exporting, self.metrics)
            deployments[name] = deployment
        return deployments

    async def _retire(self, snapshot: ConfigSnapshot) -> None:
        """Stop what no other live snapshot uses."""
        self._live.remove(snapshot)
        if snapshot.router:
            await snapshot.router.close()
        cache = _cache_of(snapshot)
        if cache and cache not in map(_cache_of, self._live):
            await cache.close()
        if all(snapshot.history is not other.history for other in self._live):
            await snapshot.history.close()
        kept = {deployment for other in self._live for deployment in other.fleet.deployments.values()}
        unused = set(snapshot.fleet.deployments.values()) - kept
        await asyncio.gather(*(deployment.stop() for deployment in unused))


def _cache_of(snapshot: ConfigSnapshot) -> Cache | None:
    return snapshot.router.cache if snapshot.router else None


def _phase(fleet: Fleet) -> str:
    if fleet.ready:
        return "ready"
    return "degraded" if fleet.started else "starting"


def _require_same_sockets(old: FrontPlan, new: FrontPlan) -> None:
    def fixed(plan: FrontPlan) -> object:
        return [listener.fixed for listener in plan.listeners], plan.management.fixed, plan.metrics

    if fixed(old) != fixed(new):
        raise StartError("restart_required: a listener, or an address, port, timeout or TLS path, has changed")
