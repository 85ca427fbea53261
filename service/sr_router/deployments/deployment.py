"""A running deployment: its pool, and the tasks that watch and supervise its workers."""

import asyncio
import re
from functools import partial
from pathlib import Path
from typing import Any

from sr_packs.in_use import Hold
from sr_router.deployments.plan import DeploymentPlan, ManagedWorker
from sr_router.deployments.pool import Pool
from sr_router.deployments.replica import Replica
from sr_router.deployments.replica_stats import ReplicaStats
from sr_router.deployments.supervisor import Supervisor
from sr_router.metrics import Metrics
from sr_service.config import model_sources
from sr_service.engine.export_process import export
from sr_service.engine.model_cards import Card
from sr_service.errors import StartError
from sr_service.http.sockets import can_be_socket

_BATCH_LIMITS = ("max_num_seqs", "max_num_batched_tokens", "batch_window_ms")


class Deployment(Pool):
    """A pool that keeps itself up: it probes every replica and supervises the managed ones, until `stop`."""

    def __init__(self, plan: DeploymentPlan, sockets: Path, exporting: asyncio.Lock, metrics: Metrics) -> None:
        """`sockets` is the start of its workers' socket paths."""
        super().__init__(plan.name, plan.config, metrics)
        self.plan = plan
        self._exporting = exporting
        self._hold = Hold()  # A worker that is restarted must find its packs.
        self.supervisors: dict[Replica, Supervisor] = {}
        for index, (worker, managed) in enumerate(zip(plan.config.workers, plan.managed, strict=True)):
            socket = f"{sockets}-{index}.sock"
            endpoint = worker.endpoint or (f"unix://{socket}" if can_be_socket(socket) else None)
            model = worker.model or plan.name
            replica = Replica(f"{plan.name}/{index}", endpoint, model, plan.config, self._incompatibility)
            self.stats[replica] = ReplicaStats()
            if managed:
                self._hold.add(managed.plan.models[0].source.pack, managed.plan.models[0].student)
                arguments = [f"--uds={socket}" if endpoint else "--port=0", *managed.arguments]
                self.supervisors[replica] = Supervisor(
                    replica,
                    arguments,
                    managed.environment,
                    export=partial(self._export, replica, managed),
                    on_restart=metrics.restarts.labels(plan.name).inc,
                )
        self._tasks = [asyncio.create_task(supervisor.run()) for supervisor in self.supervisors.values()]
        self._tasks += [asyncio.create_task(replica.watch()) for replica in self.stats]

    @property
    def has_started(self) -> bool:
        return bool(self.card) and all(replica.state in ("ready", "incompatible") for replica in self.supervisors)

    def describe(self) -> dict[str, Any]:
        workers = zip(self.stats, self.config.workers, strict=True)
        replicas = [self._describe_replica(replica, worker.endpoint) for replica, worker in workers]
        return {
            "name": self.name,
            "artifact": self.config.artifact,
            "state": "ready" if self.card else replicas[0]["state"],
            "reason": None if self.card else replicas[0]["reason"],
            "replicas": replicas,
            "card": self.card,
        }

    def _describe_replica(self, replica: Replica, endpoint: str | None) -> dict[str, Any]:
        report: dict[str, Any] = {"name": replica.label, "state": self.state_of(replica), "reason": replica.reason}
        if supervisor := self.supervisors.get(replica):
            report |= {"pid": supervisor.pid, "restarts": supervisor.restarts}
        else:
            report["endpoint"] = endpoint
        stats = self.stats[replica]
        return report | {"inflight": stats.calls, "admitted_bytes": stats.outstanding_bytes}

    async def stop(self) -> None:
        await asyncio.sleep(0)  # A task that is cancelled before it starts runs none of its clean-up.
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._hold.release()

    async def _export(self, replica: Replica, worker: ManagedWorker) -> None:
        """The front end exports, one model at a time, so that replicas share a pack and exporters fit in memory."""
        (model,) = worker.plan.models
        find = partial(model_sources.find, model.source.argument, self.config.revision)
        try:
            if find().pack is None:
                replica.report("loading", f"exporting {model.source.argument}")
                async with self._exporting:
                    source = find()  # Another replica may have exported it during the wait.
                    if source.pack is None:
                        await export(source, worker.plan.process, portable=model.runtimes[0].device.needs_portable_pack)
            self._hold.add(find().pack)
        except StartError as error:
            raise OSError(str(error)) from error

    def _incompatibility(self, card: Card) -> str | None:
        """Why a replica with this card would answer differently from the others."""
        config = self.config
        if not config.replicas:
            return None
        peer = self.card or {}
        is_commit = re.fullmatch("[0-9a-f]{40}", config.revision or "")
        wanted = {
            "repo": self._repo(),
            "revision": config.revision if is_commit else None,  # A card names a commit, never a branch.
            "model_sha256": peer.get("model_sha256"),
            "dtype": peer.get("dtype"),
            **{key: getattr(config, key) for key in _BATCH_LIMITS},
        }
        found = card | card.get("engine_args", {}) | {"dtype": card.get("dtype")}
        for key, value in wanted.items():
            if value is not None and found.get(key) != value:
                return f"its {key} is {found.get(key)!r}, and the deployment's is {value!r}; serve the same model alike"
        return None

    def _repo(self) -> str | None:
        # An artifact that looks like a hub id may be a relative path. A managed worker's plan knows which it is.
        for worker in self.plan.managed:
            if worker:
                return worker.plan.models[0].source.repo
        return self.config.artifact if self.config.is_hub_model else None
