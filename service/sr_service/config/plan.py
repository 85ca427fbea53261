"""What a worker will serve and within which limits: compiled once, before anything loads, and never changed."""

import logging
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from sr_providers import usable_cores, usable_memory
from sr_providers.machine import allowed_cores
from sr_service.config import memory, model_sources, resolve
from sr_service.config.memory import GIB, MemoryLimit, gib
from sr_service.config.model_plan import ModelPlan
from sr_service.config.model_sources import ModelSource
from sr_service.config.models_file import ModelEntry, read_models_file
from sr_service.config.resolve import RawSettings, Resolved
from sr_service.config.settings import NOT_OFFERED, ModelSettings, ProcessSettings, flag
from sr_service.errors import StartError, UnknownSource, suggest
from sr_service.http import hosts
from sr_service.http.body_budget import BODIES_AT_ONCE
from sr_service.http.sockets import HAS_UNIX_SOCKETS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """Everything that a worker needs to start, and what to tell the operator about it."""

    settings: Resolved[ProcessSettings]
    models: tuple[ModelPlan, ...]
    threads: int
    memory_limit: MemoryLimit
    # Where the kernel does not hold the process to its budget, tokenizing takes turns with the passes.
    tokenizing_takes_turns: bool
    max_buffered_bytes: int
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # Only in a plan for `--check`: the models that cannot be served, and why.
    left_out: tuple[ModelPlan, ...] = ()
    problems: tuple[str, ...] = ()

    @property
    def process(self) -> ProcessSettings:
        return self.settings.values

    def log(self) -> None:
        log.info("Using %d threads (%s)", self.threads, self.settings.origins["threads"])
        for note in self.notes:
            log.info("%s", note)
        for warning in self.warnings:
            log.warning("%s", warning)

    def after_export(self, model: ModelPlan, pack: Path, others: Sequence[ModelPlan]) -> ModelPlan:
        """The rest of the plan of a model whose pack did not exist at the start."""
        problems: list[str] = []
        source = replace(model_sources.of_pack(pack, model.source.argument), name=model.source.name)
        placed = replace(model, source=source).placed(self.threads, problems)
        problems += _unknown_graphs([placed, *others])
        fitted = placed.fitted(_room([placed, *others], self.memory_limit), self.memory_limit.description, problems)
        if problems:
            raise StartError(*problems)
        return fitted


def compile_plan(
    arguments: Sequence[str], flags: Mapping[str, Any], environment: Mapping[str, str], leave_out_unusable: bool = False
) -> Plan:
    """`flags` has every setting, `None` where it was not given. Raises `StartError` with every problem found.

    With `leave_out_unusable`, a problem that concerns one model alone takes that model out of the plan instead.
    """
    problems = [f"{flag(name)} is not offered: {why}" for name, why in NOT_OFFERED.items() if flags.get(name)]
    warnings: list[str] = []
    raw = resolve.from_flags(flags, environment)
    settings = _process_settings(raw, problems, warnings)
    threads = settings.values.threads or 1
    memory_limit = _memory_limit(settings)

    models, notes = _models(arguments, raw, problems)
    placing: list[list[str]] = [[] for _ in models]  # Each model's own problems.
    fitting: list[list[str]] = [[] for _ in models]
    models = [model.placed(threads, own) for model, own in zip(models, placing, strict=True)]
    unknown_graphs = _unknown_graphs(models)
    warnings += _without_effect(models)
    # Models are fitted in turn, because a chat model's KV cache takes from the others' room.
    for index, model in enumerate(models):
        models[index] = model.fitted(_room(models, memory_limit), memory_limit.description, fitting[index])

    distinct_problems = tuple(dict.fromkeys(chain(problems, *placing, unknown_graphs, *fitting)))
    settings_are_sound = not unknown_graphs and all(isinstance(problem, UnknownSource) for problem in problems)
    if distinct_problems and not (leave_out_unusable and settings_are_sound):
        raise StartError(*distinct_problems)
    left_out = [model for index, model in enumerate(models) if placing[index] or fitting[index]]
    return Plan(
        settings,
        tuple(model for model in models if model not in left_out),
        threads,
        memory_limit,
        tokenizing_takes_turns=threads < allowed_cores(),
        max_buffered_bytes=BODIES_AT_ONCE * settings.values.max_request_bytes,
        notes=tuple(notes),
        warnings=tuple(warnings),
        left_out=tuple(left_out),
        problems=distinct_problems,
    )


