"""What has been settled about one request so far."""

from collections.abc import Sequence
from dataclasses import dataclass

from sr_router.chat.request import ChatRequest
from sr_router.chat.wire_format import WireFormat
from sr_router.config.recipes import ModelRef
from sr_router.plan.routing_table import CompiledRecipe, Route
from sr_router.plugins.plugin import DirectResponse, Outgoing
from sr_router.routing.decisions import Verdict


@dataclass
class RoutingContext:
    """The router fills it in, and the listener then answers as it says."""

    outgoing: Outgoing
    wire_format: WireFormat  # The caller's.
    requested_model: str
    recipe: CompiledRecipe | None  # `None` if a provider model was named.
    verdict: Verdict | None = None
    ranked: Sequence[ModelRef] = ()  # The models that may see the request and can take it, best first.
    ref: ModelRef | None = None  # The one that `outgoing` is addressed to.
    unaddressed: ChatRequest | None = None  # The request as the plugins left it, for each model to start from.
    direct_response: DirectResponse | None = None

    @property
    def route(self) -> Route:
        return self.verdict.route if self.verdict else Route(None, {})

    @property
    def recipe_name(self) -> str | None:
        return self.recipe.name if self.recipe else None

    @property
    def decision_name(self) -> str | None:
        return self.route.decision.name if self.route.decision else None

    @property
    def selected_model(self) -> str | None:
        return self.ref.model if self.ref else None
