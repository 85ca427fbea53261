"""Which workers a deployment would start, checked by the worker's own plan."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from sr_router import credentials
from sr_router.deployments.config import ENGINE_ARGUMENTS, DeploymentConfig, InputPolicy, ReplicaConfig
from sr_router.schema.problems import Place, Problems
from sr_service.config.plan import Plan, compile_plan
from sr_service.config.settings import SETTING_NAMES, flag, variable
from sr_service.engine.model_cards import Card
from sr_service.errors import StartError, UnknownSource

# The front end decides these for its workers. Any other SR_ variable reaches them.
_RESERVED_VARIABLES = tuple(map(variable, ("host", "port", "uds", "models", "revision", "served_model_name")))


@dataclass(frozen=True)
class Requirement:
    """Something that is asked of a deployment."""

    deployment: str
    place: Place
    why: str
    incompatibility: Callable[[Card], str | None]
    starts: bool = True  # False for a binding, which is checked only if something else starts its deployment.
    holds_up_start: bool = True  # False if the front end is ready while an attached worker is still offline.


@dataclass(frozen=True)
class ManagedWorker:
    """A worker that the front end starts itself, and how."""

    plan: Plan
    arguments: tuple[str, ...]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class DeploymentPlan:
    """A deployment that something uses: what is asked of it, and the workers to start."""

    name: str
    config: DeploymentConfig
    requirements: tuple[Requirement, ...]
    managed: tuple[ManagedWorker | None, ...]  # For each of `config.workers`; `None` where it is attached.

    @property
    def identity(self) -> object:
        """A reload keeps the workers of a deployment for which this stays the same."""
        config = msgspec.structs.replace(self.config, public_name=None, description="", input=InputPolicy())
        return config, [worker.arguments if worker else None for worker in self.managed]

    @property
    def holds_up_start(self) -> bool:
        if any(self.managed):
            return True
        return any(requirement.starts and requirement.holds_up_start for requirement in self.requirements)

    def incompatibilities(self, card: Card, problems: Problems) -> list[str]:
        found = [(requirement.place, requirement.incompatibility(card)) for requirement in self.requirements]
        found += _input_incompatibilities(self.config.input, card)
        return [problems.describe(place, f"the deployment {self.name} {why}") for place, why in found if why]


def _input_incompatibilities(policy: InputPolicy, card: Card) -> Iterator[tuple[Place, str]]:
    if "decisions" in card["surfaces"]:
        if policy.overflow == "truncate":
            yield policy.at("overflow"), "answers questions, which are never cut; remove input"
        if policy.overflow != "reject":
            return
    limits = card.get("limits", {})
    limit = limits.get("max_input_tokens")
    if policy.overflow == "window":
        limit = limits.get("max_scan_tokens") or limit
    if limit and policy.max_tokens > limit:
        yield policy.at("max_tokens"), f"reads at most {limit} tokens; lower max_tokens"


def plan_deployment(
    name: str,
    config: DeploymentConfig,
    requirements: Sequence[Requirement],
    folder: Path,
    worker_flags: Mapping[str, Any],
    environment: Mapping[str, str],
    problems: Problems,
) -> DeploymentPlan:
    """Every managed worker gets `worker_flags`. Relative paths start from `folder`."""
    if config.provider != "model_runtime":
        problems.error(
            config.at("provider"), f"{config.provider} is not implemented; attach a worker, or give an artifact"
        )
    for key, check in (("auth", credentials.auth_header), ("tls", credentials.client_context)):
        try:
            if setting := getattr(config, key):
                check(setting)
        except (OSError, ValueError) as error:
            problems.error(config.at(key), f"it cannot be used ({error}); check what it names")
    environment = {key: value for key, value in environment.items() if key not in _RESERVED_VARIABLES}

    def managed(worker: ReplicaConfig) -> ManagedWorker | None:
        if worker.endpoint or not config.artifact:
            return None
        artifact = _located(config.artifact, folder)
        settings = {
            **worker_flags,
            "served_model_name": name,
            "device": worker.device,
            "revision": config.revision,
            "student": config.student and _located(config.student, folder),
            "student_check_share": config.student_check_share,
            **{key: getattr(config, key) for key in ENGINE_ARGUMENTS},
        }
        flags = {key: value for key, value in settings.items() if value is not None}
        try:
            plan = compile_plan([artifact], dict.fromkeys(SETTING_NAMES) | flags, environment)
        except StartError as error:
            for problem in error.args:
                problems.error(worker.at("artifact" if isinstance(problem, UnknownSource) else ""), problem)
            return None
        arguments = [_argument(key, value) for key, value in flags.items()]
        return ManagedWorker(plan, (*arguments, artifact), environment)

    return DeploymentPlan(name, config, tuple(requirements), tuple(map(managed, config.workers)))


def _located(name: str, folder: Path) -> str:
    """A path from the config's folder if there is one, and otherwise a name in the store or on the hub."""
    path = folder / Path(name).expanduser()
    return str(path) if path.exists() else name


def _argument(setting: str, value: object) -> str:
    if value is True:
        return flag(setting)
    if value is False:
        return flag(f"no_{setting}")
    return f"{flag(setting)}={value}"
