"""One configuration at work."""

import hashlib
import hmac
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from sr_router.config.listeners import Listener
from sr_router.deployments.fleet import Fleet
from sr_router.errors import RouterError
from sr_router.history.history import History
from sr_router.plan.front_end_plan import FrontPlan
from sr_router.plan.management_access import ManagementKey
from sr_router.routing.rate_limiter import RateLimiter
from sr_router.routing.router import Router
from sr_router.traffic.prices import PriceList


class ConfigSnapshot:
    """A reload makes a new one, and each call keeps the one that it began with."""

    def __init__(
        self,
        plan: FrontPlan,
        version: int,
        fleet: Fleet,
        router: Router | None,
        history: History,
        rate_limiter: RateLimiter,
    ) -> None:
        self.plan = plan
        self.version = version
        self.fleet = fleet
        self.router = router  # `None` in Engine mode.
        self.history = history
        self.rate_limiter = rate_limiter
        self.prices = PriceList(plan.table.models if plan.table else {})
        self.calls = 0
        self.take_keys(plan)

    def take_keys(self, plan: FrontPlan) -> None:
        self._keys = {listener.name: list(map(_digest, listener.api_keys)) for listener in plan.listeners}
        self.management_access = plan.management_access

    @contextmanager
    def held(self) -> Iterator[Self]:
        """For the length of a call, so that a reload does not stop its workers."""
        self.calls += 1
        try:
            yield self
        finally:
            self.calls -= 1

    def accepted_key(self, listener: Listener, offered: list[str]) -> str | None:
        """The first of the offered keys that is one of the listener's. Raises `RouterError` if one is needed."""
        keys = self._keys[listener.name]
        # Every pair of digests is compared, so that the time shows neither a key's length nor its place.
        accepted = [text for text in offered for key in keys if hmac.compare_digest(_digest(text), key)]
        if keys and not accepted:
            message = "the API key is missing or wrong; send Authorization: Bearer KEY, or x-api-key: KEY"
            raise RouterError(401, "invalid_api_key", message)
        return accepted[0] if accepted else None

    def accepted_management_keys(self, offered: list[str]) -> list[ManagementKey]:
        """Empty if the management port has no key. Raises `RouterError` if it has, and none of its keys is offered."""
        keys = self.management_access.keys
        accepted = [key for text in offered for key in keys if hmac.compare_digest(_digest(text), _digest(key.text))]
        if keys and not accepted:
            message = "the management key is missing or wrong; send Authorization: Bearer KEY"
            raise RouterError(401, "invalid_api_key", message)
        return accepted


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()
