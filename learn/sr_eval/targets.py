"""Evaluation targets: the output of a config that the file's labels refer to, a decision or a signal."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from sr_eval.outcomes import NO_ALIASES, NONE, YES_ALIASES, EvalError, Prediction, are_labels_known, build_aliases
from sr_learn.examples import Example, normalize_label
from sr_packs.errors import brief
from sr_router.plan.routing_table import CompiledRecipe
from sr_router.routing import decisions
from sr_router.signals.evaluator import SignalEvaluator
from sr_router.signals.pii import PiiRule
from sr_router.signals.rule import UNFAMILIAR, Key, ModelRule, Rule
from sr_router.signals.systemone import SystemOneRule
from sr_service.errors import suggest

BLOCKED = "blocked"  # By `prompt_guard`.
_NO_MATCH_ALIASES = (NONE, "benign", "safe")


class Target(ABC):
    name: str
    keys: Collection[Key]  # The signals that the prediction depends on.
    aliases: dict[str, str]  # Maps each normalized alias to its label.

    @abstractmethod
    async def predict_label(self, recipe: CompiledRecipe, evaluator: SignalEvaluator) -> Prediction:
        """Evaluate any required signal that `evaluator` has no result for, and return the prediction."""

    @abstractmethod
    def get_dependent_labels(self, key: Key) -> Collection[str]:
        """Return the labels whose prediction depends on the signal `key`."""


class WinningDecision(Target):
    def __init__(self, recipe: CompiledRecipe, guard: Key | None) -> None:
        self._decisions = [route.decision for route in recipe.routes if route.decision]
        self._guards = [guard] if guard else []
        used_keys = {node.key for decision in self._decisions for node, _ in decision.rules.walk()}
        self.name = f"the decisions of the recipe {recipe.name}"
        self.keys = [key for key in recipe.rules if key in used_keys or key == guard]
        self.aliases = build_aliases([NONE, *([BLOCKED] if guard else []), *(each.name for each in self._decisions)])

    async def predict_label(self, recipe: CompiledRecipe, evaluator: SignalEvaluator) -> Prediction:
        result = await decisions.decide(recipe, evaluator, self._guards)
        for guard in self._guards:
            if evaluator.results[guard].matched:
                return Prediction(BLOCKED, evaluator.results[guard].score)
        decision = result.route.decision
        if decision is None:
            return Prediction(NONE)
        if result.unresolved:
            raise UnknownSignalError(f"a signal of {decision.name} is unknown, and the decision fails such a request")
        rules = [recipe.rules[node.key] for node, _ in decision.rules.walk() if node.key]
        return Prediction(decision.name, result.confidence if any(map(_has_probabilities, rules)) else None)

    def get_dependent_labels(self, key: Key) -> Collection[str]:
        if key in self._guards:
            return [BLOCKED]
        return [each.name for each in self._decisions if any(node.key == key for node, _ in each.rules.walk())]


class MatchingSignal(Target):
    """Predicts the highest-scoring rule among those that match."""

    def __init__(self, rules: Mapping[Key, Rule]) -> None:
        self.keys = list(rules)
        self.name = f"the signal{'s' * (len(rules) > 1)} {', '.join(map(_format_key, rules))}"
        names = [name for _, name in rules]
        self._labels = {key: key[1] if names.count(key[1]) == 1 else _format_key(key) for key in rules}
        self.aliases = dict.fromkeys(_NO_MATCH_ALIASES, NONE)
        if len(rules) == 1:
            self.aliases |= dict.fromkeys(NO_ALIASES, NONE) | dict.fromkeys((*YES_ALIASES, "unsafe"), names[0])
        rule_types = [rule_type for rule_type, _ in rules]
        self.aliases |= {key[0]: label for key, label in self._labels.items() if rule_types.count(key[0]) == 1}
        self.aliases |= {normalize_label(_format_key(key)): label for key, label in self._labels.items()}
        self.aliases |= build_aliases(self._labels.values())

    async def predict_label(self, recipe: CompiledRecipe, evaluator: SignalEvaluator) -> Prediction:
        await evaluator.read(self.keys)
        results = {key: evaluator.results[key] for key in self.keys}
        if any(result.matched is None and result.error != UNFAMILIAR for result in results.values()):
            raise UnknownSignalError("a signal is unknown")
        best = max(results, key=lambda key: (bool(results[key].matched), results[key].score or 0))
        score = results[best].score if _has_probabilities(recipe.rules[best]) else None
        if results[best].matched:
            return Prediction(self._labels[best], score)
        return Prediction(NONE, 1 - score if score is not None and len(results) == 1 else None)

    def get_dependent_labels(self, key: Key) -> Collection[str]:
        return [self._labels[key]]


class SignalLabel(Target):
    """Predicts the highest-scoring label among those that one rule selects."""

    def __init__(self, key: Key, rule: Rule) -> None:
        self._key = key
        self._labels = list(rule.known_labels or ())
        self.keys = [key]
        self.name = f"the signal {_format_key(key)}"
        self.aliases = dict.fromkeys(_NO_MATCH_ALIASES, NONE) | build_aliases(self._labels)

    async def predict_label(self, recipe: CompiledRecipe, evaluator: SignalEvaluator) -> Prediction:
        await evaluator.read(self.keys)
        result = evaluator.results[self._key]
        if (result.matched is None and result.error != UNFAMILIAR) or result.unread:
            raise UnknownSignalError("the signal is unknown")
        if not result.chosen:
            return Prediction(NONE)
        best = max(result.chosen, key=result.scores.__getitem__)
        return Prediction(best, result.scores[best] if _has_probabilities(recipe.rules[self._key]) else None)

    def get_dependent_labels(self, key: Key) -> Collection[str]:
        return self._labels


class UnknownSignalError(Exception):
    """A row has no prediction, because a required signal is unknown."""


def select_target(recipe: CompiledRecipe, guard: Key | None, examples: Sequence[Example], signal: str | None) -> Target:
    """Return the target for `signal` if given; otherwise the decisions, unless the labels match only signals."""
    if signal is not None:
        return _select_signal_target(recipe, examples, signal)
    decision_target = WinningDecision(recipe, guard)
    if are_labels_known(examples, decision_target.aliases):
        return decision_target
    labels = {normalize_label(example.label or "") for example in examples}
    rules = {key: rule for key, rule in recipe.rules.items() if labels & build_aliases([*key, _format_key(key)]).keys()}
    candidates: list[Target] = [SignalLabel(key, rule) for key, rule in recipe.rules.items() if rule.known_labels]
    compatible = [target for target in candidates if are_labels_known(examples, target.aliases)]
    if rules and are_labels_known(examples, (signal_target := MatchingSignal(rules)).aliases):
        return signal_target
    if len(compatible) > 1:
        raise EvalError(f"the labels fit {' and '.join(target.name for target in compatible)}; name one with --signal")
    return compatible[0] if compatible else decision_target


def _select_signal_target(recipe: CompiledRecipe, examples: Sequence[Example], signal: str) -> Target:
    by_name = {key: rule for key, rule in recipe.rules.items() if signal in (key[1], _format_key(key))}
    rules = by_name or {key: rule for key, rule in recipe.rules.items() if key[0] == signal}
    if not rules:
        hint = suggest(signal, map(_format_key, recipe.rules)) if recipe.rules else "remove --signal"
        raise EvalError(f"no decision of the recipe {recipe.name} uses a signal {brief(signal)}; {hint}")
    signal_target = MatchingSignal(rules)
    [(key, rule), *others] = rules.items()
    if others or not rule.known_labels:
        return signal_target
    is_label_target = rule.needs_label or not are_labels_known(examples, signal_target.aliases)
    return SignalLabel(key, rule) if is_label_target else signal_target


def _format_key(key: Key) -> str:
    return ":".join(key)


def _has_probabilities(rule: Rule) -> bool:
    """False where the score is a cosine similarity, a level or a span score, which are not probabilities."""
    if isinstance(rule, SystemOneRule):
        return rule.question.type in ("noul", "choice", "set")
    return isinstance(rule, ModelRule) and not rule.embeds and not isinstance(rule, PiiRule)
