"""Which decision wins. A model is asked only if its answer could change that."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from sr_router.config.recipes import Decision, Node
from sr_router.plan.routing_table import CompiledRecipe, Route
from sr_router.signals.evaluator import SignalEvaluator
from sr_router.signals.rule import Key, ModelRule, Rule, SignalResult

# Kleene's three values, ordered so that AND is the least and OR the greatest.
FALSE = 0
UNKNOWN = 1
TRUE = 2


class Bounds(NamedTuple):
    """The least and the most that a condition can still turn out to be."""

    low: int
    high: int


_UNREAD = Bounds(FALSE, TRUE)
_KNOWN_FALSE = Bounds(FALSE, FALSE)
_KNOWN_TRUE = Bounds(TRUE, TRUE)
_UNANSWERED = Bounds(UNKNOWN, UNKNOWN)


class _Candidate(NamedTuple):
    decision: Decision
    route: Route


@dataclass
class Verdict:
    """The route that a request takes, and how the decisions stood."""

    route: Route
    confidence: float | None = None
    ranking: list[str] = field(default_factory=list)  # The decisions that are known to match, best first.
    unknown: dict[str, str] = field(default_factory=dict)  # The policy of each decision that was left unknown.
    unresolved: bool = False  # The winner is unknown, and says to fail the request.


@dataclass(frozen=True)
class _Conditions:
    """Evaluates the decisions' conditions on the signals that have been read so far."""

    rules: Mapping[Key, Rule]
    results: Mapping[Key, SignalResult]
    fails_closed: Callable[[Key], bool]

    def bounds(self, decision: Decision) -> Bounds:
        return self._bounds(decision.rules, _is_three_valued(decision))

    def open_signals(self, decision: Decision) -> Iterator[Key]:
        """The unread signals that could still change the decision's value."""
        return self._open_signals(decision.rules, _is_three_valued(decision))

    def model_leaf(self, decision: Decision) -> Node | None:
        """The leaf that a model judges, if the decision has exactly one."""
        leaves = [node for node, _ in decision.rules.walk() if node.key and isinstance(self.rules[node.key], ModelRule)]
        return leaves[0] if len(leaves) == 1 else None

    def confidence(self, decision: Decision) -> float | None:
        """The score of the decision's model leaf, if that leaf matched."""
        leaf = self.model_leaf(decision)
        if leaf is None or leaf.key is None:
            return None
        if self._bounds(leaf, three_valued=True) != _KNOWN_TRUE:
            return None
        result = self.results[leaf.key]
        return result.scores.get(leaf.label or "", result.score)

    def _bounds(self, node: Node, three_valued: bool) -> Bounds:
        if key := node.key:
            return self._leaf_bounds(node, key, three_valued)
        if not node.conditions:
            return _KNOWN_TRUE
        children = [self._bounds(child, three_valued) for child in node.conditions]
        if node.operator == "NOT":
            return Bounds(TRUE - children[0].high, TRUE - children[0].low)
        lows, highs = zip(*children, strict=True)
        combine = min if node.operator == "AND" else max
        return Bounds(combine(lows), combine(highs))

    def _leaf_bounds(self, leaf: Node, key: Key, three_valued: bool) -> Bounds:
        if key not in self.results:
            return _UNREAD
        matched = self.rules[key].test(self.results[key], leaf.label, leaf.predicate)
        if matched is None:
            if three_valued or (leaf.on_error is None and self.fails_closed(key)):
                return _UNANSWERED
            matched = leaf.on_error == "match"
        return _KNOWN_TRUE if matched else _KNOWN_FALSE

    def _open_signals(self, node: Node, three_valued: bool) -> Iterator[Key]:
        bounds = self._bounds(node, three_valued)
        if bounds.low == bounds.high:
            return
        if key := node.key:
            yield key
        else:
            for child in node.conditions:
                yield from self._open_signals(child, three_valued)


