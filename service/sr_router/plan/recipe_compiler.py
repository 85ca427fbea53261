"""Compiling one recipe: its decisions checked, its routes built, and the rules that they use bound."""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from sr_router.backends.config import ProviderModel
from sr_router.config.recipes import Decision, ModelRef, Node, Recipe
from sr_router.config.upstream_keys import LACKING_SIGNALS
from sr_router.deployments.config import PATTERNS
from sr_router.deployments.plan import Requirement
from sr_router.plan import requirements
from sr_router.plan.compilation import Compilation
from sr_router.plan.plugin_merging import merge_plugins
from sr_router.plan.routing_table import CompiledRecipe, Route
from sr_router.plan.rule_binding import bind_rule
from sr_router.plugins.masking import Masking
from sr_router.schema.problems import Place
from sr_router.schema.section import Faults
from sr_router.signals.pii import PiiRule
from sr_router.signals.rule import Key, Rule
from sr_service.errors import suggest

_MAX_DEPTH = 16
_MAX_NODES = 256
_MAX_CANDIDATES = 255

# Rules of these types compete: one that no decision names can still win over one that is named.
_COMPETING_TYPES = {"domain", "embedding"}


def compile_recipe(compilation: Compilation, recipe: Recipe) -> CompiledRecipe:
    declared = {(rule.type, rule.name): rule for rule in recipe.signals.rules}
    for rule_type in dict.fromkeys(rule.type for rule in recipe.signals.rules):
        compilation.check_distinct_names([rule for rule in recipe.signals.rules if rule.type == rule_type])
    compilation.check_distinct_names(recipe.decisions)
    _check_signals_are_implemented(compilation, recipe)

    routes = []
    for decision in recipe.decisions:
        compiled = _compile_decision(compilation, decision, declared)
        routes.append(Route(compiled, merge_plugins(compilation, recipe.plugins, decision.plugins)))
    otherwise = Route(None, merge_plugins(compilation, recipe.plugins))
    all_routes = [*routes, otherwise]
    for route in all_routes:
        _check_route(compilation, route, recipe)

    used = _used_rules(recipe, all_routes)
    for key, rule in declared.items():
        if rule.is_guard and key not in used:
            message = "no decision uses this guard, so it never runs; add one that acts on it"
            compilation.problems.warn(rule.at(), message)
    owner = f"the recipe {recipe.name}"
    rules = {key: bind_rule(compilation, rule, recipe, owner) for key, rule in declared.items() if key in used}

    for leaf in _leaves(recipe):
        if leaf.key and leaf.label:
            _check_pii_labels(compilation, rules.get(leaf.key), [leaf.label], leaf.at("label"))
    for masking in _maskings(all_routes):
        masked_by = rules.get(("pii", masking.signal))
        _check_pii_labels(compilation, masked_by, masking.entity_types, masking.at("entity_types"))

    strategy = recipe.strategy or compilation.config.shared.router.strategy
    return CompiledRecipe(recipe.name, strategy, rules, routes, otherwise)


def _leaves(recipe: Recipe) -> list[Node]:
    return [node for decision in recipe.decisions for node, _ in decision.rules.walk() if node.key]


def _check_signals_are_implemented(compilation: Compilation, recipe: Recipe) -> None:
    """Once for each type, because a recipe may have hundreds of such conditions."""
    leaves = _leaves(recipe)
    for rule_type in LACKING_SIGNALS.values():
        if uses := [leaf for leaf in leaves if leaf.type == rule_type]:
            message = f"the signal {rule_type!r} is not implemented; remove the conditions on it ({len(uses)})"
            compilation.problems.unsupported(uses[0].at("type"), message)


def _maskings(routes: Sequence[Route]) -> list[Masking]:
    return [plugin for route in routes for plugin in route.plugins.values() if isinstance(plugin, Masking)]


def _used_rules(recipe: Recipe, routes: Sequence[Route]) -> set[Key]:
    named = {leaf.key for leaf in _leaves(recipe) if leaf.key}
    competing_types = _COMPETING_TYPES & {rule_type for rule_type, _ in named}
    competitors = {(rule.type, rule.name) for rule in recipe.signals.rules if rule.type in competing_types}
    for_masking = {("pii", masking.signal) for masking in _maskings(routes)}
    return named | competitors | for_masking


def _check_route(compilation: Compilation, route: Route, recipe: Recipe) -> None:
    masking = route.plugins.get("masking")
    if isinstance(masking, Masking):
        pii_rules = [rule.name for rule in recipe.signals.pii]
        compilation.check_known(masking.signal, pii_rules, masking.at("signal"), "pii rule")
    decision = route.decision
    if decision and not decision.modelRefs and "fast_response" not in route.plugins:
        message = "this decision leads nowhere; add a model, or a fast_response"
        compilation.problems.error(decision.at("modelRefs"), message)


