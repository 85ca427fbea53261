"""What the front end will start and why: compiled from the file and the flags before anything starts."""

import hashlib
import ssl
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from sr_providers import usable_cores, usable_memory
from sr_router.config import loading
from sr_router.config.listeners import Apis, Grant, Listener, NativeGrant, ServerTls
from sr_router.config.management import Management
from sr_router.config.root import Config, MetricsSettings
from sr_router.deployments.config import PATTERNS, DeploymentConfig, ReplicaConfig
from sr_router.deployments.plan import DeploymentPlan, Requirement, plan_deployment
from sr_router.plan import grants, requirements
from sr_router.plan.compilation import Compilation, Mode
from sr_router.plan.management_access import ManagementAccess, compile_access
from sr_router.plan.pack_checks import check_packs
from sr_router.plan.routing_table import RoutingTable
from sr_router.plan.table_compiler import compile_table
from sr_router.schema.addresses import LOOPBACK
from sr_router.schema.problems import Place, Problems
from sr_router.schema.section import Seconds
from sr_service.config import memory, model_sources
from sr_service.errors import StartError, suggest

_MOST_THREADS = 16


@dataclass(frozen=True)
class Flags:
    """What the command line says."""

    config: Path | None = None
    engine: bool = False
    model: str | None = None
    replicas: int | None = None
    for_model: Mapping[str, Any] = field(default_factory=dict)  # Keys of the decision model's deployment.
    for_workers: Mapping[str, Any] = field(default_factory=dict)
    threads: int | None = None
    host: str | None = None
    port: int | None = None
    management_port: int | None = None
    management_key_file: Path | None = None
    metrics_port: int | None = None
    requires_thresholds: bool = True  # False for sr-eval, which runs a guard in order to choose its threshold.

    @property
    def folder(self) -> Path:
        """Where the config's paths start from."""
        return self.config.resolve().parent if self.config else Path.cwd()


@dataclass(frozen=True)
class FrontPlan:
    """A checked config, with all that the front end needs to start or to reload."""

    config: Config
    config_hash: str
    problems: Problems
    listeners: tuple[Listener, ...]
    management: Management
    management_access: ManagementAccess
    metrics: MetricsSettings
    deployments: Mapping[str, DeploymentPlan]
    published: Mapping[str, str]  # A deployment by each name on the native API. The decision model's are first.
    table: RoutingTable | None  # `None` in Engine mode.
    worker_threads: tuple[int, str]  # How many, and where that number comes from.
    ready_seconds: float

    @property
    def mode(self) -> Mode:
        return "router" if self.table else "engine"

    @property
    def estimated_bytes(self) -> int:
        workers = [worker for deployment in self.deployments.values() for worker in deployment.managed if worker]
        return memory.INTERPRETER_BYTES + sum(memory.total([worker.plan.models[0].memory]) for worker in workers)


def compile_front(flags: Flags, environment: Mapping[str, str]) -> FrontPlan:
    """Raises `StartError` with every problem found."""
    config, mode, problems = _load(flags, environment)
    folder = flags.folder
    catalog = config.shared.model_catalog
    decision_model = catalog.system.decision_model.deployment
    declared = _with_model_flags(catalog.declared, decision_model, flags, problems)
    listeners = _listeners(config, mode, flags, folder, problems)

    # Engine mode compiles the table too, so that the whole file is checked.
    compilation = Compilation(config, mode, problems, flags.requires_thresholds)
    table = compile_table(compilation, listeners, folder)
    public_names = _public_names(config, declared)
    granted = grants.requirements_of(listeners, public_names, compilation.problems)
    needs_decision_model = bool(flags.model) or (mode == "engine" and not grants.are_for_encoders_alone(listeners))
    required = _all_requirements(compilation, granted, needs_decision_model)
    _check_deployments_exist(required, declared, problems)

    threads, threads_origin = _worker_threads(flags, environment)
    worker_flags = {**flags.for_workers, "threads": threads}
    deployments = {}
    for name, deployment in declared.items():
        asked = [requirement for requirement in required if requirement.deployment == name]
        if any(requirement.starts for requirement in asked):
            deployments[name] = plan_deployment(name, deployment, asked, folder, worker_flags, environment, problems)

    services = config.shared.services
    plan = FrontPlan(
        config=config,
        config_hash=hashlib.sha256(flags.config.read_bytes() if flags.config else b"").hexdigest(),
        problems=problems,
        listeners=listeners,
        management=_on_port(services.management_api, flags.management_port),
        management_access=compile_access(
            services.management_api, flags.management_key_file, folder, environment, problems
        ),
        metrics=_on_port(services.observability.metrics, flags.metrics_port),
        deployments=deployments,
        published=_published(public_names, deployments, decision_model),
        table=table if mode == "router" else None,
        worker_threads=(threads, threads_origin),
        ready_seconds=_ready_seconds(environment, problems),
    )
    check_packs(deployments.values(), problems)
    grants.warn_of_idle(listeners, [deployments[name] for name in plan.published.values()], problems)
    _check_sockets(plan)
    _check_memory(plan)
    if problems.errors:
        raise StartError(*dict.fromkeys(problems.errors))
    return plan