async def decide(recipe: CompiledRecipe, evaluator: SignalEvaluator, also: Sequence[Key] = ()) -> Verdict:
    """The signals in `also` are read whatever the decisions need, in the same calls to models."""
    conditions = _Conditions(recipe.rules, evaluator.results, evaluator.fails_closed)
    groups = _groups_by_rank(recipe)
    needed = await _narrow_by_local_signals(groups, conditions, evaluator)
    await evaluator.read([*also, *needed])
    return _verdict(groups, conditions, recipe.otherwise)


def _groups_by_rank(recipe: CompiledRecipe) -> list[list[_Candidate]]:
    """The decisions in groups of equal rank, best first."""

    def rank(candidate: _Candidate) -> tuple[float, bool, float]:
        decision = candidate.decision
        priority = decision.priority if recipe.strategy == "priority" else 0
        return decision.tier, decision.catches_all, -priority

    candidates = [_Candidate(route.decision, route) for route in recipe.routes if route.decision]
    candidates.sort(key=rank)
    return [list(group) for _, group in groupby(candidates, rank)]


async def _narrow_by_local_signals(
    groups: Sequence[Sequence[_Candidate]], conditions: _Conditions, evaluator: SignalEvaluator
) -> list[Key]:
    """Read the signals that need no model, and return the others that could still change the winner."""
    needed: list[Key] = []
    for group in groups:
        keys = [node.key for decision, _ in group for node, _ in decision.rules.walk() if node.key]
        await evaluator.read(key for key in keys if not isinstance(conditions.rules[key], ModelRule))

        contenders = [decision for decision, _ in group if _takes_request(decision, conditions.bounds(decision).high)]
        for decision in contenders:
            needed += conditions.open_signals(decision)
        if len(contenders) > 1:  # Confidence may have to choose between them.
            model_leaves = [conditions.model_leaf(decision) for decision in contenders]
            needed += [leaf.key for leaf in model_leaves if leaf and leaf.key]
        if any(_takes_request(decision, conditions.bounds(decision).low) for decision in contenders):
            break  # One of these is certain to match, so no later group can win.
    return needed


def _verdict(groups: Sequence[Sequence[_Candidate]], conditions: _Conditions, default: Route) -> Verdict:
    """The best match of the first group that has one wins. Later groups only lengthen the ranking."""
    verdict = Verdict(default)
    for group in groups:
        has_winner = bool(verdict.ranking)
        matches = []
        for candidate in group:
            decision = candidate.decision
            bounds = conditions.bounds(decision)
            if bounds == _UNANSWERED and not has_winner:
                verdict.unknown[decision.name] = decision.rules.on_unknown or "fail_request"
            if _takes_request(decision, bounds.low):
                matches.append(candidate)
        if not matches:
            continue

        confidences = {decision.name: conditions.confidence(decision) for decision, _ in matches}
        ranked = _best_first(matches, confidences)
        verdict.ranking += [decision.name for decision, _ in ranked]
        if not has_winner:
            winner = ranked[0]
            verdict.route = winner.route
            verdict.confidence = confidences[winner.decision.name]
            verdict.unresolved = verdict.unknown.get(winner.decision.name) == "fail_request"
    return verdict


def _best_first(matches: Sequence[_Candidate], confidences: Mapping[str, float | None]) -> list[_Candidate]:
    """By confidence if every match has one, then by priority, then by name."""
    comparable = None not in confidences.values()

    def order(match: _Candidate) -> tuple[float, float, str]:
        decision = match.decision
        confidence = confidences[decision.name] if comparable else None
        return -(confidence or 0), -decision.priority, decision.name

    return sorted(matches, key=order)


def _is_three_valued(decision: Decision) -> bool:
    """Without a policy for the unknown, each leaf's `on_error` makes an unanswered signal true or false.

    A guard's leaf with neither setting stays unknown, and fails the request if that leaves the decision unknown.
    """
    return decision.rules.on_unknown is not None


def _takes_request(decision: Decision, value: int) -> bool:
    """Whether a decision of this value takes the request, if only to fail it."""
    return value == TRUE or (value == UNKNOWN and decision.rules.on_unknown != "no_match")
