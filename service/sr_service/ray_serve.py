"""The worker's application as a Ray Serve deployment. Ray places, replicates and restarts it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from sr_packs.errors import brief
from sr_packs.extras import install_command
from sr_service.api.app import create_app
from sr_service.config.plan import compile_plan
from sr_service.config.resolve import RawValue, Resolved
from sr_service.config.settings import SETTING_NAMES, ModelSettings, ProcessSettings
from sr_service.engine.worker import Worker
from sr_service.errors import StartError, suggest
from sr_service.http import logs

try:
    from ray import serve
except ImportError as error:
    raise ImportError(f"Ray Serve is not installed; run: {install_command('ray')}") from error

__all__ = ["application"]

_RAYS_OWN = ("host", "port", "uds", "receive_timeout_seconds", "shutdown_grace_seconds")
_SETTINGS = [name for name in (*SETTING_NAMES, "revision", "served_model_name") if name not in _RAYS_OWN]


class _Replica:
    """One worker in a Ray actor. Ray calls the methods that start, serve and check it."""

    async def __init__(self, models: Sequence[str], settings: Mapping[str, Any]) -> None:  # type: ignore[misc]
        """Ray awaits this, and sends a replica nothing until it has returned."""
        plan = compile_plan(models, dict.fromkeys(_SETTINGS) | dict(settings), os.environ)
        logs.configure(plan.process.log_level, plan.process.log_format)
        plan.log()
        self._worker = Worker(plan)
        for model in self._worker.models:  # All or none, because replicas must be alike.
            await self._worker.load_one(model)

    def __serve_build_asgi_app__(self) -> object:
        return create_app(self._worker, address=None)

    async def check_health(self) -> None:
        for model in self._worker.models:
            if model.stalled:
                raise RuntimeError(model.reason)


def application(args: dict[str, Any]) -> Any:
    """`args` has `model`, which is one MODEL of `sr-serve` or a list, `threads`, and any other setting of a worker."""
    settings = dict(args)
    models = settings.pop("model", None)
    if isinstance(models, str):
        models = [models]
    problems = _argument_problems(models, settings)
    raw = {name: RawValue(value, f"args.{name}") for name, value in settings.items()}
    process = Resolved.of(ProcessSettings, raw, problems).values
    each_model = Resolved.of(ModelSettings, raw, problems).values
    if problems:
        raise StartError(*problems)
    deployment = serve.deployment(
        name="worker",
        ray_actor_options={"num_cpus": process.threads},
        max_ongoing_requests=each_model.max_queue,  # They wait in our scheduler, which merges them.
    )
    ingress = serve.ingress()(_Replica)
    return deployment(ingress).bind(models, settings)


def _argument_problems(models: object, settings: Mapping[str, Any]) -> list[str]:
    problems = []
    for name in settings:
        if name in _RAYS_OWN:
            problems.append(f"args.{name} is Ray's to set; move it to the application's config")
        elif name not in _SETTINGS:
            problems.append(f"args has the unknown key {brief(name)}; {suggest(name, ['model', *_SETTINGS])}")
    if not (isinstance(models, list) and models and all(isinstance(model, str) for model in models)):
        problems.append(f"args.model is {brief(models)}; give a pack, a hub id or a list of them")
    if settings.get("threads") is None:
        problems.append("args.threads is missing; give the cores that Ray should reserve for each replica")
    return problems
