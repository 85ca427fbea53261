"""`recipes` and `entrypoints`: signals, and the decisions that act on them."""

from collections.abc import Iterator
from typing import Any, Literal

from sr_router.config.catalog import Bindings
from sr_router.config.fallback import Fallback
from sr_router.config.signals import Signals
from sr_router.config.upstream_keys import LACKING_ALGORITHMS
from sr_router.schema.section import Amount, Count, Faults, Name, Number, Percent, Section, Size
from sr_router.signals.rule import Predicate
from sr_service.errors import suggest

Strategy = Literal["priority", "confidence"]

AUTO_NAMES = ("vllm-sr/auto", "auto", "MoM")  # These lead to the recipe of a file with no entrypoints.
ALGORITHMS = ("static", "random", "systemone", "multi_factor")


class Node(Section):
    """A leaf, which names a rule, or a group."""

    type: Name | None = None
    name: Name | None = None
    label: Name | None = None
    predicate: Predicate | None = None
    on_error: Literal["match", "no_match"] | None = None
    operator: Literal["AND", "OR", "NOT"] = "AND"
    conditions: list["Node"] = []
    on_unknown: Literal["no_match", "match", "fail_request"] | None = None

    @property
    def key(self) -> tuple[str, str] | None:
        return (self.type, self.name) if self.type and self.name else None

    def walk(self, depth: int = 1) -> Iterator[tuple["Node", int]]:
        yield self, depth
        for child in self.conditions:
            yield from child.walk(depth + 1)

    def faults(self) -> Faults:
        leaf_keys = [key for key in ("type", "name", "label", "predicate", "on_error") if self.gives(key)]
        if leaf_keys and (self.gives("operator") or self.gives("conditions")):
            yield leaf_keys[0], "a node is a leaf (type, name) or a group (operator, conditions); make it one of them"
        elif leaf_keys and not self.key:
            yield "name" if self.type else "type", "this key is missing; a leaf needs a type and a name"
        elif self.operator == "NOT" and len(self.conditions) != 1:
            yield "conditions", f"NOT has {len(self.conditions)} conditions; give it one"


class ModelRef(Section):
    model: Name
    use_reasoning: bool | None = None
    reasoning_effort: Name | None = None
    reasoning_mode: Literal["enabled", "disabled", "adaptive"] | None = None
    lora_name: Name | None = None

    @property
    def reasons(self) -> bool | None:
        """Whether the model is to reason. An effort or a mode alone says so too. `None` leaves the request as is."""
        if self.use_reasoning is not None:
            return self.use_reasoning
        if self.reasoning_effort or self.reasoning_mode:
            return self.reasoning_mode != "disabled"
        return None


class Chooser(Section):
    """The `systemone` algorithm's question to a decision model."""

    instructions: Name = "Which model should answer this request?"
    candidates: dict[str, Name] = {}
    deployment: Name | None = None
    timeout_ms: Count | None = None


class Weights(Section):
    quality: Amount = 0
    latency: Amount = 0
    cost: Amount = 0
    load: Amount = 0


class Objectives(Section):
    """0 is no bound."""

    max_ttft_ms: Amount = 0
    max_tpot_ms: Amount = 0
    max_cost_per_1m: Amount = 0
    max_inflight: Size = 0


class Factors(Section):
    weights: Weights = Weights(1, 1, 1, 1)
    latency_metric: Literal["ttft", "tpot"] = "ttft"
    latency_percentile: Percent = 95
    slo: Objectives = Objectives()
    on_no_candidates: Literal["cheapest", "first", "fail"] = "cheapest"


class Algorithm(Section):
    type: Name = "static"
    systemone: Chooser = Chooser()
    multi_factor: Factors = Factors()

    def unimplemented(self) -> Faults:
        if self.type in LACKING_ALGORITHMS:
            yield "type", f"{self.type!r} is not implemented; use static, random, systemone or multi_factor"
        elif self.type not in ALGORITHMS:
            yield "type", f"{self.type!r} is not known; {suggest(self.type, ALGORITHMS)}"

    def faults(self) -> Faults:
        for block in ("systemone", "multi_factor"):
            if self.gives(block) and self.type != block:
                yield block, f"the algorithm is {self.type}; remove this block, or set type to {block}"


class PluginEntry(Section):
    type: Name
    configuration: dict[str, Any] = {}  # Typed once the global, the recipe's and the decision's are merged.


class Decision(Section):
    name: Name
    description: str = ""
    priority: Number = 0
    tier: Number = 0
    rules: Node = Node()
    modelRefs: list[ModelRef] = []
    algorithm: Algorithm = Algorithm()
    fallback: Fallback = Fallback()
    plugins: list[PluginEntry] = []

    @property
    def catches_all(self) -> bool:
        return not (self.rules.key or self.rules.conditions)


class Recipe(Section):
    name: Name
    description: str = ""
    strategy: Strategy | None = None
    signals: Signals = Signals()
    decisions: list[Decision] = []
    model_bindings: Bindings = Bindings()
    fallback: Fallback = Fallback()
    plugins: list[PluginEntry] = []


class Entrypoint(Section):
    model_names: list[Name]
    recipe: Name
    default: bool = False
    api: Literal["chat", "systemone"] = "chat"

    def unimplemented(self) -> Faults:
        if self.api != "chat":
            yield "api", "routing native calls is not implemented; publish a deployment with public_name"
