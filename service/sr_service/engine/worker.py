"""The models of one process: loading them, finding one by name, and giving them the cores in turn."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

from sr_commands.progress import working_on
from sr_packs.errors import PackError, RequestError, brief
from sr_packs.suggestions import did_you_mean
from sr_providers.executor import HOST, Executor
from sr_service.config.plan import Plan
from sr_service.engine.export_process import export
from sr_service.engine.inference_thread import InferenceThread
from sr_service.engine.metrics import Metrics
from sr_service.engine.served_model import ServedModel
from sr_service.errors import StartError

log = logging.getLogger(__name__)

T = TypeVar("T")

SDK_DEFAULT_MODEL = "jev-latest"


class Worker:
    """Owns the served models, and the threads and metrics that they share."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.metrics = Metrics()
        # One thread for each executor: the passes of models on one device are serialized, first come first served.
        self._threads: defaultdict[Executor, InferenceThread] = defaultdict(InferenceThread)
        # Two, so that one large request does not hold up the tokenizing of small ones.
        self._preparation = ThreadPoolExecutor(2, "preparation")
        stall_seconds = plan.process.forward_timeout_seconds
        self.models = [ServedModel(model, self._threads, self.metrics, stall_seconds) for model in plan.models]
        self.metrics.ready.set_function(lambda: all(model.status == "ready" for model in self.models))
        self.metrics.live.set_function(lambda: not any(model.stalled for model in self.models))
        self.metrics.queue_depth.set_function(lambda: sum(model.scheduler.jobs for model in self.models))

    @property
    def all_failed(self) -> bool:
        return all(model.status == "failed" for model in self.models)

    async def load(self) -> None:
        # One at a time bounds the peak of memory. Packs go first, so that none waits for a download.
        for model in sorted(self.models, key=lambda model: model.plan.source.pack is None):
            try:
                await self.load_one(model)
            except Exception as error:  # Whatever went wrong, the other models go on.
                model.report("failed", str(error))
                log.error("%s failed: %s", model.name, error, exc_info=not isinstance(error, PackError | StartError))

    async def load_one(self, model: ServedModel, show_progress: bool = False) -> None:
        """A server has its log instead of `show_progress`."""
        plan = model.plan
        if plan.source.pack is None:
            model.report("loading", f"exporting {plan.source.argument}; try again when that is done")
            pack = await export(plan.source, self.plan.process, portable=plan.runtimes[0].device.needs_portable_pack)
            plan = self.plan.after_export(plan, pack, [other.plan for other in self.models if other is not model])
        with working_on(f"Loading {model.name}") if show_progress else nullcontext():
            await model.load(plan)

    async def run_off_loop(self, work: Callable[[], T], quick: bool = False) -> T:
        """Tokenize or decode away from the event loop, unless the work is quicker than the hand-over."""
        if quick:
            return work()
        if self.plan.tokenizing_takes_turns:
            return await self._threads[HOST].run(work)
        return await self.run_beside_passes(work)

    async def run_beside_passes(self, work: Callable[[], T]) -> T:
        """Even where that takes one core more than the budget."""
        return await asyncio.get_running_loop().run_in_executor(self._preparation, work)

    def find(self, name: str | None, surface: str) -> ServedModel:
        found = [model for model in self.models if name == model.name]
        found += [model for model in self.models if name in {None, SDK_DEFAULT_MODEL, *model.plan.source.aliases}]
        if not found:
            names = [model.name for model in self.models]
            message = (
                f"there is no model {brief(name)} here{did_you_mean(name, names)}; ask for one of {', '.join(names)}"
            )
            raise RequestError(message, code="model_not_found")
        for model in found:
            # A model with no manifest yet may serve anything. It is chosen, so that no other answers in its place.
            surfaces = model.plan.source.surfaces
            if not surfaces or surface in surfaces:
                return model
        able = ", ".join(model.name for model in self.models if surface in model.plan.source.surfaces)
        remedy = f"ask for {able}" if able else "no model here does, so name one that does at the start"
        raise RequestError(f"{found[0].name} does not serve {surface}; {remedy}", code="unsupported_surface")
