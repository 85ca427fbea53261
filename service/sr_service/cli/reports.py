"""What `--dry-run` and `--list-devices` print."""

from collections.abc import Iterator
from typing import Any

import msgspec

from sr_providers import Device, Provider, devices
from sr_service.config import memory
from sr_service.config.memory import gib
from sr_service.config.model_plan import ModelPlan
from sr_service.config.plan import Plan
from sr_service.config.resolve import Resolved

Report = dict[str, Any]


def of_plan(plan: Plan) -> Report:
    turns = (
        "the budget is under the cores" if plan.tokenizing_takes_turns else "the kernel holds the process to its cores"
    )
    derived = {
        "tokenizing_takes_turns": {"value": plan.tokenizing_takes_turns, "origin": f"derived: {turns}"},
        "max_buffered_bytes": {"value": plan.max_buffered_bytes, "origin": "derived: from max_request_bytes"},
    }
    return {
        "settings": _with_origins(plan.settings) | derived,
        "models": [_of_model(model, plan.threads) for model in plan.models],
        "estimated_memory_bytes": memory.total([model.memory for model in plan.models]),
        "notes": [*plan.notes, *plan.warnings],
    }


def _of_model(model: ModelPlan, threads: int) -> Report:
    source = model.source
    manifest = source.manifest
    settings = _with_origins(model.settings)
    pools = settings.pop("graph_threads")
    graph_threads = {}
    for name in manifest.graphs if manifest else ():
        if name in pools["value"]:
            graph_threads[name] = {"value": pools["value"][name], "origin": pools["origin"]}
        else:
            graph_threads[name] = {"value": threads, "origin": "derived: the whole budget"}
    return {
        "name": source.name,
        "source": source.argument,
        "pack": str(source.pack) if source.pack else None,
        "family": manifest.family if manifest else None,
        "surfaces": source.surfaces,
        "providers": [runtime.device.provider.execution_provider for runtime in model.runtimes],
        "graph_threads": graph_threads,
        "settings": settings,
        "estimated_memory_bytes": vars(model.memory) if manifest else None,
    }


def _with_origins(resolved: Resolved[Any]) -> Report:
    values = msgspec.structs.asdict(resolved.values)
    return {name: {"value": value, "origin": str(resolved.origins[name])} for name, value in values.items()}


def plan_lines(report: Report) -> Iterator[str]:
    def rows(entries: Report, label: str = "{}") -> Iterator[str]:
        for name, entry in entries.items():
            value = "-" if entry["value"] is None else entry["value"]
            value = round(value, 2) if isinstance(value, float) else value
            yield f"  {label.format(name):<26} {value!s:<14} {entry['origin']}"

    yield "Worker"
    yield from rows(report["settings"])
    for model in report["models"]:
        yield f"\nModel {model['name']}, on {' or else '.join(model['providers'])}"
        if sizes := model["estimated_memory_bytes"]:
            yield f"  {model['pack']}: {model['family']}, for {' and '.join(model['surfaces'])}"
            yield f"  About {gib(sizes['held'])}, and {gib(sizes['working'])} for its longest pass"
        elif model["pack"]:
            yield f"  The manifest of {model['pack']} cannot be read, so this model will fail; export it again"
        else:
            yield f"  {model['source']} is exported at the start; what depends on its pack is settled then"
        yield from rows(model["graph_threads"], "threads of {}")
        yield from rows(model["settings"])
    yield f"\nEstimated peak memory: {gib(report['estimated_memory_bytes'])}"
    yield from report["notes"]


def device_lines() -> Iterator[str]:
    devices.require_one_wheel()
    installed_first = sorted(devices.providers().values(), key=lambda provider: bool(Device(provider).missing))
    for provider in installed_first:
        missing = Device(provider).missing
        state = "missing" if missing else "installed"
        yield f"{provider.name:<9} {state:<10} {' and '.join(provider.precisions)}, {_packs_run_by(provider)}"
        if missing:
            yield f"{'':<9} {missing}"
        if not provider.tried:
            yield f"{'':<9} untested so far; check a pack with: sr-serve PACK --device {provider.name} --check"


def _packs_run_by(provider: Provider) -> str:
    if provider.operators is None:
        return "any pack"
    return "packs of either target" if provider.operators else "portable packs"
