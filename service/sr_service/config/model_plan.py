"""One model's part of the plan: each `auto` resolved from the machine and the pack."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from sr_packs import device_selection
from sr_packs.chat.model import CACHED_CONTEXTS
from sr_packs.manifest import Manifest
from sr_packs.model import BATCH_TOKENS, LoadOptions
from sr_providers import CPU, ProviderError, Runtime
from sr_service.config import memory, student_plan
from sr_service.config.memory import GIB, Estimate, gib
from sr_service.config.model_sources import ModelSource
from sr_service.config.queue_limits import QueueLimits
from sr_service.config.resolve import Resolved
from sr_service.config.settings import ModelSettings

_GPU_BATCH_TOKENS = 4096  # Upstream's for its smallest GPUs.
_SHORTEST_USEFUL = 512


@dataclass(frozen=True)
class ModelPlan:
    """What one model is loaded from, where it runs, and within which limits."""

    source: ModelSource
    settings: Resolved[ModelSettings]
    own_budget_gib: float | None = None
    device_is_named: bool = False
    runtimes: tuple[Runtime, ...] = ()  # To try in order.
    passed_over: tuple[str, ...] = ()
    memory: Estimate = Estimate()  # noqa: RUF009 - Frozen.
    length_was_lowered: bool = False  # True if the pack's default length would not have fitted in memory.
    student: Path | None = None

    @property
    def load(self) -> LoadOptions:
        return LoadOptions(**self._values_for(LoadOptions))

    @property
    def queue(self) -> QueueLimits:
        return QueueLimits(**self._values_for(QueueLimits))

    def placed(self, threads: int, problems: list[str]) -> Self:
        """With its devices, and all that follows from them and from the pack, if there is one yet."""
        source = self.source
        manifest = source.manifest
        values = self.settings.values
        if manifest:
            problems += (f"{source.name}: {problem}" for problem in _conflicts(self.settings, manifest))
        for name, count in values.graph_threads.items():
            if count > threads:
                where = self.settings.source("graph_threads")
                problems.append(f"{where} gives {name} {count} threads; give at most {threads}")

        float16 = values.dtype == "float16"
        try:
            candidates = device_selection.candidates(values.device, manifest, float16=float16)
        except ProviderError as error:
            problems.append(f"{source.name}: {error}")
            candidates = device_selection.Candidates((CPU,))
        plan = replace(
            self,
            device_is_named=values.device != device_selection.AUTO,
            runtimes=tuple(Runtime(device, threads, values.graph_threads, float16) for device in candidates.devices),
            passed_over=candidates.passed_over,
            student=student_plan.find(self.settings, manifest, problems),
        )
        if not (manifest and source.pack):
            return plan
        held = memory.held_by(source.pack, manifest, plan._on_host) + student_plan.held_by(plan.student)
        return replace(plan, settings=plan._derived_settings(manifest), memory=Estimate(held))

    def fitted(self, room: float, limit: str, problems: list[str]) -> Self:
        """With a length limit whose pass fits the `room` that is left once every model is loaded."""
        settings = self.settings
        manifest = self.source.manifest
        length = settings.values.max_model_len
        batch_tokens = settings.values.max_num_batched_tokens
        if not (manifest and length and batch_tokens):
            return self
        if self.own_budget_gib is not None:
            own_room = self.own_budget_gib * GIB - self.memory.held
            if own_room < room:
                room = own_room
                limit = f"its memory_budget_gib ({self.own_budget_gib:g})"

        def pass_bytes(length: int) -> int:
            return manifest.working_memory.at(max(length, batch_tokens)) if self._on_host else 0

        def kv_cache_bytes(length: int) -> int:
            tokens = self.settings.values.max_cache_tokens or CACHED_CONTEXTS * length
            return tokens * manifest.working_memory.per_cached_token

        lowered = False
        if not settings.is_given("max_model_len"):
            while pass_bytes(length) + kv_cache_bytes(length) > room and length >= 2 * _SHORTEST_USEFUL:
                length //= 2
                lowered = True
        if lowered:
            settings = settings.derive("max_model_len", length, f"a longer input would not fit {limit}")
        if settings.values.warm_up_tokens is None:
            settings = settings.derive("warm_up_tokens", length, "max_model_len")
        kv_cache = kv_cache_bytes(length)
        if kv_cache and not settings.is_given("max_cache_tokens"):
            settings = settings.derive("max_cache_tokens", CACHED_CONTEXTS * length, "twice max_model_len")

        # No run is longer than a lone input, a merged pass, or a chat model's whole cache.
        longest_run = max(length, batch_tokens, (settings.values.max_cache_tokens or 0) if kv_cache else 0)
        if (settings.values.warm_up_tokens or 0) > longest_run:
            problems.append(
                f"{settings.source('warm_up_tokens')} is {settings.values.warm_up_tokens}, and no pass of "
                f"{self.source.name} is that long; give at most {longest_run}"
            )

        needed = pass_bytes(length) + kv_cache
        if needed > room:
            to_lower = "--max-model-len or --max-cache-tokens" if kv_cache else "--max-model-len"
            problems.append(
                f"{self.source.name} needs about {gib(self.memory.held)}, and {gib(needed)} for "
                f"{length} tokens, which is {gib(needed - room)} too much for {limit}; export it with "
                f"--precision int8 or --text-only, lower {to_lower}, or serve fewer models"
            )
        estimate = Estimate(held=self.memory.held + kv_cache, working=pass_bytes(length))
        return replace(self, settings=settings, memory=estimate, length_was_lowered=lowered)

    @property
    def _on_host(self) -> bool:
        return not self.runtimes[0].device.provider.own_memory

    def _derived_settings(self, manifest: Manifest) -> Resolved[ModelSettings]:
        """The settings, with a value for each that was left to the pack or the device."""
        settings = self.settings
        values = settings.values
        if values.device == device_selection.AUTO:
            reasons = list(self.passed_over)
            if len(self.runtimes) > 1:
                reasons.insert(0, "the first on which the known answers hold")
            devices = ", ".join(str(runtime.device) for runtime in self.runtimes)
            settings = settings.derive("device", devices, "; ".join(reasons))
        if values.dtype == "auto":
            settings = settings.derive("dtype", manifest.precision, "the pack's precision")
        if not settings.is_given("engine"):
            settings = settings.derive("engine", "onnxruntime", "the only one")
        if values.max_num_batched_tokens is None:
            if self._on_host:
                settings = settings.derive("max_num_batched_tokens", BATCH_TOKENS, "more is no faster on a CPU")
            else:
                settings = settings.derive("max_num_batched_tokens", _GPU_BATCH_TOKENS, "usual for a GPU")
        if values.max_model_len is None:
            settings = settings.derive("max_model_len", manifest.limits.default_input_tokens, "the pack's default")
        return settings

    def _values_for(self, kind: type[LoadOptions | QueueLimits]) -> dict[str, Any]:
        named = {field.name: getattr(self.settings.values, field.name) for field in fields(kind)}
        return {name: value for name, value in named.items() if value is not None}


def _conflicts(settings: Resolved[ModelSettings], manifest: Manifest) -> list[str]:
    """The settings that the pack cannot honour."""
    values = settings.values
    longest = manifest.limits.max_input_tokens
    problems = []
    if values.max_model_len and values.max_model_len > longest:
        problems.append(f"{settings.source('max_model_len')} is {values.max_model_len}; choose 1 to {longest} tokens")
    if values.family not in (None, manifest.family):
        problems.append(
            f"{settings.source('family')} is {values.family!r}, and the pack's is {manifest.family!r}; leave it out"
        )
    if values.dtype not in ("auto", "float16", manifest.precision):
        problems.append(
            f"{settings.source('dtype')} is {values.dtype}, and the pack is {manifest.precision}; "
            f"export it with --precision {values.dtype}"
        )
    return problems