def _process_settings(raw: RawSettings, problems: list[str], warnings: list[str]) -> Resolved[ProcessSettings]:
    settings = Resolved.of(ProcessSettings, raw, problems)
    uds = settings.values.uds
    tcp_sources = [settings.source(name) for name in ("host", "port") if settings.is_given(name)]
    if uds and not HAS_UNIX_SOCKETS:
        problems.append(f"{settings.source('uds')} {uds} is a Unix socket, which Python lacks on Windows; use --port")
    elif uds and tcp_sources:
        problems.append(f"{settings.source('uds')} {uds} replaces TCP; leave out {tcp_sources[0]}")
    for problem in hosts.name_problems(hosts.split_names(settings.values.allowed_hosts)):
        problems.append(f"{settings.source('allowed_hosts')}: {problem}")

    # Threads that wait for a core only hold up those that have one.
    cores, cores_origin = usable_cores()
    settings = _capped(settings, "threads", cores, cores_origin, warnings)
    memory_bytes, memory_origin = usable_memory()
    settings = _capped(settings, "memory_budget", memory_bytes / GIB, memory_origin, warnings)

    if settings.values.log_format != "auto":
        return settings
    if sys.stderr.isatty():
        return settings.derive("log_format", "text", "the log is a terminal")
    return settings.derive("log_format", "json", "the log is not a terminal")


def _capped(
    settings: Resolved[ProcessSettings], name: str, available: float, origin: str, warnings: list[str]
) -> Resolved[ProcessSettings]:
    """A budget defaults to what the machine has, and is never more."""
    wanted = getattr(settings.values, name)
    if wanted is not None:
        if wanted <= available:
            return settings
        warnings.append(f"{settings.source(name)} {wanted:g} is more than {origin}; using {available:.3g}")
    return settings.derive(name, available, origin)


def _memory_limit(settings: Resolved[ProcessSettings]) -> MemoryLimit:
    size = (settings.values.memory_budget or 0) * GIB
    origin = settings.origins["memory_budget"]
    return MemoryLimit(size, f"{origin.detail} ({gib(size)})")


def _models(arguments: Sequence[str], raw: RawSettings, problems: list[str]) -> tuple[list[ModelPlan], list[str]]:
    """The models that were asked for, or else the store's, and any notes for the operator."""
    shared = Resolved.of(ModelSettings, raw, problems)
    entries = _entries(arguments, raw, shared, problems)
    found: list[tuple[ModelSource, ModelEntry]] = []
    notes: list[str] = []
    for entry in entries:
        try:
            found.append((model_sources.find(entry.model, entry.revision), entry))
        except StartError as error:
            problems += error.args
    if not arguments and not _raw_value(raw, "models"):
        stored, notes = model_sources.in_store()
        found = [(source, ModelEntry(source.argument, shared)) for source in stored]

    served_name = _raw_value(raw, "served_model_name")
    model_count = max(len(entries), len(found))
    if served_name is not None and (model_count != 1 or not served_name.strip()):
        problems.append(f"--served-model-name {served_name!r} needs a non-blank name and exactly one MODEL")
        served_name = None
    return _named_plans(found, served_name, problems), notes


def _entries(
    arguments: Sequence[str], raw: RawSettings, shared: Resolved[ModelSettings], problems: list[str]
) -> list[ModelEntry]:
    """The models that a models file or the command line names."""
    file = _raw_value(raw, "models")
    revision = _raw_value(raw, "revision")
    if file and arguments:
        problems.append(f"both {raw['models'].where} and MODEL name the models; keep one")
    if revision and len(arguments) != 1:
        problems.append("--revision needs exactly one MODEL; with several, write MODEL@REVISION")
    if file:
        return read_models_file(Path(file), raw, problems)
    return [ModelEntry(argument, shared, revision) for argument in arguments]


def _named_plans(
    found: Sequence[tuple[ModelSource, ModelEntry]], served_name: str | None, problems: list[str]
) -> list[ModelPlan]:
    entries = [entry for _, entry in found]
    chosen_names = [served_name or entry.name for entry in entries]
    sources = model_sources.with_distinct_names([source for source, _ in found], chosen_names)
    for name, count in Counter(source.name for source in sources).items():
        if count > 1:
            problems.append(f"{count} models would be served as {name!r}; give each a name in a --models file")
    return [
        ModelPlan(source, entry.settings, entry.memory_budget_gib)
        for source, entry in zip(sources, entries, strict=True)
    ]


def _raw_value(raw: RawSettings, name: str) -> Any:
    return raw[name].value if name in raw else None


def _without_effect(models: Sequence[ModelPlan]) -> list[str]:
    asking = [model.settings for model in models if model.settings.values.enable_shared_context]
    places = dict.fromkeys(settings.source("enable_shared_context") for settings in asking)
    reason = "a worker already shares what it can share exactly"
    return [f"{place} has no effect, because {reason}; remove it" for place in places]


def _unknown_graphs(models: Sequence[ModelPlan]) -> list[str]:
    """A name must belong to one of the models that share the setting."""
    problems = []
    for model in models:
        where = model.settings.source("graph_threads")
        sharing = [other.source.manifest for other in models if other.settings.source("graph_threads") == where]
        if not all(sharing):
            continue  # The graphs of a model that has no manifest yet are unknown.
        known = {graph for manifest in sharing if manifest for graph in manifest.graphs}
        for name in model.settings.values.graph_threads.keys() - known:
            problems.append(f"{where} names {name!r}, which is no graph here; {suggest(name, known)}")
    return problems


def _room(models: Sequence[ModelPlan], limit: MemoryLimit) -> float:
    """The bytes that are left once every model is loaded."""
    return limit.size - memory.INTERPRETER_BYTES - sum(model.memory.held for model in models)