def _load(flags: Flags, environment: Mapping[str, str]) -> tuple[Config, Mode, Problems]:
    problems = Problems(str(flags.config or "the flags"), routes=not flags.engine)
    config = loading.load(flags.config, environment, problems) if flags.config else Config()
    if config is None:
        raise StartError(*problems.errors)
    # The file can turn routing off too, so the mode is known only now.
    mode: Mode = "router" if problems.routes else "engine"
    return config, mode, problems


def _with_model_flags(
    declared: dict[str, DeploymentConfig], name: str, flags: Flags, problems: Problems
) -> dict[str, DeploymentConfig]:
    """MODEL and its flags change the decision model's deployment, and nothing else."""
    model = flags.model
    if not model and not flags.config:
        model = model_sources.usual_decision_model()
    deployment = declared.get(name)
    if deployment is None or not (model or flags.for_model or flags.replicas):
        return declared
    if any(worker.endpoint for worker in deployment.workers):
        message = "MODEL and its flags are for a managed worker, and this one is attached; leave them out"
        problems.error(deployment.at(), message)

    if model:
        deployment = _with_model(deployment, model)
        if not flags.config:
            public_name = deployment.published_as or Path(deployment.artifact or "").name
            deployment = replace(deployment, device=None, public_name=public_name)
    deployment = replace(deployment, **flags.for_model)
    if flags.replicas or (deployment.replicas and deployment.device):
        count = flags.replicas or len(deployment.replicas)
        replica = ReplicaConfig(deployment.device or deployment.workers[0].device)
        deployment = replace(deployment, replicas=[replica] * count)
    return declared | {name: deployment}


def _with_model(deployment: DeploymentConfig, model: str) -> DeploymentConfig:
    """`model` is a path or a hub id, and may end in @revision."""
    revision = ""
    if not Path(model).exists():
        model, _, revision = model.partition("@")
    artifact = str(Path(model).resolve()) if Path(model).exists() else model
    return replace(deployment, artifact=artifact, revision=revision or None)


def _listeners(config: Config, mode: Mode, flags: Flags, folder: Path, problems: Problems) -> tuple[Listener, ...]:
    if not config.listeners:
        apis = Apis(chat_completions=Grant()) if mode == "router" else Apis(systemone=NativeGrant())
        default = Listener("default", flags.host or LOOPBACK, apis=apis)
        return (_on_port(default, flags.port),)
    if flags.host or flags.port is not None:
        problems.error(config.at("listeners"), "the file has listeners; leave out --host and --port")
    listeners = []
    for index, listener in enumerate(config.listeners):
        tls = _checked_tls(listener, folder, problems)
        if mode == "engine" and not listener.apis.deployment_grants:
            problems.warn(listener.at(), "in Engine mode this listener answers no questions; add apis.systemone to it")
        listeners.append(replace(listener, name=listener.name or str(index), tls=tls))
    return tuple(listeners)


def _checked_tls(listener: Listener, folder: Path, problems: Problems) -> ServerTls | None:
    """The listener's TLS settings, with paths that start from `folder`."""
    if listener.tls is None:
        return None
    cert_file = str(folder / listener.tls.cert_file)
    key_file = str(folder / listener.tls.key_file)
    try:
        # Without a password, OpenSSL would prompt for that of an encrypted key.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert_file, key_file, password="")
    except (OSError, ValueError) as error:
        problems.error(listener.at("tls"), f"its files cannot be used ({error}); give a PEM certificate and its key")
    return replace(listener.tls, cert_file=cert_file, key_file=key_file)


