"""The deployments of one configuration, each held to what that configuration asks of it."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from sr_router.deployments.deployment import Deployment
from sr_router.deployments.plan import DeploymentPlan
from sr_router.errors import RouterError
from sr_router.schema.problems import Problems
from sr_service.engine.model_cards import Card
from sr_service.errors import StartError


class Fleet:
    """A deployment can outlive a reload, so its plan here may be newer than the one that started it."""

    def __init__(
        self, deployments: Mapping[str, Deployment], plans: Mapping[str, DeploymentPlan], problems: Problems
    ) -> None:
        self.deployments = deployments
        self.plans = plans
        self.started = False
        self._problems = problems
        self._made = time.monotonic()
        # By deployment: the card that was last checked, and what was wrong with it.
        self._checked: dict[str, tuple[Card, list[str]]] = {}

    @property
    def ready(self) -> bool:
        needed = [name for name, plan in self.plans.items() if plan.holds_up_start]
        return self.started and all(map(self._is_usable, needed))

    def card(self, name: str) -> Card:
        """Raises `RouterError` unless the deployment is ready, and its card fits all that is asked of it."""
        card = self.deployments[name].card
        if card is None or self._incompatibilities(name):
            raise RouterError(503, "not_ready", f"{name} is {self._describe(name)['state']}; try again shortly")
        return card

    def describe(self) -> list[dict[str, Any]]:
        return [self._describe(name) for name in self.deployments]

    def has_started(self, awaited: Iterable[str], seconds: float, patient: bool) -> bool:
        """Whether these deployments are up. Raises `StartError` if a card does not fit, or one will not come up.

        Each has `seconds` to do so, except that `patient` waits for an attached worker however long it takes.
        """
        if reasons := [reason for name in self.deployments for reason in self._incompatibilities(name)]:
            raise StartError(*reasons)
        needed = [self.deployments[name] for name in awaited if self.plans[name].holds_up_start]
        late = [deployment for deployment in needed if not deployment.has_started]
        is_overdue = time.monotonic() - self._made > seconds
        for deployment in late:
            if any(supervisor.hopeless for supervisor in deployment.supervisors.values()):
                raise StartError(f"{deployment.name} failed three times: {deployment.trouble}")
            if is_overdue and (deployment.supervisors or not patient):
                raise StartError(f"{deployment.trouble}, after {seconds:g} s; raise VLLM_SRUN_READY_TIMEOUT")
        return not late

    def _is_usable(self, name: str) -> bool:
        return self.deployments[name].card is not None and not self._incompatibilities(name)

    def _describe(self, name: str) -> dict[str, Any]:
        fields = self.deployments[name].describe()
        fields["public_name"] = self.plans[name].config.published_as
        if reasons := self._incompatibilities(name):
            fields |= {"state": "incompatible", "reason": "; ".join(reasons)}
        return fields

    def _incompatibilities(self, name: str) -> list[str]:
        card = self.deployments[name].card
        if card is None:
            return []
        checked_card, reasons = self._checked.get(name, (None, []))
        if checked_card is not card:
            reasons = self.plans[name].incompatibilities(card, self._problems)
            self._checked[name] = card, reasons
        return reasons
