"""Re-evaluation of one row at each threshold value, with the router's rules and cached model responses."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import msgspec

from sr_eval.outcomes import REJECTED
from sr_eval.targets import Target, UnknownSignalError
from sr_eval.tunable_thresholds import RecipeVariant, TunableThreshold
from sr_providers import Array
from sr_router.deployments.fleet import Fleet
from sr_router.plan.routing_table import CompiledRecipe
from sr_router.signals.embedding import EmbeddingRule
from sr_router.signals.evaluator import SignalEvaluator
from sr_router.signals.model_client import ModelClient, Reply
from sr_router.signals.rule import SignalResult

_Result = TypeVar("_Result")


class CachingModelClient(ModelClient):
    """Caches the successful model calls of one row."""

    def __init__(self, fleet: Fleet, timeout_seconds: float) -> None:
        super().__init__(fleet, timeout_seconds)
        self._responses: dict[bytes, Any] = {}

    def classify(
        self, deployment: str, texts: Sequence[str], options: Reply, timeout_ms: int | None
    ) -> Awaitable[Reply]:
        return self._call_once(super().classify, deployment, texts, options, timeout_ms)

    def question(self, deployment: str, state: object, question: Reply, timeout_ms: int | None) -> Awaitable[Reply]:
        return self._call_once(super().question, deployment, state, question, timeout_ms)

    async def embed(self, deployment: str, texts: Sequence[str], timeout_ms: int | None = None, **fields: Any) -> Array:
        return await self._call_once(super().embed, deployment, texts, timeout_ms, **fields)

    def _call_once(self, call: Callable[..., Awaitable[_Result]], *arguments: Any, **fields: Any) -> Awaitable[_Result]:
        key = msgspec.json.encode([call.__name__, arguments, fields])
        # Called eagerly, so that it is bundled with the row's other calls.
        pending = None if key in self._responses else call(*arguments, **fields)

        async def get_response() -> _Result:
            if pending is not None:
                self._responses[key] = await pending
            response: _Result = self._responses[key]
            return response

        return get_response()


class Replay:
    """`baseline` holds the result of every signal of `target`. `make_evaluator` returns an empty one for the row."""

    def __init__(
        self, target: Target, baseline: SignalEvaluator, make_evaluator: Callable[[CompiledRecipe], SignalEvaluator]
    ) -> None:
        self._target = target
        self._results = baseline.results
        self._make_evaluator = make_evaluator

    async def sweep_threshold(self, threshold: TunableThreshold) -> list[str]:
        """Return the label at each value. Signals are monotonic in a threshold, so bisection finds every change."""
        variants = list(threshold.variants.values())
        states: dict[int, tuple[object, SignalEvaluator]] = {}
        labels = [""] * len(variants)
        label_by_state: dict[object, str] = {}
        intervals = [(0, len(variants) - 1)]
        while intervals:
            low, high = intervals.pop()
            for index in {low, high} - states.keys():
                states[index] = await self._evaluate(threshold, variants[index])
            state, evaluator = states[low]
            if state != states[high][0]:
                middle = (low + high) // 2
                intervals += [(low, middle), (middle + 1, high)]
                continue
            if state not in label_by_state:
                label_by_state[state] = await self._predict_label(variants[low].recipe, evaluator)
            labels[low : high + 1] = [label_by_state[state]] * (high + 1 - low)
        return labels

    async def _evaluate(self, threshold: TunableThreshold, variant: RecipeVariant) -> tuple[object, SignalEvaluator]:
        """Return the signal state that depends on `threshold`, and an evaluator with the results for `variant`."""
        rules = variant.recipe.rules
        rule = rules[threshold.key]
        evaluator = self._make_evaluator(variant.recipe)
        evaluator.results.update(self._results)
        if leaf := variant.leaf:
            return rule.test(self._results[threshold.key], leaf.label, leaf.predicate), evaluator

        # Embedding rules compete for the `top_k` matches, so one's threshold affects the others.
        top_k_keys = [key for key in self._target.keys if isinstance(rules[key], EmbeddingRule)]
        affected = top_k_keys if threshold.key in top_k_keys else [threshold.key]
        changed = [key for key in affected if _is_tunable(self._results[key])]
        for key in changed:
            del evaluator.results[key]
            await evaluator.read([key])
        results = [evaluator.results[key] for key in changed]
        return tuple((result.matched, result.score, tuple(result.chosen)) for result in results), evaluator

    async def _predict_label(self, recipe: CompiledRecipe, evaluator: SignalEvaluator) -> str:
        try:
            return (await self._target.predict_label(recipe, evaluator)).label
        except UnknownSignalError:
            return REJECTED


def _is_tunable(result: SignalResult) -> bool:
    """False for a failed signal, and for a match caused by unscanned text."""
    return not (result.has_failed or (result.unread and result.matched))
