"""What the listeners' grants ask of deployments, and which faults in them show before a worker starts."""

from collections.abc import Mapping, Sequence
from functools import partial

from sr_router.config.listeners import Listener
from sr_router.deployments.plan import DeploymentPlan, Requirement
from sr_router.plan import requirements
from sr_router.schema.problems import Problems
from sr_service.errors import suggest


def requirements_of(
    listeners: Sequence[Listener], public_names: Mapping[str, list[str]], problems: Problems
) -> list[Requirement]:
    """`public_names` has the deployments that claim each name."""
    required = []
    for listener in listeners:
        why = f"the listener {listener.name} publishes it"
        for surface, grant in listener.apis.deployment_grants.items():
            place = grant.at("models")
            for name in grant.models or ():
                claimants = public_names.get(name, [])
                if len(claimants) == 1:
                    required.append(Requirement(claimants[0], place, why, partial(requirements.serves, surface)))
                elif claimants:
                    problems.error(place, f"{' and '.join(claimants)} are both published as {name!r}; set public_name")
                else:
                    hint = suggest(name, public_names)
                    problems.error(place, f"no deployment is published as {name!r}; set public_name, or else {hint}")
    return required


def are_for_encoders_alone(listeners: Sequence[Listener]) -> bool:
    """Then nobody could reach a decision model, and Engine mode need not start one."""
    return all(listener.apis.encoder_grants and not listener.apis.systemone for listener in listeners)


def warn_of_idle(listeners: Sequence[Listener], published: Sequence[DeploymentPlan], problems: Problems) -> None:
    """A grant without `models` starts nothing, so it may have nothing to serve."""
    known = list(map(_surfaces, published))
    for listener in listeners:
        for surface, grant in listener.apis.encoder_grants.items():
            if grant.models is None and all(surfaces and surface not in surfaces for surfaces in known):
                message = f"no deployment that is started serves {surface}; name one here, as in {{models: [NAME]}}"
                problems.warn(listener.apis.at(surface), message)


def _surfaces(deployment: DeploymentPlan) -> list[str]:
    """Empty if the model is attached, or not yet exported."""
    return next((worker.plan.models[0].source.surfaces for worker in deployment.managed if worker), [])