def _check_pii_labels(compilation: Compilation, rule: Rule | None, labels: Sequence[str], place: Place) -> None:
    if not isinstance(rule, PiiRule):
        return
    if rule.model != PATTERNS:
        # A model's labels are known only from its card, once its worker is up.
        check = partial(requirements.finds, labels)
        compilation.requirements.append(Requirement(rule.model, place, "", check, starts=False))
    elif incompatibility := requirements.finds(labels, None):
        compilation.problems.error(place, f"`{PATTERNS}` {incompatibility}")


def _compile_decision(compilation: Compilation, decision: Decision, rules: Mapping[Key, Rule]) -> Decision:
    nodes = list(decision.rules.walk())
    if len(nodes) > _MAX_NODES or max(depth for _, depth in nodes) > _MAX_DEPTH:
        compilation.problems.error(decision.at("rules"), f"give at most {_MAX_NODES} nodes, {_MAX_DEPTH} deep")
    for node, _ in nodes:
        for key, message in _node_faults(node, decision.rules, rules):
            compilation.problems.unsupported(node.at(key), message)
    for ref in decision.modelRefs:
        if compilation.check_model(ref.model, ref.at("model")):
            _check_reasoning(compilation, ref)
    if decision.algorithm.type == "systemone":
        return _bind_chooser(compilation, decision)
    return decision


def _check_reasoning(compilation: Compilation, ref: ModelRef) -> None:
    if ref.reasons is None:
        return
    model = compilation.models[ref.model]
    effort = ref.reasoning_effort or compilation.config.providers.defaults.reasoning_effort
    if model.reasoning and (reason := model.reasoning.rules.incompatibility(ref.reasons, effort, ref.reasoning_mode)):
        compilation.problems.error(ref.at(), f"{ref.model} {reason}")
    elif reason := _why_reasoning_is_not_set(model, ref.reasons):
        compilation.problems.warn(model.at(), f"use_reasoning cannot take effect on {model.name}, {reason}")


def _why_reasoning_is_not_set(model: ProviderModel, on: bool) -> str | None:
    if model.reasoning is None:
        return "which has no reasoning family; give it one if it can think"
    rules = model.reasoning.rules
    dialects = {backend.dialect for backend in model.backend_refs}
    if dialects == {"ollama"}:
        return None
    if "openai" in dialects and rules.type == "chat_template_kwargs":
        return "since OpenAI takes no template arguments; use the family gpt, or correct the provider"
    if not on and (rules.silent_when_off or not rules.can_turn_off):
        return "whose reasoning sends nothing for off; give it a type that does, or a `disabled` effort"
    return None


def _bind_chooser(compilation: Compilation, decision: Decision) -> Decision:
    """The decision, with the deployment that its `systemone` algorithm asks."""
    chooser = decision.algorithm.systemone
    models = [ref.model for ref in decision.modelRefs]
    has_duplicates = len(set(models)) < len(models)
    if has_duplicates or not 2 <= len(models) <= _MAX_CANDIDATES:
        message = f"the systemone algorithm chooses among models; give 2 to {_MAX_CANDIDATES} distinct ones"
        compilation.problems.error(decision.at("modelRefs"), message)
    for name in chooser.candidates:
        compilation.check_known(name, models, chooser.at("candidates"), "modelRef")
    deployment = compilation.require_answers(chooser, "choice", f"the algorithm of {decision.name}")
    algorithm = replace(decision.algorithm, systemone=replace(chooser, deployment=deployment))
    return replace(decision, algorithm=algorithm)


def _node_faults(node: Node, root: Node, rules: Mapping[Key, Rule]) -> Faults:
    if node.on_unknown and node is not root:
        yield "on_unknown", "this belongs on the root of rules; move it"
    if node.on_error and root.on_unknown:
        yield "on_error", "the root has on_unknown; keep one"
    if node.key is None:
        # The source is read because a condition that failed to convert is missing from `node.conditions`.
        is_empty = not node.origin.source.get("conditions")
        may_catch_all = node is root and node.operator == "AND"
        if is_empty and not may_catch_all:
            yield "conditions", "this group is empty; give it a condition"
    elif node.key in rules:
        yield from _label_faults(node.label, rules[node.key])
    elif node.type not in LACKING_SIGNALS.values():
        yield _missing_rule_fault(node.key, rules)


def _label_faults(label: str | None, rule: Rule) -> Faults:
    known = rule.known_labels
    if label and known is not None and label not in known:
        hint = suggest(label, known) if known else "remove this"
        yield "label", f"the rule has no label {label!r}; {hint}"
    elif rule.needs_label and not label:
        yield "label", f"this key is missing; give one of {', '.join(known or ())}"


def _missing_rule_fault(key: Key, rules: Mapping[Key, Rule]) -> tuple[str, str]:
    rule_type, name = key
    missing = f"this recipe has no {rule_type} rule {name!r}"
    same_type = [rule.name for rule in rules.values() if rule.type == rule_type]
    if same_type:
        return "name", f"{missing}; {suggest(name, same_type)}"
    types = sorted({rule.type for rule in rules.values()})
    return "type", f"{missing}; its signals have {', '.join(types) or 'no'} rules"
