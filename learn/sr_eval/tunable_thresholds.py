"""A recipe's tunable thresholds, each with a copy of the recipe for every candidate value."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from sr_eval.targets import Target, WinningDecision
from sr_eval.thresholds import THRESHOLD_GRID
from sr_router.config.recipes import Decision, Node
from sr_router.deployments.config import PATTERNS
from sr_router.plan.routing_table import CompiledRecipe
from sr_router.schema.section import Section
from sr_router.signals import model_queries
from sr_router.signals.complexity import ComplexityRule
from sr_router.signals.embedding import EmbeddingRule
from sr_router.signals.keyword import KeywordRule
from sr_router.signals.language import LanguageRule
from sr_router.signals.model_client import ModelClient
from sr_router.signals.rule import Key, ModelRule, Predicate, Rule
from sr_router.signals.systemone import SystemOneRule

_OPERATORS = ("gte", "gt", "lte", "lt")
_KEYWORD_VALUES: dict[str, Sequence[float]] = {
    "bm25": [step / 20 for step in range(1, 101)],
    "ngram": THRESHOLD_GRID,
    "fuzzy": range(6),
}


@dataclass(frozen=True)
class RecipeVariant:
    """A recipe with one threshold at one value."""

    recipe: CompiledRecipe
    leaf: Node | None = None  # The modified condition. `None` if the rule was modified.


@dataclass(frozen=True)
class TunableThreshold:
    key: Key
    name: str
    path: str  # The config key.
    line: int | None
    current: float
    labels: Collection[str]
    variants: dict[float, RecipeVariant]  # By ascending threshold value.


def find_thresholds(recipe: CompiledRecipe, target: Target, models: ModelClient) -> list[TunableThreshold]:
    is_decision_target = isinstance(target, WinningDecision)
    leaves = [
        (route.decision, node)
        for route in recipe.routes
        if is_decision_target and route.decision
        for node, _ in route.decision.rules.walk()
    ]
    thresholds: list[TunableThreshold] = []
    for key in target.keys:
        rule_leaves = [(decision, leaf) for decision, leaf in leaves if leaf.key == key]
        is_overridden = bool(rule_leaves) and all(leaf.predicate for _, leaf in rule_leaves)
        if not is_overridden:
            thresholds += _from_rule(recipe, key, target.get_dependent_labels(key), models)
        for decision, leaf in rule_leaves:
            thresholds += _from_leaf(recipe, key, decision, leaf)
    return thresholds


def _from_rule(
    recipe: CompiledRecipe, key: Key, labels: Collection[str], models: ModelClient
) -> Iterator[TunableThreshold]:
    rule = recipe.rules[key]

    def make_threshold(
        path: str, current: float, values: Sequence[float], make_rule: Callable[[float], Rule]
    ) -> TunableThreshold:
        variants = {
            value: RecipeVariant(dataclasses.replace(recipe, rules={**recipe.rules, key: make_rule(value)}))
            for value in sorted({current, *values})
        }
        return TunableThreshold(key, ":".join(key), path, _get_line(rule, path), current, labels, variants)

    if numeric_field := _get_numeric_field(rule):
        field, values = numeric_field
        yield make_threshold(field, getattr(rule, field), values, lambda value: replace(rule, **{field: value}))
    elif isinstance(rule, ModelRule) and rule.model != PATTERNS:
        predicate = _resolve_predicate(rule, models)
        for operator in _list_operators(predicate):
            make_rule = partial(_replace_operand, rule, predicate, operator)
            yield make_threshold(f"predicate.{operator}", getattr(predicate, operator), _list_values(rule), make_rule)


def _from_leaf(recipe: CompiledRecipe, key: Key, decision: Decision, leaf: Node) -> Iterator[TunableThreshold]:
    predicate = leaf.predicate
    if predicate is None:
        return
    for operator in _list_operators(predicate):
        current = getattr(predicate, operator)
        variants = {}
        for value in sorted({current, *_list_values(recipe.rules[key])}):
            new_leaf = replace(leaf, predicate=replace(predicate, **{operator: value}))
            updated = replace(decision, rules=_replace_leaf(decision.rules, leaf, new_leaf))
            routes = [dataclasses.replace(r, decision=updated) if r.decision is decision else r for r in recipe.routes]
            variants[value] = RecipeVariant(dataclasses.replace(recipe, routes=routes), new_leaf)
        name = f"{':'.join(key)} in the decision {decision.name}"
        line = _get_line(leaf, "predicate")
        yield TunableThreshold(key, name, f"predicate.{operator}", line, current, [decision.name], variants)


def _get_numeric_field(rule: Rule) -> tuple[str, Sequence[float]] | None:
    """For a rule with a numeric threshold instead of a predicate, return the field name and candidate values."""
    if isinstance(rule, KeywordRule):
        method = "fuzzy" if rule.fuzzy_match else rule.method
        return (f"{method}_threshold", _KEYWORD_VALUES[method]) if method in _KEYWORD_VALUES else None
    if isinstance(rule, EmbeddingRule | LanguageRule) or (isinstance(rule, ComplexityRule) and rule.embeds):
        return "threshold", THRESHOLD_GRID
    return None


def _resolve_predicate(rule: ModelRule, models: ModelClient) -> Predicate:
    if rule.predicate is None and rule.exclusive and isinstance(rule, SystemOneRule | ComplexityRule):
        return Predicate(gte=0)  # The argmax label matches at any probability.
    if rule.predicate is None and isinstance(rule, SystemOneRule) and rule.question.type in ("set", "span"):
        return Predicate()  # The model applies the threshold, so a replay cannot vary it.
    return model_queries.predicate_of(models, rule)


def _list_operators(predicate: Predicate) -> list[str]:
    return [operator for operator in _OPERATORS if getattr(predicate, operator) is not None]


def _replace_operand(rule: ModelRule, predicate: Predicate, operator: str, value: float) -> Rule:
    return replace(rule, predicate=replace(predicate, **{operator: value}))


def _list_values(rule: Rule) -> Sequence[float]:
    if isinstance(rule, SystemOneRule) and rule.question.type == "score":
        return [round(fraction * (len(rule.question.levels) - 1), 3) for fraction in THRESHOLD_GRID]
    return THRESHOLD_GRID


def _replace_leaf(node: Node, old: Node, new: Node) -> Node:
    if node is old:
        return new
    return replace(node, conditions=[_replace_leaf(child, old, new) for child in node.conditions])


def _get_line(section: Section, path: str) -> int | None:
    key = path.partition(".")[0]
    return section.at(key if section.gives(key) else "").line