def _public_names(config: Config, declared: Mapping[str, DeploymentConfig]) -> dict[str, list[str]]:
    """The deployments that claim each name on the native API."""
    claims: dict[str, list[str]] = {}
    for name, deployment in declared.items():
        if deployment.published_as:
            claims.setdefault(deployment.published_as, []).append(name)
    for model in config.providers.models:
        if model.deployment and model.is_native:
            claims.setdefault(model.name, []).append(model.deployment)
    # A deployment in the file wins a name that a built-in one claims too.
    for public_name, claimants in claims.items():
        in_file = [name for name in claimants if name in config.shared.model_catalog.deployments]
        claims[public_name] = in_file or claimants
    return claims


def _published(
    public_names: Mapping[str, list[str]], started: Mapping[str, DeploymentPlan], decision_model: str
) -> dict[str, str]:
    published = {
        public_name: claimants[0]
        for public_name, claimants in public_names.items()
        if len(claimants) == 1 and claimants[0] in started
    }
    first = {public_name: name for public_name, name in published.items() if name == decision_model}
    return first | published


def _all_requirements(
    compilation: Compilation, granted: list[Requirement], needs_decision_model: bool
) -> list[Requirement]:
    required = []
    if compilation.mode == "router":
        required += compilation.requirements
    required += requirements.of_bindings(compilation.config)
    if needs_decision_model:
        named = compilation.catalog.system.decision_model
        required.append(Requirement(named.deployment, named.at(), "the decision model", requirements.is_decision_model))
    required += granted
    required += _mentions(compilation.config)
    return required


def _mentions(config: Config) -> list[Requirement]:
    """These deployments must exist, though naming them here starts none."""
    catalog = config.shared.model_catalog
    references = (catalog.system.decision_model, catalog.embeddings.default)
    mentions = [(reference.deployment, reference.at()) for reference in references]
    for model in config.providers.models:
        if model.deployment and model.is_native:
            mentions.append((model.deployment, model.at("deployment")))
    return [Requirement(name, place, "", lambda _: None, starts=False) for name, place in mentions]


def _check_deployments_exist(
    required: list[Requirement], declared: Mapping[str, DeploymentConfig], problems: Problems
) -> None:
    for requirement in required:
        name = requirement.deployment
        is_bound_to_patterns = name == PATTERNS and not requirement.starts
        if name not in declared and not is_bound_to_patterns:
            problems.error(requirement.place, f"there is no deployment {name!r}; {suggest(name, declared)}")


def _worker_threads(flags: Flags, environment: Mapping[str, str]) -> tuple[int, str]:
    budget, origin = usable_cores()
    if flags.threads and flags.threads <= budget:
        budget = flags.threads
        origin = "--threads"
    chosen = environment.get("VLLM_SRUN_CPU_THREADS", "")
    if chosen.isdecimal() and int(chosen) > 0:
        return min(int(chosen), budget), "given: VLLM_SRUN_CPU_THREADS"
    half = max(budget // 2, 1)
    return min(half, _MOST_THREADS), f"derived: half of {origin} ({budget})"


def _ready_seconds(environment: Mapping[str, str], problems: Problems) -> float:
    try:
        return Seconds.parse(environment.get("VLLM_SRUN_READY_TIMEOUT") or "10m")
    except ValueError as error:
        problems.errors.append(f"VLLM_SRUN_READY_TIMEOUT is not valid; {error}")
        return 0


def _on_port(section: Any, port: int | None) -> Any:
    return section if port is None else replace(section, port=port)


def _check_sockets(plan: FrontPlan) -> None:
    sockets: list[tuple[str, Management | MetricsSettings | Listener]] = []
    sockets.append((plan.management.bind_address, plan.management))
    if plan.metrics.enabled:
        sockets.append((plan.metrics.bind_address, plan.metrics))
    sockets += [(listener.address, listener) for listener in plan.listeners]

    taken = set()
    for address, section in sockets:
        port = section.port
        if port != 0 and (address, port) in taken:  # Port 0 is any free one.
            message = f"port {port} is also a listener's, or that of management or metrics; move one"
            plan.problems.error(section.at("port"), message)
        taken.add((address, port))
    for name, count in Counter(listener.name for listener in plan.listeners).items():
        if count > 1:
            plan.problems.error(plan.config.at("listeners"), f"{count} listeners are named {name!r}; rename one")


def _check_memory(plan: FrontPlan) -> None:
    limit, origin = usable_memory()
    if plan.estimated_bytes > limit:
        needed = f"the workers need about {memory.gib(plan.estimated_bytes)}, and {origin} is {memory.gib(limit)}"
        plan.problems.error(Place(), f"{needed}; use fewer replicas, int8 packs or a lower max_model_len")
