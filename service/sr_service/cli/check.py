"""`sr-serve --check`: try each model on its device, and write a report that can be pasted in public."""

import logging
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from sr_packs import store
from sr_packs.chat.model import Generator
from sr_packs.errors import PackError, RequestError
from sr_packs.loading import load_folder, load_on_first
from sr_packs.manifest import manifest_path, sha256
from sr_packs.model import Model
from sr_providers import CPU, ProviderError
from sr_service.cli import system_report
from sr_service.config.model_plan import ModelPlan
from sr_service.config.plan import compile_plan

T = TypeVar("T")

_REPEATS = (1, 10, 40)  # Of the known request's text.
_TIMED_RUNS = 3
_GENERATED_TOKENS = 16


class Check:
    """Raises `StartError` if the settings are wrong. What is wrong with a model goes into `failures`."""

    def __init__(self, arguments: Sequence[str], flags: Mapping[str, Any], environment: Mapping[str, str]) -> None:
        self._plan = compile_plan(arguments, flags, environment, leave_out_unusable=True)
        self.failures: list[str] = []
        # A folder's name may be its owner's.
        self._names_of_folders = {Path.home(): "~", store.root(): "STORE"}
        for model in (*self._plan.models, *self._plan.left_out):
            if model.source.pack:
                self._names_of_folders[model.source.pack] = model.source.pack.name or "."

    def lines(self) -> Iterator[str]:
        yield from system_report.lines()
        yield f"Threads:   {self._plan.threads}"
        yield from (self._without_paths(f"Warning:   {warning}") for warning in self._plan.warnings)
        for problem in self._plan.problems:
            yield f"\n{self._fail(problem)}"
        for model in self._plan.models:
            yield from map(self._without_paths, self._model_lines(model))
        yield f"\n{len(self.failures)} failed" if self.failures else "\nAll passed"

    def _model_lines(self, plan: ModelPlan) -> Iterator[str]:
        yield f"\nModel {plan.source.name}"
        warnings = _Warnings()
        logging.getLogger().addHandler(warnings)
        try:
            yield from _trial_lines(plan)
        except (PackError, ProviderError) as error:
            yield f"  {self._fail(str(error))}"
        except Exception as error:  # On untried hardware anything may go wrong, and the report is then most needed.
            yield f"  {self._fail(f'{plan.source.name}: {type(error).__name__}: {error}')}"
        finally:
            logging.getLogger().removeHandler(warnings)
        yield from (f"  Warning: {message}" for message in warnings.messages)

    def _fail(self, problem: str) -> str:
        self.failures.append(self._without_paths(problem))
        return f"FAILED: {self.failures[-1]}"

    def _without_paths(self, text: str) -> str:
        spellings = {
            str(path): name
            for folder, name in self._names_of_folders.items()
            for path in (folder.absolute(), folder.resolve())
            if path.name
        }
        for path in sorted(spellings, key=len, reverse=True):
            text = spellings[path].join(re.split(rf"(?<![\w.-]){re.escape(path)}(?![\w-])", text))
        return text


class _Warnings(logging.Handler):
    """Collects what would be logged, such as why `auto` passed over a device."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _trial_lines(plan: ModelPlan) -> Iterator[str]:
    source = plan.source
    if source.pack is None:
        raise PackError(f"{source.argument} has no pack to check; run sr-export on it first")
    manifest = store.read_manifest(source.pack)
    origin = "@".join(filter(None, (manifest.source.repo, manifest.source.revision))) or "a local folder"
    yield f"  Pack: {manifest.family}, {manifest.precision}, {manifest.target} target, format {manifest.format_version}"
    yield f"  From: {origin}; manifest {sha256(manifest_path(source.pack))[:12]}"
    yield from (f"  Passed over: {reason}" for reason in plan.passed_over)

    started = time.perf_counter()
    model, _ = load_on_first(source.pack, plan.runtimes, plan.load)
    seconds = time.perf_counter() - started
    runtime = model.runtime
    precision = "float16" if runtime.float16 else manifest.precision
    yield f"  Loaded in {seconds:.1f} s on {runtime.device.provider.execution_provider}, in {precision}"
    if cache := runtime.compile_cache:
        yield f"  Compiled programs: {cache.found} found, {cache.written} new"
    elif obstacle := runtime.device.provider.cache_obstacle(runtime.device.unit):
        yield f"  Compiled programs are not kept: {obstacle}"
    for name in manifest.graphs:  # This also opens and checks those that would wait for their first use.
        yield f"  {name}: {model.describe_placement(name)}"
        for provider, portion in model.graph(name).placement.portions.items():
            yield f"    {portion.nodes} nodes on {provider}, {portion.heavy_nodes} of them heavy"
    yield f"  {source.name} {'reproduces its known answers' if manifest.known_answers else 'loads'} on {runtime.device}"

    on_cpu = None
    if runtime.device != CPU and model.known_request:
        on_cpu = load_folder(source.pack, replace(runtime, device=CPU, float16=False), plan.load)
    yield from _request_lines(model, on_cpu) if model.known_request else _graph_lines(model)
    if isinstance(model, Generator):
        yield _generation_line(model)


def _request_lines(model: Model, on_cpu: Model | None) -> Iterator[str]:
    """Time the known request at several lengths, and hold an accelerator's answers to the CPU's."""
    known = model.manifest.known_answers[0]
    tolerance = model.tolerance(known)
    key, text = next(iter(known.request.items()))
    for repeats in _REPEATS:
        request = known.request | {key: text * repeats}
        label = f"  {len(text) * repeats} characters:"
        try:
            found, ms = _timed(partial(model.probe, request))
        except RequestError:
            yield f"{label} not timed, since that is over the length limit"
            return
        if on_cpu is None:
            yield f"{label} {ms:.1f} ms"
            continue
        expected, cpu_ms = _timed(partial(on_cpu.probe, request))
        gap = np.abs(np.subtract(found, expected)).max()
        yield f"{label} {gap:.1e} from the CPU, in {ms:.1f} ms against {cpu_ms:.1f}"
        if not gap <= tolerance:  # Written so that a NaN fails too.
            raise PackError(f"{model.runtime.device} is over {tolerance:.1e} from the CPU; choose another device")


def _graph_lines(model: Model) -> Iterator[str]:
    for name in model.manifest.graphs:
        _, ms = _timed(partial(model.probe_graph, name, model.graph(name)))
        yield f"  One input of {name}: {ms:.1f} ms"


def _generation_line(model: Generator) -> str:
    try:
        (prompt,) = model.prompts(model.known_request)
        tokens, ms = _timed(partial(model.likeliest, prompt, _GENERATED_TOKENS))
    except RequestError:
        return "  A reply is not timed, since it would be over the length limit"
    return f"  A reply of {len(tokens)} tokens: {ms:.1f} ms"


def _timed(run: Callable[[], T]) -> tuple[T, float]:
    """Its result, and its median time in milliseconds."""
    result = run()  # A provider may compile for this shape first.
    seconds = []
    for _ in range(_TIMED_RUNS):
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    return result, statistics.median(seconds) * 1000
