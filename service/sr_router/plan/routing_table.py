"""The routing sections once compiled: every name resolved, plugins merged and rules bound to their deployments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sr_router.backends.config import ProviderModel
from sr_router.cache.config import StoreConfig
from sr_router.config.fallback import Fallback
from sr_router.config.recipes import Decision, Node, Strategy
from sr_router.plugins.fast_response import FastResponse
from sr_router.plugins.plugin import Plugin
from sr_router.signals.guards import Guard
from sr_router.signals.rule import Key, Rule


@dataclass(frozen=True)
class Route:
    """A decision, with the plugins that run when it wins."""

    decision: Decision | None  # `None` where no decision matches.
    plugins: Mapping[str, Plugin]
    fallback: Fallback = field(default_factory=Fallback)


@dataclass(frozen=True)
class CompiledRecipe:
    """The signals to evaluate for a request, and the routes that they choose among."""

    name: str
    strategy: Strategy
    rules: Mapping[Key, Rule]  # Only those in use.
    routes: Sequence[Route]
    otherwise: Route

    @cached_property
    def blocking_rules(self) -> set[Key]:
        """Those that can make a decision refuse a request, whatever their type."""
        refusing = [route.decision for route in self.routes if route.decision and "fast_response" in route.plugins]
        return {node.key for decision in refusing for node, _ in decision.rules.walk() if node.key}

    @cached_property
    def redacting_routes(self) -> list[Route]:
        """Those that answer a message for its own text, and so keep it out of later turns' history too."""
        return [
            route
            for route in self.routes
            if route.decision
            and isinstance(plugin := route.plugins.get("fast_response"), FastResponse)
            and plugin.redact_history
            and self._tests_latest_message(route.decision.rules)
        ]

    def _tests_latest_message(self, node: Node) -> bool:
        """Negated conditions do not count: they describe what a message lacks, so its text need not be withheld."""
        if node.key:
            return self.rules[node.key].reads_latest_message
        return node.operator != "NOT" and any(map(self._tests_latest_message, node.conditions))

    @property
    def has_guards(self) -> bool:
        return bool(self.blocking_rules) or any(rule.is_guard for rule in self.rules.values())


@dataclass(frozen=True)
class RoutingTable:
    """All that routing a request reads of the config."""

    entrypoints: Mapping[str, CompiledRecipe]
    models: Mapping[str, ProviderModel]
    default_model: str | None
    default_effort: str | None
    prompt_guard: Guard | None
    pii_guard: Guard | None
    store: StoreConfig | None  # `None` if no route caches.
    audit_path: Path | None
    allowed_losses: Sequence[str]  # In a translation between wire formats.
