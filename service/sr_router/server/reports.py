"""What the front end's `--dry-run` and `--status` print."""

import json
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any

from sr_router.config.listeners import Listener
from sr_router.config.management import Management
from sr_router.deployments.plan import DeploymentPlan
from sr_router.plan.front_end_plan import FrontPlan
from sr_router.plan.management_access import KEY_VARIABLE
from sr_service.cli import reports
from sr_service.config.memory import gib
from sr_service.errors import StartError

Report = dict[str, Any]


def of_plan(plan: FrontPlan) -> Report:
    threads, origin = plan.worker_threads
    return {
        "mode": plan.mode,
        "listeners": [_of_listener(listener, plan) for listener in plan.listeners],
        "management": f"{plan.management.bind_address}:{plan.management.port}",
        "management_keys": len(plan.management_access.keys),
        "metrics": f"{plan.metrics.bind_address}:{plan.metrics.port}" if plan.metrics.enabled else None,
        "worker_threads": {"value": threads, "origin": origin},
        "deployments": list(map(_of_deployment, plan.deployments.values())),
        "not_started": [name for name in plan.config.shared.model_catalog.deployments if name not in plan.deployments],
        "unchecked": [name for name, deployment in plan.deployments.items() if not _has_pack(deployment)],
        "estimated_memory_bytes": plan.estimated_bytes,
        "warnings": list(dict.fromkeys(plan.problems.warnings)),
    }


def _has_pack(deployment: DeploymentPlan) -> bool:
    return any(worker and worker.plan.models[0].source.pack for worker in deployment.managed)


def _of_listener(listener: Listener, plan: FrontPlan) -> Report:
    native = listener.apis.systemone
    apis = {}
    if plan.table:
        for api, grant in listener.apis.chat_grants.items():
            apis[api] = list(filter(grant.allows, [*plan.table.entrypoints, *plan.table.models]))
    if native:
        apis["systemone"] = list(filter(native.allows, plan.published))
    url = f"{listener.scheme}://{listener.address}:{listener.port}"
    return {"name": listener.name, "url": url, "keys": len(listener.api_keys), "apis": apis}


def _of_deployment(plan: DeploymentPlan) -> Report:
    workers = []
    for worker, managed in zip(plan.config.workers, plan.managed, strict=True):
        if managed:
            workers.append({"kind": "managed", **reports.of_plan(managed.plan)["models"][0]})
        else:
            workers.append({"kind": "attached", "endpoint": worker.endpoint, "model": worker.model or plan.name})
    reasons = dict.fromkeys(requirement.why for requirement in plan.requirements if requirement.starts)
    return {"name": plan.name, "why": list(reasons), "workers": workers}


def plan_lines(report: Report) -> Iterator[str]:
    yield f"{report['mode'].capitalize()} mode"
    keyed = ", with a key" if report["management_keys"] else ""
    yield f"Management on {report['management']}{keyed}; metrics {report['metrics'] or 'off'}"
    for listener in report["listeners"]:
        yield f"\nListener {listener['name']}: {listener['url']}, {'with' if listener['keys'] else 'without'} a key"
        yield from (f"  {api}: {', '.join(names) or 'no model'}" for api, names in listener["apis"].items())
    for deployment in report["deployments"]:
        yield f"\nDeployment {deployment['name']}, for: {'; '.join(deployment['why'])}"
        for worker in deployment["workers"]:
            if worker["kind"] == "attached":
                yield f"  attached: {worker['model']} at {worker['endpoint']}"
            else:
                source = worker["pack"] or f"{worker['source']}, exported first"
                yield f"  managed: {source}, on {worker['settings']['device']['value']}"
    if report["not_started"]:
        yield f"\nNot started, because nothing uses them: {', '.join(report['not_started'])}"
    if report["unchecked"]:
        yield f"\nAttached or not yet exported, so checked in full only at the start: {', '.join(report['unchecked'])}"
    yield f"\nThreads a managed worker: {report['worker_threads']['value']} ({report['worker_threads']['origin']})"
    yield f"Estimated peak memory, without models yet to be exported: {gib(report['estimated_memory_bytes'])}"
    yield from (f"Warning: {warning}" for warning in report["warnings"])


def fetch_status(management: Management, key: str | None) -> Report:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(management.bind_address, management.bind_address)
    if ":" in host:
        host = f"[{host}]"
    url = f"http://{host}:{management.port}/startup-status"
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(f"{url}?probe=true")
    if key:
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    try:
        with without_proxy.open(request, timeout=5) as reply:
            status = json.load(reply)
        # Another service on this port may answer with JSON too, but it will have no mode.
        return {**status, "mode": status["mode"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        if isinstance(error, urllib.error.HTTPError) and error.code in (401, 403):
            problem = "refuses this key" if key else "asks for a key"
            remedy = f"set {KEY_VARIABLE}, or give --management-key-file or the front end's --config"
            raise StartError(f"{url} {problem}; {remedy}") from error
        raise StartError(f"no front end answers at {url} ({error}); give its --config or --management-port") from error


def status_lines(status: Report) -> Iterator[str]:
    yield f"{status['mode'].capitalize()} mode, {status['phase']}, configuration {status['config_version']}"
    for deployment in status["model_deployments"]:
        published = f", published as {deployment['public_name']}" if deployment["public_name"] else ""
        yield f"{deployment['name']}: {deployment['state']}{published}"
        if deployment["card"] and deployment["reason"]:
            yield f"  {deployment['reason']}"
        for replica in deployment["replicas"]:
            where = replica.get("endpoint") or f"managed, pid {replica['pid']}, {replica['restarts']} restarts"
            reason = f": {replica['reason']}" if replica["reason"] else ""
            yield f"  {replica['name']} ({where}): {replica['state']}{reason}"
    for model in status.get("remote_models", ()):  # An older front end lists none.
        yield f"{model['name']}: {model['state']}, remote"
        for backend in model["backends"]:
            reason = f": {backend['reason']}" if backend["reason"] else ""
            yield f"  {backend['name']}: {backend['state']}{reason}"
    if status["reload_error"]:
        yield f"The last reload failed: {status['reload_error']}"
